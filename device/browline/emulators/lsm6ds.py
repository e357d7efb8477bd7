"""Register-level emulation of ST's LSM6DS family. Both sensors are sampled at the higher of their two rates."""

import math
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from browline.emulators.i2c import Chip
from browline.emulators.playback import ImuOptions, SampleTimer, pack_int16_rows
from browline.samples import GRAVITY_M_S2, Float64Array, ImuBatch

DECIMATION, BATCH_RATES, FIFO_MODE, WHO_AM_I, ACCEL_CONTROL, GYRO_CONTROL = 0x08, 0x09, 0x0A, 0x0F, 0x10, 0x11
CONTROL, STATUS, DATA, FIFO_COUNT, FIFO_STATUS, FIFO_PATTERN = 0x12, 0x1E, 0x20, 0x3A, 0x3B, 0x3C
UNTAGGED_FIFO, CLOCK_ERROR, TAGGED_FIFO = 0x3E, 0x63, 0x78
READ_ONLY = {WHO_AM_I, *range(STATUS, UNTAGGED_FIFO + 2), CLOCK_ERROR, *range(TAGGED_FIFO, TAGGED_FIFO + 7)}
RELOAD, AUTO_INCREMENT, RESET, OVERRUN, STOP_WHEN_FULL = 0x80, 0x04, 0x01, 0x40, 1
GYRO_TAG, ACCEL_TAG = 1, 2
RESET_NS, RELOAD_NS = 50_000, 15_000_000
INVALID_SAMPLE = b"\xff\x7f" * 7

RATES_HZ = (0, 12.5, 26, 52, 104, 208, 416, 833, 1666)
MDEG_S_PER_COUNT = (8.75, 17.5, 35, 70)
TEMPERATURE_C = 30


@dataclass(frozen=True)
class LsmPart:
    chip_id: int
    fifo_entries: int
    """The capacity in 16-bit words, or in 7-byte entries if `tagged`."""
    count_bits: int
    tagged: bool = False
    counts_per_degree: int = 256
    anti_aliased: bool = True
    mg_per_count: tuple[float, ...] = (0.061, 0.488, 0.122, 0.244)
    """The accelerometer's sensitivity, indexed by range code."""


_DSO = LsmPart(0x6C, 512, 10, tagged=True)
LSM_PARTS = {
    "lsm6ds3": LsmPart(0x69, 4096, 12, counts_per_degree=16, anti_aliased=False),
    "lsm6ds3tr-c": LsmPart(0x6A, 2048, 11),
    "lsm6dso": _DSO,
    "lsm6dsox": _DSO,
    "lsm6dso32": LsmPart(0x6C, 512, 10, tagged=True, mg_per_count=(0.122, 0.976, 0.244, 0.488)),
    "lsm6dsr": LsmPart(0x6B, 512, 10, tagged=True),
}


class Lsm6ds(Chip):
    """`part` is a key of LSM_PARTS or a custom LsmPart.

    An untagged FIFO's first sample after a mode change is invalid: the data sheets say to discard it.
    With `starts_mid_slot`, a tagged FIFO starts between the two entries of a time slot.
    """

    def __init__(
        self,
        log: ImuBatch | None = None,
        part: str | LsmPart = "lsm6dsox",
        *,
        address: int = 0x6A,
        starts_mid_slot: bool = False,
        **options: Unpack[ImuOptions],
    ) -> None:
        super().__init__(log, address, **options)
        self.part = LSM_PARTS[part] if isinstance(part, str) else part
        self._fifo_register, self._entry_bytes = (TAGGED_FIFO, 7) if self.part.tagged else (UNTAGGED_FIFO, 2)
        self._starts_mid_slot = starts_mid_slot
        self._reset()

    def _reset(self) -> None:
        super()._reset()
        self.registers[WHO_AM_I] = self.part.chip_id
        self.registers[CONTROL] = AUTO_INCREMENT
        if self.part.tagged:
            self.registers[CLOCK_ERROR] = round(self._drift / 0.0015) % 256
        self._busy_until_ns = self.clock.now_ns()
        self._rate_code = self._sample_count = self._removed_entry_count = 0
        self._overrun = self._fifo_started = False

    def _advance_to_now(self) -> None:
        if self.clock.now_ns() >= self._busy_until_ns:
            self.registers[CONTROL] &= ~(RESET | RELOAD)
        super()._advance_to_now()

    def _write(self, register: int, value: int) -> None:
        if register in READ_ONLY or self.clock.now_ns() < self._busy_until_ns:
            return
        self.registers[register] = value
        if register == CONTROL and value & (RESET | RELOAD):
            if value & RESET:
                self._reset()
            self.registers[CONTROL] |= value & (RESET | RELOAD)  # drivers poll these bits until they clear
            self._busy_until_ns = self.clock.now_ns() + (RELOAD_NS if value & RELOAD else RESET_NS)
        elif register == FIFO_MODE and not value & 7:
            self._fifo.clear()
            self._removed_entry_count, self._overrun, self._fifo_started = 0, False, False
        elif register in (ACCEL_CONTROL, GYRO_CONTROL):
            self._restart_timer()

    def _restart_timer(self) -> None:
        code = min(max(self.registers[ACCEL_CONTROL], self.registers[GYRO_CONTROL]) >> 4, len(RATES_HZ) - 1)
        if not code:
            self._timer = None
        elif self._timer and code == self._rate_code:
            self._timer.clear_cache()
        else:
            period_ns = self._get_period_ns(RATES_HZ[code])
            self._timer = SampleTimer(self.clock.now_ns() + period_ns, period_ns, self._generate_records)
        self._rate_code = code

    def _generate_records(self, t_ns: Float64Array) -> list[bytes]:
        accel, gyro = self.registers[ACCEL_CONTROL], self.registers[GYRO_CONTROL]
        motion = self._sample_motion(t_ns, RATES_HZ[self._rate_code] / 2 if self.part.anti_aliased else math.inf)
        counts = np.full((len(t_ns), 7), (TEMPERATURE_C - 25.0) * self.part.counts_per_degree)
        counts[:, 1:4] = np.degrees(motion[:, 3:]) * 1000 / MDEG_S_PER_COUNT[gyro >> 2 & 3] * bool(gyro >> 4)
        counts[:, 4:] = motion[:, :3] / GRAVITY_M_S2 * 1000 / self.part.mg_per_count[accel >> 2 & 3] * bool(accel >> 4)
        return pack_int16_rows(counts, "<i2")

    def _update_output_registers(self) -> None:
        self.registers[DATA : DATA + 14] = self._latest_sample
        self.registers[STATUS] = bool(self.registers[ACCEL_CONTROL] >> 4) | bool(self.registers[GYRO_CONTROL] >> 4) << 1

    def _get_batch_rate_codes(self) -> tuple[int, int]:
        """Return the FIFO batch rate codes of the gyro and the accelerometer. 0 means not batched."""
        if self.part.tagged:
            return self.registers[BATCH_RATES] >> 4, self.registers[BATCH_RATES] & 15
        code, decimation = self.registers[FIFO_MODE] >> 3 & 15, self.registers[DECIMATION]
        return code * bool(decimation & 0x38), code * bool(decimation & 0x07)

    def _enqueue_samples(self, samples: list[bytes]) -> None:
        mode = self.registers[FIFO_MODE] & 7
        if not mode:
            return
        channels = zip(self._get_batch_rate_codes(), (GYRO_TAG, ACCEL_TAG), (slice(2, 8), slice(8, 14)), strict=True)
        queued = [(2 ** max(self._rate_code - code, 0), tag, byte_range) for code, tag, byte_range in channels if code]
        is_first, self._fifo_started = not self._fifo_started, True
        if is_first and not self.part.tagged:
            samples = [INVALID_SAMPLE, *samples[1:]]
        for sample in samples:
            self._sample_count += 1
            for decimation, tag, byte_range in queued:
                if self._sample_count % decimation == 0:
                    if self.part.tagged:
                        self._fifo.append(tag << 3 | self._sample_count % 4 << 1)
                    self._fifo += sample[byte_range]
        if is_first and self.part.tagged and self._starts_mid_slot:
            self._pop_fifo(self._entry_bytes)
        if (excess := len(self._fifo) - self.part.fifo_entries * self._entry_bytes) > 0:
            if mode == STOP_WHEN_FULL:
                del self._fifo[-excess:]
            else:
                self._pop_fifo(excess)
                self._removed_entry_count += excess // self._entry_bytes
                self._overrun = True

    def _increment_pointer(self) -> None:
        if self.registers[CONTROL] & AUTO_INCREMENT:
            super()._increment_pointer()

    def _read(self, length: int) -> bytes:
        if FIFO_COUNT <= self._pointer < UNTAGGED_FIFO:
            self._update_fifo_status()
        response = bytearray()
        while len(response) < length:
            offset = self._pointer - self._fifo_register
            if not 0 <= offset < self._entry_bytes:
                response.append(self.registers[self._pointer])
                if DATA + 2 <= self._pointer < DATA + 14:
                    self.registers[STATUS] &= ~(2 if self._pointer < DATA + 8 else 1)
                self._increment_pointer()
            elif self.registers[CONTROL] & AUTO_INCREMENT:
                response += self._read_fifo_burst(offset, length - len(response))
            else:
                response += self._fifo[offset : offset + 1] or b"\0"
        return bytes(response)

    def _read_fifo_burst(self, offset: int, length: int) -> bytes:
        """Reading an entry's last byte removes it from the FIFO and wraps the register address to its first byte."""
        data = bytes(self._fifo[offset : offset + length]).ljust(length, b"\0")
        entry_count, remainder = divmod(offset + length, self._entry_bytes)
        if removed := self._pop_fifo(entry_count * self._entry_bytes):
            self._removed_entry_count += len(removed) // self._entry_bytes
            self._overrun = False
        self._pointer = self._fifo_register + remainder
        return data

    def _update_fifo_status(self) -> None:
        # The level of a full untagged FIFO exceeds the counter's range by one, so it wraps to 0.
        count = len(self._fifo) // self._entry_bytes % 2**self.part.count_bits
        self.registers[FIFO_COUNT] = count & 0xFF
        self.registers[FIFO_STATUS] = count >> 8 | OVERRUN * self._overrun
        if not self.part.tagged:
            self.registers[FIFO_PATTERN] = self._removed_entry_count % (
                3 * sum(map(bool, self._get_batch_rate_codes())) or 1
            )
