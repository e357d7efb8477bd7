"""Aligns both sensors on one time base, and emits their new steps in ticks of `TICK_NS`.

Only the readings' timestamps are used, so the output does not depend on playback speed or batch sizes.
"""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from browline.inference.layout import EncoderSpec
from browline.pipeline.camera_signals import CameraSignal, FrameSignal, MotionSignal
from browline.pipeline.imu_signal import LOOKAHEAD_NS, ImuSignal
from browline.pipeline.options import DEFAULT_OPTIONS, PipelineOptions
from browline.pipeline.steps import Steps
from browline.samples import SECOND_NS, Frame, ImuBatch, Reading, SensorName, get_sensor_name, get_start_ns

TICK_NS = SECOND_NS // 2
MAX_SENSOR_SKEW_NS = SECOND_NS  # a sensor that lags by more than this no longer delays the ticks
SENSOR_TIMEOUT_NS = 2 * SECOND_NS
MIN_MONITORING_RATE_HZ = 1.0
STATIONARY_RANGE_RAD_S = 0.03  # the maximum peak-to-peak gyro range of a stationary head


class Tick(NamedTuple):
    t_ns: int
    """Relative to `Aligner.origin_ns`."""
    steps: dict[str, Steps]
    """The new steps, by `EncoderSpec.source`."""
    sensors: frozenset[SensorName]
    """The sensors that delivered data within `SENSOR_TIMEOUT_NS`."""
    is_last: bool
    latest_frame: Frame | None
    """The latest new frame at the rate of the fastest camera signal, or at MIN_MONITORING_RATE_HZ."""


class Aligner:
    def __init__(
        self,
        encoders: Collection[EncoderSpec],
        available_sensors: Collection[SensorName] = ("camera", "imu"),
        *,
        options: PipelineOptions = DEFAULT_OPTIONS,
        origin_ns: int | None = None,
    ) -> None:
        self.origin_ns = origin_ns
        """The timestamp that corresponds to time 0. It defaults to that of the first reading."""
        self.started_ns: int | None = None
        """The time of the first reading, relative to `origin_ns`."""
        self._options = options
        self._expected_sensors = {encoder.sensor for encoder in encoders} & set(available_sensors)
        self._imu_signal = ImuSignal() if any(encoder.signal == "imu" for encoder in encoders) else None
        self._camera_signals: dict[str, CameraSignal] = {
            encoder.source: FrameSignal(encoder.rate_hz, encoder.size) if encoder.signal == "frames" else MotionSignal()
            for encoder in encoders
            if encoder.signal != "imu"
        }
        # At this rate the selected frames are decoded anyway.
        self._frame_selector = CameraSignal(
            max([MIN_MONITORING_RATE_HZ, *(encoder.rate_hz for encoder in encoders if encoder.signal != "imu")])
        )
        self._max_step_count = max(encoder.step_count + encoder.receptive_field for encoder in encoders)
        self._next_step: dict[str, int] = {}
        self._latest_ns: dict[SensorName, int] = {}
        self._last_received_ns: dict[SensorName, int] = {}
        self._frame_ticks_ns: deque[int] = deque()
        self.next_tick_ns = 0

    def push(self, reading: Reading) -> Iterator[Tick]:
        """Yield the ticks that `reading` completes; the caller must exhaust them. Drop an out-of-order `reading`."""
        sensor = get_sensor_name(reading)
        if sensor in self._expected_sensors and self._add_reading(sensor, reading):
            latest_times_ns = self._latest_ns.values()
            slowest_ns = (
                min(latest_times_ns) if len(latest_times_ns) == len(self._expected_sensors) else -MAX_SENSOR_SKEW_NS
            )
            yield from self._iter_ticks_before(
                max(slowest_ns, max(latest_times_ns) - MAX_SENSOR_SKEW_NS) - LOOKAHEAD_NS
            )

    def finish(self) -> Iterator[Tick]:
        """Yield the remaining ticks. The last one is at the time of the last reading."""
        if self._latest_ns:
            end_ns = max(self._latest_ns.values())
            yield from self._iter_ticks_before(end_ns)
            yield self._make_tick(end_ns, is_last=True)

    def _add_reading(self, sensor: SensorName, reading: Reading) -> bool:
        if isinstance(reading, ImuBatch) and not len(reading):
            return False
        first_ns = get_start_ns(reading)
        if self.origin_ns is None:
            self.origin_ns = first_ns
        first_ns -= self.origin_ns
        if self.started_ns is None:
            self.started_ns = first_ns
            self.next_tick_ns = (first_ns // TICK_NS + 1) * TICK_NS
        if sensor in self._latest_ns and first_ns <= self._latest_ns[sensor]:
            return False
        if isinstance(reading, Frame):
            frame = reading.shift_time(-self.origin_ns)
            for signal in self._camera_signals.values():
                signal.push(frame)
            self._frame_selector.push(frame)
            self._frame_ticks_ns.append(-(-first_ns // TICK_NS) * TICK_NS)
            self._latest_ns[sensor] = first_ns
        elif self._imu_signal is not None:
            self._imu_signal.push(reading.shift_time(-self.origin_ns))
            self._latest_ns[sensor] = int(reading.t_ns[-1]) - self.origin_ns
        return True

    def _iter_ticks_before(self, t_ns: int) -> Iterator[Tick]:
        while self.next_tick_ns < t_ns:
            tick = self._make_tick(self.next_tick_ns, is_last=False)
            self.next_tick_ns += TICK_NS
            if not tick.sensors:
                # Skip to the next reading, so that the cost of a gap does not depend on its length.
                resume_times_ns = [
                    *islice(self._frame_ticks_ns, 1),
                    *(self._imu_signal.find_next_sample_ns(tick.t_ns) if self._imu_signal else []),
                ]
                self.next_tick_ns = max(self.next_tick_ns, min([t_ns, *resume_times_ns]) // TICK_NS * TICK_NS)
            yield tick

    def _make_tick(self, t_ns: int, is_last: bool) -> Tick:
        steps: dict[str, Steps] = {}
        is_imu_stationary = False
        if self._imu_signal is not None:
            imu_steps = steps["imu"] = self._imu_signal.get_steps(
                self._advance_step_range("imu", self._imu_signal.period_ns, t_ns // self._imu_signal.period_ns)
            )
            if imu_steps.valid.any():
                self._last_received_ns["imu"] = t_ns
                if self._options.skip_static_frames and self._camera_signals and imu_steps.valid.all():
                    # The peak-to-peak range is independent of the gyro bias.
                    is_imu_stationary = bool(np.ptp(imu_steps.values[:, 3:], axis=0).max() < STATIONARY_RANGE_RAD_S)
        while self._frame_ticks_ns and self._frame_ticks_ns[0] < t_ns + TICK_NS:
            self._last_received_ns["camera"] = self._frame_ticks_ns.popleft()
        for source, signal in self._camera_signals.items():
            last_step = signal.get_last_step(t_ns, is_last)
            steps[source] = signal.get_steps(
                self._advance_step_range(source, signal.period_ns, last_step), is_imu_stationary
            )
        latest_frame = self._frame_selector.pop_latest_frame(self._frame_selector.get_last_step(t_ns, is_last))
        active_sensors = frozenset(
            sensor for sensor, received_ns in self._last_received_ns.items() if t_ns - received_ns < SENSOR_TIMEOUT_NS
        )
        return Tick(t_ns, steps, active_sensors, is_last, latest_frame)

    def _advance_step_range(self, source: str, period_ns: int, last_step: int) -> range:
        first_step = self._next_step.get(source, (self.started_ns or 0) // period_ns)
        self._next_step[source] = last_step + 1
        # After a long gap, omit the steps that are too old to affect any window.
        return range(max(first_step, last_step + 1 - self._max_step_count - TICK_NS // period_ns), last_step + 1)


def iter_ticks(aligner: Aligner, readings: Iterable[Reading]) -> Iterator[Tick]:
    for reading in readings:
        yield from aligner.push(reading)
    yield from aligner.finish()
