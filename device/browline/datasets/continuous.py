"""Opens continuous logs, videos and recordings as streams, and cuts their labelled spans into clips."""

import logging
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from browline.datasets.clip import Clip, Segment
from browline.datasets.media import MediaFiles
from browline.errors import InputError
from browline.labels import RESERVED_LABELS, UNKNOWN, find_label, make_label_key
from browline.logs import LogHints
from browline.recordings.label_file import Labels, get_labels_path, read_labels_beside
from browline.recordings.reader import open_recording
from browline.recordings.spans import Span
from browline.recordings.store import is_recording

log = logging.getLogger(__name__)

MAX_CLIP_S = 60  # training holds a clip's frames in memory
MAX_INVALID_FRACTION = 0.25
MAX_START_RATIO = 10  # a span that starts this many durations in has another unit or origin


@dataclass(frozen=True)
class Stream:
    """One continuous log, video or recording. It holds no readings."""

    clip: Clip
    """The entire stream as one clip, for its name, subject, sensors and readings. Its label is `unknown`."""
    spans: tuple[Span, ...]
    """The labelled spans in time order, within `duration_s`, on the clock of the clip's readings."""
    duration_s: float


class StreamFiles(NamedTuple):
    path: Path
    """The recording, or else the video, or else the IMU log."""
    video: Path | None = None
    imu: Path | None = None
    directory_label: str | None = None
    """The name of the directory under the data set's root that holds the files, which may be a class."""


def open_streams(root: Path, files: Sequence[StreamFiles], class_keys: set[str], hints: LogHints) -> list[Stream]:
    """`class_keys` are the label keys of the data set's other clips.

    A directory is a class if a label matches its name, or if none of its streams is labelled. Any other directory,
    such as one per subject, only groups files.
    """
    opened = list(_open_valid_sources(root, files, hints))
    class_keys = class_keys | {make_label_key(span.label) for _, stream in opened for span in stream.spans}
    labelled_directories = {stream_files.directory_label for stream_files, stream in opened if stream.spans}
    subjects = {stream.clip.subject for _, stream in opened}
    streams = []
    for (path, _, _, directory_label), stream in opened:
        # `dan_kitchen` with the label `dancing` has no subject by itself, but belongs with `dan_office`.
        if stream.clip.subject is None and (subject := _parse_subject(path.stem.casefold(), ())) in subjects:
            stream = replace(stream, clip=replace(stream.clip, subject=subject))
        spans = stream.spans
        if directory_label and (
            make_label_key(directory_label) in class_keys or directory_label not in labelled_directories
        ):
            spans = tuple(
                span._replace(label=find_label(span.label, [directory_label]) or span.label) for span in spans
            )
            spans = spans or (Span(0, math.inf, directory_label),)
            if not any(find_label(span.label, (directory_label, UNKNOWN)) for span in spans):
                raise InputError(
                    f"{path} is labelled {spans[0].label}, but is in the class directory of {directory_label}. "
                    "Move it, or correct the label file beside it."
                )
        if not spans:
            log.warning(
                "Left out: %s has no label. Add a row such as 0,end,walking to %s.", path, get_labels_path(path).name
            )
        elif spans := tuple(_clamp_spans(spans, stream.duration_s, path)):
            streams.append(replace(stream, spans=spans))
    return streams


def iter_stream_clips(stream: Stream) -> Iterator[Clip]:
    """Yield a clip for each span of a class or group, or several if the span exceeds MAX_CLIP_S."""
    assert stream.clip.segment
    source, ranges = stream.clip.segment.open_source(), []
    for start_s, end_s, label in stream.spans:
        if not find_label(label, RESERVED_LABELS):
            starts_s = np.linspace(start_s, end_s, math.ceil((end_s - start_s) / MAX_CLIP_S), endpoint=False).tolist()
            # An infinite end includes the reading at `duration_s`.
            ranges += [
                (label, *times) for times in pairwise([*starts_s, end_s if end_s < stream.duration_s else math.inf])
            ]
    for number, (label, start_s, end_s) in enumerate(ranges, 1):
        sensors = source.get_sensors_between(start_s, end_s)
        yield replace(
            stream.clip,
            name=stream.clip.name + f"#{number}" * (len(ranges) > 1),
            label=label,
            segment=stream.clip.segment._replace(start_s=start_s, end_s=end_s, sensors=sensors),
        )


def _open_valid_sources(
    root: Path, files: Sequence[StreamFiles], hints: LogHints
) -> Iterator[tuple[StreamFiles, Stream]]:
    """An invalid label file is an error. Unreadable media are skipped, up to MAX_INVALID_FRACTION of the streams."""
    errors: list[InputError] = []
    for stream_files in files:
        path, video, imu, _ = stream_files
        try:
            source = open_recording(path) if is_recording(path) else MediaFiles.open(video, imu, hints)
        except InputError as error:
            errors += [] if is_recording(path) else [error]
            if len(errors) > max(MAX_INVALID_FRACTION * len(files), min(1, len(files) - 1)):
                raise InputError(f"{root}: {len(errors)} files cannot be read. First error: {errors[0]}") from error
            log.warning("Left out: %s", error)
            continue
        started_at: datetime | None = None
        if isinstance(source, MediaFiles):
            spans, subject = read_labels_beside(path) or Labels([], None)
            subject, media = subject or _parse_subject(path.stem, [span.label for span in spans]), source
        else:
            (spans, subject), media, started_at = source.read_labels(), None, source.started_at
        clip = Clip(
            path.relative_to(root).with_suffix("").as_posix(),
            UNKNOWN,
            segment=Segment(path, 0, math.inf, source.get_sensors_between(0, math.inf), media),
            subject=subject and subject.casefold(),
            recorded_at=started_at,
        )
        yield stream_files, Stream(clip, tuple(spans), source.duration_s)


def _parse_subject(name: str, labels: Collection[str]) -> str | None:
    """Return `anna` for `anna_kitchen`, and None for a name that has one word or starts with one of `labels`."""
    if not (match := re.match(r"([^\s_-]+)[\s_-]", name)):
        return None
    key = make_label_key(match[1])
    return None if any(make_label_key(label).startswith(key) for label in labels) else match[1]


def _clamp_spans(spans: Sequence[Span], duration_s: float, path: Path) -> Iterator[Span]:
    for start_s, end_s, label in spans:
        # A recording that a power cut truncated may have such spans.
        if start_s > MAX_START_RATIO * duration_s and not is_recording(path):
            raise InputError(
                f"{path} lasts {duration_s:.1f} s, but its span of {label} starts at {start_s:g} s. "
                "Give the label file's times in seconds from the first sample, not in milliseconds or as a clock."
            )
        if max(start_s, 0) < min(end_s, duration_s):
            yield Span(max(start_s, 0), min(end_s, duration_s), label)
        else:
            log.warning("Left out: %s from %g s, outside the %.1f s of %s.", label, start_s, duration_s, path)
