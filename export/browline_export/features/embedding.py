"""Embeds windows of labelled clips in batches, with the device's own encoders and window graphs."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from browline.datasets.clip import Clip
from browline.datasets.dataset import map_valid_clips
from browline.errors import InputError
from browline.inference.batches import concatenate_batches, count_windows, select_windows
from browline.inference.layout import EncoderSpec
from browline.inference.networks import EmbeddingsByName, Networks
from browline.pipeline.encode import StepEncoder, has_evidence
from browline.pipeline.sensor_faults import STILL_WINDOW_S, is_lying_still
from browline.pipeline.steps import Steps
from browline.samples import RATE_HZ, BoolArray, Float64Array
from browline_export.features.augmentation import Augmentation, augment_frames
from browline_export.features.cache import load_or_compute
from browline_export.features.signals import load_clip_signals
from browline_export.fitting.cross_validation import NEVER_HELD_OUT, LabelledWindows

# Small data sets gain most from augmented copies, and for large ones they would take too long.
MAX_COPIES, CLIP_COPY_BUDGET = 8, 5000
MAX_FRAME_AUGMENTATIONS, ENCODED_FRAME_BUDGET = 4, 3700
HOPS_PER_WINDOW = 4


class EmbeddedCopy(NamedTuple):
    embeddings: EmbeddingsByName
    is_still: BoolArray
    """[windows]: whether the IMU is as still as on glasses that are not worn."""


@dataclass(frozen=True)
class ClipEmbedder:
    networks: Networks
    encoder_hash: str
    """A hash of the frame encoders' weights: the cache key of their features."""
    seed: int
    copy_count: int = 1
    """The number of copies of each clip. The first is not augmented."""
    frame_augmentation_count: int = 1
    """The number of mirrored and cropped versions of each frame. Each costs a pass through the backbone."""

    def embed_clip(self, clip: Clip) -> list[EmbeddingsByName]:
        """Return a batch of window embeddings for each copy of `clip`."""
        return [copy.embeddings for copy in self.embed_copies(clip)]

    def embed_copies(self, clip: Clip) -> list[EmbeddedCopy]:
        layout = self.networks.layout
        signals = load_clip_signals(clip, layout.encoders)
        encoders = [encoder for encoder in layout.encoders if encoder.source in signals]
        frame_features = {
            encoder.name: self._encode_frames(clip, encoder, signals[encoder.source])
            for encoder in encoders
            if encoder.signal == "frames"
        }
        duration_s = max(
            (
                (len(signals[encoder.source].valid) - 1) / encoder.rate_hz
                for encoder in encoders
                if encoder.signal != "frames"
            ),
            default=0,
        )
        generator = self._create_generator(clip)
        copies = []
        for copy_index in range(self.copy_count):
            augmentation = (
                Augmentation.draw_random(generator, layout.window_s - duration_s) if copy_index else Augmentation()
            )
            augmented_signals = {
                source: augmentation.augment_series(encoder.signal, signals[source], encoder.rate_hz, generator)
                if copy_index
                else signals[source]
                for source, encoder in {
                    encoder.source: encoder for encoder in encoders if encoder.signal != "frames"
                }.items()
            }
            features = {
                name: augmentation.scale_time(versions[copy_index % self.frame_augmentation_count], interpolate=False)
                for name, versions in frame_features.items()
            }
            for encoder in encoders:
                if encoder.source in augmented_signals and (
                    steps := StepEncoder(self.networks, encoder).encode(augmented_signals[encoder.source])
                ):
                    features[encoder.name] = steps
            embeddings, end_offsets_s = self._embed_windows(features)
            # Stillness is that of the original signal, because augmentation adds noise.
            original_offsets_s = (end_offsets_s - augmentation.idle_s[1]) / augmentation.time_scale
            copies.append(EmbeddedCopy(embeddings, _find_still_windows(signals.get("imu"), original_offsets_s)))
        if not copies[0].embeddings:
            raise InputError(f"{clip.files[0]}: this clip is too short, or lacks the sensors to train on. Remove it.")
        return copies

    def _create_generator(self, clip: Clip) -> Generator:
        return np.random.default_rng([self.seed, zlib.crc32(clip.name.encode(errors="replace"))])

    def _encode_frames(self, clip: Clip, encoder: EncoderSpec, frames: Steps) -> list[Steps]:
        def compute_features() -> dict[str, np.ndarray]:
            generator = self._create_generator(clip)
            versions = (
                augment_frames(frames.values, version, generator) for version in range(self.frame_augmentation_count)
            )
            # Frames are encoded one at a time, as on the device, so that memory does not grow with the clip.
            return {
                "features": np.array(
                    [[self.networks.encode(encoder, frame[None])[0] for frame in version] for version in versions]
                )
            }

        features = load_or_compute(
            clip,
            (encoder.source, encoder.name, self.encoder_hash, self.seed, self.frame_augmentation_count),
            compute_features,
        )["features"]
        return [Steps(version * frames.valid[:, None], frames.valid) for version in features]

    def _embed_windows(self, features: Mapping[str, Steps]) -> tuple[EmbeddingsByName, Float64Array]:
        """Embed windows spaced evenly up to the clip's end, or one partial window if the clip is shorter.

        Also return the time from the end of each window to the end of the clip, in seconds.
        """
        layout = self.networks.layout
        encoders = [encoder for encoder in layout.encoders if encoder.name in features]
        if not encoders:
            return {}, np.zeros(0)
        fastest_encoder = max(encoders, key=lambda encoder: encoder.rate_hz)
        excess_s = max(len(features[fastest_encoder.name].valid) / fastest_encoder.rate_hz - layout.window_s, 0)
        end_offsets_s = np.linspace(excess_s, 0, 1 + round(excess_s / layout.window_s * HOPS_PER_WINDOW))
        values, masks = {}, {}
        for encoder in encoders:
            steps = features[encoder.name]
            last_rows = len(steps.valid) - 1 - np.rint(end_offsets_s * encoder.rate_hz).astype(int)
            rows = last_rows[:, None] + np.arange(1 - encoder.step_count, 1)
            masks[encoder.name] = steps.valid[rows.clip(0)] & (rows >= 0)
            values[encoder.name] = steps.values[rows.clip(0)] * masks[encoder.name][..., None]
        evidence_masks = {encoder.name: has_evidence(encoder, masks[encoder.name]) for encoder in encoders}
        embeddings: EmbeddingsByName = {}
        is_usable = np.zeros(len(end_offsets_s), bool)
        for window in layout.windows:
            if evidence_masks.keys() >= set(window.encoder_names):
                is_ready = np.asarray(np.all([evidence_masks[name] for name in window.encoder_names], axis=0))
                is_usable |= is_ready
                fused = self.networks.fuse(window, values, masks)
                embeddings |= {
                    name: np.where(is_ready[:, None], rows, np.float32("nan")) for name, rows in fused.items()
                }
        return select_windows(embeddings, is_usable) if is_usable.any() else {}, end_offsets_s[is_usable]


def _find_still_windows(imu: Steps | None, end_offsets_s: Float64Array) -> BoolArray:
    """Apply the device's `not_worn` test. A clip that is shorter than the tested duration is repeated."""
    if imu is None:
        return np.zeros(len(end_offsets_s), bool)
    step_count = STILL_WINDOW_S * RATE_HZ
    stops = np.maximum(len(imu.valid) - np.rint(end_offsets_s.clip(0) * RATE_HZ).astype(int), step_count)
    windows = (imu.values[stop - step_count : stop][imu.valid[stop - step_count : stop]] for stop in stops)
    return np.array([len(rows) > 0 and is_lying_still(np.resize(rows, (step_count, 6))) for rows in windows], bool)


def create_clip_embedder(clip_count: int, networks: Networks, encoder_hash: str, seed: int) -> ClipEmbedder:
    """Create an embedder whose amount of augmentation suits a training set of `clip_count` clips."""
    copy_count = min(ceil(CLIP_COPY_BUDGET / clip_count), MAX_COPIES)
    frame_count = clip_count * max(
        encoder.step_count if encoder.signal == "frames" else 1 for encoder in networks.layout.encoders
    )
    return ClipEmbedder(
        networks,
        encoder_hash,
        seed,
        copy_count,
        min(max(ENCODED_FRAME_BUDGET // frame_count, 1), MAX_FRAME_AUGMENTATIONS, copy_count),
    )


def embed_clips(clips: Sequence[Clip], folds: Sequence[int | None], embedder: ClipEmbedder) -> LabelledWindows:
    """Embed `clips`, whose fold numbers are `folds`. The result's `clip_indices` refer to `clips`.

    Windows in which the glasses lie still are omitted, except for a label of which they are the majority.
    """
    index_by_clip = {clip: index for index, clip in enumerate(clips)}
    batches, clip_indices, is_unaugmented, still_masks = [], [], [], []
    for clip, copies in map_valid_clips(clips, embedder.embed_copies, "Embedding clips"):
        for copy_index, (batch, still_mask) in enumerate(copies):
            still_masks.append(still_mask)
            batches.append(batch)
            clip_indices += [index_by_clip[clip]] * count_windows(batch)
            is_unaugmented += [copy_index == 0] * count_windows(batch)
    labels = np.array([clip.label for clip in clips])
    if unusable_labels := sorted(set(labels.tolist()) - set(labels[clip_indices].tolist())):
        raise InputError(
            f"no clip of the class {unusable_labels[0]} can be used. Repair its clips, or remove the class."
        )
    clip_folds = np.array([NEVER_HELD_OUT if fold is None else fold for fold in folds])
    window_labels, is_still = labels[clip_indices], np.concatenate(still_masks)
    still_labels = [label for label in np.unique(labels).tolist() if is_still[window_labels == label].mean() > 0.5]
    windows = LabelledWindows(
        concatenate_batches(batches),
        window_labels,
        np.array(clip_indices),
        clip_folds[clip_indices],
        np.array(is_unaugmented),
        frozenset(still_labels),
    )
    return windows[~is_still | np.isin(window_labels, still_labels)]
