"""Classification metrics and McNemar's test."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb, nan, sqrt
from typing import Any, Self

import numpy as np

from browline.samples import Float64Array, Int64Array

Z_95 = 1.96


@dataclass(frozen=True)
class ConfusionMatrix:
    labels: tuple[str, ...]
    counts: Int64Array
    """[true class, predicted class]"""

    @classmethod
    def from_predictions(cls, labels: Sequence[str], truth: Sequence[str], predicted: Sequence[str]) -> Self:
        indices_by_label = {label: label_index for label_index, label in enumerate(labels)}
        counts = np.zeros((len(labels), len(labels)), np.int64)
        for true_label, predicted_label in zip(truth, predicted, strict=True):
            counts[indices_by_label[true_label], indices_by_label[predicted_label]] += 1
        return cls(tuple(labels), counts)

    @property
    def clip_count(self) -> int:
        return int(self.counts.sum())

    @property
    def support(self) -> Int64Array:
        return np.asarray(self.counts.sum(1))

    @property
    def accuracy(self) -> float:
        """NaN if there are no clips."""
        return int(self.counts.trace()) / self.clip_count if self.clip_count else nan

    @property
    def accuracy_interval(self) -> tuple[float, float]:
        """The 95% Wilson score interval. It assumes independent clips, so it is too narrow with few subjects."""
        correction = Z_95**2 / self.clip_count
        centre = (self.accuracy + correction / 2) / (1 + correction)
        half_width = (
            Z_95 * sqrt((self.accuracy * (1 - self.accuracy) + correction / 4) / self.clip_count) / (1 + correction)
        )
        return max(centre - half_width, 0), min(centre + half_width, 1)

    @property
    def precision(self) -> Float64Array:
        return self._divide_true_positives(self.counts.sum(0))

    @property
    def recall(self) -> Float64Array:
        return self._divide_true_positives(self.support)

    @property
    def f1(self) -> Float64Array:
        return 2 * self._divide_true_positives(self.counts.sum(0) + self.support)

    def compute_macro_average(self, per_class: Float64Array) -> float:
        """Return the mean of `per_class` over the classes that have test clips."""
        return float(per_class[self.support > 0].mean())

    def to_json(self) -> dict[str, Any]:
        per_class = zip(self.labels, self.precision, self.recall, self.f1, self.support.tolist(), strict=True)
        if not self.clip_count:
            scores = dict.fromkeys(("accuracy", "accuracy_interval", "macro_f1", "macro_precision"))
            return scores | {"clips": 0, "per_class": {}, "confusion": []}
        return {
            "accuracy": self.accuracy,
            "accuracy_interval": list(self.accuracy_interval),
            "macro_f1": self.compute_macro_average(self.f1),
            "macro_precision": self.compute_macro_average(self.precision),
            "clips": self.clip_count,
            "per_class": {
                label: {"precision": float(precision), "recall": float(recall), "f1": float(f1), "clips": clips}
                for label, precision, recall, f1, clips in per_class
            },
            "confusion": self.counts.tolist(),
        }

    def _divide_true_positives(self, totals: Int64Array) -> Float64Array:
        return np.asarray(self.counts.diagonal() / np.maximum(totals, 1), np.float64)


def compute_mcnemar_p(first_is_correct: Sequence[bool], second_is_correct: Sequence[bool]) -> float:
    """Return the two-sided p-value of McNemar's exact test for two classifiers scored on the same clips."""
    discordant = [first for first, second in zip(first_is_correct, second_is_correct, strict=True) if first != second]
    minority_count = min(sum(discordant), len(discordant) - sum(discordant))
    return min(
        2 * sum(comb(len(discordant), count) for count in range(minority_count + 1)) / (1 << len(discordant)), 1.0
    )
