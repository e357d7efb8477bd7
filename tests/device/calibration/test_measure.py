"""Calibration on synthetic head motion and a synthetic scene, whose true offset and bias are known."""

import cv2
import numpy as np
import pytest

from browline.calibration.measure import measure_calibration
from browline.errors import CheckFailedError, InputError
from browline.samples import Frame, ImuBatch

BIAS = np.radians([3.0, -7.0, 1.5])
MOUNTING = cv2.Rodrigues(np.array([0.4, -1.9, 0.8]))[0]
SCENE = cv2.resize(
    np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8), (640, 480), interpolation=cv2.INTER_CUBIC
)


def compute_irregular_angles(t, seed=0):
    """Return yaw, pitch and roll: zero for 2.5 s, then a sum of random sinusoids."""
    rng = np.random.default_rng(seed)
    waves = np.sin(2 * np.pi * rng.uniform(0.4, 3, (3, 5)) * t[:, None, None] + rng.uniform(0, 7, (3, 5)))
    return 0.025 * waves.sum(axis=2) * np.clip(t - 2.5, 0, 1)[:, None]


def compute_periodic_angles(t):
    return 0.05 * np.sin(2 * np.pi * 2 * t)[:, None] * [1, 0.5, 0]


def simulate_imu(compute_angles, offset_ms=0, seconds=8, rate_hz=100):
    t = np.arange(0, seconds, 1 / rate_hz)
    rates = (compute_angles(t + 1e-4) - compute_angles(t - 1e-4)) / 2e-4
    values = np.hstack([np.tile([0, 0, 9.81], (len(t), 1)), rates @ MOUNTING + BIAS])
    noise = np.random.default_rng(1).normal(size=values.shape) * np.repeat([0.03, 0.002], 3)
    return ImuBatch.from_values(values + noise, rate_hz, round(offset_ms * 1e6))


def render_frames(compute_angles, seconds=8, scene=SCENE):
    t = np.arange(0, seconds, 0.04)
    for t_s, (yaw, pitch, roll) in zip(t, compute_angles(t), strict=True):
        transform = cv2.getRotationMatrix2D((320, 240), np.degrees(roll), 1)
        transform[:, 2] += [300 * yaw - 160, 300 * pitch - 120]
        yield Frame(round(t_s * 1e9), cv2.warpAffine(scene, transform, (320, 240)))


@pytest.mark.parametrize(("offset_ms", "rate_hz"), [(-300, 100), (37, 25), (530, 100)])
def test_the_true_offset_and_bias_are_found(offset_ms, rate_hz):
    samples = simulate_imu(compute_irregular_angles, offset_ms, rate_hz=rate_hz)
    result = measure_calibration(
        [samples[:100], samples[100:140], samples[160:], *render_frames(compute_irregular_angles)], with_camera=True
    )
    assert result.offset.ms == pytest.approx(offset_ms, abs=2)
    assert result.bias.rad_s == pytest.approx(BIAS, abs=1e-3)


@pytest.mark.parametrize(
    ("samples", "input_frames", "cause"),
    [
        (
            simulate_imu(compute_irregular_angles),
            render_frames(lambda t: compute_irregular_angles(t, seed=5)),
            "explains only|too regular|disagree",
        ),
        (
            simulate_imu(compute_irregular_angles),
            render_frames(lambda t: compute_irregular_angles(t) * 0.05),
            "stabilisation",
        ),
        (simulate_imu(compute_periodic_angles), render_frames(compute_periodic_angles), "too regular"),
        (
            simulate_imu(compute_irregular_angles),
            render_frames(compute_irregular_angles, seconds=2.4),
            "explains only|needs 50 frames",
        ),
        (
            simulate_imu(compute_irregular_angles),
            render_frames(compute_irregular_angles, scene=SCENE * 0),
            "needs 50 frames",
        ),
        (simulate_imu(compute_irregular_angles, 1100), render_frames(compute_irregular_angles), "over 1000 ms"),
        (simulate_imu(compute_irregular_angles), [], "needs 50 frames"),
    ],
    ids=["unrelated", "stabilised", "periodic", "stationary", "dark", "out of range", "no frames"],
)
def test_weak_evidence_raises_instead_of_giving_an_offset(samples, input_frames, cause):
    with pytest.raises(CheckFailedError, match=cause):
        measure_calibration([samples, *input_frames], with_camera=True)


def test_bias_needs_a_stationary_imu_and_no_camera():
    samples = simulate_imu(compute_irregular_angles)
    assert measure_calibration([samples], with_camera=False).bias.rad_s == pytest.approx(BIAS, abs=5e-4)
    with pytest.raises(CheckFailedError, match="on a table"):
        measure_calibration([samples[150:]], with_camera=False)


def test_slow_constant_rotation_is_not_measured_as_bias():
    angle = np.radians(2) * np.arange(500) / 100
    values = np.column_stack(
        [0 * angle, 9.81 * np.sin(angle), 9.81 * np.cos(angle), np.tile([np.radians(2), 0, 0], (500, 1))]
    )
    with pytest.raises(CheckFailedError, match="on a table"):
        measure_calibration([ImuBatch.from_values(values, 100)], with_camera=False)


@pytest.mark.parametrize(
    ("gyro", "error", "cause"), [(1.0, CheckFailedError, "limit for a bias"), (np.nan, InputError, "no gyro values")]
)
def test_fast_constant_rotation_or_missing_gyro_raises(gyro, error, cause):
    with pytest.raises(error, match=cause):
        measure_calibration(
            [ImuBatch.from_values(np.tile([0, 0, 9.81, gyro, gyro, gyro], (200, 1)))], with_camera=False
        )
