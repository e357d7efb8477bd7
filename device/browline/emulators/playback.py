"""Motion playback, the sample clock and the base class of the emulated IMUs."""

import math
import threading
from collections.abc import Callable
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from browline.clock import SYSTEM_CLOCK, Clock
from browline.errors import InputError
from browline.samples import GRAVITY_M_S2, PERIOD_NS, SECOND_NS, Float64Array, ImuBatch

LANCZOS_LOBES = 8  # per side; the response is flat to about 85% of the cut-off frequency
BLOCK_SIZE = 256  # samples per vectorised computation
FOREVER_NS = 2**62


def compute_end_ns(clock: Clock, seconds: float | None) -> int:
    """Return the end time of a fault that starts now and lasts `seconds`, or FOREVER_NS if that is None."""
    return FOREVER_NS if seconds is None else clock.now_ns() + round(seconds * SECOND_NS)


class Playback:
    """A log as a continuous signal. Before the start, and after the end unless `loop`, it holds the nearest sample."""

    def __init__(self, log: ImuBatch | None, start_ns: int, *, loop: bool = False) -> None:
        if log is None:
            log = ImuBatch.from_values(np.array([[0, 0, GRAVITY_M_S2, 0, 0, 0]]))
        if not len(log):
            raise InputError("Cannot play an empty log: `log` must have at least one sample.")
        steps_ns = np.diff(log.t_ns)
        self._step_ns = float(np.median(steps_ns)) if len(steps_ns) else PERIOD_NS
        elapsed_ns = (log.t_ns - log.t_ns[0]).astype(np.float64)
        self._knots_ns = np.append(elapsed_ns, elapsed_ns[-1] + self._step_ns)
        self._indices = np.arange(len(log) + 1.0)
        self._values = np.nan_to_num(log.values.astype(np.float64))
        self._loop = loop
        self.start_ns = start_ns

    def interpolate(self, t_ns: Float64Array, bandwidth_hz: float = math.inf) -> Float64Array:
        """Return [n, 6] SI values at `t_ns` by Lanczos interpolation. A linear one would attenuate high frequencies."""
        elapsed_ns = t_ns - self.start_ns
        if self._loop:
            elapsed_ns = np.maximum(elapsed_ns, 0) % self._knots_ns[-1]
        position = np.interp(elapsed_ns, self._knots_ns, self._indices)
        cut_off = min(1.0, 2 * bandwidth_hz * self._step_ns / SECOND_NS)
        half_width = math.ceil(LANCZOS_LOBES / cut_off)
        taps = position.astype(np.int64)[:, None] + np.arange(1 - half_width, half_width + 1)
        distance = taps - position[:, None]
        weights = np.sinc(distance * cut_off) * np.sinc(distance / half_width)
        weights /= weights.sum(axis=1, keepdims=True)
        tap_values = self._values.take(taps, axis=0, mode="wrap" if self._loop else "clip")
        return np.asarray((weights[:, None, :] @ tap_values)[:, 0])


class SampleTimer:
    """A sensor's sample clock. `generate_records` maps sample times to records, which are precomputed in blocks."""

    def __init__(
        self, first_ns: float, period_ns: float, generate_records: Callable[[Float64Array], list[bytes]]
    ) -> None:
        self._first_ns, self.period_ns, self._generate_records = first_ns, period_ns, generate_records
        self._emitted_count = 0
        self._cache: list[bytes] = []

    @property
    def next_ns(self) -> float:
        return self._first_ns + self._emitted_count * self.period_ns

    def pop_due_records(self, now_ns: int) -> list[bytes]:
        count = math.floor((now_ns - self._first_ns) / self.period_ns) + 1 - self._emitted_count
        if count <= 0:
            return []
        while len(self._cache) < count:
            indices = self._emitted_count + len(self._cache) + np.arange(BLOCK_SIZE, dtype=np.float64)
            self._cache += self._generate_records(self._first_ns + indices * self.period_ns)
        records = self._cache[:count]
        del self._cache[:count]
        self._emitted_count += count
        return records

    def clear_cache(self) -> None:
        """Discard the precomputed records. Call it when the motion or a setting changes."""
        self._cache.clear()


class ImuOptions(TypedDict, total=False):
    clock: Clock
    loop: bool
    drift: float
    bias: float | tuple[float, ...]
    noise: float | tuple[float, ...]
    seed: int


class EmulatedImu:
    """An IMU that samples `log`, with clock drift, bias and noise.

    `drift` is the relative clock error (positive is fast). `bias` and `noise` (RMS) are 1 or 6 values in SI units.
    """

    def __init__(
        self,
        log: ImuBatch | None,
        *,
        clock: Clock = SYSTEM_CLOCK,
        loop: bool = False,
        drift: float = 0.0,
        bias: float | tuple[float, ...] = 0.0,
        noise: float | tuple[float, ...] = 0.0,
        seed: int = 0,
    ) -> None:
        self.clock = clock
        self.playback = Playback(log, clock.now_ns(), loop=loop)
        self._drift, self._bias, self._noise = drift, np.asarray(bias), np.asarray(noise)
        self._rng = np.random.default_rng(seed)
        self._timer: SampleTimer | None = None
        self._lock = threading.RLock()  # in real time, fault injection and the driver run in different threads

    def play(self, log: ImuBatch | None, *, start_ns: int | None = None, loop: bool = False) -> None:
        """Replace the motion with `log`, starting at `start_ns` (default: now). None means stationary."""
        with self._lock:
            self._advance_to_now()
            self.playback = Playback(log, self.clock.now_ns() if start_ns is None else start_ns, loop=loop)
            if self._timer:
                self._timer.clear_cache()

    def _advance_to_now(self) -> None:
        """Simulate the device from the previous call up to the clock's current time."""
        raise NotImplementedError

    def _get_period_ns(self, rate_hz: float) -> float:
        return SECOND_NS / (rate_hz * (1 + self._drift))

    def _sample_motion(self, t_ns: Float64Array, bandwidth_hz: float = math.inf) -> Float64Array:
        values: Float64Array = self.playback.interpolate(t_ns, bandwidth_hz) + self._bias
        if self._noise.any():
            values += self._noise * self._rng.standard_normal(values.shape)
        return values


def pack_int16_rows(counts: Float64Array, dtype: str) -> list[bytes]:
    """Round `counts`, saturate them to int16 like an ADC, and return the bytes of each row."""
    return split_rows(np.rint(counts).clip(-32768, 32767).astype(dtype))


def split_rows(table: NDArray[np.generic]) -> list[bytes]:
    data, row_bytes = table.tobytes(), table.shape[1] * table.itemsize
    return [data[start : start + row_bytes] for start in range(0, len(data), row_bytes)]
