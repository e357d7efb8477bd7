"""Classifies the moments of peak acceleration. It suits events that have no fixed shape, such as falls.

Its features do not depend on the sensor's mounting. The model holds regression coefficients only. It reads the IMU
signal without the median filter, which would flatten an impact.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from browline.gestures.matcher import Match
from browline.samples import GRAVITY_M_S2, RATE_HZ, Float32Array, Float64Array, Int64Array

STEPS_BEFORE = 50
STEPS_AFTER = 38
SEGMENT_EDGES = STEPS_BEFORE + np.array([-50, -25, -10, 0, 10, 25, 39])
ROTATION_WEIGHT = 1.0  # in m/s2 per rad/s, so that a pure rotation is a candidate too
FEATURE_COUNT = 28
L2_PENALTY = 5.0
MIN_PROBABILITY = 0.5
_NEWTON_ITERATIONS = 30


@dataclass(frozen=True)
class ImpactModel:
    labels: tuple[str, ...]
    min_strength: float
    coefficients: Float64Array
    """[features + 1, len(labels) + 1]. The last row is the intercept, and the last column is the background."""

    def predict_probabilities(self, features: Float64Array) -> Float64Array:
        return _compute_softmax(features @ self.coefficients[:-1] + self.coefficients[-1])


def compute_strength(steps: Float32Array) -> Float32Array:
    acceleration, angular_speed = np.sqrt(np.square(steps).reshape(-1, 2, 3).sum(axis=2)).T
    return np.asarray(np.maximum(acceleration - GRAVITY_M_S2, 0) + ROTATION_WEIGHT * angular_speed, np.float32)


def find_candidates(steps: Float32Array, min_strength: float) -> Int64Array:
    """Return the steps that have a full context and are the first maximum within STEPS_AFTER on either side."""
    strength = compute_strength(steps)
    indices = STEPS_BEFORE + np.flatnonzero(strength[STEPS_BEFORE:-STEPS_AFTER] >= min_strength)
    if not len(indices):
        return indices
    neighbourhoods = sliding_window_view(strength, 2 * STEPS_AFTER + 1)[indices - STEPS_AFTER]
    return np.asarray(indices[neighbourhoods.argmax(axis=1) == STEPS_AFTER], np.int64)


def describe_candidate(steps: Float32Array, index: int) -> Float64Array:
    window = steps[index - STEPS_BEFORE : index + STEPS_AFTER + 1].astype(np.float64)
    acceleration, angular_speed = np.linalg.norm(window.reshape(-1, 2, 3), axis=2).T
    acceleration -= np.median(acceleration)  # unlike standard gravity, this cancels the sensor's scale error
    segments = [slice(start, stop) for start, stop in pairwise(SEGMENT_EDGES)]
    directions = np.array([window[segment, :3].mean(axis=0) for segment in segments])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-9
    speed = np.cumsum(acceleration[SEGMENT_EDGES[1] : SEGMENT_EDGES[-2]]) / RATE_HZ
    return np.array(
        [
            *(acceleration[segment].mean() for segment in segments),
            *(np.log(acceleration[segment].std() + 0.1) for segment in segments),
            *(np.log(angular_speed[segment].mean() + 0.1) for segment in segments),
            *np.arccos(np.clip(directions[1:] @ directions[0], -1, 1)),
            np.log(acceleration.max() + 1),
            acceleration[:STEPS_BEFORE].min(),
            np.log(angular_speed.max() + 0.1),
            speed.min(),
            speed[-1] - speed.min(),
        ]
    )


def fit_impact_model(
    features: Float64Array, targets: Int64Array, labels: Sequence[str], min_strength: float
) -> ImpactModel:
    """Multinomial logistic regression by Newton's method. A target of `len(labels)` is the background."""
    mean, scale = features.mean(axis=0), features.std(axis=0) + 1e-6
    design = np.column_stack([(features - mean) / scale, np.ones(len(features))])
    identity = np.eye(len(labels) + 1)
    weights = np.zeros((design.shape[1], len(identity)))
    for _ in range(_NEWTON_ITERATIONS):
        probabilities = _compute_softmax(design @ weights)
        gradient = design.T @ (probabilities - identity[targets]) + L2_PENALTY * weights
        weighted = (design[:, :, None] * probabilities[:, None]).reshape(len(design), -1)
        hessian = np.kron(np.ones((design.shape[1],) * 2), identity) * np.repeat(weighted.T @ design, len(identity), 1)
        hessian += L2_PENALTY * np.eye(weights.size) - weighted.T @ weighted
        update = np.linalg.solve(hessian, gradient.ravel()).reshape(weights.shape)
        weights -= update / max(1.0, np.abs(update).max())  # a full step can overshoot on separable data
    slopes = weights[:-1] / scale[:, None]
    return ImpactModel(tuple(labels), min_strength, np.vstack([slopes, weights[-1] - mean @ slopes]))


class ImpactMatcher:
    """Report an event STEPS_AFTER steps after its peak."""

    def __init__(self, model: ImpactModel) -> None:
        self._model = model
        self._history: Float32Array | None = None

    def push(self, steps: Float32Array) -> list[Match]:
        """`steps` has no gap since the last call."""
        if self._history is None:
            self._history = np.repeat(steps[:1], STEPS_BEFORE + STEPS_AFTER, axis=0)
        extended = np.concatenate([self._history, steps])
        self._history = extended[len(steps) :]
        matches = []
        for index in find_candidates(extended, self._model.min_strength):
            probabilities = self._model.predict_probabilities(describe_candidate(extended, index))[:-1]
            if probabilities.max() >= MIN_PROBABILITY:
                matches.append(Match(self._model.labels[probabilities.argmax()], float(probabilities.max())))
        return matches

    def flush(self) -> list[Match]:
        """Call at a gap and at the end of the stream. The last step substitutes for the missing ones."""
        matches = [] if self._history is None else self.push(np.repeat(self._history[-1:], STEPS_AFTER, axis=0))
        self._history = None
        return matches


def _compute_softmax(logits: Float64Array) -> Float64Array:
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis=-1, keepdims=True))
