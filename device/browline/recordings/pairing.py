"""Merges a video and an IMU log into one stream of readings in time order."""

import math
from collections.abc import Iterator
from pathlib import Path

from browline.readings import merge_readings
from browline.recordings.video import read_duration_s, read_frames
from browline.samples import SECOND_NS, ImuBatch, Reading


def pair_video_and_imu(video: Path | None, samples: ImuBatch | None) -> Iterator[Reading]:
    if video is None:
        return iter([] if samples is None else [samples])
    frames = read_frames(video)
    if samples is None:
        return frames
    return merge_readings(frames, [samples.shift_time(get_imu_offset_ns(video, samples))])


def get_imu_offset_ns(video: Path, samples: ImuBatch) -> int:
    """Return 0 if the log's own times overlap the video, and else the offset that moves its first sample to time 0."""
    first_ns = int(samples.t_ns[0])
    return -first_ns if samples.t_ns[-1] < 0 or _is_after_video_end(video, first_ns) else 0


def _is_after_video_end(video: Path, t_ns: int) -> bool:
    if math.isfinite(duration_s := read_duration_s(video)):
        return t_ns > duration_s * SECOND_NS
    return all(frame.t_ns < t_ns for frame in read_frames(video))
