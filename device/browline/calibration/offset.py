"""Estimates the clock offset as the lag at which the gyro best predicts the image motion.

Image translation and roll are regressed on the gyro's three axes, so neither the lens nor the mounting need be known.
Correlating the magnitudes of the two motions would be simpler, but gives false peaks on stabilised video.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from browline.calibration.image_motion import FrameMotion
from browline.errors import CheckFailedError
from browline.samples import SECOND_NS, BoolArray, Float64Array, ImuBatch, Int64Array

MAX_OFFSET_MS = 1000
MIN_FRAME_PAIRS = 50
MIN_R_SQUARED = 0.4
MAX_UNCERTAINTY_MS = 10.0
# Twice the accepted range, so that a side lobe of a peak just outside that range is not selected.
_LAGS_MS = np.arange(-2 * MAX_OFFSET_MS, 2 * MAX_OFFSET_MS + 1, 4)
_MILLISECOND_NS = SECOND_NS // 1000
_MOVING_MEAN_NS = SECOND_NS // 2
_MAX_IMU_INTERVAL_NS = SECOND_NS // 5
_MIN_SECONDARY_RESIDUAL_RATIO = 1.3
_MIN_GAIN = 0.1  # image widths per radian; even a fisheye lens gives 0.3
_SEGMENT_COUNT = 6
_RETRY_HINT = "Face a detailed, well-lit scene, and nod and shake the glasses briskly and unevenly for ten seconds."


class ClockOffset(NamedTuple):
    ms: float
    """IMU time = frame time + offset."""
    uncertainty_ms: float
    r_squared: float
    """R squared: the fraction of the high-pass filtered image motion that the gyro predicts."""


def measure_offset(frame_motions: Sequence[FrameMotion], imu: ImuBatch) -> ClockOffset:
    intervals_ns = np.array([frame_motion[:2] for frame_motion in frame_motions], np.int64).reshape(-1, 2) - imu.t_ns[0]
    rates = np.array([frame_motion.motion for frame_motion in frame_motions]).reshape(-1, 3) / (
        np.diff(intervals_ns) / SECOND_NS
    )
    is_inlier = _find_inliers(rates)
    gram_matrices = _compute_gram_matrices(
        intervals_ns[is_inlier], rates[is_inlier], imu.t_ns - imu.t_ns[0], imu.values[:, 3:].astype(np.float64)
    )
    if not gram_matrices.any():
        raise CheckFailedError(
            f"the offset needs {MIN_FRAME_PAIRS} frames that can be tracked while the IMU runs and turns. {_RETRY_HINT}"
        )
    total_gram = gram_matrices.sum(axis=1)
    r_squared = _compute_r_squared(total_gram)
    best_index, best_r_squared = int(r_squared.argmax()), float(r_squared.max())
    if best_r_squared < MIN_R_SQUARED:
        raise CheckFailedError(
            f"the gyro explains only {best_r_squared:.0%} of the image motion, and the minimum is {MIN_R_SQUARED:.0%}. "
            f"Mount both sensors rigidly together, and turn any video stabilisation off. {_RETRY_HINT}"
        )
    if np.trace(total_gram[best_index, 3:, 3:]) * best_r_squared < _MIN_GAIN**2 * np.trace(
        total_gram[best_index, :3, :3]
    ):
        raise CheckFailedError(
            "the image moves far less than the gyro rotates. Turn any video stabilisation off, and check --gyro-unit."
        )
    peaks = np.flatnonzero((r_squared >= np.append(r_squared[1:], 0)) & (r_squared >= np.append(0, r_squared[:-1])))
    for peak_index in peaks[np.abs(_LAGS_MS[peaks] - _LAGS_MS[best_index]) > 2 * MAX_UNCERTAINTY_MS]:
        if 1 - r_squared[peak_index] < _MIN_SECONDARY_RESIDUAL_RATIO * (1 - best_r_squared) + 0.01:
            raise CheckFailedError(
                f"the motion was too regular: offsets of {_LAGS_MS[best_index]} and {_LAGS_MS[peak_index]} ms "
                f"both fit. {_RETRY_HINT}"
            )
    if abs(_LAGS_MS[best_index]) > MAX_OFFSET_MS:
        raise CheckFailedError(f"the offset seems to be over {MAX_OFFSET_MS} ms. Start both recordings together.")
    # Jackknife estimate of the standard error, leaving out each segment of the recording in turn.
    jackknife_offsets_ms = [
        _interpolate_peak_ms(_compute_r_squared(total_gram - gram_matrices[:, segment]))
        for segment in range(_SEGMENT_COUNT)
    ]
    uncertainty_ms = float(np.std(jackknife_offsets_ms) * np.sqrt(_SEGMENT_COUNT - 1))
    if uncertainty_ms > MAX_UNCERTAINTY_MS:
        raise CheckFailedError(
            f"parts of the recording disagree on the offset by {uncertainty_ms:.0f} ms. {_RETRY_HINT}"
        )
    return ClockOffset(_interpolate_peak_ms(r_squared), uncertainty_ms, best_r_squared)


def _find_inliers(rates: Float64Array) -> BoolArray:
    """Return False for outliers from the moving median, which a repeated frame or a wrong timestamp causes."""
    if not len(rates):
        return np.zeros(0, np.bool_)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(rates, [(3, 3), (0, 0)], "edge"), 7, axis=0)
    deviations = np.linalg.norm(rates - np.median(windows, axis=2), axis=1)
    return np.asarray(deviations <= max(8 * float(np.percentile(deviations, 90)), 0.1))


def _compute_gram_matrices(
    intervals_ns: Int64Array, rates: Float64Array, t_ns: Int64Array, gyro: Float64Array
) -> Float64Array:
    """Return [lags, segments, 6, 6]: the Gram matrices of the gyro's and the image's angular rates."""
    # The gyro is integrated over each frame's own interval, at its own rate, so that vibration cannot alias.
    angle_increments = (gyro[1:] + gyro[:-1]) / 2 * (np.diff(t_ns)[:, None] / SECOND_NS)
    angles = np.vstack([np.zeros(3), angle_increments.cumsum(axis=0)]).T.copy()
    gap_counts = np.concatenate([[0], np.cumsum(np.diff(t_ns) > _MAX_IMU_INTERVAL_NS)])
    segment_indices = np.arange(len(intervals_ns)) * _SEGMENT_COUNT // max(len(intervals_ns), 1)
    float_t_ns, gram_matrices = t_ns.astype(np.float64), np.zeros((len(_LAGS_MS), _SEGMENT_COUNT, 6, 6))
    for lag_index, lag_ms in enumerate(_LAGS_MS):
        lagged_ns = intervals_ns + lag_ms * _MILLISECOND_NS
        is_covered = (
            (lagged_ns[:, 0] >= 0)
            & (lagged_ns[:, 1] <= t_ns[-1])
            & (np.diff(np.interp(lagged_ns, float_t_ns, gap_counts))[:, 0] == 0)
        )
        if is_covered.sum() < MIN_FRAME_PAIRS:
            continue
        lagged_ns = lagged_ns[is_covered]
        rotations = np.hstack([np.diff(np.interp(lagged_ns, float_t_ns, angle)) for angle in angles])
        filtered_rates = _apply_high_pass(
            np.hstack([rotations / (np.diff(lagged_ns) / SECOND_NS), rates[is_covered]]), lagged_ns[:, 0]
        )
        for segment in range(_SEGMENT_COUNT):
            rows = filtered_rates[segment_indices[is_covered] == segment]
            gram_matrices[lag_index, segment] = rows.T @ rows
    return gram_matrices


def _apply_high_pass(rates: Float64Array, t_ns: Int64Array) -> Float64Array:
    """Subtract the moving mean. Slow motion is mostly the wearer's translation and gyro bias, and fits at any lag."""
    first, last = (
        np.searchsorted(t_ns, t_ns - _MOVING_MEAN_NS // 2),
        np.searchsorted(t_ns, t_ns + _MOVING_MEAN_NS // 2, "right"),
    )
    sums = np.vstack([np.zeros(6), rates.cumsum(axis=0)])
    filtered: Float64Array = rates - (sums[last] - sums[first]) / (last - first)[:, None]
    return filtered


def _compute_r_squared(gram_matrices: Float64Array) -> Float64Array:
    """Return R squared of the least-squares regression at each lag."""
    gyro, cross, image = gram_matrices[:, :3, :3], gram_matrices[:, :3, 3:], gram_matrices[:, 3:, 3:]
    explained = (cross * np.linalg.solve(gyro + 1e-6 * np.eye(3), cross)).sum(axis=(1, 2))
    r_squared: Float64Array = explained / (np.trace(image, axis1=1, axis2=2) + 1e-9)
    return r_squared


def _interpolate_peak_ms(r_squared: Float64Array) -> float:
    """Return the lag of the peak in ms, by parabolic interpolation around the maximum of `fits`."""
    lag_index = int(np.clip(r_squared.argmax(), 1, len(r_squared) - 2))
    left, top, right = r_squared[lag_index - 1 : lag_index + 2]
    shift = np.clip((right - left) / (2 * max(2 * top - left - right, 1e-12)), -1, 1)
    return float(_LAGS_MS[lag_index] + shift * (_LAGS_MS[1] - _LAGS_MS[0]))
