"""Emulates the WitMotion WT901 family, which sends 11-byte packets and receives 5-byte commands."""

from typing import Unpack

import numpy as np

from browline.emulators.playback import SampleTimer, pack_int16_rows, split_rows
from browline.emulators.uart import SerialDevice, SerialOptions
from browline.samples import GRAVITY_M_S2, Float64Array, ImuBatch

SAVE, CONTENT, RATE, BAUD, BANDWIDTH, KEY = 0x00, 0x02, 0x03, 0x04, 0x1F, 0x69
UNLOCK = 0xB588
RATES_HZ = {3: 1, 4: 2, 5: 5, 6: 10, 7: 20, 8: 50, 9: 100, 0x0B: 200}
BAUD_RATES = {1: 4800, 2: 9600, 3: 19200, 4: 38400, 5: 57600, 6: 115200, 7: 230400}
BANDWIDTHS_HZ = {0: 256, 1: 188, 2: 98, 3: 42, 4: 20, 5: 10, 6: 5}
VALID_VALUES = {CONTENT: range(1 << 11), RATE: RATES_HZ, BAUD: BAUD_RATES, BANDWIDTH: BANDWIDTHS_HZ}
FIRST_TYPE = 0x50  # bit n of CONTENT enables the packets of type 0x50 + n
TEMPERATURE_COUNTS = 3000
# The payload of packet types that are not emulated. It contains the header byte 0x55, as real data may.
FILLER = (0x5155, 0x5255, 0x0055, 0x5555)


class Wt901(SerialDevice):
    """The defaults are the factory settings: 9600 baud, 10 Hz, and four packets per cycle.

    `takes_commands=False` emulates a JY61. With `rate_needs_restart`, a new rate applies after a save and a restart.
    `ble_frames` sends the Bluetooth models' 20-byte frames, which have no checksum.
    A command that follows the unlock command by less than `unlock_delay_ms` is ignored.
    """

    def __init__(
        self,
        log: ImuBatch | None = None,
        *,
        baud: int = 9600,
        rate_hz: int = 10,
        content: int = 0x1E,
        takes_commands: bool = True,
        rate_needs_restart: bool = False,
        ble_frames: bool = False,
        unlock_delay_ms: int = 20,
        **options: Unpack[SerialOptions],
    ) -> None:
        super().__init__(log, **options)
        self.saved = {
            CONTENT: content,
            RATE: _find_register_code(RATES_HZ, rate_hz),
            BAUD: _find_register_code(BAUD_RATES, baud),
            BANDWIDTH: 4,
        }
        """The settings that persist across a power cycle, keyed by register."""
        self.baud, self.rate_hz = baud, rate_hz
        self._takes_commands, self._rate_needs_restart = takes_commands, rate_needs_restart
        self._ble_frames, self._unlock_delay_ns = ble_frames, unlock_delay_ms * 1_000_000

    def _restart(self, t_ns: int) -> None:
        super()._restart(t_ns)
        self.settings = dict(self.saved)
        self.baud = BAUD_RATES[self.settings[BAUD]]
        self._command_buffer = b""
        self._unlocked_ns: int | None = None
        self._restart_timer(t_ns)

    def _restart_timer(self, t_ns: int) -> None:
        self.rate_hz = RATES_HZ[self.settings[RATE]]
        period_ns = self._get_period_ns(self.rate_hz)
        self._timer = SampleTimer(t_ns + period_ns, period_ns, self._generate_records)

    def _on_data_received(self, data: bytes, t_ns: int) -> None:
        self._command_buffer += data * self._takes_commands
        while len(self._command_buffer) >= 5:
            if self._command_buffer.startswith(b"\xff\xaa"):
                self._execute_command(
                    self._command_buffer[2], int.from_bytes(self._command_buffer[3:5], "little"), t_ns
                )
                self._command_buffer = self._command_buffer[5:]
            else:
                self._command_buffer = self._command_buffer[1:]

    def _execute_command(self, register: int, value: int, t_ns: int) -> None:
        unlocked_ns, self._unlocked_ns = self._unlocked_ns, t_ns if (register, value) == (KEY, UNLOCK) else None
        # In real time, a loaded machine may deliver both commands at once, so only virtual time enforces the delay.
        if unlocked_ns is None or (self._lockstep and t_ns - unlocked_ns < self._unlock_delay_ns):
            return
        if (register, value) == (SAVE, 0):
            self.saved = dict(self.settings)
        elif value in VALID_VALUES.get(register, ()):
            self.settings[register] = value
            self.baud = BAUD_RATES[self.settings[BAUD]]
            if register == RATE and not self._rate_needs_restart:
                self._restart_timer(t_ns)
            elif self._timer:
                self._timer.clear_cache()

    def _generate_records(self, t_ns: Float64Array) -> list[bytes]:
        motion = self._sample_motion(t_ns, BANDWIDTHS_HZ[self.settings[BANDWIDTH]])
        counts = np.tile(np.array(FILLER, np.float64), (len(t_ns), 11, 1))
        counts[:, 1, :3], counts[:, 1, 3] = motion[:, :3] / GRAVITY_M_S2 * 32768 / 16, TEMPERATURE_COUNTS
        counts[:, 2, :3], counts[:, 2, 3] = np.degrees(motion[:, 3:]) * 32768 / 2000, 0
        if self._ble_frames:
            return [b"\x55\x61" + frame for frame in pack_int16_rows(counts[:, 1:4, :3].reshape(-1, 9), "<i2")]
        packet_types = [packet_type for packet_type in range(11) if self.settings[CONTENT] >> packet_type & 1]
        if not packet_types:
            return [b""] * len(t_ns)
        packets = np.full((len(t_ns), len(packet_types), 11), 0x55, np.uint8)
        packets[..., 1] = [FIRST_TYPE + packet_type for packet_type in packet_types]
        words = b"".join(pack_int16_rows(counts[:, packet_types].reshape(1, -1), "<i2"))
        packets[..., 2:10] = np.frombuffer(words, np.uint8).reshape(len(t_ns), -1, 8)
        packets[..., 10] = packets[..., :10].sum(axis=-1, dtype=np.uint8)
        return split_rows(packets.reshape(len(t_ns), -1))


def _find_register_code(table: dict[int, int], setting: int) -> int:
    if setting not in table.values():
        raise ValueError(f"A WT901 does not support the value {setting}. Choose from {sorted(table.values())}.")
    return next(code for code, value in table.items() if value == setting)
