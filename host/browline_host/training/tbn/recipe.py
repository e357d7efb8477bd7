"""The paper's training procedure (section V-A), used by `train`, `continual` and `reproduce`."""

import hashlib
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from math import ceil
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec
import numpy as np
import torch
from msgspec import Struct, field
from numpy.random import Generator
from torch import Tensor
from torch.optim import SGD, Optimizer, RMSprop
from torch.utils.data import default_collate

from browline.datasets.clip import Clip
from browline.datasets.dataset import Dataset, map_valid_clips, subsample_clips
from browline.inference.networks import Arrays
from browline.samples import Image
from browline_export.training_run import TrainingRun
from browline_host.training.architectures import TrainingResult, create_run_record
from browline_host.training.datasets import require_all_classes, sample_durations_s, split_training_clips
from browline_host.training.processes import select_device
from browline_host.training.settings import TrainSettings
from browline_host.training.store import ArrayStore
from browline_host.training.tbn.sampling import Sampler
from browline_host.training.trainer import Batch, ExampleSet, Loss, Stage, Trainer, cross_entropy, make_step_schedule
from browline_models.tbn.network import Tbn, TbnConfig, restore_tbn

MOMENTUM, WEIGHT_DECAY, MAX_GRADIENT_NORM = 0.9, 5e-4, 20.0
WINDOW_RANGE_S = (2.0, 20.0)  # the paper's clips last about 17 s
CLIPS_TO_STANDARDISE = 256
FROZEN_BATCH_SIZE = 24


class Schedule(Struct, frozen=True):
    """The defaults are the paper's."""

    epochs: int = field(name="epochs", default=50)
    batch_size: int = field(name="batch_size", default=8)
    learning_rate: float = field(name="learning_rate", default=0.001)
    imu_learning_rate: float = field(name="imu_learning_rate", default=0.001)
    decay_at: tuple[int, ...] = field(name="decay_at", default=(10, 20))
    frozen_batch_norm: bool = field(name="frozen_batch_norm", default=False)

    @classmethod
    def from_paper(cls, config: TbnConfig) -> "Schedule":
        return cls(batch_size=32) if config.modalities == ("acc",) else cls()


SUPPORTED_SETTINGS = frozenset({*Schedule.__struct_fields__, "trained_blocks", "mixed_precision"})


def _select_overrides(settings: TrainSettings, names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(settings, name)) is not None}


def build_config(dataset: Dataset, settings: TrainSettings) -> TbnConfig:
    """The paper uses complete clips, so the default window is the 90th percentile clip duration."""
    durations_s = [np.clip(duration_s, *WINDOW_RANGE_S) for duration_s in sample_durations_s(dataset.splits["train"])]
    window_s = settings.window_s or ceil(2 * np.quantile(durations_s or WINDOW_RANGE_S, 0.9) - 1e-6) / 2
    rgb_settings = _select_overrides(settings, ["backbone", "size", "trained_blocks"])
    return TbnConfig(dataset.get_modalities(settings.modalities), window_s, **rgb_settings)


class TbnRecipe:
    """A network with the trainer and sampler that train and test it on clips. Output k is class `labels[k]`."""

    def __init__(self, dataset: Dataset, settings: TrainSettings, directory: Path, labels: Sequence[str]) -> None:
        self.config = build_config(dataset, settings)
        self.schedule = msgspec.structs.replace(
            Schedule.from_paper(self.config), **_select_overrides(settings, Schedule.__struct_fields__)
        )
        self.trainer = Trainer(directory, settings.seed, settings.mixed_precision)
        self.labels = list(labels)
        self._seed, self._root = settings.seed, dataset.root
        torch.manual_seed(self._seed)
        self.network = Tbn(self.config, len(labels)).to(self.trainer.device).eval()
        self._sampler, self._store = Sampler(self.config), ArrayStore()
        self._attempted_clips: set[Clip] = set()
        self._is_standardised = False

    def add_classes(self, labels: Sequence[str]) -> None:
        self.labels += labels
        torch.manual_seed(self._seed + zlib.crc32(b"%d classes" % len(self.labels)))
        self.network.add_classes(len(labels))

    def prepare_clips(self, clips: Sequence[Clip]) -> list[Clip]:
        """Prepare `clips` and return the readable ones. The other methods accept only prepared clips."""
        if new_clips := [clip for clip in clips if clip not in self._attempted_clips]:
            for clip, arrays in map_valid_clips(new_clips, self._prepare_clip, "Preparing clips"):
                self._store[clip] = arrays
            self._attempted_clips.update(new_clips)
        return [clip for clip in clips if clip in self._store]

    def prepare_training_clips(self, labels: Sequence[str], clips: Sequence[Clip]) -> list[Clip]:
        valid_clips = self.prepare_clips(clips)
        require_all_classes(labels, valid_clips, self._root)
        return valid_clips

    def make_examples(self, clips: Sequence[Clip]) -> ExampleSet[Clip]:
        class_indices = {label: index for index, label in enumerate(self.labels)}

        def load_example(clip: Clip, rng: Generator | None) -> dict[str, Any]:
            return {"label": class_indices[clip.label], **self._sampler.sample(clip, self._store[clip], rng)}

        return ExampleSet(
            clips,
            load_example,
            decodes_images=self.network.rgb_branch is not None and self.config.trained_blocks is None,
        )

    def fit(self, name: str, clips: Sequence[Clip], loss: Loss = cross_entropy) -> None:
        examples, schedule = self.make_examples(clips), self.schedule
        if not self._is_standardised:  # fit on the first step only: later classes are not available yet
            self._fit_standardisers(subsample_clips(clips, CLIPS_TO_STANDARDISE))
            self._is_standardised = True
        stage = Stage(
            name=name,
            epochs=schedule.epochs,
            batch_size=schedule.batch_size,
            create_optimisers=self._create_optimisers,
            rate_schedule=make_step_schedule(*schedule.decay_at),
            loss=loss,
            max_gradient_norm=MAX_GRADIENT_NORM,
            frozen_batch_norm=schedule.frozen_batch_norm,
        )
        self.trainer.fit(self.network, examples, stage)

    def infer(self, function: Callable[[Batch], Tensor], clips: Sequence[Clip]) -> Tensor:
        return self.trainer.infer(function, self.make_examples(clips), max(self.schedule.batch_size, 16))

    def classify(self, clips: Sequence[Clip]) -> list[str]:
        return [self.labels[index] for index in self.infer(self.network, clips).argmax(1).tolist()] if clips else []

    def get_metadata(self) -> dict[str, Any]:
        return {"network": msgspec.to_builtins(self.config), "schedule": msgspec.to_builtins(self.schedule)}

    def _create_optimisers(self) -> list[Optimizer]:
        """Use SGD for the RGB branch and RMSprop for the IMU branches.

        The fusion and output layers use SGD if there is an RGB branch.
        """
        network, schedule = self.network, self.schedule
        common_parameters = [*network.fusion.parameters(), *network.classifier.parameters()]
        optimisers: list[Optimizer] = []
        if network.rgb_branch is not None:
            sgd_parameters = [*network.rgb_branch.trainable.parameters(), *common_parameters]
            optimisers.append(
                SGD(sgd_parameters, schedule.learning_rate, MOMENTUM, weight_decay=WEIGHT_DECAY, fused=True)
            )
        if network.imu_branches:
            rmsprop_parameters = [
                *network.imu_branches.parameters(),
                *(common_parameters if network.rgb_branch is None else []),
            ]
            optimisers.append(RMSprop(rmsprop_parameters, schedule.imu_learning_rate, weight_decay=WEIGHT_DECAY))
        return optimisers

    def _fit_standardisers(self, clips: Sequence[Clip]) -> None:
        if self.config.has_imu:
            imu = ({name: self._store[clip][name] for name in ("imu", "imu_mask")} for clip in clips)
            batch = default_collate([self._sampler.sample(*pair, None) for pair in zip(clips, imu, strict=True)])
            self.network.binding.fit_standardiser(batch["imu"], batch["imu_mask"])
        if self.network.rgb_branch is not None and self.config.trained_blocks == 0:
            frozen_features = np.concatenate([self._store[clip]["frozen_features"] for clip in clips])
            self.network.rgb_branch.standardiser.fit(torch.from_numpy(frozen_features).float(), shared_scale=True)

    def _prepare_clip(self, clip: Clip) -> Arrays:
        arrays = self._sampler.prepare(clip)
        if self.network.rgb_branch is None or self.config.trained_blocks is None:
            return arrays
        return self._sampler.add_frozen_features(clip, arrays, self._run_frozen_blocks, self._frozen_fingerprint)

    def _run_frozen_blocks(self, frames: Image) -> Any:
        assert self.network.rgb_branch is not None
        with torch.no_grad(), self.trainer.autocast():
            batches = torch.split(torch.from_numpy(frames).to(self.trainer.device), FROZEN_BATCH_SIZE)
            return torch.cat([self.network.rgb_branch.frozen(batch) for batch in batches]).half().cpu().numpy()

    @cached_property
    def _frozen_fingerprint(self) -> str:
        assert self.network.rgb_branch is not None
        frozen = self.network.rgb_branch.frozen
        digest = hashlib.sha256(f"{frozen} {self.trainer.precision}".encode())
        for values in frozen.state_dict().values():
            digest.update(values.cpu().numpy().tobytes())
        return digest.hexdigest()


def train_model(dataset: Dataset, settings: TrainSettings, directory: Path) -> TrainingResult:
    """Train with some clips held out, since `export` tunes the device's classifier on unseen clips."""
    clips, held_out = split_training_clips(dataset, settings)
    recipe = TbnRecipe(dataset, settings, directory, dataset.labels)
    run = create_run_record(dataset, settings, recipe.config, tuple(clip.name for clip in held_out))
    recipe.prepare_clips(dataset.training_clips)
    recipe.fit("tbn", recipe.prepare_training_clips(dataset.labels, clips))
    held_out = recipe.prepare_clips(held_out)
    is_correct = [
        prediction == clip.label for prediction, clip in zip(recipe.classify(held_out), held_out, strict=True)
    ]
    return TrainingResult(run, recipe.network.state_dict(), fmean(is_correct) if is_correct else None)


def create_predictor(directory: Path, run: TrainingRun, weights: Mapping[str, Tensor]) -> Callable[[Clip], str]:
    config, device = msgspec.convert(run.config, TbnConfig), select_device()
    network, sampler = restore_tbn(config, weights).to(device), Sampler(config)

    def predict_clip(clip: Clip) -> str:
        example = sampler.sample(clip, sampler.prepare(clip), None)
        with torch.no_grad():
            logits = network({name: torch.tensor(values[None], device=device) for name, values in example.items()})
        return run.labels[int(logits.argmax())]

    return predict_clip
