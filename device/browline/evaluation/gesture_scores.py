"""Scores detected gestures against labelled spans, as events."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

from browline.decisions import Gesture
from browline.gestures.gesture_set import GestureSet
from browline.labels import make_label_key
from browline.recordings.spans import Span

DEFAULT_TOLERANCE_S = 1.0
IMPACT_TOLERANCE_S = 2.0  # an impact, such as a fall, is classified by the movement after it too


@dataclass(frozen=True)
class GestureScore:
    """Scores of separate streams can be added."""

    delays_s: tuple[float, ...] = ()
    """For each true positive, the gesture's time minus the span's end."""
    false_positives: tuple[Gesture, ...] = ()
    false_negatives: tuple[Span, ...] = ()

    def __add__(self, other: "GestureScore") -> "GestureScore":
        return GestureScore(
            self.delays_s + other.delays_s,
            self.false_positives + other.false_positives,
            self.false_negatives + other.false_negatives,
        )

    @property
    def precision(self) -> float | None:
        return self._divide_true_positives(len(self.false_positives))

    @property
    def recall(self) -> float | None:
        return self._divide_true_positives(len(self.false_negatives))

    @property
    def f1(self) -> float | None:
        return self._divide_true_positives((len(self.false_positives) + len(self.false_negatives)) / 2)

    @property
    def median_delay_s(self) -> float | None:
        return median(self.delays_s) if self.delays_s else None

    def to_json(self) -> dict[str, Any]:
        return {
            "precision": self.precision,
            "recall": self.recall,
            "f1": self.f1,
            "median_delay_s": self.median_delay_s,
            "true_positives": len(self.delays_s),
            "false_positives": len(self.false_positives),
            "false_negatives": len(self.false_negatives),
        }

    def _divide_true_positives(self, error_count: float) -> float | None:
        total = len(self.delays_s) + error_count
        return len(self.delays_s) / total if total else None


def get_tolerances_s(gestures: GestureSet) -> dict[str, float]:
    """Return, for each gesture, how long after the end of its span a detection is still correct."""
    impact_labels = gestures.impact_model.labels if gestures.impact_model else ()
    return {label: IMPACT_TOLERANCE_S if label in impact_labels else DEFAULT_TOLERANCE_S for label in gestures.labels}


def score_gestures(
    gestures: Iterable[Gesture], spans: Iterable[Span], tolerances_s: Mapping[str, float] | None = None
) -> GestureScore:
    """Match each gesture to the earliest-ending unmatched span of its label that contains its time.

    A span is extended past its end by the gesture's entry in `tolerances_s`, or by DEFAULT_TOLERANCE_S.
    """
    unmatched: dict[str, list[Span]] = {}
    for span in sorted(spans, key=lambda span: span.end_s):
        unmatched.setdefault(make_label_key(span.label), []).append(span)
    delays_s, false_positives = [], []
    for gesture in sorted(gestures, key=lambda gesture: gesture.t):
        tolerance_s = (tolerances_s or {}).get(gesture.gesture, DEFAULT_TOLERANCE_S)
        candidates = unmatched.get(make_label_key(gesture.gesture), [])
        if match := next((span for span in candidates if span.start_s <= gesture.t <= span.end_s + tolerance_s), None):
            candidates.remove(match)
            delays_s.append(gesture.t - match.end_s)
        else:
            false_positives.append(gesture)
    false_negatives = sorted(span for candidates in unmatched.values() for span in candidates)
    return GestureScore(tuple(delays_s), tuple(false_positives), tuple(false_negatives))
