"""SegCodeNet's subsampling: a fixed number of frames per clip, evenly spaced from a random start."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from browline.datasets.clip import Clip
from browline.datasets.dataset import Dataset, map_valid_clips
from browline.errors import InputError
from browline.pipeline.camera_signals import resize_to_square
from browline.samples import Image
from browline_export.features.cache import load_or_compute
from browline_host.training.datasets import require_all_classes, split_training_clips
from browline_host.training.frames import read_frame_times, read_frames
from browline_host.training.settings import TrainSettings

PAPER_FRAMES = 40


@dataclass(frozen=True)
class Subsampling:
    frame_count: int = PAPER_FRAMES
    start_count: int = 1
    """The number of start offsets per clip. Training selects one at random, and evaluation uses the first."""

    def sample_indices(self, clip: Clip) -> list[list[int]]:
        """Return the frame indices for each start.

        They do not depend on the run's seed, so masks can be precomputed.
        """
        clip_frame_count = len(read_frame_times(clip))
        stride = max(clip_frame_count // self.frame_count, 1)
        starts = np.random.default_rng(zlib.crc32(clip.name.encode(errors="replace"))).permutation(stride)
        return [
            list(range(start, clip_frame_count, stride))[: self.frame_count]
            for start in starts[: self.start_count].tolist()
        ]

    def list_frame_indices(self, clip: Clip) -> list[int]:
        return sorted({index for indices in self.sample_indices(clip) for index in indices})


def read_square_frames(clip: Clip, frame_indices: Sequence[int], size: int) -> Image:
    """Return [frames, size, size, 3], resized as on the device."""

    def decode_frames() -> dict[str, Image]:
        return {"squares": np.stack([resize_to_square(frame, size) for frame in read_frames(clip, frame_indices)])}

    return load_or_compute(clip, ("squares", list(frame_indices), size), decode_frames)["squares"]


def filter_decodable(clips: Sequence[Clip]) -> list[Clip]:
    """Return the clips whose video can be decoded, and log the others."""
    return [clip for clip, _ in map_valid_clips(clips, read_frame_times, "Counting frames")] if clips else []


def split_decodable_clips(dataset: Dataset, settings: TrainSettings) -> tuple[list[Clip], list[Clip]]:
    """Return the decodable training clips and held-out clips."""
    dataset.get_modalities(["rgb"])
    if settings.modalities not in (None, ("rgb",)):
        raise InputError(f"{settings.arch} uses only the camera. Omit --modalities, or use another --arch.")
    if settings.batch_size == 1:
        raise InputError(f"{settings.arch} has batch norm, which needs two clips. Use a --batch-size of 2 or more.")
    training_clips, held_out = map(filter_decodable, split_training_clips(dataset, settings))
    require_all_classes(dataset.labels, training_clips, dataset.root)
    return training_clips, held_out


def compute_sampling_weights(clips: Sequence[Clip]) -> list[float]:
    """Weight each clip by its inverse class frequency, so that all classes are sampled equally often."""
    counts = Counter(clip.label for clip in clips)
    return [1 / counts[clip.label] for clip in clips]
