"""Rejects a demonstration whose readings indicate a faulty sensor or wrong units."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from browline.errors import InputError
from browline.pipeline.sensor_faults import is_blank
from browline.samples import GRAVITY_M_S2, Image, ImuBatch, SensorName

# Per axis. Both are just above the full scale of the widest range that wearable IMUs use.
MAX_GYRO_DEG_S = 2300
MAX_ACCEL_G = 33
MAX_SUSTAINED_GYRO_DEG_S = 500
MIN_TILT_DEG, MIN_TILTING_SECONDS, MIN_ROTATION_TO_TILT_RATIO = 15, 3, 0.1
NO_DATA_MESSAGES = {
    "imu": "the IMU delivered no samples for most of it. Check its wires",
    "camera": "the camera delivered no frames for most of it. Check its cable",
}
FROZEN_IMU = "the IMU's readings never changed, so it is faulty or in sleep mode. Check it with `browline doctor`"
NO_GRAVITY = "the accelerometer did not read gravity. Check it with `browline doctor`, or check --accel-unit"
FROZEN_GYRO = "the gyro's readings never changed while the head moved. Check it with `browline doctor`"
GYRO_REMEDY = "Check --gyro-unit, or check the sensor with `browline doctor`"
FAST_GYRO = f"the gyro read over {MAX_SUSTAINED_GYRO_DEG_S} deg/s for most of it, which is implausible. {GYRO_REMEDY}"
SLOW_GYRO = f"the gyro read far less rotation than the accelerometer shows. {GYRO_REMEDY}"
COVERED_CAMERA = (
    "the frames have no contrast: the camera is covered, or it is dark. Uncover it, or teach without --camera"
)
FROZEN_CAMERA = "the camera repeated one frame. Check it with `browline doctor`"


class DemonstrationValidator:
    """Checks each one-second segment. Fails if one fault affects over half of them, or a value is implausible."""

    def __init__(self, needs_gyro: bool) -> None:
        self._needs_gyro = needs_gyro
        self._segment_counts: Counter[SensorName] = Counter()
        self._fault_counts: Counter[str] = Counter()
        self._peak_accel_g = self._peak_gyro_deg_s = 0.0
        self._rotation_to_tilt_ratios: list[float] = []

    @property
    def sensors(self) -> frozenset[SensorName]:
        return frozenset(self._segment_counts)

    def add_segment(self, batches: Sequence[ImuBatch], thumbnails: Sequence[Image]) -> None:
        if batches:
            self._segment_counts["imu"] += 1
            self._add_samples(ImuBatch.concatenate(batches))
        if thumbnails:
            self._segment_counts["camera"] += 1
            if is_blank(thumbnails[-1]):
                self._fault_counts[COVERED_CAMERA] += 1
            elif len(thumbnails) > 1 and all(np.array_equal(thumbnails[0], other) for other in thumbnails[1:]):
                self._fault_counts[FROZEN_CAMERA] += 1

    def validate(self, duration_s: float, required_sensors: Collection[SensorName]) -> None:
        if fault := self.find_fault(duration_s, required_sensors):
            raise InputError(f"the demonstration was not learnt: {fault}, and teach again.")

    def find_fault(self, duration_s: float, required_sensors: Collection[SensorName]) -> str | None:
        reasons = [
            NO_DATA_MESSAGES[sensor]
            for sensor in sorted(required_sensors)
            if self._segment_counts[sensor] < duration_s / 2
        ]
        reasons += [fault for fault, count in self._fault_counts.items() if count > duration_s / 2]
        if self._peak_accel_g > MAX_ACCEL_G:
            reasons.append(
                f"the accelerometer peaks at {self._peak_accel_g:,.0f} g, above the plausible {MAX_ACCEL_G} g. "
                "Check --accel-unit, or check the sensor with `browline doctor`"
            )
        if self._peak_gyro_deg_s > MAX_GYRO_DEG_S:
            reasons.append(
                f"the gyro peaks at {self._peak_gyro_deg_s:,.0f} deg/s, above the plausible {MAX_GYRO_DEG_S:,} deg/s. "
                f"{GYRO_REMEDY}"
            )
        ratios = self._rotation_to_tilt_ratios
        if len(ratios) >= MIN_TILTING_SECONDS and np.median(ratios) < MIN_ROTATION_TO_TILT_RATIO:
            reasons.append(SLOW_GYRO)
        return reasons[0] if reasons else None

    def _add_samples(self, samples: ImuBatch) -> None:
        values = np.nan_to_num(samples.values).astype(np.float64)
        accel_g, gyro_deg_s = values[:, :3] / GRAVITY_M_S2, np.degrees(values[:, 3:])
        value_range = np.ptp(values, axis=0)
        self._peak_accel_g = max(self._peak_accel_g, float(np.abs(accel_g).max()))
        if not value_range[:3].any():
            self._fault_counts[FROZEN_IMU] += 1
        elif not _is_plausible_gravity(np.linalg.norm(accel_g, axis=1)):
            self._fault_counts[NO_GRAVITY] += 1
        if not self._needs_gyro:
            return
        rates_deg_s = np.linalg.norm(gyro_deg_s, axis=1)
        self._peak_gyro_deg_s = max(self._peak_gyro_deg_s, float(np.abs(gyro_deg_s).max()))
        # Some gyros output exactly zero when stationary, so a constant gyro is a fault only during motion.
        if not value_range[3:].any() and value_range[:3].max() > 0.5:
            self._fault_counts[FROZEN_GYRO] += 1
        elif np.median(rates_deg_s) > MAX_SUSTAINED_GYRO_DEG_S:
            self._fault_counts[FAST_GYRO] += 1
        elif (tilt_deg := _measure_tilt_deg(accel_g)) > MIN_TILT_DEG:
            # The samples span one second, so the mean rate is the angle that the gyro turned through.
            self._rotation_to_tilt_ratios.append(float(rates_deg_s.mean()) / tilt_deg)


def _is_plausible_gravity(magnitudes_g: NDArray[np.float64]) -> bool:
    """Motion can raise the mean magnitude above 1 g, but cannot lower it for long. A steady sensor reads 1 g."""
    mean_g = magnitudes_g.mean()
    is_steady = magnitudes_g.std() < 0.1 * mean_g
    return bool(0.7 < mean_g < (1.4 if is_steady else 4))


def _measure_tilt_deg(accel: NDArray[np.float64]) -> float:
    """Return the angle between the mean accelerations of the first and the second half of the samples."""
    first, second = (half.sum(axis=0) for half in np.array_split(accel, 2))
    return float(np.degrees(np.arctan2(np.linalg.norm(np.cross(first, second)), first @ second)))
