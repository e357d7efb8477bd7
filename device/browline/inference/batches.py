"""Operations on batches of window embeddings. A missing embedding is a row of NaN."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from browline.inference.networks import EmbeddingsByName
from browline.samples import BoolArray, Float32Array, Int64Array


def get_presence_mask(rows: Float32Array) -> BoolArray:
    """Return False for each row of `rows` [windows, width] that is missing."""
    return ~np.isnan(rows[:, 0])


def stack_windows(windows: Sequence[EmbeddingsByName]) -> EmbeddingsByName:
    """Stack single `windows` into a batch. Each may have any subset of the embeddings, or none."""
    return concatenate_batches(
        [{name: values[None] for name, values in window.items()} for window in windows], [1] * len(windows)
    )


def concatenate_batches(batches: Sequence[EmbeddingsByName], counts: Sequence[int] | None = None) -> EmbeddingsByName:
    """Concatenate `batches`. Pass their window `counts` if a batch may have windows but no embeddings."""
    counts = counts or [count_windows(batch) for batch in batches]
    widths = {name: rows.shape[1] for batch in batches for name, rows in batch.items()}
    return {
        name: np.concatenate(
            [
                batch[name] if name in batch else np.full((count, width), np.nan, np.float32)
                for batch, count in zip(batches, counts, strict=True)
            ]
        )
        for name, width in widths.items()
    }


def count_windows(batch: EmbeddingsByName) -> int:
    return len(next(iter(batch.values()), ()))


def select_windows(batch: EmbeddingsByName, rows: Int64Array | BoolArray) -> EmbeddingsByName:
    return {name: values[rows] for name, values in batch.items()}


def group_by_available_embeddings(batch: EmbeddingsByName) -> list[tuple[Int64Array, frozenset[str]]]:
    """Return (row indices, embedding names) for each set of available embeddings, except the empty set."""
    if not batch:
        return []
    patterns, pattern_indices = np.unique(
        [get_presence_mask(rows) for rows in batch.values()], axis=1, return_inverse=True
    )
    groups = (
        (np.flatnonzero(pattern_indices == index), frozenset(compress(batch, pattern)))
        for index, pattern in enumerate(patterns.T)
    )
    return [(rows, names) for rows, names in groups if names]
