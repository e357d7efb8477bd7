"""Each of Browline's parsers as a function of arbitrary bytes, which may raise InputError and nothing else.

`test_parsers.py` runs them on seeded mutations, and `benchmarks.fuzz` runs them under atheris.
"""

import ctypes
import hashlib
import io
import struct
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from browline.datasets.clip import Clip
from browline.datasets.directories import make_clip_key
from browline.datasets.lists import assign_subjects, read_split
from browline.errors import InputError
from browline.logs import LogHints, read_imu_log
from browline.model.archive import load_model
from browline.pipeline.recogniser import Recogniser
from browline.protocols.witmotion import CombinedFrameDecoder, PacketDecoder
from browline.recordings.label_file import format_initial_labels, read_label_file
from browline.samples import ImuBatch
from browline.sensors.i2c import invensense, lsm6ds
from browline.sensors.i2c.bus import Registers
from browline.sensors.i2c.chip import FifoCorruptionError
from browline.sensors.uart.protocol_detection import ProtocolDetector

SAMPLE_MODEL = Path(__file__).parents[1] / "samples" / "model-v1.brow"
EXPLICIT_HINTS = LogHints(rate_hz=25, accel_unit="m/s2", gyro_unit="rad/s", time_unit="s")
ROWS = [[row / 25, 0.1 * row, -0.2, 9.8, 0.01, -0.02, 0.03 * row] for row in range(12)]


def _format_log(header, template):
    return "\n".join([header, *(template.format(*row) for row in ROWS), ""]).encode()


def _make_packet(kind, *words):
    body = struct.pack("<BB4h", 0x55, kind, *words, 0)
    return body + bytes([sum(body) & 0xFF])


TEXT_LOGS = [
    _format_log("t (s),ax (m/s2),ay (m/s2),az (m/s2),gx (rad/s),gy (rad/s),gz (rad/s)", ",".join(["{:.2f}"] * 7)),
    _format_log("sep=;\nTime;Acc X;Acc Y;Acc Z;Gyro X;Gyro Y;Gyro Z", ";".join(["{:.2f}"] * 7)).replace(b".", b","),
    _format_log("MPU6050 Found!", "ax:{1:.2f},ay:{2:.2f},az:{3:.2f}, gx:{4:.2f},gy:{5:.2f},gz:{6:.2f}"),
    _format_log(
        "", "Acceleration X: {1:.2f}, Y: {2:.2f}, Z: {3:.2f} m/s^2\nRotation X: {4:.2f}, Y: 0.00, Z: 0.00 rad/s"
    ),
    _format_log("time\tax\tay\taz", "2024-05-06 10:11:{0:06.3f}\t{1:.2f}\t{2:.2f}\t{3:.2f}"),
    _format_log("", '{{"t": {0}, "accel": [{1}, {2}, {3}], "gyro": {{"x": {4}, "y": {5}, "z": {6}}}}}'),
]
PACKETS = [(_make_packet(0x51, 1, 2, 2048) + _make_packet(0x52, 4, 5, 6)) * 8, (b"\x55\x61" + bytes(range(18))) * 8]


def parse_serial_stream(data, _directory):
    (detector := ProtocolDetector()).feed(data)
    detector.describe_failure(detector.is_garbage)
    sample_count = 0
    for decoder in filter(
        None, [PacketDecoder(), CombinedFrameDecoder(), detector.create_decoder("port", EXPLICIT_HINTS)]
    ):
        with suppress(InputError):
            for sample in filter(None, decoder.feed(data[:37]) + decoder.feed(data[37:])):
                assert len(sample) == 6 and np.isfinite(sample[:3]).all() and not (np.abs(sample) > 400).any()
                sample_count += 1
    return sample_count


class _ScriptedBus:
    """Returns the next bytes of `data` for each read, and then 0xFF, as a bus that is stuck high does."""

    def __init__(self, data):
        self._data = io.BytesIO(data)

    def read_byte_data(self, _address, _register):
        return (self._data.read(1) or b"\xff")[0]

    def write_byte_data(self, _address, _register, _value):
        pass

    def i2c_rdwr(self, _request, response):
        ctypes.memmove(response.buf, self._data.read(response.len).ljust(response.len, b"\xff"), response.len)


CHIPS = [(family, chip_id) for family in (invensense, lsm6ds) for chip_id in family.PARTS]


def _make_bus_responses(family, chip_id):
    """Return the bytes that a working chip sends for one FIFO read: its status registers, its count and its data."""
    if family is invensense:
        return [0, 0, 28, *range(14), *range(14), 0]
    if issubclass(lsm6ds.PARTS[chip_id][0], lsm6ds.TaggedLsm6ds):
        return [2, 0, 1 << 3, *range(6), 2 << 3, *range(6)]
    return [12, 0, 0, 0, *range(24), 0, 0, 0, 0]


def parse_fifo(data, _directory):
    family, chip_id = CHIPS[sum(data[:1]) % len(CHIPS)]
    chip = family.identify(Registers(_ScriptedBus(data[1:]), 0x68), chip_id)
    chip.restart_fifo()
    sample_count = 0
    for _ in range(3):
        try:
            values = chip.read_fifo(count) if (count := chip.count_fifo()) else chip.read_latest()
        except FifoCorruptionError:
            chip.restart_fifo()
        else:
            assert values.shape[1:] == (6,) and (np.abs(values) < 100).all()
            sample_count += len(values)
    return sample_count


def parse_imu_log(data, directory):
    """The length's parity selects the hints, so that a fuzzer reaches the code for both."""
    (path := directory / "log.csv").write_bytes(data)
    samples = read_imu_log(path, EXPLICIT_HINTS if len(data) % 2 else LogHints()).samples
    assert len(samples) and (np.diff(samples.t_ns) > 0).all() and np.isfinite(samples.values[:, :3]).all()
    return len(samples)


def parse_label_file(data, directory):
    (path := directory / "labels.txt").write_bytes(data)
    spans = read_label_file(path).spans
    times = [time for span in spans for time in span[:2]]
    assert times == sorted(times)
    return len(spans)


CLIPS = {make_clip_key("1_tea", name): Clip(name, "tea", imu=Path("1_tea", f"{name}.csv")) for name in ("a", "b c")}


def parse_split_file(data, directory):
    (path := directory / "train.txt").write_bytes(data)
    clips = read_split(path, CLIPS)
    assert {clip.name for clip in clips} <= {"a", "b c"}
    return len(clips)


def parse_subject_file(data, directory):
    (path := directory / "subjects.csv").write_bytes(data)
    clips = assign_subjects(CLIPS, path)
    assert clips.keys() == CLIPS.keys()
    return sum(bool(clip.subject) for clip in clips.values())


@cache
def _read_model_members():
    with zipfile.ZipFile(SAMPLE_MODEL) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def parse_manifest(data, directory):
    """The checksum is recomputed, so that a mutation reaches the parser. A model that loads must also run."""
    members = _read_model_members() | {"manifest.json": data, "manifest.sha256": hashlib.sha256(data).hexdigest()}
    with zipfile.ZipFile(path := directory / "model.brow", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    decisions = list(Recogniser(load_model(path), ["imu"]).recognise([ImuBatch.from_values(np.ones((75, 6)))]))
    assert all(0 < decision.confidence <= 1 for decision in decisions)
    return len(decisions)


class FuzzTarget(NamedTuple):
    parse: Callable[[bytes, Path], int]
    """Takes the data and a temporary directory, and returns the number of parsed records."""
    seeds: list[bytes]

    def run(self, data, directory):
        with suppress(InputError):
            self.parse(data, directory)


LABEL_FILES = [format_initial_labels("tea", "s1").encode(), b"Start;End;Activity\n0;1,5;a\n0:02;end;b\n"]
# A blank line makes the length odd, which selects the hints that most of the logs need.
IMU_LOGS = [text + b"\n" * (1 - len(text) % 2) for text in TEXT_LOGS] + [data + b"\x55" for data in PACKETS]
FUZZ_TARGETS = {
    "serial": FuzzTarget(parse_serial_stream, PACKETS + TEXT_LOGS),
    "fifo": FuzzTarget(parse_fifo, [bytes([index, *_make_bus_responses(*chip)]) for index, chip in enumerate(CHIPS)]),
    "imu-log": FuzzTarget(parse_imu_log, IMU_LOGS),
    "label-file": FuzzTarget(parse_label_file, LABEL_FILES),
    "split-file": FuzzTarget(parse_split_file, [b"data/1_tea/a 450 450 0\n1_tea/b c.mp4\n"]),
    "subject-file": FuzzTarget(parse_subject_file, [b"clip,subject\na,p1\nb c,p2\n"]),
    "manifest": FuzzTarget(parse_manifest, [_read_model_members()["manifest.json"]]),
}
