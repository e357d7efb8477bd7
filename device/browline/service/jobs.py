"""Long-running commands. Each job has a thread, and a detached job continues after its client disconnects."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from browline.errors import BrowlineError
from browline.os_errors import describe_error
from browline.service.job_failures import JobFailure, JobFailureLog
from browline.service.messages import CommandResult

log = logging.getLogger(__name__)

SHUTDOWN_TIMEOUT_S = 10.0
CANCELLED_TEACHING_MESSAGE = "the demonstration was cancelled, and nothing was learnt."
INTERRUPTION_MESSAGES = {
    "teach": "the service stopped during the demonstration, so it was not learnt. Teach it again.",
    "record": "the service stopped during the recording. The data recorded until then is retained.",
}
"""Only the failures of these jobs are stored."""


class BusyError(BrowlineError):
    """The request conflicts with an operation in progress."""


def encode_error(error: Exception) -> dict[str, Any]:
    if isinstance(error, BrowlineError):
        return {"error": str(error), "exit_code": error.exit_code}
    if not isinstance(error, OSError):
        log.error("A command failed.", exc_info=error)
    return {"error": describe_error(error), "exit_code": BrowlineError.exit_code}


class Job:
    def __init__(
        self,
        name: str,
        run_command: Callable[["Job"], CommandResult],
        failures: JobFailureLog,
        label: str | None,
        is_detached: bool,
    ) -> None:
        self._name, self._failures, self._is_detached = name, failures, is_detached
        self.is_interrupted = False
        """True if the service's shutdown set `stop_event`, and False if a user did."""
        self.stop_event = threading.Event()
        self.notices: deque[dict[str, Any]] = deque(maxlen=100)
        self.outcome: dict[str, Any] | None = None
        """The encoded result or error, or None while the job runs."""
        self.on_change: Callable[[], object] = lambda: None
        self.label = label
        self.repetition_count: int | None = None
        """The number of repetitions so far, while a gesture is being taught."""
        self.thread = threading.Thread(target=self._run_work, args=[run_command], name=name, daemon=True)
        self._id = time.time_ns() // 1000
        self.set_phase("starting")

    def set_phase(self, phase: str, seconds: float | None = None) -> None:
        self._phase = phase, seconds, time.monotonic()

    def to_json(self) -> dict[str, Any]:
        phase, seconds, start_s = self._phase
        progress = {"phase": phase, "seconds": seconds, "elapsed_s": round(time.monotonic() - start_s, 2)}
        return {
            "id": self._id,
            "label": self.label,
            **progress,
            "repetitions": self.repetition_count,
            "outcome": self.outcome,
        }

    def report_progress(self, message: str, level: int = logging.INFO) -> None:
        """Queue `message` for the client, which logs it at `level`."""
        self.notices.append({"notice": message, "level": level})
        self.on_change()

    def _run_work(self, run_command: Callable[["Job"], CommandResult]) -> None:
        stores_failure = self._name in INTERRUPTION_MESSAGES
        if stores_failure:
            self._failures.begin_job(JobFailure(self._id, self._name, self.label, INTERRUPTION_MESSAGES[self._name]))
        try:
            outcome = run_command(self).to_json()
        except Exception as error:  # the client receives the error
            outcome = encode_error(error)
        if stores_failure:
            self._failures.end_job(self._id, self._get_unreported_error(outcome))
        self.set_phase("done")
        self.outcome = outcome
        self.on_change()

    def _get_unreported_error(self, outcome: dict[str, Any]) -> str | None:
        """Return None if the job succeeded, a user cancelled it, or its client is waiting for `outcome`."""
        if outcome.get("error") == CANCELLED_TEACHING_MESSAGE or not (self._is_detached or self.is_interrupted):
            return None
        return outcome.get("error") or (outcome["text"] if outcome["facts"].get("problem") else None)


class JobManager:
    """Runs at most one job per command name, and retains the latest so that the dashboard can show its outcome."""

    def __init__(self, failures: JobFailureLog) -> None:
        self._failures = failures
        self._jobs: dict[str, Job] = {}
        self._lock = threading.Lock()
        self._is_closed = False

    def start_job(
        self, name: str, run_command: Callable[[Job], CommandResult], label: str | None, is_detached: bool
    ) -> Job:
        with self._lock:
            if self._is_closed:
                raise BusyError("the service is stopping. Try again in a moment.")
            if name in self._jobs and self._jobs[name].outcome is None:
                raise BusyError(f"another `{name}` job is running. Wait for it to end.")
            job = self._jobs[name] = Job(name, run_command, self._failures, label, is_detached)
            job.thread.start()
        return job

    def stop_job(self, name: str) -> None:
        if job := self._jobs.get(name):
            job.stop_event.set()

    def to_json(self) -> dict[str, Any]:
        return {name: job.to_json() for name, job in self._jobs.copy().items()}

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT_S
        for job in self._jobs.values():
            job.is_interrupted = not job.stop_event.is_set()
            job.stop_event.set()
        for job in self._jobs.values():
            job.thread.join(max(deadline - time.monotonic(), 0))
