"""`--arch i3d`: inflated Inception-V1 networks on RGB and on TV-L1 flow, trained separately, with averaged logits."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import cv2
import msgspec
import numpy as np
import torch
from msgspec import Struct, field
from numpy.random import Generator
from skimage.registration import optical_flow_tvl1
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import GoogLeNet, googlenet

from browline.datasets.clip import Clip
from browline.datasets.dataset import Dataset
from browline.errors import InputError
from browline.pipeline.camera_signals import resize_to_square
from browline.samples import PERIOD_NS, Float32Array
from browline_export.features.cache import load_or_compute
from browline_export.training_run import TrainingRun
from browline_host.training.architectures import TrainingResult, create_run_record
from browline_host.training.frames import read_frame_times, read_frames
from browline_host.training.processes import select_device
from browline_host.training.settings import TrainSettings
from browline_host.training.subsampling import (
    Subsampling,
    compute_sampling_weights,
    read_square_frames,
    split_decodable_clips,
)
from browline_host.training.trainer import Batch, ExampleSet, Stage, Trainer, make_cosine_schedule
from browline_models.backbones import translate_download_error
from browline_models.i3d import CHANNELS, InflatedInception

SUPPORTED_SETTINGS = frozenset(
    {"epochs", "batch_size", "learning_rate", "mixed_precision", "frames", "starts", "weights"}
)
FRAME_COUNT, EPOCHS, BATCH_SIZE, LEARNING_RATE = 64, 100, 6, 0.01
CROP_MARGIN = 256 / 224  # the ratio of frame size to crop size
MAX_FLOW = 20 / 256  # as a fraction of the frame size
NO_WEIGHTS = "none"


class I3dConfig(Struct, frozen=True):
    size: int = field(name="size")
    frame_count: int = field(name="frames")
    start_count: int = field(name="starts")


def compute_flow(clip: Clip, frame_indices: Sequence[int], size: int) -> Float32Array:
    """Return flow [frames, size, size, 2] (right, down) in -1 to 1, scaled to a 40 ms interval at any frame rate."""

    def compute_arrays() -> dict[str, np.ndarray]:
        times = read_frame_times(clip)
        next_indices = (
            times.searchsorted(times[list(frame_indices)] + PERIOD_NS * 0.8).clip(max=len(times) - 1).tolist()
        )
        grey_frames = [
            cv2.cvtColor(resize_to_square(frame, size), cv2.COLOR_RGB2GRAY)
            for frame in read_frames(clip, [*frame_indices, *next_indices])
        ]
        flows = [
            optical_flow_tvl1(*pair)[::-1]  # type: ignore[no-untyped-call]
            for pair in zip(grey_frames, grey_frames[len(frame_indices) :], strict=False)
        ]
        periods = ((times[next_indices] - times[list(frame_indices)]) / PERIOD_NS).clip(0.8)
        normalised_flow = np.moveaxis(np.array(flows), 1, -1) / (periods[:, None, None, None] * MAX_FLOW * size)
        return {"flow": (127 * normalised_flow.clip(-1, 1)).round().astype(np.int8)}

    return np.asarray(
        load_or_compute(clip, ("tv-l1", list(frame_indices), size), compute_arrays)["flow"] / np.float32(127),
        np.float32,
    )


def load_video(config: I3dConfig, stream: str, clip: Clip, rng: Generator | None) -> Float32Array:
    """Return [frames, size, size, channels], repeating the frames of a short clip.

    There is no flip augmentation, because classes may differ only in direction.
    """
    index_sets, frame_size = (
        Subsampling(config.frame_count, config.start_count).sample_indices(clip),
        round(config.size * CROP_MARGIN),
    )
    frame_indices = index_sets[0 if rng is None else rng.integers(len(index_sets))]
    video = (
        read_square_frames(clip, frame_indices, frame_size) / np.float32(127.5) - 1
        if stream == "rgb"
        else compute_flow(clip, frame_indices, frame_size)
    )
    margin = frame_size - config.size
    top, left = (margin // 2,) * 2 if rng is None else rng.integers(margin + 1, size=2)
    repeated_indices = np.arange(config.frame_count) * len(frame_indices) // config.frame_count
    return np.asarray(video[repeated_indices, top : top + config.size, left : left + config.size], np.float32)


def _compute_logits(network: nn.Module, video: Tensor) -> Tensor:
    return cast(Tensor, network(video.permute(0, 4, 1, 2, 3)))


def _create_networks(class_count: int, imagenet_streams: Sequence[str] = ()) -> nn.ModuleDict:
    def create_inception(stream: str) -> Any:
        if stream not in imagenet_streams:
            return GoogLeNet(aux_logits=False, init_weights=False)
        hint = ", or use --weights with Kinetics files or `none`"
        with translate_download_error("Inception-V1", "download.pytorch.org", hint):
            return googlenet(weights="IMAGENET1K_V1", progress=False)

    networks = nn.ModuleDict(
        {name: InflatedInception(create_inception(name), width, class_count) for name, width in CHANNELS.items()}
    )
    return networks.to(memory_format=torch.channels_last_3d)


def create_initial_networks(class_count: int, weight_files: Sequence[str]) -> nn.ModuleDict:
    """Load each Kinetics file into the stream with its channel count.

    Other streams get ImageNet weights, or random weights if `weight_files` contains `none`.
    """
    files: dict[str, tuple[str, Mapping[str, Tensor]]] = {}
    for name in weight_files:
        if name != NO_WEIGHTS:
            stream, weights = _load_kinetics_file(name)
            if stream in files:
                raise InputError(f"{files[stream][0]} and {name} are both for {stream}. Pass one file per stream.")
            files[stream] = name, weights
    networks = _create_networks(
        class_count, [] if NO_WEIGHTS in weight_files else [name for name in CHANNELS if name not in files]
    )
    for stream, (name, weights) in files.items():
        try:
            networks[stream].load_kinetics_weights(weights)  # type: ignore[operator]
        except RuntimeError as error:
            raise _make_weights_error(name) from error
    return networks


def _load_kinetics_file(name: str) -> tuple[str, Mapping[str, Tensor]]:
    if not Path(name).is_file():
        raise InputError(f"{name}: there is no such file of weights. Check the path.")
    try:
        weights = torch.load(name, map_location="cpu", weights_only=True)
        (stem,) = (tensor for key, tensor in weights.items() if key.endswith("Conv3d_1a_7x7.conv3d.weight"))
        return {width: stream for stream, width in CHANNELS.items()}[stem.shape[1]], weights
    except (pickle.UnpicklingError, RuntimeError, EOFError, ValueError, LookupError, AttributeError) as error:
        raise _make_weights_error(name) from error


def _make_weights_error(name: str) -> InputError:
    return InputError(f"{name} does not contain I3D weights. Use rgb_imagenet.pt or flow_imagenet.pt of pytorch-i3d.")


def train_model(dataset: Dataset, settings: TrainSettings, directory: Path) -> TrainingResult:
    if settings.backbone or settings.window_s:
        raise InputError("I3D always runs Inception-V1 on complete clips. Omit --backbone and --window.")
    training_clips, held_out = split_decodable_clips(dataset, settings)
    config = I3dConfig(settings.size or 224, settings.frames or FRAME_COUNT, settings.starts or 1)
    run = create_run_record(dataset, settings, config, tuple(clip.name for clip in held_out))
    torch.manual_seed(settings.seed)
    networks = create_initial_networks(len(dataset.labels), settings.weights)
    trainer = Trainer(directory, settings.seed, settings.mixed_precision)
    epochs, batch_size = settings.epochs or EPOCHS, settings.batch_size or BATCH_SIZE

    def make_examples(clips: Sequence[Clip], streams: Sequence[str]) -> ExampleSet[Clip]:
        def load_example(clip: Clip, rng: Generator | None) -> dict[str, object]:
            videos = {stream: load_video(config, stream, clip, rng) for stream in streams}
            return {**videos, "label": dataset.labels.index(clip.label)}

        return ExampleSet(clips, load_example, compute_sampling_weights(clips), decodes_images=True)

    def compute_accuracy(*streams: str) -> float:
        def check_predictions(batch: Batch) -> Tensor:
            return _average_logits(networks, {stream: batch[stream] for stream in streams}).argmax(1) == batch["label"]

        return float(trainer.infer(check_predictions, make_examples(held_out, streams), batch_size).mean())

    def compute_loss(stream: str, network: nn.Module, batch: Batch) -> Tensor:
        return functional.cross_entropy(_compute_logits(network, batch[stream]), batch["label"])

    def create_optimisers(network: nn.Module) -> list[torch.optim.SGD]:
        return [torch.optim.SGD(network.parameters(), settings.learning_rate or LEARNING_RATE, momentum=0.9)]

    for stream, network in networks.items():
        stage = Stage(
            name=stream,
            epochs=epochs,
            batch_size=batch_size,
            create_optimisers=partial(create_optimisers, network),
            rate_schedule=make_cosine_schedule(epochs),
            loss=partial(compute_loss, stream),
            compute_score=partial(compute_accuracy, stream) if held_out else None,
        )
        trainer.fit(network, make_examples(training_clips, [stream]), stage)
    return TrainingResult(run, networks.state_dict(), compute_accuracy(*CHANNELS) if held_out else None)


def _average_logits(networks: nn.ModuleDict, videos: Mapping[str, Tensor]) -> Tensor:
    return torch.stack([_compute_logits(networks[stream], video) for stream, video in videos.items()]).mean(0)


def create_predictor(directory: Path, run: TrainingRun, weights: Mapping[str, Tensor]) -> Callable[[Clip], str]:
    config, networks, device = (
        msgspec.convert(run.config, I3dConfig),
        _create_networks(len(run.labels)),
        select_device(),
    )
    networks.load_state_dict(weights)
    networks.to(device).eval()

    @torch.no_grad()
    def predict_clip(clip: Clip) -> str:
        videos = {name: torch.tensor(load_video(config, name, clip, None)[None], device=device) for name in CHANNELS}
        return run.labels[int(_average_logits(networks, videos).argmax())]

    return predict_clip
