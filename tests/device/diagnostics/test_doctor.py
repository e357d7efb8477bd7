import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from browline.clock import SYSTEM_CLOCK
from browline.diagnostics import runner
from browline.diagnostics.discovery import discover_devices
from browline.diagnostics.sensor_checks import check_camera, check_imu
from browline.diagnostics.system_checks import check_permissions, check_runtime
from browline.emulators.camera import Camera
from browline.samples import GRAVITY_M_S2, PERIOD_NS, ImuBatch
from browline.sensors.live import LiveFeed
from browline.sensors.sensor import SensorHealth
from browline.sensors.sources import create_camera_sensor, create_imu_sensor
from browline.state.settings import ImuFormat, Settings, save_settings
from tests.support.cli import run_cli, run_cli_json
from tests.support.sensor_fixtures import open_imu_harness, read_for, start_sensor

CAMERA = SensorHealth("picamera2", "running", 25, 0.03, 0, 0, None, {"device": "imx219", "view_fraction": 1.0})
TIMES_NS = [node_index * PERIOD_NS for node_index in range(50)]


def get_statuses(results):
    return {result.check: result.status for result in results}


def write_file(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_working_sensors_pass():
    with open_imu_harness("wt901", None, clock=SYSTEM_CLOCK) as imu, Camera() as camera:
        # The exit code is not asserted, since it also depends on this machine's load and temperature.
        results = list(runner.run_diagnostics(camera.source, imu.source, expect_red=True))
    assert (
        get_statuses(results).items()
        >= dict.fromkeys(["runtime", "camera", "colour order", "imu", "gravity"], "ok").items()
    )
    assert "baud 115200" in next(result.detail for result in results if result.check == "imu")


def test_the_settings_sensor_is_checked_and_a_failure_exits_1(state_directory, tmp_path):
    save_settings(state_directory, Settings(imu=f"i2c:{tmp_path}/i2c-1"))
    report = run_cli_json("doctor", exit_code=1)
    (imu,) = [check for check in report["checks"] if check["check"] == "imu"]
    assert (report["ok"], imu["status"]) == (False, "fail")
    assert "dtparam=i2c_arm=on" in imu["remedy"]
    assert imu["remedy"] in run_cli("doctor", exit_code=1).stdout


def test_a_sensor_that_an_open_feed_has_never_found_fails(tmp_path):
    missing = create_imu_sensor(f"i2c:{tmp_path}/i2c-1")
    with Camera() as camera, LiveFeed(create_camera_sensor(camera.source), missing, allow_missing_sensor=True) as feed:
        results = runner.check_readings(feed, feed.get_health, expect_red=False)
    (imu,) = [result for result in results if result.check.startswith("imu")]
    assert (imu.check, imu.status, get_statuses(results)["camera"]) == ("imu", "fail", "ok")
    assert "dtparam=i2c_arm=on" in imu.remedy


def test_invalid_source_exits_2():
    assert "i2c:1:0x69" in run_cli("doctor", "--imu", "mpu6050", exit_code=2).stderr


def test_discovery_probes_i2c_and_opens_no_serial_port(tmp_path):
    with (
        open_imu_harness("mpu6050", None, clock=SYSTEM_CLOCK, address=0x69) as chip,
        open_imu_harness("csv") as arduino,
    ):
        (tmp_path / "dev").mkdir()
        (tmp_path / "dev/i2c-1").symlink_to(chip.source.removeprefix("i2c:"))
        (tmp_path / "dev/ttyACM0").symlink_to(arduino.device.path)
        text = "\n".join(map(str, runner.run_diagnostics(root=tmp_path)))
        arduino.clock.sleep(1)
        assert arduino.device.open_count == 0
    assert "MPU-6050" in text
    assert "address 0x69" in text
    assert f"browline doctor --imu serial:{tmp_path}/dev/ttyACM0" in text


@pytest.mark.parametrize(
    ("ports", "links", "expected"),
    [
        (["ttyAMA0", "ttyAMA10"], {"serial0": "ttyAMA10"}, ["ttyAMA0"]),
        (["ttyAMA10"], {"serial0": "ttyAMA10"}, []),
        (["ttyS0", "ttyAMA0", "ttyAMA3"], {"serial0": "ttyS0", "serial1": "ttyAMA0"}, ["serial0", "ttyAMA3"]),
        (["ttyAMA0", "ttyUSB0"], {"serial0": "ttyAMA0"}, ["serial0", "ttyUSB0"]),
    ],
    ids=["Pi 5", "Pi 5 with the header UART disabled", "Pi 4 with Bluetooth", "Pi 4 without Bluetooth"],
)
def test_header_uarts_are_listed_once_without_the_debug_and_bluetooth_ports(ports, links, expected, tmp_path):
    for name in ports:
        write_file(tmp_path / "dev" / name)
    for name, target in links.items():
        (tmp_path / "dev" / name).symlink_to(target)
    assert discover_devices(tmp_path).serial_ports == [f"serial:{tmp_path}/dev/{name}" for name in expected]


def test_an_lsm6dso32_passes_the_gravity_check():
    with start_sensor("lsm6dso32", None) as (_, sensor):
        assert get_statuses(check_imu(read_for(sensor, 2), sensor.get_health()))["gravity"] == "ok"


def test_no_sensor_is_a_failure(tmp_path):
    assert get_statuses(runner.run_diagnostics(root=tmp_path))["sensors"] == "fail"


def test_only_a_webcams_capture_node_is_listed(tmp_path):
    for node_index, (driver, index) in enumerate([("unicam", 0), ("uvcvideo", 0), ("uvcvideo", 1)]):
        node = write_file(tmp_path / f"sys/class/video4linux/video{node_index}/index", f"{index}\n").parent
        (node / "device").mkdir()
        (node / "device/driver").symlink_to(tmp_path / driver)
    assert [name for name in discover_devices(tmp_path).cameras if name != "picamera2"] == [
        f"usb:{tmp_path}/dev/video1"
    ]


@pytest.mark.parametrize(
    ("sample", "gravity", "gyro"),
    [
        ([0, 0, GRAVITY_M_S2, 0, 0.3, 0], "ok", "ok"),
        ([0, 0, GRAVITY_M_S2 / 2, 0, 0, 0], "fail", "ok"),
        ([0, 0, 2 * GRAVITY_M_S2, 0, 0, 0], "fail", "ok"),
        ([0, 0, 0, 0, 0, 0], "fail", "ok"),
        ([0, GRAVITY_M_S2, 0, 0, 0, 2], "ok", "fail"),
    ],
    ids=["correct", "half the scale", "twice the scale", "dead", "wild gyro"],
)
def test_clone_that_does_not_read_1_g_when_stationary_fails(sample, gravity, gyro):
    with start_sensor("clone72", ImuBatch.from_values(np.array([sample])), noise=0.01) as (_, sensor):
        statuses = get_statuses(check_imu(read_for(sensor, 2), sensor.get_health()))
    assert statuses == {"imu": "ok", "imu link": "ok", "imu rate": "ok", "gravity": gravity, "gyro": gyro}


def test_bus_errors_warn_and_a_lost_imu_fails():
    with start_sensor("mpu6050") as (harness, sensor):
        harness.device.fail(1, share=0.1)
        assert get_statuses(check_imu(read_for(sensor, 2), sensor.get_health()))["imu link"] == "warn"
        harness.device.unplug()
        statuses = get_statuses(check_imu(read_for(sensor, 2), sensor.get_health()))
    assert statuses["imu link"] == statuses["imu rate"] == "fail"


@pytest.mark.parametrize(
    ("colour", "expect_red", "status"),
    [
        ((200, 40, 30), True, "ok"),
        ((30, 40, 200), True, "fail"),
        ((90, 90, 90), True, "fail"),
        ((0, 0, 200), False, "note"),
    ],
)
def test_swapped_red_and_blue_fail(colour, expect_red, status):
    image = np.full((480, 640, 3), colour, np.uint8)
    assert get_statuses(check_camera(TIMES_NS, image, CAMERA, expect_red=expect_red))["colour order"] == status


@pytest.mark.parametrize(("height", "width", "status"), [(640, 480, "ok"), (720, 1280, "warn")])
def test_a_rotated_frame_has_the_expected_size(height, width, status):
    image = np.full((height, width, 3), 90, np.uint8)
    assert get_statuses(check_camera(TIMES_NS, image, CAMERA))["picture"] == status


def test_slow_dark_or_zoomed_camera_is_reported():
    grey = np.full((480, 640, 3), 90, np.uint8)
    assert {get_statuses(check_camera(TIMES_NS, grey, CAMERA))[check] for check in ("camera rate", "picture")} == {"ok"}
    assert get_statuses(check_camera(TIMES_NS[::2], grey, CAMERA))["camera rate"] == "warn"
    assert get_statuses(check_camera(TIMES_NS[::5], grey, CAMERA))["camera rate"] == "fail"
    assert get_statuses(check_camera(TIMES_NS, grey // 20, CAMERA))["picture"] == "warn"
    assert (
        get_statuses(check_camera(TIMES_NS, grey, replace(CAMERA, details={"view_fraction": 0.39})))["picture"]
        == "warn"
    )


@pytest.mark.parametrize(
    ("code", "expected_text"),
    [("import signal; signal.raise_signal(signal.SIGILL)", "illegal instruction"), ("import gone", "gone")],
)
def test_runtime_that_crashes_on_import_is_reported(code, expected_text, tmp_path, monkeypatch):
    write_file(
        tmp_path / "onnxruntime.py", f"import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); {code}"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = check_runtime()
    assert result.status == "fail"
    assert expected_text in result.detail
    assert "!=1.21.0" in result.remedy


@pytest.mark.skipif(os.getuid() == 0, reason="root may open anything")
def test_permission_warning_names_the_device_group(tmp_path):
    write_file(tmp_path / "i2c-1").chmod(0)
    (result,) = check_permissions({tmp_path / "i2c-1": "i2c"})
    assert "usermod -aG i2c" in result.remedy
    assert "usermod -aG i2c" in list(runner.run_diagnostics(imu=f"i2c:{tmp_path}/i2c-1", root=tmp_path))[-1].remedy


def test_the_settings_imu_is_read_in_the_settings_format(state_directory):
    with open_imu_harness("adafruit", None, clock=SYSTEM_CLOCK) as imu:
        save_settings(state_directory, Settings(imu=imu.source, imu_format=ImuFormat(gyro_unit="rad/s")))
        # The exit code is not asserted, since it also depends on this machine's load and temperature.
        process = subprocess.run(
            [sys.executable, "-m", "browline", "doctor", "--json"], capture_output=True, timeout=300
        )
    checks = {check["check"]: check for check in json.loads(process.stdout)["checks"]}
    assert checks["imu"]["status"] == "ok", checks["imu"]
