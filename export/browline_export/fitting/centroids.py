"""Clusters the windows of each class. The novelty of a window is its distance to the nearest centroid."""

import numpy as np

from browline.classifier.discriminant import compute_squared_distances
from browline.classifier.statistics import BaseClassStatistics
from browline.inference.networks import EmbeddingsByName
from browline.samples import Float32Array, Float64Array, Int64Array

MAX_CLUSTERS_PER_CLASS, MAX_CLUSTER_COUNT = 8, 160
MIN_CLIPS_PER_CLUSTER = 3  # so that a model file never holds the embedding of one clip
ITERATION_COUNT = 12


def cluster_windows(coordinates: Float64Array, clip_indices: Int64Array, class_count: int) -> list[Int64Array]:
    """Return the row indices of each k-means cluster of one class. The list is empty if it has too few clips."""
    cluster_count = min(
        MAX_CLUSTERS_PER_CLASS,
        MAX_CLUSTER_COUNT // class_count,
        len(np.unique(clip_indices)) // (2 * MIN_CLIPS_PER_CLUSTER),
    )
    if cluster_count < 2:
        return []
    centres = np.random.default_rng(0).choice(coordinates, cluster_count, replace=False)
    for _ in range(ITERATION_COUNT):
        nearest = compute_squared_distances(coordinates, centres).argmin(1)
        clusters = [np.flatnonzero(nearest == index) for index in np.unique(nearest)]
        centres = np.array([coordinates[rows].mean(0) for rows in clusters])
    return [rows for rows in clusters if len(np.unique(clip_indices[rows])) >= MIN_CLIPS_PER_CLUSTER]


def compute_centroids(
    statistics: BaseClassStatistics,
    embeddings: EmbeddingsByName,
    coordinates: Float64Array,
    class_indices: Int64Array,
    clip_indices: Int64Array,
) -> dict[str, Float32Array]:
    """Return [clusters, width] for each embedding. A class without clusters contributes its mean.

    The last four arguments have a row for each window. `coordinates` are in the span of the class means.
    """
    centroids: dict[str, list[Float32Array]] = {name: [] for name in embeddings}
    for class_index in range(class_count := len(statistics.labels)):
        class_rows = np.flatnonzero(class_indices == class_index)
        clusters = cluster_windows(coordinates[class_rows], clip_indices[class_rows], class_count)
        for name, values in embeddings.items():
            cluster_means = [values[class_rows[rows]].mean(0) for rows in clusters]
            centroids[name] += cluster_means or [statistics.by_embedding[name].means[class_index]]
    return {name: np.array(rows, np.float32) for name, rows in centroids.items()}
