"""Copies a board's recordings, and resumes an interrupted copy. No local file is overwritten."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from browline import atomic
from browline.errors import CheckFailedError, InputError
from browline.output_paths import check_output_directory
from browline.progress import track_progress
from browline.recordings.format import SUFFIX
from browline.recordings.label_file import format_initial_labels, get_labels_path
from browline.recordings.reader import open_recording
from browline.recordings.store import is_recording
from browline.state.ownership import create_directories
from browline_export.flashing.local import compute_file_checksum
from browline_export.flashing.target import FlashTarget, RemoteRecording, get_file_identity

log = logging.getLogger(__name__)


@dataclass
class PullResult:
    copied: list[str] = field(default_factory=list)
    present: list[str] = field(default_factory=list)
    """The recordings that already exist locally."""
    removed: list[str] = field(default_factory=list)
    being_recorded: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    """The recordings that differ between the two sides, or whose labels were edited on both."""
    byte_count: int = 0

    def to_json(self, output_directory: Path) -> dict[str, object]:
        return {
            "copied": self.copied,
            "present": self.present,
            "removed": self.removed,
            "being_recorded": self.being_recorded,
            "conflicts": self.conflicts,
            "bytes": self.byte_count,
            "folder": str(output_directory),
        }

    def format_text(self, output_directory: Path) -> str:
        names_by_heading = {
            f"Copied to {output_directory} ({self.byte_count / 1e6:.1f} MB)": self.copied,
            "Already copied": self.present,
            "Removed from the board": self.removed,
            "Still being recorded": self.being_recorded,
            "Different on the two sides": self.conflicts,
        }
        lines = [f"{heading}: {len(names)}" for heading, names in names_by_heading.items() if names]
        return "\n".join(lines) or "The board has no recordings."


def pull_recordings(target: FlashTarget, output_directory: Path, *, remove: bool = False) -> PullResult:
    """Copy new recordings to `output_directory`. A recording in any of its subdirectories counts as present."""
    check_output_directory(output_directory)
    result, remote_recordings = PullResult(), target.list_recordings()
    local_paths = [path for path in sorted(output_directory.rglob("*")) if is_recording(path)]
    if {get_file_identity(path) for path in local_paths} & {recording.identity for recording in remote_recordings}:
        raise InputError(f"{output_directory} holds the board's own recordings. Give -o another directory.")
    paths_by_name = {path.name: path for path in local_paths}
    for recording in track_progress(remote_recordings, "Pulling recordings"):
        name = Path(recording.name).name
        if name != recording.name or not name.lower().endswith(SUFFIX):
            raise InputError(f"the board lists {recording.name!r}, which is not a plain file name. Rename it there.")
        if recording.is_being_written:
            result.being_recorded.append(name)
            continue
        if name not in paths_by_name and os.path.lexists(output_directory / name):
            log.warning(
                "%s is not a recording, so it is left as it is. Rename it, and pull again.", output_directory / name
            )
            result.conflicts.append(name)
            continue
        if (path := paths_by_name.get(name)) is None:
            result.byte_count += _copy_recording(target, recording, path := create_directories(output_directory) / name)
            result.copied.append(name)
        elif path.stat().st_size != recording.size_bytes or (
            remove and compute_file_checksum(path) != target.compute_checksum(name)
        ):
            log.warning("%s differs from the board's file of that name. Rename or delete it, and pull again.", path)
            result.conflicts.append(name)
            continue
        else:
            result.present.append(name)
        if not _merge_labels(path, recording.labels):
            log.warning(
                "%s was edited on both sides, and is left as it is. Delete one of the two.", get_labels_path(path)
            )
            result.conflicts.append(name)
        elif remove:
            target.remove_recording(name)
            result.removed.append(name)
    return result


def _copy_recording(target: FlashTarget, recording: RemoteRecording, path: Path) -> int:
    """Return the number of bytes transferred. If the checksum fails after a resume, the file is copied again."""
    partial_path, byte_count = path.with_name(f".{path.name}.part"), 0
    for _ in range(2):
        partial_path.touch(0o600)
        with partial_path.open("ab") as file:
            byte_count += sum(map(file.write, target.read_recording(recording.name, file.tell())))
        if compute_file_checksum(partial_path) == target.compute_checksum(recording.name):
            atomic.sync_path(partial_path)
            partial_path.replace(path)
            atomic.sync_path(path.parent)
            return byte_count
        partial_path.unlink()
    raise CheckFailedError(f"{recording.name} failed its checksum twice. Check the board's card and this disk.")


def _merge_labels(recording_path: Path, remote_content: bytes | None) -> bool:
    """Keep the version of the label file that was edited. Return False if both were."""
    path, initial_content = get_labels_path(recording_path), None
    local_content = path.read_bytes() if path.exists() else None
    if remote_content is None or remote_content == local_content:
        return True
    if local_content is not None:
        with suppress(InputError):
            metadata = open_recording(recording_path).metadata
            initial_content = format_initial_labels(metadata.get("label"), metadata.get("subject")).encode()
    if local_content in (None, initial_content):
        atomic.write_file(path, remote_content, private=True)
        return True
    return remote_content == initial_content
