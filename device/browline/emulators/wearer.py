"""A simulated wearer for the demo and tests: parametric head motion, and scenes of random circles."""

import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, islice

import cv2
import numpy as np

from browline.readings import merge_readings
from browline.samples import (
    FRAME_SIZE,
    GRAVITY_M_S2,
    RATE_HZ,
    SECOND_NS,
    Float64Array,
    Frame,
    Image,
    ImuBatch,
    Reading,
    SensorName,
)

IMU_RATE_HZ = 50
PIXELS_PER_RADIAN = 500
MARGIN_PX = 240


@dataclass(frozen=True)
class Activity:
    frequency_hz: float
    """The frequency of the steps or of another periodic motion."""
    vertical_m_s2: float = 0.0
    pitch_rad: float = 0.0
    yaw_rad: float = 0.0
    """The amplitude of the yaw oscillation, which runs at half of `frequency_hz`."""
    drift_rad: float = 0.02
    noise_gain: float = 1.0
    pitch_offset_rad: float = 0.0


ACTIVITIES = {
    "walking": Activity(1.8, vertical_m_s2=1.3, pitch_rad=0.008, yaw_rad=0.04, drift_rad=0.3, noise_gain=12),
    "running": Activity(2.7, vertical_m_s2=9.0, pitch_rad=0.02, yaw_rad=0.05, drift_rad=0.15, noise_gain=40),
    "read_book": Activity(0.5, yaw_rad=0.01, drift_rad=0.006, pitch_offset_rad=0.6),
    "watering-plants": Activity(0.9, vertical_m_s2=0.4, pitch_rad=0.2, yaw_rad=0.3, noise_gain=3, pitch_offset_rad=0.3),
}
ROUTINE = (("walking", 16.0), ("read_book", 16.0), ("running", 16.0), ("watering-plants", 16.0))

# Each gesture is two oscillations, with these amplitudes of (pitch, yaw) in radians.
GESTURE_AMPLITUDES_RAD = {"nod": (0.3, 0.0), "shake": (0.0, 0.4)}
GESTURE_DURATION_S = 1.0
GESTURE_INTERVAL_S = 2.5
IMU_ONLY: tuple[SensorName, ...] = ("imu",)


class SimulatedWearer:
    """Generates IMU samples and frames. Timestamps continue from one call to the next."""

    def __init__(self, seed: int = 0) -> None:
        self._rng = np.random.default_rng(seed)
        self._now_ns = 0
        self._scenes: dict[str, Image] = {}

    def iter_routine(self, sensors: Collection[SensorName], rounds: int | None = 1) -> Iterator[Reading]:
        for _ in islice(count(), rounds):
            for name, seconds in ROUTINE:
                yield from self.iter_readings(name, seconds, sensors)

    def iter_readings(
        self,
        name: str,
        seconds: float,
        sensors: Collection[SensorName] = ("camera", "imu"),
        gestures: Sequence[tuple[float, str]] = (),
    ) -> Iterator[Reading]:
        samples, frames = self.simulate_activity(name, seconds, gestures)
        return merge_readings(frames if "camera" in sensors else [], [samples] if "imu" in sensors else [])

    def iter_gesture_demonstration(
        self, gesture: str = "nod", sensors: Collection[SensorName] = IMU_ONLY, repetition_count: int = 5
    ) -> Iterator[Reading]:
        """Simulate a seated wearer who repeats `gesture`, and then stays still for 4 s."""
        gestures = [(2 + index * GESTURE_INTERVAL_S, gesture) for index in range(repetition_count)]
        return self.iter_readings("read_book", 4.5 + repetition_count * GESTURE_INTERVAL_S, sensors, gestures)

    def simulate_activity(
        self, name: str, seconds: float, gestures: Sequence[tuple[float, str]] = ()
    ) -> tuple[ImuBatch, Iterator[Frame]]:
        """Simulate `seconds` of activity `name`, with `gestures` given as (start in seconds, name).

        With the head level, x points forward, y left and z up.
        """
        activity = ACTIVITIES[name]
        times_s = np.arange(round(seconds * IMU_RATE_HZ)) / IMU_RATE_HZ
        phase = 2 * np.pi * activity.frequency_hz * self._rng.uniform(
            0.95, 1.05
        ) * times_s + 0.5 * self._generate_noise(times_s, 1.5)
        yaw = activity.yaw_rad * np.sin(phase / 2) + activity.drift_rad * self._generate_drift(times_s)
        relative_pitch = activity.pitch_rad * np.sin(phase + 2) + activity.drift_rad / 3 * self._generate_drift(times_s)
        roll = activity.yaw_rad / 2 * np.sin(phase / 2 + 1) + activity.drift_rad / 5 * self._generate_drift(times_s)
        for start_s, gesture in gestures:
            progress = np.clip((times_s - start_s) / (GESTURE_DURATION_S * self._rng.uniform(0.93, 1.07)), 0, 1)
            oscillation = self._rng.uniform(0.85, 1.15) * np.square(np.sin(2 * np.pi * progress))
            relative_pitch += GESTURE_AMPLITUDES_RAD[gesture][0] * oscillation
            yaw += GESTURE_AMPLITUDES_RAD[gesture][1] * oscillation
        pitch = relative_pitch + activity.pitch_offset_rad

        amplitude = activity.vertical_m_s2
        vertical = GRAVITY_M_S2 + amplitude * (np.sin(phase) + 0.3 * np.sin(2 * phase + 1))
        forward, lateral = 0.25 * amplitude * np.sin(phase + 2), 0.4 * amplitude * np.sin(phase / 2)
        accel = [
            forward * np.cos(pitch) - vertical * np.sin(pitch),
            lateral + vertical * roll,
            vertical * np.cos(pitch) + forward * np.sin(pitch),
        ]
        roll_rate, pitch_rate, yaw_rate = (np.gradient(angle, times_s) for angle in (roll, pitch, yaw))
        gyro = [roll_rate - yaw_rate * np.sin(pitch), pitch_rate, yaw_rate * np.cos(pitch)]
        values = np.stack([*accel, *gyro], axis=1)
        for column, noise_scale in enumerate([0.025] * 3 + [0.005] * 3):
            values[:, column] += activity.noise_gain * noise_scale * self._generate_noise(times_s, 0.025)

        samples = ImuBatch.from_values(values, IMU_RATE_HZ, self._now_ns)
        self._now_ns += round(seconds * SECOND_NS)
        sample_indices = range(0, len(times_s), IMU_RATE_HZ // RATE_HZ)
        return samples, (
            Frame(int(samples.t_ns[index]), partial(self._render_frame, name, yaw[index], relative_pitch[index]))
            for index in sample_indices
        )

    def _generate_drift(self, times_s: Float64Array) -> Float64Array:
        return self._generate_noise(times_s, 0.7) + 0.15 * self._generate_noise(times_s, 0.15)

    def _generate_noise(self, times_s: Float64Array, sigma_s: float) -> Float64Array:
        """Return unit-variance white noise, low-pass filtered by a Gaussian kernel of width `sigma_s`."""
        half_width = round(3 * sigma_s * IMU_RATE_HZ)
        kernel = np.exp(-0.5 * np.square(np.linspace(-3, 3, 2 * half_width + 1)))
        return np.convolve(
            self._rng.normal(size=len(times_s) + 2 * half_width), kernel / np.linalg.norm(kernel), "valid"
        )

    def _render_frame(self, name: str, yaw: float, relative_pitch: float) -> Image:
        if name not in self._scenes:
            self._scenes[name] = _draw_scene(name)
        left, top = (
            int(np.clip(MARGIN_PX + PIXELS_PER_RADIAN * angle, 0, 2 * MARGIN_PX)) for angle in (-yaw, relative_pitch)
        )
        return self._scenes[name][top : top + FRAME_SIZE[1], left : left + FRAME_SIZE[0]].copy()


def _draw_scene(name: str) -> Image:
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    width, height = (side + 2 * MARGIN_PX for side in FRAME_SIZE)
    base_colour = rng.uniform(50, 200, 3)
    scene = np.full((height, width, 3), base_colour, np.uint8)
    for radius in np.geomspace(160, 8, 400):
        colour = np.clip(base_colour + rng.normal(0, 18, 3) + rng.normal(0, 35), 0, 255)
        cv2.circle(scene, rng.integers([width, height]).tolist(), int(radius), colour.tolist(), -1, cv2.LINE_AA)
    return scene
