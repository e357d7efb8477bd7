"""The serial decoders reject corrupt data, and their output is independent of read boundaries."""

import struct
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from browline.protocols.witmotion import CombinedFrameDecoder, PacketDecoder, convert_counts_to_si
from browline.samples import GRAVITY_M_S2
from browline.sensors.uart.text_lines import MAX_LINE_BYTES, TextDecoder
from tests.support.sensor_fixtures import SI_HINTS

COUNTS = np.random.default_rng(0).integers(-20000, 20000, (60, 6), dtype=np.int16)
COUNTS[::3, 1] = 0x5155  # a packet header inside the payload
VALUES = convert_counts_to_si(COUNTS).round(2)


def make_packet(packet_type, *words):
    body = struct.pack("<BB4h", 0x55, packet_type, *words, 0)
    return body + bytes([sum(body) & 0xFF])


def make_text_protocol(template):
    records = [f"{template.format(*row)}\r\n".encode() for row in VALUES]
    first_lines = [record.decode().strip() for record in records[:10]]
    return records, lambda: TextDecoder.from_lines("the port", SI_HINTS, first_lines)


PROTOCOLS = {
    "packets": ([make_packet(0x51, *row[:3]) + make_packet(0x52, *row[3:]) for row in COUNTS], PacketDecoder),
    "packets with angles": (
        [make_packet(0x51, *row[:3]) + make_packet(0x52, *row[3:]) + make_packet(0x53, *row[:3]) for row in COUNTS],
        PacketDecoder,
    ),
    "labelled lines": make_text_protocol("ax:{:.2f},ay:{:.2f},az:{:.2f}, gx:{:.2f},gy:{:.2f},gz:{:.2f}"),
    "tagged lines": make_text_protocol("a/g:\t{:.2f}\t{:.2f}\t{:.2f}\t{:.2f}\t{:.2f}\t{:.2f}"),
}
parametrize_protocols = pytest.mark.parametrize(("records", "create_decoder"), PROTOCOLS.values(), ids=PROTOCOLS)


def find_sample_indices(samples):
    """Return each sample's row index in VALUES, or None for a corruption marker. Fail if a sample matches no row."""
    indices = []
    for sample in samples:
        matches = [None] if sample is None else np.flatnonzero(np.abs(VALUES - sample).max(axis=1) < 0.006)
        assert len(matches) == 1, f"{sample} was never sent"
        indices.append(matches[0])
    return indices


def assert_samples_were_sent(samples):
    indices = find_sample_indices(samples)
    assert all(
        previous is None or current is None or current == previous + 1 for previous, current in pairwise(indices)
    ), "a loss is not marked"
    assert indices[-1] >= len(VALUES) - 2, "the decoder did not resynchronise"


def test_manufacturer_example_is_decoded():
    example = bytes.fromhex("55 51 00 00 00 00 00 08 C4 09 7B 55 52 00 04 00 FC 00 00 00 00 A7")
    (sample,) = PacketDecoder().feed(example * 2)
    assert sample == pytest.approx([0, 0, GRAVITY_M_S2, np.radians(62.5), np.radians(-62.5), 0])


@parametrize_protocols
@given(split_offsets=st.lists(st.integers(0, 3000), max_size=40))
def test_output_is_independent_of_read_boundaries(records, create_decoder, split_offsets):
    stream, decoder = b"".join(records), create_decoder()
    samples = [
        sample
        for start, end in pairwise([0, *sorted(split_offsets), None])
        for sample in decoder.feed(stream[start:end])
    ]
    assert samples == create_decoder().feed(stream)
    assert len(samples) >= len(VALUES) - 2
    assert_samples_were_sent(samples)


@parametrize_protocols
def test_a_record_truncated_at_any_byte_is_never_a_sample(records, create_decoder):
    for index in range(20, 22):
        for prefix_length in range(1, len(records[index]) - 2):
            prefix, suffix = records[index][:prefix_length], records[index][prefix_length:]
            # A suffix that is exactly the angle packet is a valid stream. The clock fit detects that loss instead.
            for fragment in (prefix, prefix + b"\n", *([] if suffix.startswith(b"\x55\x53") else [suffix])):
                assert_samples_were_sent(
                    create_decoder().feed(b"".join([*records[:index], fragment, *records[index + 1 :]]))
                )


@parametrize_protocols
@given(offset=st.integers(800, 1000), length=st.integers(12, 100), seed=st.integers(0, 2**32))
def test_a_burst_of_noise_is_never_a_sample(records, create_decoder, offset, length, seed):
    stream = bytearray(b"".join(records))
    stream[offset : offset + length] = np.random.default_rng(seed).bytes(length)
    assert_samples_were_sent(create_decoder().feed(bytes(stream)))


@given(offset=st.integers(0, 1200), xor_mask=st.integers(1, 255))
def test_one_corrupt_byte_in_a_packet_is_never_a_sample(offset, xor_mask):
    stream = bytearray(b"".join(PROTOCOLS["packets"][0]))
    stream[offset] ^= xor_mask
    assert_samples_were_sent(PacketDecoder().feed(bytes(stream)))


@pytest.mark.parametrize(
    "create_decoder", [*(create_decoder for _, create_decoder in PROTOCOLS.values()), CombinedFrameDecoder]
)
def test_a_megabyte_of_noise_yields_no_sample(create_decoder):
    assert not any(create_decoder().feed(np.random.default_rng(1).bytes(1_000_000)))


@pytest.mark.parametrize("value", ["nan", "inf", "ovf", "-", "98765.43"])
def test_line_with_invalid_value_is_marked_as_corrupt(value):
    records, create_decoder = PROTOCOLS["labelled lines"]
    invalid_line = f"ax:{value},ay:0.00,az:9.81, gx:0.00,gy:0.00,gz:0.00\r\n".encode()
    assert_samples_were_sent(create_decoder().feed(b"".join([*records[:30], invalid_line, *records[31:]])))


def test_unterminated_line_uses_bounded_memory():
    records, create_decoder = PROTOCOLS["labelled lines"]
    decoder = create_decoder()
    samples = decoder.feed(b"".join(records[:30]))
    for _ in range(100):
        samples += decoder.feed(b"1" * 10_000)
        assert len(decoder._buffer) <= MAX_LINE_BYTES + 1
    assert_samples_were_sent(samples + decoder.feed(b"".join(records[30:])))
