"""The location, names and disk space limit of recordings."""

import fcntl
import secrets
import shutil
from datetime import datetime
from pathlib import Path

from browline.recordings.format import SUFFIX

RESERVE_BYTES = 500_000_000  # for the system, the diary and the next model


def get_recordings_directory(state_directory: Path) -> Path:
    return state_directory / "recordings"


def is_recording(path: Path) -> bool:
    return path.suffix.lower() == SUFFIX and not path.name.startswith(".") and path.is_file()


def generate_recording_name(now: datetime) -> str:
    """Add a random suffix, because a board without a real-time clock can repeat a timestamp after a reboot."""
    return f"{now:%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(2)}{SUFFIX}"


def get_free_bytes(directory: Path) -> int:
    """Return the free space of `directory` minus RESERVE_BYTES, or minus a tenth of a small disk."""
    usage = shutil.disk_usage(directory)
    return usage.free - min(RESERVE_BYTES, usage.total // 10)


def is_being_written(path: Path) -> bool:
    """Return whether a RecordingWriter holds the lock on `path`."""
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
