"""Finds the clips in a directory: the UESTC-MMEA-CL layout, one directory per class, or continuous streams."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from browline.datasets.clip import Clip
from browline.datasets.continuous import Stream, StreamFiles, open_streams
from browline.errors import InputError
from browline.labels import find_label, make_label_key, normalise_label
from browline.logs import LogHints
from browline.recordings.label_file import find_label_files, is_label_file, read_labels_beside
from browline.recordings.store import is_recording
from browline.recordings.video import VIDEO_SUFFIXES, list_images, make_natural_sort_key

MEDIA_DIRECTORIES = ("video", "frames", "sensor", "mpu")
IMU_SUFFIXES = {".csv", ".tsv", ".txt"}
SPLITS_BY_DIRECTORY_NAME = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_DOCUMENT_NAMES = ("readme", "notes", "license", "licence")

ClipsByKey = dict[tuple[str, str], Clip]
"""Clips by label key and case-folded clip name."""


class Contents(NamedTuple):
    clips_by_key: ClipsByKey
    """The clips that are entire files, and so not those that are cut from `streams`."""
    streams: list[Stream]
    used_paths: set[Path]


def parse_class_name(directory_name: str) -> str:
    """Strip a numeric prefix: `18_drop_trush` gives `drop_trush`."""
    return normalise_label(re.sub(r"^[0-9]+[\s_.-]+(?=[^\s_.-])", "", directory_name))


def make_clip_key(class_directory: str, clip_name: str) -> tuple[str, str]:
    stem, dot, suffix = clip_name.rpartition(".")
    is_suffix = dot and f".{suffix.lower()}" in VIDEO_SUFFIXES | IMU_SUFFIXES
    return make_label_key(parse_class_name(class_directory)), (stem if is_suffix else clip_name).casefold()


def list_entries(directory: Path) -> list[Path]:
    return sorted(
        (path for path in directory.iterdir() if not path.name.startswith((".", "__MACOSX"))), key=make_natural_sort_key
    )


def find_media_directories(root: Path) -> list[Path]:
    return [path for path in list_entries(root) if path.name.lower() in MEDIA_DIRECTORIES and path.is_dir()]


def _find_class_parents(root: Path) -> list[Path]:
    return find_media_directories(root) or [root]


def is_inside_class_directories(directory: Path, root: Path) -> bool:
    """Return whether `directory` would be read as a class of the data set `root`, or as part of one."""
    resolved = directory.resolve()
    parents = (parent.resolve() for parent in _find_class_parents(root))
    return any(
        resolved.is_relative_to(parent) and not str(resolved.relative_to(parent)).startswith(".") for parent in parents
    )


def find_split_directories(root: Path) -> dict[Path, str]:
    """Return the split of each subdirectory that is named for one. Among other classes, a lone `train` is a class."""
    directories = [path for path in list_entries(root) if path.is_dir()]
    splits = {path: split for path in directories if (split := SPLITS_BY_DIRECTORY_NAME.get(path.name.lower()))}
    return splits if len(splits) > 1 or len(splits) == len(directories) else {}


def find_contents(root: Path, hints: LogHints) -> Contents:
    """Return the clips and streams under `root`, in the natural order of the class directories."""
    clips_by_key: ClipsByKey = {}
    class_directories = sorted(
        (path for parent in _find_class_parents(root) for path in list_entries(parent) if path.is_dir()),
        key=make_natural_sort_key,
    )
    stream_files = list(_iter_stream_files(root))
    class_directories = [path for path in class_directories if all(path != files.path for files in stream_files)]
    for directory in class_directories:
        label = parse_class_name(directory.name)
        if nested_files := [files._replace(directory_label=label) for files in _iter_nested_stream_files(directory)]:
            stream_files += nested_files
            # Files without a label file are clips only in a directory that is named for a class.
            if not _is_class_directory(label, nested_files):
                continue
        stream_paths = {path for files in nested_files for path in (files.video, files.imu) if path}
        for name, video, imu in _iter_clip_files(directory):
            if stream_paths & {video, imu}:
                continue
            key = make_label_key(label), name.casefold()
            clip = clips_by_key.get(key) or Clip(
                name, label, subject=_parse_subject(name, label), recorded_at=_parse_recording_time(name)
            )
            if imu and clip.imu:
                raise InputError(f"{clip.imu} and {imu} are two IMU files for one clip. Rename or remove one.")
            clips_by_key[key] = replace(clip, video=clip.video or video, imu=clip.imu or imu)
    class_keys = {key for key, _ in clips_by_key}
    streams = open_streams(root, stream_files, class_keys, hints)
    class_keys |= {make_label_key(files.directory_label) for files in stream_files if files.directory_label}
    class_keys |= {make_label_key(span.label) for stream in streams for span in stream.spans}
    for directory in class_directories:
        if make_label_key(parse_class_name(directory.name)) not in class_keys and not _has_media_streams(stream_files):
            raise InputError(
                f"{directory}: this class is empty. "
                "Put its clips there (recordings, videos, JPEGs or IMU logs), or remove it."
            )
    used_paths = {path for clip in clips_by_key.values() for path in clip.files}
    for files in stream_files:
        used_paths |= {files.path, files.imu or files.path, *find_label_files(files.path)}
    return Contents(clips_by_key, streams, used_paths)


def iter_unused_paths(directory: Path, used_paths: Set[Path]) -> Iterator[Path]:
    """Yield the files under `directory` that are neither in `used_paths` nor documentation."""
    for path in list_entries(directory):
        if path not in used_paths and not _is_documentation(path):
            yield from iter_unused_paths(path, used_paths) if path.is_dir() else [path]


def _is_documentation(path: Path) -> bool:
    return path.is_file() and (path.stem.lower() in _DOCUMENT_NAMES or path.suffix.lower() == ".md")


def _has_media_streams(stream_files: Sequence[StreamFiles]) -> bool:
    return any(files.video or files.imu for files in stream_files)


def _is_class_directory(label: str, stream_files: Sequence[StreamFiles]) -> bool:
    """Return False if logs or videos in the directory have label files, and none of those contains `label`."""
    labels = [read_labels_beside(files.path) for files in stream_files if files.video or files.imu]
    span_labels = {span.label for file_labels in labels if file_labels for span in file_labels.spans}
    return not span_labels or find_label(label, span_labels) is not None


def _iter_nested_stream_files(directory: Path) -> Iterator[StreamFiles]:
    yield from _iter_stream_files(directory)
    for path in list_entries(directory):
        if path.is_dir():
            yield from _iter_nested_stream_files(path)


def _iter_stream_files(directory: Path) -> Iterator[StreamFiles]:
    """Yield the recordings in `directory`, and the videos and logs that have a label file."""
    entries = list_entries(directory)
    labelled_names = {path.name.rsplit(".", 2)[0] for path in entries if is_label_file(path)}
    paths_by_name: defaultdict[str, list[Path]] = defaultdict(list)
    for path in entries:
        if is_recording(path):
            yield StreamFiles(path)
        if labelled_names and (name := path.name if path.is_dir() else path.stem) in labelled_names:
            paths_by_name[name].append(path)
    for paths in paths_by_name.values():
        if any(map(is_recording, paths)):
            continue
        videos = [
            path for path in paths if (list_images(path) if path.is_dir() else path.suffix.lower() in VIDEO_SUFFIXES)
        ]
        others = [path for path in paths if path not in videos and path.is_file()]
        logs = [path for path in others if path.suffix.lower() in IMU_SUFFIXES] or ([] if videos else others)
        for duplicates in (videos, logs):
            if len(duplicates) > 1:
                raise InputError(f"{duplicates[0]} and {duplicates[1].name} share a label file. Rename or remove one.")
        if videos or logs:
            yield StreamFiles((videos or logs)[0], next(iter(videos), None), next(iter(logs), None))


def _iter_clip_files(directory: Path) -> Iterator[tuple[str, Path | None, Path | None]]:
    """Yield (clip name, video, IMU file), with one path set. A subdirectory is one clip and may contain both."""
    for path in list_entries(directory):
        if path.is_dir():
            if list_images(path):
                # An FPV-O frame directory may be named like its video, including the suffix.
                yield path.stem if path.suffix.lower() in VIDEO_SUFFIXES else path.name, path, None
            yield from ((path.name, video, imu) for _, video, imu in _iter_clip_files(path))
        elif path.suffix.lower() in VIDEO_SUFFIXES:
            yield path.stem, path, None
        elif path.suffix.lower() in IMU_SUFFIXES and not _is_documentation(path) and not is_label_file(path):
            yield path.stem, None, path


def _parse_recording_time(name: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.strptime(re.sub(r"\D", "_", name[-19:]), "%Y_%m_%d_%H_%M_%S")
    return None


def _parse_subject(name: str, label: str) -> str | None:
    """FPV-O names its clips `<subject>_<segment>_<class>`."""
    return match[1] if (match := re.fullmatch(rf"(\d+)_\d+_{re.escape(label)}", name, re.IGNORECASE)) else None
