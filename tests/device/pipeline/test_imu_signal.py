from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from browline.inference.layout import EncoderSpec
from browline.pipeline.align import Aligner, iter_ticks
from browline.pipeline.steps import Steps
from browline.samples import SECOND_NS, ImuBatch

RAW = EncoderSpec("raw", "imu", 25, 50, has_graph=False)


def resample_batches(*batches):
    return Steps.concatenate([tick.steps["imu"] for tick in iter_ticks(Aligner([RAW]), batches)])


def make_sine_batch(frequency_hz, t_s):
    return ImuBatch(
        np.rint(t_s * SECOND_NS).astype(np.int64), np.tile(np.sin(2 * np.pi * frequency_hz * t_s), (6, 1)).T.astype("f")
    )


@pytest.mark.parametrize("rate_hz", [20, 25, 30, 52, 104, 400])
def test_low_frequency_sine_is_resampled_to_25_hz_despite_jitter(rate_hz):
    t_s = np.arange(6 * rate_hz) / rate_hz
    t_s[1:] += np.random.default_rng(0).uniform(-0.2, 0.2, len(t_s) - 1) / rate_hz
    steps = resample_batches(make_sine_batch(0.5, t_s))
    assert steps.valid[:145].all()
    assert steps.values[5:140, 0] == pytest.approx(np.sin(np.pi * np.arange(5, 140) / 25), abs=0.025)


def test_frequencies_above_nyquist_do_not_alias():
    assert np.abs(resample_batches(make_sine_batch(24, np.arange(2000) / 400)).values[10:-10]).max() < 0.02


def test_filter_removes_a_spike_and_preserves_an_edge():
    values = np.zeros((100, 6))
    values[20], values[60:] = 10, 1
    steps = resample_batches(ImuBatch.from_values(values)).values[:, 0]
    assert np.abs(steps[:55]).max() < 0.05
    assert steps[59] < 0.2 < 0.8 < steps[60]


def test_filter_does_not_interpolate_across_a_gap():
    steps = resample_batches(
        ImuBatch.from_values(np.ones((50, 6))), ImuBatch.from_values(np.full((50, 6), 5), start_ns=3 * SECOND_NS)
    )
    assert steps.find_valid_runs() == [slice(0, 50), slice(75, 125)]
    assert steps.values[:, 0] == pytest.approx([1] * 50 + [0] * 25 + [5] * 50)


def test_short_marked_gap_is_not_interpolated():
    later = ImuBatch.from_values(np.ones((100, 6)), 100, start_ns=1_100_000_000)
    first = ImuBatch.from_values(np.ones((100, 6)), 100)
    assert resample_batches(first, later).valid[:50].all()
    assert not resample_batches(first, ImuBatch(later.t_ns, later.values, after_gap=True)).valid[26]


def test_tick_count_is_independent_of_gap_length():
    batches = [ImuBatch.from_values(np.ones((50, 6)), start_ns=start) for start in (0, 10**17)]
    ticks = list(iter_ticks(Aligner([RAW]), batches))
    assert len(ticks) < 20
    assert sum(tick.steps["imu"].valid.sum() for tick in ticks) == 100


@given(st.integers(0, 2**32 - 1), st.integers(16, 300), st.lists(st.integers(1, 399), unique=True))
def test_steps_are_independent_of_batch_boundaries(seed, rate_hz, split_indices):
    generator = np.random.default_rng(seed)
    spacing_s = generator.uniform(0.7, 1.3, 400) / rate_hz + (generator.random(400) < 0.01) * generator.uniform(
        0, 5, 400
    )
    samples = ImuBatch((spacing_s.cumsum() * SECOND_NS).astype(np.int64), generator.normal(size=(400, 6)).astype("f"))
    edges = [0, *sorted(split_indices), 400]

    def resample_by_tick(batches):
        ticks = [tick for tick in iter_ticks(Aligner([RAW]), batches) if tick.steps["imu"].valid.any()]
        return {tick.t_ns: tick.steps["imu"].values[tick.steps["imu"].valid].tolist() for tick in ticks}

    assert resample_by_tick([samples[a:b] for a, b in pairwise(edges)]) == resample_by_tick([samples])
