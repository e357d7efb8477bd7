"""Creates drivers from source strings such as `i2c:1:0x69`. Each driver's libraries are imported on demand."""

import re
from typing import TYPE_CHECKING

from browline.clock import SYSTEM_CLOCK, Clock
from browline.errors import InputError
from browline.sensors.sensor import Sensor

if TYPE_CHECKING:
    from browline.logs.hints import LogHints

CAMERA_SOURCE_EXAMPLES = "picamera2, usb:0 or usb:/dev/v4l/by-id/NAME"
IMU_SOURCE_EXAMPLES = "i2c:1, i2c:1:0x69, serial:/dev/ttyUSB0 or serial:/dev/ttyUSB0:9600"


def is_live(source: str) -> bool:
    return source == "picamera2" or source.startswith(("usb:", "i2c:", "serial:"))


def create_imu_sensor(source: str, hints: "LogHints | None" = None, clock: Clock = SYSTEM_CLOCK) -> Sensor:
    """Return an unopened driver. `hints` supplies the columns and units that serial text lines omit."""
    if match := re.fullmatch(r"i2c:([^:]+)(?::(0[xX][0-7][0-9a-fA-F]))?", source):
        from browline.sensors.i2c.imu import I2cImu

        bus, address = match.groups()
        return I2cImu(source, _resolve_device_path("/dev/i2c-", bus), int(address, 16) if address else None, clock)
    if match := re.fullmatch(r"serial:(.*?[^:])(?::([1-9][0-9]{2,6}))?", source):  # names in /dev/serial have colons
        from browline.logs.hints import LogHints
        from browline.sensors.uart.imu import SerialImu

        path, baud = match.groups()
        return SerialImu(source, path, int(baud) if baud else None, hints or LogHints(), clock)
    raise InputError(f"'{source}' is not a valid IMU source. Use a form such as {IMU_SOURCE_EXAMPLES}.")


def create_camera_sensor(source: str, rotation_degrees: int = 0) -> Sensor:
    """Return an unopened driver. `rotation_degrees` is clockwise: 0, 90, 180 or 270."""
    if source == "picamera2":
        from browline.sensors.cameras.picamera import PiCamera

        return PiCamera(source, rotation_degrees=rotation_degrees)
    if match := re.fullmatch(r"usb:([0-9]+|/.+)", source):
        from browline.sensors.cameras.usb import UsbCamera

        return UsbCamera(source, _resolve_device_path("/dev/video", match[1]), rotation_degrees=rotation_degrees)
    raise InputError(f"'{source}' is not a valid camera source. Use a form such as {CAMERA_SOURCE_EXAMPLES}.")


def _resolve_device_path(prefix: str, number_or_path: str) -> str:
    return prefix + number_or_path if number_or_path.isdecimal() else number_or_path
