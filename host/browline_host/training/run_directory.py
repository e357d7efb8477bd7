"""Locks a run directory, and checks that it is resumed only with its original settings and clips."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import filelock
import msgspec

from browline import atomic
from browline.datasets.dataset import Dataset
from browline.errors import InputError
from browline.output_formats import RUN_SETTINGS
from browline.output_paths import check_output_directory, check_output_file
from browline_host.masks.unlabelled import find_unlabelled_clips
from browline_host.training.processes import get_process_count, run_on_leader
from browline_host.training.settings import TrainSettings

SETTINGS_FILE, LOCK_FILE = "settings.json", ".lock"


def describe_run(dataset: Dataset, settings: TrainSettings, **parameters: object) -> dict[str, Any]:
    """Return the inputs that a result depends on. Moving or copying the data set does not change them."""
    digest = hashlib.sha256()
    for split, clips in {**dataset.splits, "unlabelled": find_unlabelled_clips(settings.unlabelled)}.items():
        for clip in clips:
            files = [file for path in clip.files for file in (path.iterdir() if path.is_dir() else [path])]
            size = sum(file.stat().st_size for file in files if file.exists())
            digest.update(ascii((split, clip.label, clip.name, clip.subject, size)).encode())
    metadata = {"clips": f"{len(dataset.clips)} clips, {digest.hexdigest()[:12]}", "processes": get_process_count()}
    return dict(json.loads(msgspec.json.encode({**settings.get_overrides(), **metadata, **parameters}, enc_hook=str)))


@contextmanager
def lock_run_directory(directory: Path, settings: Mapping[str, Any]) -> Iterator[None]:
    """Lock `directory` against other runs. Raise `InputError` if it contains results for other `settings`."""
    with ExitStack() as stack:
        run_on_leader(lambda: _acquire_directory(directory, settings, stack))
        yield


def _acquire_directory(directory: Path, settings: Mapping[str, Any], stack: ExitStack) -> None:
    check_output_directory(directory)
    directory.mkdir(parents=True, exist_ok=True)
    _validate_contents(directory)  # before locking, which creates or truncates LOCK_FILE
    try:
        stack.enter_context(filelock.FileLock(directory / LOCK_FILE, timeout=0))
    except filelock.Timeout:
        raise InputError(f"another run is using {directory}. Wait for it to end, or use another -o.") from None
    # Settings are compared only if there are results, so that a rejected command does not block the corrected one.
    if _has_content(directory):
        stored_settings = json.loads((directory / SETTINGS_FILE).read_bytes())
        if changed_keys := [
            key for key in {**stored_settings, **settings} if stored_settings.get(key) != settings.get(key)
        ]:
            changes = "; ".join(
                f"{key} was {_format_value(stored_settings.get(key))}, not {_format_value(settings.get(key))}"
                for key in changed_keys
            )
            raise InputError(
                f"{directory} contains a run with other settings ({changes}). "
                "To resume it, repeat its command. To restart, delete the directory or use another -o."
            )
    for temporary_path in directory.rglob(
        atomic.TEMPORARY_FILE_PATTERN
    ):  # left by a run that was killed during a write
        temporary_path.unlink()
    atomic.write_file(directory / SETTINGS_FILE, json.dumps(settings, indent=1))


def _has_content(directory: Path) -> bool:
    return any(path.name != SETTINGS_FILE and not path.name.startswith(".") for path in directory.iterdir())


def _validate_contents(directory: Path) -> None:
    settings, lock = directory / SETTINGS_FILE, directory / LOCK_FILE
    check_output_file(settings, RUN_SETTINGS)
    if not _has_bytes(settings) and (_has_content(directory) or _has_bytes(lock)):
        raise InputError(
            f"{directory} is not empty, and has no {SETTINGS_FILE} that identifies a run. "
            f"Use an empty or new directory."
        )


def _has_bytes(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _format_value(value: object) -> str:
    return "the default" if value is None else json.dumps(value)
