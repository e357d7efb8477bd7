"""Records a demonstration. Readings are embedded and compressed as they arrive, so that finishing is fast."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from browline.errors import InputError
from browline.inference.batches import stack_windows
from browline.inference.layout import MOTION_RATE_HZ
from browline.inference.networks import EmbeddingsByName
from browline.model.archive import Model
from browline.pipeline.flow import make_thumbnail
from browline.pipeline.fuse import Embedder, WindowEmbeddings
from browline.pipeline.options import PROCESS_ALL_FRAMES
from browline.readings import split_batch
from browline.samples import (
    PERIOD_NS,
    SECOND_NS,
    Frame,
    Image,
    ImuBatch,
    Reading,
    SensorName,
    get_end_ns,
    get_sensor_name,
    get_start_ns,
)
from browline.teaching.activity_changes import find_activity_changes
from browline.teaching.exemplar import EXEMPLAR_S, KEYFRAME_INTERVAL_S, ExemplarSegment, encode_exemplar
from browline.teaching.validation import DemonstrationValidator

DEFAULT_DEMONSTRATION_S = 30
MAX_DEMONSTRATION_S = 1800
MIN_EXTRA_DURATION_S = 2  # the minimum duration beyond one window, so that the variance of the class can be estimated
MAX_CANDIDATES = 24  # this also bounds the size of the undo history
_SEGMENT_DELAY_S = 2  # how long a segment accepts readings from a lagging sensor
_THUMBNAIL_PERIOD_NS = round(SECOND_NS / MOTION_RATE_HZ)


def generate_id() -> int:
    """Return a random id, so that ids from a backup or from another process do not collide."""
    return secrets.randbits(63)


def get_min_duration_s(model: Model) -> float:
    return model.layout.window_s + MIN_EXTRA_DURATION_S


def validate_duration(model: Model, seconds: float) -> None:
    if seconds < (min_duration_s := get_min_duration_s(model)) - 0.25:
        raise InputError(
            f"a demonstration of {seconds:.1f} s is too short. The minimum is {min_duration_s:g} s, and "
            f"{DEFAULT_DEMONSTRATION_S} s is recommended."
        )
    validate_max_duration(seconds)


def validate_max_duration(seconds: float) -> None:
    if seconds > MAX_DEMONSTRATION_S:
        raise InputError(
            f"a demonstration may last {MAX_DEMONSTRATION_S // 60} minutes at most. "
            f"Give --seconds {DEFAULT_DEMONSTRATION_S}."
        )


@dataclass(frozen=True)
class Demonstration:
    model_checksum: str
    """The checksum of the model that computed `windows`."""
    duration_s: float
    sensors: frozenset[SensorName]
    windows: EmbeddingsByName
    candidates: dict[int, int]
    """The rows of `windows` that may become exemplars, by id."""
    readings: dict[int, list[ExemplarSegment]]
    """The source segments of each candidate, by id."""

    def encode_candidate(self, exemplar_id: int) -> bytes:
        return encode_exemplar(self.readings[exemplar_id])


class DemonstrationRecorder:
    def __init__(self, model: Model, required_sensors: Collection[SensorName] = ()) -> None:
        """Each of `required_sensors` must deliver data. Any other sensor is validated only if it delivers some."""
        self._model = model
        self._required_sensors = model.layout.sensors & set(required_sensors)
        self._embedder = Embedder(
            model.networks, self._required_sensors or model.layout.sensors, options=PROCESS_ALL_FRAMES, origin_ns=0
        )
        self._windows: list[WindowEmbeddings] = []
        self._validator = DemonstrationValidator("gyro" in model.layout.modalities)
        self._origin_ns: int | None = None
        self._latest_ns = 0
        self._batches: defaultdict[int, list[ImuBatch]] = defaultdict(list)
        self._thumbnails: defaultdict[int, list[tuple[int, Image]]] = defaultdict(list)
        self._latest_frames: dict[int, Frame] = {}
        self._next_thumbnail_index = 0
        self._segments: dict[int, ExemplarSegment] = {}

    @property
    def duration_s(self) -> float:
        return self._latest_ns / SECOND_NS

    def push(self, reading: Reading) -> None:
        if get_sensor_name(reading) not in self._model.layout.sensors:
            return
        for chunk in [reading] if isinstance(reading, Frame) else split_batch(reading):
            self._origin_ns = get_start_ns(chunk) if self._origin_ns is None else self._origin_ns
            self._add_reading(chunk.shift_time(-self._origin_ns))

    def finish(self) -> Demonstration:
        """Raise InputError if the input is too short, is mostly gaps, has a faulty sensor or several activities."""
        self._windows += self._embedder.finish()
        self._finish_segments(stop_second=MAX_DEMONSTRATION_S + 1)
        validate_duration(self._model, self.duration_s)
        self._validator.validate(self.duration_s, self._required_sensors | self._validator.sensors)
        if not self._windows:
            raise InputError(
                f"the demonstration was not learnt: {self.duration_s:.1f} s of input produced no window, because the "
                "readings are too far apart. Check the sample rates with `browline doctor`."
            )
        self._remove_unusable_windows()
        self._validate_single_activity()
        candidate_rows = np.linspace(0, len(self._windows) - 1, min(MAX_CANDIDATES, len(self._windows) // 2 + 1))
        candidates = {generate_id(): row for row in candidate_rows.round().astype(int).tolist()}
        readings = {
            exemplar_id: self._get_segments_before(self._windows[row].t_ns) for exemplar_id, row in candidates.items()
        }
        windows = stack_windows([window.embeddings for window in self._windows])
        return Demonstration(
            self._model.checksum, self.duration_s, self._validator.sensors, windows, candidates, readings
        )

    def _remove_unusable_windows(self) -> None:
        """Remove the windows in which a sensor is faulty or the glasses are not worn. They must be the minority."""
        faults = Counter(fault for window in self._windows for fault in window.faults.items())
        windows = [window for window in self._windows if not window.faults]
        if 2 * len(windows) < len(self._windows):
            (sensor, fault), _ = faults.most_common(1)[0]
            raise InputError(
                f"the demonstration was not learnt: the {sensor} had a fault ({fault}) for most of it. "
                "Check it with `browline doctor`, and teach again."
            )
        if self._model.classifier.detects_not_worn:
            windows = [window for window in windows if not window.is_lying_still]
        if 2 * len(windows) < len(self._windows):
            raise InputError(
                "the demonstration was not learnt: the glasses lay still for most of it, which is reported as "
                "not_worn. Wear them, and teach again."
            )
        self._windows = windows

    def _validate_single_activity(self) -> None:
        """Without built-in classes in the windows' embeddings there is no scale for a change, so nothing is checked."""
        discriminant = self._model.classifier.discriminant
        names, _ = Counter(frozenset(window.embeddings) for window in self._windows).most_common(1)[0]
        if not (weights := discriminant.select_weight_set(names).weights):
            return
        windows = [window for window in self._windows if window.embeddings.keys() >= weights.keys()]
        batch = stack_windows([window.embeddings for window in windows])
        if rows := find_activity_changes(discriminant.compute_span_coordinates(batch, weights)):
            times = ", ".join(f"{windows[row].t_ns / SECOND_NS - self._model.layout.window_s / 2:.0f}" for row in rows)
            raise InputError(
                f"the demonstration was not learnt: the activity changes at about {times} s from its start. "
                "Demonstrate one activity throughout, or mark its span in a label file "
                "(NAME.labels.csv beside the log, with rows of start_s,end_s,label)."
            )

    def _add_reading(self, reading: Reading) -> None:
        self._latest_ns = max(self._latest_ns, get_end_ns(reading))
        validate_max_duration(self.duration_s)
        second = get_start_ns(reading) // SECOND_NS
        if second < 0 or second in self._segments:
            return
        self._windows += self._embedder.push(reading)
        if isinstance(reading, ImuBatch):
            self._batches[second].append(reading)
        elif (thumbnail_index := (reading.t_ns + PERIOD_NS // 2) // _THUMBNAIL_PERIOD_NS) >= self._next_thumbnail_index:
            self._next_thumbnail_index = thumbnail_index + 1
            self._thumbnails[second].append((reading.t_ns, make_thumbnail(reading.rgb)))
            self._latest_frames[second] = reading
        self._finish_segments(stop_second=second - _SEGMENT_DELAY_S + 1)

    def _finish_segments(self, stop_second: int) -> None:
        for second in sorted(index for index in {*self._batches, *self._thumbnails} if index < stop_second):
            batches, thumbnails = self._batches.pop(second, []), self._thumbnails.pop(second, [])
            latest_frame = self._latest_frames.pop(second, None)
            self._validator.add_segment(batches, [thumbnail for _, thumbnail in thumbnails])
            keyframe = latest_frame.rgb if latest_frame is not None and second % KEYFRAME_INTERVAL_S == 0 else None
            self._segments[second] = ExemplarSegment.from_readings(batches, thumbnails, keyframe)

    def _get_segments_before(self, t_ns: int) -> list[ExemplarSegment]:
        stop = max(-(-t_ns // SECOND_NS), EXEMPLAR_S)
        return [self._segments[second] for second in range(stop - EXEMPLAR_S, stop) if second in self._segments]
