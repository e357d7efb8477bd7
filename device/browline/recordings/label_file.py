"""Reads and writes the editable file that stores the labels and subject of a recording, log or video."""

import csv
import io
import math
import re
from pathlib import Path
from typing import NamedTuple

from browline import atomic
from browline.errors import InputError
from browline.labels import escape_formula, normalise_label, unescape_formula
from browline.recordings.spans import END_KEYWORD, Span, parse_labels
from browline.text_files import read_lines

SUFFIX = ".labels.txt"
SUFFIXES = (SUFFIX, ".labels.csv")
MAX_BYTES = 1_000_000
_HELP_COMMENT = (
    "# One row for each labelled stretch in seconds from the start. What no row covers is left out of training."
)
# `subject: NAME` or a row `subject,NAME`, optionally quoted by a spreadsheet.
_SUBJECT = re.compile(r"""[\s,;]*("?)subject\s*(?:[:=]|"?[,;\t](?!.*label))(.*)""", re.IGNORECASE)


class Labels(NamedTuple):
    spans: list[Span]
    subject: str | None


def get_labels_path(recording: Path) -> Path:
    return recording.with_suffix(SUFFIX)


def is_label_file(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def find_label_files(path: Path) -> list[Path]:
    """Return those of `NAME.labels.txt` and `NAME.labels.csv` that exist beside the file or image directory `path`."""
    name = path.name if path.is_dir() else path.stem
    return [label_path for suffix in SUFFIXES if (label_path := path.parent / f"{name}{suffix}").is_file()]


def read_labels_beside(path: Path, recorded_subject: str | None = None) -> Labels | None:
    """Return the labels of the log, video or recording `path`, or None if it has no label file."""
    paths = find_label_files(path)
    if not (labels := [read_label_file(label_path, recorded_subject) for label_path in paths]):
        return None
    first, last = labels[0], labels[-1]
    if first.spans and last.spans and first.spans != last.spans:
        raise InputError(f"{paths[0]} and {paths[1].name} give {path.name} different labels. Remove one of the two.")
    return Labels(first.spans or last.spans, first.subject or last.subject)


def make_initial_labels(label: str | None, subject: str | None) -> Labels:
    """Return the labels of a new recording, in which `label` covers the entire duration."""
    return Labels([Span(0, math.inf, label)] if label else [], subject)


def write_label_file(recording: Path, label: str | None, subject: str | None) -> None:
    atomic.write_file(get_labels_path(recording), format_initial_labels(label, subject), private=True)


def format_initial_labels(label: str | None, subject: str | None) -> str:
    text = io.StringIO()
    rows = [[_HELP_COMMENT], [f"subject: {subject or ''}"], ["start_s", "end_s", "label"]]
    if label:
        rows.append(["0", END_KEYWORD, escape_formula(label)])
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def read_label_file(path: Path, recorded_subject: str | None = None) -> Labels:
    """If the file has no subject line, the subject is `recorded_subject`."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB. Merge its rows into longer spans.")
    lines, subjects = list(read_lines(path)), set()
    for index, line in enumerate(lines):
        if match := _SUBJECT.fullmatch(line):
            subjects.add(_parse_subject(match[2], is_quoted=bool(match[1])))
            lines[index] = ""
    if len(subjects) > 1:
        raise InputError(f"{path} names {len(subjects)} subjects, and a recording has one. Keep one such line.")
    subject = subjects.pop() if subjects else recorded_subject
    spans = parse_labels(lines, path)
    try:
        spans = [span._replace(label=normalise_label(unescape_formula(span.label))) for span in spans]
        return Labels(spans, normalise_label(subject) if subject else None)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _parse_subject(value: str, *, is_quoted: bool) -> str:
    """Return `value`, the text after `subject:`, without a spreadsheet's quotes and empty cells."""
    if is_quoted:
        value = re.sub(r'"(?:[,;|\t]|"")*$', "", value.rstrip().removeprefix('"'), count=1).replace('""', '"')
    return value.strip(",;|\t ")
