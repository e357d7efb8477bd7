"""Failed and interrupted jobs, stored across restarts until a user dismisses them."""

import logging
import threading
from pathlib import Path
from typing import Any

import msgspec
from msgspec import field

from browline import atomic
from browline.errors import BrowlineError
from browline.os_errors import describe_error

log = logging.getLogger(__name__)

FILE_NAME = "job-failures.json"
MAX_FAILURE_COUNT = 20


class JobFailure(msgspec.Struct, frozen=True):
    id: int = field(name="id")
    """The job's ID, which is its start time in Unix microseconds."""
    job: str = field(name="job")
    label: str | None = field(name="label")
    message: str = field(name="message")


class JobFailureLog:
    """Thread-safe. A job's interruption is written before the job runs, since it cannot be written after a crash."""

    def __init__(self, state_directory: Path) -> None:
        self._path = state_directory / FILE_NAME
        self._lock = threading.Lock()
        self._running: dict[int, JobFailure] = {}
        self._failures: list[JobFailure] = []
        try:
            if self._path.exists():
                self._failures = msgspec.json.decode(self._path.read_bytes(), type=list[JobFailure])
        except (OSError, ValueError) as error:
            log.warning("Cannot read the job failures in %s: %s", self._path, describe_error(error))

    def begin_job(self, interruption: JobFailure) -> None:
        """Store `interruption`, which the next process reports unless `end_job` is called."""
        with self._lock:
            self._running[interruption.id] = interruption
            self._write_file()

    def end_job(self, job_id: int, error_message: str | None) -> None:
        with self._lock:
            interruption = self._running.pop(job_id)
            if error_message:
                failure = msgspec.structs.replace(interruption, message=error_message)
                self._failures = [*self._failures, failure][-MAX_FAILURE_COUNT:]
            self._write_file()

    def dismiss_failure(self, job_id: int) -> None:
        with self._lock:
            self._failures = [failure for failure in self._failures if failure.id != job_id]
            self._write_file()

    def to_json(self) -> list[dict[str, Any]]:
        return list(map(msgspec.to_builtins, self._failures))

    def _write_file(self) -> None:
        try:
            if failures := [*self._failures, *self._running.values()]:
                atomic.write_file(self._path, msgspec.json.encode(failures[-MAX_FAILURE_COUNT:]), private=True)
            else:
                self._path.unlink(missing_ok=True)
        except (OSError, BrowlineError) as error:  # the job may write to another disk, so it still runs
            log.warning("Job failures cannot be stored: %s", describe_error(error))
