"""Ctrl+C early in a command. Each child process signals itself at a fixed point, so no test depends on timing."""

import subprocess
import sys
from pathlib import Path

import pytest

LOG = Path(__file__).parents[2] / "samples/walk-run.csv"
ON_IMPORT = """
class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            sys.meta_path.remove(self)
            {action}

sys.meta_path.insert(0, Finder())
"""
ON_FIRST_READING = """
from browline import recognition
original = recognition.validate_sensors
recognition.validate_sensors = lambda *args: (signal.raise_signal(signal.SIGINT), original(*args))
"""
IN_FINALIZER = """
from browline.state import settings
class Finalized:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
settings.load_settings = lambda _: (Finalized(), time.sleep(5), settings.Settings())[-1]
"""


def run_interrupted(setup, *arguments):
    script = f"""
import contextlib, runpy, signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)
{setup}
runpy.run_module("browline", run_name="__main__")
"""
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    "setup",
    [
        ON_IMPORT.format(module="click", action="signal.raise_signal(signal.SIGINT)"),
        ON_IMPORT.format(module="numpy", action="with contextlib.suppress(BaseException): signal.raise_signal(2)"),
        IN_FINALIZER,
    ],
    ids=["before click runs", "in an import that swallows it", "in a finalizer"],
)
def test_interrupt_aborts_without_traceback(setup):
    result = run_interrupted(setup, "run", "--imu", LOG, "--fast")
    assert (result.returncode, result.stderr.strip(), result.stdout) == (1, "Aborted!", "")


def test_interrupt_before_first_decision_reports_no_input_error():
    result = run_interrupted(ON_FIRST_READING, "run", "--imu", LOG)
    assert (result.returncode, result.stderr, result.stdout) == (0, "", "")
