"""Reads time ranges of a continuous video, IMU log or both, with the same methods as a recording."""

import functools
import math
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Self

from browline.errors import InputError
from browline.logs import LogHints, read_imu_log
from browline.readings import merge_readings, validate_imu_rate
from browline.recordings.pairing import get_imu_offset_ns
from browline.recordings.video import read_duration_s, read_frames
from browline.samples import SECOND_NS, Frame, ImuBatch, Reading, SensorName


@dataclass(frozen=True)
class MediaFiles:
    """Time 0 is the first frame of `video`, or the first sample of `imu` if there is no video."""

    video: Path | None
    imu: Path | None
    hints: LogHints
    imu_offset_ns: int
    ranges_s: tuple[tuple[SensorName, float, float], ...]
    """The start and end time of each sensor's data."""

    @classmethod
    def open(cls, video: Path | None, imu: Path | None, hints: LogHints) -> Self:
        ranges_s: list[tuple[SensorName, float, float]] = [("camera", 0, _measure_video_s(video))] if video else []
        offset_ns = 0
        if imu:
            samples = _read_log(imu, hints)
            offset_ns = get_imu_offset_ns(video, samples) if video else -int(samples.t_ns[0])
            first_s, last_s = ((samples.t_ns[[0, -1]] + offset_ns) / SECOND_NS).tolist()
            ranges_s.append(("imu", first_s, last_s))
        return cls(video, imu, hints, offset_ns, tuple(ranges_s))

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.video, self.imu) if path]

    @property
    def duration_s(self) -> float:
        return max(end_s for _, _, end_s in self.ranges_s)

    def get_sensors_between(self, start_s: float, end_s: float) -> tuple[SensorName, ...]:
        return tuple(sensor for sensor, first_s, last_s in self.ranges_s if first_s < end_s and last_s >= start_s)

    def read_samples(self, start_s: float = 0, end_s: float = math.inf) -> ImuBatch | None:
        """Return the samples from `start_s` to `end_s`, with times relative to `start_s`."""
        if self.imu is None:
            return None
        samples = _read_log(self.imu, self.hints).shift_time(self.imu_offset_ns - round(start_s * SECOND_NS))
        start, stop = samples.t_ns.searchsorted([0, (end_s - start_s) * SECOND_NS]).tolist()
        return samples[start:stop] if start < stop else None

    def iter_frames(self, start_s: float = 0, end_s: float = math.inf) -> Iterator[Frame]:
        start_ns = round(start_s * SECOND_NS)
        frames = read_frames(self.video, start_ns) if self.video else iter(())
        return (frame.shift_time(-start_ns) for frame in takewhile(lambda f: f.t_ns / SECOND_NS < end_s, frames))

    def iter_readings(
        self, sensors: Collection[SensorName] = ("camera", "imu"), start_s: float = 0, end_s: float = math.inf
    ) -> Iterator[Reading]:
        samples = self.read_samples(start_s, end_s) if "imu" in sensors else None
        frames = self.iter_frames(start_s, end_s) if "camera" in sensors else ()
        return merge_readings(frames, [] if samples is None else [samples])


def _measure_video_s(video: Path) -> float:
    if math.isfinite(duration_s := read_duration_s(video)):
        return duration_s
    return deque(read_frames(video), maxlen=1)[0].t_ns / SECOND_NS


def _read_log(path: Path, hints: LogHints) -> ImuBatch:
    if not path.is_file():
        raise InputError(f"{path}: there is no such IMU log. Check the path.")
    file_stat = path.stat()
    return _load_log(path, hints, (file_stat.st_ino, file_stat.st_size, file_stat.st_mtime_ns))


@functools.lru_cache(maxsize=2)  # consecutive clips are cut from the same log
def _load_log(path: Path, hints: LogHints, _version: object) -> ImuBatch:
    samples = read_imu_log(path, hints).samples
    validate_imu_rate(samples, path)
    samples.values.setflags(write=False)  # every clip of the log shares this array
    return samples
