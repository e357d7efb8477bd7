"""Identifies the format of a log file (text, JSON or WitMotion binary) and reads it into a table."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import field

from browline.decoding import decode_bytes, decode_chunks
from browline.errors import InputError
from browline.logs.hints import LogHints
from browline.logs.names import AXES, Column
from browline.logs.table import LogTable, read_table
from browline.logs.text import LOG_DECODE_ERRORS, strip_ansi_colours
from browline.logs.units import DATE_AND_TIME, M_S2, RAD_S
from browline.protocols import witmotion
from browline.text_files import iter_lines, open_input_file

MAX_IN_MEMORY_BYTES = 64_000_000
"""The size limit for JSON and binary files, which are not streamed."""
_PREFIX_BYTES = 4096
_ARCHIVE_SIGNATURES = {
    b"PK\x03\x04": "a zip file or a workbook",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"\x1f\x8b": "a gzip file",
}
_OTHER_FORMATS = {
    "SQLite format 3\0": "an SQLite database. Use `browline restore` for a backup, and `browline diary` for a diary",
    "MCAP0\r\n": "a recording. End its name with .mcap, and give it as --recording",
    r'\{"format": ?"browline-reference"|\{"t":[^{}]*"activity":[^{}]*"confidence":|\{"event":[^{}]*"activity":': (
        "a replay reference or the output of `run --json`. Give it to `browline replay` as --expect"
    ),
    r"(?:.*\n){0,2}start_s,end_s,label\r?\n": "a label file. Inspect its recording, or give it as --expect",
    '"activity","start","end","seconds"': "the output of `diary --csv`. Open it in a spreadsheet",
}
"""Descriptions of Browline's other formats by signature. Some contain numbers that would parse as samples."""
_JSON_START = re.compile(r'\s*(\[\s*\{|\[\s*\[|\{\s*\n|\{.*"(payload|values)"\s*:\s*[{\[]\s*["\[])')
_COMBINED_START = bytes([witmotion.HEADER, witmotion.COMBINED])
_BLUETOOTH_BYTES, _SD_CARD_BYTES = 20, 28
_SI_COLUMNS = [
    Column(f"{unit.dimension} {name}", unit.dimension, axis, unit)
    for unit in (M_S2, RAD_S)
    for axis, name in enumerate(AXES)
]


class _EdgeImpulseSensor(msgspec.Struct):
    name: str = field(name="name")
    units: str = field(name="units", default="")


class _EdgeImpulsePayload(msgspec.Struct):
    """Edge Impulse's data acquisition format."""

    interval_ms: Annotated[float, msgspec.Meta(ge=0.01, le=10_000)] = field(name="interval_ms")
    sensors: list[_EdgeImpulseSensor] = field(name="sensors")
    values: list[list[float | str | None]] = field(name="values")


def read_log_table(path: Path, hints: LogHints) -> LogTable:
    with open_input_file(path) as file:
        prefix = file.peek(_PREFIX_BYTES)[:_PREFIX_BYTES]
        for signature, description in _ARCHIVE_SIGNATURES.items():
            if prefix.startswith(signature):
                raise InputError(f"{path} is {description}. Unpack it, or save its sheet as CSV.")
        prefix_text = "".join(decode_chunks([prefix], path, errors="ignore"))  # only to identify the format
        for pattern, description in _OTHER_FORMATS.items():
            if re.match(pattern, prefix_text):
                raise InputError(f"{path} is not an IMU log, but {description}.")
        decoder = witmotion.PacketDecoder()
        decoder.feed(prefix)
        if decoder.longest_run >= 4:
            return _parse_witmotion_packets(path, _read_all_bytes(file, path))
        for record_size in (_BLUETOOTH_BYTES, _SD_CARD_BYTES):
            if re.search(b"(?:%s.{%d}){3}" % (_COMBINED_START, record_size - 2), prefix, re.DOTALL):
                return _parse_witmotion_records(path, _read_all_bytes(file, path), record_size)
        if _JSON_START.match(prefix_text):
            return _parse_json(path, decode_bytes(_read_all_bytes(file, path), path), hints)
        return read_table(str(path), map(strip_ansi_colours, iter_lines(file, path, errors=LOG_DECODE_ERRORS)), hints)


def _read_all_bytes(file: io.BufferedReader, path: Path) -> bytes:
    if len(data := file.read(MAX_IN_MEMORY_BYTES + 1)) > MAX_IN_MEMORY_BYTES:
        raise InputError(
            f"{path} is over the limit of {MAX_IN_MEMORY_BYTES / 1e6:g} MB for its format. Save it as CSV."
        )
    return data


def _parse_json(path: Path, text: str, hints: LogHints) -> LogTable:
    """Convert the records of a JSON document to lines, and parse them as a text log."""
    try:
        document = msgspec.json.decode(text)
        if isinstance(document, dict) and "sensors" in (body := document.get("payload", document)):
            payload = msgspec.convert(body, _EdgeImpulsePayload, strict=False)
            header = [f"{sensor.name} ({sensor.units})" for sensor in payload.sensors]
            lines = ("\t".join(map(str, row)) for rows in ([header], payload.values) for row in rows)
            return replace(read_table(str(path), lines, hints), rate_hz=1000 / payload.interval_ms)
        return read_table(str(path), _iter_json_records(document), hints)
    except (msgspec.DecodeError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is not the JSON of an IMU log: {error}. Export it again, or as CSV.") from error


def _iter_json_records(document: Any) -> Iterator[str]:
    lists = [value for value in document.values() if isinstance(value, list)] if isinstance(document, dict) else []
    for record in max(lists, key=len) if lists else document:
        yield msgspec.json.encode(record, order="sorted").decode()


def _parse_witmotion_packets(path: Path, data: bytes) -> LogTable:
    decoder = witmotion.PacketDecoder()
    samples = [*decoder.feed(data), *filter(None, [decoder.pending_sample])]
    record_numbers = np.array([record_number for record_number, sample in enumerate(samples, 1) if sample], np.int64)
    errors_by_line = {
        record_number: "a packet is truncated" for record_number, sample in enumerate(samples, 1) if not sample
    }
    values = np.array([sample for sample in samples if sample]).reshape(-1, len(_SI_COLUMNS))
    return LogTable(str(path), list(_SI_COLUMNS), values, record_numbers, errors_by_line, is_binary=True)


def _parse_witmotion_records(path: Path, data: bytes, record_size: int) -> LogTable:
    """Parse records of the bytes 55 61, then accel, gyro and angles. SD card records add the date and time."""
    # There is no checksum, so a record is valid only if the next header follows it immediately.
    record_pattern = re.compile(b"%s.{%d}(?=\x55[\x61\x71]|\x55?\\Z)" % (_COMBINED_START, record_size - 2), re.DOTALL)
    starts = np.array([match.start() for match in record_pattern.finditer(data)], np.int64)
    records = np.lib.stride_tricks.sliding_window_view(np.frombuffer(data, np.uint8), record_size)[starts]
    values, columns = witmotion.convert_counts_to_si(records.view("<i2")[:, 1:7]), list(_SI_COLUMNS)
    if record_size == _SD_CARD_BYTES:
        seconds = records[:, 23:26] @ [3600, 60, 1] + records.view("<u2")[:, 13] / 1000
        values, columns = (
            np.column_stack([values, seconds]),
            [*columns, Column("its clock", "time", None, DATE_AND_TIME)],
        )
    is_after_truncation = np.diff(starts, prepend=starts[0] - record_size) != record_size
    record_numbers = np.cumsum(1 + is_after_truncation)
    errors_by_line = dict.fromkeys((record_numbers[is_after_truncation] - 1).tolist(), "the record is truncated")
    return LogTable(str(path), columns, values, record_numbers, errors_by_line, is_binary=True)
