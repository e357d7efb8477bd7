"""Matches a data set's labels to a model's names, and derives the expected output over time from labelled spans."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple, TypeAlias

from browline.classifier.taxonomy import Taxonomy
from browline.datasets.continuous import Stream
from browline.errors import InputError
from browline.labels import RESERVED_LABELS, UNKNOWN, find_label
from browline.model.archive import Model

LabelMap: TypeAlias = Mapping[str, str | None]
"""The model's name for some of a data set's labels. None omits a label from the scores."""


class TargetSpan(NamedTuple):
    start_s: float
    end_s: float
    label: str
    target: str | None
    """The model's name for `label`, or None if the span is not scored."""


def list_model_names(model: Model) -> list[str]:
    return [*model.classifier.taxonomy.names, *model.gestures.labels, *RESERVED_LABELS]


def list_compatible_names(taxonomy: Taxonomy, name: str) -> frozenset[str]:
    """Return the outputs that are correct for the label `name`: itself, the groups that hold it, and its members."""
    classes = taxonomy.groups.get(name, frozenset([name]))
    related = [group for group, members in taxonomy.groups.items() if classes <= members or members <= classes]
    return classes.union([name], related)


def resolve_label_map(model: Model, labels: Collection[str], label_map: LabelMap) -> dict[str, str | None]:
    """Return `label_map` with keys spelled as in `labels` and values spelled as in `model`."""
    names, resolved = list_model_names(model), dict[str, str | None]()
    for old_label, new_label in label_map.items():
        if not (label := find_label(old_label, labels)):
            raise InputError(f"the data set has no label {old_label!r} to map. Its labels are {', '.join(labels)}.")
        resolved[label] = find_label(new_label, names) if new_label else None
        if new_label and not resolved[label]:
            raise InputError(
                f"cannot map {label} to {new_label!r}: {model.path.name} has no such name. It has {', '.join(names)}."
            )
    return resolved


def build_target_spans(
    stream: Stream, targets: LabelMap, gesture_labels: Collection[str], window_s: float, *, fill_gaps: bool = False
) -> list[TargetSpan]:
    """Return disjoint spans in time order, for looking up the centre of a window. Only labels in `targets` are used.

    A span of one of `gesture_labels` is widened to every window that contains it, where no other span applies. With
    `fill_gaps`, the remaining time is `unknown`.
    """
    spans = [span for span in stream.spans if span.label in targets]
    layers: list[Sequence[tuple[float, float, str]]] = [
        [(0.0, stream.duration_s, UNKNOWN)] if fill_gaps else [],
        [
            (max((start_s + end_s - window_s) / 2, 0), min((start_s + end_s + window_s) / 2, stream.duration_s), label)
            for start_s, end_s, label in spans
            if label in gesture_labels
        ],
        [span for span in spans if span.label not in gesture_labels],
    ]
    return [
        TargetSpan(start_s, end_s, label, targets.get(label, UNKNOWN))
        for start_s, end_s, label in _flatten_spans([span for layer in layers for span in layer])
    ]


def _flatten_spans(spans: Sequence[tuple[float, float, str]]) -> Iterable[tuple[float, float, str]]:
    """Return disjoint spans, in which a later element of `spans` overrides an earlier one."""
    times_s = sorted({time_s for start_s, end_s, _ in spans for time_s in (start_s, end_s)})
    indices = {time_s: index for index, time_s in enumerate(times_s)}
    labels: list[str | None] = [None] * (len(times_s) - 1)
    for start_s, end_s, label in spans:
        labels[indices[start_s] : indices[end_s]] = [label] * (indices[end_s] - indices[start_s])
    for run_label, run in groupby(zip(labels, pairwise(times_s), strict=True), key=lambda item: item[0]):
        intervals = [interval for _, interval in run]
        if run_label is not None:
            yield intervals[0][0], intervals[-1][1], run_label
