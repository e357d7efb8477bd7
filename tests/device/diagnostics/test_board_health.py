"""The board's temperature and supply voltage, on a file tree that imitates /sys, /dev/kmsg and vcgencmd."""

import pytest

from browline.diagnostics.board_health import BoardHealth, read_board_health
from browline.diagnostics.system_checks import check_board

BOOT_RECORD = "6,0,0,-;Booting Linux on physical CPU 0x0\n"


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def install_vcgencmd(root, flags):
    write_file(root / "usr/bin/vcgencmd", f'#!/bin/sh\ntouch "$0.ran"\necho throttled=0x{flags}\n').chmod(0o700)


def set_voltage_alarm(root, value):
    write_file(root / "sys/class/hwmon/hwmon1/name", "rpi_volt\n")
    write_file(root / "sys/class/hwmon/hwmon1/in0_lcrit_alarm", f"{value}\n")


def get_statuses(board):
    return {result.check: result.status for result in check_board(board)}


@pytest.mark.parametrize(
    ("millidegrees", "flags", "temperature_status", "voltage_status"),
    [
        (45000, "0", "ok", "ok"),
        (82000, "4", "fail", "ok"),
        (72000, "50000", "warn", "warn"),
        (45000, "50005", "ok", "fail"),
    ],
)
def test_the_firmware_flags_are_used_without_hwmon(millidegrees, flags, temperature_status, voltage_status, tmp_path):
    assert read_board_health(tmp_path) == BoardHealth()
    write_file(tmp_path / "sys/class/thermal/thermal_zone0/temp", f"{millidegrees}\n")
    install_vcgencmd(tmp_path, flags)
    assert get_statuses(read_board_health(tmp_path)) == {"heat": temperature_status, "voltage": voltage_status}


@pytest.mark.parametrize("message", ["hwmon hwmon1: Undervoltage detected!", "Under-voltage detected! (0x00050005)"])
def test_an_earlier_under_voltage_is_found_in_the_kernel_log(message, tmp_path):
    set_voltage_alarm(tmp_path, 0)
    install_vcgencmd(tmp_path, "0")  # the driver has cleared the sticky bits
    kernel_log = write_file(tmp_path / "dev/kmsg", BOOT_RECORD)
    assert read_board_health(tmp_path).under_voltage_since_boot is False
    with kernel_log.open("a") as records:
        records.write(f"2,1,9000000,-;{message}\n")
    assert [get_statuses(read_board_health(tmp_path))["voltage"] for _ in range(2)] == ["warn", "warn"]


@pytest.mark.parametrize("kernel_log", [None, "6,5000,9000000,-;the ring buffer has wrapped\n"])
def test_without_a_complete_log_the_history_is_unknown_until_an_alarm_is_latched(kernel_log, tmp_path):
    install_vcgencmd(tmp_path, "0")
    if kernel_log:
        write_file(tmp_path / "dev/kmsg", kernel_log)
    readings = []
    for alarm in (0, 1, 0):
        set_voltage_alarm(tmp_path, alarm)
        board = read_board_health(tmp_path)
        readings.append((board.under_voltage, board.under_voltage_since_boot))
    assert readings == [(False, None), (True, True), (False, True)]


def test_polling_does_not_run_vcgencmd_if_hwmon_exists(tmp_path):
    set_voltage_alarm(tmp_path, 0)
    install_vcgencmd(tmp_path, "4")
    read_board_health(tmp_path)
    assert not (tmp_path / "usr/bin/vcgencmd.ran").exists()
    assert read_board_health(tmp_path, query_firmware=True).throttled
