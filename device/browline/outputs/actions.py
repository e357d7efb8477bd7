"""Runs the `[[actions]]` of settings.toml. Every action has its own thread and bounded queue."""

import asyncio
import logging
import os
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from browline.decisions import Decision, Event, Gesture, OutputMessage
from browline.errors import BrowlineError
from browline.outputs.json_lines import encode_message
from browline.state.action_settings import ActionSettings, Trigger

log = logging.getLogger(__name__)

MAX_QUEUED_MESSAGES = 8
SHUTDOWN_TIMEOUT_S = 2.0


class ActionRunner:
    """`send` never blocks. On exit, queued actions get SHUTDOWN_TIMEOUT_S, and running commands are then killed."""

    def __init__(self, actions: Sequence[ActionSettings]) -> None:
        self._workers = [_ActionWorker(number, action) for number, action in enumerate(actions, 1)]

    def __enter__(self) -> Self:
        for worker in self._workers:
            worker.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT_S
        for worker in self._workers:
            worker.close_queue()
        for worker in self._workers:
            worker.thread.join(max(deadline - time.monotonic(), 0))
            worker.cancel_runs()

    def send(self, message: OutputMessage) -> None:
        if not isinstance(message, Decision):
            for worker in self._workers:
                if worker.action.matches_event(*_get_trigger_and_label(message)):
                    worker.put(message)

    def get_status(self) -> list[dict[str, Any]]:
        return [worker.get_status() for worker in self._workers]


class _ActionWorker:
    def __init__(self, number: int, action: ActionSettings) -> None:
        self.action = action
        # Any part of a URL or an argument may be a secret, so the default name has neither.
        self._name = action.name or f"{number}: {Path(action.command[0]).name if action.command else 'POST'}"
        self.thread = threading.Thread(target=self._process_queue, name=f"action {number}", daemon=True)
        self._queue: deque[Event | Gesture] = deque(maxlen=MAX_QUEUED_MESSAGES)
        self._condition = threading.Condition()
        self._process: subprocess.Popen[bytes] | None = None
        self._is_closed = self._is_running = False
        self._run_count = self._failure_count = self._drop_count = 0
        self._last_error: str | None = None

    def put(self, message: Event | Gesture) -> None:
        with self._condition:
            self._drop_count += len(self._queue) == MAX_QUEUED_MESSAGES
            self._queue.append(message)
            self._condition.notify()

    def close_queue(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify()

    def cancel_runs(self) -> None:
        with self._condition:
            self._queue.clear()
        self._kill_process_group()

    def get_status(self) -> dict[str, Any]:
        with self._condition:
            return {
                "name": self._name,
                "on": self.action.list_triggers(),
                "label": self.action.label,
                "runs": self._run_count,
                "failures": self._failure_count,
                "drops": self._drop_count,
                "pending": len(self._queue) + self._is_running,
                "error": self._last_error,
            }

    def _process_queue(self) -> None:
        while message := self._wait_for_message():
            error_message = None
            try:
                self._run_action(message)
            except BrowlineError as error:
                error_message = str(error)
            except (TimeoutError, subprocess.TimeoutExpired):
                error_message = f"timed out after {self.action.timeout_s:g} s (timeout_s)."
            except Exception as error:  # its own text may contain the URL or the arguments
                error_message = f"{_describe_cause(error)}."
            if error_message and error_message != self._last_error:
                log.warning("Action %s failed: %s", self._name, error_message)
            with self._condition:
                self._run_count += 1
                self._failure_count += error_message is not None
                self._is_running, self._last_error = False, error_message

    def _wait_for_message(self) -> Event | Gesture | None:
        with self._condition:
            self._condition.wait_for(lambda: self._queue or self._is_closed)
            self._is_running = bool(self._queue)
            return self._queue.popleft() if self._queue else None

    def _run_action(self, message: Event | Gesture) -> None:
        trigger, label = _get_trigger_and_label(message)
        values = {"trigger": trigger, "label": label, "t": f"{message.t:.3f}"}
        if self.action.url:
            asyncio.run(_post_json(self.action.expand_url(values), encode_message(message), self.action.timeout_s))
        else:
            self._run_command(values)

    def _run_command(self, values: Mapping[str, str]) -> None:
        self._process = process = subprocess.Popen(
            self.action.expand_command(values),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {f"BROWLINE_{name.upper()}": value for name, value in values.items()},
            start_new_session=True,
        )
        try:
            exit_code = process.wait(self.action.timeout_s)
        finally:
            self._kill_process_group()
            process.wait()
        if exit_code:
            cause = f"exited with status {exit_code}" if exit_code > 0 else f"was ended by signal {-exit_code}"
            raise BrowlineError(f"the command {cause}.")

    def _kill_process_group(self) -> None:
        if (process := self._process) and process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


async def _post_json(url: str, body: bytes, timeout_s: float) -> None:
    """Unlike a socket timeout, `timeout_s` also limits a server that responds one byte at a time."""
    import aiohttp
    from yarl import URL

    headers = {"Content-Type": "application/json"}
    async with (
        asyncio.timeout(timeout_s),
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as session,
        # aiohttp would decode delimiters such as `;` in a string, which would make a label part of the syntax.
        session.post(URL(url, encoded=True), data=body, headers=headers, allow_redirects=False) as response,
    ):
        if response.status >= 300:
            raise BrowlineError(f"the server responded with status {response.status}.")


def _describe_cause(error: Exception) -> str:
    """Return the errno's text, or else the type name. A DNS or TLS error has a code that is not an errno."""
    is_system_error = isinstance(error, OSError) and type(error.__cause__ or error).__module__ == "builtins"
    error_number = getattr(error, "errno", None)
    return os.strerror(error_number) if is_system_error and error_number else type(error).__name__


def _get_trigger_and_label(message: Event | Gesture) -> tuple[Trigger, str]:
    return (message.event, message.activity) if isinstance(message, Event) else ("gesture", message.gesture)
