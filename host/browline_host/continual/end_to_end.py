"""The paper's methods, which train the temporal binding network end to end at every step."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from browline.datasets.clip import Clip
from browline.errors import InputError
from browline.teaching.herding import select_by_herding
from browline_host.continual.losses import (
    EwcAnchor,
    compute_distillation_loss,
    compute_fisher_information,
    compute_new_class_loss,
)
from browline_host.continual.protocol import ContinualExperiment, ContinualLearner
from browline_host.training.tbn.recipe import TbnRecipe
from browline_host.training.trainer import Batch, cross_entropy
from browline_models.tbn.network import Tbn


class EndToEndLearner(ContinualLearner):
    def __init__(self, experiment: ContinualExperiment, directory: Path) -> None:
        super().__init__(experiment, directory)
        self.recipe = TbnRecipe(experiment.dataset, experiment.settings, directory, experiment.steps[0])
        # Validate all clips now, so that an invalid clip of the last class does not fail after hours of training.
        self.recipe.prepare_training_clips(experiment.order, experiment.dataset.splits["train"])
        self.recipe.prepare_clips(experiment.dataset.splits["test"])
        self.old_class_count = 0
        """The number of classes learnt before the current step."""
        self._step = 0

    def learn_classes(self, new_classes: Sequence[str], clips: Sequence[Clip]) -> None:
        clips, self._step = self.recipe.prepare_clips(clips), self._step + 1
        if self.old_class_count:
            self.recipe.add_classes(new_classes)
        loss_function = self.compute_loss if self.old_class_count else cross_entropy
        self.recipe.fit(f"step-{self._step}", [*self.get_replay_clips(), *clips], loss_function)
        self.consolidate_step(new_classes, clips)
        self.old_class_count += len(new_classes)

    def predict(self, clips: Sequence[Clip]) -> list[str | None]:
        valid_clips = self.recipe.prepare_clips(clips)
        predictions = dict(zip(valid_clips, self.classify(valid_clips) if valid_clips else [], strict=True))
        return [predictions.get(clip) for clip in clips]

    def get_replay_clips(self) -> Sequence[Clip]:
        """Return the clips of earlier classes that are added to this step's training set."""
        return ()

    def compute_loss(self, network: Tbn, batch: Batch) -> Tensor:
        """Compute the training loss of every step after the first."""
        return cross_entropy(network, batch)

    def consolidate_step(self, new_classes: Sequence[str], clips: Sequence[Clip]) -> None:
        """Store the state that later steps need from this step."""

    def classify(self, clips: Sequence[Clip]) -> list[str]:
        return self.recipe.classify(clips)

    def get_metadata(self) -> dict[str, Any]:
        return self.recipe.get_metadata()

    def get_resumed_cpu_s(self) -> float:
        return self.recipe.trainer.resumed_cpu_s


class JointLearner(EndToEndLearner):
    """The upper bound: each step continues training on the clips of all classes so far."""

    _replay_clips: tuple[Clip, ...] = ()

    def get_replay_clips(self) -> Sequence[Clip]:
        return self._replay_clips

    def consolidate_step(self, new_classes: Sequence[str], clips: Sequence[Clip]) -> None:
        self._replay_clips += tuple(clips)


class FineTuneLearner(EndToEndLearner):
    @classmethod
    def validate_experiment(cls, experiment: ContinualExperiment) -> None:
        if experiment.classes_per_step == 1:
            raise InputError(
                f"{experiment.method} learns nothing from one class, as it only separates a step's new classes. "
                "Use --classes-per-step 2 or more, or a method that stores exemplars."
            )

    def compute_loss(self, network: Tbn, batch: Batch) -> Tensor:
        return compute_new_class_loss(network(batch), batch["label"], self.old_class_count)


class EwcLearner(FineTuneLearner):
    """Elastic weight consolidation (Kirkpatrick et al., 2017)."""

    _anchor: EwcAnchor | None = None

    def compute_loss(self, network: Tbn, batch: Batch) -> Tensor:
        assert self._anchor is not None
        return super().compute_loss(network, batch) + self._anchor.compute_penalty(network)

    def consolidate_step(self, new_classes: Sequence[str], clips: Sequence[Clip]) -> None:
        network, class_count = self.recipe.network, len(self.recipe.labels)
        if class_count < len(self.experiment.order):
            # cuDNN cannot backpropagate through an LSTM in evaluation mode.
            with torch.backends.cudnn.flags(enabled=False):
                fisher = compute_fisher_information(network, self._iter_losses(clips))
            self._anchor = EwcAnchor.from_network(network, fisher, self._anchor, self.old_class_count / class_count)

    def _iter_losses(self, clips: Sequence[Clip]) -> Iterator[Tensor]:
        for batch in self.recipe.trainer.iter_batches(self.recipe.make_examples(clips), 1):
            yield cross_entropy(self.recipe.network, batch)


class DistillationLearner(EndToEndLearner):
    _teacher: Tbn

    def compute_distillation_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        with torch.no_grad():
            old_logits = self._teacher(batch)
        return compute_distillation_loss(logits, old_logits)

    def consolidate_step(self, new_classes: Sequence[str], clips: Sequence[Clip]) -> None:
        self._teacher = copy.deepcopy(self.recipe.network).eval()


class LwfLearner(DistillationLearner, FineTuneLearner):
    """Learning without forgetting (Li and Hoiem, 2017)."""

    def compute_loss(self, network: Tbn, batch: Batch) -> Tensor:
        logits = network(batch)
        return compute_new_class_loss(logits, batch["label"], self.old_class_count) + self.compute_distillation_loss(
            logits, batch
        )


class IcarlLearner(DistillationLearner):
    """iCaRL (Rebuffi et al., 2017): replay of herded exemplars, distillation, and the nearest mean of exemplars."""

    stores_exemplars = True

    def __init__(self, experiment: ContinualExperiment, directory: Path) -> None:
        super().__init__(experiment, directory)
        self.exemplars: dict[str, list[Clip]] = {}

    def get_replay_clips(self) -> Sequence[Clip]:
        return [clip for clips in self.exemplars.values() for clip in clips]

    def compute_loss(self, network: Tbn, batch: Batch) -> Tensor:
        logits = network(batch)
        return functional.cross_entropy(logits, batch["label"]) + self.compute_distillation_loss(logits, batch)

    def consolidate_step(self, new_classes: Sequence[str], clips: Sequence[Clip]) -> None:
        super().consolidate_step(new_classes, clips)
        exemplars_per_class = self.experiment.exemplar_budget // len(self.recipe.labels)
        self.exemplars = {
            label: class_exemplars[:exemplars_per_class] for label, class_exemplars in self.exemplars.items()
        }
        for label in new_classes:
            class_clips = [clip for clip in clips if clip.label == label]
            self.exemplars[label] = [
                class_clips[row]
                for row in select_by_herding(self._embed_clips(class_clips).numpy(), exemplars_per_class)
            ]

    def classify(self, clips: Sequence[Clip]) -> list[str]:
        exemplars = torch.split(
            self._embed_clips(self.get_replay_clips()),
            [len(class_exemplars) for class_exemplars in self.exemplars.values()],
        )
        return [
            self.recipe.labels[index]
            for index in classify_by_nearest_mean(self._embed_clips(clips), exemplars).tolist()
        ]

    def _embed_clips(self, clips: Sequence[Clip]) -> Tensor:
        return functional.normalize(self.recipe.infer(self.recipe.network.embed, clips))


def classify_by_nearest_mean(features: Tensor, exemplars: Sequence[Tensor]) -> Tensor:
    """Return for each row of `features` the class whose L2-normalised exemplar mean is nearest."""
    means = functional.normalize(torch.stack([class_features.mean(0) for class_features in exemplars]))
    return (features @ means.T).argmax(1)
