"""Parses lines in which each number follows its label, as sketches print them. A sample may span several lines.

AcX = 5592 | AcY = -11256        Rotation X: -0.06, Y: -0.02, Z: 0.03 rad/s        {"accel": [0.1, 0.2, 9.8]}
"""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Self

from browline.logs.cells import CellKind, classify_cell
from browline.logs.names import AXES, parse_column_name, parse_vector_quantity
from browline.logs.text import MAX_COLUMNS
from browline.logs.units import parse_unit

_VALUE = re.compile(
    r"(?<![\w^.])(?<!\^-)((?:\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d:\d\d(?:\.\d+)?(?:Z|[-+]\d\d:?\d\d)?"
    r"|[-+−]?(?:\d+(?:\.\d*)?(?:[eE][-+]?\d+)?|(?i:nan|inf|ovf)\b))"
)
_LEADING_WORD = re.compile(r"\s*([^\s,;|\"'\]}:=]+)(?=$|[,;|\"'\]}]|\s(?!\s*[:=]))")
_SEPARATORS = " \t,;|:=>{}\"'[("
ColumnNames = tuple[str, ...]


def extract_values(line: str) -> list[str]:
    return _VALUE.findall(line)


class LabelledLayout:
    """Assembles lines into rows. A sample with a missing or out-of-order line is discarded."""

    def __init__(self, names: ColumnNames, kinds: Sequence[CellKind]) -> None:
        self.names, self.kinds = list(names), list(kinds)
        self.decimal_marks = "."
        self._expected_names = names
        self._scanner = _Scanner()
        self._pending_cells: list[str] = []

    @classmethod
    def detect(cls, lines: Sequence[str]) -> tuple[Self, int] | None:
        """Return the layout of `lines` and the number of lines it matches, or None if no label is an IMU column."""
        scanner = _Scanner()
        scanned_lines = [scanner.scan_line(line) if line.strip() else None for line in lines]
        # Blank lines separate samples, unless they also separate the lines of one sample.
        options = [_find_most_common_record(scanned_lines, ends_at_blank) for ends_at_blank in (True, False)]
        names, cells, line_count = max(options, key=lambda option: len(option[0]))
        if sum(parse_column_name(name).quantity in ("accel", "gyro", "unnamed") for name in names) < len(AXES):
            return None
        return cls(
            names, ["timestamp" if classify_cell(cell) == "timestamp" else "number" for cell in cells]
        ), line_count

    def parse_row(self, line: str) -> list[str] | None:
        """Return the cells of the sample that `line` completes: [] if it is incomplete, None if `line` is damaged."""
        names, cells = self._scanner.scan_line(line)
        if not names:
            return None if len(extract_values(line)) >= len(self._expected_names) else []
        pending_count = len(self._pending_cells)
        if names != self._expected_names[pending_count : pending_count + len(names)]:
            self._pending_cells = cells if names == self._expected_names[: len(names)] else []
            return None
        self._pending_cells += cells
        if len(self._pending_cells) < len(self._expected_names):
            return []
        row, self._pending_cells = self._pending_cells, []
        return row


class _Scanner:
    def __init__(self) -> None:
        self._heading = ""

    def scan_line(self, line: str) -> tuple[ColumnNames, list[str]]:
        """Return the column names and cells of the IMU and time values in `line`."""
        if len(parts := _VALUE.split(line)) > 2 * MAX_COLUMNS:
            return (), []
        names, value_indexes, self._heading = _name_values(tuple(parts[::2]), self._heading)
        return names, [parts[2 * index + 1] for index in value_indexes]


def _find_most_common_record(
    scanned_lines: Sequence[tuple[ColumnNames, list[str]] | None], ends_at_blank: bool
) -> tuple[ColumnNames, list[str], int]:
    line_counts: Counter[ColumnNames] = Counter()
    cells_by_names: dict[ColumnNames, list[str]] = {(): []}
    record: list[tuple[ColumnNames, list[str]]] = []
    for index, line in enumerate([*scanned_lines, None]):
        names = tuple(name for line_names, _ in record for name in line_names)
        if (set(line[0]) & set(names)) if line else (ends_at_blank or index == len(scanned_lines)):
            line_counts[names] += len(record)
            cells_by_names[names] = [cell for _, cells in record for cell in cells]
            record = []
        if line and line[0]:
            record.append(line)
    names = max(line_counts, key=lambda names: (line_counts[names], len(names)))
    return names, cells_by_names[names], line_counts[names]


@functools.lru_cache(maxsize=256)
def _name_values(texts: tuple[str, ...], heading: str) -> tuple[ColumnNames, tuple[int, ...], str]:
    """Return the names and indexes of a line's IMU and time values, and the heading for a later bare x, y or z.

    `texts` are the strings between the values. They repeat from line to line, so the result is cached.
    """
    units, labels = [], [texts[0].strip(_SEPARATORS)]
    for text in texts[1:]:
        word = _LEADING_WORD.match(text)
        unit = word[1] if word and parse_unit(word[1]) else ""
        remainder = text[word.end() :] if word and unit else text
        if remainder[:1] not in _SEPARATORS + "])" or (not text and len(labels) < len(texts) - 1):
            return (), (), heading  # serial noise corrupted a number
        units.append(unit)
        labels.append(remainder.lstrip("])" + _SEPARATORS).rstrip(_SEPARATORS))
    starts = [index for index in range(len(units)) if labels[index] or not index]
    names: list[str] = []
    for start, end in zip(starts, [*starts[1:], len(units)], strict=False):
        group, heading = _name_group(labels[start], end - start, heading)
        names += group
    if not units and labels[0]:
        heading = labels[0]

    columns = [parse_column_name(name) for name in names]
    # A unit that is printed once, after z, also applies to x and y.
    units_by_stem = {column.stem: unit for column, unit in zip(columns, units, strict=True) if unit}
    value_indexes = tuple(index for index, column in enumerate(columns) if column.quantity not in ("other", "counter"))
    return (
        tuple(f"{names[index]} {units_by_stem.get(columns[index].stem, '')}".strip() for index in value_indexes),
        value_indexes,
        heading,
    )


def _name_group(label: str, count: int, heading: str) -> tuple[list[str], str]:
    """Return names for the `count` values that follow `label`, and the updated heading."""
    if count == 1:
        unprefixed = re.split(r"[:\]>] ", label)[-1]  # [INFO] imu: ax
        label = unprefixed if parse_column_name(unprefixed).quantity in ("accel", "gyro") else label
        column = parse_column_name(label)
        if column.quantity == "unnamed":
            return [f"{heading} {label}"], heading
        if column.axis is not None:
            heading = f"{column.stem} ({column.unit.name})" if column.unit else column.stem
        return [label], heading
    label = re.sub(r"(?i)[(\[]?\bx\W{0,2}y\W{0,2}z\b[)\]]?", "", label)
    vectors = [label] if count == len(AXES) else re.split(r"\s*[/+&]\s*", label)  # a/g, a/g/m
    if count != len(vectors) * len(AXES) or not all(
        parse_vector_quantity(vector) not in (None, "unnamed") for vector in vectors
    ):
        return [""] * count, heading
    return [f"{axis} {vector}" for vector in vectors for axis in AXES], heading
