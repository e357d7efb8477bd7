"""Mergeable class statistics for LDA. The result does not depend on the order or batching of the windows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from browline.inference.batches import get_presence_mask
from browline.inference.networks import EmbeddingsByName
from browline.samples import Float32Array, Float64Array, Int64Array


@dataclass(frozen=True)
class EmbeddingStatistics:
    counts: Float64Array
    """[classes]"""
    means: Float32Array
    """[classes, width]"""
    scatter: Float32Array
    """[width, width]: the within-class scatter matrix."""

    @classmethod
    def from_rows(cls, rows: Float32Array, class_indices: Int64Array, class_count: int) -> Self:
        is_present = get_presence_mask(rows)
        rows, class_indices = rows[is_present], class_indices[is_present]
        counts = np.bincount(class_indices, minlength=class_count).astype(np.float64)
        means = np.zeros((class_count, rows.shape[1]), np.float32)
        for index in counts.nonzero()[0]:
            means[index] = rows[class_indices == index].mean(0, dtype=np.float64)
        residuals = rows - means[class_indices]
        return cls(counts, means, residuals.T @ residuals)

    def pad_classes(self, class_count: int) -> Self:
        padding = class_count - len(self.counts)
        return type(self)(np.pad(self.counts, (0, padding)), np.pad(self.means, ((0, padding), (0, 0))), self.scatter)

    def __add__(self, other: Self) -> Self:
        """Merge with Chan's parallel variance formula."""
        counts = self.counts + other.counts
        fraction = (other.counts / np.maximum(counts, 1)).astype(np.float32)[:, None]
        delta = other.means - self.means
        scaled_delta = delta * np.sqrt(self.counts.astype(np.float32)[:, None] * fraction)
        return type(self)(
            counts, self.means + fraction * delta, self.scatter + other.scatter + scaled_delta.T @ scaled_delta
        )


@dataclass(frozen=True)
class BaseClassStatistics:
    """The statistics of the built-in classes, pooled over the training subjects."""

    labels: tuple[str, ...] = ()
    by_embedding: dict[str, EmbeddingStatistics] = field(default_factory=dict)

    def add_labels(self, labels: Iterable[str]) -> Self:
        all_labels = tuple(dict.fromkeys([*self.labels, *labels]))
        return type(self)(
            all_labels,
            {name: statistics.pad_classes(len(all_labels)) for name, statistics in self.by_embedding.items()},
        )

    def add_windows(self, batch: EmbeddingsByName, labels: Sequence[str]) -> Self:
        """Return statistics that also include `batch`, whose windows have `labels`."""
        extended = self.add_labels(labels)
        class_indices = extended.get_class_indices(labels)
        by_embedding = dict(extended.by_embedding)
        for name, rows in batch.items():
            if get_presence_mask(rows).any():
                batch_statistics = EmbeddingStatistics.from_rows(rows, class_indices, len(extended.labels))
                by_embedding[name] = by_embedding[name] + batch_statistics if name in by_embedding else batch_statistics
        return type(self)(extended.labels, by_embedding)

    def get_class_indices(self, labels: Iterable[str]) -> Int64Array:
        indices_by_label = {label: index for index, label in enumerate(self.labels)}
        return np.array([indices_by_label[label] for label in labels], np.int64)
