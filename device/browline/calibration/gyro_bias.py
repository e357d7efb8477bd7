"""Measures the gyro's bias as its mean output while the IMU is stationary."""

import math
from typing import NamedTuple

import numpy as np

from browline.errors import CheckFailedError
from browline.samples import SECOND_NS, Float64Array, ImuBatch

MIN_STATIONARY_S = 2.0
MAX_BIAS_DEG_S = 25  # an MPU-6050's bias may reach 20 deg/s
_CHUNK_NS = SECOND_NS // 2
_MIN_CHUNK_SAMPLES = 4
# Standard deviation limits in m/s2 and rad/s: several times the sensor noise, and below that of a hand or a head.
_MAX_STD = np.repeat([0.15, math.radians(0.5)], 3)
# Limits on the range of the chunk means. 0.09 m/s2 is a tilt of 0.5 degrees, which separates slow rotation from bias.
_MAX_MEAN_RANGE = np.repeat([0.09, math.radians(0.4)], 3)


class GyroBias(NamedTuple):
    rad_s: tuple[float, float, float]
    stationary_s: float


def measure_gyro_bias(imu: ImuBatch) -> GyroBias:
    """Return the gyro's mean over the longest stationary segment of `imu`, found in chunks of 0.5 s."""
    sample_chunk_indices = (imu.t_ns - imu.t_ns[0]) // _CHUNK_NS
    chunk_indices, start_rows = np.unique(sample_chunk_indices, return_index=True)
    segments: list[list[Float64Array]] = []
    low = high = np.zeros(6)
    previous_index = None
    for chunk_index, chunk in zip(chunk_indices, np.split(imu.values.astype(np.float64), start_rows[1:]), strict=True):
        if len(chunk) < _MIN_CHUNK_SAMPLES or not (chunk.std(axis=0) < _MAX_STD).all():
            continue
        mean = chunk.mean(axis=0)
        low, high = np.minimum(low, mean), np.maximum(high, mean)
        if previous_index != chunk_index - 1 or (high - low > _MAX_MEAN_RANGE).any():
            segments.append([])
            low = high = mean
        segments[-1].append(mean)
        previous_index = chunk_index
    longest_segment = max(segments, key=len, default=[])
    stationary_s = len(longest_segment) * _CHUNK_NS / SECOND_NS
    if stationary_s < MIN_STATIONARY_S:
        raise CheckFailedError(
            f"the IMU lay still for {stationary_s:g} s, and measuring the gyro's bias needs {MIN_STATIONARY_S:g} s. "
            "Put the glasses on a table, and calibrate again."
        )
    x, y, z = np.mean(longest_segment, axis=0)[3:].tolist()
    if (max_deg_s := math.degrees(max(abs(x), abs(y), abs(z)))) > MAX_BIAS_DEG_S:
        raise CheckFailedError(
            f"the gyro reads a constant {max_deg_s:.0f} deg/s, and the limit for a bias is {MAX_BIAS_DEG_S} deg/s. "
            "Make sure that the glasses do not rotate, and check --gyro-unit."
        )
    return GyroBias((x, y, z), stationary_s)
