"""Caches arrays that are slow to compute from a clip. The cache directory may be deleted at any time."""

import hashlib
import io
import os
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs

from browline.datasets.clip import Clip
from browline.inference.networks import Arrays
from browline.state.directory import create_private_directory

VERSION = 5  # increment when the pipeline's signals change


def get_cache_directory() -> Path:
    return Path(os.environ.get("BROWLINE_CACHE") or platformdirs.user_cache_path("browline"))


def load_or_compute(clip: Clip, parameters: object, compute: Callable[[], Arrays]) -> Arrays:
    """Return the cached result of `compute`. The `repr` of `parameters` must cover all its inputs except `clip`."""
    files = [file for path in clip.files for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
    file_versions = [(file.resolve(), (status := file.stat()).st_size, status.st_mtime_ns) for file in files]
    key = hashlib.sha256(repr((VERSION, clip, file_versions, parameters)).encode(errors="replace")).hexdigest()
    path = get_cache_directory() / "clips" / f"{key}.npz"
    # A truncated entry fails the zip checks, and is recomputed.
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(io.BytesIO(path.read_bytes())) as entry:
        return dict(entry)
    arrays = compute()
    with suppress(OSError):
        create_private_directory(path.parent)
        path.touch(0o600)  # the entry may contain frames
        np.savez(path, **arrays)  # type: ignore[arg-type]
    return arrays
