"""Stores each clip's prepared arrays on disk during a run, so that memory use does not grow with the data set."""

import os
import tempfile
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

from browline.inference.networks import Arrays
from browline.state.directory import create_private_directory
from browline_export.features.cache import get_cache_directory


class ArrayStore:
    """An anonymous temporary file of arrays. Threads and forked workers may read it; only one thread may write."""

    def __init__(self) -> None:
        create_private_directory(get_cache_directory())  # /tmp is often a RAM disk
        self._file = tempfile.TemporaryFile(dir=get_cache_directory())  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._locations: dict[Hashable, list[tuple[str, np.dtype[Any], tuple[int, ...], int]]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._locations

    def __setitem__(self, key: Hashable, arrays: Arrays) -> None:
        locations = []
        for name, array in arrays.items():
            locations.append((name, array.dtype, array.shape, self._file.tell()))
            self._file.write(array.tobytes())
        self._file.flush()
        self._locations[key] = locations

    def __getitem__(self, key: Hashable) -> Arrays:
        arrays = {}
        for name, dtype, shape, offset in self._locations[key]:
            arrays[name] = np.empty(shape, dtype)
            os.preadv(self._file.fileno(), [arrays[name].reshape(-1).data], offset)
        return arrays
