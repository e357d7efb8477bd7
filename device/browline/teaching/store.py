"""Stores the user classes in one SQLite file. Every change is one transaction, so it is atomic on power loss.

`history` has one snapshot per undoable change, and the last is current. Snapshots reference exemplars and moments by
id. Those rows are immutable, and are deleted when no snapshot references them.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct, field

from browline import atomic
from browline.classifier.user_classes import Moments
from browline.errors import InputError
from browline.gestures.repetitions import GestureSignal
from browline.inference.networks import EmbeddingsByName
from browline.samples import SensorName
from browline.state.directory import lock_directory
from browline.state.ownership import chown_to_parent_owner

FILE_NAME = "taught.sqlite"
SCHEMA_VERSION = 2  # adds gestures. A file without them is written as version 1, which earlier releases can open.
APPLICATION_ID = 0x42524F57  # "BROW"
UNDO_DEPTH = 5
MAX_CACHED_MODELS = 3
LOCK_TIMEOUT_S = 60

_SCHEMA = (
    "PRAGMA auto_vacuum = FULL",
    "CREATE TABLE history (position INTEGER PRIMARY KEY, snapshot TEXT NOT NULL)",
    "CREATE TABLE exemplars (id INTEGER PRIMARY KEY, readings BLOB NOT NULL)",
    "CREATE TABLE embeddings (id INTEGER NOT NULL, model TEXT NOT NULL, blocks BLOB NOT NULL, UNIQUE (model, id))",
    "CREATE TABLE moments (id INTEGER NOT NULL, model TEXT NOT NULL, blocks BLOB NOT NULL, UNIQUE (model, id))",
    f"PRAGMA application_id = {APPLICATION_ID}",
    "PRAGMA user_version = 1",
)


class CorruptStateError(InputError):
    """The file is not a valid Browline database."""


class StoredClass(Struct, frozen=True):
    label: str = field(name="label")
    moments_id: int = field(name="moments_id")
    exemplar_ids: tuple[int, ...] = field(name="exemplar_ids")
    demonstration_count: int = field(name="takes")
    duration_s: float = field(name="seconds")
    sensors: tuple[SensorName, ...] = field(name="sensors")
    view_fraction: float | None = field(name="view_fraction", default=None)
    """The fraction of the image sensor's width in the frames of the last demonstration, if the camera reported it."""
    previous_moments_ids: tuple[int, ...] = field(name="previous_moments_ids", default=())
    """The `moments_id` after each earlier demonstration, oldest first. `backup` compares them."""


class StoredGesture(Struct, frozen=True):
    label: str = field(name="label")
    signal: GestureSignal = field(name="signal")
    exemplar_ids: tuple[int, ...] = field(name="exemplar_ids")
    """One exemplar for each repetition, oldest first."""
    demonstration_ids: tuple[int, ...] = field(name="demonstration_ids")
    """`backup` compares them."""


class Snapshot(Struct, frozen=True):
    revision: int = field(name="revision", default=0)
    description: str = field(name="change", default="")
    """The change that produced this snapshot, which `undo` reports."""
    classes: tuple[StoredClass, ...] = field(name="classes", default=())
    gestures: tuple[StoredGesture, ...] = field(name="gestures", default=())

    @property
    def labels(self) -> list[str]:
        return [*(stored_class.label for stored_class in self.classes), *(gesture.label for gesture in self.gestures)]


def initialize_database(path: Path) -> None:
    """Overwrite `path`, a temporary file, with a valid database that has no taught classes."""
    with closing(_create_empty_database()) as connection:
        path.write_bytes(connection.serialize())


def _create_empty_database() -> sqlite3.Connection:
    connection = sqlite3.connect(":memory:", isolation_level=None)
    for statement in _SCHEMA:
        connection.execute(statement)
    connection.execute("INSERT INTO history VALUES (NULL, ?)", [msgspec.json.encode(Snapshot()).decode()])
    return connection


def _create_file(path: Path) -> None:
    """Create the file atomically, so that an empty file always indicates corruption."""
    with lock_directory(path.parent):
        if not path.exists():
            # SQLite would apply the journal of a deleted database to the new one.
            path.with_name(f"{path.name}-journal").unlink(missing_ok=True)
            with atomic.replace_file(path, private=True) as temporary_path:
                initialize_database(temporary_path)
                chown_to_parent_owner(temporary_path)


@contextmanager
def open_transaction(path: Path, *, writes: bool = False) -> Iterator["UserClassStore"]:
    """Open a transaction on `path`. A missing file reads as empty, and is created only if `writes` is set."""
    if writes and not path.exists():
        _create_file(path)
    try:
        exists = path.exists()
        connection = (
            sqlite3.connect(path, timeout=LOCK_TIMEOUT_S, isolation_level=None) if exists else _create_empty_database()
        )
        with closing(connection):
            # Deleted rows are overwritten, the file shrinks, and no journal outlives its transaction.
            for pragma in ("secure_delete = ON", "synchronous = EXTRA", "trusted_schema = OFF", "temp_store = MEMORY"):
                connection.execute(f"PRAGMA {pragma}")
            connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            store = UserClassStore(connection, path)
            if exists:
                _validate_file_size(connection, path)
            yield store
            connection.execute("COMMIT")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorname == "SQLITE_ERROR":
            raise _make_corruption_error(path, error) from error
        remedy = "Try again" if "BUSY" in error.sqlite_errorname else "Check that the disk is not full or read-only"
        raise InputError(f"{path}: {error}, so nothing was changed. {remedy}.") from error
    except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
        raise _make_corruption_error(path, error) from error


def _validate_file_size(connection: sqlite3.Connection, path: Path) -> None:
    """SQLite detects a missing page, but reads the missing end of the last page as zeros."""
    (page_size,) = connection.execute("PRAGMA page_size").fetchone()
    if path.stat().st_size % page_size:
        raise _make_corruption_error(path, "it is truncated")


def _make_corruption_error(path: Path, cause: object) -> CorruptStateError:
    return CorruptStateError(
        f"{path} is damaged, or is not Browline's ({cause}). Use `browline restore` with a valid backup. "
        "Without a backup, move the file away to start with no taught classes."
    )


class UserClassStore:
    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection = connection
        if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise _make_corruption_error(path, "it is empty")
        if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise _make_corruption_error(path, "another program's database")
        if (version := connection.execute("PRAGMA user_version").fetchone()[0]) > SCHEMA_VERSION:
            raise InputError(f"{path} has format {version}, from a newer Browline. Upgrade Browline here.")
        rows = connection.execute("SELECT snapshot FROM history ORDER BY position").fetchall()
        if not rows:
            raise _make_corruption_error(path, "its history table is empty")
        self.history = [msgspec.json.decode(text, type=Snapshot) for (text,) in rows]

    @property
    def current_snapshot(self) -> Snapshot:
        return self.history[-1]

    def set_history(self, history: list[Snapshot]) -> None:
        """Store the last UNDO_DEPTH + 1 snapshots of `history`, and delete the rows that none of them references."""
        self.history = history[-1 - UNDO_DEPTH :]
        self._connection.execute("DELETE FROM history")
        self._connection.executemany(
            "INSERT INTO history VALUES (NULL, ?)",
            [[msgspec.json.encode(snapshot).decode()] for snapshot in self.history],
        )
        classes = [stored_class for snapshot in self.history for stored_class in snapshot.classes]
        exemplar_ids = {exemplar_id for stored_class in classes for exemplar_id in stored_class.exemplar_ids}
        gestures = [gesture for snapshot in self.history for gesture in snapshot.gestures]
        # An earlier release would delete the gestures' exemplars as unreferenced, so it must refuse the file.
        self._connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION if gestures else 1}")
        referenced_ids = {
            "exemplars": exemplar_ids.union(*(gesture.exemplar_ids for gesture in gestures)),
            "embeddings": exemplar_ids,
            "moments": {stored_class.moments_id for stored_class in classes},
        }
        for table, ids in referenced_ids.items():
            self._connection.execute(
                f"DELETE FROM {table} WHERE id NOT IN (SELECT value FROM json_each(?))",
                [msgspec.json.encode(ids).decode()],
            )

    def read_exemplar(self, exemplar_id: int) -> bytes | None:
        row = self._connection.execute("SELECT readings FROM exemplars WHERE id = ?", [exemplar_id]).fetchone()
        return bytes(row[0]) if row else None

    def add_exemplars(self, readings: Iterable[tuple[int, bytes]]) -> None:
        self._connection.executemany("INSERT OR IGNORE INTO exemplars VALUES (?, ?)", readings)

    def read_embeddings(self, model_checksum: str) -> dict[int, EmbeddingsByName]:
        return {
            exemplar_id: {
                name: np.frombuffer(raw, "<f4")
                for name, raw in msgspec.msgpack.decode(serialised, type=dict[str, bytes]).items()
            }
            for exemplar_id, serialised in self._connection.execute(
                "SELECT id, blocks FROM embeddings WHERE model = ?", [model_checksum]
            )
        }

    def add_embeddings(self, model_checksum: str, embeddings: Mapping[int, EmbeddingsByName]) -> None:
        serialised = (
            {name: values.astype("<f4").tobytes() for name, values in window.items()} for window in embeddings.values()
        )
        rows = [
            (exemplar_id, model_checksum, msgspec.msgpack.encode(serialised_window))
            for exemplar_id, serialised_window in zip(embeddings, serialised, strict=True)
        ]
        self._connection.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?, ?)", rows)
        # Embeddings can be recomputed from the exemplars, so only those of the most recent models are retained.
        recent_models_query = "SELECT model FROM embeddings GROUP BY model ORDER BY max(rowid) DESC LIMIT ?"
        self._connection.execute(
            f"DELETE FROM embeddings WHERE model NOT IN ({recent_models_query})", [MAX_CACHED_MODELS]
        )

    def read_moments(self, moments_id: int) -> dict[str, dict[str, Moments]]:
        """Return the moments by model checksum, then by embedding name."""
        return {
            model_checksum: {
                name: Moments(count, np.frombuffer(mean, "<f4"), total_variance)
                for name, (count, mean, total_variance) in msgspec.msgpack.decode(
                    serialised, type=dict[str, tuple[int, bytes, float]]
                ).items()
            }
            for model_checksum, serialised in self._connection.execute(
                "SELECT model, blocks FROM moments WHERE id = ?", [moments_id]
            )
        }

    def add_moments(self, moments_id: int, by_model: Mapping[str, Mapping[str, Moments]]) -> None:
        for model_checksum, moments_by_name in by_model.items():
            serialised = {
                name: (moments.count, moments.mean.astype("<f4").tobytes(), moments.total_variance)
                for name, moments in moments_by_name.items()
            }
            row = moments_id, model_checksum, msgspec.msgpack.encode(serialised)
            self._connection.execute("INSERT OR IGNORE INTO moments VALUES (?, ?, ?)", row)

    def copy_from(self, source: "UserClassStore") -> None:
        """Copy the exemplars and moments of the current snapshot of `source`. Embeddings are recomputed on demand."""
        snapshot = source.current_snapshot
        for stored_class in snapshot.classes:
            self.add_moments(stored_class.moments_id, source.read_moments(stored_class.moments_id))
        owners: list[StoredClass | StoredGesture] = [*snapshot.classes, *snapshot.gestures]
        self.add_exemplars(
            (exemplar_id, source.read_exemplar(exemplar_id) or b"")
            for owner in owners
            for exemplar_id in owner.exemplar_ids
        )
