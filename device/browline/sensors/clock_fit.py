"""Estimates a sensor's sample clock (offset and period) from the arrival times of its samples.

Transfer latency is non-negative and occasionally near zero, so the capture times lie on a supporting line of the lower
convex hull of the points (sample index, arrival time). A least-squares fit would be biased by the mean latency and
sensitive to buffering and scheduling delays.
"""

from collections import deque

import numpy as np

from browline.samples import SECOND_NS, Int64Array

WINDOW_S = 60.0  # long enough to include a few low-latency arrivals, short enough to track thermal drift
REFITS_PER_WINDOW = 30

Point = tuple[int, float]


class ClockFit:
    """A linear model of capture time against sample index, for one contiguous run of samples indexed from 0.

    The initial `period_s` is a prior, weighted like `prior_weight_s` seconds of observations.
    """

    def __init__(self, origin_ns: int, period_s: float = 0.0, prior_weight_s: float = 0.0) -> None:
        self.period_s = self._prior_period_s = period_s
        self.prior_weight_s = prior_weight_s
        self._origin_ns = origin_ns
        self._points: deque[Point] = deque()
        self._offset_s = 0.0
        self._fitted_at_s = 0.0

    def __len__(self) -> int:
        return len(self._points)

    @property
    def span_s(self) -> float:
        return self._points[-1][1] - self._points[0][1] if self._points else 0.0

    def add_observation(self, index: int, arrival_ns: int) -> None:
        """Record that sample `index` had arrived by `arrival_ns`. `index` must increase with each call."""
        arrival_s = (arrival_ns - self._origin_ns) / SECOND_NS
        self._points.append((index, arrival_s))
        while self.span_s > WINDOW_S:
            self._points.popleft()
        if len(self._points) == 1 or arrival_s - self._fitted_at_s >= self.span_s / REFITS_PER_WINDOW:
            self._fit_line()
            self._fitted_at_s = arrival_s
        else:
            self._offset_s = min(self._offset_s, arrival_s - index * self.period_s)

    def get_delay_s(self, index: int, arrival_ns: int) -> float:
        return (arrival_ns - self._origin_ns) / SECOND_NS - self._offset_s - index * self.period_s

    def get_times_ns(self, first_index: int, count: int) -> Int64Array:
        seconds = self._offset_s + np.arange(first_index, first_index + count) * self.period_s
        times_ns: Int64Array = self._origin_ns + (seconds * SECOND_NS).astype(np.int64)
        return times_ns

    def _fit_line(self) -> None:
        hull = _compute_lower_hull(self._points)
        if self.span_s > 0:
            # Of all lines below the points, the hull edge at the mean index has the least total distance to them.
            mean_index = sum(index for index, _ in self._points) / len(self._points)
            right_vertex = next(i for i, (index, _) in enumerate(hull) if index > mean_index)
            measured_period_s = _compute_slope(hull[right_vertex - 1], hull[right_vertex])
            weight = self.span_s**2 / (self.span_s**2 + self.prior_weight_s**2)
            self.period_s = weight * measured_period_s + (1 - weight) * self._prior_period_s
        self._offset_s = min(arrival_s - index * self.period_s for index, arrival_s in hull)


def _compute_slope(start: Point, end: Point) -> float:
    return (end[1] - start[1]) / (end[0] - start[0])


def _compute_lower_hull(points: deque[Point]) -> list[Point]:
    hull: list[Point] = []
    for point in points:
        while len(hull) > 1 and _compute_slope(hull[-2], hull[-1]) >= _compute_slope(hull[-1], point):
            hull.pop()
        hull.append(point)
    return hull
