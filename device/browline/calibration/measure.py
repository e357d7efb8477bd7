"""Computes a calibration from a stream of readings."""

import logging
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from browline.calibration.gyro_bias import GyroBias, measure_gyro_bias
from browline.calibration.image_motion import FrameMotion, MotionTracker
from browline.calibration.offset import ClockOffset, measure_offset
from browline.errors import CheckFailedError, InputError
from browline.samples import Frame, ImuBatch, Reading
from browline.state.settings import Settings, Source

log = logging.getLogger(__name__)


class CalibrationResult(NamedTuple):
    bias: GyroBias | None
    offset: ClockOffset | None

    def apply_to_settings(self, settings: Settings, camera: Source, imu: Source) -> Settings:
        """Return `settings` with the measured values. A value that was not measured is unchanged."""
        if self.bias:
            settings = settings.replace_gyro_bias(imu, self.to_json()["gyro_bias_rad_s"])
        return settings.replace_offset(camera, imu, self.to_json()["offset_ms"]) if self.offset else settings

    def to_json(self) -> dict[str, Any]:
        bias, offset = self
        return {
            "offset_ms": offset and round(offset.ms, 1),
            "offset_uncertainty_ms": offset and round(offset.uncertainty_ms, 1),
            "fit": offset and round(offset.r_squared, 3),
            "gyro_bias_rad_s": bias and tuple(round(axis, 6) for axis in bias.rad_s),
            "still_s": bias and bias.stationary_s,
        }

    def text(self) -> str:
        lines = []
        if self.bias:
            lines.append(f"Gyro bias: {', '.join(f'{math.degrees(axis):.2f}' for axis in self.bias.rad_s)} deg/s.")
        if self.offset:
            ms, uncertainty_ms, _ = self.offset
            lines.append(f"Offset: {ms:.1f} ± {uncertainty_ms:.1f} ms (IMU time = frame time + offset).")
        return "\n".join([*lines, "Stored, and used for these sources from now on."])


def measure_calibration(
    readings: Iterable[Reading], *, with_camera: bool, report_progress: Callable[[str], object] = log.info
) -> CalibrationResult:
    """Measure uncalibrated `readings`. With a camera, the offset is required and the bias is optional."""
    tracker, frame_motions, batches = MotionTracker(), list[FrameMotion](), list[ImuBatch]()
    for reading in readings:
        if not isinstance(reading, Frame):
            batches.append(reading)
        elif with_camera and (frame_motion := tracker.track_frame(reading)):
            frame_motions.append(frame_motion)
    if not any(map(len, batches)):
        raise CheckFailedError("the IMU gave no samples. Run `browline doctor`.")
    imu = ImuBatch.concatenate(batches)
    if not imu.has_gyro:
        raise InputError(
            "the IMU samples have no gyro values, so there is nothing to calibrate. Add the gyro's file or columns."
        )
    if not with_camera:
        return CalibrationResult(measure_gyro_bias(imu), None)
    offset = measure_offset(frame_motions, imu)
    try:
        return CalibrationResult(measure_gyro_bias(imu), offset)
    except CheckFailedError as error:
        report_progress(f"The gyro's bias was not measured: {error}")
        return CalibrationResult(None, offset)
