"""Serialises exemplars: a few seconds of readings in a model-independent form, which any later model can encode."""

from collections.abc import Iterator, Sequence
from typing import Self

import cv2
import msgspec
import numpy as np
from msgspec import Struct, field

from browline.pipeline.flow import THUMBNAIL_SIZE
from browline.pipeline.imu_signal import ImuSignal
from browline.pipeline.sensor_faults import is_lying_still
from browline.readings import merge_readings
from browline.recordings.video import decode_image, encode_jpeg
from browline.samples import RATE_HZ, Frame, Image, ImuBatch, Reading, Thumbnail

EXEMPLAR_S = 8
KEYFRAME_SIZE = (320, 240)
KEYFRAME_INTERVAL_S = 2
MAX_IMU_ROWS = 125  # per second; faster samples are averaged in blocks
MAX_JPEG_BYTES = 8000  # this limits a segment to 15 kB and an exemplar to 125 kB


class ExemplarSegment(Struct, frozen=True):
    """One second of readings. Times are nanoseconds since the start of the demonstration; arrays are little-endian."""

    imu_t_ns: bytes = field(name="imu_t_ns", default=b"")
    imu_values: bytes = field(name="imu_values", default=b"")
    """Unfiltered float32 [samples, 6]."""
    gaps_before_ns: tuple[int, ...] = field(name="gaps_before_ns", default=())
    thumbnails_t_ns: tuple[int, ...] = field(name="thumbnails_t_ns", default=())
    thumbnails: bytes = field(name="thumbnails", default=b"")
    """One JPEG of the thumbnails, stacked vertically."""
    keyframe: bytes = field(name="still", default=b"")
    """A JPEG of the frame of the last thumbnail."""

    @classmethod
    def from_readings(
        cls, batches: Sequence[ImuBatch], thumbnails: Sequence[tuple[int, Image]], keyframe: Image | None
    ) -> Self:
        t_ns, values = _downsample_and_serialise(ImuBatch.concatenate(batches)) if batches else (b"", b"")
        stacked_image = (
            cv2.cvtColor(np.vstack([thumbnail for _, thumbnail in thumbnails]), cv2.COLOR_GRAY2RGB)
            if thumbnails
            else None
        )
        return cls(
            t_ns,
            values,
            tuple(int(batch.t_ns[0]) for batch in batches if batch.after_gap),
            tuple(timestamp_ns for timestamp_ns, _ in thumbnails),
            b"" if stacked_image is None else _compress_image(np.asarray(stacked_image, np.uint8)),
            b""
            if keyframe is None
            else _compress_image(
                np.asarray(cv2.resize(keyframe, KEYFRAME_SIZE, interpolation=cv2.INTER_AREA), np.uint8)
            ),
        )

    def decode_batches(self) -> list[ImuBatch]:
        samples = ImuBatch(np.frombuffer(self.imu_t_ns, "<i8"), np.frombuffer(self.imu_values, "<f4").reshape(-1, 6))
        if len(samples.t_ns) != len(samples.values):
            raise ValueError(f"it has {len(samples.t_ns)} IMU timestamps but {len(samples.values)} samples")
        split_indices = samples.t_ns.searchsorted(self.gaps_before_ns)
        runs = zip(np.split(samples.t_ns, split_indices), np.split(samples.values, split_indices), strict=True)
        return [ImuBatch(t_ns, values, after_gap=index > 0) for index, (t_ns, values) in enumerate(runs) if len(t_ns)]

    def decode_frames(self) -> list[Frame]:
        if not self.thumbnails_t_ns:
            return []
        stacked_image = _decompress_image(self.thumbnails).reshape(-1, THUMBNAIL_SIZE[1], THUMBNAIL_SIZE[0], 3)
        frames: list[Frame] = [
            Thumbnail(t_ns, thumbnail) for t_ns, thumbnail in zip(self.thumbnails_t_ns, stacked_image, strict=True)
        ]
        if self.keyframe:
            # The keyframe precedes its thumbnail by 1 ns, so that optical flow is computed only between thumbnails.
            frames.insert(-1, Frame(frames[-1].t_ns - 1, _decompress_image(self.keyframe)))
        return frames


def encode_exemplar(segments: Sequence[ExemplarSegment]) -> bytes:
    return msgspec.msgpack.encode(segments)


def decode_exemplar(serialised: bytes) -> Iterator[Reading]:
    """Raise ValueError or msgspec's DecodeError if the exemplar is damaged."""
    segments = msgspec.msgpack.decode(serialised, type=list[ExemplarSegment])
    frames = [frame for segment in segments for frame in segment.decode_frames()]
    return merge_readings(frames, [batch for segment in segments for batch in segment.decode_batches()])


def is_exemplar_lying_still(serialised: bytes) -> bool:
    """Raise like `decode_exemplar`, but decode no image."""
    segments = msgspec.msgpack.decode(serialised, type=list[ExemplarSegment])
    if not (batches := [batch for segment in segments for batch in segment.decode_batches()]):
        return False
    signal, samples = ImuSignal(), ImuBatch.concatenate(batches)
    signal.push(samples.shift_time(-int(samples.t_ns[0])))
    steps = signal.get_steps(range(EXEMPLAR_S * RATE_HZ))
    return is_lying_still(steps.values[steps.valid])


def _downsample_and_serialise(samples: ImuBatch) -> tuple[bytes, bytes]:
    starts = np.arange(0, len(samples), -(-len(samples) // MAX_IMU_ROWS))
    sizes = np.diff(starts, append=len(samples))
    t_ns, values = (
        np.add.reduceat(samples.t_ns, starts) // sizes,
        np.add.reduceat(samples.values, starts) / sizes[:, None],
    )
    return t_ns.astype("<i8").tobytes(), values.astype("<f4").tobytes()


def _compress_image(rgb: Image) -> bytes:
    for quality in (85, 70, 50, 30, 15, 5):
        if len(encoded := encode_jpeg(rgb, quality)) <= MAX_JPEG_BYTES:
            break
    return encoded


def _decompress_image(encoded: bytes) -> Image:
    if (rgb := decode_image(encoded)) is None:
        raise ValueError("one of its JPEG images cannot be decoded")
    return rgb
