import os
import socket
import subprocess
from pathlib import Path

import pytest

from browline.clock import VirtualClock
from browline.emulators.witmotion import Wt901
from browline.errors import InputError
from browline.feeds.feed import Sources
from browline.samples import SECOND_NS
from browline.service.systemd.notification import Systemd
from browline.service.systemd.unit import render_unit
from browline.state.settings import load_settings
from tests.support.cli import run_cli, run_cli_json
from tests.support.executables import require_executable
from tests.support.service_fixtures import start_service_process, wait_until


def test_unit_passes_systemd_analyze_verify(tmp_path):
    state, analyze = tmp_path / 'my "state" of 100%h $HOME', require_executable("systemd-analyze")
    sensors = ["--imu", "serial:/dev/ttyACM0", "--gyro-unit", "131"]
    run_cli("service", "install", "--state", state, "--user", "daemon", *sensors, "-o", tmp_path)
    unit = tmp_path / "browline.service"
    result = subprocess.run([analyze, "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0 and "browline" not in result.stderr
    assert f'--state "{tmp_path}/my \\"state\\" of 100%%h $$HOME"\n' in unit.read_text()
    stored_sources = Sources().apply_defaults(load_settings(state))
    assert (stored_sources.imu, stored_sources.hints.gyro_unit) == (("serial:/dev/ttyACM0",), "131")


def test_reinstall_retains_other_settings(state_directory):
    run_cli_json("service", "install", "--user", "daemon", "--imu", "i2c:1", "--mqtt", "mqtt://127.0.0.1")
    assert Path(run_cli_json("service", "install", "--user", "daemon", "--port", 9)["unit"]).is_file()
    settings = load_settings(state_directory)
    assert (settings.imu, settings.mqtt, settings.dashboard.port) == ("i2c:1", "mqtt://127.0.0.1", 9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--user", "root", "--imu", "i2c:1"], "not run as root"),
        (["--user", "daemon"], "no sensor is named"),
        (["--user", "daemon", "--imu", "walk.csv"], "needs live sensors"),
        (["--user", "daemon", "--imu", "i2c:1", "--mqtt", "broker"], "broker URL is invalid"),
    ],
)
def test_invalid_install_writes_no_file(state_directory, options, message):
    assert message in run_cli("service", "install", *options, exit_code=2).stderr
    assert not state_directory.exists()


def test_newline_cannot_be_injected_into_the_unit():
    for state, user in [("a\nUser=root", "daemon"), ("a", "daemon\nUser=root")]:
        with pytest.raises(InputError):
            render_unit(Path(state), user)


def test_watchdog_is_pinged_only_while_readings_are_processed(state_directory):
    name = f"browline-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, Wt901(None, baud=115200, rate_hz=50) as imu:
        systemd.bind(f"\0{name}")
        systemd.settimeout(120)
        env = os.environ | {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "800000"}

        def is_watchdog_idle():
            systemd.settimeout(1.5)
            try:
                return not systemd.recv(99)
            except TimeoutError:
                return True
            finally:
                systemd.settimeout(120)

        with start_service_process(state_directory, "--imu", imu.source, env=env):
            assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
            imu.unplug(None)
            wait_until(is_watchdog_idle, 30)
            imu.plug()
            assert systemd.recv(99) == b"WATCHDOG=1"
        wait_until(lambda: systemd.recv(99) == b"STOPPING=1")


def test_backoff_grows_with_consecutive_failed_starts(tmp_path, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "none"))
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(tmp_path))

    def simulate_start(uptime_s):
        systemd = Systemd(clock := VirtualClock())
        systemd.wait_for_backoff()
        backoff_s = clock.now_ns() / SECOND_NS
        for _ in range(uptime_s):
            systemd.record_progress()
            clock.sleep(1)
        return backoff_s

    assert [simulate_start(uptime_s) for uptime_s in (0, 5, 0, 0, 0, 0, 0, 70, 0)] == [0, 0, 4, 8, 16, 32, 60, 60, 0]
