"""The training runs of the paper's tables. Tables with the same output directory reuse them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from browline import atomic
from browline.datasets.clip import Clip
from browline.errors import InputError
from browline.evaluation.metrics import ConfusionMatrix
from browline_host.reproduce.grid import ExperimentGrid
from browline_host.reproduce.plots import plot_attention
from browline_host.training import i3d
from browline_host.training.architectures import validate_settings
from browline_host.training.run_directory import describe_run, lock_run_directory
from browline_host.training.segcodenet.run import build_config, create_inference_function, load_streams, train_model
from browline_host.training.segcodenet.streams import Streams
from browline_host.training.settings import COMMON_SETTINGS, TrainSettings
from browline_host.training.subsampling import filter_decodable
from browline_models.segcodenet.network import NetworkOutput

ATTENTION_IMAGE = "attention.png"
TWO_STREAMS, ONE_STREAM, NO_GATES, NO_FRAME_ATTENTION = "two streams", "one stream", "no gates", "no frame attention"
_OVERRIDES: dict[str, dict[str, Any]] = {
    TWO_STREAMS: {},
    ONE_STREAM: {"masks": "none", "unlabelled": ()},
    NO_GATES: {"stream_attention": False},
    NO_FRAME_ATTENTION: {"frame_attention": False},
}


@dataclass(frozen=True)
class RunResult:
    name: str
    labels: tuple[str, ...]
    metrics: dict[str, Any]
    directory: Path

    @property
    def confusion(self) -> ConfusionMatrix:
        return ConfusionMatrix.from_predictions(self.labels, self.metrics["truth"], self.metrics["predicted"])

    @property
    def is_correct(self) -> list[bool]:
        return [
            label == prediction
            for label, prediction in zip(self.metrics["truth"], self.metrics["predicted"], strict=True)
        ]


class ExperimentRunner:
    def __init__(self, grid: ExperimentGrid, *, with_i3d: bool = False) -> None:
        """Validate the settings, masks and weight files before any training."""
        user_settings = grid.settings
        if user_settings.masks == "none" or not (user_settings.stream_attention and user_settings.frame_attention):
            raise InputError(
                "the tables run these ablations themselves. "
                "Omit --masks none, --no-stream-attention and --no-frame-attention."
            )
        grid.validate_options()
        weights = () if with_i3d else user_settings.weights
        self._settings = replace(
            user_settings, arch="segcodenet", masks=user_settings.masks or "teacher", weights=weights
        )
        validate_settings(self._settings)
        self._grid, self._test_clips = grid, filter_decodable(grid.dataset.get_split("test"))
        Streams(build_config(grid.dataset, self._test_clips, self._settings)).require_masks(self._test_clips)
        if with_i3d:
            i3d.create_initial_networks(len(grid.dataset.labels), user_settings.weights)

    def run_segcodenet(self, variant: str, size: int) -> RunResult:
        """Train and test `variant`. All variants of one `size` start their last stage from the same trained streams."""
        full_settings = replace(self._settings, size=size)
        settings, streams_directory = (
            replace(full_settings, **_OVERRIDES[variant]),
            self._grid.directory / "streams" / str(size),
        )

        def execute(directory: Path) -> dict[str, Any]:
            with lock_run_directory(streams_directory, describe_run(self._grid.dataset, full_settings)):
                result = train_model(self._grid.dataset, settings, directory, streams_directory)
            streams = load_streams(directory, result.run)
            outputs = list(map(create_inference_function(streams, result.weights), self._test_clips))
            predicted = [result.run.labels[int(output.logits.argmax())] for output in outputs]
            attention_metrics = (
                self._analyse_attention(streams, outputs, predicted, directory) if variant == TWO_STREAMS else {}
            )
            return {"predicted": predicted, "held_out_accuracy": result.accuracy, **attention_metrics}

        return self._load_or_run(variant, size, settings, execute)

    def run_i3d(self, size: int) -> RunResult:
        supported = (COMMON_SETTINGS | i3d.SUPPORTED_SETTINGS) - {"backbone", "window_s"}
        user_settings = {name: value for name, value in vars(self._grid.settings).items() if name in supported}
        settings = replace(TrainSettings(**user_settings), arch="i3d", size=size)

        def execute(directory: Path) -> dict[str, Any]:
            result = i3d.train_model(self._grid.dataset, settings, directory)
            predicted = list(map(i3d.create_predictor(directory, result.run, result.weights), self._test_clips))
            return {"predicted": predicted, "held_out_accuracy": result.accuracy}

        return self._load_or_run("I3D", size, settings, execute)

    def _load_or_run(
        self, name: str, size: int, settings: TrainSettings, execute: Callable[[Path], dict[str, Any]]
    ) -> RunResult:
        run_name, truth = f"{name.lower().replace(' ', '-')}-{size}", [clip.label for clip in self._test_clips]
        metrics = self._grid.load_or_run(run_name, settings, lambda directory: {"truth": truth, **execute(directory)})
        return RunResult(name, self._grid.dataset.labels, metrics, self._grid.directory / "runs" / run_name)

    def _analyse_attention(
        self, streams: Streams, outputs: Sequence[NetworkOutput], predicted: Sequence[str], directory: Path
    ) -> dict[str, Any]:
        """Compute the data of figures 7 and 8.

        Figure 8 shows the correctly classified clip with the widest attention range.
        """
        gates, labels = (
            np.array([output.gates[0].tolist() for output in outputs]),
            np.array([clip.label for clip in self._test_clips]),
        )
        by_class = {
            label: dict(zip(streams.config.streams, gates[labels == label].mean(0).tolist(), strict=True))
            for label in self._grid.dataset.labels
            if label in labels
        }
        attention: dict[Clip, list[float]] = {
            clip: output.attention[0].tolist() for clip, output in zip(self._test_clips, outputs, strict=True)
        }
        is_correct = {
            clip: clip.label == prediction for clip, prediction in zip(self._test_clips, predicted, strict=True)
        }
        clip = max(self._test_clips, key=lambda clip: (is_correct[clip], np.ptp(attention[clip])))
        frame_indices = streams.sampling.sample_indices(clip)[0]
        images = [streams.load_images(clip, frame_indices, name) for name in streams.config.streams]
        atomic.write_file(directory / ATTENTION_IMAGE, plot_attention(frame_indices, attention[clip], images))
        return {
            "gates": by_class,
            "attention": {"clip": clip.name, "frames": frame_indices, "weights": attention[clip]},
        }
