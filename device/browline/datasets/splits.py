"""Splits clips by group (subject, day or recording), so that no group is on both sides."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from browline.datasets.clip import Clip
from browline.errors import InputError

SplitBy: TypeAlias = Literal["subject", "day"]
Grouping: TypeAlias = Callable[[Clip], str | None]

TEST_FRACTION = 0.25
MAX_FOLDS = 6


def _get_day(clip: Clip) -> str | None:
    return clip.recorded_at.date().isoformat() if clip.recorded_at else None


def _get_recording_key(clip: Clip) -> str:
    """Strip the label and part number, so `walking_anna_00`, `walking_anna_01` and `running_anna_00` are one group."""
    if clip.segment:
        return _get_file_key(clip)
    name = re.sub(rf"^(\d+[\W_])?{re.escape(clip.label)}", "", clip.name, flags=re.IGNORECASE)
    return re.sub(r"[\W_]*\d+$", "", name).casefold()


_GROUPINGS: dict[str, Grouping] = {
    "subject": lambda clip: clip.subject,
    "day": _get_day,
    "recording": _get_recording_key,
}
_HINTS = {
    "subject": "Add a subjects.csv with the columns clip,subject, or add a line `subject: NAME` to each label file",
    "day": "End each clip's name with _YYYY_MM_DD_HH_MM_SS",
}


def group_clips(clips: Sequence[Clip], by: SplitBy | None = None) -> tuple[str, list[str]]:
    """Return the grouping's name and each clip's group.

    The default is the first of subject, day and recording under which at least half the classes have several groups.
    """
    if by is not None:
        if ungrouped_clip := next((clip for clip in clips if _GROUPINGS[by](clip) is None), None):
            raise InputError(f"cannot split by {by}: the {by} of {ungrouped_clip.name} is not known. {_HINTS[by]}.")
        return by, [str(_GROUPINGS[by](clip)) for clip in clips]
    for kind, grouping in _GROUPINGS.items():
        groups = [grouping(clip) for clip in clips]
        counts_by_label = Counter(
            label for label, _ in {(clip.label, group) for clip, group in zip(clips, groups, strict=True)}
        )
        if (
            groups.count(None) < len(groups) / 2
            and sum(count > 1 for count in counts_by_label.values()) >= len(counts_by_label) / 2
        ):
            return kind, [
                _get_file_key(clip) if group is None else group for clip, group in zip(clips, groups, strict=True)
            ]
    return "clip", [_get_file_key(clip) for clip in clips]


def _get_file_key(clip: Clip) -> str:
    """Return a group key that is equal for all clips cut from one file."""
    if clip.segment and clip.recorded_at:
        return clip.recorded_at.isoformat()  # unchanged by copying or moving the file
    return "/".join(clip.files[0].parts[-2:])


def _sort_by_hash(groups: Sequence[str]) -> list[str]:
    """Order the distinct groups by SHA-256, which is reproducible and stable as a data set grows."""
    return sorted(set(groups), key=lambda group: hashlib.sha256(group.encode(errors="replace")).digest())


def split_held_out(
    clips: Sequence[Clip], fraction: float = TEST_FRACTION, by: SplitBy | None = None
) -> tuple[list[Clip], list[Clip]]:
    """Return the training clips, and about `fraction` of each class to hold out. No class is held out entirely."""
    _, groups = group_clips(clips, by)
    label_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for clip, group in zip(clips, groups, strict=True):
        label_counts[group][clip.label] += 1
    total_counts, held_out_counts = Counter(clip.label for clip in clips), Counter[str]()
    held_out_groups = set()
    for group in _sort_by_hash(groups):
        labels = label_counts[group]
        is_below_target = sum(held_out_counts[label] for label in labels) < fraction * sum(
            total_counts[label] for label in labels
        )
        if is_below_target and all(
            held_out_counts[label] + count < total_counts[label] for label, count in labels.items()
        ):
            held_out_groups.add(group)
            held_out_counts += labels
    grouped_clips = list(zip(clips, groups, strict=True))
    return [clip for clip, group in grouped_clips if group not in held_out_groups], [
        clip for clip, group in grouped_clips if group in held_out_groups
    ]


def assign_folds(clips: Sequence[Clip], by: SplitBy | None = None) -> list[int | None]:
    """Return a cross-validation fold for each clip, or None if all clips of its class are in one fold."""
    _, groups = group_clips(clips, by)
    labels_by_group: defaultdict[str, set[str]] = defaultdict(set)
    for clip, group in zip(clips, groups, strict=True):
        labels_by_group[group].add(clip.label)
    # Groups with the same classes go to different folds.
    order = sorted(_sort_by_hash(groups), key=lambda group: sorted(labels_by_group[group]))
    fold_by_group = {group: position % MAX_FOLDS for position, group in enumerate(order)}
    counts_by_label = Counter(
        label for label, _ in {(label, fold_by_group[group]) for group in order for label in labels_by_group[group]}
    )
    return [
        fold_by_group[group] if counts_by_label[clip.label] > 1 else None
        for clip, group in zip(clips, groups, strict=True)
    ]
