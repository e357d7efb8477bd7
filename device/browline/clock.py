"""An injectable clock, so that drivers and emulators can be tested in virtual time."""

import time
from collections.abc import Callable
from typing import Protocol

from browline.samples import SECOND_NS


class Clock(Protocol):
    def now_ns(self) -> int: ...

    def sleep(self, seconds: float) -> None: ...


class SystemClock:
    def now_ns(self) -> int:
        return time.monotonic_ns()

    def sleep(self, seconds: float) -> None:
        time.sleep(max(seconds, 0))


class VirtualClock:
    """A single-threaded clock that advances only in `sleep`."""

    def __init__(self, start_ns: int = 0) -> None:
        self._now_ns = start_ns
        self.on_advance: list[Callable[[], None]] = []
        """Callbacks that run after each `sleep`. Emulators use them to send the data that has become due."""

    def now_ns(self) -> int:
        return self._now_ns

    def sleep(self, seconds: float) -> None:
        self._now_ns += max(round(seconds * SECOND_NS), 0)
        for callback in self.on_advance:
            callback()


SYSTEM_CLOCK = SystemClock()
