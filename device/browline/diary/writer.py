"""Writes activity events to the diary, with wall-clock times."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from browline.decisions import Event, Gesture, OutputMessage
from browline.diary.boot import Boot, get_uptime_s, read_boot_id
from browline.diary.store import CLOCK_TOLERANCE_S, Diary, DiaryEntry
from browline.errors import BrowlineError
from browline.os_errors import describe_error

log = logging.getLogger(__name__)

SAVE_INTERVAL_S = 30.0  # the most that a power loss can lose; a shorter interval would wear the SD card
OFFSET_WINDOW_S = 60.0  # after a suspend of this length or more, earlier clock offsets are not used
NOT_LIVE_NOTICE = (
    "The service is running on simulated or replayed input. "
    "That activity is shown on the dashboard only, and is not stored in the diary."
)


@dataclass
class _OpenEntry:
    """The activity in progress. `start_t` is pipeline time; the other times are uptimes."""

    activity: str
    row_id: int
    start_s: float
    start_t: float
    saved_s: float
    end_s: float


class DiaryWriter:
    """Thread-safe. A Pi has no real-time clock, so when NTP sets the time, the current boot's entries are shifted."""

    def __init__(
        self, diary: Diary, wall_clock: Callable[[], float] = time.time, uptime: Callable[[], float] = get_uptime_s
    ) -> None:
        self.diary = diary
        self.is_stored = True
        self.notice: str | None = None
        self.error: str | None = None
        """Why entries are not being stored. A successful write to the file clears it."""
        self._wall_clock, self._uptime = wall_clock, uptime
        self._boot = Boot(read_boot_id(), wall_clock() - uptime())
        self._is_clock_checked = False
        self._open_entry: _OpenEntry | None = None
        self._last_end_s = -math.inf
        self._clock_offsets: deque[tuple[float, float]] = deque()
        """For recent messages, the uptime at delivery and its difference from the message's pipeline time."""
        self._lock = threading.RLock()

    def get_status(self) -> dict[str, Any]:
        return {"is_stored": self.is_stored, "notice": self.notice, "error": self.error}

    def record_message(self, message: OutputMessage) -> None:
        if isinstance(message, Gesture):
            return
        with self._lock:
            self.correct_clock()
            message_s = self._convert_to_uptime(message.t)
            if entry := self._open_entry:
                self._last_end_s = entry.end_s = entry.start_s + message.t - entry.start_t
                self._open_entry = None if isinstance(message, Event) else entry
                if isinstance(message, Event) or entry.end_s - entry.saved_s >= SAVE_INTERVAL_S:
                    self._save_entry(entry)
            if isinstance(message, Event) and message.event == "start":
                start_s = max(message_s, self._last_end_s)
                row_id = self._add_entry(message.activity, start_s, start_s)
                self._open_entry = _OpenEntry(message.activity, row_id, start_s, message.t, start_s, start_s)

    def get_entries(self, start: float, end: float) -> list[DiaryEntry]:
        """Return `Diary.get_entries`, including the unsaved part of the activity in progress."""
        with self._lock:
            self.correct_clock()
            if entry := self._open_entry:
                return self.diary.get_entries(start, end, entry.row_id, self._boot.time + entry.end_s)
            return self.diary.get_entries(start, end)

    def correct_clock(self) -> None:
        """Apply any step of the wall clock, including one from before this process started."""
        with self._lock:
            boot_time = self._wall_clock() - self._uptime()
            if not self._is_clock_checked or abs(boot_time - self._boot.time) > CLOCK_TOLERANCE_S:
                with self._track_write_error():
                    self._boot = self.diary.correct_clock(self._boot._replace(time=boot_time))
                self._is_clock_checked = True

    def _convert_to_uptime(self, t: float) -> float:
        """Use the offset of the recent message with the least latency, since messages arrive late under load."""
        now_s = self._uptime()
        self._clock_offsets.append((now_s, now_s - t))
        while now_s - self._clock_offsets[0][0] > OFFSET_WINDOW_S:
            self._clock_offsets.popleft()
        return t + min(offset_s for _, offset_s in self._clock_offsets)

    def _save_entry(self, entry: _OpenEntry) -> None:
        saved_s, entry.saved_s = entry.saved_s, entry.end_s
        with self._track_write_error():
            row_exists = self.diary.extend_entry(entry.row_id, self._boot.time + entry.end_s)
        if not row_exists:  # the diary was cleared
            entry.row_id = self._add_entry(entry.activity, saved_s, entry.end_s)

    def _add_entry(self, activity: str, start_s: float, end_s: float) -> int:
        with self._track_write_error():
            return self.diary.add_entry(
                DiaryEntry(activity, self._boot.time + start_s, self._boot.time + end_s), self._boot
            )

    @contextmanager
    def _track_write_error(self) -> Iterator[None]:
        try:
            yield
        except BrowlineError as error:
            self.error = f"The diary is not being saved: {error}"
            raise
        if self.is_stored:
            self.error = None


@contextmanager
def open_diary_writer(state_directory: Path, *, is_live: bool) -> Iterator[DiaryWriter]:
    """Open the service's diary. It is in memory unless `is_live` is true and the file is usable."""
    with ExitStack() as stack:
        open_error = None
        try:
            diary = stack.enter_context(Diary(state_directory if is_live else None))
        except (BrowlineError, OSError) as error:
            open_error = f"The diary is kept in memory only: {describe_error(error)} Then restart the service."
            log.warning("%s", open_error)
            diary = stack.enter_context(Diary(None))
        writer = DiaryWriter(diary)
        writer.is_stored, writer.error = is_live and not open_error, open_error
        writer.notice = None if is_live else NOT_LIVE_NOTICE
        yield writer
