"""Evenly spaced steps of one signal, some of which may be missing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from browline.samples import BoolArray


class Steps(NamedTuple):
    values: NDArray[Any]
    """[n, ...], zero where a step is missing."""
    valid: BoolArray
    """[n]"""

    def find_valid_runs(self) -> list[slice]:
        """Return the slices of consecutive valid steps."""
        if self.valid.all():
            return [slice(0, len(self.valid))] if len(self.valid) else []
        edges = np.flatnonzero(np.diff(self.valid, prepend=False, append=False))
        return [slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]

    @classmethod
    def concatenate(cls, parts: Sequence["Steps"]) -> "Steps":
        return cls(np.concatenate([part.values for part in parts]), np.concatenate([part.valid for part in parts]))

    @classmethod
    def make_missing(cls, count: int, shape: tuple[int, ...], dtype: type = np.float32) -> "Steps":
        return cls(np.zeros((count, *shape), dtype), np.zeros(count, bool))
