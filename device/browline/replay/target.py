"""Parses `--via`, which selects what a log is played through."""

import re
from pathlib import Path
from typing import NamedTuple

from browline.emulators.catalogue import resolve_imu_name
from browline.errors import InputError
from browline.replay.board import DEFAULT_BAUD, RATES_HZ

FILE = "file"


class BoardConnection(NamedTuple):
    port: Path
    baud: int
    decisions_from: str


def parse_replay_target(via: str, decisions_from: str | None) -> str | BoardConnection:
    """Return FILE, the name of an emulated IMU, or the connection to a board."""
    if match := re.fullmatch(r"serial:(.+?)(?::(\d{1,9}))?", via):
        baud = int(match[2] or DEFAULT_BAUD)
        if baud not in RATES_HZ:
            raise InputError(f"--via cannot send at {baud} baud. Choose from {', '.join(map(str, RATES_HZ))}.")
        if not decisions_from:
            raise InputError(
                f"--via {via} plays to a board. Give --decisions-from: the file, pipe or URL of its JSON lines."
            )
        return BoardConnection(Path(match[1]), baud, decisions_from)
    if decisions_from:
        raise InputError(f"--via {via} runs the model locally. Omit --decisions-from, or use --via serial:PORT.")
    return FILE if via == FILE else resolve_imu_name(via)
