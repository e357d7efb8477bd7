"""Reads frames from a video file or a directory of images. The first frame is at time 0."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from browline.errors import InputError
from browline.samples import PERIOD_NS, SECOND_NS, Frame, Image

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer
    from av.video.reformatter import VideoReformatter

VIDEO_SUFFIXES = {".mp4", ".mov", ".m4v", ".mkv", ".avi", ".webm", ".mpg", ".mpeg"}
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png"}
MAX_FRAME_PIXELS = 8192 * 4320
MAX_IMAGE_FILE_BYTES = 100_000_000
MIN_SKIP_NS = 20 * SECOND_NS  # the decoder has returned the first frame by then, even at one frame a second


def read_frames(path: Path, start_ns: int = 0) -> Iterator[Frame]:
    """Yield the frames from `start_ns`, converting pixels lazily. The images in a directory are timed at 25 Hz."""
    if not path.exists():
        raise InputError(f"{path}: there is no such video or directory of images. Check the path.")
    if not path.is_dir():
        return (
            (frame for frame in _iter_video_frames(path, start_ns) if frame.t_ns >= start_ns)
            if start_ns
            else _iter_video_frames(path, 0)
        )
    if not (image_paths := list_images(path)):
        raise InputError(f"{path}: this directory has no JPEG or PNG images. Name a video, or a directory of frames.")
    return (
        Frame(index * PERIOD_NS, partial(read_image, image_path))
        for index, image_path in enumerate(image_paths)
        if index * PERIOD_NS >= start_ns
    )


def make_natural_sort_key(path: Path) -> list[tuple[int, str]]:
    """Return a sort key under which 2.jpg precedes 10.jpg."""
    return [(int(digits or -1), text) for digits, text in re.findall(r"([0-9]+)|([^0-9]+)", path.name.casefold())]


def list_images(directory: Path) -> list[Path]:
    image_paths = (
        path for path in directory.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
    )
    return sorted(image_paths, key=make_natural_sort_key)


def decode_image(encoded: bytes) -> Image | None:
    try:
        bgr = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR)
    except cv2.error:  # the data is empty, or its header declares over a billion pixels
        return None
    return None if bgr is None else np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), np.uint8)


def encode_jpeg(rgb: Image, quality: int) -> bytes:
    return cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def read_image(path: Path) -> Image:
    if path.stat().st_size > MAX_IMAGE_FILE_BYTES:
        raise InputError(f"{path}: this image is over {MAX_IMAGE_FILE_BYTES / 1e6:g} MB. Scale it down.")
    if (rgb := decode_image(path.read_bytes())) is None:
        raise InputError(f"{path}: this image is truncated or damaged. Copy it again, or remove it.")
    return rgb


@contextmanager
def open_video(path: Path) -> Iterator["InputContainer"]:
    import av  # imported lazily: it uses 50 MB, and live sensors do not need it

    try:
        # Pass a file object, so that FFmpeg never treats the name as a URL or follows a playlist.
        with path.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
            if not container.streams.video:
                raise InputError(f"{path}: this file holds no video. Name a video, or a directory of frames.")
            codec = container.streams.video[0].codec_context
            if codec is None:
                raise InputError(f"{path}: there is no decoder for this video's codec. Convert it to H.264.")
            if codec.width * codec.height > MAX_FRAME_PIXELS:
                raise InputError(f"{path}: its frames are {codec.width}x{codec.height}. Scale it down to 8K or less.")
            yield container
    except av.FFmpegError as error:
        raise InputError(f"{path}: this video is truncated or damaged ({error.strerror}). Copy it again.") from error


def convert_to_upright_rgb(frame: "VideoFrame", converter: "VideoReformatter") -> Image:
    """Convert `frame` to RGB and apply its rotation metadata, which phones set."""
    rgb = converter.reformat(frame, format="rgb24").to_ndarray()
    return np.ascontiguousarray(np.rot90(rgb, round(frame.rotation / 90)), np.uint8)


def _iter_video_frames(path: Path, start_ns: int) -> Iterator[Frame]:
    """Packets up to a key frame before `start_ns` are not decoded, so a late range of a long video reads quickly."""
    from av.video.reformatter import VideoReformatter

    converter, converter_lock = VideoReformatter(), threading.Lock()

    def convert_frame(frame: "VideoFrame") -> Image:
        with converter_lock:  # the pipeline and a recorder convert frames on different threads
            return convert_to_upright_rgb(frame, converter)

    with open_video(path) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_count = 1
        first_ns, t_ns, packet_count = None, -PERIOD_NS, 0
        key_ns = _find_key_frame_ns(path, start_ns) if start_ns else None
        for packet in container.demux(stream):
            packet_count += packet.size > 0
            if key_ns is not None and first_ns is not None:
                if _get_packet_ns(packet) != key_ns and packet.size:
                    continue
                stream.codec_context.flush_buffers()
                key_ns = None
            for frame in packet.decode():
                t_ns = t_ns + PERIOD_NS if frame.time is None else round(frame.time * SECOND_NS)
                first_ns = t_ns if first_ns is None else first_ns
                yield Frame(t_ns - first_ns, partial(convert_frame, frame))
        # Truncation between two packets raises no error, so compare with the header.
        if first_ns is None or _is_truncated(container, packet_count, (t_ns - first_ns) / SECOND_NS):
            raise InputError(f"{path}: this video is truncated after {packet_count} frames. Copy it again.")


def _find_key_frame_ns(path: Path, start_ns: int) -> int | None:
    """Return the time stamp of the last key frame at least MIN_SKIP_NS into the video and 1 s before `start_ns`."""
    with open_video(path) as container:
        first_ns, key_ns = None, None
        for packet in container.demux(container.streams.video[0]):
            if (t_ns := _get_packet_ns(packet)) is None:
                break
            first_ns = t_ns if first_ns is None else first_ns
            if t_ns - first_ns > start_ns - SECOND_NS:
                break
            if packet.is_keyframe and t_ns - first_ns >= MIN_SKIP_NS:
                key_ns = t_ns
        return key_ns


def _get_packet_ns(packet: "Packet[VideoStream]") -> int | None:
    return None if packet.pts is None or not packet.time_base else round(packet.pts * packet.time_base * SECOND_NS)


def _is_truncated(container: "InputContainer", packet_count: int, last_frame_s: float) -> bool:
    stream = container.streams.video[0]
    if stream.frames and stream.average_rate:
        # Some formats include dropped frames in the count, so check the duration as well.
        return packet_count < stream.frames and last_frame_s < stream.frames / stream.average_rate - 0.25
    # Without a frame count, use the duration, which an audio stream or a long last frame may extend.
    return len(container.streams) == 1 and last_frame_s < (container.duration or 0) / 1e6 * 0.9 - 1


def read_duration_s(path: Path) -> float:
    """Return the duration from the header, or infinity if it has none, as in a raw stream."""
    if path.is_dir():
        return len(list_images(path)) * PERIOD_NS / SECOND_NS
    with open_video(path) as container:
        return container.duration / 1e6 if container.duration else float("inf")
