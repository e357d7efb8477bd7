"""Reproduces a log's gaps in playback, since an emulated sensor samples continuously."""

import numpy as np

from browline.pipeline.imu_signal import MAX_SPACING_NS
from browline.samples import ImuBatch, Int64Array


def find_gaps_ns(imu: ImuBatch) -> Int64Array:
    """Return [gaps, 2]: the times of the samples before and after each gap, relative to the first sample."""
    t_ns = imu.t_ns - imu.t_ns[0]
    rows = np.flatnonzero((np.diff(t_ns) > MAX_SPACING_NS) | np.isin(imu.t_ns[1:], imu.gap_ends_ns))
    return np.column_stack([t_ns[rows], t_ns[rows + 1]])


def split_at_gaps(batch: ImuBatch, gaps: Int64Array, previous_ns: int) -> list[ImuBatch]:
    """Drop the samples inside `gaps`, and mark the first after each. `previous_ns` is the preceding sample's time."""
    intervals = np.searchsorted(gaps.ravel(), batch.t_ns)  # even between gaps, odd inside one
    previous_interval = int(np.searchsorted(gaps.ravel(), previous_ns))
    return [
        ImuBatch(
            batch.t_ns[intervals == interval],
            batch.values[intervals == interval],
            batch.after_gap or interval > previous_interval,
        )
        for interval in np.unique(intervals).tolist()
        if interval % 2 == 0
    ]
