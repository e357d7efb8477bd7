"""Runs a model over continuous streams, as `run --events` does, and accumulates the stream metrics."""

import logging
from collections.abc import Collection, Sequence

from browline.classifier.taxonomy import Taxonomy
from browline.datasets.clip import Clip
from browline.datasets.continuous import Stream
from browline.datasets.dataset import map_valid_clips
from browline.decisions import Decision, Event
from browline.errors import InputError
from browline.evaluation.gesture_scores import get_tolerances_s, score_gestures
from browline.evaluation.stream_metrics import StreamOutput, StreamScore, Timeline, score_activities
from browline.evaluation.targets import LabelMap, build_target_spans, list_compatible_names, list_model_names
from browline.labels import UNKNOWN, find_label
from browline.model.archive import Model
from browline.pipeline.options import DEFAULT_OPTIONS, PipelineOptions
from browline.recognition import ValidatedRecogniser, with_events

log = logging.getLogger(__name__)


def evaluate_streams(
    model: Model,
    streams: Sequence[Stream],
    gesture_labels: Collection[str] = (),
    label_map: LabelMap | None = None,
    options: PipelineOptions = DEFAULT_OPTIONS,
    *,
    taxonomy: Taxonomy | None = None,
) -> StreamScore:
    """`gesture_labels` are the data set's, not the model's, and `label_map` is a result of `resolve_label_map`.

    A label that the model has no name for is not scored, since it may be a synonym of one of its classes. If that
    applies to every activity label, all decisions are scored as `unknown` instead. `taxonomy` replaces the model's own
    in scoring, to compare models that have different groups.
    """
    taxonomy = taxonomy or model.classifier.taxonomy
    label_map, model_names, window_s = label_map or {}, list_model_names(model), model.layout.window_s
    labels = dict.fromkeys(span.label for stream in streams for span in stream.spans)
    names = {label: label_map.get(label, find_label(label, model_names)) for label in labels}
    targets = {label: name for label, name in names.items() if name not in model.gestures.labels}
    unnamed_labels = [label for label, name in targets.items() if name is None and label not in label_map]
    if is_all_unknown := not any(targets.values()):
        targets |= dict.fromkeys([*unnamed_labels, UNKNOWN], UNKNOWN)
    if unnamed_labels:
        log.warning(
            "The model has no name for %s, so %s. If it uses another name, give --map-label LABEL=NAME.",
            ", ".join(unnamed_labels),
            "every decision that names an activity counts as wrong" if is_all_unknown else "those spans are not scored",
        )
    compatible_names = {name: list_compatible_names(taxonomy, name) for name in targets.values() if name}
    total, tolerances_s = StreamScore(targets=targets), get_tolerances_s(model.gestures)
    streams_by_path = {stream.clip.files[0]: stream for stream in streams}
    for clip, output in map_valid_clips(
        [stream.clip for stream in streams], lambda clip: _recognise_stream(model, clip, options), "Evaluating streams"
    ):
        stream = streams_by_path[clip.files[0]]
        spans = build_target_spans(stream, targets, gesture_labels, window_s, fill_gaps=is_all_unknown)
        by_label, output_spans = score_activities(output, spans, compatible_names, window_s)
        by_gesture = {
            name: score_gestures(
                [gesture for gesture in output.gestures if gesture.gesture == name],
                [span._replace(label=name) for span in stream.spans if names[span.label] == name],
                tolerances_s,
            )
            for name in model.gestures.labels
        }
        false_positives = {gesture for score in by_gesture.values() for gesture in score.false_positives}
        gestures = [(gesture, gesture not in false_positives) for gesture in output.gestures]
        timeline = Timeline(clip.name, stream.duration_s, stream.spans, output_spans, gestures)
        total.add_stream(timeline, by_label, by_gesture)
    return total


def _recognise_stream(model: Model, clip: Clip, options: PipelineOptions) -> StreamOutput:
    if not (sensors := clip.sensors & model.used_sensors):
        required = " or ".join(sorted(model.used_sensors))
        raise InputError(f"{clip.files[0]}: this stream has no {required} data, which the model needs.")
    recogniser = ValidatedRecogniser(
        model, sensors & model.classifier_sensors, options, source=clip.files[-1], origin_ns=0
    )
    output = StreamOutput([], [], [])
    for message in with_events(recogniser.recognise(clip.iter_readings(sensors))):
        if isinstance(message, Decision):
            output.activities.append((message.t, message.activity))
        elif isinstance(message, Event):
            output.events.append(message)
        else:
            output.gestures.append(message)
    return output
