"""Reads the decisions of a board under test from a growing file, a pipe or a URL, and records their arrival times."""

import http.client
import os
import stat
import sys
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple, Self

from browline.decisions import Gesture
from browline.errors import InputError
from browline.replay.reference import DecisionRecord, parse_decision_line, parse_gesture_line

MAX_LINE_BYTES = 1 << 16
POLL_INTERVAL_S = 0.01
HTTP_TIMEOUT_S = 60


class ReceivedDecision(NamedTuple):
    received_ns: int
    decision: DecisionRecord


class ReceivedGesture(NamedTuple):
    received_ns: int
    gesture: Gesture


class DecisionReader:
    """`source` is a file that may still grow or appear, a named pipe, `-` for standard input, or an http(s) URL."""

    def __init__(self, source: str) -> None:
        self.received: list[ReceivedDecision] = []
        self.received_gestures: list[ReceivedGesture] = []
        self.error: InputError | None = None
        self._source = source
        self._closing = threading.Event()
        # A daemon thread, since a blocking read on a pipe without a writer cannot be interrupted.
        self._thread = threading.Thread(target=self._read_decisions, name="decisions of the board", daemon=True)

    @property
    def has_ended(self) -> bool:
        return not self._thread.is_alive()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()

    def _read_decisions(self) -> None:
        is_url = self._source.lower().startswith(("http://", "https://"))
        try:
            for line in self._iter_url_lines() if is_url else self._iter_file_lines():
                with suppress(UnicodeDecodeError):  # not JSON, so skipped like any other console output
                    if decision := parse_decision_line(text := line.decode("utf-8-sig")):
                        self.received.append(ReceivedDecision(time.monotonic_ns(), decision))
                    elif gesture := parse_gesture_line(text):
                        self.received_gestures.append(ReceivedGesture(time.monotonic_ns(), gesture))
        except (OSError, http.client.HTTPException, ValueError) as error:
            if not self.received:  # otherwise the board has stopped, which the comparison reports
                name = self._source.partition("?")[0] if is_url else self._source  # omit the token
                cause = error if isinstance(error, OSError) else "it is not a valid address of an HTTP server"
                remedy = (
                    "Check the address and its ?token=, and that the service runs." if is_url else "Check the path."
                )
                self.error = InputError(f"Cannot read decisions from {name}: {cause}. {remedy}")

    def _iter_url_lines(self) -> Iterator[bytes]:
        request = urllib.request.Request(self._source, headers={"Accept": "text/event-stream, application/x-ndjson"})
        with urllib.request.urlopen(request, timeout=HTTP_TIMEOUT_S) as response:
            yield from self._iter_lines(response, follow=False)

    def _iter_file_lines(self) -> Iterator[bytes]:
        path = Path(self._source)
        while self._source != "-" and path.parent.is_dir() and not path.exists():
            if self._closing.wait(POLL_INTERVAL_S):
                return
        # stdin is duplicated: a thread that blocks in sys.stdin would hold its lock at interpreter shutdown.
        with os.fdopen(os.dup(sys.stdin.fileno()), "rb") if self._source == "-" else path.open("rb") as file:
            yield from self._iter_lines(file, follow=stat.S_ISREG(os.fstat(file.fileno()).st_mode))

    def _iter_lines(self, stream: IO[bytes], *, follow: bool) -> Iterator[bytes]:
        line = b""
        while not self._closing.is_set():
            line += (chunk := stream.readline(MAX_LINE_BYTES))
            if line.rstrip().endswith(b"}") or line.endswith(b"\n") or len(line) >= MAX_LINE_BYTES:
                yield line
                line = b""
            elif not chunk and not follow:
                return
            elif not chunk:
                if os.fstat(stream.fileno()).st_size < stream.tell():  # the file was truncated
                    line = b""
                    stream.seek(0)
                self._closing.wait(POLL_INTERVAL_S)
