"""Reads the text files of a data set: the split files and subjects.csv."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from browline.datasets.clip import Clip
from browline.datasets.directories import ClipsByKey, make_clip_key
from browline.errors import InputError
from browline.logs.delimiters import MAX_LINES_BEFORE_HEADER, TableHeader, find_delimiter, find_header, split_text_cells
from browline.text_files import read_lines

log = logging.getLogger(__name__)

_MAX_WARNINGS = 20
# A path, which may contain spaces, then integers: frames, IMU rows and label in UESTC-MMEA-CL, a label in FPV-O.
_SPLIT_LINE = re.compile(r"""["']?(?P<path>.*?)["']?(?P<numbers>(?:[\s,;]+["']?-?[0-9]+["']?){0,3})[\s,;]*""")
_MAX_LINE_LENGTH = 1024


def read_split(path: Path, clips_by_key: ClipsByKey) -> list[Clip]:
    """Return the clips that the split file `path` lists, and log each line that matches no clip."""
    clips: dict[tuple[str, str], Clip] = {}
    errors = []
    # A line selects every segment of a recording, so that no split file can divide one.
    segments_by_recording: dict[str, ClipsByKey] = {}
    for clip_key, clip in clips_by_key.items():
        for name in _list_recording_names(clip):
            segments_by_recording.setdefault(name.casefold(), {})[clip_key] = clip
    for line_number, line in enumerate(map(str.strip, read_lines(path)), 1):
        match = _SPLIT_LINE.fullmatch(line[:_MAX_LINE_LENGTH])
        components = [part for part in re.split(r"[/\\]", match["path"]) if part] if match else []
        if segments := segments_by_recording.get("/".join(components[-2:]).casefold()):
            clips |= segments
            continue
        is_title = len(components) < 2 and not clips
        if not match or not match["path"].strip(",;") or line.startswith("#") or is_title:
            continue
        try:
            key = make_clip_key(*components[-2:]) if len(components) > 1 else None
        except InputError:
            key = None
        if key is not None and key in clips_by_key:
            numbers = re.findall(r"[0-9]+", match["numbers"])
            clips[key] = replace(clips_by_key[key], expected_row_count=int(numbers[1]) if len(numbers) == 3 else 0)
        else:
            errors.append(
                f"{path}, line {line_number}: there is no clip {'/'.join(components[-2:])}. Add it, or remove the line."
            )
    if len(errors) > len(clips):
        raise InputError(f"{errors[0]} ({len(errors)} lines match no clip.)")
    for error in errors[:_MAX_WARNINGS]:
        log.warning("Left out: %s", error)
    if len(errors) > _MAX_WARNINGS:
        log.warning("Left out: %d more lines that match no clip.", len(errors) - _MAX_WARNINGS)
    return list(clips.values())


def _list_recording_names(clip: Clip) -> list[str]:
    files = clip.files if clip.segment else []
    return [
        prefix + name for file in files for name in (file.stem, file.name) for prefix in (f"{file.parent.name}/", "")
    ]


def assign_subjects(clips_by_key: ClipsByKey, path: Path) -> ClipsByKey:
    subjects = {clip.casefold(): subject.casefold() for clip, subject in _iter_subject_rows(path)}

    def find_subject(clip: Clip) -> str | None:
        names = _list_recording_names(clip) or [*(f"{file.parent.name}/{clip.name}" for file in clip.files), clip.name]
        names += [file.name for file in clip.files]
        return next((subjects[name.casefold()] for name in names if name.casefold() in subjects), None)

    if clips_by_key and not any(map(find_subject, clips_by_key.values())):
        raise InputError(f"{path}: it names none of the clips. Give it the columns clip,subject, or remove it.")
    assigned_clips = {
        key: replace(clip, subject=find_subject(clip) or clip.subject) for key, clip in clips_by_key.items()
    }
    if unassigned_names := [clip.name for clip in assigned_clips.values() if clip.subject is None]:
        raise InputError(
            f"{path}: it does not say who recorded {unassigned_names[0]} "
            f"(it lacks {len(unassigned_names)} of {len(assigned_clips)} clips), "
            "so one subject could be on both sides of a split. Add a row for each clip, or remove the file."
        )
    return assigned_clips


def _iter_subject_rows(path: Path) -> Iterator[tuple[str, str]]:
    lines = read_lines(path)
    probe_lines = list(islice(lines, MAX_LINES_BEFORE_HEADER))
    header = find_header(probe_lines, ("clip", "subject"))
    delimiter, first_row_index, columns = header or TableHeader(
        find_delimiter(probe_lines, lambda row: len(row) > 1) or ",", 0, [0, 1]
    )
    for line in chain(probe_lines[first_row_index:], lines):
        cells = [cell.strip("'").strip() for cell in split_text_cells(line, delimiter)]
        if len(cells) > max(columns) and all(cells[column] for column in columns):
            yield cells[columns[0]], cells[columns[1]]
