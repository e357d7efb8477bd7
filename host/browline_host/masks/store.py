"""Stores masks under a hash of their segmenter and colour table, so that masks of another configuration are never
read.
"""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Self

import cv2
import msgspec
import numpy as np
from msgspec import Struct, field

from browline import atomic
from browline.datasets.clip import Clip
from browline.errors import BrowlineError
from browline.recordings.video import list_images
from browline.samples import Image
from browline.state.directory import create_private_directory
from browline_export.features.cache import get_cache_directory
from browline_host.masks.objects import PAPER_TABLE
from browline_models.segcodenet.assembly import ObjectTable

VERSION = 1  # increment when a segmenter's settings change


class MissingMasksError(BrowlineError):
    """Unlike an invalid clip, which is skipped, missing masks always stop the command."""


class MaskConfig(Struct, frozen=True):
    segmenter: str = field(name="segmenter")
    table: ObjectTable = field(name="table")

    @classmethod
    def with_defaults(cls, segmenter: str | None, table: ObjectTable | None) -> Self:
        return cls(segmenter or "detr-sam", table or PAPER_TABLE)


class MaskStore:
    """One PNG per frame.

    A clip is keyed by its content hash, so moving it retains its masks and editing it does not.
    """

    def __init__(self, config: MaskConfig) -> None:
        self.config = config
        key = hashlib.sha256(msgspec.json.encode((VERSION, config))).hexdigest()[:16]
        self.directory = get_cache_directory() / "masks" / f"{config.segmenter}-{key}"
        self._clip_keys: dict[Clip, str] = {}

    def list_masked_frames(self, clip: Clip) -> list[int]:
        """Return the indices of the frames of `clip` that have a valid mask."""
        frame_indices = sorted(int(path.stem) for path in self._get_clip_directory(clip).glob("[0-9]*.png"))
        return [index for index in frame_indices if self._load_mask(clip, index) is not None]

    def read(self, clip: Clip, frame_index: int) -> Image:
        if (mask := self._load_mask(clip, frame_index)) is None:
            raise self.make_missing_error(clip, f"frame {frame_index} has no mask")
        return mask

    def write(self, clip: Clip, frame_index: int, mask: Image) -> None:
        create_private_directory(self.directory)
        atomic.write_file(
            self._get_clip_directory(clip) / f"{frame_index}.png", cv2.imencode(".png", mask)[1].tobytes(), private=True
        )

    def make_missing_error(self, clip: Clip, reason: str) -> MissingMasksError:
        matches = self.directory.parent.glob(f"*/{self._get_clip_directory(clip).name}")
        has_other_config = any(directory.parent != self.directory for directory in matches)
        return MissingMasksError(
            f"{clip.files[0]}: {reason}. "
            f"{'Its masks were generated with another table or segmenter. ' * has_other_config}"
            "Run `browline masks DATASET` with the --objects, --segmenter, --frames, --starts and --unlabelled "
            "used for training."
        )

    def _load_mask(self, clip: Clip, frame_index: int) -> Image | None:
        with suppress(FileNotFoundError, cv2.error):
            encoded = np.fromfile(self._get_clip_directory(clip) / f"{frame_index}.png", np.uint8)
            mask = cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE)
            if mask is not None and mask.max() <= len(self.config.table):
                return np.asarray(mask, np.uint8)
        return None

    def _get_clip_directory(self, clip: Clip) -> Path:
        if clip not in self._clip_keys:
            digest = hashlib.sha256()
            source = clip.files[0]
            for path in list_images(source) if source.is_dir() else [source]:
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
            self._clip_keys[clip] = digest.hexdigest()[:32]
        return self.directory / self._clip_keys[clip]
