"""Identifies the current boot and its time, for clock corrections."""

import secrets
import time
from pathlib import Path
from typing import NamedTuple

BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")


class Boot(NamedTuple):
    id: str
    time: float
    """When the system booted according to the wall clock, in Unix seconds."""


def get_uptime_s() -> float:
    """Includes time in suspend, so that resuming does not look like a clock correction."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def read_boot_id() -> str:
    """On a system without a boot ID, each call counts as a new boot."""
    try:
        return BOOT_ID_PATH.read_text("ascii").strip()
    except OSError:
        return secrets.token_hex()


def get_current_boot() -> Boot:
    return Boot(read_boot_id(), time.time() - get_uptime_s())
