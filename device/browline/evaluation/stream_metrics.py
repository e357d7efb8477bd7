"""Scores decisions and start events against the labelled spans of continuous streams."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from statistics import median
from typing import Any, Literal, NamedTuple, TypeAlias

from browline.decisions import Event, Gesture
from browline.evaluation.gesture_scores import GestureScore
from browline.evaluation.targets import TargetSpan
from browline.labels import RESERVED_LABELS, UNKNOWN
from browline.pipeline.align import TICK_NS
from browline.recordings.spans import Span
from browline.samples import SECOND_NS

Outcome: TypeAlias = Literal["correct", "wrong", "null", "unscored"]

MAX_TIMELINES = 200
_TICK_S = TICK_NS / SECOND_NS


class StreamOutput(NamedTuple):
    """What the pipeline produced for one stream, each in time order."""

    activities: list[tuple[float, str | None]]
    """The time and activity of each decision."""
    events: list[Event]
    gestures: list[Gesture]


class OutputSpan(NamedTuple):
    """Consecutive decisions with one activity and outcome, positioned at the centres of their windows."""

    start_s: float
    end_s: float
    activity: str | None
    outcome: Outcome


class Timeline(NamedTuple):
    name: str
    duration_s: float
    labels: Sequence[Span]
    outputs: Sequence[OutputSpan]
    gestures: Sequence[tuple[Gesture, bool]]
    """Each detected gesture, and whether it is correct."""


@dataclass
class ActivityScore:
    """The counts for one label, or for all scored labels."""

    outcomes: Counter[Outcome] = field(default_factory=Counter)
    outputs: Counter[str | None] = field(default_factory=Counter)
    """The number of decisions by activity."""
    duration_s: float = 0.0
    false_start_count: int = 0
    missed_span_count: int = 0
    delays_s: list[float] = field(default_factory=list)

    @property
    def decision_count(self) -> int:
        return self.outputs.total()

    @property
    def correct_fraction(self) -> float | None:
        return self._compute_fraction("correct")

    @property
    def wrong_fraction(self) -> float | None:
        return self._compute_fraction("wrong")

    @property
    def null_fraction(self) -> float | None:
        return self.outputs[None] / self.decision_count if self.decision_count else None

    @property
    def false_starts_per_hour(self) -> float | None:
        return 3600 * self.false_start_count / self.duration_s if self._is_scored else None

    @property
    def median_delay_s(self) -> float | None:
        return median(self.delays_s) if self.delays_s else None

    @property
    def output_fractions(self) -> dict[str, float]:
        """The fraction of decisions by activity, most frequent first. None appears as `unknown`."""
        return {activity or UNKNOWN: count / self.decision_count for activity, count in self.outputs.most_common()}

    def add_score(self, other: "ActivityScore") -> None:
        self.outcomes += other.outcomes
        self.outputs += other.outputs
        self.duration_s += other.duration_s
        self.false_start_count += other.false_start_count
        self.missed_span_count += other.missed_span_count
        self.delays_s += other.delays_s

    def to_json(self) -> dict[str, Any]:
        return {
            "correct_fraction": self.correct_fraction,
            "wrong_fraction": self.wrong_fraction,
            "null_fraction": self.null_fraction,
            "false_starts_per_hour": self.false_starts_per_hour,
            "median_delay_s": self.median_delay_s,
            "missed_spans": self.missed_span_count,
            "decisions": self.decision_count,
            "hours": self.duration_s / 3600,
            "output_fractions": self.output_fractions,
        }

    @property
    def _is_scored(self) -> bool:
        return self.decision_count > self.outcomes["unscored"]

    def _compute_fraction(self, outcome: Outcome) -> float | None:
        return self.outcomes[outcome] / self.decision_count if self._is_scored else None


@dataclass
class StreamScore(ActivityScore):
    """The inherited counts cover the scored labels of all streams."""

    targets: Mapping[str, str | None] = field(default_factory=dict)
    """The model's name for each activity label, or None if the label is not scored."""
    by_label: dict[str, ActivityScore] = field(default_factory=dict)
    by_gesture: dict[str, GestureScore] = field(default_factory=dict)
    stream_count: int = 0
    total_duration_s: float = 0.0
    timelines: list[Timeline] = field(default_factory=list)
    """Those of the first MAX_TIMELINES streams."""

    @property
    def gestures(self) -> GestureScore:
        return sum(self.by_gesture.values(), GestureScore())

    @property
    def false_gestures_per_hour(self) -> float | None:
        return 3600 * len(self.gestures.false_positives) / self.total_duration_s if self.by_gesture else None

    def add_stream(
        self, timeline: Timeline, by_label: Mapping[str, ActivityScore], by_gesture: Mapping[str, GestureScore]
    ) -> None:
        for label, score in by_label.items():
            self.by_label.setdefault(label, ActivityScore()).add_score(score)
            if self.targets[label] is not None:
                self.add_score(score)
        for label, gesture_score in by_gesture.items():
            self.by_gesture[label] = self.by_gesture.get(label, GestureScore()) + gesture_score
        self.stream_count += 1
        self.total_duration_s += timeline.duration_s
        if len(self.timelines) < MAX_TIMELINES:
            self.timelines.append(timeline)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "streams": self.stream_count,
            "total_hours": self.total_duration_s / 3600,
            "unscored_labels": [label for label in self.by_label if self.targets[label] is None],
            "per_label": {
                label: {"scored_as": self.targets[label], **score.to_json()} for label, score in self.by_label.items()
            },
            "gestures": self.gestures.to_json()
            | {
                "false_positives_per_hour": self.false_gestures_per_hour,
                "per_gesture": {label: score.to_json() for label, score in self.by_gesture.items()},
            },
        }


def score_activities(
    output: StreamOutput, spans: Sequence[TargetSpan], compatible_names: Mapping[str, Set[str]], window_s: float
) -> tuple[dict[str, ActivityScore], list[OutputSpan]]:
    """Return one stream's score by label, and its output over time. A decision has the label at its window's centre.

    `spans` are disjoint and in time order. `compatible_names` holds the correct outputs for each target.
    """
    scores = {span.label: ActivityScore() for span in spans}
    classified: list[tuple[float, str | None, Outcome]] = []
    for t, activity in output.activities:
        outcome: Outcome = "unscored"
        if span := _find_span(spans, centre_s := _get_window_centre_s(t, window_s)):
            if span.target is not None:
                is_correct = activity in compatible_names[span.target]
                outcome = "null" if activity is None else "correct" if is_correct else "wrong"
            scores[span.label].outputs[activity] += 1
            scores[span.label].outcomes[outcome] += 1
        classified.append((centre_s, activity, outcome))

    for event in output.events:
        span = _find_span(spans, _get_window_centre_s(event.t, window_s))
        if event.event == "start" and span and span.target is not None:
            first = bisect_right(spans, event.t - window_s, key=lambda span: span.end_s)
            overlapping = spans[first : bisect_left(spans, event.t, key=lambda span: span.start_s)]
            is_true_positive = any(
                other.target and event.activity in compatible_names[other.target] for other in overlapping
            )
            scores[span.label].false_start_count += not is_true_positive

    for span in spans:
        scores[span.label].duration_s += span.end_s - span.start_s
        if span.target is not None and span.target not in RESERVED_LABELS:
            _add_delay(scores[span.label], span, output.events, compatible_names[span.target], window_s)
    return scores, _merge_decisions(classified)


def _get_window_centre_s(t: float, window_s: float) -> float:
    """A stream that is shorter than `window_s` has one partial window."""
    return t - min(window_s, t) / 2


def _find_span(spans: Sequence[TargetSpan], time_s: float) -> TargetSpan | None:
    index = bisect_right(spans, time_s, key=lambda span: span.start_s) - 1
    return spans[index] if index >= 0 and time_s < spans[index].end_s else None


def _add_delay(
    score: ActivityScore, span: TargetSpan, events: Sequence[Event], names: Set[str], window_s: float
) -> None:
    """A span has no delay, and is not missed, if a correct activity is already current when it begins."""
    first = bisect_right(events, span.start_s, key=lambda event: event.t)
    if first and events[first - 1].event == "start" and events[first - 1].activity in names:
        return
    for event in events[first : bisect_right(events, span.end_s + window_s, key=lambda event: event.t)]:
        if event.event == "start" and event.activity in names:
            score.delays_s.append(event.t - span.start_s)
            return
    score.missed_span_count += 1


def _merge_decisions(decisions: Sequence[tuple[float, str | None, Outcome]]) -> list[OutputSpan]:
    merged: list[OutputSpan] = []
    for centre_s, activity, outcome in decisions:
        span = OutputSpan(centre_s - _TICK_S / 2, centre_s + _TICK_S / 2, activity, outcome)
        if merged and merged[-1][2:] == span[2:] and span.start_s - merged[-1].end_s < _TICK_S / 2:
            span = span._replace(start_s=merged.pop().start_s)
        merged.append(span)
    return merged
