"""The diary's SQLite file, with one row per continuous period of an activity."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from browline import atomic
from browline.diary.boot import Boot
from browline.errors import InputError
from browline.state.directory import create_private_directory

FILE_NAME = "diary.sqlite"
SCHEMA_VERSION = 1
MAX_ENTRIES = 200_000  # a year at a change every two waking minutes
CLOCK_TOLERANCE_S = 5.0
SCHEMA = f"""
CREATE TABLE entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT, activity TEXT NOT NULL, start REAL NOT NULL, end REAL NOT NULL
);
CREATE INDEX entries_by_end ON entries (end);
PRAGMA user_version = {SCHEMA_VERSION};
"""
# Optional, so it needs no new schema version: a diary without it has no entries from the current boot.
BOOT_SCHEMA = "CREATE TABLE IF NOT EXISTS boot (id TEXT PRIMARY KEY, time REAL NOT NULL, first_row INTEGER NOT NULL)"


class DiaryEntry(NamedTuple):
    activity: str
    start: float
    """In Unix seconds, as is `end`."""
    end: float


class Diary:
    """Thread-safe, and in memory if `state_directory` is None. Entries beyond MAX_ENTRIES are deleted, oldest first."""

    def __init__(self, state_directory: Path | None) -> None:
        self._path = state_directory and create_private_directory(state_directory) / FILE_NAME
        self._lock = threading.Lock()
        with self._translate_errors():
            if self._path and not self._path.exists():
                _create_database(self._path)
            self._database = sqlite3.connect(self._path or ":memory:", check_same_thread=False)
        if not self._path:
            self._database.executescript(SCHEMA)
        try:
            self._validate_and_configure()
        except InputError:
            self._database.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._database.close()

    def add_entry(self, entry: DiaryEntry, boot: Boot | None = None) -> int:
        """Return the new row's ID. `correct_clock` shifts the entries from the first one added with its `boot`."""
        with self._open_transaction() as database:
            row_id = (
                database.execute("INSERT INTO entries (activity, start, end) VALUES (?, ?, ?)", entry).lastrowid or 0
            )
            database.execute("DELETE FROM entries WHERE id <= ?", [row_id - MAX_ENTRIES])
            if boot:
                database.execute(BOOT_SCHEMA)
                database.execute("DELETE FROM boot WHERE id != ?", [boot.id])
                database.execute("INSERT OR IGNORE INTO boot VALUES (?, ?, ?)", [*boot, row_id])
        return row_id

    def extend_entry(self, row_id: int, end: float) -> bool:
        """Set the end of entry `row_id`. Return False if that row no longer exists."""
        with self._open_transaction() as database:
            return database.execute("UPDATE entries SET end = ? WHERE id = ?", [end, row_id]).rowcount > 0

    def correct_clock(self, boot: Boot) -> Boot:
        """Shift the entries of `boot.id` by the change in `boot.time`, if it exceeds CLOCK_TOLERANCE_S.

        Return the boot that the entries are now relative to. Any process may call this; a change is applied once.
        """
        with self._open_transaction() as database:
            if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'boot'").fetchone():
                return boot
            if not (stored := database.execute("SELECT time FROM boot WHERE id = ?", [boot.id]).fetchone()):
                return boot
            if abs(boot.time - stored[0]) <= CLOCK_TOLERANCE_S:
                return boot._replace(time=stored[0])
            offset = "(SELECT :time - time FROM boot)"
            database.execute(
                f"UPDATE entries SET start = start + {offset}, end = end + {offset} "
                "WHERE id >= (SELECT first_row FROM boot)",
                {"time": boot.time},
            )
            database.execute("UPDATE boot SET time = ?", [boot.time])
            return boot

    def get_entries(
        self, start: float, end: float, open_row: int | None = None, open_end: float = 0
    ) -> list[DiaryEntry]:
        """Return the entries in order, clipped to the range. Row `open_row` ends at `open_end`, not as stored."""
        with self._open_transaction() as database:
            rows = database.execute(
                "SELECT activity, max(start, :start), min(iif(id = :row, :open_end, end), :end) FROM entries "
                "WHERE (end > :start OR (id = :row AND :open_end > :start)) AND start < :end ORDER BY start",
                {"start": start, "end": end, "row": open_row, "open_end": open_end},
            )
            return list(map(DiaryEntry._make, rows))

    def clear(self) -> int:
        with self._open_transaction() as database:
            return database.execute("DELETE FROM entries").rowcount

    def _validate_and_configure(self) -> None:
        with self._open_transaction() as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > SCHEMA_VERSION:
                raise InputError(f"{self._path} has schema {version}, newer than this Browline's. Upgrade Browline.")
            if version < 1:  # SQLite opens an empty file as a new database
                raise sqlite3.DatabaseError("the file is empty or is not a diary")
            (page_size,) = database.execute("PRAGMA page_size").fetchone()
            if self._path and self._path.stat().st_size % page_size:  # SQLite pads a partial last page with zeros
                raise sqlite3.DatabaseError("the file is truncated")
            database.execute("PRAGMA secure_delete = ON")
            database.execute("PRAGMA cache_size = -256")

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._translate_errors(), self._lock, self._database:
            yield self._database

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            # SQLITE_ERROR is a missing table or column, as after truncation under an open connection.
            if isinstance(error, sqlite3.OperationalError) and error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                raise InputError(
                    f"{self._path}: {error}. Check that the disk has free space and is writable."
                ) from error
            raise InputError(f"{self._path} is damaged ({error}). Move it away to start a new diary.") from error


def _create_database(path: Path) -> None:
    """Create it atomically, so that an empty file always means damage."""
    path.with_name(f"{path.name}-journal").unlink(missing_ok=True)  # SQLite would roll it back into the new file
    with (
        atomic.replace_file(path, private=True) as temporary_path,
        closing(sqlite3.connect(temporary_path)) as database,
    ):
        database.executescript(SCHEMA)
