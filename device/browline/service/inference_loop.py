"""Runs each reading through the active model, and switches models without a gap in the decisions.

The loop starts no thread and never blocks. One thread calls `process_reading`; any thread can call `request_model`.
"""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from browline.clock import SYSTEM_CLOCK, Clock
from browline.decisions import Decision, Event, Gesture, OutputMessage
from browline.errors import BrowlineError, CheckFailedError, InferenceError
from browline.model.archive import Model
from browline.pipeline.events import DECISION_TIMEOUT_S, EventDetector
from browline.pipeline.options import DEFAULT_OPTIONS, PipelineOptions
from browline.recognition import MissingGyroError, ValidatedRecogniser
from browline.samples import SECOND_NS, Frame, Reading, SensorName, get_start_ns
from browline.service.load_shedding import LoadShedder

WARM_UP_MARGIN_S = 5.0  # a new model must produce a decision within its window length plus this margin
RECENT_GESTURE_COUNT = 10


class ModelFailedError(CheckFailedError):
    """A model cannot process the service's readings."""


class _PendingModel(NamedTuple):
    recogniser: ValidatedRecogniser
    activation: Future[None]
    deadline_s: float


class InferenceLoop:
    def __init__(
        self,
        model: Model,
        available_sensors: frozenset[SensorName],
        publish: Callable[[OutputMessage], None],
        options: PipelineOptions = DEFAULT_OPTIONS,
        *,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self.load_shedder = LoadShedder()
        self.decision: Decision | None = None
        """The latest decision, or None if there has been none for DECISION_TIMEOUT_S."""
        self.start_event: Event | None = None
        """The start event of the activity in progress."""
        self._available_sensors, self._publish, self._options, self._clock = available_sensors, publish, options, clock
        self._origin_ns: int | None = None
        self._last_decision_s, self._last_publish_ns = -1.0, 0
        self._is_closed = False
        self._event_detector = EventDetector()
        self._recent_gestures: deque[tuple[Gesture, int]] = deque(maxlen=RECENT_GESTURE_COUNT)
        """Pairs of a gesture and its time of publication on `clock`."""
        self._requests: deque[tuple[Model, Future[None]]] = deque()
        self._pending: _PendingModel | None = None
        self._active = self._create_recogniser(model)

    @property
    def model(self) -> Model:
        return self._active.model

    def list_recent_gestures(self) -> list[dict[str, Any]]:
        return [
            gesture.to_json() | {"age_s": round((self._clock.now_ns() - publish_ns) / SECOND_NS, 1)}
            for gesture, publish_ns in self._recent_gestures.copy()
        ]

    def request_model(self, model: Model) -> Future[None]:
        """Return a future that completes when `model` is active.

        If only its classifier or gestures are new, that is at the next reading. Otherwise `model` runs beside the
        active model until its first window is full.
        """
        activation: Future[None] = Future()
        self._requests.append((model, activation))
        if self._is_closed:
            self.close()
        return activation

    def replace_model(self, model: Model) -> None:
        """Activate `model` immediately, with an empty window. Only the loop's thread can call this."""
        self._active = self._create_recogniser(model)

    def process_reading(self, reading: Reading | None) -> None:
        """A `reading` of None is a heartbeat. Raise ModelFailedError if the active model fails."""
        start_ns = self._clock.now_ns()
        if self.decision and start_ns - self._last_publish_ns > DECISION_TIMEOUT_S * SECOND_NS:
            self.decision = None
            self._publish_events(self._event_detector.finish())
        while self._requests:
            self._handle_request(*self._requests.popleft())
        if self._pending and self.decision is None:
            self._activate_model(self._pending)  # there are no decisions to interrupt, so no warm-up is needed
        if reading is not None and (not isinstance(reading, Frame) or self.load_shedder.admit_frame(reading)):
            if self._origin_ns is None:
                self._origin_ns = get_start_ns(reading)
                self.replace_model(self.model)
            self._publish_messages(_push_reading(self._active, reading))
            if self._pending:
                self._warm_up_model(self._pending, reading)
        self.load_shedder.record_busy_time(start_ns, self._clock.now_ns())

    def finish(self) -> None:
        self._publish_messages(self._active.finish())
        self._publish_events(self._event_detector.finish())

    def close(self) -> None:
        """Fail the futures of all outstanding model requests, since no more readings will be processed."""
        self._is_closed = True
        activations, self._pending = [self._pending.activation] if self._pending else [], None
        while self._requests:
            activations.append(self._requests.popleft()[1])
        for activation in activations:
            activation.set_exception(BrowlineError("the service is stopping. Retry when it has restarted."))

    def _create_recogniser(self, model: Model) -> ValidatedRecogniser:
        sensors = self._available_sensors & model.classifier_sensors
        return ValidatedRecogniser(model, sensors, self._options, source="the IMU", origin_ns=self._origin_ns)

    def _handle_request(self, model: Model, activation: Future[None]) -> None:
        if self._pending:
            self._reject_model(self._pending, CheckFailedError("another model was requested during the warm-up."))
        if model.checksum == self.model.checksum:
            self._active.model, self._active.classifier = model, model.classifier
            self._active.gestures = model.gestures
            activation.set_result(None)
            if self._available_sensors & model.classifier_sensors == self._active.sensors:
                return
            activation = Future()  # the new classifier uses other sensors, so a new recogniser must warm up
        deadline_s = self._last_decision_s + model.layout.window_s + WARM_UP_MARGIN_S
        self._pending = _PendingModel(self._create_recogniser(model), activation, deadline_s)

    def _warm_up_model(self, pending: _PendingModel, reading: Reading) -> None:
        try:
            messages = _push_reading(pending.recogniser, reading)
        except ModelFailedError as error:
            self._reject_model(pending, error)
            return
        if any(isinstance(message, Decision) for message in messages):
            self._activate_model(pending)
            self._publish_messages(messages)
        elif self._last_decision_s > pending.deadline_s:
            sensor_names = " and the ".join(sorted(pending.recogniser.sensors))
            message = f"the new model produces no decision, as it needs the {sensor_names}. Run `browline doctor`."
            self._reject_model(pending, ModelFailedError(message))

    def _activate_model(self, pending: _PendingModel) -> None:
        self._active, self._pending = pending.recogniser, None
        pending.activation.set_result(None)

    def _reject_model(self, pending: _PendingModel, error: Exception) -> None:
        self._pending = None
        pending.activation.set_exception(error)

    def _publish_messages(self, messages: list[Decision | Gesture]) -> None:
        """Skip duplicates: at a switch, both models produce messages for the same time."""
        for message in messages:
            if isinstance(message, Gesture):
                if (message.gesture, message.t) not in ((item.gesture, item.t) for item, _ in self._recent_gestures):
                    self._recent_gestures.append((message, self._clock.now_ns()))
                    self._publish(message)
                    self._publish_events(self._event_detector.push(message))
            elif message.t > self._last_decision_s:
                self.decision, self._last_decision_s, self._last_publish_ns = message, message.t, self._clock.now_ns()
                self._publish(message)
                self._publish_events(self._event_detector.push(message))

    def _publish_events(self, events: list[Event]) -> None:
        for event in events:
            self.start_event = event if event.event == "start" else None
            self._publish(event)


def _push_reading(recogniser: ValidatedRecogniser, reading: Reading) -> list[Decision | Gesture]:
    """Convert the errors that another model might avoid. Others, such as an undecodable frame, propagate."""
    try:
        return recogniser.push(reading)
    except (InferenceError, MissingGyroError) as error:
        raise ModelFailedError(f"{recogniser.model.path.name} fails on live readings: {error}") from error
