"""Transports for an emulated serial device: a pseudo-terminal, or a hardware port wired to another machine."""

import ctypes
import fcntl
import os
import random
import select
import sys
import tempfile
import termios
import time
import tty
from contextlib import suppress
from pathlib import Path

import serial

from browline.errors import SensorError

IN_OPEN = 0x20
TTY_BUFFER_BYTES = 4095
BAUD_RATES = {getattr(termios, f"B{baud}"): baud for baud in (4800, 9600, 19200, 38400, 57600, 115200, 230400)}


class Pty:
    """A pseudo-terminal behind a symlink that exists only while connected, like those in /dev/serial/by-id.

    The kernel delivers bytes asynchronously. With `lockstep`, `send` blocks until the host can read them.
    """

    def __init__(self, *, lockstep: bool) -> None:
        self._lockstep = lockstep
        self._directory = tempfile.TemporaryDirectory(prefix="browline-")
        self.path = Path(self._directory.name, "tty")
        self._garbage_rng = random.Random(0)
        self._previous_baud = 0

    def connect(self) -> None:
        self._device_fd, self._host_fd = os.openpty()
        tty.setraw(self._host_fd)
        os.set_blocking(self._device_fd, False)
        name = os.ttyname(self._host_fd)
        # A pty has no DTR line, so inotify detects the open() that would pulse it.
        libc = ctypes.CDLL(None, use_errno=True)
        self._inotify_fd = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if libc.inotify_add_watch(self._inotify_fd, name.encode(), IN_OPEN) < 0:
            raise SensorError("Cannot watch the emulated serial port. Raise the sysctl fs.inotify.max_user_instances.")
        self._poller = select.poll()
        for descriptor in (self._inotify_fd, self._device_fd):
            self._poller.register(descriptor, select.POLLIN)
        self.path.symlink_to(name)

    def disconnect(self) -> None:
        self.path.unlink()
        for descriptor in (self._inotify_fd, self._device_fd, self._host_fd):
            os.close(descriptor)

    def remove(self) -> None:
        self._directory.cleanup()

    def poll_open_event(self) -> bool:
        return bool(self._read(self._inotify_fd))

    def receive(self, baud: int) -> bytes:
        # The host may write and then change its baud rate between two calls, so accept the previous rate too.
        rates = (self._previous_baud, self._get_host_baud())
        self._previous_baud = rates[1]
        data = self._read(self._device_fd)
        return data if baud in rates else b""

    def send(self, data: bytes, baud: int) -> None:
        if (host_baud := self._get_host_baud()) != baud:
            data = self._garbage_rng.randbytes(max(1, len(data) * min(host_baud, 2 * baud) // baud))
        expected_unread_count = self._count_unread_bytes()
        with suppress(BlockingIOError):  # the buffer is full, and a UART without flow control drops the bytes
            expected_unread_count += os.write(self._device_fd, data)
        if self._lockstep:
            select.select([self._host_fd], [], [], 0)  # flushes the kernel's tty buffer if the input queue is empty
            deadline = time.monotonic() + 5
            while (
                self._count_unread_bytes() < min(expected_unread_count, TTY_BUFFER_BYTES)
                and time.monotonic() < deadline
            ):
                time.sleep(20e-6)

    def _read(self, descriptor: int) -> bytes:
        return os.read(descriptor, 4096) if descriptor in dict(self._poller.poll(0)) else b""

    def _get_host_baud(self) -> int:
        return BAUD_RATES.get(termios.tcgetattr(self._host_fd)[4], 1)

    def _count_unread_bytes(self) -> int:
        return int.from_bytes(fcntl.ioctl(self._host_fd, termios.FIONREAD, bytes(4)), sys.byteorder)


class HardwarePort:
    """A serial port of this machine, wired to the board under test in place of its IMU."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def connect(self) -> None:
        try:
            self._port = serial.Serial(str(self.path), timeout=0, write_timeout=2, exclusive=True)
        except OSError as error:
            raise SensorError(
                f"Cannot open the serial port {self.path} ({error}). Check its name, that you are in the group "
                "dialout, and that no other program has it open."
            ) from error

    def disconnect(self) -> None:
        self._port.close()

    def poll_open_event(self) -> bool:
        return False  # the remote board's DTR is not wired

    def receive(self, baud: int) -> bytes:
        if self._port.baudrate != baud:
            self._port.baudrate = baud
        return self._port.read(4096)

    def send(self, data: bytes, baud: int) -> None:
        self._port.write(data)
