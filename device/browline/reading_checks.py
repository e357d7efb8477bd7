"""Validates frames and IMU batches that a Python caller supplies, which no reader or driver has checked."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from numbers import Real

import numpy as np

from browline.errors import InputError
from browline.readings import validate_imu_rate
from browline.samples import MAX_IMU_MAGNITUDE, Frame, Image, ImuBatch, Int64Array

_MIN_RATE_SAMPLES = 10
_RATE_WINDOW_SAMPLES = 250
_MIN_INTERVAL_NS = 1000  # no sensor runs at 1 MHz, so a shorter interval means that t_ns is in another unit


def validate_batches(batches: Iterable[ImuBatch]) -> Iterator[ImuBatch]:
    """Yield the non-empty batches. The first ones are buffered until there are enough samples to measure the rate."""
    recent_ns: Int64Array = np.empty(0, np.int64)
    pending: list[ImuBatch] = []
    has_gyro = None
    for index, supplied in enumerate(batches):
        name = f"imu[{index}]"
        if not len(batch := _convert_batch(supplied, name)):
            continue
        has_gyro = batch.has_gyro if has_gyro is None else has_gyro
        is_valid = np.abs(batch.values) < MAX_IMU_MAGNITUDE
        if not has_gyro:
            is_valid[:, 3:] = np.isnan(batch.values[:, 3:])
        for row, column in np.argwhere(~is_valid)[:1]:
            raise InputError(
                f"{name}.values[{row}, {column}] is {batch.values[row, column]}. Give finite values in m/s2 and rad/s; "
                "columns 3 to 5 may be NaN only in every sample. Omit a bad sample, and set after_gap after it."
            )
        recent_ns = np.concatenate([recent_ns[-_RATE_WINDOW_SAMPLES:], batch.t_ns])
        for row in np.flatnonzero(np.diff(recent_ns) <= 0)[:1]:
            raise InputError(f"{name}.t_ns must increase strictly: {recent_ns[row + 1]} follows {recent_ns[row]}.")
        pending.append(batch)
        if len(recent_ns) >= _MIN_RATE_SAMPLES:
            _check_rate(recent_ns)
            yield from pending
            pending.clear()
    if pending:
        _check_rate(recent_ns)
        yield from pending


def validate_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Pixels stay lazy: they are checked when the model first reads them."""
    previous_ns = None
    for index, frame in enumerate(frames):
        name = f"frames[{index}]"
        if not (isinstance(frame, Frame) and isinstance(frame.t_ns, Real) and math.isfinite(frame.t_ns)):
            raise InputError(f"{name} must be a browline.samples.Frame whose t_ns is a finite number.")
        if previous_ns is not None and frame.t_ns - previous_ns < _MIN_INTERVAL_NS:
            raise InputError(f"{name}.t_ns must increase, in nanoseconds: {frame.t_ns} follows {previous_ns}.")
        previous_ns = int(frame.t_ns)
        yield Frame(previous_ns, partial(_read_pixels, frame, name))


def _convert_batch(batch: ImuBatch, name: str) -> ImuBatch:
    if not isinstance(batch, ImuBatch):
        raise InputError(f"{name} must be a browline.samples.ImuBatch, not {type(batch).__name__}.")
    t_ns, values = np.asarray(batch.t_ns), np.asarray(batch.values)
    if t_ns.ndim != 1 or values.shape != (len(t_ns), 6):
        raise InputError(
            f"{name}: t_ns and values must have shapes (n,) and (n, 6), not {t_ns.shape} and {values.shape}."
        )
    if t_ns.dtype.kind not in "iuf" or values.dtype.kind not in "iuf" or not np.isfinite(t_ns).all():
        raise InputError(f"{name} needs finite numbers in t_ns and numbers in values.")
    return replace(batch, t_ns=t_ns.astype(np.int64, copy=False), values=values.astype(np.float32, copy=False))


def _check_rate(t_ns: Int64Array) -> None:
    if len(t_ns) > 1 and (interval_ns := np.median(np.diff(t_ns))) < _MIN_INTERVAL_NS:
        raise InputError(f"imu: the samples are {interval_ns:g} ns apart. Give t_ns in nanoseconds.")
    validate_imu_rate(ImuBatch(t_ns, np.empty((len(t_ns), 6), np.float32)), "imu", "check that t_ns is in nanoseconds")


def _read_pixels(frame: Frame, name: str) -> Image:
    rgb = np.asarray(frame.rgb)
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
        raise InputError(f"{name}.rgb must be uint8 of shape (height, width, 3), not {rgb.dtype} of shape {rgb.shape}.")
    return rgb
