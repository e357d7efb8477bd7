"""Reads selected frames of a clip by seeking to keyframes and skipping non-reference frames."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from av.video.reformatter import VideoReformatter

from browline.datasets.clip import Clip
from browline.errors import InputError
from browline.inference.networks import Arrays
from browline.recordings.video import VIDEO_SUFFIXES, convert_to_upright_rgb, list_images, open_video, read_image
from browline.samples import Image, Int64Array
from browline_export.features.cache import load_or_compute


def read_frame_times(clip: Clip) -> Int64Array:
    """Return each frame's time in nanoseconds from the first.

    The first call decodes the clip, and raises if it is damaged.
    """
    times: Int64Array = _load_index(clip)["t_ns"]
    return times


def read_frames(clip: Clip, indices: Sequence[int]) -> list[Image]:
    """Return the full-size frames at `indices`, which may repeat and be in any order."""
    requested, images = set(indices), {}
    if clip.video is not None and clip.video.is_dir():
        image_paths = list_images(clip.video)
        images = {index: read_image(image_paths[index]) for index in requested}
    elif clip.video is not None and "pts" in (frame_index := _load_index(clip)):
        with suppress(InputError):  # some containers cannot seek
            images = _decode_with_seeking(clip.video, requested, frame_index["pts"], frame_index["key_pts"])
    if len(images) < len(requested):
        images = {
            index: frame.rgb
            for index, frame in zip(range(max(requested) + 1), clip.iter_frames(), strict=False)
            if index in requested
        }
    return [images[index] for index in indices]


def _load_index(clip: Clip) -> Arrays:
    if "camera" not in clip.sensors:
        raise InputError(f"{clip.files[0]}: this clip has no video. Add it, or remove the clip.")
    return load_or_compute(clip, "frame index", lambda: _make_index(clip))


def _make_index(clip: Clip) -> Arrays:
    times = []
    for frame in clip.iter_frames():
        times.append(frame.t_ns)
        if clip.video is None or clip.video.is_dir():
            frame.rgb  # noqa: B018 - decode now, so a damaged image fails before training
    if not times:
        raise InputError(f"{clip.files[0]}: this clip has no frames. Remove it.")
    index = {"t_ns": np.array(times, np.int64) - times[0]}
    if clip.video is not None and clip.video.is_file() and clip.video.suffix.lower() in VIDEO_SUFFIXES:
        with open_video(clip.video) as container:
            packets = [
                (packet.pts, packet.is_keyframe)
                for packet in container.demux(container.streams.video[0])
                if packet.size
            ]
        timestamps = sorted({pts for pts, _ in packets if pts is not None})
        # Seeking by index requires exactly one packet per frame, each with a unique timestamp.
        if len(timestamps) == len(packets) == len(times):
            keyframe_pts = {timestamps[0], *(pts for pts, is_key in packets if is_key and pts is not None)}
            index |= {"pts": np.array(timestamps), "key_pts": np.array(sorted(keyframe_pts))}
    return index


def _decode_with_seeking(
    video: Path, requested: Collection[int], pts: Int64Array, key_pts: Int64Array
) -> dict[int, Image]:
    indices_by_keyframe: dict[int, dict[int, int]] = {}
    for index in sorted(requested):
        keyframe = int(key_pts[key_pts.searchsorted(pts[index], "right") - 1])
        indices_by_keyframe.setdefault(keyframe, {})[int(pts[index])] = index
    images: dict[int, Image] = {}
    converter = VideoReformatter()
    with open_video(video) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_count = 1
        for keyframe, indices_by_pts in indices_by_keyframe.items():
            if keyframe != pts[0]:
                container.seek(keyframe, stream=stream)
            last_pts = max(indices_by_pts)
            for packet in container.demux(stream):
                stream.codec_context.skip_frame = "DEFAULT" if packet.pts in indices_by_pts else "NONREF"
                frames = packet.decode()
                images |= {
                    indices_by_pts[frame.pts]: convert_to_upright_rgb(frame, converter)
                    for frame in frames
                    if frame.pts in indices_by_pts
                }
                if any(frame.pts is not None and frame.pts >= last_pts for frame in frames):
                    break
    return images
