"""Loads a clip's RGB and mask streams, as images or as the features of frozen extractors."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.random import Generator
from torch import nn

from browline.datasets.clip import Clip
from browline.inference.networks import Arrays
from browline.pipeline.camera_signals import resize_to_square
from browline.progress import track_progress
from browline.samples import Image
from browline_export.features.cache import load_or_compute
from browline_host.masks.objects import colour_mask
from browline_host.masks.store import MaskConfig, MaskStore
from browline_host.training.store import ArrayStore
from browline_host.training.subsampling import Subsampling, compute_sampling_weights, read_square_frames
from browline_host.training.trainer import ExampleSet, Trainer
from browline_models.segcodenet.assembly import SegCodeNetConfig
from browline_models.segcodenet.network import RGB


@dataclass(frozen=True)
class Streams:
    config: SegCodeNetConfig
    mask_renderer: Callable[[Image], Image] | None = None

    @cached_property
    def sampling(self) -> Subsampling:
        return Subsampling(self.config.frame_count, self.config.start_count)

    @cached_property
    def store(self) -> MaskStore:
        return MaskStore(MaskConfig(self.config.segmenter, self.config.table))

    def load_images(self, clip: Clip, frame_indices: Sequence[int], stream: str) -> Image:
        """Return the images of `stream`, [frames, size, size, 3]."""
        if stream == RGB:
            return read_square_frames(clip, frame_indices, self.config.size)
        if self.mask_renderer is not None:
            return self.mask_renderer(self.load_images(clip, frame_indices, RGB))
        masks = (colour_mask(self.store.read(clip, index), self.config.table) for index in frame_indices)
        return np.stack([resize_to_square(mask, self.config.size) for mask in masks])

    def require_masks(self, clips: Sequence[Clip]) -> None:
        """Check the teacher masks before training, so that a missing mask does not fail the run hours later."""
        for clip in clips if self.config.masks == "teacher" else ():
            if missing := set(self.sampling.list_frame_indices(clip)) - set(self.store.list_masked_frames(clip)):
                raise self.store.make_missing_error(clip, f"{len(missing)} of its sampled frames have no mask")


class ExampleBuilder:
    """Builds examples with one array per stream, padded to `max_frame_count`, and the keys `valid` and `label`."""

    def __init__(self, streams: Streams, clips: Sequence[Clip], labels: Sequence[str]) -> None:
        self._streams, self._clips, self._labels = streams, clips, labels
        self._index_sets = {clip: streams.sampling.sample_indices(clip) for clip in clips}
        self.max_frame_count = max((len(index_sets[0]) for index_sets in self._index_sets.values()), default=1)

    def make_image_examples(self, names: Sequence[str]) -> ExampleSet[Clip]:
        return self._store_examples(
            lambda clip, frame_indices: {name: self._streams.load_images(clip, frame_indices, name) for name in names},
            "Preparing frames",
        )

    def make_feature_examples(self, trainer: Trainer, extractors: Mapping[str, nn.Module]) -> ExampleSet[Clip]:
        """Extract features with the current weights of `extractors`.

        They are cached for reuse by the runs of a grid.
        """
        feature_loaders = {name: _create_feature_loader(trainer, extractor) for name, extractor in extractors.items()}
        return self._store_examples(
            lambda clip, frame_indices: {
                name: load_features(clip, self._streams.load_images(clip, frame_indices, name))
                for name, load_features in feature_loaders.items()
            },
            "Extracting features",
        )

    def _store_examples(
        self, compute_arrays: Callable[[Clip, list[int]], Arrays], description: str
    ) -> ExampleSet[Clip]:
        """Call `compute_arrays` once per clip and start, so that epochs do not repeat the rendering of masks."""
        store = ArrayStore()
        for clip in track_progress(self._clips, description) if self._clips else ():
            for start_index, frame_indices in enumerate(self._index_sets[clip]):
                store[clip, start_index] = compute_arrays(clip, frame_indices)

        def load_example(clip: Clip, rng: Generator | None) -> dict[str, object]:
            start_index = 0 if rng is None else int(rng.integers(len(self._index_sets[clip])))
            arrays = {
                **store[clip, start_index],
                "valid": np.ones(len(self._index_sets[clip][start_index]), np.float32),
            }
            padded = {
                name: np.pad(array, [(0, self.max_frame_count - len(array))] + [(0, 0)] * (array.ndim - 1))
                for name, array in arrays.items()
            }
            return {**padded, "label": self._labels.index(clip.label)}

        return ExampleSet(self._clips, load_example, compute_sampling_weights(self._clips))


def _create_feature_loader(trainer: Trainer, extractor: nn.Module) -> Callable[[Clip, Image], np.ndarray]:
    extractor.to(trainer.device).eval()
    digest = hashlib.sha256(repr(extractor).encode())
    for tensor in extractor.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    with trainer.autocast():
        is_mixed = torch.is_autocast_enabled(trainer.device.type)

    def extract_features(images: Image) -> Arrays:
        with torch.no_grad(), trainer.autocast():
            return {"features": extractor(torch.tensor(images, device=trainer.device)).float().cpu().numpy()}

    def load_features(clip: Clip, images: Image) -> np.ndarray:
        key = "features", digest.hexdigest(), is_mixed, hashlib.sha256(images.tobytes()).hexdigest()
        return load_or_compute(clip, key, lambda: extract_features(images))["features"]

    return load_features
