"""The board's side of a flash and a rollback. After any interruption, the registry lists only valid models."""

import errno
import fcntl
import hashlib
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from browline import atomic
from browline.errors import BrowlineError, CheckFailedError, InputError
from browline.model.archive import DEFAULT_MODEL_PATH, MAX_MODEL_BYTES, Model, load_model, read_members
from browline.os_errors import describe_error
from browline.registry import installed_models
from browline.registry.smoke_test import run_smoke_test
from browline.service.client import ServiceClient, connect_service
from browline.state.directory import create_private_directory
from browline.state.ownership import chown_to_parent_owner, chown_tree_to_parent_owner, create_directories
from browline.teaching.class_manager import ClassManager
from browline_export.flashing.target import SwitchResult

log = logging.getLogger(__name__)

RESERVED_BYTES = 20_000_000  # the service must still be able to write its diary
LOCK_TIMEOUT_S = 90


def install_model(
    state_directory: Path, name: str, size_bytes: int, checksum: str, chunks: Iterable[bytes]
) -> SwitchResult:
    if size_bytes > MAX_MODEL_BYTES:
        raise InputError(f"{name} is larger than a model may be ({MAX_MODEL_BYTES >> 20} MB). Export a smaller one.")
    installed = installed_models.make_installed_model(name, checksum)
    with _lock_incoming_directory(state_directory) as incoming_directory:
        if shutil.disk_usage(incoming_directory).free < size_bytes + RESERVED_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(state_directory))
        temporary_path, path = (
            incoming_directory / installed.file_name,
            installed_models.get_model_path(state_directory, installed),
        )
        _receive_model(temporary_path, name, size_bytes, checksum, chunks)
        try:
            result = _prepare_model(state_directory, load_model(temporary_path), name)
        except BrowlineError as error:
            raise type(error)(str(error).replace(str(temporary_path), name)) from error
        temporary_path.replace(path)
        atomic.sync_path(path.parent)
        service = connect_service(state_directory)
        _switch_model(
            service,
            state_directory,
            path,
            checksum,
            partial(installed_models.set_current_model, state_directory, replace(installed, is_verified=bool(service))),
        )
    return replace(result, is_service_running=bool(service))


def roll_back_model(state_directory: Path) -> SwitchResult:
    nothing_to_roll_back = InputError(
        f"no model has been flashed into {state_directory}, so there is nothing to roll back."
    )
    if not installed_models.get_models_directory(state_directory).exists():
        raise nothing_to_roll_back
    with _lock_incoming_directory(state_directory):
        registered, service = installed_models.list_installed_models(state_directory), connect_service(state_directory)
        running_checksum = service.get_status()["model"]["checksum"] if service else ""
        # A killed flash may have switched the service but not the registry. That model is then the one to roll back.
        if running_checksum in (
            "",
            read_members(DEFAULT_MODEL_PATH)[0],
            *(installed.checksum for installed in registered),
        ):
            if not registered:
                raise nothing_to_roll_back
            running_checksum = registered.pop(0).checksum
        model = installed_models.load_installed_model(state_directory, registered[0] if registered else None)
        result = _prepare_model(state_directory, model, registered[0].file_name if registered else "the default model")
        _switch_model(
            service,
            state_directory,
            model.path,
            model.checksum,
            partial(installed_models.unregister_model, state_directory, running_checksum),
        )
    return replace(result, previous_checksum=running_checksum, is_service_running=bool(service))


def _receive_model(temporary_path: Path, name: str, size_bytes: int, checksum: str, chunks: Iterable[bytes]) -> None:
    digest = hashlib.sha256()
    temporary_path.touch(0o600)
    chown_to_parent_owner(temporary_path)
    with temporary_path.open("wb") as file:
        for chunk in chunks:
            digest.update(chunk)
            if file.tell() + len(chunk) > size_bytes:
                break
            file.write(chunk)
    if digest.hexdigest() != checksum:
        raise CheckFailedError(f"{name} was corrupted in transfer: its checksum differs. Flash it again.")
    atomic.sync_path(temporary_path)


def _prepare_model(state_directory: Path, model: Model, name: str) -> SwitchResult:
    """Smoke-test `model` and re-encode the exemplars for it, while the current model still serves."""
    cpu_ms_per_s = run_smoke_test(model)
    class_list = ClassManager(state_directory, model).list_classes()
    current = installed_models.get_current_installed_model(state_directory)
    return SwitchResult(
        model=name,
        checksum=model.checksum,
        previous_checksum=current.checksum if current else None,
        is_service_running=False,
        cpu_ms_per_s=round(cpu_ms_per_s, 1),
        classes=class_list.classes,
        carried_over=tuple(summary.label for summary in class_list.taught if not summary.inactive_reason),
        not_carried_over=tuple(class_list.not_carried_over),
        state_directory=str(state_directory),
    )


def _switch_model(
    service: ServiceClient | None, state_directory: Path, path: Path, checksum: str, commit: Callable[[], None]
) -> None:
    """Switch the service before `commit`, so that a model which it cannot run never becomes the start-up model."""
    if service and (reported_checksum := service.switch_model(path)["model"]["checksum"]) != checksum:
        raise CheckFailedError(
            f"the service reports the model {reported_checksum[:12]}, not {checksum[:12]}. See its log."
        )
    try:
        commit()
    except OSError:
        if service:
            service.switch_model(
                installed_models.get_model_path(
                    state_directory, installed_models.get_current_installed_model(state_directory)
                )
            )
        raise


@contextmanager
def _lock_incoming_directory(state_directory: Path) -> Iterator[Path]:
    """Take the flash lock, and yield an empty directory for incoming files. Leftovers of a killed flash are deleted."""
    try:
        if not state_directory.exists():
            log.info(
                "%s is a new state directory. If it should be on a card, check that the card is mounted.",
                state_directory,
            )
        create_private_directory(state_directory)
        incoming_directory = create_directories(installed_models.get_models_directory(state_directory) / "incoming")
        descriptor = os.open(incoming_directory, os.O_RDONLY)
        try:
            _acquire_lock(descriptor)
            _remove_leftovers(state_directory, incoming_directory)
            try:
                yield incoming_directory
            finally:
                with suppress(OSError):
                    _remove_leftovers(state_directory, incoming_directory)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise BrowlineError(f"{describe_error(error)} The current model stays.") from error


def _acquire_lock(descriptor: int) -> None:
    for attempt in range(LOCK_TIMEOUT_S * 5):
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not attempt:
            log.info("Waiting for another flash to end.")
        time.sleep(0.2)
    raise BrowlineError(
        f"timed out after {LOCK_TIMEOUT_S} s waiting for another flash or rollback. Retry when it ends."
    )


def _remove_leftovers(state_directory: Path, incoming_directory: Path) -> None:
    for path in incoming_directory.iterdir():
        path.unlink()
    installed_models.remove_unregistered_models(state_directory)
    chown_tree_to_parent_owner(installed_models.get_models_directory(state_directory))
