"""Reads the board's temperature and under-voltage state. A value whose source is unavailable is None."""

import os
import re
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

THROTTLING_C = 80.0

_UNDER_VOLTAGE = 0x1
_THROTTLED_MASK = 0xE  # frequency capped, throttled, or at the soft temperature limit
_STICKY_BIT_SHIFT = 16
_MAX_RECORD_BYTES = 8192
_FIRST_RECORD = re.compile(rb"\d+,0,")  # /dev/kmsg: priority, sequence number, ...
_UNDER_VOLTAGE_MESSAGE = re.compile(rb"Under-?voltage detected!")


@dataclass(frozen=True, slots=True)
class BoardHealth:
    temperature_c: float | None = None
    under_voltage: bool | None = None
    under_voltage_since_boot: bool | None = None
    throttled: bool | None = None


class UnderVoltageHistory:
    """Whether the kernel has logged an under-voltage since the boot. Each call reads only the new records.

    The `rpi_volt` driver clears the firmware's sticky bits every 2 s, so its log message is the only lasting record.
    """

    def __init__(self, kernel_log: Path) -> None:
        self._lock = threading.Lock()
        self._has_occurred = False
        self._is_complete: bool | None = None
        self._descriptor: int | None = None
        with suppress(OSError):
            self._descriptor = os.open(kernel_log, os.O_RDONLY | os.O_NONBLOCK)

    def update(self, alarm: bool) -> bool | None:
        """Latch `alarm`. Return None if nothing was found and the log is unreadable or has lost records."""
        with self._lock:
            self._has_occurred |= alarm
            try:
                while self._descriptor is not None and (record := os.read(self._descriptor, _MAX_RECORD_BYTES)):
                    if self._is_complete is None:
                        self._is_complete = bool(_FIRST_RECORD.match(record))
                    self._has_occurred |= bool(_UNDER_VOLTAGE_MESSAGE.search(record))
            except BlockingIOError:
                pass  # no more records
            except OSError:  # EPIPE: the ring buffer has overwritten unread records
                self._is_complete = False
            return self._has_occurred or (False if self._is_complete else None)


def read_board_health(root: Path = Path("/"), *, query_firmware: bool = False) -> BoardHealth:
    """`vcgencmd`, the source of `throttled`, is run only if `query_firmware` is set or `rpi_volt` is absent."""
    millidegrees = _read_integer(root / "sys/class/thermal/thermal_zone0/temp")
    temperature_c = None if millidegrees is None else millidegrees / 1000
    alarm = _read_voltage_alarm(root)
    flags = _query_firmware_flags(root / "usr/bin/vcgencmd") if query_firmware or alarm is None else None
    throttled = None if flags is None else bool(flags & _THROTTLED_MASK)
    is_sticky_bit_set = flags is not None and bool(flags >> _STICKY_BIT_SHIFT & _UNDER_VOLTAGE)
    if alarm is not None:
        return BoardHealth(temperature_c, alarm, _get_history(root).update(alarm or is_sticky_bit_set), throttled)
    if flags is None:
        return BoardHealth(temperature_c)
    return BoardHealth(temperature_c, bool(flags & _UNDER_VOLTAGE), is_sticky_bit_set, throttled)


@cache
def _get_history(root: Path) -> UnderVoltageHistory:
    return UnderVoltageHistory(root / "dev/kmsg")


def _read_integer(path: Path) -> int | None:
    with suppress(OSError, ValueError):
        return int(path.read_text())
    return None


def _query_firmware_flags(vcgencmd: Path) -> int | None:
    with suppress(OSError, ValueError, subprocess.TimeoutExpired):
        output = subprocess.run([vcgencmd, "get_throttled"], capture_output=True, text=True, timeout=2).stdout
        return int(output.partition("=")[2], 16)
    return None


def _read_voltage_alarm(root: Path) -> bool | None:
    for alarm in root.glob("sys/class/hwmon/*/in0_lcrit_alarm"):
        with suppress(OSError):
            if alarm.with_name("name").read_text().strip() == "rpi_volt":
                return bool(_read_integer(alarm))
    return None
