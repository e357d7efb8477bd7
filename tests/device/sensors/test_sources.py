import subprocess
import sys

import pytest

from browline.errors import InputError, SensorError
from browline.sensors.sources import create_camera_sensor, create_imu_sensor, is_live


def test_live_sources_are_distinguished_from_files():
    assert all(map(is_live, ["picamera2", "usb:0", "i2c:1", "i2c:1:0x69", "serial:/dev/ttyUSB0:9600"]))
    assert not any(map(is_live, ["sim", "walk.mp4", "picamera2.mp4", "logs/i2c:1.csv", "usb"]))


@pytest.mark.parametrize("source", ["i2c:", "i2c:1:69", "i2c:1:0x80", "i2c:1:0x68:1", "serial:", "picamera2", "usb:0"])
def test_invalid_imu_source_error_lists_valid_forms(source):
    with pytest.raises(InputError, match="i2c:1:0x69"):
        create_imu_sensor(source)


@pytest.mark.parametrize("source", ["usb:", "usb:-1", "usb:first", "i2c:1"])
def test_invalid_camera_source_error_lists_valid_forms(source):
    with pytest.raises(InputError, match="usb:0"):
        create_camera_sensor(source)


@pytest.mark.parametrize("baud", ["", ":9600"])
def test_port_path_may_contain_colons(tmp_path, baud):
    path = tmp_path / "platform-3f980000.usb-usb-0:1.2:1.0-port0"
    with (
        pytest.raises(SensorError, match=f"serial port {path} does not exist"),
        create_imu_sensor(f"serial:{path}{baud}"),
    ):
        pass


def test_camera_process_imports_no_large_library():
    probe = "import sys, browline.sensors.cameras.picamera_child; print(*sys.modules)"
    loaded_modules = subprocess.run(
        [sys.executable, "-c", probe], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"cv2", "onnxruntime", "av", "click", "msgspec", "serial", "smbus2"} & set(loaded_modules)
