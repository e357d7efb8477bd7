"""Recomputes device/browline/gestures/everyday.npz from the training split of `glasses-imu`.

Usage: fit_everyday_statistics.py DATASET OUTPUT_FILE. Trained gestures depend on the whitening matrix, so a file with
another matrix requires a new model format.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from browline.datasets.dataset import open_dataset
from browline.gestures.everyday import MIRROR_SIGNS, EverydayStatistics, correlate_at_best_yaw, rotate_to_gravity
from browline.gestures.imu_windows import POINT_COUNT, centre_windows, compute_norms, resample_windows
from browline.samples import ImuBatch
from browline_export.features.signals import filter_imu_samples

WINDOW_LENGTHS = (14, 20, 29, 42, 60, 88, 120)  # in steps
AMPLITUDE_EDGES = (0.5, 1, 2, 4, 6, np.inf)  # each band is clustered separately, so rare large movements get clusters
CLUSTERS_PER_BAND = 32
MAX_WINDOWS_PER_BAND = 4000
MIN_CLUSTER_SIZE = 20
MIN_SUBJECTS_PER_CLUSTER = 3
WHITENING_LENGTH = 30
WHITENING_RIDGE = 0.3  # relative to the mean eigenvalue
KMEANS_ITERATIONS = 8


def fit_everyday_statistics(logs_by_subject, seed=0):
    """Each log is [steps, 6] of the filtered IMU signal, with no gap."""
    generator = np.random.default_rng(seed)
    centred = centre_windows(_collect_windows(logs_by_subject, WHITENING_LENGTH)[0])
    covariance = np.tensordot(centred, centred, axes=([0, 2], [0, 2]))
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.trace(covariance) * POINT_COUNT)
    whitening = np.asarray(eigenvectors / np.sqrt(eigenvalues + WHITENING_RIDGE) @ eigenvectors.T, np.float32)

    clusters = []
    for length in WINDOW_LENGTHS:
        windows, subjects = _collect_windows(logs_by_subject, length)
        features = rotate_to_gravity(whitening @ centre_windows(windows), windows[..., :3].mean(axis=1))
        norms = compute_norms(features)
        bands = np.searchsorted(AMPLITUDE_EDGES, norms)
        for band in range(1, len(AMPLITUDE_EDGES)):
            rows = generator.permutation(np.flatnonzero(bands == band))[:MAX_WINDOWS_PER_BAND]
            if len(rows) < 2 * MIN_CLUSTER_SIZE:
                continue
            means, assignments = _cluster_windows(features[rows] / norms[rows, None, None])
            for index, mean in enumerate(means):
                members = rows[assignments == index]
                if len(members) >= MIN_CLUSTER_SIZE and len(set(subjects[members])) >= MIN_SUBJECTS_PER_CLUSTER:
                    clusters.append((mean, float(np.median(norms[members])), length))
    return EverydayStatistics(whitening, *(np.array(column, np.float32) for column in zip(*clusters, strict=True)))


def _collect_windows(logs_by_subject, length):
    """Return overlapping resampled windows, and the index of each one's subject."""
    parts = [
        (resample_windows(log, length, np.arange(length, len(log) + 1, length // 5)), subject)
        for subject, logs in enumerate(logs_by_subject.values())
        for log in logs
        if len(log) >= length
    ]
    subjects = np.concatenate([np.full(len(windows), subject) for windows, subject in parts])
    return np.concatenate([windows for windows, _ in parts]), subjects


def _cluster_windows(features):
    """Spherical k-means that ignores yaw and mirroring. `features` must be shuffled and of unit norm."""
    cluster_count = min(CLUSTERS_PER_BAND, len(features) // (2 * MIN_CLUSTER_SIZE))
    means, rows = features[:cluster_count], np.arange(len(features))
    sides = np.stack([features, features * MIRROR_SIGNS])
    for _ in range(KMEANS_ITERATIONS):
        cosines, yaws = np.stack([correlate_at_best_yaw(side, means) for side in sides], axis=1)
        assignments = cosines.max(axis=0).argmax(axis=1)
        best_sides = cosines[:, rows, assignments].argmax(axis=0)
        vectors = sides[best_sides, rows].reshape(len(rows), -1, 3)
        horizontal = (vectors[..., 0] + 1j * vectors[..., 1]) * np.exp(1j * yaws[best_sides, rows, assignments, None])
        aligned = np.stack([horizontal.real, horizontal.imag, vectors[..., 2]], axis=2).reshape(features.shape)
        sums = np.tensordot(np.eye(cluster_count, dtype=np.float32)[assignments].T, aligned, axes=1)
        means = np.asarray(sums / compute_norms(sums)[:, None, None], np.float32)
    return means, assignments


def read_logs_by_subject(root):
    """Join the consecutive clips of each subject and class, which restores the original recordings."""
    samples = defaultdict(list)
    for clip in sorted(open_dataset(root).splits["train"], key=lambda clip: clip.name):
        samples[clip.subject, clip.label].append(clip.read_samples().values)
    logs = defaultdict(list)
    for (subject, _), parts in samples.items():
        logs[subject].append(filter_imu_samples(ImuBatch.from_values(np.concatenate(parts))).values)
    return logs


if __name__ == "__main__":
    dataset, output = map(Path, sys.argv[1:])
    np.savez(output, **vars(fit_everyday_statistics(read_logs_by_subject(dataset))))
