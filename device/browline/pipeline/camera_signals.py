"""Selects the frames that a model uses, and computes its two camera signals: resized frames and motion."""

import cv2
import numpy as np

from browline.inference.layout import MOTION_CHANNELS, MOTION_RATE_HZ
from browline.pipeline import flow
from browline.pipeline.steps import Steps
from browline.samples import PERIOD_NS, SECOND_NS, Frame, Image, Thumbnail

cv2.setNumThreads(1)  # on images this small, a thread pool costs more than it saves

MAX_FLOW_INTERVAL_NS = 450_000_000  # optical flow is not computed between frames that are further apart


def resize_to_square(rgb: Image, size: int) -> Image:
    """Resize without cropping. Large frames are halved first, because bilinear interpolation alone would alias."""
    while min(rgb.shape[:2]) >= 3 * size:
        rgb = np.asarray(cv2.resize(rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), np.uint8)
    return np.asarray(cv2.resize(rgb, (size, size), interpolation=cv2.INTER_LINEAR), np.uint8)


class CameraSignal:
    """Step k uses the latest frame up to k periods after time 0. The other frames are never decoded."""

    def __init__(self, rate_hz: float) -> None:
        self.period_ns = round(SECOND_NS / rate_hz)
        self._pending_frames: dict[int, Frame] = {}

    def get_step_index(self, t_ns: int) -> int:
        # A tolerance of half a frame period stops timestamp jitter from moving a frame to the next step.
        return -((PERIOD_NS // 2 - t_ns) // self.period_ns)

    def get_last_step(self, tick_ns: int, is_last_tick: bool) -> int:
        return self.get_step_index(tick_ns) if is_last_tick else tick_ns // self.period_ns

    def pop_latest_frame(self, last_step: int) -> Frame | None:
        """Remove the frames up to `last_step`, and return the latest of them."""
        frames = [self._pending_frames.pop(step) for step in list(self._pending_frames) if step <= last_step]
        return frames[-1] if frames else None

    def push(self, frame: Frame) -> None:
        self._pending_frames[self.get_step_index(frame.t_ns)] = frame

    def _pop_frames(self, step_range: range) -> list[Frame | None]:
        frames = [self._pending_frames.get(step) for step in step_range]
        self._pending_frames = {step: frame for step, frame in self._pending_frames.items() if step >= step_range.stop}
        return frames

    def get_steps(self, step_range: range, is_imu_stationary: bool) -> Steps:
        raise NotImplementedError


class StaticFrameDetector:
    """Detects, on a sparse pixel grid, that a frame equals the last processed frame apart from noise."""

    NOISE_LEVELS, MAX_CHANGED_FRACTION = 20, 0.002

    def __init__(self) -> None:
        self._reference_grid: Image | None = None

    def is_unchanged(self, frame: Frame, is_imu_stationary: bool) -> bool:
        if not is_imu_stationary:
            self._reference_grid = None
            return False
        grid = np.asarray(cv2.resize(frame.rgb, (48, 36), interpolation=cv2.INTER_NEAREST), np.uint8)
        if self._reference_grid is not None:
            changed_count = np.count_nonzero(cv2.absdiff(grid, self._reference_grid) > self.NOISE_LEVELS)
            if changed_count <= self.MAX_CHANGED_FRACTION * grid.size:
                return True
        self._reference_grid = grid
        return False


class FrameSignal(CameraSignal):
    """Each step is a square RGB image. A static frame repeats the previous step, whose features are then reused."""

    def __init__(self, rate_hz: float, size: int) -> None:
        super().__init__(rate_hz)
        self._size = size
        self._static_frame_detector = StaticFrameDetector()
        self._last_image = np.zeros((size, size, 3), np.uint8)

    def push(self, frame: Frame) -> None:
        if not isinstance(frame, Thumbnail):
            super().push(frame)

    def get_steps(self, step_range: range, is_imu_stationary: bool) -> Steps:
        steps = Steps.make_missing(len(step_range), self._last_image.shape, np.uint8)
        for row, frame in enumerate(self._pop_frames(step_range)):
            if frame is not None:
                if not self._static_frame_detector.is_unchanged(frame, is_imu_stationary):
                    self._last_image = resize_to_square(frame.rgb, self._size)
                steps.values[row], steps.valid[row] = self._last_image, True
        return steps


class MotionSignal(CameraSignal):
    """Each step has `MOTION_CHANNELS`. With a slow camera, a step is repeated until the next frame arrives."""

    def __init__(self) -> None:
        super().__init__(MOTION_RATE_HZ)
        self._flow = flow.MotionEstimator()
        self._static_frame_detector = StaticFrameDetector()
        self._previous: tuple[int, Image] | None = None
        self._last_motion = np.zeros(len(MOTION_CHANNELS), np.float32)
        self._valid_until_ns = -1

    def get_steps(self, step_range: range, is_imu_stationary: bool) -> Steps:
        pairs: list[tuple[Image, Image, float]] = []
        # In `table`, row 0 is zero motion, row 1 is the last step of the previous call, and the others are `pairs`.
        current_row = 1
        table_rows, valid = [], []
        frames = self._pop_frames(step_range)
        # Only the latest frame is tested: a moving object that appeared during the tick is assumed to be still in view.
        latest_frame = next(filter(None, reversed(frames)), None)
        is_static = latest_frame is not None and self._static_frame_detector.is_unchanged(
            latest_frame, is_imu_stationary
        )
        for step, frame in zip(step_range, frames, strict=True):
            if frame is not None:
                is_consecutive = self._previous is not None and frame.t_ns - self._previous[0] <= MAX_FLOW_INTERVAL_NS
                if is_static and self._previous is not None:
                    thumbnail, current_row = self._previous[1], 0
                else:
                    thumbnail = flow.make_thumbnail(frame.rgb)
                    if is_consecutive and self._previous is not None:
                        pairs.append((self._previous[1], thumbnail, (frame.t_ns - self._previous[0]) / self.period_ns))
                        current_row = len(pairs) + 1
                self._valid_until_ns = frame.t_ns + MAX_FLOW_INTERVAL_NS if is_consecutive else -1
                self._previous = frame.t_ns, thumbnail
            valid.append(step * self.period_ns <= self._valid_until_ns)
            table_rows.append(current_row if valid[-1] else 0)
        table = np.zeros((len(pairs) + 2, len(MOTION_CHANNELS)), np.float32)
        table[1] = self._last_motion
        if pairs:
            table[2:] = self._flow.compute_motion(pairs)
        self._last_motion = table[current_row]
        return Steps(table[table_rows], np.array(valid, bool))
