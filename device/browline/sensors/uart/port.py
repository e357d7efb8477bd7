"""A non-blocking serial port that raises SensorError for every failure."""

import errno
import termios
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import serial

from browline.errors import SensorError
from browline.sensors.uart.header import add_setup_advice

MAX_READ_BYTES = 1 << 17  # larger than the kernel's receive buffer
BITS_PER_BYTE = 10
PORT_ERRORS = (OSError, termios.error)  # termios.error does not derive from OSError


class Port:
    def __init__(self, path: str, baud: int) -> None:
        self.path = path
        try:
            self._serial = serial.Serial(path, baud, timeout=0, write_timeout=0.5, exclusive=True)
        except (*PORT_ERRORS, ValueError) as error:
            raise SensorError(add_setup_advice(_describe_open_error(path, error), path)) from error
        with suppress(*PORT_ERRORS, ValueError):
            self._serial.set_low_latency_mode(True)  # disables the 16 ms latency timer of adapters that support it

    @property
    def baud(self) -> int:
        return self._serial.baudrate

    def set_baud(self, baud: int) -> None:
        with self._translate_errors():
            self._serial.baudrate = baud
            self._serial.reset_input_buffer()

    def drain(self) -> bytes:
        """Read all buffered bytes, so that a fast sensor cannot build up a backlog."""
        data = b""
        with self._translate_errors():
            while len(data) < MAX_READ_BYTES and (chunk := self._serial.read(4096)):
                data += chunk
        return data

    def write(self, data: bytes) -> None:
        with self._translate_errors():
            self._serial.write(data)

    def close(self) -> None:
        with suppress(*PORT_ERRORS):
            self._serial.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (*PORT_ERRORS, ValueError) as error:
            raise PortLostError(
                f"{self.path} was unplugged, or another program is reading it. Check the cable."
            ) from error


class PortLostError(SensorError):
    """The serial port failed, as distinct from the device connected to it."""


def _describe_open_error(path: str, error: Exception) -> str:
    match getattr(error, "errno", None):
        case errno.ENOENT | errno.ENXIO | errno.ENODEV:
            return f"serial port {path} does not exist. Plug the IMU in; `browline doctor` lists the available ports."
        case errno.EACCES | errno.EPERM:
            return f"permission denied for {path}. Run: sudo usermod -aG dialout $USER, then log in again."
        case errno.EWOULDBLOCK | errno.EBUSY:
            return f"another program is using {path}. Close any serial monitor or other Browline process."
    return f"{path} does not work as a serial port ({error}). `browline doctor` lists the available ports."
