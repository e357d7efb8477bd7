"""Locates, creates and locks the state directory."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from browline.state.ownership import create_directories


def resolve_state_directory(override: Path | None = None) -> Path:
    """Return `override` (from `--state`), else `BROWLINE_STATE`, else the platform default. Create nothing."""
    return override or Path(os.environ.get("BROWLINE_STATE") or platformdirs.user_state_path("browline"))


def create_private_directory(directory: Path) -> Path:
    """Create `directory` with mode 0700. Call this before writing to it.

    A non-empty directory keeps its mode, because it may hold other data or be the root of an SD card. Browline's files
    have private modes of their own.
    """
    with os.scandir(create_directories(directory)) as entries:
        if not any(entries):
            directory.chmod(0o700)
    return directory


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    # The directory itself is locked, because the board's user could not open a lock file that root had created.
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
