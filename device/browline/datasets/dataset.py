"""Opens a directory of labelled clips or streams, and splits it."""

import logging
import math
import os
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from browline.datasets.clip import ACCEL_COUNTS_PER_G, Clip, DatasetImuFormat
from browline.datasets.continuous import MAX_INVALID_FRACTION, Stream, iter_stream_clips
from browline.datasets.directories import (
    ClipsByKey,
    Contents,
    find_contents,
    find_media_directories,
    find_split_directories,
    iter_unused_paths,
    list_entries,
)
from browline.datasets.lists import assign_subjects, read_split
from browline.datasets.splits import SplitBy, group_clips, split_held_out
from browline.errors import InputError
from browline.inference.layout import MODALITIES, Modality
from browline.labels import MAX_CLASSES, RESERVED_LABELS, UNKNOWN, find_label, make_label_key
from browline.logs import LogHints
from browline.progress import track_progress
from browline.recordings.spans import find_gesture_labels

log = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")
SPLIT_FILES, SPLIT_DIRECTORIES = "split files", "split directories"
_MAX_LISTED_NAMES = 10
_SUBSAMPLE_SIZE = 40

Result = TypeVar("Result")


@dataclass(frozen=True)
class Dataset:
    root: Path
    labels: tuple[str, ...]
    """The labels of the clips, in directory order. A label of a continuous data set may name a group."""
    splits: dict[str, list[Clip]]
    group_by: str
    """The grouping that no split divides (subject, day, recording or clip), SPLIT_FILES or SPLIT_DIRECTORIES."""
    streams: dict[str, list[Stream]] = field(default_factory=dict)
    """The continuous logs, videos and recordings of each split. Their activity spans are also clips in `splits`."""
    gesture_labels: tuple[str, ...] = ()
    """The labels whose spans are brief. They are not in `labels`, and have no clips."""

    @property
    def clips(self) -> list[Clip]:
        return [clip for split in self.splits.values() for clip in split]

    @property
    def training_clips(self) -> list[Clip]:
        """The train and val clips, which a model may be trained or tuned on."""
        return self.splits["train"] + self.splits["val"]

    @property
    def training_streams(self) -> list[Stream]:
        return self.get_streams("train") + self.get_streams("val")

    def get_streams(self, name: str) -> list[Stream]:
        """Return the continuous streams of the split `name`, or of every split for `all`."""
        return [stream for split, streams in self.streams.items() if name in (split, "all") for stream in streams]

    def get_split(self, name: str) -> list[Clip]:
        """Return the clips of the split `name`. The list is empty only if the split's streams have no activity."""
        if name not in ("all", *self.splits):
            raise InputError(f"there is no split {name!r}. Choose from {', '.join(self.splits)} and all.")
        if (clips := self.clips if name == "all" else self.splits[name]) or self.get_streams(name):
            return clips
        if name == "test" and self.group_by not in (SPLIT_FILES, SPLIT_DIRECTORIES):
            raise InputError(
                f"{self.root} has no test clips when split by {self.group_by}: no {self.group_by} can be held out "
                "without removing a class from training. Add recordings, or change --split-by. "
                "To score a model on all the clips, give --split all."
            )
        remedy = f"Put some in {self.root / name}" if self.group_by == SPLIT_DIRECTORIES else f"List some in {name}.txt"
        raise InputError(f"{self.root} has no {name} clips. {remedy}, or give --split all.")

    def get_modalities(self, requested: Sequence[Modality] | None = None) -> tuple[Modality, ...]:
        """Return `requested` after checking that the training clips have them, or else all that they have."""
        clips = self.training_clips or [stream.clip for stream in self.training_streams]
        clips = clips or self.clips or [stream.clip for stream in self.get_streams("all")]
        available: set[Modality] = {"rgb"} if any("camera" in clip.sensors for clip in clips) else set()
        for clip in subsample_clips([clip for clip in clips if "imu" in clip.sensors], 5):
            available.add("acc")
            with suppress(InputError):  # map_valid_clips reports an invalid clip
                if (samples := clip.read_samples()) is not None and not samples.has_gyro:
                    continue
            available.add("gyro")
        if missing := [modality for modality in requested or () if modality not in available]:
            raise InputError(
                f"{self.root} has no {' or '.join(missing)} data. "
                f"Choose --modalities from {','.join(sorted(available))}."
            )
        return tuple(modality for modality in MODALITIES if modality in (requested or available))

    def to_json(self) -> dict[str, Any]:
        counts = Counter(clip.label for clip in self.clips)
        return {
            "classes": list(self.labels),
            "clips": len(self.clips),
            "clips_by_class": {label: counts[label] for label in self.labels},
            "splits": {name: len(clips) for name, clips in self.splits.items()},
            "kept_apart": self.group_by,
            "modalities": list(self.get_modalities()),
            "subjects": len(
                {clip.subject for clip in [*self.clips, *(stream.clip for stream in self.get_streams("all"))]} - {None}
            ),
        }


def open_dataset(
    root: Path, split_by: SplitBy | None = None, hints: LogHints | None = None, *, allow_empty_test: bool = False
) -> Dataset:
    """Split by the split directories or files. Without them, or with `split_by`, hold out a quarter for testing.

    A `split_by` that leaves no test clips raises InputError, unless `allow_empty_test` is set.
    """
    if not root.is_dir():
        raise InputError(f"{root}: there is no such directory. Name a data set, which is a directory of clips or logs.")
    hints, split_directories = hints or LogHints(), find_split_directories(root)
    contents = {directory: find_contents(directory, hints) for directory in split_directories or [root]}
    files = {path.name.lower(): path for path in list_entries(root) if path.is_file()}
    list_names = ["subjects.csv", *(f"{name}.txt" for name in SPLITS if not split_directories)]
    used_paths = {files[name] for name in list_names if name in files}
    unused_paths = iter_unused_paths(root, used_paths.union(*(part.used_paths for part in contents.values())))
    _log_left_out(
        "files that belong to no clip and to no labelled stream",
        [str(path.relative_to(root)) for path in unused_paths],
    )

    clips_by_key, streams, gesture_labels = _merge_contents(contents, root)
    if not clips_by_key:
        raise InputError(
            f"{root}: there are no clips here. Give a directory of clips for each class, or recordings, logs or videos "
            "that each have a label file NAME.labels.csv."
        )
    labels = tuple(dict.fromkeys(clip.label for clip in clips_by_key.values() if not _is_background(clip)))
    if len(labels) > MAX_CLASSES:
        raise InputError(f"{root} has {len(labels)} classes, and the limit is {MAX_CLASSES}. Merge or remove some.")
    is_release = any(map(find_media_directories, contents))
    imu_format = _infer_accel_scale(list(clips_by_key.values()), DatasetImuFormat(hints, is_release=is_release))
    clips_by_key = {key: replace(clip, imu_format=imu_format) for key, clip in clips_by_key.items()}
    if "subjects.csv" in files:
        clips_by_key = assign_subjects(clips_by_key, files["subjects.csv"])

    if split_directories:
        splits, group_by = _split_by_directory(clips_by_key.values(), split_directories), SPLIT_DIRECTORIES
    else:
        splits, group_by = _split_by_files(clips_by_key, files, root, is_final=split_by is None), SPLIT_FILES
    if split_by or not any(splits.values()):
        listed = {(clip.files[0], clip.name) for clips in splits.values() for clip in clips}
        clips = [clip for clip in clips_by_key.values() if not listed or (clip.files[0], clip.name) in listed]
        splits, group_by = _split_by_group(clips, split_by)
    dataset = Dataset(
        root,
        tuple(label for label in labels if label not in gesture_labels),
        {
            name: [clip for clip in clips if clip.label not in gesture_labels and not _is_background(clip)]
            for name, clips in splits.items()
        },
        group_by,
        {name: _select_streams(streams, clips) for name, clips in splits.items()},
        gesture_labels,
    )
    if split_by and not allow_empty_test:
        dataset.get_split("test")  # raises InputError if it is empty
    return dataset


def _merge_contents(contents: Mapping[Path, Contents], root: Path) -> tuple[ClipsByKey, list[Stream], tuple[str, ...]]:
    """Return all clips, the streams and the gesture labels, with one spelling for each label.

    So that every stream is assigned to a split, the clips include gestures, and each stream that has no other clip.
    """
    clips_by_key: ClipsByKey = {}
    streams, spellings = [], dict[str, str]()

    def unify_label(label: str) -> str:
        return spellings.setdefault(make_label_key(label), label)

    for directory, (file_clips, directory_streams, _) in contents.items():
        prefix = "" if directory == root else f"{directory.name}/"
        for (label_key, name), clip in file_clips.items():
            clips_by_key[label_key, prefix + name] = replace(clip, label=unify_label(clip.label))
        for stream in directory_streams:
            spans = tuple(span._replace(label=unify_label(span.label)) for span in stream.spans)
            streams.append(replace(stream, spans=spans))
            for clip in list(iter_stream_clips(streams[-1])) or [stream.clip]:
                clips_by_key[make_label_key(clip.label), f"{prefix}{clip.name}/{clip.files[0].name}"] = clip
    # A span that covers its entire stream is a short clip, which shows neither a gesture's start nor its end.
    spans_with_context = [
        span if span.end_s - span.start_s < stream.duration_s else span._replace(end_s=math.inf)
        for stream in streams
        for span in stream.spans
    ]
    excluded = [*RESERVED_LABELS, *{clip.label for clip in clips_by_key.values() if not clip.segment}]
    gesture_labels = tuple(
        label for label in find_gesture_labels(spans_with_context) if not find_label(label, excluded)
    )
    return clips_by_key, streams, gesture_labels


def _is_background(clip: Clip) -> bool:
    """Return whether `clip` stands for a stream whose spans all have a reserved label."""
    return clip.segment is not None and clip.label == UNKNOWN


def _split_by_directory(clips: Collection[Clip], split_directories: Mapping[Path, str]) -> dict[str, list[Clip]]:
    splits: dict[str, list[Clip]] = {name: [] for name in SPLITS}
    for directory, name in split_directories.items():
        splits[name] += [clip for clip in clips if clip.files[0].is_relative_to(directory)]
    return splits


def _split_by_files(
    clips_by_key: ClipsByKey, files: Mapping[str, Path], root: Path, *, is_final: bool
) -> dict[str, list[Clip]]:
    """Return empty splits if no split file lists a clip. `is_final` is False if the clips will be split again."""
    splits = {name: read_split(files[f"{name}.txt"], clips_by_key) if f"{name}.txt" in files else [] for name in SPLITS}
    listing_counts = Counter((clip.label, clip.name) for clips in splits.values() for clip in clips)
    if not listing_counts:
        return splits
    if is_final and (duplicate := next((name for (_, name), count in listing_counts.items() if count > 1), None)):
        raise InputError(f"{root}: the clip {duplicate} is listed in two split files. Keep it in one.")
    unlisted = [clip for clip in clips_by_key.values() if (clip.label, clip.name) not in listing_counts]
    if is_final and "train.txt" not in files:
        return splits | {"train": unlisted}
    _log_left_out("clips that no split file lists", [clip.name for clip in unlisted])
    return splits


def _split_by_group(clips: Sequence[Clip], split_by: SplitBy | None) -> tuple[dict[str, list[Clip]], str]:
    labelled = [clip for clip in clips if not _is_background(clip)]
    train, test = split_held_out(labelled, by=split_by)
    test_subjects = {clip.subject for clip in test} - {clip.subject for clip in train} - {None}
    for clip in filter(_is_background, clips):
        (test if clip.subject in test_subjects else train).append(clip)
    return {"train": train, "val": [], "test": test}, group_clips(labelled, split_by)[0]


def _select_streams(streams: Sequence[Stream], clips: Sequence[Clip]) -> list[Stream]:
    """Return the streams that `clips` were cut from, with the subjects of the clips."""
    subjects = {clip.files[0]: clip.subject for clip in clips if clip.segment}
    return [
        replace(stream, clip=replace(stream.clip, subject=subjects[path]))
        for stream in streams
        if (path := stream.clip.files[0]) in subjects
    ]


def _log_left_out(description: str, names: Sequence[str]) -> None:
    if names:
        overflow = f" and {len(names) - _MAX_LISTED_NAMES} more" * (len(names) > _MAX_LISTED_NAMES)
        log.warning("Left out: %s: %s%s.", description, ", ".join(names[:_MAX_LISTED_NAMES]), overflow)


def convert_gestures_to_classes(dataset: Dataset, labels: Collection[str]) -> Dataset:
    """Return `dataset` with the spans of those gestures that are in `labels` as clips of ordinary classes."""
    if not (converted_labels := tuple(label for label in dataset.gesture_labels if find_label(label, labels))):
        return dataset
    added_clips = {
        split: [clip for stream in streams for clip in iter_stream_clips(stream) if clip.label in converted_labels]
        for split, streams in dataset.streams.items()
    }
    return replace(
        dataset,
        labels=dataset.labels + converted_labels,
        splits={split: clips + added_clips.get(split, []) for split, clips in dataset.splits.items()},
        gesture_labels=tuple(label for label in dataset.gesture_labels if label not in converted_labels),
    )


def subsample_clips(clips: Sequence[Clip], count: int = _SUBSAMPLE_SIZE) -> list[Clip]:
    """Return at most `count` evenly spaced clips."""
    return list(clips[:: max(-(-len(clips) // count), 1)])


def map_valid_clips(
    clips: Sequence[Clip], process_clip: Callable[[Clip], Result], progress_label: str
) -> Iterator[tuple[Clip, Result]]:
    """Yield each clip with its result, in order. Invalid clips are skipped, up to MAX_INVALID_FRACTION of them."""
    errors: list[str] = []
    # Video decoding and inference release the GIL; IMU processing does not.
    worker_count = min(os.cpu_count() or 1, 8) if any("camera" in clip.sensors for clip in clips) else 1
    with ThreadPoolExecutor(worker_count) as pool:
        futures = (pool.submit(process_clip, clip) for clip in clips)
        pending_futures = deque(islice(futures, 2 * worker_count))
        for clip in track_progress(clips, progress_label):
            try:
                result = pending_futures.popleft().result()
            except (InputError, OSError) as error:
                errors.append(str(error))
                if len(errors) > max(MAX_INVALID_FRACTION * len(clips), min(1, len(clips) - 1)):
                    raise InputError(
                        f"{len(errors)} of {len(clips)} clips cannot be used. First error: {errors[0]}"
                    ) from error
                log.warning("Left out: %s", error)
            else:
                yield clip, result
            pending_futures.extend(islice(futures, 1))


def _infer_accel_scale(clips: Sequence[Clip], imu_format: DatasetImuFormat) -> DatasetImuFormat:
    """Infer counts per g from gravity for the entire data set, as the UESTC-MMEA-CL documents disagree on it."""
    median_norms = []
    for clip in subsample_clips([clip for clip in clips if clip.imu]):
        with suppress(InputError, OSError):  # map_valid_clips reports an invalid clip
            if clip.imu and (counts := imu_format.read_counts(clip.imu)) is not None:
                median_norms.append(np.median(np.linalg.norm(counts[:, :3], axis=1)))
    if not median_norms:
        return imu_format
    gravity = max(float(np.median(median_norms)), 1e-9)
    counts_per_g = min(ACCEL_COUNTS_PER_G, key=lambda scale: abs(np.log(scale / gravity)))
    if not 0.6 < gravity / counts_per_g < 1.6:
        raise InputError(
            f"the IMU files of this data set have no header, and gravity reads {gravity:.3g} in them, so they are not "
            "the release's raw counts. Give --rate, --accel-unit and --gyro-unit."
        )
    if not imu_format.is_release:
        log.info("Bare IMU counts are read as in UESTC-MMEA-CL: 25 Hz, %d per g, 16.4 per deg/s.", counts_per_g)
    return replace(imu_format, counts_per_g=counts_per_g)
