"""Identifies the files that Browline writes by content that is specific to them, never by suffix or container type."""

import codecs
import hashlib
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import msgspec

from browline.decoding import decode_bytes
from browline.errors import InputError

HEADER_BYTES = 1 << 16
REFERENCE_FORMAT_NAME = "browline-reference"
JUNIT_SUITE_NAME, JUNIT_CLASS_NAME = "browline replay", "browline.replay"
CONTACT_SHEET_COMMENT = b"Browline contact sheet"
REPORT_PAGE_NAME, REPORT_DATA_NAME = "report.html", "report.json"


class OutputFormat(NamedTuple):
    description: str
    matches: Callable[[Path], bool]
    """A predicate on a regular file that is not empty."""


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEADER_BYTES)


def _decode_object(text: bytes | str) -> dict[str, object]:
    """Decode `text` as a JSON object. Return an empty dict if it is not one."""
    try:
        return msgspec.json.decode(text, type=dict[str, object])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return {}


def _is_model(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive, archive.open("manifest.json") as member:
            manifest = _decode_object(member.read(1 << 20))
            has_checksum = "manifest.sha256" in archive.namelist()
    except (zipfile.BadZipFile, zlib.error, KeyError, RuntimeError, EOFError, ValueError):
        return False
    return has_checksum and manifest.keys() >= {"format_version", "labels", "layout", "tuning", "origin", "sha256"}


def _is_backup(path: Path) -> bool:
    """Read the application_id from the header, since opening another program's database could modify it."""
    header = _read_header(path)
    return header.startswith(b"SQLite format 3\0") and header[68:72] == b"BROW"


def _is_diary_csv(path: Path) -> bool:
    """Every row is checked, so that a file which the user has added notes to is kept."""
    header = codecs.BOM_UTF8 + b'"activity","start","end","seconds"\r\n'
    row = re.compile(rb'"(?:[^"]|"")*"(?:,"\d{4}-\d\d-\d\dT[\d:+-]+"){2},-?[\d.]+\r\n')
    with path.open("rb") as file:
        return file.read(len(header)) == header and all(map(row.fullmatch, file))


def _is_junit_report(path: Path) -> bool:
    """A report that was merged with other test results does not match."""
    if f'<testsuite name="{JUNIT_SUITE_NAME}"'.encode() not in _read_header(path):
        return False
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError, ValueError):
        return False
    suites = [suite.get("name") for suite in root.iter("testsuite")]
    cases = [case.get("classname") for case in root.iter("testcase")]
    return (root.tag, suites, cases) == ("testsuites", [JUNIT_SUITE_NAME], [JUNIT_CLASS_NAME])


def _is_reference(path: Path) -> bool:
    """Match a file with the reference header, or one in which every line is a message of `run --json`."""
    decision_keys, event_keys = {"t", "activity", "confidence", "novelty", "sensors"}, {"event", "t", "activity"}
    has_decision = False
    try:
        lines = decode_bytes(path.read_bytes(), path).splitlines() if b"{" in _read_header(path)[:256] else []
        for index, fields in enumerate(map(_decode_object, filter(str.strip, lines))):
            if index == 0 and fields.get("format") == REFERENCE_FORMAT_NAME:
                return True
            if fields.keys() - {"faults"} == decision_keys:
                has_decision = True
            elif not (fields.keys() >= event_keys or fields.keys() == {"gesture", "t", "confidence"}):
                return False
    except InputError:
        return False
    return has_decision


def _is_report_page(path: Path) -> bool:
    header = _read_header(path)
    return header.startswith(b"<!doctype html>") and b'\n<meta name="generator" content="Browline">\n' in header


def _is_report_data(path: Path) -> bool:
    """Match by the checksum in the page beside `path`, since the file's keys depend on the command."""
    page = path.with_name(REPORT_PAGE_NAME)
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()
    return page.is_file() and f'<meta name="data-sha256" content="{checksum}">'.encode() in _read_header(page)


def _is_run_settings(path: Path) -> bool:
    settings = _decode_object(path.read_bytes())
    return "processes" in settings and bool(re.fullmatch(r"\d+ clips, [0-9a-f]{12}", str(settings.get("clips"))))


def _is_contact_sheet(path: Path) -> bool:
    header = _read_header(path)
    return header.startswith(b"\xff\xd8") and CONTACT_SHEET_COMMENT in header[:64]


def _is_service_unit(path: Path) -> bool:
    header = _read_header(path)
    return header.startswith(b"[Unit]\nDescription=Browline activity recognition\n") and b" -m browline " in header


BACKUP = OutputFormat("a backup", _is_backup)
CONTACT_SHEET = OutputFormat("a contact sheet", _is_contact_sheet)
DIARY_CSV = OutputFormat("a diary CSV file", _is_diary_csv)
JUNIT_REPORT = OutputFormat("a JUnit report", _is_junit_report)
MODEL = OutputFormat("a model", _is_model)
REFERENCE = OutputFormat("a reference", _is_reference)
REPORT_DATA = OutputFormat("a report's data file", _is_report_data)
REPORT_PAGE = OutputFormat("a report", _is_report_page)
RUN_SETTINGS = OutputFormat("a training run's settings file", _is_run_settings)
SERVICE_UNIT = OutputFormat("a systemd unit", _is_service_unit)
