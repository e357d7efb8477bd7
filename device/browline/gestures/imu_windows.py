"""Converts IMU windows of any length to fixed-size features that are invariant to the time scale."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from browline.samples import Float32Array, Int64Array

POINT_COUNT = 16
ACCELERATION_WEIGHT = 0.3  # in rad/s per m/s2
CHANNEL_WEIGHTS = np.array([ACCELERATION_WEIGHT] * 3 + [1] * 3, np.float32)


@lru_cache(maxsize=256)
def build_resampler(length: int) -> Float32Array:
    """Return [POINT_COUNT, length] triangular filters, which are wide enough to prevent aliasing."""
    spacing = length / POINT_COUNT
    centres = (np.arange(POINT_COUNT) + 0.5) * spacing - 0.5
    taps = np.maximum(1 - np.abs(np.arange(length) - centres[:, None]) / max(spacing, 1), 0)
    return np.asarray(taps / taps.sum(axis=1, keepdims=True), np.float32)


def resample_windows(steps: Float32Array, length: int, stops: Int64Array) -> Float32Array:
    """Return `steps[stop - length : stop]` for each of `stops`, as [len(stops), POINT_COUNT, 6]."""
    windows = sliding_window_view(steps, length, axis=0)[stops - length]
    return np.asarray(build_resampler(length) @ windows.transpose(0, 2, 1), np.float32)


def centre_windows(windows: Float32Array) -> Float32Array:
    """Subtract each window's mean from [..., POINT_COUNT, 6], and apply CHANNEL_WEIGHTS.

    That removes gravity, the gyro's bias, and a steady turn while walking.
    """
    return np.asarray((windows - windows.mean(axis=-2, keepdims=True)) * CHANNEL_WEIGHTS, np.float32)


def compute_norms(features: Float32Array) -> Float32Array:
    """Return the Euclidean norm of each [POINT_COUNT, 6] item. It is never zero."""
    return np.asarray(np.sqrt(np.einsum("...kc,...kc->...", features, features)) + 1e-9, np.float32)
