"""Operations on streams of readings: splitting, merging by time and rate validation."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from browline.errors import InputError
from browline.samples import MIN_IMU_RATE_HZ, SECOND_NS, Frame, ImuBatch, Reading, get_start_ns, is_rate_too_low

BATCH_DURATION_NS = SECOND_NS // 10  # about the length of a driver's batch


def split_batch(samples: ImuBatch) -> Iterator[ImuBatch]:
    for segment in samples.split_at_gaps():
        split_indices = np.diff((segment.t_ns - segment.t_ns[:1]) // BATCH_DURATION_NS).nonzero()[0] + 1
        yield from (
            segment[start:stop] for start, stop in pairwise([0, *split_indices.tolist(), len(segment)]) if start < stop
        )


def merge_readings(frames: Iterable[Frame], batches: Iterable[ImuBatch]) -> Iterator[Reading]:
    """Merge `frames` and `batches` by start time. The batches may be of any length."""
    short_batches: Iterable[Reading] = (short_batch for batch in batches for short_batch in split_batch(batch))
    return heapq.merge(short_batches, frames, key=get_start_ns)


def validate_imu_rate(samples: ImuBatch, name: object, remedy: str = "check --rate and --time-unit") -> None:
    if len(samples) > 1 and is_rate_too_low(rate_hz := SECOND_NS / float(np.median(np.diff(samples.t_ns)))):
        raise InputError(
            f"{name}: this log has {rate_hz:.3g} samples a second, too few for recognition. Record at 25 Hz or more "
            f"(the minimum is {MIN_IMU_RATE_HZ} Hz), or {remedy}."
        )
