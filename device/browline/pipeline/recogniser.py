"""The complete pipeline from readings to decisions and gestures. It is synchronous, and uses only their timestamps."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from math import inf

from browline.decisions import Decision, Gesture, SensorFault
from browline.gestures.gesture_set import GestureSet
from browline.model.archive import Model
from browline.pipeline.align import MAX_SENSOR_SKEW_NS
from browline.pipeline.decide import DecisionMaker
from browline.pipeline.fuse import Embedder, WindowEmbeddings
from browline.pipeline.gesture_detector import GestureDetector
from browline.pipeline.imu_signal import LOOKAHEAD_NS
from browline.pipeline.options import DEFAULT_OPTIONS, PipelineOptions
from browline.samples import SECOND_NS, ImuBatch, Reading, SensorName, get_end_ns, get_start_ns


class Recogniser:
    def __init__(
        self,
        model: Model,
        available_sensors: Collection[SensorName] = ("camera", "imu"),
        *,
        options: PipelineOptions = DEFAULT_OPTIONS,
        origin_ns: int | None = None,
    ) -> None:
        """Decisions use `available_sensors`, and a missing one delays them by a second. Gestures use any reading.

        `Decision.t` is relative to the timestamp `origin_ns`, which defaults to that of the first reading.
        """
        self.classifier = model.classifier
        """May be replaced at any time by another classifier for the same model, for example after teaching."""
        self._embedder = Embedder(model.networks, available_sensors, options=options, origin_ns=origin_ns)
        self._decision_maker = DecisionMaker(model.layout.window_s, options)
        self._gesture_detector = GestureDetector(model.gestures)
        self._pending_gestures: list[tuple[Gesture, SensorName]] = []
        self._faults: Mapping[SensorName, SensorFault] = {}

    @property
    def origin_ns(self) -> int | None:
        return self._embedder.aligner.origin_ns

    @property
    def gestures(self) -> GestureSet:
        """May be replaced between readings, for example after teaching."""
        return self._gesture_detector.gestures

    @gestures.setter
    def gestures(self, gestures: GestureSet) -> None:
        self._gesture_detector.gestures = gestures

    def push(self, reading: Reading) -> list[Decision | Gesture]:
        """Return the messages that `reading` completes. The sensors may be up to `MAX_SENSOR_SKEW_NS` apart."""
        aligner = self._embedder.aligner
        if not (self.gestures or self._pending_gestures) or (isinstance(reading, ImuBatch) and not len(reading)):
            return [self._make_decision(window) for window in self._embedder.push(reading)]
        if aligner.origin_ns is None:
            aligner.origin_ns = get_start_ns(reading)
        self._add_gestures(self._gesture_detector.push(reading, aligner.origin_ns))
        messages = self._merge_messages(self._embedder.push(reading))
        if self._pending_gestures:
            # A gesture waits for earlier decisions, so that the order does not depend on batch sizes or sensor skew.
            end_ns = get_end_ns(reading) - aligner.origin_ns
            next_tick_ns = end_ns if aligner.started_ns is None else aligner.next_tick_ns
            messages += self._pop_gestures(max(next_tick_ns + LOOKAHEAD_NS, end_ns - MAX_SENSOR_SKEW_NS))
        return messages

    def finish(self) -> list[Decision | Gesture]:
        """Return the remaining messages at the end of the stream. The last decision may use a partial window."""
        self._add_gestures(self._gesture_detector.finish())
        return [*self._merge_messages(self._embedder.finish()), *self._pop_gestures(inf)]

    def recognise(self, readings: Iterable[Reading | None]) -> Iterator[Decision | Gesture]:
        for reading in readings:
            if reading is not None:
                yield from self.push(reading)
        yield from self.finish()

    def _make_decision(self, window: WindowEmbeddings) -> Decision:
        self._faults = window.faults
        return self._decision_maker.make_decision(self.classifier, window)

    def _add_gestures(self, gestures: list[Gesture]) -> None:
        if gestures:
            sensors = self.gestures.label_sensors  # it lacks a gesture that has just been forgotten
            self._pending_gestures += [
                (gesture, sensors[gesture.gesture]) for gesture in gestures if gesture.gesture in sensors
            ]
            self._pending_gestures.sort(key=lambda entry: entry[0].t)

    def _merge_messages(self, windows: list[WindowEmbeddings]) -> list[Decision | Gesture]:
        """Return the decision of each window, preceded by the gestures that were complete before it."""
        messages: list[Decision | Gesture] = []
        for window in windows:
            messages += self._pop_gestures(window.t_ns + LOOKAHEAD_NS)
            messages.append(self._make_decision(window))
        return messages

    def _pop_gestures(self, until_ns: float) -> list[Gesture]:
        """Remove the pending gestures up to `until_ns`, and return those whose sensor has no fault."""
        count = sum(round(gesture.t * SECOND_NS) <= until_ns for gesture, _ in self._pending_gestures)
        due, self._pending_gestures = self._pending_gestures[:count], self._pending_gestures[count:]
        return [gesture for gesture, sensor in due if sensor not in self._faults]
