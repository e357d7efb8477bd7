"""Statistics of everyday head movement: a whitening matrix and cluster means. They contain no samples.

The means are in a frame whose z axis is gravity, and are compared at the best yaw, so they apply to any mounting.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from browline.gestures.imu_windows import compute_norms
from browline.samples import Float32Array

STATISTICS_PATH = Path(__file__).with_name("everyday.npz")
MIRROR_SIGNS = np.array([1, -1, 1, -1, 1, -1], np.float32)  # angular velocity is a pseudovector


@dataclass(frozen=True)
class EverydayStatistics:
    whitening: Float32Array
    """[POINT_COUNT, POINT_COUNT], along time. Trained templates depend on it: it is part of the model format."""
    means: Float32Array
    """[clusters, POINT_COUNT, 6], whitened, of unit norm."""
    amplitudes: Float32Array
    """[clusters], the median norm of the members."""
    lengths: Float32Array
    """[clusters], in steps."""


def rotate_to_gravity(features: Float32Array, gravity: Float32Array) -> Float32Array:
    """Rotate [n, POINT_COUNT, 6] so that each row of `gravity` [n, 3] becomes the z axis. The yaw is arbitrary."""
    z_axis = gravity / (np.linalg.norm(gravity, axis=1, keepdims=True) + 1e-9)
    x_axis = np.cross(z_axis, np.eye(3, dtype=np.float32)[np.abs(z_axis).argmin(axis=1)])
    x_axis /= np.linalg.norm(x_axis, axis=1, keepdims=True) + 1e-9
    axes = np.stack([x_axis, np.cross(z_axis, x_axis), z_axis], axis=2)
    return np.asarray(features.reshape(len(features), -1, 3) @ axes, np.float32).reshape(features.shape)


def correlate_at_best_yaw(features: Float32Array, means: Float32Array) -> tuple[Float32Array, Float32Array]:
    """Return the [n, clusters] dot products at the best yaw of `features`, and that yaw in radians."""
    left, right = (array.reshape(len(array), -1, 3) for array in (features, means))
    horizontal = (left[..., 0] - 1j * left[..., 1]) @ (right[..., 0] + 1j * right[..., 1]).T
    return left[..., 2] @ right[..., 2].T + np.abs(horizontal), np.angle(horizontal)


def compute_similarities(statistics: EverydayStatistics, features: Float32Array, gravity: Float32Array) -> Float32Array:
    """Return the [n, clusters] cosines of whitened `features`, or of their mirror images if those are higher."""
    aligned = rotate_to_gravity(features / compute_norms(features)[:, None, None], gravity)
    direct, mirrored = (
        correlate_at_best_yaw(variant, statistics.means)[0] for variant in (aligned, aligned * MIRROR_SIGNS)
    )
    return np.maximum(direct, mirrored)


@cache
def load_everyday_statistics() -> EverydayStatistics:
    """Return the packaged statistics. They were computed from the ClassyGlass data set (CC BY 4.0)."""
    with np.load(STATISTICS_PATH) as arrays:
        return EverydayStatistics(**arrays)
