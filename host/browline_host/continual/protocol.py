"""The class-incremental protocol and its metrics A and F (section V-B of the UESTC-MMEA-CL paper)."""

import logging
import pkgutil
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, cast

from browline.datasets.clip import Clip
from browline.datasets.dataset import Dataset
from browline.errors import InputError
from browline.evaluation.metrics import ConfusionMatrix
from browline_host.continual.methods import METHODS
from browline_host.training.architectures import validate_settings
from browline_host.training.settings import TrainSettings

log = logging.getLogger(__name__)

Accuracies = Sequence[Sequence[float | None]]
"""Entry [k][j] is the accuracy on the classes of step j after step k, or None if they have no test clips."""


@dataclass(frozen=True)
class ContinualExperiment:
    """The data set, method and class schedule of one class-incremental experiment."""

    dataset: Dataset
    """Learners read its metadata, such as the modalities. They train and test only on the clips passed to them."""
    settings: TrainSettings
    method: str
    order: tuple[str, ...]
    classes_per_step: int
    exemplar_budget: int
    """The maximum number of stored exemplars over all classes."""

    def __post_init__(self) -> None:
        if self.settings.arch not in (architectures := METHODS[self.method][1]):
            raise InputError(
                f"{self.method} does not work with --arch {self.settings.arch}. Use --arch {architectures[0]}."
            )
        if not 1 <= self.classes_per_step < len(self.order):
            raise InputError(
                f"--classes-per-step {self.classes_per_step} does not give two steps of {len(self.order)} classes. "
                f"Use a value below {len(self.order)}."
            )
        validate_settings(self.settings)
        self.learner_class.validate_experiment(self)

    @property
    def learner_class(self) -> type["ContinualLearner"]:
        return cast(type[ContinualLearner], pkgutil.resolve_name(METHODS[self.method][0]))

    @property
    def steps(self) -> list[tuple[str, ...]]:
        """The classes of each step. The last step may have fewer."""
        starts = range(0, len(self.order), self.classes_per_step)
        return [self.order[start : start + self.classes_per_step] for start in starts]

    def get_parameters(self) -> dict[str, Any]:
        exemplar_budget = self.exemplar_budget if self.learner_class.stores_exemplars else None
        return {
            "method": self.method,
            "classes_per_step": self.classes_per_step,
            "memory": exemplar_budget,
            "order": self.order,
        }


class ContinualLearner(ABC):
    stores_exemplars = False

    def __init__(self, experiment: ContinualExperiment, directory: Path) -> None:
        """`directory` stores checkpoints. A resumed run repeats every call, which must give the same result."""
        self.experiment = experiment

    @classmethod
    def validate_experiment(cls, experiment: ContinualExperiment) -> None:
        """Raise `InputError`, before any training, if the method does not support `experiment`."""
        if cls.stores_exemplars and experiment.exemplar_budget < len(experiment.order):
            raise InputError(
                f"--memory {experiment.exemplar_budget} cannot hold an exemplar of each of {len(experiment.order)} "
                f"classes. Increase --memory."
            )

    @abstractmethod
    def learn_classes(self, new_classes: Sequence[str], clips: Sequence[Clip]) -> None:
        """Train on `clips`, which are the training clips of `new_classes` only."""

    @abstractmethod
    def predict(self, clips: Sequence[Clip]) -> Sequence[str | None]:
        """Return a learnt class for each clip, or None for an unreadable clip, which is then not scored."""

    @abstractmethod
    def get_metadata(self) -> dict[str, Any]:
        """Return the learner's entries in the result, such as the settings that it selected."""

    def get_resumed_cpu_s(self) -> float:
        """Return the CPU time that earlier processes spent on the loaded checkpoints."""
        return 0.0


def compute_average_accuracy(accuracies: Accuracies) -> float | None:
    """Compute A (equation 3): the mean of the per-step accuracies after the last step."""
    scored = [accuracy for accuracy in accuracies[-1] if accuracy is not None]
    return fmean(scored) if scored else None


def compute_average_forgetting(accuracies: Accuracies) -> float | None:
    """Compute F (equations 4 and 5): the mean drop of each earlier step's accuracy from its previous maximum."""
    *earlier, last = accuracies
    drops = [
        max(row[step] or 0.0 for row in earlier[step:]) - final
        for step, final in enumerate(last[:-1])
        if final is not None
    ]
    return fmean(drops) if drops else None


def run_experiment(experiment: ContinualExperiment, directory: Path) -> dict[str, Any]:
    """Train step by step. After each step, test on all classes so far, without giving the learner a clip's step."""
    started_s = time.process_time()
    learner = experiment.learner_class(experiment, directory)
    train, test = experiment.dataset.splits["train"], experiment.dataset.splits["test"]
    learnt_classes: list[str] = []
    accuracies: list[list[float | None]] = []
    steps = []
    for step_number, classes in enumerate(experiment.steps, 1):
        learner.learn_classes(classes, [clip for clip in train if clip.label in classes])
        learnt_classes += classes
        clips = [clip for clip in test if clip.label in learnt_classes]
        predictions = learner.predict(clips) if clips else []
        scored = [
            (clip.label, prediction)
            for clip, prediction in zip(clips, predictions, strict=True)
            if prediction is not None
        ]
        is_correct_by_step = [
            [label == prediction for label, prediction in scored if label in step]
            for step in experiment.steps[:step_number]
        ]
        accuracies.append([fmean(step_results) if step_results else None for step_results in is_correct_by_step])
        accuracy = compute_average_accuracy(accuracies)
        steps.append(
            {
                "classes": list(classes),
                "accuracy": accuracy,
                "forgetting": compute_average_forgetting(accuracies),
                "accuracy_by_step": accuracies[-1],
            }
        )
        log.info(
            "Step %d of %d: %s",
            step_number,
            len(experiment.steps),
            "no test clips" if accuracy is None else f"{accuracy:.1%}",
        )
    confusion = ConfusionMatrix.from_predictions(
        learnt_classes, [label for label, _ in scored], [prediction for _, prediction in scored]
    )
    return {
        "accuracy": steps[-1]["accuracy"],
        "forgetting": steps[-1]["forgetting"],
        "steps": steps,
        **experiment.get_parameters(),
        "architecture": experiment.settings.arch,
        **learner.get_metadata(),
        "clips": confusion.clip_count,
        "confusion": confusion.counts.tolist(),
        "cpu_s": time.process_time() - started_s + learner.get_resumed_cpu_s(),
    }
