"""Distils the teacher segmenter into the student network on the user's frames."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from browline.datasets.clip import Clip
from browline.inference import self_test
from browline.inference.layout import ModelLayout
from browline.inference.networks import load_onnx_graph
from browline.samples import Image, Int64Array
from browline_export.convert.export_run import load_calibration_signals
from browline_export.convert.to_int8 import quantise_graphs
from browline_export.convert.to_onnx import trace_module
from browline_host.masks.store import MaskStore
from browline_host.training.subsampling import read_square_frames
from browline_host.training.trainer import Batch, ExampleSet, Stage, Trainer, make_cosine_schedule
from browline_models.segcodenet.assembly import ObjectTable, get_palette
from browline_models.segcodenet.student import MaskRenderer, StudentSegmenter

log = logging.getLogger(__name__)

GRAPH_FILE = "masks.onnx"
EPOCHS, BATCH_SIZE, LEARNING_RATE = 40, 16, 2e-3
MAX_FRAMES = 3000  # bounds memory use; more frames of the same clips are redundant


class MaskExample(NamedTuple):
    frame: Image
    mask: Image
    """The teacher's mask, as group indices."""


def load_mask_examples(clips: Sequence[Clip], store: MaskStore, size: int) -> list[MaskExample]:
    """Load frames that have a stored mask, subsampled to about MAX_FRAMES. Every clip must have at least one."""
    examples = []
    for clip in clips:
        if not (frame_indices := store.list_masked_frames(clip)):
            raise store.make_missing_error(clip, "the clip has no masks")
        frame_indices = frame_indices[:: -(-len(frame_indices) * len(clips) // MAX_FRAMES)]
        for index, frame in zip(frame_indices, read_square_frames(clip, frame_indices, size), strict=True):
            mask = cv2.resize(store.read(clip, index), (size, size), interpolation=cv2.INTER_NEAREST_EXACT)
            examples.append(MaskExample(frame, np.asarray(mask, np.uint8)))
    return examples


def train_student(trainer: Trainer, student: StudentSegmenter, examples: Sequence[MaskExample], epochs: int) -> None:
    log.info("Training the small mask network on %d frames", len(examples))
    stage = Stage(
        name="painter",  # stored: names the checkpoint file and seeds the shuffling
        epochs=epochs,
        batch_size=BATCH_SIZE,
        create_optimisers=lambda: [torch.optim.AdamW(student.parameters(), LEARNING_RATE)],
        rate_schedule=make_cosine_schedule(epochs),
        loss=_compute_loss,
    )
    trainer.fit(student, ExampleSet(examples, _augment_example), stage)


def export_int8_graph(mask_renderer: MaskRenderer, layout: ModelLayout, clips: Sequence[Clip]) -> bytes:
    """Quantise with the calibration frames that `export` uses, so that the masks match the exported model's."""
    (encoder,) = layout.encoders
    graph = trace_module(mask_renderer, {"steps": self_test.make_test_input(encoder)}, ["masks"], [0])
    return quantise_graphs(layout, {encoder.name: graph}, load_calibration_signals(clips, layout))[encoder.name]


def load_mask_renderer(graph: bytes) -> Callable[[Image], Image]:
    run_graph = load_onnx_graph(graph)
    return lambda frames: np.asarray(run_graph({"steps": frames})[0], np.uint8)


class IouScores(NamedTuple):
    by_group: dict[str, float]
    """Intersection over union, pooled over all frames, for each group that occurs in the teacher's masks."""
    mean: float | None
    foreground: float | None
    """Intersection over union with all groups merged into one."""


def compute_iou(
    render_masks: Callable[[Image], Image], examples: Sequence[MaskExample], table: ObjectTable
) -> IouScores:
    colours = np.array(get_palette(table), np.uint8)
    counts: Int64Array = np.zeros((len(colours), len(colours)), np.int64)
    for frame, mask in examples:
        predicted = (render_masks(frame[None])[0, :, :, None] == colours).all(-1).argmax(-1)
        np.add.at(counts, (mask, predicted), 1)
    intersection, teacher_counts = counts.diagonal(), counts.sum(1)
    by_group = {
        ", ".join(group.objects): float(
            intersection[index] / (teacher_counts[index] + counts[:, index].sum() - intersection[index])
        )
        for index, group in enumerate(table, 1)
        if teacher_counts[index]
    }
    if not by_group:
        return IouScores({}, None, None)
    foreground = counts[1:, 1:].sum() / (counts.sum() - counts[0, 0])
    return IouScores(by_group, float(np.mean(list(by_group.values()))), float(foreground))


def _augment_example(example: MaskExample, rng: Generator | None) -> dict[str, np.ndarray]:
    """Apply a random affine transform, horizontal flip and colour gain, unless `rng` is None."""
    frame, mask = example
    if rng is not None:
        size = len(mask)
        transform = cv2.getRotationMatrix2D(tuple(rng.uniform(0, size, 2)), rng.normal(0, 5), rng.uniform(1, 1.3))
        if rng.random() < 0.5:
            transform[0] = [0, 0, size - 1] - transform[0]
        warped, mask = (
            np.asarray(
                cv2.warpAffine(image, transform, (size, size), flags=interpolation, borderMode=cv2.BORDER_REFLECT),
                np.uint8,
            )
            for image, interpolation in ((frame, cv2.INTER_LINEAR), (mask, cv2.INTER_NEAREST))
        )
        frame = (warped * np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.05, 3))).clip(0, 255).astype(np.uint8)
    return {"frame": frame, "mask": mask.astype(np.int64)}


def _compute_loss(student: StudentSegmenter, batch: Batch) -> Tensor:
    """Compute cross-entropy plus the Dice loss of the groups in `batch`.

    Cross-entropy alone ignores small and rare objects.
    """
    log_probabilities = student(batch["frame"]).float().permute(0, 2, 3, 1).flatten(0, 2).log_softmax(1)
    targets, probabilities = batch["mask"].flatten(), log_probabilities.exp()
    teacher_counts = torch.bincount(targets, minlength=probabilities.shape[1])
    intersection = torch.zeros_like(probabilities[0]).index_add(
        0, targets, probabilities.gather(1, targets[:, None])[:, 0]
    )
    dice: Tensor = 2 * intersection / (teacher_counts + probabilities.sum(0) + 1)
    return functional.nll_loss(log_probabilities, targets) + 1 - dice[teacher_counts > 0].mean()
