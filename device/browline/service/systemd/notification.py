"""sd_notify messages and restart backoff. Without systemd's environment variables, every method is a no-op."""

import logging
import os
import socket
from contextlib import suppress
from pathlib import Path

from browline.clock import SYSTEM_CLOCK, Clock
from browline.samples import SECOND_NS

log = logging.getLogger(__name__)

MAX_BACKOFF_S = 60
STABLE_UPTIME_S = 60  # a start counts as successful after this long


class Systemd:
    def __init__(self, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        is_watchdog_process = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        # The watchdog is pinged four times per period instead of twice, to tolerate one late reading.
        self._watchdog_interval_ns = int(os.environ.get("WATCHDOG_USEC", 0)) * 1000 // 4 if is_watchdog_process else 0
        self._next_watchdog_ns = 0
        runtime_directory = os.environ.get("RUNTIME_DIRECTORY")
        self._failure_count_path = Path(runtime_directory, "failed-starts") if runtime_directory and address else None
        self._stable_at_ns: int | None = None

    def notify(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)

    def wait_for_backoff(self) -> None:
        """Sleep with exponential backoff after repeated failed starts. systemd does so from 254; bookworm has 252."""
        if self._failure_count_path:
            with self._failure_count_path.open("ab") as counter_file:
                failure_count = counter_file.tell()
                counter_file.write(b".")
            if failure_count > 1:
                wait_s = min(2**failure_count, MAX_BACKOFF_S)
                log.warning("The last %d starts failed. Waiting %d s.", failure_count, wait_s)
                self._clock.sleep(wait_s)

    def record_progress(self) -> None:
        now_ns = self._clock.now_ns()
        if self._watchdog_interval_ns and now_ns >= self._next_watchdog_ns:
            self._next_watchdog_ns = now_ns + self._watchdog_interval_ns
            self.notify("WATCHDOG=1")
        if self._failure_count_path:
            self._stable_at_ns = self._stable_at_ns or now_ns + STABLE_UPTIME_S * SECOND_NS
            if now_ns >= self._stable_at_ns:
                self.reset_failure_count()

    def reset_failure_count(self) -> None:
        if self._failure_count_path:
            self._failure_count_path.unlink(missing_ok=True)
            self._failure_count_path = None
