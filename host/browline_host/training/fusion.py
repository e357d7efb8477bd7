"""Trains the default architecture: selects the window, embeds the clips and fits the classifier in closed form."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from pathlib import Path

import numpy as np
import torch

from browline.datasets.clip import Clip
from browline.datasets.dataset import Dataset
from browline.inference.networks import Networks
from browline.model.archive import Provenance, save_model
from browline_export.convert.export_run import fit_run_classifier, fit_run_gestures, get_representative_clips
from browline_export.convert.to_onnx import export_float_graphs
from browline_export.training_run import FLOAT_MODEL_FILE_NAME
from browline_host.training.architectures import TrainingResult, create_run_record
from browline_host.training.datasets import sample_durations_s
from browline_host.training.processes import select_device
from browline_host.training.settings import TrainSettings
from browline_models.fusion.assembly import DEFAULT_BACKBONE, SKETCH, SKETCH_SIZE, FusionConfig, build_fusion_model

SUPPORTED_SETTINGS: frozenset[str] = frozenset()
WINDOW_RANGE_S = (2.0, 8.0)  # a longer window is slightly more accurate but increases detection latency
MIN_MOTION_S = 1.0
DURATION_MARGIN = 1.25


def build_config(dataset: Dataset, clips: Sequence[Clip], settings: TrainSettings) -> FusionConfig:
    """Select a window that covers the 95th percentile clip duration times DURATION_MARGIN, within WINDOW_RANGE_S."""
    durations_s = [min(duration_s, WINDOW_RANGE_S[1]) for duration_s in sample_durations_s(clips)]
    median_s, p95_s = np.quantile(durations_s or [0], [0.5, 0.95])
    return FusionConfig(
        modalities=dataset.get_modalities(settings.modalities),
        window_s=settings.window_s or float(np.clip(ceil(2 * DURATION_MARGIN * p95_s) / 2, *WINDOW_RANGE_S)),
        backbone=settings.backbone or DEFAULT_BACKBONE,
        size=settings.size or (SKETCH_SIZE if settings.backbone == SKETCH else 224),
        has_motion=bool(median_s >= MIN_MOTION_S),
        seed=settings.seed,
    )


def train_model(dataset: Dataset, settings: TrainSettings, directory: Path) -> TrainingResult:
    if not dataset.labels:  # gestures do not use the camera
        settings = replace(settings, modalities=settings.modalities or ("acc", "gyro"))
    config = build_config(dataset, get_representative_clips(dataset), settings)
    run = create_run_record(dataset, settings, config)
    gestures = fit_run_gestures(run, dataset)
    deployable = build_fusion_model(config)
    graphs = export_float_graphs(deployable)
    device = select_device()
    networks = (
        Networks.from_onnx(deployable.layout, graphs) if device.type == "cpu" else deployable.build_networks(device)
    )
    fit_result = fit_run_classifier(run, dataset.training_clips, networks, graphs)
    provenance = Provenance(
        run.architecture, dataset.root.resolve().name, run.split_by, float_accuracy=fit_result.accuracy
    )
    save_model(
        directory / FLOAT_MODEL_FILE_NAME, deployable.layout, graphs, fit_result.discriminant, provenance, gestures
    )
    return TrainingResult(
        run,
        torch.nn.ModuleDict(deployable.modules).state_dict(),
        fit_result.accuracy if fit_result.is_held_out else None,
    )
