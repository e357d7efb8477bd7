"""Atomic file replacement: after a power loss, a file has either its old or its new content."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TEMPORARY_FILE_PATTERN = f".*.{'[0-9a-f]' * 8}.draft"


@contextmanager
def replace_file(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield an empty temporary file beside `path`, and rename it to `path` if the block raises no exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}.draft")
    try:
        temporary_path.touch(0o600 if private else 0o666, exist_ok=False)
        yield temporary_path
        sync_path(temporary_path)
        temporary_path.replace(path)
        sync_path(path.parent)
    except OSError as error:
        if error.errno and not error.filename:  # a failed write, such as ENOSPC, names no file
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_file(path: Path, content: bytes | str, *, private: bool = False) -> None:
    with replace_file(path, private=private) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)


def sync_path(path: Path) -> None:
    """Flush a file, or a directory's entries, to the disk with fsync."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
