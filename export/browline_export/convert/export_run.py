"""Exports a training run as a model file."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from browline.classifier.discriminant import Discriminant, Hyperparameters
from browline.classifier.statistics import BaseClassStatistics
from browline.datasets.clip import Clip
from browline.datasets.dataset import Dataset, subsample_clips
from browline.errors import InputError
from browline.gestures.gesture_set import NO_GESTURES, GestureSet
from browline.inference.layout import ModelLayout
from browline.inference.networks import Networks
from browline.model.archive import Provenance, save_model
from browline.pipeline.steps import Steps
from browline_export.convert.parity import check_parity
from browline_export.convert.to_int8 import CALIBRATION_INPUTS, quantise_graphs
from browline_export.convert.to_onnx import export_float_graphs, hash_frame_encoders
from browline_export.features.embedding import create_clip_embedder, embed_clips
from browline_export.features.gesture_signals import load_labelled_signals
from browline_export.features.signals import load_clip_signals
from browline_export.fitting.cross_validation import FitResult, fit_classifier
from browline_export.fitting.gestures import fit_gestures
from browline_export.fitting.threshold import CONSERVATIVE_THRESHOLD
from browline_export.training_run import TrainingRun, load_run
from browline_models.architectures import build_deployable

log = logging.getLogger(__name__)


def export_run(run_directory: Path, path: Path) -> Provenance:
    """Write the model to `path` if int8 passes the parity check. No test clip is read."""
    run, weights = load_run(run_directory)
    deployable = build_deployable(run.architecture, run.config, weights)
    layout, dataset = deployable.layout, run.open_dataset()
    clips, float_graphs = dataset.training_clips, export_float_graphs(deployable)
    log.info("Calibrating int8")
    calibration_signals = load_calibration_signals(get_representative_clips(dataset), layout)
    int8_graphs = quantise_graphs(layout, float_graphs, calibration_signals)
    float_fit, int8_fit = (
        fit_run_classifier(run, clips, Networks.from_onnx(layout, graphs), graphs)
        for graphs in (float_graphs, int8_graphs)
    )
    if run.labels:
        check_parity(float_fit.is_correct_by_clip, int8_fit.is_correct_by_clip)
    credits = (*run.credits, *deployable.credits)
    provenance = Provenance(
        run.architecture, Path(run.dataset).name, run.split_by, credits, float_fit.accuracy, int8_fit.accuracy
    )
    save_model(path, layout, int8_graphs, int8_fit.discriminant, provenance, fit_run_gestures(run, dataset))
    return provenance


def get_representative_clips(dataset: Dataset) -> list[Clip]:
    """Return the training clips, or the entire training streams of a data set that has only gestures."""
    return dataset.training_clips or [stream.clip for stream in dataset.training_streams]


def fit_run_gestures(run: TrainingRun, dataset: Dataset) -> GestureSet:
    return fit_gestures(load_labelled_signals(dataset), run.gestures) if run.gestures else NO_GESTURES


def load_calibration_signals(clips: Sequence[Clip], layout: ModelLayout) -> list[dict[str, Steps]]:
    signals = []
    for clip in subsample_clips(clips, CALIBRATION_INPUTS):
        with suppress(InputError, OSError):  # an invalid clip is reported when the classifier is fitted
            signals.append(load_clip_signals(clip, layout.encoders))
    return signals


def fit_run_classifier(
    run: TrainingRun, clips: Sequence[Clip], networks: Networks, graphs: Mapping[str, bytes]
) -> FitResult:
    """Fit on all `clips`. Score on `run.held_out`, or by cross-validation if the networks were not trained."""
    if not run.labels:
        hyperparameters = Hyperparameters({}, (), threshold=CONSERVATIVE_THRESHOLD)
        return FitResult(Discriminant(BaseClassStatistics(), hyperparameters), {}, False, ())
    embedder = create_clip_embedder(len(clips), networks, hash_frame_encoders(graphs, networks), run.seed)
    windows = embed_clips(clips, run.assign_folds(clips), embedder)
    trained_labels = set(windows.labels.tolist())
    if missing_labels := [label for label in run.labels if label not in trained_labels]:
        raise InputError(
            f"{run.dataset} no longer has training clips of {missing_labels[0]}. Restore them, or train again."
        )
    result = fit_classifier(
        windows,
        networks.layout,
        BaseClassStatistics(run.labels),
        groups=run.groups,
        held_out_subject_count=run.count_held_out_subjects(clips),
    )
    if not result.is_held_out:
        log.warning("No class has two clips to compare, so accuracies are on the training clips. Record more of each.")
    return result
