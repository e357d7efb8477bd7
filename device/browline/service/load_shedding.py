"""Reduces the camera's frame rate while the board is hot or overloaded. IMU samples are never shed."""

import logging

from browline.diagnostics.board_health import THROTTLING_C
from browline.samples import PERIOD_NS, RATE_HZ, SECOND_NS, Frame

log = logging.getLogger(__name__)

STRIDES = (1, 4, 8)  # by level; models use at most every third frame, and optical flow needs 3 frames per second
TEMPERATURE_THRESHOLDS_C = (THROTTLING_C - 5, THROTTLING_C)
HYSTERESIS_C = 5.0
LOAD_INTERVAL_NS = 2 * SECOND_NS
HIGH_LOAD, LOW_LOAD = 0.8, 0.3  # fractions of the time spent in the pipeline
RECOVERY_INTERVAL_COUNT = 5


class LoadShedder:
    def __init__(self) -> None:
        self.shed_frame_count = 0
        self.load = 0.0
        """The fraction of the last load interval that was spent in the pipeline."""
        self._thermal_level = self._load_level = 0
        self._interval_start_ns: int | None = None
        self._busy_ns = self._low_load_interval_count = 0
        self._last_admitted_ns: int | None = None
        self._logged_level = 0

    @property
    def level(self) -> int:
        return max(self._thermal_level, self._load_level)

    @property
    def reason(self) -> str | None:
        return None if not self.level else "hot" if self._thermal_level >= self._load_level else "behind"

    @property
    def frames_per_s(self) -> float:
        return RATE_HZ / STRIDES[self.level]

    def admit_frame(self, frame: Frame) -> bool:
        spacing_ns = STRIDES[self.level] * PERIOD_NS - PERIOD_NS // 2
        if self.level and self._last_admitted_ns is not None and frame.t_ns - self._last_admitted_ns < spacing_ns:
            self.shed_frame_count += 1
            return False
        self._last_admitted_ns = frame.t_ns
        return True

    def record_temperature(self, celsius: float | None) -> None:
        """Set the thermal level, with a hysteresis of HYSTERESIS_C. Any thread can call this."""
        limits = [
            limit - HYSTERESIS_C * (level < self._thermal_level) for level, limit in enumerate(TEMPERATURE_THRESHOLDS_C)
        ]
        self._thermal_level = 0 if celsius is None else sum(celsius >= limit for limit in limits)

    def record_busy_time(self, start_ns: int, end_ns: int) -> None:
        if self._interval_start_ns is None:
            self._interval_start_ns = start_ns
        self._busy_ns += end_ns - start_ns
        if end_ns - self._interval_start_ns >= LOAD_INTERVAL_NS:
            self.load = self._busy_ns / (end_ns - self._interval_start_ns)
            self._interval_start_ns, self._busy_ns = end_ns, 0
            self._low_load_interval_count = self._low_load_interval_count + 1 if self.load < LOW_LOAD else 0
            if self.load > HIGH_LOAD:
                self._load_level = min(self.level + 1, len(STRIDES) - 1)
            elif self._low_load_interval_count >= RECOVERY_INTERVAL_COUNT:
                self._load_level, self._low_load_interval_count = max(self._load_level - 1, 0), 0
        if self.level != self._logged_level:
            self._logged_level = self.level
            if self.level:
                log.warning("The board is %s, so the frame rate is reduced to %.0f Hz.", self.reason, self.frames_per_s)
            else:
                log.warning("The full frame rate is restored.")
