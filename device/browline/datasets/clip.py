"""A labelled clip, and the readers for its files."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from browline.datasets.media import MediaFiles
from browline.errors import InputError
from browline.logs import LogHints, read_imu_log
from browline.logs.table import read_numbers
from browline.logs.text import LOG_DECODE_ERRORS
from browline.readings import validate_imu_rate
from browline.recordings.pairing import pair_video_and_imu
from browline.recordings.reader import Recording, open_recording
from browline.recordings.video import read_duration_s, read_frames
from browline.samples import GRAVITY_M_S2, RATE_HZ, SECOND_NS, Float64Array, Frame, ImuBatch, Reading, SensorName
from browline.text_files import read_lines

GYRO_COUNTS_PER_DEG_S = 16.4
ACCEL_COUNTS_PER_G = (2048, 4096, 8192, 16384)


@dataclass(frozen=True)
class DatasetImuFormat:
    """The format of a data set's IMU files. Six headerless columns of counts are the UESTC-MMEA-CL format."""

    hints: LogHints = field(default_factory=LogHints)
    counts_per_g: float = 8192
    is_release: bool = False

    def read(self, path: Path) -> ImuBatch:
        content = self._read_log_or_counts(path)
        if not isinstance(content, np.ndarray):
            samples = read_imu_log(path, self.hints).samples if content is None else content
            validate_imu_rate(samples, path)
            return samples
        scale = [GRAVITY_M_S2 / self.counts_per_g] * 3 + [np.radians(1 / GYRO_COUNTS_PER_DEG_S)] * 3
        return ImuBatch.from_values(content * scale)

    def read_counts(self, path: Path) -> Float64Array | None:
        """Return raw counts [rows, 6] if `path` is in the UESTC-MMEA-CL format, and None for any other log."""
        return content if isinstance(content := self._read_log_or_counts(path), np.ndarray) else None

    def _read_log_or_counts(self, path: Path) -> ImuBatch | Float64Array | None:
        """Return a log's samples or the raw counts, as format detection parses the file. None if it needs hints."""
        if self.hints != LogHints():
            return None
        first_line = next(filter(str.strip, read_lines(path, errors=LOG_DECODE_ERRORS)), "")
        if has_words := any(map(str.isalpha, first_line)):
            try:
                return read_imu_log(path).samples
            except InputError:
                if not self.is_release:
                    raise
        numbers = read_numbers(path)
        if numbers.shape[1] == 6 and (self.is_release or (not has_words and np.array_equal(numbers, numbers.round()))):
            return numbers
        return None


class Segment(NamedTuple):
    """A time range of a continuous stream, in seconds from its first reading."""

    path: Path
    start_s: float
    end_s: float
    sensors: tuple[SensorName, ...]
    media: MediaFiles | None = None
    """None if `path` is a recording."""

    def open_source(self) -> Recording | MediaFiles:
        return self.media or open_recording(self.path)


@dataclass(frozen=True)
class Clip:
    name: str
    label: str
    video: Path | None = None
    """A video file, or a directory of images."""
    imu: Path | None = None
    imu_format: DatasetImuFormat = field(default_factory=DatasetImuFormat)
    subject: str | None = None
    recorded_at: datetime | None = None
    expected_row_count: int = 0
    """The number of IMU rows according to the split file, or 0."""
    segment: Segment | None = None
    """If set, the source of the readings instead of `video` and `imu`."""

    @property
    def files(self) -> list[Path]:
        if self.segment:
            return self.segment.media.files if self.segment.media else [self.segment.path]
        return [path for path in (self.video, self.imu) if path]

    @property
    def sensors(self) -> frozenset[SensorName]:
        if self.segment:
            return frozenset(self.segment.sensors)
        paths: dict[SensorName, Path | None] = {"camera": self.video, "imu": self.imu}
        return frozenset(name for name, path in paths.items() if path)

    def read_samples(self) -> ImuBatch | None:
        """Return the unfiltered IMU samples in SI units."""
        if segment := self.segment:
            return segment.open_source().read_samples(segment.start_s, segment.end_s)
        if self.imu is None:
            return None
        if len(samples := self.imu_format.read(self.imu)) < self.expected_row_count / 2:
            raise InputError(
                f"{self.imu}: it is truncated, at {len(samples)} of {self.expected_row_count} rows. Copy it again."
            )
        return samples

    def iter_frames(self) -> Iterator[Frame]:
        """Frames from a recording or an image directory are decoded lazily."""
        if segment := self.segment:
            return segment.open_source().iter_frames(segment.start_s, segment.end_s)
        return read_frames(self.video) if self.video else iter(())

    def iter_readings(self, sensors: Collection[SensorName] = ("camera", "imu")) -> Iterator[Reading]:
        if segment := self.segment:
            return segment.open_source().iter_readings(sensors, segment.start_s, segment.end_s)
        return pair_video_and_imu(
            self.video if "camera" in sensors else None, self.read_samples() if "imu" in sensors else None
        )

    def get_duration_s(self) -> float:
        if segment := self.segment:
            return min(segment.end_s, segment.open_source().duration_s) - segment.start_s
        if (samples := self.read_samples()) is not None:
            return float(samples.t_ns[-1] - samples.t_ns[0]) / SECOND_NS + 1 / RATE_HZ
        return read_duration_s(self.video) if self.video else 0.0
