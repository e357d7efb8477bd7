"""The client of a state directory's service. It imports neither onnxruntime nor OpenCV, so commands start quickly."""

import http.client
import json
import logging
import socket
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import msgspec

from browline.errors import BrowlineError, CheckFailedError
from browline.service.endpoint import open_socket_path, read_token
from browline.service.messages import CommandResult, ServiceStatus
from browline.state.directory import resolve_state_directory

if TYPE_CHECKING:
    from browline.decisions import Decision, Event, OutputMessage

log = logging.getLogger(__name__)

RESPONSE_TIMEOUT_S = 600  # re-encoding every exemplar takes minutes on a small board


class ServiceUnavailableError(BrowlineError):
    """The service is not running, or closed the connection."""


class _Connection(http.client.HTTPConnection):
    def __init__(self, state_directory: Path) -> None:
        super().__init__("localhost")
        self._state_directory = state_directory

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(RESPONSE_TIMEOUT_S)
        with open_socket_path(self._state_directory) as path:
            self.sock.connect(path)


class ServiceClient:
    """An error response is raised as a BrowlineError with the same exit code."""

    def __init__(self, state_directory: Path) -> None:
        self.state_directory = state_directory

    def get_status(self) -> dict[str, Any]:
        """Return the status as decoded JSON."""
        return self._request_result("GET", "/api/status")

    def get_typed_status(self) -> ServiceStatus:
        return msgspec.convert(self.get_status(), ServiceStatus)

    def get_diary_entries(self, start: float, end: float) -> list[tuple[str, float, float]]:
        """Return (activity, start, end) rows in Unix seconds, including the activity in progress."""
        return list(self._request_result("GET", f"/api/diary/entries?start={start}&end={end}")["entries"])

    def send_command(self, name: str, **arguments: Any) -> CommandResult:
        """Wait for the result of the command `name`, and log its progress notices as they arrive."""
        response = self._request_result("POST", f"/api/{name}", arguments)
        return CommandResult(response["facts"], response["text"])

    def switch_model(self, path: Path) -> dict[str, Any]:
        """Return the status when the model at `path` is active. On an error, the current model stays active."""
        self.send_command("model", path=str(path.absolute()))
        return self.get_status()

    @overload
    def listen(
        self, seconds: float | None = None, *, gestures: Literal[False] = False
    ) -> "Iterator[Decision | Event]": ...

    @overload
    def listen(self, seconds: float | None = None, *, gestures: bool) -> "Iterator[OutputMessage]": ...

    def listen(self, seconds: float | None = None, *, gestures: bool = False) -> "Iterator[OutputMessage]":
        """Yield decisions, events and optionally gestures, for `seconds` or until the service stops.

        A slow consumer loses the oldest messages.
        """
        from browline.decisions import Decision, Event, Gesture

        with suppress(ServiceUnavailableError):
            for line in self._iter_response_lines("GET", f"/api/decisions?probabilities=1&seconds={seconds or 'inf'}"):
                if "gesture" not in line:
                    yield msgspec.convert(line, Event) if "event" in line else msgspec.convert(line, Decision)
                elif gestures:
                    yield msgspec.convert(line, Gesture)

    def _request_result(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> dict[str, Any]:
        with closing(self._iter_response_lines(method, path, body)) as lines:
            for line in lines:
                if "notice" not in line:
                    return line
                log.log(line["level"], "%s", line["notice"])
        raise self._make_unavailable_error()

    def _iter_response_lines(
        self, method: str, path: str, body: Mapping[str, Any] | None = None
    ) -> Generator[dict[str, Any], None, None]:
        try:
            with closing(_Connection(self.state_directory)) as connection:
                connection.connect()  # a listening service has written its token, so connect first
                headers = {
                    "Authorization": f"Bearer {read_token(self.state_directory)}",
                    "Content-Type": "application/json",
                }
                connection.request(method, path, None if body is None else json.dumps(body), headers)
                with connection.getresponse() as response:
                    for line in map(json.loads, filter(bytes.strip, response)):
                        if "error" in line:
                            raise (CheckFailedError if line.get("exit_code") == 1 else BrowlineError)(line["error"])
                        yield line
        except TimeoutError as error:
            raise BrowlineError(
                f"the service sent no response in {RESPONSE_TIMEOUT_S} s. Restart it: sudo systemctl restart browline"
            ) from error
        except (ConnectionError, FileNotFoundError, NotADirectoryError, http.client.HTTPException) as error:
            raise self._make_unavailable_error() from error

    def _make_unavailable_error(self) -> ServiceUnavailableError:
        return ServiceUnavailableError(
            f"the service on {self.state_directory} has stopped. See why with: journalctl -u browline"
        )


def connect_service(state_directory: Path | None = None) -> ServiceClient | None:
    """Return None if no service runs on `state_directory`. Wait for a service that is starting."""
    client = ServiceClient(resolve_state_directory(state_directory))
    try:
        client.get_status()
    except ServiceUnavailableError:
        return None
    return client


def require_service(state_directory: Path | None = None) -> ServiceClient:
    if client := connect_service(state_directory):
        return client
    raise BrowlineError(
        f"no service runs on {resolve_state_directory(state_directory)}. Start one with `browline service run`."
    )
