"""A flash target in a local state directory: this machine's, or a mounted card's. `browline link` serves one."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from browline.errors import InputError
from browline.recordings.label_file import get_labels_path
from browline.recordings.store import get_recordings_directory, is_being_written, is_recording
from browline_export.flashing import installation
from browline_export.flashing.target import RemoteRecording, SwitchResult, get_file_identity, read_chunks


class LocalTarget:
    def __init__(self, state_directory: Path) -> None:
        self._state_directory = state_directory.expanduser().absolute()

    def flash(self, name: str, size: int, checksum: str, chunks: Iterable[bytes]) -> SwitchResult:
        return installation.install_model(self._state_directory, name, size, checksum, chunks)

    def rollback(self) -> SwitchResult:
        return installation.roll_back_model(self._state_directory)

    def list_recordings(self) -> list[RemoteRecording]:
        if not self._state_directory.is_dir():
            raise InputError(f"there is no state directory {self._state_directory}. Give the board's with --state.")
        return [
            _describe_recording(path)
            for path in sorted(get_recordings_directory(self._state_directory).glob("*"))
            if is_recording(path)
        ]

    def read_recording(self, name: str, offset: int) -> Iterator[bytes]:
        return read_chunks(self._get_recording_path(name), offset)

    def compute_checksum(self, name: str) -> str:
        return compute_file_checksum(self._get_recording_path(name))

    def remove_recording(self, name: str) -> None:
        path = self._get_recording_path(name)
        path.unlink()
        get_labels_path(path).unlink(missing_ok=True)

    def _get_recording_path(self, name: str) -> Path:
        if not is_recording(path := get_recordings_directory(self._state_directory) / Path(name).name):
            raise InputError(f"the recording {name} is no longer on the board. Pull again.")
        return path


def compute_file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _describe_recording(path: Path) -> RemoteRecording:
    is_open, labels_path = is_being_written(path), get_labels_path(path)  # checked first, so that the size is final
    labels_content = labels_path.read_bytes() if labels_path.exists() else None
    return RemoteRecording(path.name, path.stat().st_size, get_file_identity(path), labels_content, is_open)
