"""Distributes the service's readings to jobs and to the dashboard, so that only the service opens the sensors."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from browline.feeds.feed import Feed, apply_calibration
from browline.samples import Frame, ImuBatch, Reading, SensorName, get_sensor_name, get_start_ns
from browline.sensors.live import HEARTBEAT_INTERVAL_S
from browline.state.settings import Calibration

MAX_QUEUED_FRAMES = 25  # each is 0.9 MB
MAX_QUEUED_READINGS = 3000  # minutes of IMU batches
RECENT_BATCH_COUNT = 128


class _Subscription:
    def __init__(self, sensors: frozenset[SensorName], start_ns: int | None) -> None:
        self._sensors, self._start_ns = sensors, start_ns
        self._queue: deque[Reading] = deque()
        self._frame_count = 0
        self._has_gap = False
        self._condition = threading.Condition()

    def put(self, reading: Reading) -> None:
        if get_sensor_name(reading) not in self._sensors:
            return
        if self._start_ns is not None and get_start_ns(reading) < self._start_ns:
            return  # captured before the subscription started
        with self._condition:
            if isinstance(reading, Frame):
                if self._frame_count >= MAX_QUEUED_FRAMES:
                    return
                self._frame_count += 1
            elif len(self._queue) >= MAX_QUEUED_READINGS:
                self._has_gap = True
                return
            elif self._has_gap:
                reading, self._has_gap = replace(reading, after_gap=True), False
            self._queue.append(reading)
            self._condition.notify()

    def iter_readings(self, *stop_events: threading.Event) -> Iterator[Reading | None]:
        while not any(stop.is_set() for stop in stop_events):
            with self._condition:
                reading = (
                    self._queue.popleft()
                    if self._condition.wait_for(lambda: self._queue, HEARTBEAT_INTERVAL_S)
                    else None
                )
                self._frame_count -= isinstance(reading, Frame)
            yield reading


class ReadingSubscriptions:
    """`put` never blocks. A slow subscriber loses frames before IMU batches, and does not affect the others."""

    def __init__(self, feed: Feed) -> None:
        self.frame: Frame | None = None
        """The latest frame."""
        self.recent_batches: deque[ImuBatch] = deque(maxlen=RECENT_BATCH_COUNT)
        self.imu_sample_count = 0
        self._feed = feed
        self._subscriptions: list[_Subscription] = []

    def put(self, reading: Reading) -> None:
        if isinstance(reading, Frame):
            self.frame = reading
        else:
            self.recent_batches.append(reading)
            self.imu_sample_count += len(reading)
        for subscription in self._subscriptions.copy():
            subscription.put(reading)

    @contextmanager
    def open_feed(
        self, sensors: frozenset[SensorName], stop_event: threading.Event, calibration: Calibration
    ) -> Iterator[Feed]:
        """Yield a feed of the readings from now until `stop_event` is set."""
        subscription, close_event = (
            _Subscription(sensors, time.monotonic_ns() if self._feed.sources.is_live else None),
            threading.Event(),
        )
        self._subscriptions.append(subscription)
        try:
            readings = apply_calibration(subscription.iter_readings(stop_event, close_event), calibration)
            yield replace(self._feed, sensors=sensors, readings=readings, stop=close_event.set)
        finally:
            self._subscriptions.remove(subscription)
