"""Dispatches training and evaluation to the module of the selected architecture."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, cast

import msgspec
import torch

from browline.classifier.taxonomy import expand_groups
from browline.datasets.clip import Clip
from browline.datasets.dataset import Dataset, convert_gestures_to_classes, open_dataset
from browline.datasets.splits import SplitBy
from browline.errors import InputError
from browline.evaluation.evaluate import evaluate_dataset, score_clips
from browline.evaluation.metrics import ConfusionMatrix
from browline.logs import LogHints
from browline.model.archive import load_model
from browline.output_paths import check_output_directory
from browline_export.training_run import FLOAT_MODEL_FILE_NAME, TrainingRun, load_run, save_run
from browline_host.training.datasets import open_training_dataset, require_all_classes
from browline_host.training.gestures import select_trainable_gestures
from browline_host.training.groups import resolve_groups
from browline_host.training.processes import get_process_count, run_on_leader
from browline_host.training.run_directory import SETTINGS_FILE, describe_run, lock_run_directory
from browline_host.training.settings import COMMON_SETTINGS, TrainSettings
from browline_models.architectures import ARCHITECTURES


@dataclass(frozen=True)
class TrainingResult:
    run: TrainingRun
    weights: Mapping[str, torch.Tensor]
    accuracy: float | None
    """The accuracy on the held-out training clips."""
    held_out_subject_count: int = 0
    """The number of held-out subjects that have no clip in the training set."""


class TrainingModule(Protocol):
    SUPPORTED_SETTINGS: frozenset[str]
    """The `TrainSettings` fields that it accepts in addition to `COMMON_SETTINGS`."""

    def train_model(self, dataset: Dataset, settings: TrainSettings, directory: Path) -> TrainingResult: ...

    def create_predictor(
        self, directory: Path, run: TrainingRun, weights: Mapping[str, torch.Tensor]
    ) -> Callable[[Clip], str]:
        """Return a function that classifies a clip with the architecture's own sampling and classifier.

        `fusion` omits it, because its run holds a model file.
        """


def load_training_module(name: str) -> TrainingModule:
    if name not in ARCHITECTURES:
        raise InputError(f"there is no architecture {name!r}. Choose from {', '.join(ARCHITECTURES)}.")
    return cast(TrainingModule, importlib.import_module(ARCHITECTURES[name][1]))


def validate_settings(settings: TrainSettings) -> None:
    supported = COMMON_SETTINGS | load_training_module(settings.arch).SUPPORTED_SETTINGS
    if unsupported := [name for name in settings.get_overrides() if name not in supported]:
        raise InputError(
            f"the architecture {settings.arch} does not support --{unsupported[0].replace('_', '-')}. "
            "Omit it, or use another --arch."
        )


def create_run_record(
    dataset: Dataset, settings: TrainSettings, config: Any, held_out: tuple[str, ...] | None = None
) -> TrainingRun:
    require_all_classes(dataset.labels, dataset.training_clips, dataset.root)
    if len(dataset.labels) < 2 and not dataset.gesture_labels:
        raise InputError(
            f"{dataset.root} has only the class {(*dataset.labels, 'unknown')[0]}. Training needs two or more."
        )
    groups = resolve_groups(dataset.labels, settings)
    return TrainingRun(
        architecture=settings.arch,
        config=msgspec.to_builtins(config),
        labels=tuple(label for label in dataset.labels if label not in groups),
        dataset=str(dataset.root.resolve()),
        split_by=settings.split_by,
        hints=settings.hints,
        seed=settings.seed,
        credits=(settings.credit,) if settings.credit else (),
        held_out=held_out,
        groups=groups,
        gestures=dataset.gesture_labels,
    )


def train_run(root: Path, directory: Path, settings: TrainSettings) -> TrainingResult:
    """Train on the data set at `root` and save the run in `directory`. Repeating the call resumes a stopped run."""
    validate_settings(settings)
    if get_process_count() > 1 and settings.arch == "fusion":
        raise InputError(
            "the default architecture is fitted in one process. Run it without torchrun, or use another --arch."
        )
    check_output_directory(directory, dataset=root)
    # A stored run must resume even if its split has no test clips.
    dataset = open_training_dataset(root, settings, allow_empty_test=(directory / SETTINGS_FILE).exists())
    dataset = select_trainable_gestures(dataset, settings)
    with lock_run_directory(directory, describe_run(dataset, settings)):
        torch.manual_seed(settings.seed)
        result = load_training_module(settings.arch).train_model(dataset, settings, directory)
        run_on_leader(lambda: save_run(directory, result.run, result.weights))
    return replace(result, held_out_subject_count=result.run.count_held_out_subjects(dataset.training_clips))


def evaluate_run(directory: Path, root: Path, split: str, split_by: SplitBy | None, hints: LogHints) -> ConfusionMatrix:
    run, weights = load_run(directory)
    if Path(run.dataset) == root.resolve():
        split_by, hints = split_by or run.split_by, run.hints if hints == LogHints() else hints
    dataset = convert_gestures_to_classes(open_dataset(root, split_by, hints, allow_empty_test=True), run.labels)
    if run.architecture == "fusion":
        return evaluate_dataset(load_model(directory / FLOAT_MODEL_FILE_NAME), dataset, split)
    predictor = load_training_module(run.architecture).create_predictor(directory, run, weights)
    return score_clips(dataset.get_split(split), run.labels, predictor, expand_groups(run.labels, run.groups))
