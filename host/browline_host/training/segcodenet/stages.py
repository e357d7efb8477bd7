"""The paper's training stages: each stream separately, frozen and then fine-tuned, followed by joint training."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.optim import Optimizer, RAdam

from browline.datasets.clip import Clip
from browline_host.training.segcodenet.streams import ExampleBuilder
from browline_host.training.settings import TrainSettings
from browline_host.training.trainer import Batch, ExampleSet, Stage, Trainer
from browline_models.segcodenet.assembly import SegCodeNet, SegCodeNetConfig
from browline_models.segcodenet.network import NetworkOutput, SequenceClassifier, scatter_valid_rows

EPOCHS, LEARNING_RATE, BATCH_SIZE = 100, 1e-3, 32
FINE_TUNING_RATE_FACTOR = 0.1  # multiplies the learning rate
MAX_END_TO_END_SIZE = 64  # the paper's last stage trains the extractors only at this size, to fit in memory
MAX_PIXELS_PER_BATCH = 80 * 224**2  # applies when the extractors are trained


class ClipClassifier(nn.Module):
    """A classifier preceded by its extractors. If `extractors` is empty, batches contain features instead of images."""

    def __init__(self, classifier: SequenceClassifier, extractors: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.classifier, self.extractors = classifier, nn.ModuleDict(extractors)

    def compute_output(self, batch: Batch) -> NetworkOutput:
        valid = batch["valid"]
        features = {
            name: scatter_valid_rows(extractor(batch[name][valid > 0]), valid)
            for name, extractor in self.extractors.items()
        }
        output: NetworkOutput = self.classifier(features or batch, valid)
        return output

    def forward(self, batch: Batch) -> Tensor:
        return self.compute_output(batch).logits


@dataclass(frozen=True)
class StagedTrainer:
    config: SegCodeNetConfig
    settings: TrainSettings
    training_set: ExampleBuilder
    held_out_set: ExampleBuilder

    @property
    def epochs(self) -> int:
        return self.settings.epochs or EPOCHS

    @property
    def fine_tune_epochs(self) -> int:
        return self.epochs if self.settings.fine_tune_epochs is None else self.settings.fine_tune_epochs

    @property
    def learning_rate(self) -> float:
        return self.settings.learning_rate or LEARNING_RATE

    def train_stream(self, trainer: Trainer, network: SegCodeNet, name: str) -> None:
        """Train stream `name` with a temporary classifier, and copy only its projection into `network`."""
        torch.manual_seed(self.settings.seed)
        stream_classifier = SequenceClassifier(
            {name: network.widths[name]},
            self.config.class_count,
            self.config.hidden_size,
            subtract_clip_mean=self.config.subtract_clip_mean,
        )
        extractors = {name: network.extractors[name]}
        self._train_frozen(trainer, f"{name}-frozen", stream_classifier, extractors)
        if self.fine_tune_epochs:
            self._train_end_to_end(
                trainer,
                f"{name}-fine-tuned",
                stream_classifier,
                extractors,
                self.fine_tune_epochs,
                FINE_TUNING_RATE_FACTOR,
            )
        network.classifier.projections[name].load_state_dict(stream_classifier.projections[name].state_dict())

    def train_jointly(self, trainer: Trainer, network: SegCodeNet) -> float | None:
        """Train both streams together and return the accuracy on the held-out clips."""
        extractors = dict(network.extractors.items())
        if self.fine_tune_epochs and self.config.size <= MAX_END_TO_END_SIZE:
            return self._train_end_to_end(trainer, "together", network.classifier, extractors, self.epochs, 1)
        return self._train_frozen(trainer, "together", network.classifier, extractors)

    def _train_frozen(
        self, trainer: Trainer, name: str, classifier: SequenceClassifier, extractors: Mapping[str, nn.Module]
    ) -> float | None:
        training_examples, held_out_examples = (
            builder.make_feature_examples(trainer, extractors) for builder in (self.training_set, self.held_out_set)
        )
        create_optimiser = partial(RAdam, classifier.parameters(), self.learning_rate)
        return self._fit_stage(
            trainer,
            name,
            ClipClassifier(classifier, {}),
            training_examples,
            held_out_examples,
            create_optimiser,
            self.epochs,
            BATCH_SIZE,
        )

    def _train_end_to_end(
        self,
        trainer: Trainer,
        name: str,
        classifier: SequenceClassifier,
        extractors: Mapping[str, nn.Module],
        epochs: int,
        classifier_rate_factor: float,
    ) -> float | None:
        network = ClipClassifier(classifier, extractors)
        training_examples, held_out_examples = (
            builder.make_image_examples(list(extractors)) for builder in (self.training_set, self.held_out_set)
        )
        groups = [
            {"params": classifier.parameters(), "lr": self.learning_rate * classifier_rate_factor},
            {"params": network.extractors.parameters(), "lr": self.learning_rate * FINE_TUNING_RATE_FACTOR},
        ]
        max_batch_size = MAX_PIXELS_PER_BATCH // (
            self.training_set.max_frame_count * len(extractors) * self.config.size**2
        )
        batch_size = min(max(max_batch_size, 2), BATCH_SIZE)
        return self._fit_stage(
            trainer, name, network, training_examples, held_out_examples, partial(RAdam, groups), epochs, batch_size
        )

    def _fit_stage(
        self,
        trainer: Trainer,
        name: str,
        network: ClipClassifier,
        training_examples: ExampleSet[Clip],
        held_out_examples: ExampleSet[Clip],
        create_optimiser: Callable[[], Optimizer],
        epochs: int,
        batch_size: int,
    ) -> float | None:
        batch_size = self.settings.batch_size or batch_size
        stage = Stage(
            name=name,
            epochs=epochs,
            batch_size=batch_size,
            create_optimisers=lambda: [create_optimiser()],
            compute_score=partial(compute_accuracy, trainer, network, held_out_examples, batch_size)
            if held_out_examples.items
            else None,
            scores_initial_weights=bool(network.extractors),
        )
        return max(trainer.fit(network, training_examples, stage), default=None)


def compute_accuracy(trainer: Trainer, network: nn.Module, examples: ExampleSet[Clip], batch_size: int) -> float:
    return float(trainer.infer(lambda batch: network(batch).argmax(1) == batch["label"], examples, batch_size).mean())
