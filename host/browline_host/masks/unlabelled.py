"""Finds unlabelled videos, whose frames are additional training data for the student network."""

from collections.abc import Sequence
from pathlib import Path

from browline.datasets.clip import Clip
from browline.errors import InputError
from browline.recordings.video import VIDEO_SUFFIXES


def find_unlabelled_clips(directories: Sequence[Path]) -> list[Clip]:
    """Return every video file under `directories` as a clip with an empty label."""
    clips = []
    for directory in directories:
        videos = sorted(
            path for path in directory.rglob("[!.]*") if path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()
        )
        if not videos:
            raise InputError(f"--unlabelled {directory}: no video files found. Pass a directory that contains videos.")
        clips += [Clip(video.relative_to(directory).as_posix(), "", video) for video in videos]
    return clips
