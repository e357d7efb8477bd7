"""Streams the readings of a complete or truncated recording. Its first reading is at time 0."""

import functools
import logging
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from mcap.records import Channel, Message

from browline.errors import InputError
from browline.readings import merge_readings, validate_imu_rate
from browline.recordings.chunks import ChunkLocation, scan_records, unpack_chunk
from browline.recordings.format import ACCEL, CAMERA, FORMAT_VERSION, GYRO, METADATA, CompressedImage, Vector3
from browline.recordings.label_file import Labels, make_initial_labels, read_labels_beside
from browline.recordings.video import decode_image
from browline.samples import SECOND_NS, Frame, Image, ImuBatch, Reading, SensorName

log = logging.getLogger(__name__)

MAX_DURATION_S = 86_400
_MIN_RATE_CHECK_SAMPLES = 10

Content = TypeVar("Content")


@dataclass(frozen=True)
class Recording:
    path: Path
    metadata: Mapping[str, str]
    is_complete: bool
    """False if the file is truncated, as after a power loss, or is still being written."""
    channels: Mapping[str, int]
    chunks: list[ChunkLocation]
    origin_ns: int

    @property
    def sensors(self) -> frozenset[SensorName]:
        return frozenset(self.get_sensors_between(0, math.inf))

    @property
    def duration_s(self) -> float:
        return (max(chunk.last_ns for chunk in self.chunks) - self.origin_ns) / SECOND_NS

    @property
    def started_at(self) -> datetime | None:
        """The start time as a naive datetime in the wearer's time zone."""
        try:
            return datetime.fromisoformat(self.metadata.get("started", "")).replace(tzinfo=None)
        except ValueError:
            return None

    @property
    def initial_labels(self) -> Labels:
        return make_initial_labels(self.metadata.get("label"), self.metadata.get("subject"))

    def read_labels(self) -> Labels:
        """Return the labels from the label file if it exists, and otherwise from the metadata."""
        return read_labels_beside(self.path, self.metadata.get("subject")) or self.initial_labels

    def get_sensors_between(self, start_s: float, end_s: float) -> tuple[SensorName, ...]:
        topics: dict[SensorName, str] = {"camera": CAMERA, "imu": ACCEL}
        return tuple(sensor for sensor, topic in topics.items() if self._select_chunks(topic, start_s, end_s))

    def count_messages(self, topic: str) -> int:
        return sum(chunk.counts.get(self.channels.get(topic, -1), 0) for chunk in self.chunks)

    def iter_readings(
        self, sensors: Collection[SensorName] = ("camera", "imu"), start_s: float = 0, end_s: float = math.inf
    ) -> Iterator[Reading]:
        """Yield the readings from `start_s` to `end_s`, with times relative to `start_s`."""
        frames = self.iter_frames(start_s, end_s) if "camera" in sensors else ()
        return merge_readings(frames, self.iter_batches(start_s, end_s) if "imu" in sensors else ())

    def iter_frames(self, start_s: float = 0, end_s: float = math.inf) -> Iterator[Frame]:
        for messages in self._iter_messages(CAMERA, start_s, end_s):
            for t_ns, message in messages[CAMERA]:
                yield Frame(t_ns, functools.partial(self._decode_frame, message.data))

    def iter_batches(self, start_s: float = 0, end_s: float = math.inf) -> Iterator[ImuBatch]:
        expected_sequence = None
        for messages in self._iter_messages(ACCEL, start_s, end_s):
            gyro_by_time = {t_ns: self._decode_vector(message) for t_ns, message in messages[GYRO]}
            rows = [
                (*self._decode_vector(message), *gyro_by_time.get(t_ns, [math.nan] * 3))
                for t_ns, message in messages[ACCEL]
            ]
            batch = ImuBatch(np.array([t_ns for t_ns, _ in messages[ACCEL]], np.int64), np.array(rows, np.float32))
            if len(batch) >= _MIN_RATE_CHECK_SAMPLES:
                validate_imu_rate(batch, self.path)
            sequences = [message.sequence for _, message in messages[ACCEL]]
            starts = [0, *(np.flatnonzero(np.diff(sequences) > 1) + 1).tolist()]
            for start, stop in zip(starts, [*starts[1:], len(batch)], strict=True):
                yield ImuBatch(
                    batch.t_ns[start:stop], batch.values[start:stop], sequences[start] > (expected_sequence or math.inf)
                )
                expected_sequence = sequences[stop - 1] + 1

    def read_samples(self, start_s: float = 0, end_s: float = math.inf) -> ImuBatch | None:
        batches = list(self.iter_batches(start_s, end_s))
        return ImuBatch.concatenate(batches) if batches else None

    def to_json(self) -> dict[str, Any]:
        spans, subject = self.read_labels()
        first_batch = next(self.iter_batches(), None)
        return {
            "format_version": int(self.metadata["format_version"]),
            "started": self.metadata.get("started"),
            "duration_s": self.duration_s,
            "whole": self.is_complete,
            "sensors": sorted(self.sensors),
            "sources": {sensor: self.metadata.get(sensor) for sensor in sorted(self.sensors)},
            "frames": self.count_messages(CAMERA),
            "samples": self.count_messages(ACCEL),
            "rate_hz": SECOND_NS / float(np.median(np.diff(first_batch.t_ns)))
            if first_batch and len(first_batch) > 1
            else None,
            "label": spans[0].label if len({span.label for span in spans}) == 1 else None,
            "subject": subject,
            "labels": [
                {"start_s": start_s, "end_s": min(end_s, self.duration_s), "label": label}
                for start_s, end_s, label in spans
            ],
        }

    def _select_chunks(self, topic: str, start_s: float, end_s: float) -> list[ChunkLocation]:
        return [
            chunk
            for chunk in self.chunks
            if chunk.counts.get(self.channels.get(topic, -1))
            and (chunk.last_ns - self.origin_ns) / SECOND_NS >= start_s
            and (chunk.first_ns - self.origin_ns) / SECOND_NS < end_s
        ]

    def _iter_messages(
        self, topic: str, start_s: float, end_s: float
    ) -> Iterator[dict[str, list[tuple[int, Message]]]]:
        """For each chunk with `topic` in the time range, yield its (time, message) pairs by topic."""
        start_ns = self.origin_ns + round(start_s * SECOND_NS)
        duration_ns = math.inf if math.isinf(end_s) else round((end_s - start_s) * SECOND_NS)
        for chunk in self._select_chunks(topic, start_s, end_s):
            if (records := unpack_chunk(self.path, chunk)) is None:
                at_s = (chunk.first_ns - self.origin_ns) / SECOND_NS
                log.warning("%s is damaged at %.1f s, which is read as a gap. Copy it again.", self.path, at_s)
                continue
            timed_messages = [(record.log_time - start_ns, record) for record in records if isinstance(record, Message)]
            messages_by_topic = {
                name: [
                    (t_ns, message)
                    for t_ns, message in timed_messages
                    if message.channel_id == self.channels.get(name) and 0 <= t_ns < duration_ns
                ]
                for name in (CAMERA, ACCEL, GYRO)
            }
            if messages_by_topic[topic]:
                yield messages_by_topic

    def _decode_vector(self, message: Message) -> tuple[float, ...]:
        return msgspec.structs.astuple(self._decode_message(message.data, Vector3))

    def _decode_frame(self, message: bytes) -> Image:
        if (rgb := decode_image(self._decode_message(message, CompressedImage).data)) is None:
            raise InputError(f"{self.path}: one of its frames is damaged. Copy it again.")
        return rgb

    def _decode_message(self, message: bytes, message_type: type[Content]) -> Content:
        try:
            return msgspec.json.decode(message, type=message_type)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(
                f"{self.path}: a message is not a valid {message_type.__name__} ({error}). Copy it again."
            ) from error


def open_recording(path: Path) -> Recording:
    if not path.is_file():
        hint = "Name one .mcap file in this directory" if path.is_dir() else "Check the path"
        raise InputError(f"{path}: there is no such recording. {hint}.")
    file_stat = path.stat()
    return _load_recording(path, (file_stat.st_ino, file_stat.st_size, file_stat.st_mtime_ns))


@functools.lru_cache(maxsize=16)  # a data set opens a recording again for each of its clips
def _load_recording(path: Path, _version: object) -> Recording:
    contents = scan_records(path)
    metadata = contents.metadata.get(METADATA, {})
    version = metadata.get("format_version", "")
    if not (version.isdecimal() and len(version) < 10):
        raise InputError(
            f"{path}: this MCAP file is not Browline's, or is truncated at its start. Use one that `record` made."
        )
    if int(version) > FORMAT_VERSION:
        raise InputError(
            f"{path}: this recording has format {version}, newer than the {FORMAT_VERSION} that this Browline reads. "
            "Upgrade Browline here."
        )
    chunks = contents.chunks
    while chunks and not contents.is_complete and unpack_chunk(path, chunks[-1]) is None:
        chunks.pop()  # the file size was updated before its data reached the disk
    if not (chunks and (records := unpack_chunk(path, chunks[0]))):
        raise InputError(f"{path}: this recording is empty, or damaged at its start. Copy it again, or remove it.")
    channels = {record.topic: record.id for record in records if isinstance(record, Channel)}
    recording = Recording(
        path, metadata, contents.is_complete, channels, chunks, min(chunk.first_ns for chunk in chunks)
    )
    if recording.duration_s > MAX_DURATION_S:
        raise InputError(f"{path}: its times span more than a day, so it is damaged. Copy it again, or remove it.")
    if not contents.is_complete:
        log.info("%s is truncated, for example by a power loss. Its first %.1f s are read.", path, recording.duration_s)
    return recording
