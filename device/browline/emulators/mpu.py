"""Register-level emulation of InvenSense's MPU-6050 family and its clones."""

import math
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np

from browline.emulators.i2c import POWER_ON_NS, Chip
from browline.emulators.playback import ImuOptions, SampleTimer, pack_int16_rows
from browline.samples import GRAVITY_M_S2, Float64Array, ImuBatch

DIVIDER, CONFIG, GYRO_CONFIG, ACCEL_CONFIG, ACCEL_CONFIG_2 = 0x19, 0x1A, 0x1B, 0x1C, 0x1D
FIFO_ENABLE, INT_ENABLE, INT_STATUS, DATA = 0x23, 0x38, 0x3A, 0x3B
USER_CONTROL, POWER, STANDBY, FIFO_COUNT, FIFO_DATA, WHO_AM_I = 0x6A, 0x6B, 0x6C, 0x72, 0x74, 0x75
READ_ONLY = {*range(INT_STATUS, DATA + 14), FIFO_COUNT, FIFO_COUNT + 1, FIFO_DATA, WHO_AM_I}
RESET, SLEEP, FIFO_ON, FIFO_RESET, STOP_WHEN_FULL, OVERFLOW, DATA_READY = 0x80, 0x40, 0x40, 0x04, 0x40, 0x10, 0x01

COUNTS_PER_G = (16384, 8192, 4096, 2048)
COUNTS_PER_DEG_S = (131, 65.5, 32.8, 16.4)
BANDWIDTH_HZ = {3: 42, 4: 20, 5: 10, 6: 5}
# Group delays as (accelerometer, gyro), keyed by low-pass filter code.
DELAY_MS_6050 = {3: (4.9, 4.8), 4: (8.5, 8.3), 5: (13.8, 13.4), 6: (19.0, 18.6)}
DELAY_MS_9250 = {3: (11.8, 5.9), 4: (19.8, 9.9), 5: (35.7, 17.85), 6: (66.96, 33.48)}
# The bit of FIFO_ENABLE that queues each of a sample's 14 bytes. The ICM-20602 always adds the temperature.
FIFO_ENABLE_MASKS = [0x08] * 6 + [0x80] * 2 + [0x40] * 2 + [0x20] * 2 + [0x10] * 2
FIFO_ENABLE_MASKS_20602 = [0x08] * 6 + [0x18] * 2 + [0x10] * 6
TEMPERATURE_C = 30


@dataclass(frozen=True)
class MpuPart:
    chip_id: int
    fifo_bytes: int = 512
    power_after_reset: int = 0x01
    start_up_ms: tuple[int, int] = (30, 70)
    """The start-up times of the accelerometer and the gyro."""
    counts_per_degree: float = 333.87
    degrees_at_zero: float = 21
    gyro_range_shift: int = 3


_6050 = MpuPart(0x68, 1024, 0x40, (20, 60), 340, 36.53)
_20602 = MpuPart(0x12, 1008, 0x41, (20, 100), 326.8, 25)
MPU_PARTS = {
    "mpu6050": _6050,
    "mpu6500": MpuPart(0x70, power_after_reset=0x41),
    "mpu9250": MpuPart(0x71),
    "mpu9255": MpuPart(0x73),
    "icm20602": _20602,
    "icm20689": replace(_20602, chip_id=0x98, fifo_bytes=512),
    "icm20690": replace(_20602, chip_id=0x20, fifo_bytes=512, gyro_range_shift=2),
    # Clones have no data sheets, so these two are assumptions. clone75 has no working FIFO.
    "clone72": MpuPart(0x72, power_after_reset=0x40),
    "clone75": MpuPart(0x75, fifo_bytes=0),
}


class Mpu(Chip):
    """`part` is a key of MPU_PARTS or a custom MpuPart."""

    def __init__(
        self,
        log: ImuBatch | None = None,
        part: str | MpuPart = "mpu6050",
        *,
        address: int = 0x68,
        **options: Unpack[ImuOptions],
    ) -> None:
        super().__init__(log, address, **options)
        self.part = MPU_PARTS[part] if isinstance(part, str) else part
        self._is_6050, self._is_20602 = self.part.chip_id == _6050.chip_id, self.part.chip_id == _20602.chip_id
        self._reset()

    def _reset(self) -> None:
        super()._reset()
        self.registers[WHO_AM_I] = self.part.chip_id
        self.registers[POWER] = self.part.power_after_reset
        self.registers[CONFIG] = 0x80 if self._is_20602 else 0
        self._resetting_until_ns = self._wake_ns = self.clock.now_ns()
        self._last_byte = b"\0"
        self._restart_timer()

    def _write(self, register: int, value: int) -> None:
        if register in READ_ONLY or self.clock.now_ns() < self._resetting_until_ns:
            return
        previous_value = self.registers[register]
        self.registers[register] = value
        if register == POWER and value & RESET:
            self._reset()
            self._resetting_until_ns += POWER_ON_NS
        elif register == USER_CONTROL:
            self.registers[register] &= ~0x07
            if value & FIFO_RESET and not (self._is_6050 and (previous_value | value) & FIFO_ON):
                self._fifo.clear()
        elif value != previous_value:
            if register == POWER and previous_value & SLEEP:
                self._wake_ns = self.clock.now_ns()
            if register in (POWER, DIVIDER, CONFIG):
                self._restart_timer()
            elif self._timer:
                self._timer.clear_cache()

    def _restart_timer(self) -> None:
        rate_hz = 1000 / (1 + self.registers[DIVIDER])
        if self.registers[CONFIG] & 7 in (0, 7):
            rate_hz = 8 * rate_hz if self._is_6050 else 8000
        period_ns = self._get_period_ns(rate_hz)
        is_asleep = self.registers[POWER] & SLEEP
        self._timer = (
            None if is_asleep else SampleTimer(self.clock.now_ns() + period_ns, period_ns, self._generate_records)
        )

    def _generate_records(self, t_ns: Float64Array) -> list[bytes]:
        part, registers = self.part, self.registers
        filter_codes = (registers[CONFIG if self._is_6050 else ACCEL_CONFIG_2] & 7, registers[CONFIG] & 7)
        scales = (
            COUNTS_PER_G[registers[ACCEL_CONFIG] >> 3 & 3] / GRAVITY_M_S2,
            math.degrees(COUNTS_PER_DEG_S[registers[GYRO_CONFIG] >> part.gyro_range_shift & 3]),
        )
        counts = np.full((len(t_ns), 7), (TEMPERATURE_C - part.degrees_at_zero) * part.counts_per_degree)
        for sensor_index, code in enumerate(filter_codes):
            delay_ms = (DELAY_MS_6050 if self._is_6050 else DELAY_MS_9250).get(code, (0, 0))[sensor_index]
            motion = self._sample_motion(t_ns - delay_ms * 1e6, BANDWIDTH_HZ.get(code, math.inf))[
                :, 3 * sensor_index : 3 * sensor_index + 3
            ]
            has_started = t_ns >= self._wake_ns + part.start_up_ms[sensor_index] * 1e6
            axes_enabled = [not registers[STANDBY] >> (5 - 3 * sensor_index - axis) & 1 for axis in range(3)]
            counts[:, 4 * sensor_index : 4 * sensor_index + 3] = (
                motion * scales[sensor_index] * has_started[:, None] * axes_enabled
            )
        return pack_int16_rows(counts, ">i2")

    def _update_output_registers(self) -> None:
        self.registers[DATA : DATA + 14] = self._latest_sample
        self.registers[INT_STATUS] |= DATA_READY

    def _enqueue_samples(self, samples: list[bytes]) -> None:
        if not (self.registers[USER_CONTROL] & FIFO_ON and self.part.fifo_bytes):
            return
        enabled = self.registers[FIFO_ENABLE]
        queued = [bool(enabled & bit) for bit in (FIFO_ENABLE_MASKS_20602 if self._is_20602 else FIFO_ENABLE_MASKS)]
        data = b"".join(samples)
        self._fifo += data if all(queued) else np.frombuffer(data, np.uint8).reshape(-1, 14)[:, queued].tobytes()
        if (excess := len(self._fifo) - self.part.fifo_bytes) > 0:
            stops_when_full = self.registers[CONFIG] & STOP_WHEN_FULL and not self._is_6050
            del self._fifo[slice(-excess, None) if stops_when_full else slice(excess)]
            self.registers[INT_STATUS] |= self.registers[INT_ENABLE] & OVERFLOW

    def _read(self, length: int) -> bytes:
        response = bytearray()
        while len(response) < length and self._pointer != FIFO_DATA:
            if self._pointer == FIFO_COUNT:
                self.registers[FIFO_COUNT : FIFO_COUNT + 2] = len(self._fifo).to_bytes(2, "big")
            is_resetting = self._pointer == POWER and self.clock.now_ns() < self._resetting_until_ns
            response.append(self.registers[self._pointer] | RESET * is_resetting)
            if self._pointer == INT_STATUS:
                self.registers[INT_STATUS] = 0
            self._increment_pointer()
        if fifo_data := self._pop_fifo(length - len(response)):
            self._last_byte = fifo_data[-1:]
        return bytes(response + fifo_data).ljust(length, b"\xff" if self.part.chip_id == 0x98 else self._last_byte)
