"""Reads and writes a training run's directory, which is the output of `train` and the input of `export`."""

import pickle
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import torch
from msgspec import Struct, field

from browline import atomic
from browline.datasets.clip import Clip
from browline.datasets.dataset import Dataset, convert_gestures_to_classes, open_dataset
from browline.datasets.splits import SplitBy, assign_folds
from browline.errors import InputError
from browline.logs import LogHints

FORMAT_VERSION = 2
RUN_FILE_NAME, WEIGHTS_FILE_NAME, FLOAT_MODEL_FILE_NAME = "run.json", "weights.pt", "float.brow"


class TrainingRun(Struct, frozen=True, kw_only=True):
    format_version: int = field(name="format_version", default=FORMAT_VERSION)
    architecture: str = field(name="architecture")
    config: dict[str, Any] = field(name="config")
    """The parameters that rebuild the architecture."""
    labels: tuple[str, ...] = field(name="labels")
    dataset: str = field(name="dataset")
    split_by: SplitBy | None = field(name="split_by")
    hints: LogHints = field(name="hints")
    seed: int = field(name="seed")
    credits: tuple[str, ...] = field(name="credits", default=())
    held_out: tuple[str, ...] | None = field(name="held_out", default=None)
    """The names of the clips that were held out of training. None if the networks were not trained."""
    groups: dict[str, tuple[str, ...]] = field(name="groups", default_factory=dict)
    """The members of each group: classes, or other groups."""
    gestures: tuple[str, ...] = field(name="gestures", default=())
    """The labels that are trained as gestures. They are not in `labels`."""

    def open_dataset(self) -> Dataset:
        dataset = open_dataset(Path(self.dataset), self.split_by, self.hints, allow_empty_test=True)
        return convert_gestures_to_classes(dataset, self.labels)

    def assign_folds(self, clips: Sequence[Clip]) -> list[int | None]:
        """Return one fold for `held_out`, or cross-validation folds if the networks were not trained."""
        if self.held_out is None and clips:
            return assign_folds(clips, self.split_by)
        held_out = set(self.held_out or ())
        return [0 if clip.name in held_out else None for clip in clips]

    def count_held_out_subjects(self, clips: Sequence[Clip]) -> int:
        """Return the number of subjects among the held-out `clips`, or 0 if one is also used to train its fold."""
        folds_by_subject: defaultdict[str, set[int | None]] = defaultdict(set)
        for clip, fold in zip(clips, self.assign_folds(clips), strict=True):
            # In cross-validation a clip has no fold only if its class is never scored.
            if clip.subject is not None and (fold is not None or self.held_out is not None):
                folds_by_subject[clip.subject].add(fold)
        if any(len(folds) > 1 for folds in folds_by_subject.values()):
            return 0
        return sum(folds != {None} for folds in folds_by_subject.values())


def save_run(run_directory: Path, run: TrainingRun, weights: Mapping[str, torch.Tensor]) -> None:
    """Write run.json last, so that its presence marks a complete run."""
    (run_directory / RUN_FILE_NAME).unlink(missing_ok=True)
    with atomic.replace_file(run_directory / WEIGHTS_FILE_NAME) as temporary_path:
        torch.save({name: tensor.cpu() for name, tensor in weights.items()}, temporary_path)
    atomic.write_file(run_directory / RUN_FILE_NAME, msgspec.json.format(msgspec.json.encode(run)))


def load_run(run_directory: Path) -> tuple[TrainingRun, dict[str, torch.Tensor]]:
    if not (run_directory / RUN_FILE_NAME).is_file():
        raise InputError(
            f"{run_directory} is not a finished training run. Make one with: browline train DATASET -o {run_directory}"
        )
    try:
        run = msgspec.json.decode((run_directory / RUN_FILE_NAME).read_bytes(), type=TrainingRun)
        weights = torch.load(run_directory / WEIGHTS_FILE_NAME, map_location="cpu", weights_only=True)
    except (msgspec.DecodeError, pickle.UnpicklingError, RuntimeError, EOFError, OSError) as error:
        raise InputError(f"{run_directory}: this run is damaged ({error}). Train it again.") from error
    if run.format_version > FORMAT_VERSION:
        raise InputError(f"{run_directory}: this run is from a newer Browline. Upgrade Browline, or train it again.")
    return run, weights
