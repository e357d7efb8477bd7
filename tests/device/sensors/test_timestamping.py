"""Timestamping from arrival times alone. Each sample's value is its index, which identifies its true capture time."""

import numpy as np
import pytest

from browline.samples import SECOND_NS, ImuBatch
from browline.sensors.timestamping import Timestamper


def simulate_timestamping(captured_s, usb_latency_s=0.016, with_preemption=False):
    arrived_s, rng = np.ceil(captured_s / usb_latency_s) * usb_latency_s, np.random.default_rng(0)
    timestamper, batches, now_s, count = Timestamper(is_buffered=True), [], 0.0, 0
    timestamper.start(0, None)
    while now_s < captured_s[-1]:
        now_s += timestamper.get_poll_interval_s()
        poll_start_s, first_index, count = now_s, count, int(arrived_s.searchsorted(now_s))
        now_s += 0.2 if with_preemption and rng.random() < 0.01 else 0  # preempted before reading the clock
        timestamper.add(
            np.arange(first_index, count)[:, None], round(poll_start_s * SECOND_NS), round(now_s * SECOND_NS)
        )
        while batch := timestamper.pop_batch():
            batches.append(batch)
    samples = ImuBatch.concatenate(batches)
    assert (np.diff(samples.t_ns) > 0).all()
    return batches, np.abs(samples.t_ns / SECOND_NS - captured_s[samples.values[:, 0].astype(int)]) * 1000


@pytest.mark.parametrize("rate_hz", [49, 51])
def test_error_stays_under_10_ms_for_an_hour_with_2_percent_drift_and_usb_latency(rate_hz):
    captured_s = 0.003 + np.arange(3600 * rate_hz) / rate_hz
    batches, errors_ms = simulate_timestamping(captured_s)
    assert errors_ms.max() < 10
    assert len(errors_ms) > len(captured_s) - 10
    assert not any(batch.after_gap for batch in batches)


def test_reader_preemption_does_not_shift_timestamps():
    batches, errors_ms = simulate_timestamping(np.arange(6000) / 51, with_preemption=True)
    assert errors_ms.max() < 10
    assert not any(batch.after_gap for batch in batches)


def test_thermal_clock_drift_is_tracked():
    _, errors_ms = simulate_timestamping(np.cumsum(np.linspace(0.01, 0.01002, 60_000)))  # by 0.2% in ten minutes
    assert errors_ms.max() < 10


def test_jittered_sample_period_is_tracked():
    captured_s = np.cumsum(np.random.default_rng(0).uniform(0.018, 0.022, 15_000))
    _, errors_ms = simulate_timestamping(captured_s)
    assert np.percentile(errors_ms, 99) < 40
    assert len(errors_ms) > 0.98 * len(captured_s)


@pytest.mark.parametrize("new_period_s", [0.01, 0.03])
def test_a_change_of_rate_is_tracked_within_seconds(new_period_s):
    _, errors_ms = simulate_timestamping(np.cumsum([0.02] * 3000 + [new_period_s] * round(20 / new_period_s)))
    assert errors_ms[-round(15 / new_period_s) :].max() < 10


@pytest.mark.parametrize("loss_start_s", [0.3, 5, 50])
def test_unreported_loss_is_marked_and_does_not_shift_timestamps(loss_start_s):
    captured_s = np.arange(3000) / 51
    batches, errors_ms = simulate_timestamping(
        captured_s[(captured_s < loss_start_s) | (captured_s > loss_start_s + 0.5)]
    )
    assert errors_ms.max() < 10
    assert sum(batch.after_gap for batch in batches) == (loss_start_s > 1)
