"""Reconnects a sensor after faults. The logic is synchronous, so it also runs on a virtual clock."""

import logging
from collections import deque
from dataclasses import replace
from typing import Literal, Self

from browline.errors import BrowlineError, SensorError
from browline.samples import SECOND_NS, ImuBatch, Reading
from browline.sensors.sensor import Sensor, SensorHealth

log = logging.getLogger(__name__)

FIRST_RETRY_S = 0.05
SHORT_OUTAGE_RETRY_S = 0.5
RETRY_FRACTION_OF_OUTAGE = 0.1
MAX_SLEEP_S = 0.25
NO_DATA_TIMEOUT_S = 2.5
RATE_WINDOW_READINGS = 50
SENSOR_DISPLAY_NAMES = {"camera": "camera", "imu": "IMU"}


class ReconnectingSensor:
    """Wraps a sensor so that `read` survives faults: it reopens with exponential back-off and sets `after_gap`.

    `open` still raises SensorError for a sensor that is not found, unless `allow_missing_sensor` is set.
    """

    def __init__(self, sensor: Sensor, *, allow_missing_sensor: bool = False) -> None:
        self.sensor = sensor
        self._allow_missing_sensor = allow_missing_sensor
        self.name = sensor.name
        self._state: Literal["starting", "running", "lost", "stopped"] = "starting"
        self._needs_reopen = False
        self._retry_s = FIRST_RETRY_S
        self._retry_at_ns = 0
        self._lost_at_ns = 0
        self._last_received_ns = 0
        self._newest_ns: int | None = None
        self._sample_count = 0
        self._count_history: deque[tuple[int, int]] = deque(maxlen=RATE_WINDOW_READINGS)

    def open(self) -> None:
        try:
            self.sensor.__enter__()
        except SensorError as error:
            if not self._allow_missing_sensor:
                raise
            self._state, self._needs_reopen, self.sensor.last_fault = "lost", True, str(error)
            self._lost_at_ns = self.sensor.clock.now_ns()
            return
        self._state, self._last_received_ns = "running", self.sensor.clock.now_ns()

    def read(self) -> Reading | None:
        try:
            if self._needs_reopen:
                self._try_reopen()
                return None
            reading = self.sensor.read()
        except BrowlineError as error:
            self._handle_loss(error)
            return None
        return None if reading is None else self._record_reading(reading)

    def close(self) -> None:
        self.sensor.close()
        self._state = "stopped"

    def get_health(self) -> SensorHealth:
        """Return a snapshot of the state and counters. Safe to call from any thread."""
        sensor, state, count_history = self.sensor, self._state, self._count_history.copy()
        if state == "running" and sensor.get_elapsed_s(self._last_received_ns) > NO_DATA_TIMEOUT_S:
            state = "lost"  # the driver is blocked in a call, so it cannot raise
        rate_hz = 0.0
        if state == "running" and len(count_history) > 1:
            (first_ns, first_count), (last_ns, last_count) = count_history[0], count_history[-1]
            rate_hz = (last_count - first_count) * SECOND_NS / max(last_ns - first_ns, 1)
        age_s = None if self._newest_ns is None else sensor.get_elapsed_s(self._newest_ns)
        return SensorHealth(
            sensor.source,
            state,
            rate_hz,
            age_s,
            sensor.drop_count,
            sensor.error_count,
            sensor.last_fault,
            dict(sensor.details),
        )

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _try_reopen(self) -> None:
        if (wait_s := -self.sensor.get_elapsed_s(self._retry_at_ns)) > 0:
            self.sensor.sleep(min(wait_s, MAX_SLEEP_S))
            return
        # The interval is bounded by the outage's duration, so that a short outage also has a short recovery.
        limit_s = max(RETRY_FRACTION_OF_OUTAGE * self.sensor.get_elapsed_s(self._lost_at_ns), SHORT_OUTAGE_RETRY_S)
        self._retry_s = min(self._retry_s * 2, limit_s, self.sensor.max_retry_interval_s)
        # The interval runs from the start of the attempt, so a slow attempt adds no further delay.
        self._retry_at_ns = self.sensor.clock.now_ns() + round(self._retry_s * SECOND_NS)
        self.sensor.reopen()
        self._needs_reopen = False

    def _handle_loss(self, error: BrowlineError) -> None:
        self._needs_reopen = True
        if self.sensor.is_interrupted:
            return
        fault = f"The {SENSOR_DISPLAY_NAMES[self.name]} was lost: {error}"
        if self._state == "running":
            self._state, self._lost_at_ns = "lost", self.sensor.clock.now_ns()
            self._count_history.clear()
            self._retry_s = FIRST_RETRY_S
            self._retry_at_ns = self.sensor.clock.now_ns() + round(FIRST_RETRY_S * SECOND_NS)
            self.sensor.record_fault(fault)
            log.warning("%s Retrying until it reconnects.", fault)
        else:
            self.sensor.last_fault = fault

    def _record_reading(self, reading: Reading) -> Reading:
        was_lost = self._state == "lost"
        if isinstance(reading, ImuBatch):
            reading = replace(reading, after_gap=True) if was_lost else reading
            count, newest_ns = len(reading), int(reading.t_ns[-1])
        else:
            count, newest_ns = 1, reading.t_ns
        if was_lost:
            log.warning("The %s on %s has reconnected.", SENSOR_DISPLAY_NAMES[self.name], self.sensor.source)
        self._state, self._last_received_ns, self._newest_ns = "running", self.sensor.clock.now_ns(), newest_ns
        self._sample_count += count
        self._count_history.append((newest_ns, self._sample_count))
        return reading
