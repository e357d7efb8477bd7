"""The types that sensors deliver: SI units, RGB, and capture times in integer nanoseconds on one monotonic clock."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Float32Array: TypeAlias = NDArray[np.float32]
Float64Array: TypeAlias = NDArray[np.float64]
Int64Array: TypeAlias = NDArray[np.int64]
BoolArray: TypeAlias = NDArray[np.bool_]
Image: TypeAlias = NDArray[np.uint8]
SensorName: TypeAlias = Literal["camera", "imu"]

SECOND_NS = 1_000_000_000
GRAVITY_M_S2 = 9.80665
FRAME_SIZE = (640, 480)
RATE_HZ = 25  # of the camera, and of the IMU once it is resampled
PERIOD_NS = SECOND_NS // RATE_HZ
MAX_IMU_MAGNITUDE = 1e4  # m/s2 or rad/s, beyond any sensor's range
MIN_IMU_RATE_HZ = 15  # below this rate a model's upper frequency bands are empty, and its decisions are unreliable


@dataclass(frozen=True, slots=True)
class ImuBatch:
    """Consecutive unfiltered IMU samples at the sensor's own rate. A long pause in `t_ns` is a gap."""

    t_ns: Int64Array
    """[n]: capture times, strictly increasing."""
    values: Float32Array
    """[n, 6]: acceleration x, y, z in m/s2 with gravity, then rotation x, y, z in rad/s (NaN if there is no gyro)."""
    after_gap: bool = False
    """Samples were lost just before this batch, so nothing may be interpolated across its start."""
    gap_ends_ns: tuple[int, ...] = ()
    """The times of later samples that follow a marked gap. `concatenate` sets it; streamed batches have none."""

    def __len__(self) -> int:
        return len(self.t_ns)

    def __getitem__(self, rows: slice) -> Self:
        t_ns, after_gap = self.t_ns[rows], self.after_gap and not rows.start
        if not (self.gap_ends_ns and len(t_ns)):
            return type(self)(t_ns, self.values[rows], after_gap)
        first_ns, last_ns = int(t_ns[0]), int(t_ns[-1])
        gap_ends_ns = tuple(end_ns for end_ns in self.gap_ends_ns if first_ns < end_ns <= last_ns)
        return type(self)(t_ns, self.values[rows], after_gap or first_ns in self.gap_ends_ns, gap_ends_ns)

    def shift_time(self, offset_ns: int) -> Self:
        return type(self)(
            self.t_ns + offset_ns, self.values, self.after_gap, tuple(t + offset_ns for t in self.gap_ends_ns)
        )

    def split_at_gaps(self) -> list[Self]:
        """Return batches whose marked gaps are all in `after_gap`."""
        if not self.gap_ends_ns:
            return [self]
        bounds = pairwise([0, *self.t_ns.searchsorted(self.gap_ends_ns).tolist(), len(self)])
        return [
            type(self)(self.t_ns[start:stop], self.values[start:stop], self.after_gap or start > 0)
            for start, stop in bounds
        ]

    @property
    def has_gyro(self) -> bool:
        return not np.isnan(self.values[:, 3:]).all()

    @classmethod
    def from_values(cls, values: NDArray[np.floating], rate_hz: float = RATE_HZ, start_ns: int = 0) -> Self:
        offsets_ns = np.rint(np.arange(len(values)) * (SECOND_NS / rate_hz)).astype(np.int64)
        return cls(start_ns + offsets_ns, np.asarray(values, np.float32))

    @classmethod
    def concatenate(cls, batches: Sequence["ImuBatch"]) -> Self:
        """Join `batches` into one, keeping their marked gaps."""
        segments = [segment for batch in batches if len(batch) for segment in batch.split_at_gaps()]
        return cls(
            np.concatenate([batch.t_ns for batch in batches]),
            np.concatenate([batch.values for batch in batches]),
            bool(segments) and segments[0].after_gap,
            tuple(int(segment.t_ns[0]) for segment in segments[1:] if segment.after_gap),
        )


class Frame:
    """One camera image. A model reads few frames, so `pixels` may be a function, which is called on first use."""

    __slots__ = ("_pixels", "t_ns")

    def __init__(self, t_ns: int, pixels: Image | Callable[[], Image]) -> None:
        self.t_ns = t_ns
        self._pixels = pixels

    @property
    def rgb(self) -> Image:
        """The pixels, as uint8 [height, width, 3]."""
        pixels = self._pixels  # read once, as another thread may replace it
        if callable(pixels):
            pixels = self._pixels = pixels()
        return pixels

    def shift_time(self, offset_ns: int) -> "Frame":
        return Frame(self.t_ns + offset_ns, self._pixels)


Reading: TypeAlias = ImuBatch | Frame


def is_rate_too_low(imu_rate_hz: float) -> bool:
    """Allow 3% below MIN_IMU_RATE_HZ, since rounded timestamps and clock drift make a measured rate inexact."""
    return imu_rate_hz < 0.97 * MIN_IMU_RATE_HZ


def get_sensor_name(reading: Reading) -> SensorName:
    return "camera" if isinstance(reading, Frame) else "imu"


def get_start_ns(reading: Reading) -> int:
    return reading.t_ns if isinstance(reading, Frame) else int(reading.t_ns[0])


def get_end_ns(reading: Reading) -> int:
    return reading.t_ns if isinstance(reading, Frame) else int(reading.t_ns[-1])


class Thumbnail(Frame):
    """A frame that was stored at a resolution that suffices only for optical flow."""

    __slots__ = ()

    def shift_time(self, offset_ns: int) -> "Thumbnail":
        return Thumbnail(self.t_ns + offset_ns, self._pixels)
