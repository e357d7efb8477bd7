"""Detects the delimiter, the decimal mark and the header of a delimited table."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Self

from browline.errors import InputError
from browline.logs.cells import CellKind, classify_cell, infer_decimal_marks, normalise_cell
from browline.logs.delimiters import SPLITTERS, Splitter, list_delimiters
from browline.logs.labelled import extract_values
from browline.logs.names import parse_column_name
from browline.logs.text import MAX_COLUMNS
from browline.logs.units import parse_unit

_MAX_HEADER_LINES = 40
_COMMENT = re.compile(r'[\s"]*(#(?![A-Z/0]+[!?]|N/A)|//|%|(?i:total|sum|average|mean)\b)')  # #N/A is a cell's error
# Aligned columns mix spaces and tabs, so whitespace is split by `str.split`.
_SPLITTERS: list[Splitter] = [*(split for delimiter, split in SPLITTERS.items() if delimiter != " "), str.split]


class DelimitedLayout:
    def __init__(self, source: str, split: Splitter, lines: Sequence[str], rows: dict[int, list[str]]) -> None:
        self._split = split
        self.start, self.row_count = min(rows), len(rows)
        self._width = len(rows[self.start])
        header_lines = [line for line in lines[: self.start] if _is_header_candidate(line, split)][-_MAX_HEADER_LINES:]
        self.names = _find_header_names(header_lines, split, self._width)
        """The header's column names, if any is an IMU column. Their count may differ from the row width."""
        self._filled_width, filled_row_count = Counter(
            len(_trim_empty_cells(row)) for row in rows.values()
        ).most_common(1)[0]
        last_cells = [row[self._filled_width - 1] for row in rows.values()]
        self._has_numeric_last_column = filled_row_count >= 0.9 * len(rows) and _classify_column(last_cells) == "number"
        self._named_width = max(self._filled_width, len(self.names or ()))
        by_column = list(zip(*filter(self._is_complete, rows.values()), strict=True))
        self.kinds = [_classify_column(cells) for cells in by_column]
        numeric_columns = [cells for cells, kind in zip(by_column, self.kinds, strict=True) if kind == "number"]
        self.decimal_marks = find_decimal_marks(source, numeric_columns, comma_separated=split is SPLITTERS[","])

    @classmethod
    def detect(cls, source: str, lines: Sequence[str], *, ignore_labels: bool = False) -> Self | None:
        """With `ignore_labels`, the numbers in lines without a delimiter are also used as cells."""
        splitters = [SPLITTERS[delimiter] for delimiter in list_delimiters(lines)]
        options = [(split, *_find_rows(split, lines)) for split in [*splitters, str.split]]
        # Spaces also occur inside cells, so they are the delimiter only if no other character qualifies.
        max_row_count = max(len(rows) for _, rows, _ in options)
        unambiguous_options = [option for option in options[:-1] if option[2] >= 3 * max_row_count * 0.8]
        split, rows, value_count = max(unambiguous_options or options, key=lambda option: option[2])
        if ignore_labels and value_count < 3 * max(len(rows), 1):
            split, rows = extract_values, _find_rows(extract_values, lines)[0]
        return cls(source, split, lines, rows) if rows else None

    def parse_row(self, line: str) -> list[str] | None:
        """Return the cells of `line`: [] if it is blank or a comment, and None if it is not a valid row."""
        cells = self._split(line)
        if not line[:1].isdigit() and (_COMMENT.match(line) or not _trim_empty_cells(cells)):
            return []
        if len(cells) != self._width:
            cells = _trim_empty_cells(cells)
            return cells + [""] * (self._width - len(cells)) if len(cells) == self._filled_width else None
        return cells if self._is_complete(cells) else None

    def has_all_columns(self, line: str) -> bool:
        return len(self._split(line)) >= self._filled_width

    def _is_complete(self, cells: list[str]) -> bool:
        """Detect a truncated or spliced line that a spreadsheet has padded: its last number is in another column."""
        if not self._has_numeric_last_column:
            return True
        has_extra_number = (
            self._named_width < self._width
            and cells[self._named_width]
            and classify_cell(cells[self._named_width]) == "number"
        )
        return bool(cells[self._filled_width - 1].strip()) and not has_extra_number


def _find_rows(split: Splitter, lines: Sequence[str]) -> tuple[dict[int, list[str]], int]:
    """Return the mostly numeric lines of the most common width by line index, and their total value count."""
    cells_by_line = {index: split(line) for index, line in enumerate(lines) if not _COMMENT.match(line)}
    value_counts = {index: _count_values(cells) for index, cells in cells_by_line.items() if len(cells) <= MAX_COLUMNS}
    by_width: Counter[int] = Counter()
    for index, count in value_counts.items():
        by_width[len(cells_by_line[index])] += count if count > 1 else 0
    if not +by_width:
        return {}, 0
    width, total = by_width.most_common(1)[0]
    counts = {index: count for index, count in value_counts.items() if len(cells_by_line[index]) == width}
    min_value_count = max(2, max(counts.values()) / 2)
    return {index: cells_by_line[index] for index, count in counts.items() if count >= min_value_count}, total


def _count_values(cells: Sequence[str]) -> int:
    return sum(classify_cell(cell) in ("number", "timestamp") for cell in cells)


def _trim_empty_cells(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not normalise_cell(cells[end - 1]):
        end -= 1
    return cells[:end]


def _is_header_candidate(line: str, split: Splitter) -> bool:
    """Return whether `line` has letters, and is neither a damaged row nor a line of labelled values."""
    value_count = max(len(re.findall(r"[a-zA-Z]\"? ?[:=]\s*-?\d", line)), _count_values(split(line)))
    return value_count < 3 and len(split(line)) <= MAX_COLUMNS and bool(re.search(r"[^\W\d]", line))


def _classify_column(cells: Sequence[str]) -> CellKind:
    kinds = Counter(kind for kind in map(classify_cell, cells) if kind != "empty")
    return kinds.most_common(1)[0][0] if kinds else "empty"


def find_decimal_marks(source: str, columns: Sequence[Sequence[str]], *, comma_separated: bool) -> str:
    if decimal_marks := infer_decimal_marks(cell for cells in columns for cell in cells):
        return decimal_marks
    # Every mark precedes exactly three digits. With three decimals every cell has a mark; counts under 1000 have none.
    cells = [normalise_cell(cell) for column in columns for cell in column]
    marked_cells = [cell for cell in cells if "," in cell or ("." in cell and not comma_separated)]
    if marked_cells and any(re.fullmatch(r"-?\d\d+", cell) for cell in cells):
        raise InputError(
            f"{source}: {marked_cells[0]} is ambiguous: its mark may be a decimal mark or a thousands separator. "
            "Save the file again without thousands separators, or with four decimals."
        )
    return ".," if marked_cells else "."


def _fill_empty_cell(previous: str, cell: str) -> str:
    return cell or previous


def _find_header_names(lines: Sequence[str], split: Splitter, width: int) -> list[str] | None:
    """Return the best-scoring header: a line alone, under a row of group names, or above a row of units."""
    candidates = []
    for splitter in dict.fromkeys([split, *_SPLITTERS]):
        rows = [_split_header_line(line, splitter) for line in lines]
        for index, names in reversed(list(enumerate(rows))):
            if not 3 <= len(names) <= 2 * width + 10:
                continue
            previous_row = rows[index - 1] if index else [""]
            groups = list(itertools.accumulate(previous_row, _fill_empty_cell))
            grouped = [
                f"{groups[min(column_index, len(groups) - 1)]} {name}" for column_index, name in enumerate(names)
            ]
            for candidate in (names, grouped) if len(groups) > 1 else (names,):
                candidates.append(candidate)
                candidates += [_append_units(candidate, unit_row) for unit_row in rows[index + 1 : index + 4]]
    scored_candidates = [_trim_empty_cells(names) for names in candidates if _score_header(names)]
    return max(scored_candidates, key=lambda names: (len(names) <= width, _score_header(names)), default=None)


def _split_header_line(line: str, split: Splitter) -> list[str]:
    line = re.sub(r"^\s*(#+|//|%)\s*", "", line)
    if split is str.split:
        return re.findall(r"[^\s(\[]+(?:\s*[(\[][^)\]]{0,40}[)\]]+)?", line)
    return [cell.strip().strip('"').strip() for cell in split(line)]


def _append_units(names: list[str], unit_row: list[str]) -> list[str]:
    units = itertools.chain(unit_row, itertools.repeat(""))
    return [f"{name} ({unit})" if unit and parse_unit(unit) else name for name, unit in zip(names, units, strict=False)]


def _score_header(names: Sequence[str]) -> int:
    weights = {"accel": 2, "gyro": 2, "gravity": 2, "time": 2, "unnamed": 1}
    columns = [parse_column_name(name) for name in names]
    if len(names) < 3 or not any(column.axis is not None for column in columns):
        return 0
    return sum(weights[column.quantity] + bool(column.unit) for column in columns if column.quantity in weights)
