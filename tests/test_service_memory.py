"""Each test runs in a new process, since the allocator's settings are global and cannot be reverted."""

import platform
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the allocator calls exist only in glibc")

# The retained block at the top of the heap stops `free` from shrinking the heap by itself.
RELEASE_SCRIPT = """
import psutil
from browline.service.memory import release_free_memory

blocks = [b"x" * 10_000 + bytes(index % 2) for index in range(5_000)]
del blocks[:-1]
before = psutil.Process().memory_info().rss
release_free_memory()
print((before - psutil.Process().memory_info().rss) / 1e6)
"""
# malloc_stats writes an "Arena N:" line to stderr for each arena.
ARENA_SCRIPT = """
import ctypes, sys, threading
from browline.service.memory import limit_malloc_arenas

if sys.argv[1] == "True":
    limit_malloc_arenas()
thread = threading.Thread(target=bytearray, args=[10_000])
thread.start()
thread.join()
ctypes.CDLL(None).malloc_stats()
"""


def run_script(script, *arguments):
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)


def test_release_free_memory_returns_freed_heap_pages():
    assert float(run_script(RELEASE_SCRIPT).stdout) > 40


@pytest.mark.parametrize(("is_limited", "expected_count"), [(True, 1), (False, 2)])
def test_limit_malloc_arenas_makes_threads_share_one_arena(is_limited, expected_count):
    assert run_script(ARENA_SCRIPT, str(is_limited)).stderr.count("Arena ") == expected_count
