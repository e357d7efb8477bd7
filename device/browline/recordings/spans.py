"""Parses labelled time spans: rows of `start_s,end_s,label`, in seconds from the first sample."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from browline.errors import InputError
from browline.labels import make_label_key
from browline.logs import cells
from browline.logs.delimited import find_decimal_marks
from browline.logs.delimiters import TableHeader, find_delimiter, find_header, split_text_cells

_IN_SECONDS = r"(time)?(in)?(s|sec|secs|seconds)?"
COLUMN_PATTERNS = (f"(start|begin|from){_IN_SECONDS}", f"(end|stop|to){_IN_SECONDS}", "label|activity|class")
# Empty, a comment (which a spreadsheet's #VALUE! is not), a Markdown fence, or the units under the header.
IGNORED_LINE = re.compile(r"|#(?![A-Z/0]+[!?]|N/A).*|```\w*|([(\[]?s[)\]]?) \1( \W*)?")
END_KEYWORD = "end"
MAX_GESTURE_S = 4.0
MIN_GESTURE_SPANS = 3
FORMAT_HINT = "Write it as a header line start_s,end_s,label and then rows such as 0,12.5,walking."


class Span(NamedTuple):
    start_s: float
    end_s: float
    label: str


def parse_labels(lines: Sequence[str], path: Path) -> list[Span]:
    """Return the spans in time order. Adjacent or overlapping rows of one activity are merged.

    The rows of a gesture stay separate, and may overlap other rows, since a gesture can be made during an activity.
    """
    delimiter, first_row_index, column_indexes = _find_layout(lines, path)
    header = split_text_cells(lines[first_row_index - 1], delimiter) if first_row_index else None
    rows = []
    for line_number, line in enumerate(lines[first_row_index:], first_row_index + 1):
        row = split_text_cells(line, delimiter)
        if IGNORED_LINE.fullmatch(" ".join(row).strip()) or row == header:
            continue
        if any(row[len(header or COLUMN_PATTERNS) :]):
            raise InputError(f"{path}, line {line_number}, has too many cells. Quote one that has a comma.")
        rows.append((line_number, [row[index] if index < len(row) else "" for index in column_indexes]))
    decimal_marks = find_decimal_marks(str(path), [row[:2] for _, row in rows], comma_separated=delimiter == ",")
    parsed = sorted(_parse_span(row, decimal_marks, f"{path}, line {line_number}") for line_number, row in rows)
    spans_by_key = {key: _merge_spans(spans) for key, spans in _group_by_label(parsed).items()}
    gesture_keys = {key for key, spans in spans_by_key.items() if are_gesture_spans(spans)}
    gestures = [span for span in parsed if make_label_key(span.label) in gesture_keys]
    activities = sorted(span for key, spans in spans_by_key.items() if key not in gesture_keys for span in spans)
    for previous, span in pairwise(activities):
        if span.start_s < previous.end_s:
            raise InputError(
                f"{path}: {previous.label!r} and {span.label!r} overlap at {span.start_s:g} s. Shorten one."
            )
    return sorted([*activities, *dict.fromkeys(gestures)])


def are_gesture_spans(spans: Sequence[Span]) -> bool:
    """Return whether `spans`, which have one label, are repetitions of a brief movement."""
    return len(spans) >= MIN_GESTURE_SPANS and median(span.end_s - span.start_s for span in spans) <= MAX_GESTURE_S


def find_gesture_labels(spans: Iterable[Span]) -> list[str]:
    return [group[0].label for group in _group_by_label(spans).values() if are_gesture_spans(group)]


def _group_by_label(spans: Iterable[Span]) -> dict[str, list[Span]]:
    spans_by_key: dict[str, list[Span]] = {}
    for span in spans:
        spans_by_key.setdefault(make_label_key(span.label), []).append(span)
    return spans_by_key


def _merge_spans(spans: Sequence[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in spans:
        if merged and span.start_s <= merged[-1].end_s:
            merged[-1] = merged[-1]._replace(end_s=max(span.end_s, merged[-1].end_s))
        else:
            merged.append(span)
    return merged


def _find_layout(lines: Sequence[str], path: Path) -> TableHeader:
    first_line = next(filter(str.strip, lines), "")
    if delimiter := find_delimiter([first_line], _is_span_row):
        return TableHeader(delimiter, 0, [0, 1, 2])  # no header, as Audacity saves labels
    if header := find_header(lines, COLUMN_PATTERNS):
        return header
    raise InputError(
        f"{path} holds neither a header for start, end and label nor rows of just those three. {FORMAT_HINT}"
    )


def _is_span_row(row: list[str]) -> bool:
    times = [cell for cell in row[:2] if cell.casefold() != END_KEYWORD]
    return len(row) == 3 and {*map(cells.classify_cell, times)} == {"number"} and bool(row[2])


def _parse_span(row: list[str], decimal_marks: str, location: str) -> Span:
    start_s = _parse_seconds(row[0], decimal_marks, location)
    end_s = math.inf if row[1].casefold() == END_KEYWORD else _parse_seconds(row[1], decimal_marks, location)
    if not row[2]:
        raise InputError(f"{location}, has no label. Name the activity, write unknown, or delete the row.")
    if end_s <= start_s:
        raise InputError(f"{location}, ends at {end_s:g} s, which is not after its start at {start_s:g} s. Correct it.")
    return Span(start_s, end_s, row[2])


def _parse_seconds(cell: str, decimal_marks: str, location: str) -> float:
    cell = re.sub(r"(?<=\d) ?s$", "", cell)
    is_clock_time = re.fullmatch(r"(\d\d?:){1,2}\d\d([.,]\d+)?", cell)
    seconds = float(
        (cells.parse_timestamps([cell]) if is_clock_time else cells.parse_numbers([cell], decimal_marks))[0]
    )
    if not math.isfinite(seconds):
        raise InputError(f"{location}: {cell!r} is not a number of seconds. {FORMAT_HINT}")
    return seconds
