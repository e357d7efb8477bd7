"""Fits the weight of each embedding's logits on held-out windows. The weights also calibrate the probabilities."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from browline.classifier.discriminant import log_softmax
from browline.samples import BoolArray, Float64Array, Int64Array

MIN_GAIN = 0.02  # the fraction by which an embedding must reduce the loss to be retained


class Targets(NamedTuple):
    class_indices: Int64Array
    """[windows]"""
    is_possible: BoolArray
    """[windows, classes]: False for a class that was added after the window was scored."""


def select_useful_weights(logits: Mapping[str, Float64Array], targets: Targets) -> dict[str, float]:
    """Fit the weights with backward elimination, because a weak embedding adds errors under distribution shift."""
    weights, loss = fit_weights(logits, targets)
    while len(weights) > 1:
        reduced_fits = [
            fit_weights({name: logits[name] for name in weights if name != removed_name}, targets)
            for removed_name in weights
        ]
        reduced_weights, reduced_loss = min(reduced_fits, key=lambda result: result[1])
        if reduced_loss > loss * (1 + MIN_GAIN):
            break
        weights = reduced_weights
    return {name: weights.get(name, 0.0) for name in logits}


def fit_weights(logits: Mapping[str, Float64Array], targets: Targets) -> tuple[dict[str, float], float]:
    """Minimise the cross-entropy by damped, projected Newton steps. Return the positive weights and the loss."""
    stacked = np.stack(list(logits.values()), axis=-1)
    window_count = len(stacked)
    # Label smoothing keeps the weights finite when every window is classified correctly.
    smoothing = min(1 / (window_count + 2), 0.01)
    target = smoothing * targets.is_possible / targets.is_possible.sum(1, keepdims=True)
    target[np.arange(window_count), targets.class_indices] += 1 - smoothing
    logit_mask = np.where(targets.is_possible, 0, -1e9)

    def compute_loss(weights: Float64Array) -> float:
        return float(-(target * log_softmax(stacked @ weights + logit_mask)).sum() / window_count)

    lower_bounds = 1e-3 / (stacked.std((0, 1)) + 1e-6)
    weights = 100 * lower_bounds
    current_loss = compute_loss(weights)
    for _ in range(40):
        probabilities = np.exp(log_softmax(stacked @ weights + logit_mask))
        gradient = np.tensordot(probabilities - target, stacked, 2)
        is_free = (weights > lower_bounds) | (gradient < 0)
        if not is_free.any():
            break
        centred = (stacked - probabilities[:, None] @ stacked)[..., is_free]
        hessian = np.tensordot(centred * probabilities[..., None], centred, ((0, 1), (0, 1)))
        step = np.zeros_like(weights)
        step[is_free] = np.linalg.pinv(hessian) @ gradient[is_free]
        candidates = (np.maximum(weights - step / 2**halvings, lower_bounds) for halvings in range(6))
        if (
            improved_weights := next(
                (candidate for candidate in candidates if compute_loss(candidate) < current_loss - 1e-5), None
            )
        ) is None:
            break
        weights, current_loss = improved_weights, compute_loss(improved_weights)
    return dict(zip(logits, weights.tolist(), strict=True)), current_loss
