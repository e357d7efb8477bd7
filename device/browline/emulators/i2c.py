"""An emulated I2C bus below smbus2: a file that `SMBus()` opens, whose `ioctl` requests go to emulated chips."""

import ctypes
import errno
import os
import tempfile
from pathlib import Path
from typing import Any, Self, Unpack

from smbus2 import smbus2

from browline.emulators.playback import EmulatedImu, ImuOptions, compute_end_ns
from browline.samples import ImuBatch

NO_ACKNOWLEDGE = 121  # EREMOTEIO, which the errno module defines only on Linux
POWER_ON_NS = 100_000_000
BITS_PER_BYTE = 9  # including the ACK bit

SET_ADDRESS, FORCE_ADDRESS, CAPABILITIES, COMBINED_TRANSFER, SMBUS_TRANSFER = 0x0703, 0x0706, 0x0705, 0x0707, 0x0720
QUICK, BYTE, BYTE_DATA, WORD_DATA, I2C_BLOCK = 0, 1, 2, 3, 8
PI_CAPABILITIES = 0x0EFF0009


def make_os_error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class Chip(EmulatedImu):
    """The registers and FIFO of an I2C chip, with fault injection."""

    def __init__(self, log: ImuBatch | None, address: int, **options: Unpack[ImuOptions]) -> None:
        super().__init__(log, **options)
        self.address = address
        self.registers = bytearray(256)
        self._fifo = bytearray()
        self._pointer = 0
        self._absent_until_ns = self._failing_until_ns = self.clock.now_ns()
        self._failure_errno, self._failure_probability = NO_ACKNOWLEDGE, 1.0

    def fail(self, seconds: float | None = None, *, code: int = NO_ACKNOWLEDGE, share: float = 1.0) -> None:
        """Make the fraction `share` of transfers raise errno `code`; sampling continues. `fail(0)` clears the fault."""
        with self._lock:
            self._failing_until_ns, self._failure_errno, self._failure_probability = (
                compute_end_ns(self.clock, seconds),
                code,
                share,
            )

    def brown_out(self) -> None:
        """Reset all registers, as a supply dip does. The chip still responds."""
        with self._lock:
            self._reset()

    def unplug(self, seconds: float | None = None) -> None:
        """Disconnect the bus and the power for `seconds`, or until `plug` if it is None."""
        with self._lock:
            self._absent_until_ns = compute_end_ns(self.clock, seconds) + POWER_ON_NS
            self._reset()

    def plug(self) -> None:
        self.unplug(0)

    def overflow(self) -> None:
        """Overflow the FIFO, as if the reader had been late."""
        with self._lock:
            self._advance_to_now()
            self._enqueue_samples([self._latest_sample] * 1001)

    def transfer(self, written: bytes, read_length: int) -> bytes:
        """Run one transaction: write a register address and values, then read `read_length` bytes."""
        with self._lock:
            now_ns = self.clock.now_ns()
            if now_ns < self._absent_until_ns:
                raise make_os_error(NO_ACKNOWLEDGE)
            self._advance_to_now()
            if written:
                self._pointer = written[0]
            if now_ns < self._failing_until_ns and self._rng.random() < self._failure_probability:
                # An aborted read has already consumed some bytes of the FIFO.
                self._read(int(self._rng.integers(read_length or 1)))
                raise make_os_error(self._failure_errno)
            for value in written[1:]:
                self._write(self._pointer, value)
                self._increment_pointer()
            return self._read(read_length)

    def _advance_to_now(self) -> None:
        if self._timer and (samples := self._timer.pop_due_records(self.clock.now_ns())):
            self._latest_sample = samples[-1]
            self._update_output_registers()
            self._enqueue_samples(samples)

    def _increment_pointer(self) -> None:
        self._pointer = (self._pointer + 1) % len(self.registers)

    def _pop_fifo(self, length: int) -> bytes:
        data = bytes(self._fifo[:length])
        del self._fifo[:length]
        return data

    def _reset(self) -> None:
        self.registers[:] = bytes(len(self.registers))
        self._fifo.clear()
        self._timer = None
        self._latest_sample = bytes(14)

    def _update_output_registers(self) -> None:
        raise NotImplementedError

    def _enqueue_samples(self, samples: list[bytes]) -> None:
        raise NotImplementedError

    def _write(self, register: int, value: int) -> None:
        raise NotImplementedError

    def _read(self, length: int) -> bytes:
        raise NotImplementedError


class I2cBus:
    """While it is open, `SMBus(str(bus.path))` in this process reaches `chips`, with the timing of `speed_hz`."""

    def __init__(self, *chips: Chip, speed_hz: float = 100_000) -> None:
        self.chips = list(chips)
        self.kernel_owned_addresses: set[int] = set()
        self._speed_hz = speed_hz
        self._addresses: dict[int, int] = {}

    @property
    def source(self) -> str:
        """The value for `--imu`."""
        return f"i2c:{self.path}"

    def __enter__(self) -> Self:
        self._directory = tempfile.TemporaryDirectory(prefix="browline-")
        self.path = Path(self._directory.name, "i2c")
        self.path.touch()
        self._file_id = _get_file_id(self.path.stat())
        _open_buses[self._file_id] = self
        vars(smbus2)["ioctl"] = _ioctl
        return self

    def __exit__(self, *_: object) -> None:
        del _open_buses[self._file_id]
        if not _open_buses:
            vars(smbus2)["ioctl"] = _kernel_ioctl
        self._directory.cleanup()

    def ioctl(self, descriptor: int, request: int, argument: Any) -> int:
        if request == CAPABILITIES:
            argument.value = PI_CAPABILITIES
        elif request in (SET_ADDRESS, FORCE_ADDRESS):
            if request == SET_ADDRESS and argument in self.kernel_owned_addresses:
                raise make_os_error(errno.EBUSY)
            self._addresses[descriptor] = argument
        elif request == COMBINED_TRANSFER:
            self._handle_combined_transfer(argument.msgs[: argument.nmsgs])
        elif request == SMBUS_TRANSFER:
            self._handle_smbus_transfer(self._addresses.get(descriptor, 0), argument)
        else:
            raise make_os_error(errno.ENOTTY)
        return 0

    def _handle_combined_transfer(self, messages: list[Any]) -> None:
        if any(message.flags & 1 for message in messages[:-1]):
            raise make_os_error(errno.EOPNOTSUPP)  # the Pi's controller supports one read, as the last message
        for message in messages:
            if message.flags & 1:
                ctypes.memmove(message.buf, self._transfer(message.addr, b"", message.len), message.len)
            else:
                self._transfer(message.addr, bytes(message), 0)

    def _handle_smbus_transfer(self, address: int, call: Any) -> None:
        data = call.data.contents
        lengths = {QUICK: 0, BYTE: call.read_write, BYTE_DATA: 1, WORD_DATA: 2, I2C_BLOCK: data.block[0]}
        if call.size not in lengths:
            raise make_os_error(errno.EOPNOTSUPP)
        length, start = lengths[call.size], int(call.size == I2C_BLOCK)
        has_register = call.size > BYTE or (call.size == BYTE and not call.read_write)
        register = bytes([call.command] * has_register)
        if call.read_write:
            data.block[start : start + length] = self._transfer(address, register, length)
        else:
            self._transfer(address, register + bytes(data.block[start : start + length]), 0)

    def _transfer(self, address: int, written: bytes, read_length: int) -> bytes:
        chip = next((chip for chip in self.chips if chip.address == address), None)
        if chip is None:
            raise make_os_error(NO_ACKNOWLEDGE)
        try:
            response = chip.transfer(written, read_length)
        except TimeoutError:
            chip.clock.sleep(1)  # the kernel returns ETIMEDOUT after 1 s
            raise
        address_byte_count = bool(written) + bool(read_length)
        chip.clock.sleep((address_byte_count + len(written) + read_length) * BITS_PER_BYTE / self._speed_hz)
        return response


_open_buses: dict[tuple[int, int], I2cBus] = {}
_kernel_ioctl = vars(smbus2)["ioctl"]


def _get_file_id(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _ioctl(descriptor: int, request: int, argument: Any) -> Any:
    bus = _open_buses.get(_get_file_id(os.fstat(descriptor)))
    return (bus.ioctl if bus else _kernel_ioctl)(descriptor, request, argument)
