"""Selects exemplars by herding, as in iCaRL."""

import numpy as np
from numpy.typing import NDArray


def select_by_herding(features: NDArray[np.floating], count: int) -> list[int]:
    """Return `count` row indices, each chosen greedily to bring the mean of the selection nearest to the overall mean.

    Every prefix is itself a herding selection, so a class can be reduced by dropping its last exemplars.
    """
    centred = features - features.mean(0, dtype=np.float64)
    cost = np.square(centred).sum(1)  # the squared norm of the selection's sum if each row were added, minus a constant
    selected_indices: list[int] = []
    for _ in range(min(count, len(features))):
        selected_indices.append(int(cost.argmin()))
        cost += 2 * (centred @ centred[selected_indices[-1]])
        cost[selected_indices[-1]] = np.inf
    return selected_indices
