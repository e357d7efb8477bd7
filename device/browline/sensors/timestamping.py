"""Assigns capture timestamps to IMU samples that arrive without them, and schedules the polls."""

import random
from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from browline.samples import SECOND_NS, Float32Array, ImuBatch
from browline.sensors.clock_fit import ClockFit

POLL_INTERVAL_S = 0.1
FAST_POLL_INTERVAL_S = 0.005
CONVERGENCE_S = 0.25
RATE_MEASUREMENT_S = 0.6
USB_LATENCY_S = 0.016  # the default latency timer of USB serial adapters
ON_TIME_TIMEOUT_S = 2.0
LATE_POLL_S = 0.5
MAX_PRIOR_WEIGHT_S = 20.0


class Timestamper:
    """Timestamps samples with a ClockFit, and detects unreported sample loss from late arrivals.

    While the fit is uncertain (at the start, after a loss, or after late arrivals), samples are buffered and the poll
    interval drops to FAST_POLL_INTERVAL_S, which bounds the clock offset to a few milliseconds.
    """

    def __init__(self, *, is_buffered: bool) -> None:
        self._polls_per_fit = 400 if is_buffered else 50  # enough for a few polls to see a near-zero latency
        self.filter_delay_s = 0.0
        self.transmission_s = 0.0
        """The time to transmit one sample over a serial line."""
        self.drop_count = 0
        self._batches: deque[ImuBatch] = deque()
        self._pending: list[Float32Array] = []
        self._last_timestamp_ns = -SECOND_NS
        self._last_popped: tuple[int, float] | None = None
        self._jitter_rng = random.Random(0)
        self._last_poll_ns = self._last_on_time_ns = 0
        self._newest_index = -1
        self._fit = ClockFit(0)
        self._start_run(self._fit)

    @property
    def rate_hz(self) -> float | None:
        """The estimated sample rate, or None while it is being measured."""
        return 1 / self._fit.period_s if self._fit.prior_weight_s or self._has_converged else None

    @property
    def has_batch(self) -> bool:
        return bool(self._batches)

    def get_poll_interval_s(self) -> float:
        is_uncertain = self._late_arrivals or not self._has_converged
        # A period fitted over a short span extrapolates poorly, so the interval grows with the span.
        observed_s = max(self._fit.span_s, self._fit.prior_weight_s)
        wait_s = (
            FAST_POLL_INTERVAL_S
            if is_uncertain
            else min(max(observed_s / self._polls_per_fit, FAST_POLL_INTERVAL_S), POLL_INTERVAL_S)
        )
        # Jitter samples every phase of the sensor's clock. A fixed interval could lag it by up to one period forever.
        return (wait_s if len(self._fit) else POLL_INTERVAL_S / 2) * self._jitter_rng.uniform(0.8, 1.2)

    def start(self, now_ns: int, nominal_hz: float | None) -> None:
        """Start a new clock fit and discard unread batches. Call it after the sensor is configured."""
        self._batches.clear()
        self._start_run(ClockFit(now_ns, 1 / nominal_hz, CONVERGENCE_S) if nominal_hz else ClockFit(now_ns))

    def add(self, values: ArrayLike, poll_start_ns: int, poll_end_ns: int, pending_count: int = 0) -> None:
        """Add the [n, 6] `values` of one poll. `pending_count` more samples have arrived and will be added later."""
        self._buffer_samples(values)
        newest_index = self._sample_count + pending_count - 1
        if newest_index > self._newest_index:
            self._newest_index = newest_index
            self._update_fit(newest_index, poll_start_ns, poll_end_ns)
        self._last_poll_ns = poll_end_ns

    def mark_loss(self, last_values: ArrayLike = ()) -> None:
        """Record the loss of an unknown number of samples after `last_values`. The fitted period is retained."""
        self._buffer_samples(last_values)
        if self.rate_hz is None:
            self._start_run(ClockFit(self._last_poll_ns))
            return
        # Samples that were overdue at the last poll may follow an earlier, undetected loss, so they are discarded.
        if (
            len(self._fit)
            and not self._late_arrivals
            and self._fit.get_delay_s(self._sample_count - 1, self._last_poll_ns) < self._max_latency_s
        ):
            self._timestamp_pending()
        self._start_run(self._create_next_fit(max(self._fit.span_s, self._fit.prior_weight_s)))

    def pop_batch(self) -> ImuBatch | None:
        """Remove and return the timestamped samples up to the next gap, or None if there are none."""
        if not self._batches:
            return None
        batches = [self._batches.popleft()]
        while self._batches and not self._batches[0].after_gap:
            batches.append(self._batches.popleft())
        batch = ImuBatch.concatenate(batches) if len(batches) > 1 else batches[0]
        last_popped, self._last_popped = self._last_popped, (int(batch.t_ns[-1]), self._fit.period_s)
        if last_popped is None or not batches[0].after_gap:
            return ImuBatch(batch.t_ns, batch.values)
        last_popped_ns, period_s = last_popped
        self.drop_count += max(round((int(batch.t_ns[0]) - last_popped_ns) / SECOND_NS / period_s) - 1, 0)
        return ImuBatch(batch.t_ns, batch.values, after_gap=True)

    @property
    def _max_latency_s(self) -> float:
        """The maximum latency of the newest sample on a fault-free link."""
        return self._fit.period_s + 2 * USB_LATENCY_S

    def _start_run(self, fit: ClockFit) -> None:
        self._fit = fit
        self._pending.clear()
        self._sample_count = 0
        self._newest_index = -1
        self._has_converged = False
        self._after_gap = True
        self._late_arrivals: list[tuple[int, int]] = []

    def _create_next_fit(self, prior_weight_s: float) -> ClockFit:
        return ClockFit(self._last_poll_ns, self._fit.period_s, min(prior_weight_s, MAX_PRIOR_WEIGHT_S))

    def _buffer_samples(self, values: ArrayLike) -> None:
        rows = np.asarray(values, np.float32)
        if len(rows):
            self._pending.append(rows)
            self._sample_count += len(rows)

    def _update_fit(self, newest_index: int, poll_start_ns: int, poll_end_ns: int) -> None:
        if self._has_converged:
            self._check_clock_fit(newest_index, poll_start_ns, poll_end_ns)
        elif self._has_paused(newest_index, poll_start_ns):
            self._start_run(self._create_next_fit(self._fit.prior_weight_s))
        else:
            self._fit.add_observation(newest_index, poll_end_ns)
            self._last_on_time_ns = poll_end_ns
            required_s = CONVERGENCE_S if self._fit.prior_weight_s else RATE_MEASUREMENT_S
            self._has_converged = len(self._fit) >= 4 and self._fit.span_s >= required_s
        if self._has_converged and not self._late_arrivals:
            self._timestamp_pending()

    def _has_paused(self, newest_index: int, poll_start_ns: int) -> bool:
        """Detect a pause in the stream, which a fit across it would mistake for a low sample rate."""
        is_high_rate = len(self._fit) > 0 and 0 < self._fit.period_s < CONVERGENCE_S / 2
        return is_high_rate and self._fit.get_delay_s(newest_index, poll_start_ns) > CONVERGENCE_S

    def _check_clock_fit(self, newest_index: int, poll_start_ns: int, poll_end_ns: int) -> None:
        period_s, max_latency_s = self._fit.period_s, self._max_latency_s
        delay_s = self._fit.get_delay_s(newest_index, poll_start_ns)
        if self._fit.get_delay_s(newest_index, poll_end_ns) < -max_latency_s:  # the sample rate has increased
            self._refit_clock([(newest_index, poll_end_ns)])
        elif delay_s < max(0.6 * period_s, 1.5 * FAST_POLL_INTERVAL_S):
            self._fit.add_observation(newest_index, poll_end_ns)
            self._last_on_time_ns = poll_end_ns
            self._late_arrivals.clear()
        elif delay_s > max_latency_s and poll_start_ns - self._last_poll_ns > LATE_POLL_S * SECOND_NS:
            self.mark_loss()  # the poll was late, and a full buffer dropped the newest samples
        elif (
            self._late_arrivals
            or delay_s > max_latency_s
            or poll_end_ns - self._last_on_time_ns > ON_TIME_TIMEOUT_S * SECOND_NS
        ):
            self._late_arrivals.append((newest_index, poll_end_ns))
            if poll_end_ns - self._late_arrivals[0][1] > CONVERGENCE_S * SECOND_NS:
                phase_error_s = min(self._fit.get_delay_s(*arrival) for arrival in self._late_arrivals)
                if phase_error_s > max(0.6 * period_s, 1.5 * FAST_POLL_INTERVAL_S + USB_LATENCY_S / 4):
                    # The loss is at an unknown index within the first late poll, so discard that poll's samples.
                    reliable_count = self._sample_count - 1 - self._late_arrivals[0][0]
                    self._pending = [np.concatenate(self._pending)[-reliable_count:]] if reliable_count > 0 else []
                    self._after_gap = True
                self._refit_clock(self._late_arrivals)
        else:
            self._fit.add_observation(newest_index, poll_end_ns)

    def _refit_clock(self, observations: Sequence[tuple[int, int]]) -> None:
        # A fit that failed after a short span had a wrong period, so it gets a low prior weight.
        self._fit = self._create_next_fit(max(self._fit.span_s / 2, CONVERGENCE_S / 2))
        for index, poll_end_ns in observations:
            self._fit.add_observation(index, poll_end_ns)
        self._last_on_time_ns, self._late_arrivals = observations[-1][1], []

    def _timestamp_pending(self) -> None:
        if not self._pending:
            return
        values, self._pending = np.concatenate(self._pending), []
        # A baud rate too low for the measured sample rate indicates native USB, which ignores the baud rate.
        latency_s = self.filter_delay_s + (self.transmission_s if self.transmission_s < 1.2 * self._fit.period_s else 0)
        t_ns = self._fit.get_times_ns(self._sample_count - len(values), len(values)) - round(latency_s * SECOND_NS)
        # If a refit moves the timestamps back, compress the next intervals to keep them strictly increasing.
        min_step_ns = max(int(self._fit.period_s * SECOND_NS / 4), 1)
        t_ns = np.maximum(t_ns, self._last_timestamp_ns + np.arange(1, len(t_ns) + 1) * min_step_ns)
        self._batches.append(ImuBatch(t_ns, values, self._after_gap))
        self._last_timestamp_ns, self._after_gap = int(t_ns[-1]), False
