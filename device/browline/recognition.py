"""Runs a model on readings, after validating that the sensors supply what the model needs."""

import logging
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from browline.decisions import Decision, Event, Gesture
from browline.errors import InputError
from browline.feeds.feed import Feed
from browline.gestures.gesture_set import NO_GESTURES
from browline.model.archive import Model
from browline.pipeline.events import EventDetector
from browline.pipeline.options import DEFAULT_OPTIONS, PipelineOptions
from browline.pipeline.recogniser import Recogniser
from browline.samples import SECOND_NS, Float64Array, ImuBatch, Reading, SensorName, get_start_ns
from browline.sensors.live import HEARTBEAT_INTERVAL_S

log = logging.getLogger(__name__)

_Message = TypeVar("_Message", bound=Decision | Gesture)


class MissingGyroError(InputError):
    """The model needs angular velocity, and the IMU supplies only acceleration."""


class ValidatedRecogniser(Recogniser):
    """A recogniser that validates its input. `source` is the name of the IMU input in error messages."""

    def __init__(
        self,
        model: Model,
        sensors: Collection[SensorName],
        options: PipelineOptions = DEFAULT_OPTIONS,
        *,
        source: object = None,
        origin_ns: int | None = None,
    ) -> None:
        super().__init__(model, sensors, options=options, origin_ns=origin_ns)
        self.model, self.sensors, self._source = model, sensors, source
        self._is_gyro_check_due = "imu" in sensors and "gyro" in model.layout.modalities

    def validate_reading(self, reading: Reading) -> None:
        """Raise MissingGyroError if the first IMU batch lacks a required gyro. Later dropouts count as gaps."""
        if self._is_gyro_check_due and isinstance(reading, ImuBatch):
            if not reading.has_gyro:
                raise MissingGyroError(
                    f"{self._source or 'imu'} has no gyro, and {self.model.path.name} needs one. Supply the gyro "
                    "(a second --imu file, or columns 3 to 5 of ImuBatch.values), or train with --modalities acc."
                )
            self._is_gyro_check_due = False

    def push(self, reading: Reading) -> list[Decision | Gesture]:
        self.validate_reading(reading)
        return super().push(reading)


def select_decisions(messages: Iterable[Decision | Gesture]) -> Iterator[Decision]:
    return (message for message in messages if isinstance(message, Decision))


def compute_clip_probabilities(
    model: Model,
    readings: Iterable[Reading],
    sensors: Collection[SensorName],
    options: PipelineOptions = DEFAULT_OPTIONS,
    *,
    source: object = None,
) -> Float64Array:
    """Return [windows, classes] for closed-set scoring: unsmoothed, and without `not_worn` or the sensor checks."""
    options = replace(options, check_sensors=False, smooth_predictions=False)
    recogniser = ValidatedRecogniser(replace(model, gestures=NO_GESTURES), sensors, options, source=source)
    return np.array(
        [list(decision.probabilities.values()) for decision in select_decisions(recogniser.recognise(readings))]
    )


def validate_sensors(model: Model, feed: Feed) -> None:
    """Raise InputError if the model uses none of `feed.sensors`. Log the unused and the missing sensors."""
    if not feed.sensors & model.used_sensors:
        flags = " or ".join(f"--{sensor}" for sensor in sorted(model.used_sensors))
        raise InputError(f"{model.path.name} cannot recognise by the {' or '.join(feed.sensors)} alone. Give {flags}.")
    for sensor in feed.sensors - model.used_sensors:
        condition = " until an activity is taught with it" if sensor in model.layout.sensors else ""
        log.warning("The %s is attached, but this model does not use it%s.", sensor, condition)
    for sensor in model.classifier_sensors - feed.sensors:
        consequence = (
            "decisions use only the other sensor"
            if feed.sensors & model.classifier_sensors
            else "only gestures are detected"
        )
        log.info("There is no %s, so %s.", sensor, consequence)


def get_imu_source_name(feed: Feed) -> str:
    return str(feed.sources.recording or " ".join(feed.sources.imu))


def limit_duration(readings: Iterable[Reading | None], seconds: float | None) -> Iterator[Reading]:
    """Yield the first `seconds` of `readings`, or all if `seconds` is None. Heartbeats (None) are dropped."""
    first_ns, elapsed_s = None, 0.0
    for reading in readings:
        if reading is None:
            elapsed_s += HEARTBEAT_INTERVAL_S  # the limit also expires while the sensors send no data
        else:
            first_ns = get_start_ns(reading) if first_ns is None else first_ns
            elapsed_s = (get_start_ns(reading) - first_ns) / SECOND_NS
        if seconds is not None and elapsed_s >= seconds:
            return
        if reading is not None:
            yield reading


def recognise_feed(
    model: Model, feed: Feed, options: PipelineOptions = DEFAULT_OPTIONS, *, seconds: float | None = None
) -> Iterator[Decision | Gesture]:
    validate_sensors(model, feed)
    sensors = feed.sensors & model.classifier_sensors
    recogniser = ValidatedRecogniser(model, sensors, options, source=get_imu_source_name(feed))
    return recogniser.recognise(limit_duration(feed, seconds))


def with_events(decisions: Iterable[_Message]) -> Iterator[_Message | Event]:
    """Yield each decision, followed by the start and end events that it triggers. Gestures pass through."""
    detector = EventDetector()
    for message in decisions:
        yield message
        yield from detector.push(message)
    yield from detector.finish()
