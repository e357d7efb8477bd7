"""Writes an MCAP recording. Everything up to the last `save` survives a power loss."""

import fcntl
import os
from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np
from mcap.data_stream import RecordBuilder
from mcap.records import DataEnd, Footer
from mcap.writer import MCAP0_MAGIC, Writer

from browline import atomic
from browline.recordings import format
from browline.recordings.video import encode_jpeg
from browline.samples import SECOND_NS, Frame, ImuBatch

JPEG_QUALITY = 80


class RecordingWriter:
    """Timestamps are Unix times in nanoseconds."""

    def __init__(self, path: Path, metadata: Mapping[str, str]) -> None:
        self._file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self._mcap = Writer(self._file)
        self._mcap.start()
        self._mcap.add_metadata(format.METADATA, {"format_version": str(format.FORMAT_VERSION), **metadata})
        schemas = {schema["title"]: msgspec.json.encode(schema) for schema in format.SCHEMAS.values()}
        schema_ids = {title: self._mcap.register_schema(title, "jsonschema", text) for title, text in schemas.items()}
        self._channels = {
            topic: self._mcap.register_channel(topic, "json", schema_ids[schema["title"]])
            for topic, schema in format.SCHEMAS.items()
        }
        self._batches: list[ImuBatch] = []
        self._sequence = 0
        self.frame_count = self.sample_count = self.byte_count = 0
        atomic.sync_path(path.parent)

    def add_frame(self, frame: Frame) -> None:
        timestamp = format.Timestamp(*divmod(frame.t_ns, SECOND_NS))
        image = format.CompressedImage(timestamp, "camera", encode_jpeg(frame.rgb, JPEG_QUALITY), "jpeg")
        self._add_message(format.CAMERA, frame.t_ns, image, self.frame_count)
        self.frame_count += 1

    def add_samples(self, batch: ImuBatch) -> None:
        self._batches.append(batch)
        self.sample_count += len(batch)

    def save(self) -> None:
        # IMU messages get separate chunks, so that they can be read without decompressing the frames.
        self._mcap.flush()  # type: ignore[no-untyped-call]
        batches, self._batches = self._batches, []
        for batch in batches:
            self._add_vectors(batch)
        self._mcap.flush()  # type: ignore[no-untyped-call]
        os.pwrite(self._file.fileno(), _encode_provisional_footer(), self._file.tell())
        self._sync_file()

    def finish(self) -> None:
        """Write the summary index, which marks the file as complete."""
        self.save()
        self._mcap.finish()  # type: ignore[no-untyped-call]
        self._sync_file()

    def close(self) -> None:
        self._file.close()

    def _add_vectors(self, batch: ImuBatch) -> None:
        self._sequence += batch.after_gap
        # Converting through str gives the shortest decimal form of each float32.
        rows = batch.values.astype(str).astype(float).tolist()
        is_finite = np.isfinite(batch.values).reshape(-1, 2, 3).min(axis=2).tolist()
        for t_ns, row, (has_accel, has_gyro) in zip(batch.t_ns.tolist(), rows, is_finite, strict=True):
            if has_accel:
                self._add_message(format.ACCEL, t_ns, format.Vector3(*row[:3]), self._sequence)
                if has_gyro:
                    self._add_message(format.GYRO, t_ns, format.Vector3(*row[3:]), self._sequence)
            self._sequence += 1

    def _add_message(self, topic: str, t_ns: int, message: msgspec.Struct, sequence: int) -> None:
        self._mcap.add_message(self._channels[topic], t_ns, msgspec.json.encode(message), t_ns, sequence)

    def _sync_file(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())
        self.byte_count = self._file.tell()


def _encode_provisional_footer() -> bytes:
    """Return a footer without an index, so that any MCAP reader accepts the file. The next `save` overwrites it."""
    records = RecordBuilder()
    DataEnd(data_section_crc=0).write(records)
    Footer(summary_start=0, summary_offset_start=0, summary_crc=0).write(records)
    return bytes(records.end()) + MCAP0_MAGIC
