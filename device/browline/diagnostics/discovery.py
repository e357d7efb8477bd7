"""Lists candidate sensors by their device names, without opening any."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from browline.sensors.uart.header import list_header_ports


@dataclass(frozen=True, slots=True)
class DiscoveredDevices:
    cameras: list[str]
    imus: list[str]
    """Safe to probe: the I2C driver writes nothing until it has read a known chip ID."""
    serial_ports: list[str]
    """Unsafe to probe: opening a port resets the connected device, which may be a working 3D printer."""
    groups: dict[Path, str]


def discover_devices(root: Path = Path("/")) -> DiscoveredDevices:
    device_directory = root / "dev"
    webcams = [
        device_directory / node.name
        for node in sorted(root.glob("sys/class/video4linux/video*"))
        # A webcam has a second node for metadata, and the Pi's own camera and codecs have a dozen more.
        if (node / "device/driver").resolve().name == "uvcvideo" and (node / "index").read_text().strip() == "0"
    ]
    buses = list(device_directory.glob("i2c-1"))  # the GPIO header's bus; the others serve the display and the camera
    ports = sorted(
        [*device_directory.glob("ttyUSB*"), *device_directory.glob("ttyACM*"), *list_header_ports(device_directory)]
    )
    ribbon_cameras = ["picamera2"] if find_spec("picamera2") else []
    return DiscoveredDevices(
        cameras=[*ribbon_cameras, *(f"usb:{str(node).removeprefix('/dev/video')}" for node in webcams)],
        imus=[f"i2c:{str(bus).removeprefix('/dev/i2c-')}" for bus in buses],
        serial_ports=[f"serial:{port}" for port in ports],
        groups=dict.fromkeys(webcams, "video") | dict.fromkeys(buses, "i2c") | dict.fromkeys(ports, "dialout"),
    )
