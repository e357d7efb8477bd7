"""Reads and writes decisions and gestures as JSON lines. Only a saved reference has a header line."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import field

from browline import atomic
from browline.decisions import Gesture
from browline.errors import InputError
from browline.output_formats import REFERENCE_FORMAT_NAME

FORMAT, VERSION = REFERENCE_FORMAT_NAME, 2
IMU_ONLY = ("imu",)


class DecisionRecord(msgspec.Struct, frozen=True):
    t: float = field(name="t")
    """Seconds from the log's first sample to the window's end."""
    activity: str | None = field(name="activity")
    confidence: float = field(name="confidence")
    sensors: tuple[str, ...] = field(name="sensors", default=IMU_ONLY)


class ReferenceHeader(msgspec.Struct):
    format: str = field(name="format")
    version: int = field(name="version")


class Reference(NamedTuple):
    decisions: list[DecisionRecord]
    gestures: list[Gesture] | None
    """None if the file does not record gestures, as version 1 does not."""


def parse_decision_line(line: str) -> DecisionRecord | None:
    """Parse a line of `run --json` or of server-sent events. Return None if it is not a decision."""
    try:
        return msgspec.json.decode(line.removeprefix("data:"), type=DecisionRecord)
    except msgspec.DecodeError:
        return None


def parse_gesture_line(line: str) -> Gesture | None:
    try:
        return msgspec.json.decode(line.removeprefix("data:"), type=Gesture)
    except msgspec.DecodeError:
        return None


def is_reference(lines: Iterable[str]) -> bool:
    return next(filter(str.strip, lines), "").lstrip().startswith("{")


def parse_reference(lines: Iterable[str], path: Path) -> Reference:
    """The saved output of `run --json` is a reference too, so the header is optional."""
    decisions: list[DecisionRecord] = []
    gestures: list[Gesture] = []
    version = 1
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            fields = msgspec.json.decode(line, type=dict[str, object])
            if "format" in fields:
                _validate_header(header := msgspec.convert(fields, ReferenceHeader), path)
                version = header.version
            elif "gesture" in fields:
                gestures.append(msgspec.convert(fields, Gesture))
            elif "event" not in fields:
                decisions.append(msgspec.convert(fields, DecisionRecord))
        except msgspec.DecodeError as error:
            raise InputError(
                f"{path}, line {line_number}, is not a decision or gesture ({error}). "
                "Save it again with --save-reference."
            ) from error
    return Reference(sorted(decisions, key=lambda decision: decision.t), gestures if gestures or version > 1 else None)


def write_reference(path: Path, messages: Iterable[DecisionRecord | Gesture], **provenance: str) -> None:
    header = {"format": FORMAT, "version": VERSION, **provenance}
    atomic.write_file(path, msgspec.json.Encoder().encode_lines([header, *messages]))


def _validate_header(header: ReferenceHeader, path: Path) -> None:
    if header.format != FORMAT or not 1 <= header.version <= VERSION:
        raise InputError(
            f"{path} is a {header.format!r} file of version {header.version}, and this Browline reads {FORMAT!r} up "
            f"to version {VERSION}. Upgrade Browline, or save a new reference with --save-reference."
        )
