"""ST's LSM6DS family, configured for 104 Hz, ±8 g and ±2000 °/s. Only the newer parts tag their FIFO entries."""

import math
from collections.abc import Callable

import numpy as np

from browline.samples import GRAVITY_M_S2, Float64Array
from browline.sensors.i2c.bus import Registers
from browline.sensors.i2c.chip import Chip, FifoCorruptionError

ADDRESSES = (0x6A, 0x6B)
WHO_AM_I = 0x0F

ACCEL_CONTROL, GYRO_CONTROL, CONTROL = 0x10, 0x11, 0x12
OUTPUT = 0x22
FIFO_MODE, FIFO_STATUS = 0x0A, 0x3A

RESET, RELOAD_TRIM, OVERRUN = 0x01, 0x80, 0x40
# Consecutive registers from ACCEL_CONTROL: rates and ranges, then block data update and auto-increment.
SETTINGS = bytes([0x4C, 0x4C, 0x44])
DSO32_SETTINGS = bytes([0x48]) + SETTINGS[1:]  # the LSM6DSO32's ranges are doubled, so ±8 g is code 2, not 3
SAMPLE_BYTES = 12  # gx, gy, gz, ax, ay, az; little-endian

SCALES = np.repeat([0.244e-3 * GRAVITY_M_S2, math.radians(0.07)], 3)


class Lsm6ds(Chip):
    rate_hz = 104.0

    def __init__(self, registers: Registers, name: str, count_bits: int) -> None:
        super().__init__(registers)
        self.name = name
        self._count_mask = (1 << count_bits) - 1
        self._settings = SETTINGS

    def configure(self, sleep: Callable[[float], None]) -> None:
        self.registers.write(FIFO_MODE, 0)
        for command in (RESET, RELOAD_TRIM):
            self.registers.write(CONTROL, command)
            sleep(0.05)
        for register, value in reversed(list(enumerate(self._settings, ACCEL_CONTROL))):
            self.registers.write(register, value)
        sleep(0.1)  # gyro start-up time

    def verify_settings(self) -> bool:
        return self.registers.read(ACCEL_CONTROL, len(self._settings)) == self._settings

    def read_latest(self) -> Float64Array:
        return _decode_samples(self.registers.read(OUTPUT, SAMPLE_BYTES))

    def power_down(self) -> None:
        for register in (FIFO_MODE, ACCEL_CONTROL, GYRO_CONTROL):
            self.registers.write(register, 0)

    def _parse_fifo_count(self, status: bytes) -> int:
        if status[1] & OVERRUN:
            raise FifoCorruptionError("its FIFO overflowed")
        return int.from_bytes(status[:2], "little") & self._count_mask

    def _read_in_bursts(self, register: int, length: int, burst_bytes: int) -> bytes:
        return b"".join(
            self.registers.read_once(register, min(burst_bytes, length - offset))
            for offset in range(0, length, burst_bytes)
        )


class UntaggedLsm6ds(Lsm6ds):
    def restart_fifo(self) -> None:
        self.registers.write(FIFO_MODE, 0)
        self.registers.write(0x08, 0x09)  # both sensors, every sample
        self.registers.write(FIFO_MODE, 0x26)  # 104 Hz, continuous
        self._discard_bytes = SAMPLE_BYTES  # the data sheets say to discard the first sample after a mode change

    def count_fifo(self) -> int:
        status = self.registers.read(FIFO_STATUS, 4)
        word_count = self._parse_fifo_count(status)
        if word_count and (status[2] or status[3] & 0x03):  # the next word is not gx
            raise FifoCorruptionError("its FIFO was misaligned")
        return word_count * 2 // SAMPLE_BYTES

    def read_fifo(self, count: int) -> Float64Array:
        data = self._read_in_bursts(0x3E, count * SAMPLE_BYTES, 2 * SAMPLE_BYTES)
        self.count_fifo()  # raises if the FIFO overflowed or became misaligned during the read
        data, self._discard_bytes = data[self._discard_bytes :], 0
        return _decode_samples(data)


class TaggedLsm6ds(Lsm6ds):
    ENTRY_BYTES = 7
    GYRO_TAG, ACCEL_TAG, TEMPERATURE_TAG, TIMESTAMP_TAG = 1, 2, 3, 4

    def restart_fifo(self) -> None:
        self.registers.write(FIFO_MODE, 0)
        self.registers.write(0x09, 0x44)  # both sensors at 104 Hz
        self.registers.write(FIFO_MODE, 0x06)  # continuous
        self._entries_by_tag: dict[int, bytes] = {}
        self._time_slot = 0
        self._entry_count = 0

    def count_fifo(self) -> int:
        return self._parse_fifo_count(self.registers.read(FIFO_STATUS, 2))

    def read_fifo(self, count: int) -> Float64Array:
        data = self._read_in_bursts(0x78, count * self.ENTRY_BYTES, 4 * self.ENTRY_BYTES)
        samples = bytearray()
        for offset in range(0, len(data), self.ENTRY_BYTES):
            tag, time_slot = data[offset] >> 3, data[offset] >> 1 & 3  # TAG_SENSOR and TAG_CNT
            if tag in (self.TEMPERATURE_TAG, self.TIMESTAMP_TAG):
                continue
            if self._entry_count == 1 and time_slot != self._time_slot:
                self._entries_by_tag.clear()  # the FIFO started between the two entries of a time slot
            is_unpaired = self._entries_by_tag and (tag in self._entries_by_tag or time_slot != self._time_slot)
            if is_unpaired or tag not in (self.GYRO_TAG, self.ACCEL_TAG):
                raise FifoCorruptionError("its FIFO was misaligned")
            self._entries_by_tag[tag], self._time_slot = data[offset + 1 : offset + self.ENTRY_BYTES], time_slot
            self._entry_count += 1
            if len(self._entries_by_tag) == 2:
                samples += self._entries_by_tag.pop(self.GYRO_TAG) + self._entries_by_tag.pop(self.ACCEL_TAG)
        return _decode_samples(bytes(samples))


class Lsm6dso(TaggedLsm6ds):
    has_ambiguous_scale = True

    def select_half_scale_part(self) -> None:
        self.name, self._settings = "LSM6DSO32", DSO32_SETTINGS


def _decode_samples(data: bytes) -> Float64Array:
    values: Float64Array = np.frombuffer(data, "<i2").reshape(-1, 6)[:, [3, 4, 5, 0, 1, 2]] * SCALES
    return values


PARTS: dict[int, tuple[type[Lsm6ds], str, int]] = {
    0x69: (UntaggedLsm6ds, "LSM6DS3", 12),
    0x6A: (UntaggedLsm6ds, "LSM6DS3TR-C, DSL or DSM", 11),
    0x6B: (TaggedLsm6ds, "LSM6DSR or ISM330DHCX", 10),
    0x6C: (Lsm6dso, "LSM6DSO or DSOX", 10),
}


def identify(registers: Registers, chip_id: int) -> Chip | None:
    if chip_id not in PARTS:
        return None
    family, name, count_bits = PARTS[chip_id]
    return family(registers, name, count_bits)
