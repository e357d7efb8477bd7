"""Glasses that lie still, measured by an emulated IMU and read by its real driver."""

import numpy as np

from browline.samples import GRAVITY_M_S2, ImuBatch
from tests.support.sensor_fixtures import read_for, start_sensor

# RMS per sample in m/s2 and rad/s: about an MPU-6050's densities, 400 ug and 0.005 deg/s per root Hz, over 50 Hz.
SENSOR_NOISE = (0.028,) * 3 + (0.0006,) * 3


def read_still_imu(name, seconds, rng, noise=SENSOR_NOISE):
    """Return the driver's batches, for a random orientation and gyro bias."""
    direction = rng.normal(size=3)
    log = ImuBatch.from_values(np.array([[*GRAVITY_M_S2 * direction / np.linalg.norm(direction), 0, 0, 0]] * 25))
    bias = (0, 0, 0, *rng.normal(0, 0.03, 3))
    with start_sensor(name, log, noise=noise, bias=bias, seed=int(rng.integers(2**31))) as (_, sensor):
        return read_for(sensor, seconds)
