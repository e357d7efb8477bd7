"""Matches hand gestures against the camera's motion signal.

A movement is classified whole, once it pauses, because a swipe is also the first stroke of a square.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from browline.gestures.hand_path import MAX_PATH_STEPS, MIN_PATH_STEPS, PAUSE_STEPS, describe_path, detect_hand_motion
from browline.gestures.matcher import Match
from browline.samples import Float32Array

MAX_TIME_SCALE = 4.0


@dataclass(frozen=True)
class HandGesture:
    label: str
    path: Float32Array
    """The unit mean of the repetitions' `describe_path`."""
    length: float
    """The median, in steps."""
    threshold: float

    def score_movement(self, steps: Float32Array) -> float:
        is_similar_length = abs(np.log(len(steps) / self.length)) <= np.log(MAX_TIME_SCALE)
        return float(self.path @ describe_path(steps)) if is_similar_length else 0.0


class HandMatcher:
    def __init__(self, gestures: Sequence[HandGesture]) -> None:
        self._gestures = gestures
        self._movement: list[Float32Array] = []
        self._pause_steps = 0

    def push(self, steps: Float32Array) -> list[Match]:
        """`steps` has no gap since the last call."""
        matches = []
        for step, is_moving in zip(steps, detect_hand_motion(steps), strict=True):
            if not (is_moving or self._movement):
                continue
            self._pause_steps = 0 if is_moving else self._pause_steps + 1
            # The buffer is bounded. A full one exceeds MAX_PATH_STEPS without its pause, so it never matches.
            if len(self._movement) <= MAX_PATH_STEPS + PAUSE_STEPS:
                self._movement.append(step)
            if self._pause_steps >= PAUSE_STEPS:
                matches += self.flush()
        return matches

    def flush(self) -> list[Match]:
        """Call at a gap and at the end of the stream."""
        movement = np.array(self._movement[: len(self._movement) - self._pause_steps], np.float32)
        self._movement, self._pause_steps = [], 0
        if not MIN_PATH_STEPS <= len(movement) <= MAX_PATH_STEPS:
            return []
        scores = [gesture.score_movement(movement) for gesture in self._gestures]
        best = self._gestures[int(np.argmax(scores))]
        return [Match(best.label, min(max(scores), 1.0))] if max(scores) >= best.threshold else []
