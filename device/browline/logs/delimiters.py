"""Detects the delimiter of a text table and splits its lines. Used for logs, label files and subjects.csv."""

import csv
import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from browline.logs.cells import normalise_cell

Splitter: TypeAlias = Callable[[str], list[str]]
MAX_LINES_BEFORE_HEADER = 50


def _split_line(delimiter: str, line: str) -> list[str]:
    if '"' not in line and delimiter != " ":
        return line.split(delimiter)
    if line.count('"') == 2 and line[0] == line[-1] == '"':  # a spreadsheet quoted the entire line as one cell
        return _split_line(delimiter, line[1:-1])
    return next(csv.reader([line.strip(" ").replace("\r", "")], delimiter=delimiter, skipinitialspace=True), [])


SPLITTERS: dict[str, Splitter] = {delimiter: functools.partial(_split_line, delimiter) for delimiter in "\t;,| "}
"""Line splitters by delimiter, in order of preference. All support CSV quoting."""


class TableHeader(NamedTuple):
    delimiter: str
    first_row_index: int
    """0 if the table has no header line."""
    column_indexes: list[int]


def list_delimiters(lines: Sequence[str]) -> list[str]:
    """Return the delimiters that occur in `lines`, except the space, which also occurs inside cells."""
    return [delimiter for delimiter in SPLITTERS if delimiter != " " and any(delimiter in line for line in lines)]


def split_text_cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip().strip("\u200b\ufeff") for cell in SPLITTERS[delimiter](line)]


def find_header(lines: Sequence[str], column_patterns: Sequence[str]) -> TableHeader | None:
    """Find the first line in which each pattern matches exactly one cell, ignoring case and punctuation."""
    for line_index, line in enumerate(lines[:MAX_LINES_BEFORE_HEADER]):
        for delimiter, split in SPLITTERS.items():
            names = [re.sub(r"[\W_]", "", normalise_cell(cell).casefold()) for cell in split(line)]
            matches = [
                [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]
                for pattern in column_patterns
            ]
            if all(len(indexes) == 1 for indexes in matches):
                return TableHeader(delimiter, line_index + 1, [indexes[0] for indexes in matches])
    return None


def find_delimiter(lines: Sequence[str], is_row: Callable[[list[str]], bool]) -> str | None:
    """Return the delimiter under which most `lines` satisfy `is_row`, or None if no line does."""
    row_counts = {
        delimiter: sum(is_row(split_text_cells(line, delimiter)) for line in lines) for delimiter in SPLITTERS
    }
    return max(row_counts, key=row_counts.__getitem__) if any(row_counts.values()) else None
