"""Resamples the IMU to 25 Hz with an anti-aliasing filter and a median filter. Gaps are not interpolated."""

from functools import cache
from itertools import pairwise
from math import ceil

import numpy as np

from browline.pipeline.steps import Steps
from browline.samples import PERIOD_NS, RATE_HZ, Float32Array, Float64Array, ImuBatch, Int64Array

MEDIAN_KERNEL = 5
LOW_PASS_LOBES = 3
SPIKE_RATIO = 8  # a spike's distance from the midrange of its four neighbours, relative to their range
CUT_OFF_HZ = 9  # the same for every source, so that the features do not depend on a chip's own filter and rate
MAX_SPACING_NS = 150_000_000  # a longer interval between samples is a gap
MAX_OVERSAMPLING = 64
LOOKAHEAD_NS = (MEDIAN_KERNEL // 2 + LOW_PASS_LOBES) * PERIOD_NS


class ImuSignal:
    """Step k is at k periods after time 0. It has three accelerations in m/s2 and three angular rates in rad/s."""

    period_ns = PERIOD_NS

    def __init__(self, *, use_median: bool = True) -> None:
        """`use_median=False` omits the median filter, which flattens impacts."""
        self._use_median = use_median
        self._batches: list[ImuBatch] = []
        self._gaps_before_ns: list[int] = []

    def push(self, batch: ImuBatch) -> None:
        self._batches.append(batch)
        if batch.after_gap:
            self._gaps_before_ns.append(int(batch.t_ns[0]))
        self._gaps_before_ns += batch.gap_ends_ns

    def find_next_sample_ns(self, after_ns: int) -> list[int]:
        """Return a list with the timestamp of the first sample after `after_ns`, or an empty list if there is none."""
        return [int(batch.t_ns[batch.t_ns > after_ns][0]) for batch in self._batches if batch.t_ns[-1] > after_ns][:1]

    def get_steps(self, step_range: range) -> Steps:
        """Request each `step_range` in order, after pushing the samples up to `LOOKAHEAD_NS` past its end."""
        steps = Steps.make_missing(len(step_range), (6,))
        if not (self._batches and step_range):
            return steps
        buffered = ImuBatch.concatenate(self._batches) if len(self._batches) > 1 else self._batches[0]
        # Buffered samples beyond the lookahead are excluded, so that the result does not depend on batch sizes.
        time_range_ns = [step_range[0] * PERIOD_NS - LOOKAHEAD_NS, step_range[-1] * PERIOD_NS + LOOKAHEAD_NS + 1]
        first, stop = buffered.t_ns.searchsorted(time_range_ns)
        self._batches = [buffered[first:]] if first < len(buffered) else []
        self._gaps_before_ns = [t_ns for t_ns in self._gaps_before_ns if t_ns > time_range_ns[0]]
        t_ns, values = buffered.t_ns[first:stop], buffered.values[first:stop]

        is_gap = t_ns[1:] - t_ns[:-1] > MAX_SPACING_NS
        if self._gaps_before_ns:
            is_gap |= np.isin(t_ns[1:], self._gaps_before_ns)
        for start, end in pairwise([0, *(is_gap.nonzero()[0] + 1).tolist(), len(t_ns)] if len(t_ns) else []):
            first_step = max(step_range.start, -((PERIOD_NS // 4 - int(t_ns[start])) // PERIOD_NS))
            stop_step = min(step_range.stop, (int(t_ns[end - 1]) + PERIOD_NS // 4) // PERIOD_NS + 1)
            if first_step < stop_step:
                rows = slice(first_step - step_range.start, stop_step - step_range.start)
                steps.values[rows] = _resample_and_filter(
                    t_ns[start:end] - first_step * PERIOD_NS,
                    values[start:end],
                    stop_step - first_step,
                    self._use_median,
                )
                steps.valid[rows] = True
        return steps


def _resample_and_filter(t_ns: Int64Array, values: Float32Array, count: int, use_median: bool) -> Float32Array:
    """Return `count` steps from time 0, given samples without a gap. Both ends are edge-padded."""
    spacing_ns = (int(t_ns[-1]) - int(t_ns[0])) / (len(t_ns) - 1) if len(t_ns) > 1 else PERIOD_NS
    # Linear interpolation onto a grid at least as fine as the sensor's removes the jitter before decimation.
    oversampling = min(max(ceil(PERIOD_NS / spacing_ns - 0.1), 1), MAX_OVERSAMPLING)
    grid_ns, low_pass, neighbours = _design_filter(oversampling, count)
    position = np.interp(grid_ns, t_ns, np.arange(len(t_ns)))
    left_indices = position.astype(np.intp)
    fraction = (position - left_indices).astype(np.float32)[:, None]
    values = _remove_spikes(values)
    left_values = values[left_indices]
    interpolated = left_values + fraction * (values[np.minimum(left_indices + 1, len(t_ns) - 1)] - left_values)
    windows = (low_pass @ interpolated)[neighbours]
    if use_median:
        windows.sort(axis=0)
    median: Float32Array = windows[MEDIAN_KERNEL // 2]
    median[np.isnan(median)] = 0  # the gyro columns of a log without a gyro, which the model then does not use
    return median


def _remove_spikes(values: Float32Array) -> Float32Array:
    """Replace isolated outliers, which the low-pass filter would spread too widely for the median filter to remove."""
    if len(values) < MEDIAN_KERNEL:
        return values
    neighbours = np.array([values[:-4], values[1:-3], values[3:-1], values[4:]])
    low, high = neighbours.min(0), neighbours.max(0)
    midrange = (low + high) / 2
    is_spike = np.abs(values[2:-2] - midrange) > SPIKE_RATIO * (high - low)
    return np.concatenate([values[:2], np.where(is_spike, midrange, values[2:-2]), values[-2:]])


@cache
def _design_filter(oversampling: int, count: int) -> tuple[Float64Array, Float32Array, Int64Array]:
    """Return the oversampled time grid, the Lanczos matrix from it to 25 Hz, and the row indices of each median."""
    margin = MEDIAN_KERNEL // 2
    output_indices = np.arange(-margin, count + margin)
    neighbours = np.arange(MEDIAN_KERNEL)[:, None] + np.arange(count)
    grid_indices = np.arange(
        (output_indices[0] - LOW_PASS_LOBES) * oversampling, (output_indices[-1] + LOW_PASS_LOBES) * oversampling + 1
    )
    offsets = grid_indices / oversampling - output_indices[:, None]
    taps = (
        np.sinc(offsets * (2 * CUT_OFF_HZ / RATE_HZ))
        * np.sinc(offsets / LOW_PASS_LOBES)
        * (np.abs(offsets) < LOW_PASS_LOBES)
    )
    return grid_indices * (PERIOD_NS / oversampling), (taps / taps.sum(1, keepdims=True)).astype(np.float32), neighbours
