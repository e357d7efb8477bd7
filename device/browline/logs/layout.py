"""Detects from the first lines of a log how lines map to columns, and the column names."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from browline.errors import InputError
from browline.logs import cells
from browline.logs.delimited import DelimitedLayout
from browline.logs.hints import COLUMNS_EXAMPLE, LogHints
from browline.logs.labelled import LabelledLayout
from browline.logs.names import Column, parse_column_name
from browline.logs.units import DATE_AND_TIME, DURATION
from browline.samples import Float64Array


@dataclass(frozen=True)
class LogLayout:
    parser: DelimitedLayout | LabelledLayout
    columns: dict[int, Column]
    """The columns to read, by cell index. Their names are empty if there is no header."""
    start: int = 0
    """The index of the first line that may contain a sample."""

    @classmethod
    def detect(cls, source: str, lines: Sequence[str], hints: LogHints) -> Self | None:
        labelled = LabelledLayout.detect(lines)
        table = DelimitedLayout.detect(source, lines, ignore_labels=bool(hints.column_names))
        if labelled and not (table and (table.names or table.row_count > 2 * labelled[1])):
            return cls(labelled[0], select_columns(labelled[0].names, labelled[0].kinds))
        if table is None:
            return None
        return cls(
            table, select_columns(name_columns(source, table.names, table.kinds, hints), table.kinds), table.start
        )

    def is_header_line(self, index: int, line: str) -> bool:
        """Return whether `line` precedes the first row and has a cell for each column, as name and unit rows do."""
        return index < self.start and isinstance(self.parser, DelimitedLayout) and self.parser.has_all_columns(line)

    def parse_values(self, rows: Sequence[Sequence[str]]) -> Float64Array:
        """Return an array of shape [rows, columns]; see `cells.EMPTY` and `cells.INVALID`."""
        values = np.empty((len(rows), len(self.columns)))
        for column_index, cell_index in enumerate(self.columns):
            column, kind = [row[cell_index] for row in rows], self.parser.kinds[cell_index]
            parse = (
                cells.parse_durations
                if kind == "duration" and self.columns[cell_index].unit == DURATION
                else cells.parse_numbers
            )
            values[:, column_index] = (
                cells.parse_timestamps(column) if kind == "timestamp" else parse(column, self.parser.decimal_marks)
            )
        return values


def select_columns(names: Sequence[str] | None, kinds: Sequence[cells.CellKind]) -> dict[int, Column]:
    """Return the sensor, clock and counter columns by cell index. `find_clock` reports a clock of unreadable text."""
    columns = {}
    for index, (name, kind) in enumerate(zip(names or [""] * len(kinds), kinds, strict=False)):
        column = parse_column_name(name)
        if kind == "timestamp" and name != "_":
            columns[index] = Column(name or "the time of day", "time", None, DATE_AND_TIME)
        elif kind == "duration" and (column.quantity == "time" if names else index == 0):
            columns[index] = Column(name or "column 1", "time", None, DURATION)
        elif names is None:
            columns |= {index: Column("")} if kind == "number" else {}
        elif column.quantity != "other" and (
            kind == "number" or column.axis is not None or (kind, column.quantity) == ("text", "time")
        ):
            columns[index] = column
    return columns


def name_columns(
    source: str, header: list[str] | None, kinds: Sequence[cells.CellKind], hints: LogHints
) -> list[str] | None:
    """Return the column names from `header`, or from --columns if it is set."""
    hinted_names, numeric_indexes = (
        hints.column_names,
        [index for index, kind in enumerate(kinds) if kind in ("number", "timestamp")],
    )
    is_header_aligned = header is not None and max(numeric_indexes, default=0) < len(header) <= len(kinds)
    if not hinted_names:
        if header and not is_header_aligned:
            raise InputError(
                f"{source}: the header names {len(header)} columns, "
                f"but the rows have {max(numeric_indexes, default=0) + 1}. "
                f"Correct the header, or name the columns: {COLUMNS_EXAMPLE}."
            )
        return header
    if sum(parse_column_name(name).quantity in ("accel", "gyro", "unnamed") for name in hinted_names) < 3:
        raise InputError(
            f"--columns {','.join(hinted_names)} names no accelerometer. Write it as in {COLUMNS_EXAMPLE}."
        )
    if len(hinted_names) > len(kinds):
        raise InputError(
            f"{source} has {len(kinds)} columns, but --columns names {len(hinted_names)}. Name one for each."
        )
    header_columns = [parse_column_name(name) for name in header] if header and is_header_aligned else []
    selected_names = {name.lower() for name in hinted_names}
    if len(hinted_names) < len(header_columns) and selected_names <= {
        column.name.lower() for column in header_columns
    }:  # a subset of the header
        return [
            column.name if column.name.lower() in selected_names or column.axis is None else ""
            for column in header_columns
        ]
    if len(hinted_names) == len(numeric_indexes):  # --columns omits the text columns
        hinted_names = [
            hinted_names[numeric_indexes.index(index)] if index in numeric_indexes else ""
            for index in range(len(kinds))
        ]
    hinted_names += [""] * (len(kinds) - len(hinted_names))
    units = [column.unit for column in header_columns] + [None] * (len(kinds) - len(header_columns))
    return [
        f"{name} ({unit.name})" if unit and name.strip("_-") else name
        for name, unit in zip(hinted_names, units, strict=True)
    ]
