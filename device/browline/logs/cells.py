"""Parses table cells: numbers with either decimal mark, durations, dates and times of day."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, TypeAlias

import numpy as np

from browline.logs.units import SECONDS, parse_unit
from browline.samples import Float64Array

CellKind: TypeAlias = Literal["number", "timestamp", "duration", "text", "empty"]
MAX_MAGNITUDE = 1e30  # exceeds any reading or timestamp, and cannot overflow float64 arithmetic
EMPTY = math.nan
INVALID = math.inf
"""The value of a non-empty cell that is not a finite number."""

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+|\d{1,3}([., ']\d{3})+([.,]\d*)?)(e[-+]?\d+)?|[-+]?(nan|inf)", re.I)
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{mark} ']\d{{3}})+([^\d{mark}]\d*)?") for mark in ".,"}
_OTHER_MARK = {".": ",", ",": "."}
_DURATION = re.compile(r"([-+]?[\d.,' ]*\d(?:e[-+]?\d+)?) ?([^\W\d]+)\.?", re.I)
_TIMESTAMP = re.compile(
    r"(?:(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)[T _]+|\d\d?[-/. ]\w{1,9}[-/. ]\d{2,4},? +)?"
    r"(?:(?P<hour>\d\d?):)?(?P<minute>\d\d?):(?P<second>\d\d?)(?:[.,](?P<fraction>\d+)|:(?P<millis>\d{1,3}))?"
    r" ?(?P<meridiem>[AP]M)? ?(?:Z|UTC|(?P<zone>[-+]\d\d(?::?\d\d)?))?",
    re.I,
)


def normalise_cell(cell: str) -> str:
    cell = cell.strip().strip('"').strip()
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-").strip("\u200b\ufeff ")
    # Strip one bracket, which delimits a printed list. A pair denotes a negative number, which must not parse.
    return cell if cell.startswith("(") and cell.endswith(")") else cell.lstrip("([{").rstrip(")]}")


def classify_cell(cell: str) -> CellKind:
    if not (cell := normalise_cell(cell)):
        return "empty"
    if _NUMBER.fullmatch(cell):
        return "number"
    return "timestamp" if _TIMESTAMP.fullmatch(cell) else "duration" if _split_duration(cell) else "text"


def infer_decimal_marks(numbers: Iterable[str]) -> str:
    """Return the marks that are unambiguously decimal in `numbers`. Any other mark is a thousands separator."""
    votes = {".": 0, ",": 0}
    for number in map(normalise_cell, numbers):
        for mark in votes:
            votes[mark] += mark in number and not _GROUPED[mark].fullmatch(number)
    return "".join(mark for mark, count in votes.items() if count > max(votes.values()) / 100)


def parse_numbers(cells: Sequence[str], decimal_marks: str) -> Float64Array:
    # If the point is a thousands separator, make its cell fail here so that it takes the slow path.
    normalised_cells = (
        cells if "." in decimal_marks else "\n".join(cells).replace(".", "?").replace(",", ".").split("\n")
    )
    try:
        values = np.fromiter(map(float, normalised_cells), np.float64, len(cells))
    except ValueError:
        return np.array([_parse_number(cell, _OTHER_MARK.get(decimal_marks)) for cell in cells], np.float64)
    return np.where(np.abs(values) < MAX_MAGNITUDE, values, INVALID)


def _parse_number(cell: str, grouping_mark: str | None) -> float:
    if not (cell := normalise_cell(cell)):
        return EMPTY
    if grouping_mark and _GROUPED[grouping_mark].fullmatch(cell):
        cell = re.sub(f"[{grouping_mark} ']", "", cell)
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return INVALID
    return value if abs(value) < MAX_MAGNITUDE else INVALID


def parse_durations(cells: Sequence[str], decimal_marks: str) -> Float64Array:
    """Convert cells such as `0.04 s` or `40ms` to seconds."""
    terms = [_split_duration(normalise_cell(cell)) or ("invalid", 1.0) for cell in cells]
    return parse_numbers([number for number, _ in terms], decimal_marks) * [scale for _, scale in terms]


def _split_duration(cell: str) -> tuple[str, float] | None:
    """Return the number and the seconds per unit, if `cell` is a number followed by a time unit."""
    unit = parse_unit(match[2]) if (match := _DURATION.fullmatch(cell)) else None
    return (match[1], unit.scale / SECONDS.scale) if match and unit and unit.dimension == "time" else None


def parse_timestamps(cells: Sequence[str]) -> Float64Array:
    """Return Unix seconds for year-first dates. Other dates are ambiguous, and give seconds since midnight."""
    return np.fromiter(map(_parse_timestamp, cells), np.float64, len(cells))


def _parse_timestamp(cell: str) -> float:
    with suppress(ValueError):
        if cell[4:5] == "-" and cell[16:17] == ":" and cell[19:20] != ":" and cell[-1] not in "Mm":
            return _to_unix_s(datetime.fromisoformat(cell))  # ten times faster than the regular expression
    if not (match := _TIMESTAMP.fullmatch(normalise_cell(cell))):
        return INVALID
    hour = int(match["hour"] or 0)
    if match["meridiem"]:
        hour = hour % 12 + 12 * (match["meridiem"].upper() == "PM")
    fraction = int(match["millis"]) / 1000 if match["millis"] else float(f"0.{match['fraction'] or 0}")
    seconds = hour * 3600 + int(match["minute"]) * 60 + int(match["second"]) + fraction
    if not match["year"]:
        return seconds
    midnight = f"{match['year']}-{match['month']:0>2}-{match['day']:0>2}T00:00{match['zone'] or ''}"
    try:
        return _to_unix_s(datetime.fromisoformat(midnight)) + seconds
    except ValueError:
        return INVALID


def _to_unix_s(timestamp: datetime) -> float:
    return (timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)).timestamp()
