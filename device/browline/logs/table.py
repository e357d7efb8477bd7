"""Parses the lines of a text log into a numeric table, in chunks so that the text is never fully in memory."""

import array
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from browline.decoding import ENCODING_PROBLEM, EncodingError
from browline.errors import InputError
from browline.logs import cells
from browline.logs.delimited import DelimitedLayout
from browline.logs.hints import LogHints
from browline.logs.labelled import extract_values
from browline.logs.layout import LogLayout
from browline.logs.names import Column
from browline.logs.units import DATE_AND_TIME, SECONDS
from browline.samples import SECOND_NS, Float64Array, Int64Array
from browline.text_files import read_lines

PROBE_LINES = 300
"""The number of initial lines from which the layout is detected."""
_CHUNK_LINES = 500
_MONITOR_TIMESTAMP = re.compile(r"\"?(\d\d:\d\d:\d\d[.,:]\d{3}) ?-> ?")
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
_MONITOR_COLUMN = Column("the serial monitor's timestamp", "time", None, DATE_AND_TIME)


@dataclass
class LogTable:
    source: str
    columns: list[Column]
    values: Float64Array
    """Shape [rows, columns]; see `cells.EMPTY` and `cells.INVALID`."""
    line_numbers: Int64Array
    errors_by_line: dict[int, str] = field(default_factory=dict)
    """The reason why each damaged line was skipped, by line number."""
    rate_hz: float | None = None
    """The sample rate, if the file states it."""
    is_binary: bool = False
    """True if the rows are binary records, whose protocol defines the columns and units."""

    @property
    def row_term(self) -> str:
        return "record" if self.is_binary else "line"

    def format_location(self, line_number: int) -> str:
        return f"{self.source}, {self.row_term} {line_number}"


def read_table(source: str, lines: Iterator[str], hints: LogHints) -> LogTable:
    undecodable: dict[int, str] = {}
    lines = _blank_undecodable(lines, undecodable)
    probe_lines = list(itertools.islice(lines, PROBE_LINES))
    lines, timestamps = itertools.chain(probe_lines, lines), list[str]()
    if 2 * sum(bool(_MONITOR_TIMESTAMP.match(line)) for line in probe_lines) > sum(
        bool(line.strip()) for line in probe_lines
    ):
        probe_lines, lines = (
            list(_strip_monitor_timestamps(iter(probe_lines), [])),
            _strip_monitor_timestamps(lines, timestamps),
        )
    layout = LogLayout.detect(source, probe_lines, hints)
    for line_number, line in undecodable.items():
        if layout is None or layout.is_header_line(line_number - 1, line):
            raise EncodingError(source, line_number)
    if layout is None or not layout.columns:
        cause = (
            f"no rows of numbers in its first {PROBE_LINES} lines" if any(map(str.strip, probe_lines)) else "no content"
        )
        raise InputError(f"{source} has {cause}. An IMU log is text or CSV with a sample on each line.")
    table = read_rows(source, lines, layout)
    table.errors_by_line |= dict.fromkeys(undecodable, ENCODING_PROBLEM)
    _merge_split_timestamps(table)
    if timestamps:
        table.columns.append(_MONITOR_COLUMN)
        table.values = np.column_stack([table.values, cells.parse_timestamps(timestamps)[table.line_numbers - 1]])
    return table


def _blank_undecodable(lines: Iterator[str], undecodable: dict[int, str]) -> Iterator[str]:
    """Move each line that has an escaped byte into `undecodable`, under its line number."""
    for line_number, line in enumerate(lines, 1):
        if line.isascii() or not _ESCAPED_BYTE.search(line):
            yield line
        else:
            undecodable[line_number] = line if line_number <= PROBE_LINES else ""
            yield ""


def _merge_split_timestamps(table: LogTable) -> None:
    """Merge a seconds column with the nanoseconds column that follows it, as in ROS messages."""
    for index, (seconds_column, next_column) in enumerate(itertools.pairwise(table.columns)):
        if seconds_column.unit == SECONDS and re.search(r"(?i)n(ano)?secs?$", next_column.name):
            table.values[:, index] += table.values[:, index + 1] / SECOND_NS
            table.columns[index + 1] = Column(next_column.name)


def _strip_monitor_timestamps(lines: Iterator[str], timestamps: list[str]) -> Iterator[str]:
    """Move the timestamp that the Arduino IDE prefixes to each line into `timestamps`."""
    for line in lines:
        match = _MONITOR_TIMESTAMP.match(line)
        timestamps.append(match[1] if match else "")
        yield line[match.end() :] if match else line


def read_rows(source: str, lines: Iterator[str], layout: LogLayout, *, strict: bool = False) -> LogTable:
    values, line_numbers, errors_by_line = array.array("d"), array.array("q"), {}  # arrays grow without a copy
    numbered_lines, parse_row = itertools.islice(enumerate(lines, 1), layout.start, None), layout.parser.parse_row
    while chunk := list(itertools.islice(numbered_lines, _CHUNK_LINES)):
        rows = []
        for line_number, line in chunk:
            if row := parse_row(line):
                rows.append(row)
                line_numbers.append(line_number)
            elif row is None and (strict or len(extract_values(line)) > 1):  # other lines are log messages
                errors_by_line[line_number] = f"{line.strip()[:60]!r} does not have the columns of the other lines"
        values.frombytes(layout.parse_values(rows).tobytes())
    matrix = np.asarray(values).reshape(len(line_numbers), len(layout.columns))
    return LogTable(source, list(layout.columns.values()), matrix, np.asarray(line_numbers), errors_by_line)


def read_numbers(path: Path) -> Float64Array:
    """Return an array [rows, columns] from a file of only finite numbers, after any title and header."""
    lines = list(read_lines(path))
    if (values := _parse_plain_csv(lines)) is not None:
        return values
    if (parser := DelimitedLayout.detect(str(path), lines[:PROBE_LINES])) is None:
        raise InputError(f"{path} has no rows of numbers. Restore the file, or remove it.")
    columns = {index: Column("") for index, kind in enumerate(parser.kinds) if kind != "empty"}
    # A line that starts with a number directly above the first complete row is a damaged row, not a title.
    start = parser.start
    while start and re.match(r"[-+\d.\s\"]*\d[\s\"]*[,;\t]\s*[-+\d\"]", lines[start - 1]):
        start -= 1
    table = read_rows(str(path), iter(lines), LogLayout(parser, columns, start), strict=True)
    for row, column in np.argwhere(~np.isfinite(table.values))[:1]:
        table.errors_by_line[int(table.line_numbers[row])] = (
            f"column {list(columns)[column] + 1} is not a finite number"
        )
    if table.errors_by_line:
        line = min(table.errors_by_line)
        raise InputError(f"{path}, line {line}: {table.errors_by_line[line]}. Correct that line, or remove the file.")
    return table.values


def _parse_plain_csv(lines: Sequence[str]) -> Float64Array | None:
    """Parse bare comma-separated numbers without layout detection, as data sets have thousands of such files."""
    if not lines or "," not in lines[0]:
        return None
    try:
        values: Float64Array = np.loadtxt(lines, delimiter=",", comments=None, ndmin=2)
    except ValueError:
        return None
    return values if (np.abs(values) < cells.MAX_MAGNITUDE).all() else None
