"""Formats an OSError from the file system as a cause and a remedy, for commands and for the service."""

import errno
import os
from pathlib import Path

_FREE_SPACE = "Free space on it, for example by deleting old recordings"
_CAUSES_AND_REMEDIES = {
    errno.ENOSPC: ("the disk is full", _FREE_SPACE),
    errno.EDQUOT: ("the disk quota is exhausted", _FREE_SPACE),
    errno.EFBIG: ("the file exceeds the size limit", "Raise `ulimit -f`, or use another file system"),
    errno.EROFS: ("the file system is read-only", "Remount it read-write, or choose a writable directory"),
    errno.EACCES: ("permission is denied", "Check the owner and mode of this path and of its directory (`ls -ld`)"),
    errno.EIO: ("the device reported an input/output error", "Check the disk or card; `dmesg` has the details"),
}


def describe_error(error: Exception) -> str:
    """Return the message for users. Any error other than a known file system failure keeps its own text."""
    if not isinstance(error, OSError) or error.errno not in _CAUSES_AND_REMEDIES:
        return str(error) or type(error).__name__
    cause, remedy = _CAUSES_AND_REMEDIES[error.errno]
    if not isinstance(error.filename, str | bytes | os.PathLike):
        return f"a file operation failed: {cause}. {remedy}, and try again."
    path = Path(os.fsdecode(error.filename))
    # The temporary file of an atomic write no longer exists, so its directory is named instead.
    return f"{path.parent if path.suffix == '.draft' else path}: {cause}. {remedy}, and try again."
