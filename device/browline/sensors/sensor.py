"""The interface of all sensor drivers, and their health report."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, Self

from browline.clock import Clock
from browline.errors import SensorError
from browline.samples import SECOND_NS, Reading, SensorName


class Sensor(ABC):
    """A camera or IMU driver. All methods except `interrupt` must be called from one thread."""

    name: SensorName
    max_retry_interval_s = 0.25
    """The upper limit of the reconnection back-off. Drivers with an expensive `open` raise it."""

    def __init__(self, source: str, clock: Clock) -> None:
        self.source = source
        self.clock = clock
        self.details: dict[str, str | int | float] = {}
        """Device properties set by `open`: always `device`, and others such as `address` or `view_fraction`."""
        self.drop_count = 0
        """The number of samples or frames known to be lost."""
        self.error_count = 0
        self.last_fault: str | None = None
        self.is_interrupted = False

    @abstractmethod
    def open(self) -> None:
        """Detect and start the sensor, or raise SensorError. Call `close` afterwards in both cases."""

    @abstractmethod
    def read(self) -> Reading | None:
        """Return the next reading, or None after a short timeout. Raise SensorError if the sensor is lost."""

    @abstractmethod
    def close(self) -> None:
        """Release the sensor in bounded time. Idempotent, valid in any state, and never raises."""

    def reopen(self) -> None:
        """Restart the sensor after `read` has raised."""
        self.close()
        self.open()

    def interrupt(self) -> None:
        """Make the current and all later waits raise SensorError. Safe to call from any thread."""
        self.is_interrupted = True

    def raise_if_interrupted(self) -> None:
        if self.is_interrupted:
            raise SensorError(f"{self.source} was stopped")

    def sleep(self, seconds: float) -> None:
        self.raise_if_interrupted()
        self.clock.sleep(seconds)

    def get_elapsed_s(self, t_ns: int) -> float:
        return (self.clock.now_ns() - t_ns) / SECOND_NS

    def record_fault(self, fault: str) -> None:
        self.error_count += 1
        self.last_fault = fault

    def __enter__(self) -> Self:
        try:
            self.open()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass(frozen=True, slots=True)
class SensorHealth:
    source: str
    state: Literal["starting", "running", "lost", "stopped"]
    rate_hz: float
    """The recent delivery rate of samples or frames."""
    age_s: float | None
    """The time since the newest reading was captured."""
    drops: int
    errors: int
    last_fault: str | None
    details: dict[str, str | int | float]
