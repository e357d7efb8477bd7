"""Reads IMU samples from one log file, or from separate accelerometer and gyro files."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from browline.errors import InputError
from browline.logs import clocks
from browline.logs.formats import read_log_table
from browline.logs.hints import NO_HINTS, LogHints, MissingHintError
from browline.logs.table import LogTable
from browline.logs.vectors import Vector, VectorFinder
from browline.samples import MAX_IMU_MAGNITUDE, RATE_HZ, SECOND_NS, Float64Array, ImuBatch, Int64Array

log = logging.getLogger(__name__)

MAX_DAMAGED_FRACTION = 0.05
MIN_TOLERATED_LINES = 2  # a serial capture begins and ends with a partial line
T = TypeVar("T")


class _Track(NamedTuple):
    """One sensor's samples."""

    source: str
    t_ns: Int64Array
    xyz: Float64Array
    has_times: bool


@dataclass(frozen=True)
class ImuLog:
    samples: ImuBatch
    rate_hz: float
    _summary: dict[str, Any]

    def to_json(self) -> dict[str, Any]:
        return self._summary


def read_imu_log(paths: Path | Sequence[Path], hints: LogHints = NO_HINTS) -> ImuLog:
    """Read one file, or an accelerometer's and a gyro's in either order."""
    samples, summary = _read_samples(paths, hints, needs_times=True)
    for note in summary["assumed"]:
        log.info("%s", note)
    return ImuLog(samples, summary["rate_hz"] or hints.rate_hz or RATE_HZ, summary)


def describe_imu_log(paths: Path | Sequence[Path], hints: LogHints = NO_HINTS) -> dict[str, Any]:
    """Return `ImuLog.to_json()`. A log without a clock needs no rate: its times and rate are then None."""
    return _read_samples(paths, hints, needs_times=False)[1]


def _read_samples(paths: Path | Sequence[Path], hints: LogHints, needs_times: bool) -> tuple[ImuBatch, dict[str, Any]]:
    files = [Path(paths)] if isinstance(paths, str | Path) else list(map(Path, paths))
    if len(files) not in (1, 2):
        raise InputError(f"an IMU log is one file, or the accelerometer's and the gyro's; {len(files)} were given.")
    notes: list[str] = []
    tracks: dict[str, _Track] = {}
    skipped_count = 0
    for path in files:
        table = read_log_table(path, hints)
        for sensor, track in _extract_tracks(
            table, hints, notes, is_file_pair=len(files) == 2, needs_times=needs_times
        ).items():
            if tracks.setdefault(sensor, track) is not track:
                raise InputError(
                    f"{files[0]} and {files[1]} both hold the {sensor}. Give one log, or one file for each sensor; "
                    "if their columns are only x, y and z, put 'accel' and 'gyro' in their names."
                )
        skipped_count += len(table.errors_by_line)
        del table  # free it before the next file is read
    if "accelerometer" not in tracks:
        raise InputError(f"{files[0]} holds only a gyro. Give the accelerometer's file with it, or check --columns.")
    accel, gyro = tracks["accelerometer"], tracks.get("gyro")
    samples = _merge_tracks(accel, gyro)
    rate_hz = clocks.measure_rate_hz(samples.t_ns) if accel.has_times else None
    if rate_hz and hints.rate_hz and not 0.75 < rate_hz / hints.rate_hz < 1.33:
        log.warning("%s has its own clock, which gives %.4g Hz, so --rate is ignored.", accel.source, rate_hz)
    return samples, {
        "samples": len(accel.t_ns),
        "usable_samples": len(samples),
        "rate_hz": rate_hz and round(rate_hz, 4),
        "duration_s": int(samples.t_ns[-1] - samples.t_ns[0]) / SECOND_NS if accel.has_times else None,
        "first_sample": {
            "t_s": int(accel.t_ns[0]) / SECOND_NS if accel.has_times else None,
            "accel_m_s2": accel.xyz[0].tolist(),
            "gyro_rad_s": gyro.xyz[0].tolist() if gyro else None,
        },
        "skipped_lines": skipped_count,
        "assumed": notes,
    }


def _extract_tracks(
    table: LogTable, hints: LogHints, notes: list[str], *, is_file_pair: bool, needs_times: bool
) -> dict[str, _Track]:
    if not len(table.values):
        raise InputError(f"{table.source} has no complete sample. Check the sensor, and log again.")
    hints = LogHints(hints.rate_hz) if table.is_binary else hints
    missing_flags: dict[str, str] = {}

    def collect_missing_flags(find: Callable[[], T]) -> T | None:
        """Call `find`, and defer a MissingHintError so that one message names every missing flag."""
        try:
            return find()
        except MissingHintError as error:
            missing_flags.update(error.flags)
            return None

    finder = collect_missing_flags(lambda: VectorFinder(table, hints, notes, is_file_pair=is_file_pair))
    optional_vectors = (
        {"accelerometer": collect_missing_flags(finder.find_accel), "gyro": collect_missing_flags(finder.find_gyro)}
        if finder
        else {}
    )
    vectors = {sensor: vector for sensor, vector in optional_vectors.items() if vector}
    clock = collect_missing_flags(lambda: clocks.find_clock(table, hints, notes))
    rate_hz = table.rate_hz or hints.rate_hz
    if needs_times and not rate_hz and not any(column.quantity == "time" for column in table.columns):
        missing_flags["when its samples were taken"] = "--rate HZ"
    if missing_flags:
        raise MissingHintError(table.source, missing_flags)

    tracks = {}
    for sensor, rows in _select_valid_rows(table, vectors, clock).items():
        times = (
            clocks.compute_clock_times(table, clock, rows)
            if clock
            else clocks.compute_fixed_rate_times(table, rate_hz or 1, rows)
        )
        tracks[sensor] = _Track(
            table.source, times, vectors[sensor].convert_to_si(table.values)[rows], bool(clock or rate_hz)
        )
    return tracks


def _select_valid_rows(
    table: LogTable, vectors: dict[str, Vector], clock: clocks.LogClock | None
) -> dict[str, Int64Array]:
    """Return the valid row indexes by sensor, and add the other lines to `table.errors_by_line`."""
    is_empty = np.isnan(table.values)
    is_invalid = np.zeros_like(is_empty)
    presence_masks = {}
    for sensor, vector in vectors.items():
        # With a clock, a row may contain one sensor only and leave the other sensor's cells empty.
        presence_masks[sensor] = ~is_empty[:, vector.column_indexes].all(axis=1) | (clock is None)
        for column_indexes, unit in vector.terms:
            for column_index in column_indexes:
                is_invalid[:, column_index] = presence_masks[sensor] & ~(
                    np.abs(table.values[:, column_index]) < MAX_IMU_MAGNITUDE / unit.scale
                )
    if clock:
        is_invalid[:, clock.column_index] = ~np.isfinite(table.values[:, clock.column_index]) & np.any(
            list(presence_masks.values()), axis=0
        )
    is_damaged = is_invalid.any(axis=1)
    for line_number, column_index in zip(
        table.line_numbers[is_damaged].tolist(), is_invalid[is_damaged].argmax(axis=1), strict=True
    ):
        table.errors_by_line[line_number] = f"{table.columns[column_index].name} is not a usable number"
    rows = {sensor: np.flatnonzero(is_present & ~is_damaged) for sensor, is_present in presence_masks.items()}
    if table.errors_by_line:
        first_line, damaged_count, valid_count = (
            min(table.errors_by_line),
            len(table.errors_by_line),
            int((~is_damaged).sum()),
        )
        message = f"{table.format_location(first_line)}: {table.errors_by_line[first_line]}."
        if damaged_count > max(
            min(MIN_TOLERATED_LINES, valid_count), MAX_DAMAGED_FRACTION * (valid_count + damaged_count)
        ) or not all(map(len, rows.values())):
            raise InputError(
                f"{message} With {damaged_count} of {valid_count + damaged_count} {table.row_term}s damaged, "
                "the log is unreliable. "
                "Correct them, or check the wiring and the baud rate and log again."
            )
        log.warning("%s Damaged %ss skipped: %d.", message, table.row_term, damaged_count)
    return rows


def _merge_tracks(accel: _Track, gyro: _Track | None) -> ImuBatch:
    """Interpolate one sensor linearly onto the other's times, where both have samples."""
    if gyro is None or np.array_equal(accel.t_ns, gyro.t_ns):
        gyro_values = gyro.xyz if gyro else np.full_like(accel.xyz, np.nan)
        return ImuBatch(accel.t_ns, np.hstack([accel.xyz, gyro_values], dtype=np.float32))
    # The faster sensor is the reference, because downsampling it here would cause aliasing.
    rates = [clocks.measure_rate_hz(track.t_ns) or 0 for track in (accel, gyro)]
    reference, secondary = (gyro, accel) if rates[1] > 1.5 * rates[0] else (accel, gyro)
    previous_ns = secondary.t_ns[np.maximum(np.searchsorted(secondary.t_ns, reference.t_ns, "right") - 1, 0)]
    next_ns = secondary.t_ns[
        np.minimum(np.searchsorted(secondary.t_ns, reference.t_ns, "left"), len(secondary.t_ns) - 1)
    ]
    is_covered = (
        (previous_ns <= reference.t_ns)
        & (reference.t_ns <= next_ns)
        & (next_ns - previous_ns <= clocks.compute_gap_threshold_ns(secondary.t_ns))
    )
    if not is_covered.any() or accel.has_times != gyro.has_times:
        raise InputError(
            f"the times of {accel.source} and {gyro.source} do not overlap. Give the two files of one recording."
        )
    times, origin_ns = reference.t_ns[is_covered], secondary.t_ns[0]
    interpolated = np.column_stack(
        [np.interp(times - origin_ns, secondary.t_ns - origin_ns, axis) for axis in secondary.xyz.T]
    )
    parts = (
        [reference.xyz[is_covered], interpolated] if reference is accel else [interpolated, reference.xyz[is_covered]]
    )
    return ImuBatch(times, np.hstack(parts, dtype=np.float32))
