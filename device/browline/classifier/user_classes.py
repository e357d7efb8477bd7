"""The in-memory representation of a user class: its moments and its exemplars' embeddings."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from browline.inference.batches import get_presence_mask
from browline.inference.networks import EmbeddingsByName
from browline.samples import Float32Array


@dataclass(frozen=True)
class Moments:
    """The mergeable mean and total variance of one class in one embedding."""

    count: int
    mean: Float32Array
    total_variance: float
    """The mean squared distance from `mean`."""

    @classmethod
    def from_rows(cls, rows: Float32Array) -> Self:
        mean = rows.mean(0)
        return cls(len(rows), mean, float(np.square(rows - mean).sum(1).mean()))

    def __add__(self, other: Self) -> Self:
        fraction = other.count / (self.count + other.count)
        delta = other.mean - self.mean
        total_variance = (
            (1 - fraction) * self.total_variance
            + fraction * other.total_variance
            + fraction * (1 - fraction) * float(delta @ delta)
        )
        return type(self)(self.count + other.count, self.mean + np.float32(fraction) * delta, total_variance)


@dataclass(frozen=True)
class UserClass:
    label: str
    moments: dict[str, Moments] = field(default_factory=dict)
    exemplars: EmbeddingsByName = field(default_factory=dict)
    """The exemplars' embeddings as a batch. It is empty if only the moments are stored."""
    exemplar_ids: tuple[int, ...] = ()
    """The id of each row of `exemplars`, in herding order."""
    wearer_count: int = 1
    """The number of subjects in the windows. Above 1, the personalisation layer reduces the class's influence."""
    is_lying_still: bool = False
    """Whether most exemplars are as still as glasses on a table. Such a class disables `not_worn`."""


def update_moments(moments: dict[str, Moments], batch: EmbeddingsByName) -> dict[str, Moments]:
    batch_moments = {
        name: Moments.from_rows(rows[get_presence_mask(rows)])
        for name, rows in batch.items()
        if get_presence_mask(rows).any()
    }
    return moments | {
        name: moments[name] + new_moments if name in moments else new_moments
        for name, new_moments in batch_moments.items()
    }
