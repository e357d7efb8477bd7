"""Locates the chunks of an MCAP file without its summary index, which is missing after a power loss."""

import io
import os
import struct
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.records import Chunk, McapRecord, Message, MessageIndex, Metadata
from mcap.stream_reader import breakup_chunk
from mcap.writer import MCAP0_MAGIC

from browline.errors import InputError

MAX_CHUNK_BYTES = 64 * 2**20  # compressed or uncompressed; RecordingWriter's chunks are about 1 MB
_RECORD_HEADER = struct.Struct("<BQ")  # opcode, length
_FOOTER = struct.Struct("<Q12x8s")  # where the index starts, and the closing magic
_CHUNK_TIMES = struct.Struct("<QQ")  # first time, last time


@dataclass
class ChunkLocation:
    offset: int
    length: int
    first_ns: int
    last_ns: int
    counts: dict[int, int] = field(default_factory=dict)
    """The number of messages by channel ID."""
    indexed_ns: tuple[int, ...] = ()
    """The minimum and maximum time in the message indexes that follow the chunk."""


@dataclass
class McapContents:
    metadata: dict[str, dict[str, str]] = field(default_factory=dict)
    chunks: list[ChunkLocation] = field(default_factory=list)
    is_complete: bool = False


def scan_records(path: Path) -> McapContents:
    """Scan the record headers without decompressing chunks, up to the first incomplete record."""
    contents = McapContents()
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if file.read(len(MCAP0_MAGIC)) != MCAP0_MAGIC:
            raise InputError(f"{path}: this is not a recording, or it is empty. Name a file that `record` made.")
        opcode = offset = length = 0
        while opcode != Opcode.FOOTER and len(header := file.read(_RECORD_HEADER.size)) == _RECORD_HEADER.size:
            (opcode, length), offset = _RECORD_HEADER.unpack(header), file.tell()
            if not opcode or offset + length > size or not _parse_record(contents, file, opcode, length):
                break
            file.seek(offset + length)
        file.seek(max(size - _FOOTER.size, 0))
        summary_start, magic = _FOOTER.unpack(file.read().rjust(_FOOTER.size, b"\0"))
        contents.is_complete = magic == MCAP0_MAGIC and summary_start > 0
        if contents.is_complete and (opcode, offset + length) != (Opcode.FOOTER, size - len(MCAP0_MAGIC)):
            raise InputError(f"{path}: this recording is damaged in the middle. Copy it again.")
    contents.chunks = [chunk for location in contents.chunks if (chunk := _verify_chunk_times(path, location))]
    return contents


def _verify_chunk_times(path: Path, location: ChunkLocation) -> ChunkLocation | None:
    """No checksum covers a chunk's times or indexes, so if they disagree, recompute both from its messages."""
    if location.indexed_ns == (location.first_ns, location.last_ns):
        return location
    if not (messages := [record for record in unpack_chunk(path, location) or () if isinstance(record, Message)]):
        return None
    times_ns, counts = [record.log_time for record in messages], Counter(record.channel_id for record in messages)
    return ChunkLocation(location.offset, location.length, min(times_ns), max(times_ns), counts)


def _read_record_body(file: io.BufferedReader, length: int) -> ReadDataStream:
    return ReadDataStream(io.BytesIO(file.read(min(length, MAX_CHUNK_BYTES))))


def _parse_record(contents: McapContents, file: io.BufferedReader, opcode: int, length: int) -> bool:
    """Add the record at the file position to `contents`. Return False if it is malformed."""
    offset = file.tell()
    try:
        if opcode == Opcode.CHUNK:
            first_ns, last_ns = _CHUNK_TIMES.unpack(file.read(_CHUNK_TIMES.size))
            contents.chunks.append(ChunkLocation(offset, length, first_ns, last_ns))
        elif opcode == Opcode.MESSAGE_INDEX:
            index, chunk = MessageIndex.read(_read_record_body(file, length)), contents.chunks[-1]
            times_ns = [*chunk.indexed_ns, *(t_ns for t_ns, _ in index.records)]
            chunk.counts[index.channel_id], chunk.indexed_ns = len(index.records), (min(times_ns), max(times_ns))
        elif opcode == Opcode.METADATA:
            record = Metadata.read(_read_record_body(file, length))
            contents.metadata[record.name] = record.metadata
    except Exception:  # mcap has no exception type for malformed records
        return False
    return True


def unpack_chunk(path: Path, location: ChunkLocation) -> list[McapRecord] | None:
    """Return the records of the chunk at `location`, or None if it is damaged."""
    with path.open("rb") as file:
        file.seek(location.offset)
        body = _read_record_body(file, location.length)
    try:
        chunk = Chunk.read(body)
        return breakup_chunk(chunk, validate_crc=True) if chunk.uncompressed_size <= MAX_CHUNK_BYTES else None
    except Exception:  # mcap propagates the exceptions of the chunk's compression codec
        return None
