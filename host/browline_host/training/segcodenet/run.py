"""`--arch segcodenet`: trains SegCodeNet on a data set and its masks, and classifies clips with the run."""

from collections.abc import Callable, Mapping, Sequence
from math import ceil
from pathlib import Path

import msgspec
import numpy as np
import torch

from browline import atomic
from browline.datasets.clip import Clip
from browline.datasets.dataset import Dataset, open_dataset
from browline.errors import InputError
from browline.samples import PERIOD_NS, RATE_HZ, SECOND_NS
from browline_export.training_run import TrainingRun, load_run
from browline_host.masks import distillation
from browline_host.masks.store import MaskConfig
from browline_host.masks.unlabelled import find_unlabelled_clips
from browline_host.training.architectures import TrainingResult, create_run_record
from browline_host.training.frames import read_frame_times
from browline_host.training.processes import run_on_leader, select_device
from browline_host.training.segcodenet.stages import ClipClassifier, StagedTrainer
from browline_host.training.segcodenet.streams import ExampleBuilder, Streams
from browline_host.training.settings import TrainSettings
from browline_host.training.subsampling import PAPER_FRAMES, filter_decodable, split_decodable_clips
from browline_host.training.trainer import Trainer
from browline_models.segcodenet.assembly import DEFAULT_BACKBONE, SegCodeNet, SegCodeNetConfig, restore_segcodenet
from browline_models.segcodenet.network import HIDDEN_SIZE, NetworkOutput
from browline_models.segcodenet.student import MaskRenderer

SUPPORTED_SETTINGS = frozenset(
    {"epochs", "fine_tune_epochs", "mask_epochs", "batch_size", "learning_rate", "mixed_precision", "frames", "starts"}
    | {"masks", "objects", "segmenter", "hidden", "stream_attention", "frame_attention"}
    | {"unlabelled", "subtract_clip_mean"}
)
WINDOW_RANGE_S = (1.0, 8.0)
MAX_PERIOD_S = 2  # the maximum interval between frames on the device


def build_config(dataset: Dataset, clips: Sequence[Clip], settings: TrainSettings) -> SegCodeNetConfig:
    """Set the device's window to the median clip duration, with the frame interval used in training."""
    if settings.unlabelled and settings.masks not in (None, "small"):
        raise InputError(f"--unlabelled has no effect with --masks {settings.masks}. Omit it, or use --masks small.")
    frame_count = settings.frames or PAPER_FRAMES
    times = [read_frame_times(clip) for clip in clips]
    median_duration_s = float(np.median([clip_times[-1] + PERIOD_NS for clip_times in times])) / SECOND_NS
    median_frame_count = min(float(np.median(list(map(len, times)))), frame_count)
    window_s = settings.window_s or float(np.clip(ceil(2 * median_duration_s) / 2, *WINDOW_RANGE_S))
    step_count = max(round(median_frame_count * min(window_s / median_duration_s, 1)), ceil(window_s / MAX_PERIOD_S))
    if settings.subtract_clip_mean and min(median_frame_count, step_count) < 2:
        raise InputError(
            "--subtract-clip-mean sets the features of a single frame to zero. "
            "Omit it, or use clips, --frames and --window that give 2 or more frames."
        )
    mask_config = MaskConfig.with_defaults(settings.segmenter, settings.objects)
    return SegCodeNetConfig(
        class_count=len(dataset.labels),
        backbone=settings.backbone or DEFAULT_BACKBONE,
        size=settings.size or 224,
        hidden_size=settings.hidden or HIDDEN_SIZE,
        stream_attention=settings.stream_attention,
        frame_attention=settings.frame_attention,
        subtract_clip_mean=settings.subtract_clip_mean,
        masks=settings.masks or "small",
        segmenter=mask_config.segmenter,
        table=mask_config.table,
        frame_count=frame_count,
        start_count=settings.starts or 1,
        window_s=window_s,
        step_count=min(step_count, int(window_s * RATE_HZ)),
    )


def train_model(
    dataset: Dataset, settings: TrainSettings, directory: Path, streams_directory: Path | None = None
) -> TrainingResult:
    """Runs that differ only in the last stage can reuse the earlier stages' checkpoints in `streams_directory`."""
    training_clips, held_out = split_decodable_clips(dataset, settings)
    config = build_config(dataset, training_clips, settings)
    run = create_run_record(dataset, settings, config, tuple(clip.name for clip in held_out) or None)
    streams = Streams(config)
    streams.require_masks(training_clips + held_out)
    examples = []
    if config.masks == "small":
        for clips in (training_clips, filter_decodable(find_unlabelled_clips(settings.unlabelled))):
            examples += distillation.load_mask_examples(clips, streams.store, config.size)

    torch.manual_seed(settings.seed)
    network = SegCodeNet(config)
    stream_trainer, joint_trainer = (
        Trainer(checkpoint_directory, settings.seed, settings.mixed_precision)
        for checkpoint_directory in (streams_directory or directory, directory)
    )
    if (mask_renderer := network.mask_renderer) is not None:
        distillation.train_student(
            stream_trainer, mask_renderer.student, examples, settings.mask_epochs or distillation.EPOCHS
        )
        graph = run_on_leader(lambda: _save_mask_graph(directory, mask_renderer, config, dataset.training_clips))
        streams = Streams(config, distillation.load_mask_renderer(graph))

    stages = StagedTrainer(
        config, settings, *(ExampleBuilder(streams, clips, dataset.labels) for clips in (training_clips, held_out))
    )
    for name in config.streams:
        stages.train_stream(stream_trainer, network, name)
    accuracy = stages.train_jointly(joint_trainer, network)
    return TrainingResult(run, network.state_dict(), accuracy)


def _save_mask_graph(
    directory: Path, mask_renderer: MaskRenderer, config: SegCodeNetConfig, clips: Sequence[Clip]
) -> bytes:
    graph = distillation.export_int8_graph(mask_renderer, config.build_layout(), clips)
    atomic.write_file(directory / distillation.GRAPH_FILE, graph)
    return graph


def load_streams(directory: Path, run: TrainingRun) -> Streams:
    config = msgspec.convert(run.config, SegCodeNetConfig)
    if config.masks != "small":
        return Streams(config)
    if not (directory / distillation.GRAPH_FILE).is_file():
        raise InputError(
            f"{directory}: {distillation.GRAPH_FILE} is missing from this run. Repeat the command that trained it."
        )
    return Streams(config, distillation.load_mask_renderer((directory / distillation.GRAPH_FILE).read_bytes()))


def create_inference_function(streams: Streams, weights: Mapping[str, torch.Tensor]) -> Callable[[Clip], NetworkOutput]:
    """Return a function that runs the network on a clip, as a batch of one."""
    network, device = restore_segcodenet(streams.config, weights), select_device()
    clip_classifier = ClipClassifier(network.classifier, dict(network.extractors.items())).to(device).eval()

    @torch.no_grad()
    def infer_clip(clip: Clip) -> NetworkOutput:
        frame_indices = streams.sampling.sample_indices(clip)[0]
        batch = {
            name: torch.tensor(streams.load_images(clip, frame_indices, name)[None]) for name in streams.config.streams
        }
        batch["valid"] = torch.ones(1, len(frame_indices))
        return clip_classifier.compute_output({name: tensor.to(device) for name, tensor in batch.items()})

    return infer_clip


def create_predictor(directory: Path, run: TrainingRun, weights: Mapping[str, torch.Tensor]) -> Callable[[Clip], str]:
    infer_clip = create_inference_function(load_streams(directory, run), weights)
    return lambda clip: run.labels[int(infer_clip(clip).logits.argmax())]


def evaluate_student(directory: Path, root: Path) -> tuple[int, distillation.IouScores]:
    """Return the number of test frames with teacher masks, and the IoU of the run's int8 student on them."""
    run, _ = load_run(directory)
    streams = load_streams(directory, run) if run.architecture == "segcodenet" else None
    if streams is None or streams.mask_renderer is None:
        raise InputError(f"{directory} has no small mask network. Name a run of --arch segcodenet --masks small.")
    dataset = run.open_dataset() if Path(run.dataset) == root.resolve() else open_dataset(root)
    examples = distillation.load_mask_examples(dataset.get_split("test"), streams.store, streams.config.size)
    return len(examples), distillation.compute_iou(streams.mask_renderer, examples, streams.config.table)
