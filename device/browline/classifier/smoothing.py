"""Smooths consecutive predictions with causal, exponentially weighted means. docs/algorithms.md has the formulas."""

from math import exp

import numpy as np

from browline.classifier.classifier import Prediction
from browline.classifier.taxonomy import Taxonomy

TIME_CONSTANT_IN_WINDOWS = 0.175
GROUP_TIME_CONSTANT_S = 10.0
GROUP_SHARPENING = 1.6  # averaging removes noise, so the calibration for single windows is underconfident
PROBABILITY_FLOOR = 1e-4


class PredictionSmoother:
    """Averages log probabilities briefly across all classes, and for longer within each outermost group.

    Each mean is divided by the sum of its weights, so that it is unbiased from the first prediction.
    """

    def __init__(self, taxonomy: Taxonomy, window_s: float, period_s: float) -> None:
        """`period_s` is the interval between predictions."""
        self._decay = exp(-period_s / (TIME_CONSTANT_IN_WINDOWS * window_s))
        self._group_decay = exp(-period_s / GROUP_TIME_CONSTANT_S)
        self._roots = taxonomy.root_indices
        self._weight = self._novelty_sum = 0.0
        self._log_sums, self._group_log_sums, self._group_weights = np.zeros((3, len(self._roots)))

    def smooth_prediction(self, prediction: Prediction) -> Prediction:
        floored = prediction.probabilities + PROBABILITY_FLOOR
        logarithms = np.log(floored)
        self._weight = self._decay * self._weight + 1
        self._novelty_sum = self._decay * self._novelty_sum + prediction.novelty
        self._log_sums = self._decay * self._log_sums + logarithms
        # Within a group, the weight of a window is the probability that it belongs to the group.
        weights = np.bincount(self._roots, floored)[self._roots]
        self._group_weights = self._group_decay * self._group_weights + weights
        self._group_log_sums = self._group_decay * self._group_log_sums + weights * logarithms
        totals = np.bincount(self._roots, np.exp(self._log_sums / self._weight))
        member_scores = np.exp(GROUP_SHARPENING * self._group_log_sums / self._group_weights)
        probabilities = member_scores * (totals / totals.sum() / np.bincount(self._roots, member_scores))[self._roots]
        return Prediction(probabilities, self._novelty_sum / self._weight)
