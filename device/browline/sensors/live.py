"""Reads each sensor in its own thread and merges the readings into one stream."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

from browline.errors import SensorError
from browline.samples import ImuBatch, Reading, SensorName, get_start_ns
from browline.sensors.recovery import ReconnectingSensor
from browline.sensors.sensor import Sensor, SensorHealth

log = logging.getLogger(__name__)

HEARTBEAT_INTERVAL_S = 0.25
OPEN_TIMEOUT_S = 45.0  # importing picamera2 alone is slow on a small board
SHUTDOWN_TIMEOUT_S = 3.0
MAX_QUEUE_LENGTHS: dict[SensorName, int] = {"camera": 8, "imu": 600}  # about 0.3 s of frames and 60 s of batches


class LiveFeed:
    """Yields camera and IMU readings as they arrive, and None after HEARTBEAT_INTERVAL_S without one.

    `__enter__` opens both sensors and raises SensorError if either is not found. After that, a sensor fault neither
    ends the stream nor blocks the other sensor. Readings are strictly ordered per sensor, and approximately across
    sensors. With `allow_missing_sensor`, one sensor suffices to start, and the other is retried indefinitely.
    """

    def __init__(self, camera: Sensor | None, imu: Sensor | None, *, allow_missing_sensor: bool = False) -> None:
        self._allow_missing_sensor = allow_missing_sensor
        self._sensors = {
            sensor.name: ReconnectingSensor(sensor, allow_missing_sensor=allow_missing_sensor)
            for sensor in (imu, camera)
            if sensor
        }
        self._queues: dict[SensorName, deque[Reading]] = {name: deque() for name in self._sensors}
        self._queue_drop_counts = dict.fromkeys(self._sensors, 0)
        self._unopened_names = set(self._sensors)
        self._condition = threading.Condition()
        self._is_stopping = False
        self._failure: Exception | None = None
        self._threads = [
            threading.Thread(target=self._run_reader, args=[sensor], name=name, daemon=True)
            for name, sensor in self._sensors.items()
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        try:
            self._wait_until_open()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT_S
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
            if thread.is_alive():
                log.warning("Timed out closing the %s; its thread is abandoned. If it stays busy, reboot.", thread.name)

    def __iter__(self) -> Iterator[Reading | None]:
        while True:
            with self._condition:
                self._condition.wait_for(
                    lambda: self._is_stopping or self._failure or any(self._queues.values()), HEARTBEAT_INTERVAL_S
                )
                if self._failure:
                    raise self._failure
                if self._is_stopping:
                    return
                nonempty_queues = [queue for queue in self._queues.values() if queue]
                reading = (
                    min(nonempty_queues, key=lambda queue: get_start_ns(queue[0])).popleft()
                    if nonempty_queues
                    else None
                )
            yield reading

    def stop(self) -> None:
        """End the iteration. Safe to call from any thread and from a signal handler."""
        self._is_stopping = True
        for reconnecting_sensor in self._sensors.values():
            reconnecting_sensor.sensor.interrupt()
        with self._condition:
            self._condition.notify_all()

    def get_health(self) -> dict[SensorName, SensorHealth]:
        reports = {name: sensor.get_health() for name, sensor in self._sensors.items()}
        return {
            name: replace(report, drops=report.drops + self._queue_drop_counts[name])
            for name, report in reports.items()
        }

    def _wait_until_open(self) -> None:
        with self._condition:
            self._condition.wait_for(
                lambda: self._is_stopping or self._failure or not self._unopened_names, OPEN_TIMEOUT_S
            )
            if self._failure:
                raise self._failure
            if self._unopened_names and not self._is_stopping:
                sources = " and ".join(self._sensors[name].sensor.source for name in sorted(self._unopened_names))
                raise SensorError(
                    f"{sources} did not start within {OPEN_TIMEOUT_S:.0f} s. Check the cable, then reboot."
                )
        if self._allow_missing_sensor and not self._is_stopping:
            faults = [str(health.last_fault) for health in self.get_health().values() if health.state == "lost"]
            if len(faults) == len(self._sensors):
                raise SensorError(" ".join(faults))
            for fault in faults:
                log.warning("Starting without one sensor, which is retried until it connects: %s", fault)

    def _run_reader(self, sensor: ReconnectingSensor) -> None:
        try:
            with sensor:
                with self._condition:
                    self._unopened_names.remove(sensor.name)
                    self._condition.notify_all()
                while not self._is_stopping:
                    if (reading := sensor.read()) is not None:
                        self._enqueue_reading(sensor.name, reading)
        except Exception as error:  # re-raised in the consumer's thread
            with self._condition:
                if not self._is_stopping:
                    self._failure = self._failure or error
                self._condition.notify_all()

    def _enqueue_reading(self, name: SensorName, reading: Reading) -> None:
        with self._condition:
            queue = self._queues[name]
            queue.append(reading)
            if len(queue) > MAX_QUEUE_LENGTHS[name]:
                oldest = queue.popleft()
                self._queue_drop_counts[name] += len(oldest) if isinstance(oldest, ImuBatch) else 1
                if isinstance(queue[0], ImuBatch):
                    queue[0] = replace(queue[0], after_gap=True)
            self._condition.notify_all()
