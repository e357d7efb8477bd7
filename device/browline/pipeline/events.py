"""Converts decisions into debounced start and end events."""

from collections.abc import Set
from math import fsum, inf

from browline.decisions import NOT_WORN, Decision, Event, Gesture

CUSUM_THRESHOLD, CUSUM_DRIFT = 2.2, 0.1
REFINEMENT_PROBABILITY = 0.8
DECISION_TIMEOUT_S = 3.0
GESTURE_HOLD_S = 10.0  # a gesture makes the windows that contain it novel: 8 s by default, plus the smoothing


class EventDetector:
    """A CUSUM change detector with one score per class and group, and one for None. docs/algorithms.md has the steps.

    When a score reaches CUSUM_THRESHOLD, its candidate becomes current and all scores are reset. That takes at least
    three decisions. `not_worn`, or a gap of more than DECISION_TIMEOUT_S, ends the current activity immediately.
    """

    def __init__(self) -> None:
        self.current: str | None = None
        self._scores: dict[str | None, float] = {}
        self._last_t: float | None = None
        self._hold_until_t = -inf

    def push(self, message: Decision | Gesture) -> list[Event]:
        """For GESTURE_HOLD_S after a gesture, a decision of None does not end the activity, unless it has no sensor."""
        if isinstance(message, Decision):
            return self._add_decision(message)
        self._hold_until_t = message.t + GESTURE_HOLD_S
        self._scores.pop(None, None)
        return []

    def _add_decision(self, decision: Decision) -> list[Event]:
        events = self.finish() if self._last_t is not None and decision.t - self._last_t > DECISION_TIMEOUT_S else []
        self._last_t = decision.t
        if decision.activity == NOT_WORN:
            return events + self.finish()
        if decision.activity is None and decision.sensors and decision.t <= self._hold_until_t:
            return events
        asserted_names: list[str | None] = [decision.activity]
        if decision.activity is not None:
            classes = _get_classes(decision, decision.activity)
            asserted_names += [name for name, members in decision.groups.items() if classes < members]
        scores = {
            candidate: self._scores.get(candidate, 0.0)
            + self._compute_step(decision, candidate, candidate in asserted_names)
            for candidate in [*self._scores, *asserted_names]
            if candidate != self.current
        }
        self._scores = {candidate: score for candidate, score in scores.items() if score > 0}
        if detected_names := [candidate for candidate, score in scores.items() if score >= CUSUM_THRESHOLD]:
            events += self.finish()
            self.current = min(
                filter(None, detected_names), key=lambda name: len(_get_classes(decision, name)), default=None
            )
            if self.current is not None:
                events.append(Event("start", self.current, decision.t))
        return events

    def finish(self) -> list[Event]:
        """End the current activity at the time of the last decision, and reset the scores."""
        ended_activity, self.current, self._scores = self.current, None, {}
        return [] if ended_activity is None or self._last_t is None else [Event("end", ended_activity, self._last_t)]

    def _compute_step(self, decision: Decision, candidate: str | None, is_asserted: bool) -> float:
        """`is_asserted` is whether `candidate` is or contains `decision.activity`. Otherwise the step is negative."""
        current_classes = _get_classes(decision, self.current) if self.current is not None else set()
        current_probability = _sum_probabilities(decision, current_classes)
        if candidate is None:
            return (1 - 2 * current_probability if is_asserted else -1) - CUSUM_DRIFT
        classes = _get_classes(decision, candidate)
        step = _sum_probabilities(decision, classes)
        if classes <= current_classes:
            step -= REFINEMENT_PROBABILITY
        else:
            # A group that contains the current activity competes only with the probability of its other members.
            step -= (2 if current_classes <= classes else 1) * current_probability + CUSUM_DRIFT
        return step if is_asserted else min(step, 0) - CUSUM_DRIFT


def _get_classes(decision: Decision, name: str) -> Set[str]:
    return decision.groups.get(name) or {name}


def _sum_probabilities(decision: Decision, classes: Set[str]) -> float:
    """Return 0 for a window that is out of distribution, since its probabilities are no evidence."""
    return 0.0 if decision.novelty > 0 else fsum(decision.probabilities.get(label, 0.0) for label in classes)
