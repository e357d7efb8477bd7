"""Generates the masks of the frames that training samples, and a contact sheet for checking them."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from browline import atomic
from browline.datasets.clip import Clip
from browline.datasets.dataset import subsample_clips
from browline.output_formats import CONTACT_SHEET_COMMENT
from browline.progress import track_progress
from browline.recordings.video import encode_jpeg
from browline.samples import Image
from browline_host.masks.objects import colour_mask
from browline_host.masks.segmenters import SEGMENTERS, segment_frame
from browline_host.masks.store import MaskStore
from browline_host.training.frames import read_frames
from browline_host.training.subsampling import Subsampling

SHEET_COLUMNS, SHEET_ROWS = 8, 4
TILE_SIZE = (192, 144)


def generate_masks(clips: Sequence[Clip], sampling: Subsampling, store: MaskStore) -> dict[str, Any]:
    """Generate the missing masks and return the frame counts that `masks --json` prints.

    Each mask is stored immediately. The segmenter is loaded only if a mask is missing.
    """
    load_segmenter, table = cache(SEGMENTERS[store.config.segmenter]), store.config.table
    frame_count, generated_count, empty_count, group_counts = 0, 0, 0, np.zeros(len(table) + 1, int)
    for clip in track_progress(clips, "Generating masks"):
        frame_indices = sampling.list_frame_indices(clip)
        missing_indices = sorted(set(frame_indices) - set(store.list_masked_frames(clip)))
        for index, rgb in zip(
            missing_indices, read_frames(clip, missing_indices) if missing_indices else [], strict=True
        ):
            store.write(clip, index, segment_frame(load_segmenter(), rgb, table))
        for index in frame_indices:
            has_group = np.bincount(store.read(clip, index).ravel(), minlength=len(group_counts)) > 0
            group_counts += has_group
            empty_count += not has_group[1:].any()
        frame_count, generated_count = frame_count + len(frame_indices), generated_count + len(missing_indices)
    frames_by_group = {
        ", ".join(group.objects): int(count) for group, count in zip(table, group_counts[1:], strict=True)
    }
    return {
        "frames": frame_count,
        "newly_painted": generated_count,
        "black": empty_count,
        "frames_with": frames_by_group,
    }


def write_contact_sheet(path: Path, clips: Sequence[Clip], sampling: Subsampling, store: MaskStore) -> None:
    """Write a JPEG with the middle frame of a sample of `clips`, each above its mask."""
    tiles = []
    for clip in subsample_clips(clips, SHEET_COLUMNS * SHEET_ROWS):
        frame_indices = sampling.list_frame_indices(clip)
        middle = frame_indices[len(frame_indices) // 2]
        pair = read_frames(clip, [middle])[0], colour_mask(store.read(clip, middle), store.config.table)
        tile = np.vstack([cv2.resize(image, TILE_SIZE, interpolation=cv2.INTER_AREA) for image in pair])
        tile = np.pad(tile, ((20, 2), (2, 2), (0, 0)), constant_values=64)
        cv2.putText(tile, clip.label, (4, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255, 255, 255), 1, cv2.LINE_AA)
        tiles.append(tile)
    column_count = min(len(tiles), SHEET_COLUMNS)
    tiles += [np.full_like(tiles[0], 64)] * (-len(tiles) % column_count)
    sheet: Image = np.vstack(
        [np.hstack(tiles[start : start + column_count]) for start in range(0, len(tiles), column_count)]
    )
    atomic.write_file(path, _insert_comment(encode_jpeg(sheet, 90), CONTACT_SHEET_COMMENT))


def _insert_comment(jpeg: bytes, comment: bytes) -> bytes:
    """Insert a COM segment after the JFIF segment, which must come first."""
    offset = 4 + int.from_bytes(jpeg[4:6])
    return jpeg[:offset] + b"\xff\xfe" + (len(comment) + 2).to_bytes(2) + comment + jpeg[offset:]
