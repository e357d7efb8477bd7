"""Writes and restores backups. A backup is a state database with one snapshot, its exemplars and its statistics."""

import logging
from pathlib import Path

import msgspec
from msgspec import structs

from browline import atomic
from browline.errors import InputError
from browline.labels import make_label_key, normalise_label
from browline.output_formats import BACKUP
from browline.output_paths import check_output_file
from browline.state.directory import create_private_directory
from browline.teaching.demonstration import generate_id
from browline.teaching.exemplar import decode_exemplar
from browline.teaching.gesture_exemplar import decode_repetition
from browline.teaching.store import (
    FILE_NAME,
    CorruptStateError,
    Snapshot,
    StoredClass,
    UserClassStore,
    initialize_database,
    open_transaction,
)

log = logging.getLogger(__name__)


def write_backup(state_directory: Path, path: Path, *, replace: bool = False) -> list[str]:
    """Write the backup with mode 0600, because it contains frames, and return the labels of its classes.

    Raises InputError if an earlier backup at `path` holds data that the state lacks, unless `replace` is set.
    """
    if path.resolve() == (state_directory / FILE_NAME).resolve():
        raise InputError(f"{path} is the state itself. Give the backup another path.")
    check_output_file(path, BACKUP)
    backed_up = _read_backup_snapshot(path)
    with open_transaction(state_directory / FILE_NAME) as store:
        current = {make_label_key(stored_class.label): stored_class for stored_class in store.current_snapshot.classes}
        losses = [
            loss
            for stored_class in backed_up.classes
            if (loss := _describe_loss(stored_class, current.get(make_label_key(stored_class.label))))
        ]
        # Ids are compared because a gesture may have been forgotten and taught again.
        demonstration_ids = {item for gesture in store.current_snapshot.gestures for item in gesture.demonstration_ids}
        losses += [
            f"demonstrations of the gesture {gesture.label}"
            for gesture in backed_up.gestures
            if not demonstration_ids.issuperset(gesture.demonstration_ids)
        ]
        if losses and not replace:
            raise InputError(
                f"{path} holds data that {state_directory} lacks ({'; '.join(losses)}), so it is unchanged. "
                "Give another file name, load it with `browline restore`, or discard that data with --replace."
            )
        with atomic.replace_file(path, private=True) as temporary_path:
            initialize_database(temporary_path)
            with open_transaction(temporary_path, writes=True) as backup:
                backup.copy_from(store)
                backup.set_history([store.current_snapshot])
    return store.current_snapshot.labels


def _read_backup_snapshot(path: Path) -> Snapshot:
    if not (path.exists() and path.stat().st_size):
        return Snapshot()
    try:
        with open_transaction(path) as backup:
            if len(backup.history) > 1:
                raise InputError(f"{path} is a state database, not a backup, so it is unchanged. Give another name.")
            return backup.current_snapshot
    except CorruptStateError:
        raise InputError(f"{path} is a damaged backup, so it is unchanged. Give another name, or delete it.") from None


def _describe_loss(backed_up: StoredClass, current: StoredClass | None) -> str | None:
    """Describe the data that replacing `backed_up` with `current` would lose, or return None.

    Ids are compared, not demonstration counts, because a label may have been forgotten and taught again.
    """
    if current is None:
        return f"the class {backed_up.label}"
    if backed_up.moments_id not in (current.moments_id, *current.previous_moments_ids):
        return f"demonstrations of {backed_up.label}"
    if backed_up.exemplar_ids and not current.exemplar_ids:
        return f"the exemplars of {backed_up.label}"
    return None


def restore_backup(state_directory: Path, path: Path) -> list[str]:
    """Replace the user classes with those of the backup at `path`, as one undoable change, and return their labels."""
    if not path.is_file() or path.resolve() == (state_directory / FILE_NAME).resolve():
        raise InputError(f"{path}: there is no such backup. Name a file that `browline backup` wrote.")
    _validate_backup(path)
    database_path = create_private_directory(state_directory) / FILE_NAME
    try:
        return _copy_backup(database_path, path)
    except CorruptStateError:
        corrupt_path = database_path.rename(database_path.with_name(f"damaged-{generate_id():x}.sqlite"))
        log.warning("The state was damaged, and was moved to %s. Delete it when you no longer need it.", corrupt_path)
        return _copy_backup(database_path, path)


def _copy_backup(database_path: Path, path: Path) -> list[str]:
    with open_transaction(path) as backup, open_transaction(database_path, writes=True) as store:
        store.copy_from(backup)
        restored = structs.replace(backup.current_snapshot, revision=generate_id(), description="a restore")
        store.set_history([*store.history, restored])
    return backup.current_snapshot.labels


def _validate_backup(path: Path) -> None:
    try:
        with open_transaction(path) as backup:
            _validate_classes(backup, path)
    except CorruptStateError as error:
        raise InputError(
            f"{path}: this backup is damaged, or is not Browline's, so nothing was changed. Use another."
        ) from error


def _validate_classes(backup: UserClassStore, path: Path) -> None:
    try:
        for stored_class in backup.current_snapshot.classes:
            normalise_label(stored_class.label)
            if not backup.read_moments(stored_class.moments_id):
                raise ValueError(f"the statistics of {stored_class.label} are missing")
            for exemplar_id in stored_class.exemplar_ids:
                decode_exemplar(backup.read_exemplar(exemplar_id) or b"")
        for gesture in backup.current_snapshot.gestures:
            normalise_label(gesture.label)
            for exemplar_id in gesture.exemplar_ids:
                decode_repetition(backup.read_exemplar(exemplar_id) or b"", gesture.signal)
    except (ValueError, msgspec.DecodeError) as error:
        raise InputError(f"{path}: this backup is damaged ({error}), so nothing was changed. Use another.") from error
