"""The interface of a flash target, and its result types."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol

from msgspec import Struct, field

CHUNK_BYTES = 1 << 18


class SwitchResult(Struct, frozen=True):
    """The result of a flash or a rollback."""

    model: str = field(name="model")
    checksum: str = field(name="checksum")
    previous_checksum: str | None = field(name="previous_checksum")
    """None for the default model."""
    is_service_running: bool = field(name="running")
    """Whether a running service has reported the new checksum."""
    cpu_ms_per_s: float = field(name="cpu_ms_per_s")
    classes: tuple[str, ...] = field(name="classes")
    carried_over: tuple[str, ...] = field(name="carried_over")
    not_carried_over: tuple[str, ...] = field(name="not_carried_over")
    state_directory: str = field(name="state")

    def format_text(self, action: str) -> str:
        lines = [f"{action} {self.model}: {len(self.classes)} classes, {self.cpu_ms_per_s:.0f} ms of CPU a second."]
        if self.carried_over:
            lines.append(f"Carried over: {', '.join(self.carried_over)}.")
        if self.not_carried_over:
            lines.append(f"Not carried over: {', '.join(self.not_carried_over)}. Teach these again, or roll back.")
        if self.is_service_running:
            return "\n".join([*lines, f"The service reports its checksum, {self.checksum[:12]}."])
        return "\n".join([*lines, f"No service runs on {self.state_directory}. The next start there uses this model."])


class RemoteRecording(Struct, frozen=True):
    """A recording on the board."""

    name: str = field(name="name")
    size_bytes: int = field(name="size")
    identity: tuple[int, int] = field(name="identity")
    labels: bytes | None = field(name="labels")
    is_being_written: bool = field(name="is_being_written")


class FlashTarget(Protocol):
    def flash(self, name: str, size: int, checksum: str, chunks: Iterable[bytes]) -> SwitchResult: ...

    def rollback(self) -> SwitchResult: ...

    def list_recordings(self) -> list[RemoteRecording]: ...

    def read_recording(self, name: str, offset: int) -> Iterator[bytes]: ...

    def compute_checksum(self, name: str) -> str: ...

    def remove_recording(self, name: str) -> None: ...


def read_chunks(path: Path, offset: int = 0) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(offset)
        yield from iter(lambda: file.read(CHUNK_BYTES), b"")


def get_file_identity(path: Path) -> tuple[int, int]:
    """Return the inode and ctime, which distinguish a file from its copy even when the board is this machine."""
    status = path.stat()
    return status.st_ino, status.st_ctime_ns
