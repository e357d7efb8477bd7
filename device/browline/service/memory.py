"""Returns freed memory to the system. A model switch or a demonstration allocates tens of MB temporarily."""

import ctypes
import gc

_M_ARENA_MAX = -8
_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")


def limit_malloc_arenas() -> None:
    """Call this before any thread starts. By default glibc has an arena per thread, and each retains its peak size."""
    if _IS_GLIBC:
        _LIBC.mallopt(_M_ARENA_MAX, 1)


def release_free_memory() -> None:
    gc.collect()
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)
