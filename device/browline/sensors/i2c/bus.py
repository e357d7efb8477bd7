"""Register access on a Linux I2C bus, with retries and error messages."""

import errno
import fcntl
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from smbus2 import SMBus, i2c_msg

from browline.errors import SensorError

MAX_ATTEMPTS = 4
NO_RESPONSE_ERRNOS = (errno.EREMOTEIO, errno.ENXIO, errno.EIO, errno.EAGAIN)

Result = TypeVar("Result")


def open_bus(path: str) -> SMBus:
    bus = SMBus()
    try:
        bus.open(path)
        # Two readers of one FIFO would each silently lose half of the samples.
        fcntl.flock(bus.fd or -1, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        close_bus(bus)
        raise SensorError(_describe_open_error(path, error)) from error
    return bus


def close_bus(bus: SMBus) -> None:
    with suppress(OSError):
        bus.close()


def _describe_open_error(path: str, error: OSError) -> str:
    match error.errno:
        case errno.ENOENT:
            return (
                f"I2C bus {path} does not exist. Enable I2C (sudo raspi-config nonint do_i2c 0, or "
                "dtparam=i2c_arm=on in config.txt) and reboot. The header's pins 3 and 5 are i2c:1."
            )
        case errno.EACCES | errno.EPERM:
            return f"permission denied for {path}. Run: sudo usermod -aG i2c $USER, then log in again."
        case errno.EWOULDBLOCK:
            return f"another Browline process is reading the I2C bus {path}. Stop it first."
    return f"{path} does not work as an I2C bus ({error.strerror}). The header's pins 3 and 5 are i2c:1."


class Registers:
    """One chip's registers. Idempotent transfers are retried, because motor noise and loose wires make some fail."""

    def __init__(self, bus: SMBus, address: int, on_retry: Callable[[OSError], None] = lambda _error: None) -> None:
        self._bus = bus
        self._address = address
        self._on_retry = on_retry

    def read_byte(self, register: int) -> int:
        """Unlike `read`, this raises EBUSY if a kernel driver owns the chip."""
        return self._retry_transfer(lambda: self._bus.read_byte_data(self._address, register))

    def check_presence(self) -> None:
        """Raise OSError unless a device acknowledges a read. No register number is written."""
        self._retry_transfer(lambda: self._bus.read_byte(self._address))

    def read(self, register: int, length: int = 1) -> bytes:
        return self._retry_transfer(lambda: self.read_once(register, length))

    def read_once(self, register: int, length: int) -> bytes:
        """Read without retrying. A failed FIFO read has already consumed an unknown number of bytes."""
        response = i2c_msg.read(self._address, length)
        self._bus.i2c_rdwr(i2c_msg.write(self._address, [register]), response)
        return bytes(response)

    def write(self, register: int, value: int) -> None:
        self._retry_transfer(lambda: self._bus.write_byte_data(self._address, register, value))

    def _retry_transfer(self, transfer: Callable[[], Result]) -> Result:
        for _ in range(MAX_ATTEMPTS - 1):
            try:
                return transfer()
            except OSError as error:
                if error.errno not in NO_RESPONSE_ERRNOS:  # ETIMEDOUT, for example, blocks for 1 s per attempt
                    raise
                self._on_retry(error)
        return transfer()
