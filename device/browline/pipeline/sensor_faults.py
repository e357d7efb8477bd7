"""Detects sensors whose readings carry no information, and glasses that lie still."""

from collections.abc import Collection
from math import hypot, radians, sqrt

import cv2
import numpy as np

from browline.decisions import SensorFault
from browline.inference.layout import Modality
from browline.pipeline.steps import Steps
from browline.samples import GRAVITY_M_S2, RATE_HZ, SECOND_NS, Float32Array, Image

STILL_WINDOW_S, MIN_STILL_S = 8, 4
STILL_GYRO_RMS_RAD_S = radians(0.2)
STILL_ACCEL_RMS_M_S2 = 0.08
STILL_ACCEL_DRIFT_M_S2 = 0.012  # the RMS of one-second means; it applies if the gyro is absent or constant
GRAVITY_RANGE_G = (0.3, 4.0)
CONSTANT_RANGE = 1e-4  # above the filters' float32 rounding, and below every chip's resolution

STUCK_WINDOW_S, MIN_STUCK_S = 4, 2
MOVING_ACCEL_RANGE_M_S2, MOVING_GYRO_RANGE_RAD_S = 2.5, 0.3

MIN_DETAIL = 2.5  # grey levels
MIN_COVERED_NS, MIN_FROZEN_NS = SECOND_NS // 2, 2 * SECOND_NS
_DETAIL_SIZE = (20, 15)


def _compute_rms(samples: Float32Array) -> float:
    """Return the norm of the columns' standard deviations, which is independent of orientation and bias."""
    deviations = (samples - samples.sum(0) / len(samples)).ravel("K")
    return sqrt(deviations @ deviations / len(samples))


def is_lying_still(samples: Float32Array) -> bool:
    """`samples` [n, 6] are the valid filtered steps of up to STILL_WINDOW_S. Under MIN_STILL_S gives False."""
    if len(samples) < MIN_STILL_S * RATE_HZ:
        return False
    accel, gyro = samples[:, :3], samples[:, 3:]
    if (gyro_rms := _compute_rms(gyro)) >= STILL_GYRO_RMS_RAD_S or _compute_rms(accel) >= STILL_ACCEL_RMS_M_S2:
        return False
    if gyro_rms > CONSTANT_RANGE:
        return True
    # A gyro that is absent, or that rounds slow rotation to zero, is no evidence of stillness.
    second_means = accel[len(accel) % RATE_HZ :].reshape(-1, RATE_HZ, 3).mean(1)
    return _compute_rms(second_means) < STILL_ACCEL_DRIFT_M_S2


def _compute_ranges(axes: Float32Array) -> list[float]:
    """Return the peak-to-peak range of each row of `axes` [6, n]."""
    ranges: list[float] = (axes.max(1) - axes.min(1)).tolist()
    return ranges


def _is_moving(ranges: list[float]) -> bool:
    return max(ranges[:3]) > MOVING_ACCEL_RANGE_M_S2 or max(ranges[3:]) > MOVING_GYRO_RANGE_RAD_S


class ImuMonitor:
    """An axis that stays constant during clear movement is stuck, until it changes or the glasses lie still."""

    def __init__(self, modalities: Collection[Modality]) -> None:
        """Only the axes of `modalities` can cause a fault."""
        self._used_axes = [axis for axis in range(6) if ("acc" if axis < 3 else "gyro") in modalities]
        self._needs_gravity = "acc" in modalities
        self.reset()

    def reset(self) -> None:
        self.fault: SensorFault | None = None
        self.is_lying_still = False
        self._stuck_axes: list[int] = []
        self._history = np.zeros((6, 0), np.float32)  # axis-major, because NumPy reduces contiguous rows faster

    def add_steps(self, steps: Steps) -> None:
        values = steps.values if steps.valid.all() else steps.values[steps.valid]
        history = self._history = np.concatenate([self._history, values.T], axis=1)[:, -STILL_WINDOW_S * RATE_HZ :]
        if history.shape[1] < MIN_STUCK_S * RATE_HZ:
            return
        recent = history[:, -STUCK_WINDOW_S * RATE_HZ :]
        ranges = _compute_ranges(recent)
        constant_axes = [axis for axis in self._used_axes if ranges[axis] <= CONSTANT_RANGE]
        # The axes of a coarse sensor start and stop at different times, so only movement in the middle counts.
        margin = recent.shape[1] // 4
        if constant_axes and not _is_moving(_compute_ranges(recent[:, margin:-margin])):
            constant_axes = [axis for axis in constant_axes if axis in self._stuck_axes]
        self.is_lying_still = not _is_moving(ranges) and is_lying_still(history.T)
        self._stuck_axes = [] if self.is_lying_still else constant_axes
        self.fault = "stuck axis" if self._stuck_axes else None
        if self.is_lying_still and self._needs_gravity:
            gravity_g = hypot(*history[:3, -1].tolist()) / GRAVITY_M_S2
            if not GRAVITY_RANGE_G[0] < gravity_g < GRAVITY_RANGE_G[1]:
                self.fault, self.is_lying_still = "no gravity", False


def _build_shading_basis() -> Float32Array:
    """Return orthonormal polynomials up to degree 4, which model vignetting and light that leaks past a cover."""
    x, y = (axis.ravel() for axis in np.meshgrid(*(np.linspace(-1, 1, side) for side in _DETAIL_SIZE)))
    monomials = np.stack([x**i * y**j for i in range(5) for j in range(5 - i)], axis=1)
    return np.asarray(np.linalg.qr(monomials)[0], np.float32)


_SHADING_BASIS = _build_shading_basis()


def measure_detail(thumbnail: Image) -> float:
    """Return the RMS contrast of a `flow.make_thumbnail` image, without pixel noise and smooth shading."""
    cells = cv2.resize(thumbnail, _DETAIL_SIZE, interpolation=cv2.INTER_AREA).ravel().astype(np.float32)
    residuals = cells - _SHADING_BASIS @ (cells @ _SHADING_BASIS)
    return sqrt(residuals @ residuals / len(cells))


def is_blank(thumbnail: Image) -> bool:
    return measure_detail(thumbnail) < MIN_DETAIL


class CameraMonitor:
    def __init__(self) -> None:
        self.fault: SensorFault | None = None
        self._previous_pixels = b""
        self._changed_ns = 0
        self._has_detected_detail = False
        self._blank_since_ns: int | None = None

    def add_thumbnail(self, thumbnail: Image, t_ns: int) -> None:
        if (pixels := thumbnail.tobytes()) != self._previous_pixels:
            self._previous_pixels, self._changed_ns = pixels, t_ns
            if not is_blank(thumbnail):
                self._blank_since_ns, self._has_detected_detail = None, True
            elif self._blank_since_ns is None:
                self._blank_since_ns = t_ns
        if self._blank_since_ns is None:
            self.fault = "frozen" if t_ns - self._changed_ns >= MIN_FROZEN_NS else None
        elif t_ns - self._blank_since_ns >= MIN_COVERED_NS or not self._has_detected_detail:
            self.fault = "covered"
