"""Derives the sample time of each table row from a clock column or a fixed rate."""

from typing import NamedTuple

import numpy as np

from browline.errors import InputError
from browline.logs.hints import (
    MAX_RATE_HZ,
    MIN_RATE_HZ,
    LogHints,
    MissingHintError,
    describe_missing_flags,
    resolve_unit,
)
from browline.logs.table import LogTable
from browline.logs.units import TIME_UNITS, Unit
from browline.samples import SECOND_NS, Float64Array, Int64Array

_DAY_S = 86_400
_MAX_NS = 4e18  # the difference of two times must fit in int64
_RATE_TOLERANCE = 1.3


class LogClock(NamedTuple):
    column_index: int
    unit: Unit


def find_clock(table: LogTable, hints: LogHints, notes: list[str]) -> LogClock | None:
    """Return the first usable time column with a known unit, or None if times must come from a fixed rate."""
    time_columns = [column_index for column_index, column in enumerate(table.columns) if column.quantity == "time"]
    timestamps = {
        column_index: table.values[np.isfinite(table.values[:, column_index]), column_index]
        for column_index in time_columns
    }
    varying_columns = [
        column_index
        for column_index in time_columns
        if len(timestamps[column_index]) and (np.ptp(timestamps[column_index]) or len(table.values) == 1)
    ]
    hinted_unit, rate_hz = hints.get_unit("time"), hints.rate_hz or table.rate_hz
    clocks_with_unit = [
        LogClock(column_index, unit) for column_index in varying_columns if (unit := table.columns[column_index].unit)
    ]

    clocks = []
    for column_index in varying_columns:
        name, unit = table.columns[column_index].name, table.columns[column_index].unit
        # Infer a missing unit from the span of another clock, or from the sample rate.
        if not unit and clocks_with_unit:
            unit = _infer_time_unit(
                timestamps[column_index],
                np.ptp(timestamps[clocks_with_unit[0].column_index]) * clocks_with_unit[0].unit.scale,
            )
        elif not unit and not hinted_unit and rate_hz:
            unit = _infer_time_unit(timestamps[column_index], (len(timestamps[column_index]) - 1) * SECOND_NS / rate_hz)
            notes += [f"{table.source}: the rate shows that {name} is in {unit.name}."] if unit else []
        if unit := unit or (None if clocks_with_unit else hinted_unit):
            clocks.append(LogClock(column_index, unit))
    if (
        hinted_unit
        and clocks
        and not any(clock.unit.is_equivalent_to(hinted_unit) or clock.unit not in TIME_UNITS for clock in clocks)
    ):
        resolve_unit(table.source, clocks[0].unit, hinted_unit)
    if clocks:
        # A spreadsheet may round timestamps until they repeat, and a clock may belong to a slower sensor.
        change_counts = [np.count_nonzero(np.diff(timestamps[clock.column_index])) for clock in clocks]
        usable_clocks = [
            clock for clock, count in zip(clocks, change_counts, strict=True) if count >= 0.9 * max(change_counts)
        ]
        spans_ns = {
            table.columns[clock.column_index].name: np.ptp(timestamps[clock.column_index]) * clock.unit.scale
            for clock in usable_clocks
            if clock in clocks_with_unit
        }
        if spans_ns and 500 < max(spans_ns.values()) / (min(spans_ns.values()) or 1) < 2000:
            raise InputError(
                f"{table.source}: {' and '.join(spans_ns)} disagree by a factor of about 1000. "
                "Correct the unit in the header."
            )
        return next(
            (clock for clock in usable_clocks if not _is_row_counter(timestamps[clock.column_index])), usable_clocks[0]
        )
    if varying_columns and not rate_hz:
        raise MissingHintError(
            table.source,
            {f"the unit of its clock ({table.columns[varying_columns[0]].name})": describe_missing_flags("time")},
        )
    if time_columns and not rate_hz:
        cause = (
            "never changes; a spreadsheet may have rounded it"
            if len(timestamps[time_columns[0]])
            else "has no readable times"
        )
        raise InputError(
            f"{table.source}: {table.columns[time_columns[0]].name} {cause}. "
            "Use a file with times such as 0.04 or 12:00:00.040, or give --rate HZ."
        )
    return None


def compute_clock_times(table: LogTable, clock: LogClock, rows: Int64Array) -> Int64Array:
    """Return strictly increasing times in nanoseconds for the row indexes `rows`."""
    timestamps, name = table.values[rows, clock.column_index], table.columns[clock.column_index].name
    if clock.unit not in TIME_UNITS:  # a time of day wraps at midnight
        timestamps += (
            _DAY_S * np.cumsum(np.diff(timestamps, prepend=timestamps[0]) < 60 - _DAY_S) * (timestamps.max() < _DAY_S)
        )
    for index in np.flatnonzero(np.diff(timestamps) < 0)[:1]:
        raise InputError(
            f"{table.format_location(table.line_numbers[rows[index + 1]])}: time runs backwards, "
            f"from {timestamps[index]:.15g} to {timestamps[index + 1]:.15g} in {name}. "
            "If the logger restarted, split the file there; else correct the line."
        )
    if np.abs(timestamps).max() * clock.unit.scale > _MAX_NS:
        raise InputError(f"{table.source}: {name} is too large to be in {clock.unit.name}. Check --time-unit.")
    elapsed_ns = np.rint((timestamps - timestamps[0]) * clock.unit.scale).astype(np.int64)
    times: Int64Array = _interpolate_duplicates(elapsed_ns) + round(timestamps[0] * clock.unit.scale)
    if (rate_hz := measure_rate_hz(times)) and not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise InputError(
            f"{table.source}: in {clock.unit.name}, {name} gives {rate_hz:.3g} samples a second, which is implausible. "
            "Check --time-unit, or give --rate HZ and skip the clock with --columns."
        )
    return times


def compute_fixed_rate_times(table: LogTable, rate_hz: float, rows: Int64Array) -> Int64Array:
    """Return times in nanoseconds from 0. Damaged lines, or jumps in a counter column, leave gaps."""
    steps = np.diff(np.arange(len(rows)) + np.searchsorted(sorted(table.errors_by_line), table.line_numbers[rows]))
    for column_index, column in enumerate(table.columns):
        counts = table.values[rows, column_index]
        if column.quantity == "counter" and np.isfinite(counts).all() and _is_row_counter(counts):
            counter_steps = np.diff(counts)
            steps = np.where(
                (counter_steps >= 1) & (counter_steps < 3600 * rate_hz), counter_steps, steps
            )  # except at a wraparound
            break
    return np.asarray(np.rint(np.concatenate([[0], steps.cumsum()]) * (SECOND_NS / rate_hz)), np.int64)


def compute_gap_threshold_ns(times: Int64Array) -> float:
    """Return the largest step that is not a gap. It uses the 90th percentile, as buffering shortens the median."""
    return 2.5 * float(np.percentile(np.diff(times), 90, method="lower")) if len(times) > 1 else 0


def measure_rate_hz(times: Int64Array) -> float | None:
    steps = np.diff(times)
    return SECOND_NS / float(steps[steps <= compute_gap_threshold_ns(times)].mean()) if len(steps) else None


def _interpolate_duplicates(times: Int64Array) -> Int64Array:
    """Space rows that have equal timestamps (a coarse clock, or buffering) evenly towards the next timestamp."""
    timestamps, first_indexes, counts = np.unique(times, return_index=True, return_counts=True)
    if len(timestamps) == len(times):
        return times
    steps = np.diff(timestamps) / counts[:-1]
    median_step = float(np.median(steps)) if len(steps) else 1.0
    steps = np.append(np.where(steps < 1.5 * median_step, steps, median_step), median_step)
    rank = np.arange(len(times)) - np.repeat(first_indexes, counts)
    interpolated = times + (rank * np.repeat(steps, counts)).astype(np.int64)
    increasing: Int64Array = np.maximum.accumulate(interpolated - np.arange(len(times))) + np.arange(len(times))
    return increasing


def _infer_time_unit(timestamps: Float64Array, span_ns: float) -> Unit | None:
    """Return the unit in which `timestamps` cover `span_ns`, within _RATE_TOLERANCE."""
    if len(timestamps) < 2 or not span_ns:
        return None
    return next(
        (
            unit
            for unit in TIME_UNITS
            if 1 / _RATE_TOLERANCE < np.ptp(timestamps) * unit.scale / span_ns < _RATE_TOLERANCE
        ),
        None,
    )


def _is_row_counter(values: Float64Array) -> bool:
    return len(values) > 1 and bool(np.mean(np.diff(values) == 1) > 0.8)
