"""Finds the times at which the activity changes within a demonstration."""

import numpy as np

from browline.classifier.discriminant import compute_squared_distances
from browline.samples import Float64Array

MEAN_WINDOW_COUNT = 24  # 20 s of signal, with windows of 8 s
MEAN_STRIDE = 4
MAX_SQUARED_DISTANCE = 18.0  # selected on the training subjects' recordings of one activity
CHANGE_MARGIN = 10  # the windows this near to a change contain both activities


def find_activity_changes(coordinates: Float64Array) -> list[int]:
    """Return the rows of `coordinates` [windows, rank], in the span of the class means, that start a new activity."""
    # The means are as long as possible, because shorter ones separate the phases of one activity, such as don_doff.
    if (width := min(MEAN_WINDOW_COUNT, len(coordinates) // 2)) < 1:
        return []
    sums = np.cumsum(np.pad(coordinates, ((1, 0), (0, 0))), axis=0)
    means = ((sums[width:] - sums[:-width]) / width)[::MEAN_STRIDE]
    distances = compute_squared_distances(means, means)
    if distances.max() <= MAX_SQUARED_DISTANCE:
        return []
    # Split where the nearer of the two most distant means changes, and then examine each side.
    extremes = np.sort(np.unravel_index(distances.argmax(), distances.shape))
    to_extremes = compute_squared_distances(coordinates, means[extremes])
    start, stop = MEAN_STRIDE * extremes + width // 2
    change = int(start + np.cumsum((to_extremes[:, 0] - to_extremes[:, 1])[start:stop]).argmin() + 1)
    earlier = find_activity_changes(coordinates[: max(change - CHANGE_MARGIN, 0)])
    later = find_activity_changes(coordinates[change + CHANGE_MARGIN :])
    return [*earlier, change, *(change + CHANGE_MARGIN + row for row in later)]
