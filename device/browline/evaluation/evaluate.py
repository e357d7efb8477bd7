"""Scores a model on a data set, through the same pipeline that `run` uses."""

import logging
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from browline.classifier.classifier import predict_clip_class
from browline.datasets.clip import Clip
from browline.datasets.dataset import Dataset, convert_gestures_to_classes, map_valid_clips, open_dataset
from browline.datasets.splits import SplitBy
from browline.errors import InputError
from browline.evaluation.metrics import ConfusionMatrix
from browline.evaluation.stream_metrics import StreamScore
from browline.evaluation.streams import evaluate_streams
from browline.evaluation.targets import LabelMap, resolve_label_map
from browline.labels import find_label
from browline.logs import LogHints
from browline.model.archive import Model
from browline.pipeline.options import DEFAULT_OPTIONS, PipelineOptions
from browline.recognition import compute_clip_probabilities

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation(ConfusionMatrix):
    """The confusion matrix of the clips, which is empty if a continuous data set has no clip to score."""

    stream: StreamScore | None = None
    """The stream metrics, if the data set is continuous."""

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | ({"stream": self.stream.to_json()} if self.stream else {})


def open_evaluation_dataset(
    model: Model, root: Path, split_by: SplitBy | None = None, hints: LogHints | None = None
) -> Dataset:
    """Split the model's training data set as in training, so that no training clip becomes a test clip."""
    is_stored_split = split_by is None and model.manifest.provenance.dataset == root.resolve().name
    split_by = model.manifest.provenance.split_by if is_stored_split else split_by
    return open_dataset(root, split_by, hints, allow_empty_test=is_stored_split)


def evaluate_dataset(
    model: Model,
    dataset: Dataset,
    split: str = "test",
    label_map: LabelMap | None = None,
    *,
    options: PipelineOptions = DEFAULT_OPTIONS,
) -> Evaluation:
    """Score the clips of `split`, and its streams if it has any."""
    # Brief spans are clips for a model that has their label as a class.
    clips = convert_gestures_to_classes(dataset, model.classifier.labels).get_split(split)
    streams = dataset.get_streams(split)
    span_labels = [span.label for stream in dataset.get_streams("all") for span in stream.spans]
    label_map = resolve_label_map(model, dict.fromkeys([*dataset.labels, *span_labels]), label_map or {})
    stream_score = evaluate_streams(model, streams, dataset.gesture_labels, label_map, options) if streams else None
    clips = [replace(clip, label=label) for clip in clips if (label := label_map.get(clip.label, clip.label))]
    # As in the stream metrics, a span is scored only if the model has a name for its label.
    clips = [clip for clip in clips if not clip.segment or find_label(clip.label, model.classifier.taxonomy.names)]
    if not (clips or streams):
        raise InputError(f"every label of the {split} split is omitted. Keep at least one.")
    confusion = (
        evaluate_model(model, clips, options=options)
        if clips
        else ConfusionMatrix.from_predictions(model.classifier.labels, [], [])
    )
    return Evaluation(confusion.labels, confusion.counts, stream_score)


def evaluate_model(
    model: Model, clips: Sequence[Clip], *, options: PipelineOptions = DEFAULT_OPTIONS
) -> ConfusionMatrix:
    return score_clips(
        clips,
        model.classifier.labels,
        lambda clip: classify_clip(model, clip, options=options),
        model.classifier.taxonomy.groups,
    )


def classify_clip(model: Model, clip: Clip, *, options: PipelineOptions = DEFAULT_OPTIONS) -> str:
    """Return the class with the highest mean probability over the clip's decisions, ignoring novelty."""
    if not clip.sensors & model.classifier_sensors:
        required = " or ".join(sorted(model.classifier_sensors))
        raise InputError(f"{clip.files[0]}: this clip has no {required} data, which the model needs.")
    sensors = clip.sensors & model.layout.sensors
    probabilities = compute_clip_probabilities(
        model, clip.iter_readings(sensors), sensors, options, source=clip.files[0]
    )
    if not len(probabilities):
        raise InputError(f"{clip.files[0]}: this clip is too short to produce a decision. Remove it.")
    return model.classifier.labels[predict_clip_class(probabilities)]


def score_clips(
    clips: Sequence[Clip],
    labels: Sequence[str],
    predict: Callable[[Clip], str],
    groups: Mapping[str, Set[str]] | None = None,
) -> ConfusionMatrix:
    """Match classes by label. A clip whose label is in neither `labels` nor `groups` counts as an error.

    `groups` has the classes in each group. Any of them is a correct prediction for a clip that the group labels.
    """
    groups = groups or {}
    matched_labels = {
        label: find_label(label, [*labels, *groups]) or label for label in dict.fromkeys(clip.label for clip in clips)
    }
    extra_labels = [name for name in matched_labels.values() if name not in labels]
    unmatched_labels = [name for name in extra_labels if name not in groups]
    if len(unmatched_labels) == len(matched_labels):
        raise InputError(
            f"the model has none of this data set's classes. It has {', '.join(labels[:5])}...; the data set has "
            f"{', '.join(unmatched_labels[:5])}... Classes match by name, so give --map-label LABEL=NAME or train on "
            "this data set."
        )
    if unmatched_labels:
        log.warning("The model has no class for %s, so those clips count as errors.", ", ".join(unmatched_labels))
    truth, predictions = [], []
    for clip, prediction in map_valid_clips(clips, predict, "Evaluating clips"):
        truth.append(label := matched_labels[clip.label])
        predictions.append(label if prediction in groups.get(label, ()) else prediction)
    return ConfusionMatrix.from_predictions([*labels, *extra_labels], truth, predictions)
