"""Checks on the board: onnxruntime, temperature, supply voltage and device permissions."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from browline.diagnostics.board_health import THROTTLING_C, BoardHealth
from browline.diagnostics.check_result import CheckResult

IMPORT_TIMEOUT_S = 60
WARNING_TEMPERATURE_C = 70.0
REINSTALL_HINT = "Run: pip install --force-reinstall --no-deps 'onnxruntime!=1.21.0'"
COOLING_HINT = "Add a heat sink, or open the case."
POWER_SUPPLY_HINT = "Use a stronger supply or battery, and a shorter, thicker cable."


def check_runtime() -> CheckResult:
    """Import onnxruntime in a subprocess, because a build for another processor crashes on import."""
    if sys.maxsize < 2**32:
        return CheckResult(
            "runtime", "fail", "a 32-bit system has no onnxruntime", "Install the 64-bit Raspberry Pi OS."
        )
    probe = "import numpy, onnxruntime as o; print(f'onnxruntime {o.__version__}, numpy {numpy.__version__}')"
    try:
        process = subprocess.run(
            [sys.executable, "-P", "-c", probe], capture_output=True, text=True, timeout=IMPORT_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        return CheckResult(
            "runtime", "fail", f"onnxruntime did not load in {IMPORT_TIMEOUT_S} s", "Free some memory, or reboot."
        )
    if process.returncode == -signal.SIGILL:
        return CheckResult(
            "runtime", "fail", "onnxruntime crashes on an illegal instruction, as 1.21.0 does", REINSTALL_HINT
        )
    if process.returncode:
        reason = process.stderr.strip().rpartition("\n")[2] or f"exit code {process.returncode}"
        return CheckResult("runtime", "fail", f"onnxruntime does not load: {reason}", REINSTALL_HINT)
    return CheckResult("runtime", "ok", process.stdout.strip())


def check_board(health: BoardHealth) -> Iterator[CheckResult]:
    if health.temperature_c is None:
        yield CheckResult("heat", "note", "not reported by this machine")
    elif health.temperature_c >= THROTTLING_C:
        yield CheckResult("heat", "fail", f"{health.temperature_c:.0f} °C, so the processor is throttled", COOLING_HINT)
    elif health.temperature_c >= WARNING_TEMPERATURE_C or (health.throttled and not health.under_voltage):
        yield CheckResult(
            "heat", "warn", f"{health.temperature_c:.0f} °C, at or near the throttling limit", COOLING_HINT
        )
    else:
        yield CheckResult("heat", "ok", f"{health.temperature_c:.0f} °C")

    if health.under_voltage is None:
        yield CheckResult("voltage", "note", "not reported by this machine")
    elif health.under_voltage:
        yield CheckResult("voltage", "fail", "too low", POWER_SUPPLY_HINT)
    elif health.under_voltage_since_boot:
        yield CheckResult("voltage", "warn", "has been too low since the last boot", POWER_SUPPLY_HINT)
    elif health.under_voltage_since_boot is None:
        yield CheckResult(
            "voltage", "ok", "high enough now; the kernel log is unreadable or does not go back to the boot"
        )
    else:
        yield CheckResult("voltage", "ok", "high enough")


def check_permissions(groups: Mapping[Path, str]) -> Iterator[CheckResult]:
    """`groups` maps each device path to the Unix group that grants access to it."""
    inaccessible_devices = [device for device in groups if not os.access(device, os.R_OK | os.W_OK)]
    for device in inaccessible_devices:
        remedy = f"If it is your sensor's, run: sudo usermod -aG {groups[device]} $USER, then log in again."
        yield CheckResult("permissions", "warn", f"no permission to open {device}", remedy)
    if groups and not inaccessible_devices:
        yield CheckResult("permissions", "ok", f"read and write access to {', '.join(map(str, groups))}")
