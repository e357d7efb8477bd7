"""Teaches an activity or a gesture from a feed: validates the request, records a demonstration and learns it."""

import logging
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import get_args

from browline.errors import InputError, SensorError
from browline.feeds.feed import Feed, Sources, open_feed
from browline.model.archive import Model
from browline.pipeline.events import EventDetector
from browline.pipeline.options import DEFAULT_OPTIONS, PipelineOptions
from browline.recognition import ValidatedRecogniser, get_imu_source_name, limit_duration, select_decisions
from browline.recordings.spans import Span
from browline.recordings.store import is_recording
from browline.recordings.video import VIDEO_SUFFIXES
from browline.samples import SensorName
from browline.sensors.recovery import SENSOR_DISPLAY_NAMES
from browline.state.settings import TeachingMethod, load_settings
from browline.teaching.class_manager import ClassManager
from browline.teaching.demonstration import (
    DEFAULT_DEMONSTRATION_S,
    Demonstration,
    DemonstrationRecorder,
    get_min_duration_s,
    validate_duration,
    validate_max_duration,
)
from browline.teaching.gesture_demonstration import RECOMMENDED_REPETITIONS, GestureClip, GestureRecorder
from browline.teaching.labelled_spans import cut_feed, read_span_groups, select_activity_span, validate_spans
from browline.teaching.results import GestureTeachingResult, TeachingResult

log = logging.getLogger(__name__)


def make_prompt(label: str, seconds: float, gesture: bool) -> str:
    if gesture:
        return (
            f"Repeat {label} {RECOMMENDED_REPETITIONS} times now, within {seconds:g} s. "
            "Keep still for a second between repetitions, and after the last."
        )
    return f"Demonstrate {label} now, for {seconds:g} s."


def teach_from_feed(
    class_manager: ClassManager,
    feed_context: AbstractContextManager[Feed],
    label: str,
    seconds: float | None,
    method: TeachingMethod | None,
    *,
    gesture: bool = False,
    recognition_options: PipelineOptions | None = None,
    report_warning: Callable[[str], object] = log.warning,
    report_repetitions: Callable[[int], object] | None = None,
) -> TeachingResult | GestureTeachingResult:
    """Enter `feed_context` only if the arguments are valid, and exit it before the demonstration is learnt.

    With `recognition_options`, the activities that are recognised during the demonstration are logged.
    With `gesture`, the demonstration ends before `seconds` if it is complete, and `report_repetitions` receives each
    change in the number of repetitions.
    """
    label = _validate_request(class_manager, label, seconds, method, gesture)
    if gesture:
        with feed_context as feed:
            clip = _record_gesture(feed, seconds, report_repetitions or _log_repetition_count)
        return class_manager.teach_gesture(label, [clip])
    model = class_manager.load_personalised_model()
    with feed_context as feed:
        demonstration = _record_demonstration(model, feed, seconds, recognition_options)
        camera = feed.get_health().get("camera")
    fraction = camera.details.get("view_fraction") if camera else None
    return class_manager.teach(
        label, demonstration, method, fraction if isinstance(fraction, float) else None, report_warning=report_warning
    )


def teach_from_sources(
    sources: Sources,
    label: str,
    state_directory: Path,
    model: Model,
    *,
    seconds: float | None = None,
    method: TeachingMethod | None = None,
    options: PipelineOptions = DEFAULT_OPTIONS,
    gesture: bool = False,
    clips: Sequence[Path] = (),
    report_repetitions: Callable[[int], object] | None = None,
) -> TeachingResult | GestureTeachingResult:
    """Open `sources` in this process. Files are read at full speed, to their end unless `seconds` is set.

    `clips` are videos, IMU logs or recordings that form one demonstration of a gesture, instead of `sources`.
    """
    if clips and not gesture:
        raise InputError("only a gesture is taught from clips. Give --gesture, or use --camera, --imu or --recording.")
    if clips and (sources.names or sources.recording):
        raise InputError("clips replace --camera, --imu and --recording. Give one or the other.")
    class_manager, settings = ClassManager(state_directory, model), load_settings(state_directory)
    sources = sources if clips else sources.apply_defaults(settings)
    if sources.is_live or sources.is_simulated:
        seconds = seconds or DEFAULT_DEMONSTRATION_S
    elif gesture:
        label = _validate_request(class_manager, label, seconds, method, gesture)
        recorded_clips = []
        for clip_sources in [_make_clip_sources(path, sources) for path in dict.fromkeys(clips)] or [sources]:
            with open_feed(clip_sources, settings, fast=True) as feed:
                spans = [span for group in read_span_groups(clip_sources, label) for span in group]
                recorded_clips.append(_record_gesture(feed, seconds, spans=spans))
            validate_spans(spans, label, recorded_clips[-1].duration_s)
        return class_manager.teach_gesture(label, recorded_clips)

    @contextmanager
    def open_sources() -> Iterator[Feed]:
        with open_feed(sources, settings, fast=True) as feed:
            if sources.is_live:
                log.info("%s", make_prompt(label, seconds or DEFAULT_DEMONSTRATION_S, gesture))
            if groups := read_span_groups(sources, label):
                span = select_activity_span(groups, get_min_duration_s(model))
                log.info("The label file selects the readings from %s.", _describe_span(span))
                spans = [member for group in groups for member in group if span.start_s <= member.start_s < span.end_s]
                yield cut_feed(feed, span, partial(validate_spans, spans, label))
            else:
                yield feed

    return teach_from_feed(
        class_manager,
        open_sources(),
        label,
        seconds,
        method,
        gesture=gesture,
        recognition_options=options if sources.is_live else None,
        report_repetitions=report_repetitions,
    )


def _describe_span(span: Span) -> str:
    return f"{span.start_s:g} s to " + (f"{span.end_s:g} s" if math.isfinite(span.end_s) else "the end")


def _make_clip_sources(path: Path, sources: Sources) -> Sources:
    if not path.exists():
        raise InputError(f"{path}: there is no such clip. Give live sensors as --camera or --imu.")
    if is_recording(path):
        return Sources(recording=path)
    # An absolute path cannot be mistaken for a live source such as `sim`.
    if path.is_dir() or path.suffix.lower() in VIDEO_SUFFIXES:
        return Sources(camera=str(path.absolute()))
    return Sources(imu=(str(path.absolute()),), hints=sources.hints)


def _validate_request(
    class_manager: ClassManager, label: str, seconds: float | None, method: TeachingMethod | None, gesture: bool
) -> str:
    """Return the normalised `label`."""
    label = class_manager.validate_label(label, is_gesture=gesture)
    if method not in (None, *get_args(TeachingMethod)):
        raise InputError(f"there is no method {method!r}. Choose from {', '.join(get_args(TeachingMethod))}.")
    if gesture:
        validate_max_duration(seconds or 0)
        settings = load_settings(class_manager.state_directory)
        if (method or settings.method) != "exemplars" or not settings.exemplar_budget:
            raise InputError(
                "a gesture is stored as exemplars, and method = stats or memory = 0 forbids them. "
                "Give --method exemplars, or change settings.toml."
            )
    elif seconds is not None:
        validate_duration(class_manager.load_personalised_model(), seconds)
    return label


def _validate_sensor_health(feed: Feed, sensors: Collection[SensorName]) -> None:
    for name, health in feed.get_health().items():
        if name in sensors and health.state == "lost":
            raise SensorError(
                f"cannot teach: the {SENSOR_DISPLAY_NAMES[name]} is not delivering. Run `browline doctor`."
            )


def _log_repetition_count(count: int) -> None:
    log.info("Repetitions: %d of %d", count, RECOMMENDED_REPETITIONS)


def _record_gesture(
    feed: Feed,
    seconds: float | None,
    report_repetitions: Callable[[int], object] | None = None,
    spans: Sequence[Span] = (),
) -> GestureClip:
    """With `report_repetitions`, count the repetitions as they arrive, and stop when the demonstration is complete."""
    _validate_sensor_health(feed, feed.sensors)
    recorder, reported_count = (
        GestureRecorder(feed.sensors, origin_ns=0 if feed.sources.recording and spans else None),
        0,
    )
    for reading in limit_duration(feed, seconds):
        if recorder.push(reading) and report_repetitions:
            count, is_complete = recorder.count_repetitions()
            if count != reported_count:
                report_repetitions(reported_count := count)
            if is_complete:
                break
    return recorder.finish(spans)


def _record_demonstration(
    model: Model, feed: Feed, seconds: float | None, recognition_options: PipelineOptions | None
) -> Demonstration:
    if not (sensors := feed.sensors & model.layout.sensors):
        flags = " or ".join(f"--{name}" for name in sorted(model.layout.sensors))
        raise InputError(f"{model.path.name} does not use the {' or '.join(feed.sensors)}. Give {flags}.")
    _validate_sensor_health(feed, sensors)
    recorder, detector = DemonstrationRecorder(model, sensors), EventDetector()
    recogniser = ValidatedRecogniser(
        model, sensors, recognition_options or DEFAULT_OPTIONS, source=get_imu_source_name(feed)
    )
    for reading in limit_duration(feed, seconds):
        recogniser.validate_reading(reading)
        recorder.push(reading)
        for decision in select_decisions(recogniser.push(reading)) if recognition_options else ():
            for event in detector.push(decision):
                log.info("%4.1f s  meanwhile: %s %ss", event.t, event.activity, event.event)
    return recorder.finish()
