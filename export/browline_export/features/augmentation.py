"""Data augmentation of a clip's signals: time scale, amplitude, sensor mounting, framing and camera rate."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator

from browline.pipeline import flow
from browline.pipeline.camera_signals import resize_to_square
from browline.pipeline.steps import Steps
from browline.samples import RATE_HZ, BoolArray, Float32Array, Image

# A single gesture varies far more in time scale than a continuous activity does.
GESTURE_TIME_SCALES, ACTIVITY_TIME_SCALES = (0.5, 1.4), (np.exp(-0.22), np.exp(0.22))
MOUNTING_STD_RAD = np.radians(8)
LOG_GAIN_STD = 0.12
# A low-cost chip's noise after the filters, in m/s2 and rad/s.
GESTURE_NOISE_STD, ACTIVITY_NOISE_STD = np.repeat([0.008, 0.0015], 3), np.repeat([0.012, 0.002], 3)
# Other subjects: the gain of the movement, and its differences between directions.
SUBJECT_LOG_GAIN_STD, ACCEL_ANISOTROPY_STD, GYRO_ANISOTROPY_STD = 0.2, 0.15, 0.1
# Other sensors: the position on the frame, and the accelerometer's calibration.
POSITION_STD_M, ACCEL_SCALE_STD, ACCEL_BIAS_STD_M_S2 = 0.03, 0.02, 0.3
GRAVITY_SMOOTHING_STEPS = 10


@dataclass(frozen=True)
class Augmentation:
    time_scale: float = 1.0
    """The factor by which durations are multiplied."""
    idle_s: tuple[float, float] = (0.0, 0.0)
    """Idle time before and after the clip. In a stream, it fills the remainder of a gesture's window."""
    is_activity: bool = False
    """Whether the clip fills the window. A shorter clip is a single movement."""

    @classmethod
    def draw_random(cls, generator: Generator, padding_s: float) -> Self:
        """Draw random parameters. `padding_s` is the window's duration minus the clip's."""
        time_scale = float(
            np.exp(generator.uniform(*np.log(GESTURE_TIME_SCALES if padding_s > 0 else ACTIVITY_TIME_SCALES)))
        )
        if padding_s <= 0 or generator.random() > 1 / 3:
            return cls(time_scale, is_activity=padding_s <= 0)
        leading_s = generator.uniform(0, padding_s)
        return cls(time_scale, (leading_s, padding_s - leading_s))

    def augment_series(self, signal: str, steps: Steps, rate_hz: float, generator: Generator) -> Steps:
        values, valid = self.scale_time(steps, interpolate=True)
        values = (
            self._augment_imu(values, valid, generator) if signal == "imu" else self._augment_motion(values, generator)
        )
        leading_count, trailing_count = (round(seconds * rate_hz) for seconds in self.idle_s)
        if leading_count or trailing_count:
            values, valid = (
                np.pad(values[valid], ((leading_count, trailing_count), (0, 0)), "edge"),
                np.ones(leading_count + valid.sum() + trailing_count, bool),
            )
            motion_channels = slice(3, 6) if signal == "imu" else slice(None)
            values[:leading_count, motion_channels] = values[len(values) - trailing_count :, motion_channels] = 0
        return Steps(values * valid[:, None], valid)

    def scale_time(self, steps: Steps, *, interpolate: bool) -> Steps:
        step_count = len(steps.valid)
        positions = np.linspace(0, step_count - 1, max(round(step_count * self.time_scale), 1))
        if not interpolate:
            nearest = positions.round().astype(int)
            return Steps(steps.values[nearest], steps.valid[nearest])
        lower_rows, upper_rows = np.floor(positions).astype(int), np.ceil(positions).astype(int)
        fractions = (positions - lower_rows).astype(np.float32)[:, None]
        values = steps.values[lower_rows] * (1 - fractions) + steps.values[upper_rows] * fractions
        return Steps(values, steps.valid[lower_rows] & steps.valid[upper_rows])

    def _augment_imu(self, samples: Float32Array, valid: BoolArray, generator: Generator) -> Float32Array:
        rotation = cv2.Rodrigues(generator.normal(0, MOUNTING_STD_RAD, 3))[0]
        accel, gyro = samples[:, :3], samples[:, 3:] / self.time_scale
        if self.is_activity and len(samples) > 1:
            # The zeros of missing steps must not enter the smoothing or the derivative.
            rows = np.maximum.accumulate(np.where(valid, np.arange(len(valid)), valid.argmax()))
            accel, gyro = _vary_sensor(*_vary_subject(accel[rows], gyro[rows], generator), generator)
        else:
            gain, gravity = np.exp(generator.normal(0, LOG_GAIN_STD / 2)), accel.mean(0)
            accel, gyro = gravity + (accel - gravity) * gain, gyro * gain
        augmented = np.hstack([accel @ rotation, gyro @ rotation])
        noise_std = ACTIVITY_NOISE_STD if self.is_activity else GESTURE_NOISE_STD
        return np.asarray(
            augmented + generator.normal(size=augmented.shape) * noise_std * generator.random(), np.float32
        )

    def _augment_motion(self, motion: Float32Array, generator: Generator) -> Float32Array:
        gain = np.exp(generator.normal(0, LOG_GAIN_STD)) / self.time_scale
        motion[:, flow.VELOCITY_CHANNELS] = np.arcsinh(np.sinh(motion[:, flow.VELOCITY_CHANNELS]) * gain)
        motion[:, flow.CENTROID_CHANNELS] += generator.normal(0, 0.08, 2) * (motion[:, -1:] > 0)
        motion[:, -1] *= np.exp(generator.normal(0, LOG_GAIN_STD))
        if generator.random() < 1 / 4:  # simulate half the frame rate: repeat the mean of each pair of steps
            even_step_count = len(motion) // 2 * 2
            motion[:even_step_count] = np.repeat(
                (motion[0:even_step_count:2] + motion[1:even_step_count:2]) / 2, 2, axis=0
            )
        return motion


def _vary_subject(accel: Float32Array, gyro: Float32Array, generator: Generator) -> tuple[Float32Array, Float32Array]:
    """Simulate another gait: scale the movement, but not gravity, by a different gain in each direction."""

    def draw_gain_matrix(anisotropy_std: float) -> Float32Array:
        deviation = generator.normal(0, anisotropy_std, (3, 3))
        gain = np.exp(generator.normal(0, SUBJECT_LOG_GAIN_STD))
        return np.asarray(gain * (np.eye(3) + (deviation + deviation.T) / 2), np.float32)

    kernel_size = (1, 6 * GRAVITY_SMOOTHING_STEPS + 1)
    gravity = cv2.GaussianBlur(accel, kernel_size, 0, sigmaY=GRAVITY_SMOOTHING_STEPS, borderType=cv2.BORDER_REPLICATE)
    varied_accel = gravity + (accel - gravity) @ draw_gain_matrix(ACCEL_ANISOTROPY_STD)
    return np.asarray(varied_accel, np.float32), gyro @ draw_gain_matrix(GYRO_ANISOTROPY_STD)


def _vary_sensor(accel: Float32Array, gyro: Float32Array, generator: Generator) -> tuple[Float32Array, Float32Array]:
    """Simulate another chip at another position, which adds tangential and centripetal acceleration."""
    offset_m = generator.normal(0, POSITION_STD_M, 3)
    tangential = np.cross(np.gradient(gyro, axis=0) * RATE_HZ, offset_m)
    centripetal = np.cross(gyro, np.cross(gyro, offset_m))
    scale, bias = generator.normal(1, ACCEL_SCALE_STD, 3), generator.normal(0, ACCEL_BIAS_STD_M_S2, 3)
    return np.asarray((accel + tangential + centripetal) * scale + bias, np.float32), gyro


def augment_frames(frames: Image, augmentation_index: int, generator: Generator) -> Image:
    """Return `frames` unchanged for `augmentation_index` 0. Odd indices mirror; indices from 2 on also crop."""
    size = frames.shape[1]
    if augmentation_index > 1:
        top, bottom, left, right = generator.integers(0, size // 8 + 1, 4)
        frames = np.stack([resize_to_square(frame[top : size - bottom, left : size - right], size) for frame in frames])
    return np.ascontiguousarray(frames[:, :, ::-1] if augmentation_index % 2 else frames)
