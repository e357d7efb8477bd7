"""The UART on a Raspberry Pi's header (pins 8 and 10): its device names, and how to enable it."""

from pathlib import Path

PI_5_DEBUG_PORT = "ttyAMA10"
SETUP_ADVICE = (
    "For the header's UART on a Pi 5, add dtparam=uart0=on to /boot/firmware/config.txt and use serial:/dev/ttyAMA0 "
    "(there /dev/serial0 is the debug socket). On a Zero 2 W, 3 or 4, add enable_uart=1 and use serial:/dev/serial0. "
    "Disable the login console (sudo raspi-config nonint do_serial_cons 1), and reboot."
)


def list_header_ports(dev_directory: Path) -> list[Path]:
    """List each UART once, excluding the Pi 5's debug socket and the Bluetooth controller's port (serial1)."""
    aliases_last = [*dev_directory.glob("ttyAMA*"), *dev_directory.glob("serial0")]
    ports = {port.resolve(): port for port in aliases_last}
    excluded = {(dev_directory / name).resolve() for name in (PI_5_DEBUG_PORT, "serial1")}
    return [port for target, port in ports.items() if target not in excluded]


def add_setup_advice(message: str, port_path: str) -> str:
    """Append SETUP_ADVICE to `message` if `port_path` is an on-board UART."""
    is_on_board = Path(port_path).name.startswith(("serial0", "ttyAMA", "ttyS0"))
    return f"{message} {SETUP_ADVICE}" if is_on_board else message
