"""The MPU-6050 family and its clones, configured for 100 Hz, ±8 g and ±2000 °/s."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from browline.samples import GRAVITY_M_S2, Float64Array
from browline.sensors.i2c.bus import Registers
from browline.sensors.i2c.chip import Chip, FifoCorruptionError

ADDRESSES = (0x68, 0x69)
WHO_AM_I = 0x75

SAMPLE_DIVIDER, LOW_PASS, GYRO_RANGE, ACCEL_RANGE, ACCEL_LOW_PASS = range(0x19, 0x1E)
FIFO_CONTENT = 0x23
INTERRUPT_ENABLE, INTERRUPT_STATUS, OUTPUT = 0x38, 0x3A, 0x3B
USER_CONTROL, POWER, STANDBY = 0x6A, 0x6B, 0x6C
FIFO_COUNT, FIFO_DATA = 0x72, 0x74

RESET, SLEEP_MODE, PLL_CLOCK_MODE = 0x80, 0x40, 0x01
FIFO_RESET, FIFO_ON, OVERFLOW = 0x04, 0x40, 0x10
FRAME_BYTES = 14  # ax, ay, az, temperature, gx, gy, gz; big-endian

SCALES = np.repeat([GRAVITY_M_S2 / 4096, math.radians(1 / 16.4)], 3)
MAX_TEMPERATURE_STEP = 1000  # counts; about 3 °C


@dataclass(frozen=True, slots=True)
class Part:
    name: str
    fifo_bytes: int = 512  # the smallest in the family, for parts whose size is unknown
    gyro_range: int = 0x18
    fifo_content: int = 0xF8
    accel_low_pass: bool = True
    is_genuine: bool = True


PARTS = {
    0x68: Part("MPU-6050", 1024, accel_low_pass=False),
    0x70: Part("MPU-6500"),
    0x71: Part("MPU-9250"),
    0x73: Part("MPU-9255"),
    0x74: Part("MPU-6515"),
    0x78: Part("MPU-6880"),
    0x11: Part("ICM-20600", fifo_content=0x18),
    0x12: Part("ICM-20602", 1008, fifo_content=0x18),
    0x20: Part("ICM-20690", gyro_range=0x0C),
    0x98: Part("ICM-20689"),
    0xAF: Part("ICM-20608"),
    0x72: Part("MPU-6050 copy (ID 0x72)", is_genuine=False),
    0x75: Part("MPU-9250 copy (ID 0x75)", is_genuine=False),
}


class InvenSense(Chip):
    rate_hz = 100.0

    def __init__(self, registers: Registers, part: Part) -> None:
        super().__init__(registers)
        self.name, self.is_genuine = part.name, part.is_genuine
        # With separate filters, 41 Hz (accelerometer) and 20 Hz (gyro) give nearly equal group delays.
        low_pass, self.filter_delay_s = (4, 0.0108) if part.accel_low_pass else (3, 0.0048)
        self._part = part
        self._settings = bytes([9, low_pass, part.gyro_range, 0x10])  # consecutive registers from SAMPLE_DIVIDER
        self._temperature: int | None = None

    def configure(self, sleep: Callable[[float], None]) -> None:
        write = self.registers.write
        write(POWER, RESET)
        sleep(0.1)
        write(POWER, PLL_CLOCK_MODE)
        write(STANDBY, 0)
        for register, value in enumerate(self._settings, SAMPLE_DIVIDER):
            write(register, value)
        if self._part.accel_low_pass:
            write(ACCEL_LOW_PASS, 3)
        write(INTERRUPT_ENABLE, OVERFLOW)
        sleep(0.1)  # gyro start-up time

    def verify_settings(self) -> bool:
        settings = self.registers.read(SAMPLE_DIVIDER, len(self._settings))
        return settings == self._settings and self.registers.read(POWER)[0] == PLL_CLOCK_MODE

    def restart_fifo(self) -> None:
        self.registers.write(FIFO_CONTENT, 0)
        for value in (0, FIFO_RESET, FIFO_ON):  # the MPU-6050 resets its FIFO only while it is disabled
            self.registers.write(USER_CONTROL, value)
        self.registers.read(INTERRUPT_STATUS)  # clears an old overflow
        self.registers.write(FIFO_CONTENT, self._part.fifo_content)
        self._temperature = None

    def count_fifo(self) -> int:
        count = int.from_bytes(self.registers.read(FIFO_COUNT, 2), "big")
        if count > self._part.fifo_bytes - FRAME_BYTES:
            raise FifoCorruptionError("its FIFO overflowed")
        return count // FRAME_BYTES

    def read_fifo(self, count: int) -> Float64Array:
        data = self.registers.read_once(FIFO_DATA, count * FRAME_BYTES)
        # An overflow drops bytes, not frames, so it misaligns the axes. It may have occurred since `count_fifo`.
        if self.registers.read(INTERRUPT_STATUS)[0] & OVERFLOW:
            raise FifoCorruptionError("its FIFO overflowed")
        return self._decode_frames(data)

    def set_max_rate(self) -> None:
        self.rate_hz, self._settings = 1000.0, bytes([0]) + self._settings[1:]
        self.registers.write(SAMPLE_DIVIDER, 0)

    def read_latest(self) -> Float64Array:
        self._temperature = None
        return self._decode_frames(self.registers.read(OUTPUT, FRAME_BYTES))

    def power_down(self) -> None:
        self.registers.write(POWER, SLEEP_MODE)

    def _decode_frames(self, data: bytes) -> Float64Array:
        words = np.frombuffer(data, ">i2").reshape(-1, 7)
        # I2C has no checksum, so check plausibility: temperature is continuous, and a stuck bus repeats one byte.
        temperatures = words[:, 3].tolist()
        recent_temperatures = [*temperatures, temperatures[0] if self._temperature is None else self._temperature]
        is_stuck = any(
            data[offset : offset + FRAME_BYTES].count(data[offset]) == FRAME_BYTES
            for offset in range(0, len(data), FRAME_BYTES)
        )
        if is_stuck or max(recent_temperatures) - min(recent_temperatures) > MAX_TEMPERATURE_STEP:
            raise FifoCorruptionError("its data was corrupt")
        self._temperature = temperatures[-1]
        values: Float64Array = words[:, [0, 1, 2, 4, 5, 6]] * SCALES
        return values


def identify(registers: Registers, chip_id: int) -> Chip | None:
    return InvenSense(registers, PARTS[chip_id]) if chip_id in PARTS else None
