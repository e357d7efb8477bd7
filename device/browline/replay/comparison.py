"""Compares decisions and gestures with the expected ones, and lists the mismatches."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from browline.evaluation.gesture_scores import GestureScore
from browline.labels import UNKNOWN, make_label_key
from browline.replay.reference import IMU_ONLY, DecisionRecord

MATCH_TOLERANCE_S = 0.25  # half of the interval between two decisions
NO_DECISION, NO_GESTURE = "no decision", "no gesture"
MAX_LISTED_MISMATCHES = 20
# Another route can move the last decision of a stream, or one beside a gap. Such decisions count as mismatches.
MAX_CONSECUTIVE_UNMATCHED = 2


class ExpectedDecision(NamedTuple):
    t: float
    activity: str | None
    sensors: tuple[str, ...] = IMU_ONLY
    alternatives: frozenset[str] = frozenset()
    """Other activities that agree: for a label, the groups that hold it and its members."""


class DecisionPair(NamedTuple):
    """An expected and an actual decision at time `t`. At most one of them is None."""

    t: float
    expected: ExpectedDecision | None
    actual: DecisionRecord | None

    @property
    def is_matched(self) -> bool:
        return self.expected is not None and self.actual is not None

    @property
    def is_agreement(self) -> bool:
        if self.expected is None or self.actual is None:
            return False
        return self.actual.activity in self.expected.alternatives or len(set(map(make_label_key, self.activities))) == 1

    @property
    def activities(self) -> tuple[str, str]:
        return _format_activity(self.expected), _format_activity(self.actual)

    @property
    def missing_sensors(self) -> set[str]:
        if not (self.expected and self.actual and self.actual.sensors):  # it has none while every sensor is faulty
            return set()
        return set(self.expected.sensors) - set(self.actual.sensors)


class Mismatch(NamedTuple):
    """Consecutive decisions with the same expected and actual activities, or one missed or unexpected gesture."""

    start_s: float
    end_s: float
    expected: str
    actual: str

    def __str__(self) -> str:
        return f"{self.start_s:8.2f} to {self.end_s:.2f} s: expected {self.expected}, got {self.actual}"


@dataclass(frozen=True)
class Comparison:
    pairs: Sequence[DecisionPair]
    min_agreement: float = 1.0
    input_errors: Sequence[str] = ()
    """Coverage errors that `pairs` cannot show, such as a label after the log's end."""
    gestures: GestureScore = field(default_factory=GestureScore)

    @classmethod
    def from_decisions(
        cls,
        expected: Sequence[ExpectedDecision],
        actual: Sequence[DecisionRecord],
        min_agreement: float = 1.0,
        *,
        complete_from_s: float = math.inf,
        input_errors: Sequence[str] = (),
        gestures: GestureScore | None = None,
    ) -> "Comparison":
        """Pair the decisions by time. From `complete_from_s` on, a decision that `expected` lacks is a mismatch."""
        actual = sorted(actual, key=lambda decision: decision.t)
        pairs = [
            DecisionPair(decision.t, decision, _find_nearest_decision(actual, decision.t)) for decision in expected
        ]
        matched = {pair.actual for pair in pairs}
        pairs += [
            DecisionPair(decision.t, None, decision)
            for decision in actual
            if decision.t >= complete_from_s and decision not in matched
        ]
        return cls(sorted(pairs, key=lambda pair: pair.t), min_agreement, input_errors, gestures or GestureScore())

    @property
    def compared(self) -> int:
        return sum(pair.is_matched for pair in self.pairs)

    @property
    def coverage_errors(self) -> list[str]:
        """Describe the input that was not checked. Any entry fails the comparison, whatever `min_agreement` is."""
        errors = list(self.input_errors)
        if sensors := set().union(*(pair.missing_sensors for pair in self.pairs)):
            errors.append(
                f"the expected decisions use the {' and '.join(sorted(sensors))}, and those of this run do not. "
                "A replay plays only the IMU: save the reference with --save-reference, and check a board's --imu."
            )
        runs = [list(run) for _, run in groupby(self.pairs, key=lambda pair: (not pair.expected, not pair.actual))]
        unmatched = [run for run in runs if not run[0].is_matched and len(run) > MAX_CONSECUTIVE_UNMATCHED]
        for run in unmatched[:MAX_LISTED_MISMATCHES]:
            description = f"{len(run)} decisions from {run[0].t:.2f} to {run[-1].t:.2f} s"
            errors.append(
                f"{description} were expected and not made. Check that the log, and any board, lasted that long."
                if run[0].expected
                else f"the reference lacks the {description}. Check that it is complete and was saved from this log."
            )
        return errors

    @property
    def agreement_count(self) -> int:
        return sum(pair.is_agreement for pair in self.pairs)

    @property
    def agreement(self) -> float:
        """The fraction of decisions or of gestures that agree, whichever is lower, as decisions outnumber gestures.

        A decision or gesture that either side lacks counts as a mismatch.
        """
        return min((agreeing / total for agreeing, total in self._counts_by_kind.values()), default=0.0)

    @property
    def _counts_by_kind(self) -> dict[str, tuple[int, int]]:
        """The agreeing and total counts of each kind of message that occurs."""
        matched_count = len(self.gestures.delays_s)
        gesture_count = matched_count + len(self.gestures.false_positives) + len(self.gestures.false_negatives)
        counts = {"decisions": (self.agreement_count, len(self.pairs)), "gestures": (matched_count, gesture_count)}
        return {kind: kind_counts for kind, kind_counts in counts.items() if kind_counts[1]}

    @property
    def passed(self) -> bool:
        has_matches = self.compared > 0 if self.pairs else bool(self.gestures.delays_s)
        return has_matches and self.agreement >= self.min_agreement and not self.coverage_errors

    @property
    def mismatches(self) -> list[Mismatch]:
        runs = groupby(self.pairs, key=lambda pair: None if pair.is_agreement else pair.activities)
        time_ranges = [(names, [pair.t for pair in pairs]) for names, pairs in runs if names]
        return sorted(
            [
                *(Mismatch(times[0], times[-1], *names) for names, times in time_ranges),
                *(
                    Mismatch(start_s, end_s, label, NO_GESTURE)
                    for start_s, end_s, label in self.gestures.false_negatives
                ),
                *(
                    Mismatch(gesture.t, gesture.t, NO_GESTURE, gesture.gesture)
                    for gesture in self.gestures.false_positives
                ),
            ]
        )

    @property
    def summary(self) -> str:
        if not self._counts_by_kind:
            return "Nothing was compared: no decision is expected within the log. Check the times in the --expect file."
        if self.pairs and not self.compared:
            return f"Nothing was compared: none of {len(self.pairs)} decisions was both expected and made."
        counts = ", and ".join(
            f"{agreeing} of {total} {kind} agree ({agreeing / total:.1%})"
            for kind, (agreeing, total) in self._counts_by_kind.items()
        )
        if errors := self.coverage_errors:
            return f"Failed, since the check is incomplete: {' Also, '.join(errors)} {counts}."
        return f"{'Passed' if self.passed else 'Failed'}: {counts}; the minimum is {self.min_agreement:.1%}."

    def to_json(self) -> dict[str, Any]:
        return {
            "agreement": self.agreement,
            "compared": self.compared,
            "missing": sum(pair.actual is None for pair in self.pairs),
            "unexpected": sum(pair.expected is None for pair in self.pairs),
            "coverage_errors": self.coverage_errors,
            "gestures": {
                "matched": len(self.gestures.delays_s),
                "missing": len(self.gestures.false_negatives),
                "unexpected": len(self.gestures.false_positives),
            },
            "passed": self.passed,
            "mismatches": [
                {"start_s": start_s, "end_s": end_s, "expected": expected, "got": actual}
                for start_s, end_s, expected, actual in self.mismatches
            ],
        }

    def __str__(self) -> str:
        mismatches = self.mismatches
        overflow_lines = [f"and {len(mismatches) - MAX_LISTED_MISMATCHES} more"] * (
            len(mismatches) > MAX_LISTED_MISMATCHES
        )
        return "\n".join([self.summary, *map(str, mismatches[:MAX_LISTED_MISMATCHES]), *overflow_lines])


def _format_activity(decision: ExpectedDecision | DecisionRecord | None) -> str:
    return NO_DECISION if decision is None else decision.activity or UNKNOWN


def _find_nearest_decision(decisions: Sequence[DecisionRecord], t: float) -> DecisionRecord | None:
    index = bisect_left(decisions, t, key=lambda decision: decision.t)
    candidates = [
        decision for decision in decisions[max(index - 1, 0) : index + 1] if abs(decision.t - t) <= MATCH_TOLERANCE_S
    ]
    return min(candidates, key=lambda decision: abs(decision.t - t), default=None)
