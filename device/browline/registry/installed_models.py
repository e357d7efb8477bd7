"""The flashed models of a state directory, and the policies that select one.

A registry file lists the models, newest first. Replacing that file switches the model atomically.
"""

import hashlib
import logging
import re
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import field
from msgspec.structs import replace

from browline import atomic
from browline.errors import BrowlineError, InputError
from browline.model.archive import DEFAULT_MODEL_PATH, Model, load_model
from browline.state.directory import lock_directory
from browline.state.ownership import chown_to_parent_owner

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
REGISTRY_FILE_NAME = "installed.json"
MAX_INSTALLED_MODELS = 3
MAX_FAILED_STARTS = 3


class InstalledModel(msgspec.Struct, frozen=True):
    file_name: Annotated[str, msgspec.Meta(pattern=r"\A[\w-]+\.brow\Z")] = field(name="file")
    checksum: str = field(name="checksum")
    is_verified: bool = field(name="proven", default=False)
    """True once the model has run in the service on this board."""
    failed_start_count: int = field(name="failed_starts", default=0)


class _RegistryFile(msgspec.Struct):
    format_version: int = field(name="format_version")
    models: msgspec.Raw = field(name="models")


def get_models_directory(state_directory: Path) -> Path:
    return state_directory / "models"


def make_installed_model(name: str, checksum: str) -> InstalledModel:
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", Path(name).stem).strip("-")[:40]
    return InstalledModel(f"{stem or 'model'}-{checksum[:12]}.brow", checksum)


def get_model_path(state_directory: Path, entry: InstalledModel | None) -> Path:
    return get_models_directory(state_directory) / entry.file_name if entry else DEFAULT_MODEL_PATH


def list_installed_models(state_directory: Path) -> list[InstalledModel]:
    """Return the current model, then the rollback targets. The default model, which follows them, is not listed."""
    path = get_models_directory(state_directory) / REGISTRY_FILE_NAME
    try:
        registry = msgspec.json.decode(path.read_bytes(), type=_RegistryFile)
        if registry.format_version > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer Browline. Upgrade Browline here.")
        return msgspec.json.decode(registry.models, type=list[InstalledModel])
    except FileNotFoundError:
        return []
    except (msgspec.DecodeError, UnicodeDecodeError):
        log.warning("%s is damaged, so the models beside it are tried, newest first. Flash again to repair it.", path)
        files = sorted(path.parent.glob("*-*.brow"), key=lambda file: -file.stat().st_mtime)
        return [InstalledModel(file.name, hashlib.sha256(file.read_bytes()).hexdigest()) for file in files]


def get_current_installed_model(state_directory: Path) -> InstalledModel | None:
    """Return None if the default model is current."""
    return next(iter(list_installed_models(state_directory)), None)


def load_installed_model(state_directory: Path, entry: InstalledModel | None) -> Model:
    model = load_model(get_model_path(state_directory, entry))
    if entry and model.checksum != entry.checksum:
        raise InputError(f"{model.path} has changed since it was flashed. Flash it again.")
    return model


def load_current_model(state_directory: Path, model_path: Path | None = None) -> Model:
    """Policy of `replay`: `model_path`, or else the current model. There is no fallback, which could mask a failure."""
    return (
        load_model(model_path)
        if model_path
        else load_installed_model(state_directory, get_current_installed_model(state_directory))
    )


def resolve_model(state_directory: Path, model_path: Path | None = None) -> Model:
    """Policy of commands: `model_path`, or else the newest model that loads. The registry is not modified."""
    if model_path:
        return load_model(model_path)
    for entry in list_installed_models(state_directory):
        try:
            return load_installed_model(state_directory, entry)
        except InputError as error:
            log.warning("The flashed model cannot be used, so the previous one is used: %s", error)
    return load_model(DEFAULT_MODEL_PATH)


def load_service_model(state_directory: Path) -> Model:
    """Policy at service startup: the newest model that passes its tests. Each model that fails is unregistered."""
    for entry in list_installed_models(state_directory):
        try:
            return _load_and_verify_model(state_directory, entry)
        except BrowlineError as error:
            log.warning("The flashed model has failed, and is rolled back: %s", error)
            with suppress(OSError):  # a full disk must not stop the service
                unregister_model(state_directory, entry.checksum)
    return load_model(DEFAULT_MODEL_PATH)


def iter_fallback_models(state_directory: Path, failed_checksums: Container[str]) -> Iterator[Model]:
    """Policy of a running service: the other models that pass their self-test, newest first.

    A failed model stays registered, because the cause may be the sensors that are attached now.
    """
    for entry in [*list_installed_models(state_directory), None]:
        with suppress(BrowlineError):
            if (model := load_installed_model(state_directory, entry)).checksum not in failed_checksums:
                model.run_self_test()
                yield model


def set_current_model(state_directory: Path, entry: InstalledModel) -> None:
    with _edit_registry(state_directory) as entries:
        entries[:] = [entry, *(other for other in entries if other.checksum != entry.checksum)][:MAX_INSTALLED_MODELS]


def unregister_model(state_directory: Path, checksum: str) -> None:
    with _edit_registry(state_directory) as entries:
        entries[:] = [entry for entry in entries if entry.checksum != checksum]


def remove_unregistered_models(state_directory: Path) -> None:
    with lock_directory(get_models_directory(state_directory)):
        registered_names = {entry.file_name for entry in list_installed_models(state_directory)}
        for path in get_models_directory(state_directory).iterdir():
            if path.name not in registered_names and re.fullmatch(r".*-[0-9a-f]{12}\.brow|\..*\.draft", path.name):
                path.unlink()


def _load_and_verify_model(state_directory: Path, entry: InstalledModel) -> Model:
    if entry.is_verified:
        model = load_installed_model(state_directory, entry)
        model.run_self_test()
        return model
    from browline.registry.smoke_test import run_smoke_test

    if entry.failed_start_count >= MAX_FAILED_STARTS:
        raise InputError(
            f"{entry.file_name} crashed {entry.failed_start_count} starts in a row. It may need too much memory."
        )
    # The count is incremented first, because a model that crashes the process cannot record its failure.
    _update_entry(state_directory, replace(entry, failed_start_count=entry.failed_start_count + 1))
    model = load_installed_model(state_directory, entry)
    run_smoke_test(model)
    _update_entry(state_directory, replace(entry, is_verified=True, failed_start_count=0))
    return model


def _update_entry(state_directory: Path, entry: InstalledModel) -> None:
    with suppress(OSError), _edit_registry(state_directory) as entries:  # a full disk must not stop the service
        entries[:] = [entry if other.checksum == entry.checksum else other for other in entries]


@contextmanager
def _edit_registry(state_directory: Path) -> Iterator[list[InstalledModel]]:
    with lock_directory(get_models_directory(state_directory)):
        yield (entries := list_installed_models(state_directory))
        with atomic.replace_file(
            get_models_directory(state_directory) / REGISTRY_FILE_NAME, private=True
        ) as temporary_path:
            temporary_path.write_bytes(msgspec.json.encode({"format_version": FORMAT_VERSION, "models": entries}))
            chown_to_parent_owner(temporary_path)
