"""Opens, validates and splits the data set of a training run."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from browline.datasets.clip import Clip
from browline.datasets.dataset import Dataset, convert_gestures_to_classes, open_dataset, subsample_clips
from browline.datasets.splits import split_held_out
from browline.errors import InputError
from browline.labels import validate_class_label
from browline_host.training.settings import TrainSettings

HELD_OUT_FRACTION = 0.2


def open_training_dataset(root: Path, settings: TrainSettings, *, allow_empty_test: bool) -> Dataset:
    dataset = open_dataset(root, settings.split_by, settings.hints, allow_empty_test=allow_empty_test)
    for label in dataset.labels:
        validate_class_label(label)
    return dataset


def require_all_classes(labels: Sequence[str], clips: Sequence[Clip], root: Path) -> None:
    """Raise `InputError` if one of `labels` has no clip in `clips`. `root` names the data set in the message."""
    if missing_labels := sorted(set(labels) - {clip.label for clip in clips}):
        raise InputError(
            f"{root}: the class {missing_labels[0]} has no training clips that can be used. "
            "List or repair some, or remove the class."
        )


def sample_durations_s(clips: Sequence[Clip]) -> list[float]:
    """Return the durations of up to 100 of `clips`, from which an architecture selects its window."""
    durations_s = []
    for clip in subsample_clips(clips, 100):
        with suppress(InputError, OSError):  # an invalid clip is reported when training loads it
            durations_s.append(clip.get_duration_s())
    return durations_s


def split_training_clips(dataset: Dataset, settings: TrainSettings) -> tuple[list[Clip], list[Clip]]:
    """Return the training and held-out clips.

    The latter are the `val` split, or else complete subjects, days or recordings of `train`.
    """
    if dataset.splits["val"] and {clip.label for clip in dataset.splits["train"]} == set(dataset.labels):
        return dataset.splits["train"], dataset.splits["val"]
    return split_held_out(dataset.training_clips, HELD_OUT_FRACTION, settings.split_by)


def open_benchmark_dataset(root: Path, settings: TrainSettings, validate: bool) -> Dataset:
    """With `validate`, the held-out clips replace the test split, so that settings are selected without it."""
    dataset = open_training_dataset(root, settings, allow_empty_test=validate)
    dataset = convert_gestures_to_classes(dataset, dataset.gesture_labels)
    if validate:
        train, held_out = split_training_clips(dataset, settings)
        if not held_out:
            raise InputError(f"{root} has too few training clips to hold any out. Record more, or omit --validate.")
        dataset = replace(dataset, splits={"train": train, "val": [], "test": held_out})
    if not dataset.splits["test"]:
        raise InputError(f"{root} has no test clips. List some in test.txt, or use --split-by.")
    require_all_classes(dataset.labels, dataset.splits["train"], root)
    return dataset
