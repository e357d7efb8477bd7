"""Decodes WitMotion packets: 0x55, a type byte, four little-endian int16 values, and an 8-bit additive checksum."""

import math
import struct
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from browline.samples import GRAVITY_M_S2, Float64Array

HEADER = 0x55
PACKET_BYTES = 11
ACCEL, GYRO = 0x51, 0x52
TYPES = frozenset([*range(0x50, 0x5B), 0x5F])
COMBINED = 0x61  # Bluetooth models and SD cards: accel, gyro and angles in one frame, without a checksum
COMBINED_REPLY = 0x71

ACCEL_M_S2_PER_COUNT = 16 * GRAVITY_M_S2 / 32768
GYRO_RAD_S_PER_COUNT = math.radians(2000) / 32768

_AXES = struct.Struct("<3h")

Sample: TypeAlias = tuple[float, ...]


def convert_counts_to_si(counts: NDArray[np.int16]) -> Float64Array:
    """Convert [..., 6] accelerometer and gyro counts to m/s² and rad/s."""
    values: Float64Array = counts * np.repeat([ACCEL_M_S2_PER_COUNT, GYRO_RAD_S_PER_COUNT], 3)
    return values


def _unpack_axes(packet: bytes, offset: int, scale: float) -> Sample:
    x, y, z = _AXES.unpack_from(packet, offset)
    return x * scale, y * scale, z * scale


class PacketDecoder:
    """Decodes a byte stream, split at arbitrary offsets, into samples.

    An 8-bit checksum accepts 1 in 256 corrupt packets. A sample is therefore emitted only if its accelerometer packet,
    its gyro packet and the following packet are all valid and contiguous.
    """

    name = "WitMotion"
    packet_bytes = PACKET_BYTES
    sample_bytes = 2 * PACKET_BYTES

    def __init__(self) -> None:
        self.pending_sample: Sample | None = None
        """The sample that awaits confirmation by the next packet. At the end of a file, it is the last sample."""
        self.longest_run = 0
        """The maximum number of consecutive valid packets, used for protocol detection."""
        self._run_length = 0
        self._buffer = b""
        self._accel: Sample | None = None

    def feed(self, data: bytes) -> list[Sample | None]:
        """Return samples laid out as in `ImuBatch.values`, with None at each point of corruption or loss."""
        stream = self._buffer + data
        samples: list[Sample | None] = []
        offset = 0
        while len(stream) - offset >= self.packet_bytes:
            packet = stream[offset : offset + self.packet_bytes]
            if packet[0] == HEADER and self._is_valid(packet):
                if self.pending_sample:
                    samples.append(self.pending_sample)
                self.pending_sample = None
                if not self._decode_packet(packet):
                    samples.append(None)
                self._run_length += 1
                self.longest_run = max(self.longest_run, self._run_length)
                offset += self.packet_bytes
                continue
            if self._run_length:
                samples.append(None)
            self._run_length, self._accel, self.pending_sample = 0, None, None
            offset = stream.find(HEADER, offset + 1)
            if offset < 0:
                offset = len(stream)
        self._buffer = stream[offset:]
        return samples

    def _is_valid(self, packet: bytes) -> bool:
        return packet[1] in TYPES and sum(packet[:-1]) & 0xFF == packet[-1]

    def _decode_packet(self, packet: bytes) -> bool:
        """Return False if an accelerometer or gyro packet is missing from its pair."""
        accel, self._accel = self._accel, None
        if packet[1] == ACCEL:
            self._accel = _unpack_axes(packet, 2, ACCEL_M_S2_PER_COUNT)
        if packet[1] != GYRO:
            return accel is None
        if accel:
            self.pending_sample = accel + _unpack_axes(packet, 2, GYRO_RAD_S_PER_COUNT)
        return bool(accel) or not self._run_length


class CombinedFrameDecoder(PacketDecoder):
    """Decodes the Bluetooth models' frames, sent over USB. They have no checksum, so adjacent headers validate them."""

    name = "WitMotion (frames without a checksum)"
    packet_bytes = sample_bytes = 20

    def _is_valid(self, packet: bytes) -> bool:
        return packet[1] in (COMBINED, COMBINED_REPLY)

    def _decode_packet(self, packet: bytes) -> bool:
        if packet[1] == COMBINED and self._run_length:
            self.pending_sample = _unpack_axes(packet, 2, ACCEL_M_S2_PER_COUNT) + _unpack_axes(
                packet, 8, GYRO_RAD_S_PER_COUNT
            )
        return True
