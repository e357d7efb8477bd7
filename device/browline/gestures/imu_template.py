"""The template of one IMU gesture, and the score of a window against it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from browline.gestures.imu_windows import POINT_COUNT, centre_windows, compute_norms
from browline.samples import Float32Array

TANGENT_COUNT = 7
ROTATION_SD_RAD = 0.25
TIME_WARP_SD = 0.03  # as a fraction of the window
SENSOR_GAIN_SD = 0.2  # of the accelerometer against the gyro
TANGENT_RIDGE = 0.01
MAX_TANGENT_RATIO = 0.4  # the squared tangent of 32 degrees: the furthest that a template may deform
AMPLITUDE_TOLERANCE = 1.75  # as a ratio, in either direction
AMPLITUDE_PENALTY = 0.5  # per unit of log ratio beyond the tolerance
MAX_TIME_SCALE = 1.45


@dataclass(frozen=True)
class ImuTemplate:
    basis: Float32Array
    """[1 + TANGENT_COUNT, POINT_COUNT * 6]: the unit mean, then the orthogonal directions in which it may deform."""
    amplitude: float
    """The median norm of the whitened repetitions."""
    length: float
    """The median window length, in steps."""
    gravity: Float32Array
    """[3], the mean acceleration."""


def fit_template(windows: Float32Array, lengths: Sequence[int], whitening: Float32Array) -> ImuTemplate:
    """`windows` is [repetitions, POINT_COUNT, 6], resampled from `lengths` steps."""
    centred = centre_windows(windows)
    norms = compute_norms(whitening @ centred)
    normalised = centred / norms[:, None, None]
    mean = normalised.mean(axis=0)
    phase = (np.arange(POINT_COUNT)[:, None] + 0.5) / POINT_COUNT
    derivative = np.gradient(mean, axis=0) * POINT_COUNT
    deformations = [
        *(ROTATION_SD_RAD * np.cross(axis, mean.reshape(-1, 3)).reshape(mean.shape) for axis in np.eye(3)),
        *(TIME_WARP_SD / order * np.sin(order * np.pi * phase) * derivative for order in (1, 2, 3)),
        SENSOR_GAIN_SD * mean * np.repeat([1, -1], 3),
        *((normalised - mean) / np.sqrt(max(len(windows) - 1, 1))),
    ]
    direction = (whitening @ mean).ravel()
    direction /= np.linalg.norm(direction) + 1e-9
    tangents = (whitening @ np.array(deformations)).reshape(len(deformations), -1)
    _, scales, axes = np.linalg.svd(tangents - np.outer(tangents @ direction, direction), full_matrices=False)
    weighted_axes = axes * (scales / np.sqrt(np.square(scales) + TANGENT_RIDGE))[:, None]
    basis = np.vstack([direction, weighted_axes[:TANGENT_COUNT]]).astype(np.float32)
    return ImuTemplate(basis, float(np.median(norms)), float(np.median(lengths)), windows[..., :3].mean(axis=(0, 1)))


def compute_amplitude_penalty(ratios: Float32Array) -> Float32Array:
    excess = np.maximum(np.abs(np.log(ratios)) - np.float32(np.log(AMPLITUDE_TOLERANCE)), 0)
    return np.asarray(AMPLITUDE_PENALTY * excess, np.float32)


def score_features(features: Float32Array, bases: Float32Array, amplitudes: Float32Array) -> Float32Array:
    """Score whitened [n, POINT_COUNT, 6] against the stacked `bases` of several templates. Return [templates, n].

    A score is the cosine to the closest allowed deformation, less a penalty for a different amplitude.
    """
    norms = compute_norms(features)
    projections = bases.reshape(-1, bases.shape[2]) @ features.reshape(len(features), -1).T
    projections = projections.reshape(*bases.shape[:2], -1)
    parallel_energy = np.square(np.maximum(projections[:, 0], 0))
    tangent_energy = np.minimum(np.square(projections[:, 1:]).sum(axis=1), MAX_TANGENT_RATIO * parallel_energy)
    scores: Float32Array = np.sqrt(parallel_energy + tangent_energy) / norms - compute_amplitude_penalty(
        norms / amplitudes[:, None]
    )
    return scores
