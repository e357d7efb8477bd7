"""The service's HTTP routes. Commands and the dashboard use the same ones."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from browline.errors import InputError
from browline.labels import MAX_LABEL_CHARACTERS
from browline.outputs.json_lines import encode_message
from browline.service.handlers import COMMAND_HANDLERS, SensorCommandHandler
from browline.service.http import authentication
from browline.service.http.dashboard import DashboardViews
from browline.service.http.error_page import render_error_page
from browline.service.http.responses import get_query_number, make_json_response
from browline.service.jobs import BusyError, encode_error
from browline.service.messages import CommandResult
from browline.service.service import Service

MAX_REQUEST_BYTES = 64 * 1024
MAX_LISTENERS = 32
HEARTBEAT_INTERVAL_S = 10.0
WRITE_TIMEOUT_S = 60.0
JSON_LINES = "application/x-ndjson"
# By path: the content type, the format of one message, and the heartbeat.
STREAM_FORMATS = {
    "/api/decisions": (JSON_LINES, b"%s\n", b"\n"),
    "/api/events": ("text/event-stream", b"data: %s\n\n", b":\n\n"),
}


def make_app(service: Service) -> web.Application:
    @web.middleware
    async def authorise_and_handle(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            authentication.authorise_request(request, service.state_directory)
            return await handler(request)
        except web.HTTPError as error:
            if "text/html" in request.headers.get("Accept", ""):
                response = render_error_page(error)
            else:
                response = make_json_response({"error": error.reason}, error.status)
            response.headers.update(
                {key: error.headers[key] for key in _FORWARDED_ERROR_HEADERS if key in error.headers}
            )
            return response
        except Exception as error:  # the client receives the error, and the service continues
            return make_json_response(encode_error(error), 409 if isinstance(error, BusyError) else 400)

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        for name, value in authentication.HEADERS.items():
            response.headers.setdefault(name, value)

    app, api = web.Application(middlewares=[authorise_and_handle], client_max_size=MAX_REQUEST_BYTES), _Api(service)
    app.on_response_prepare.append(add_headers)
    app.on_shutdown.append(api.close_streams)
    app.router.add_get("/api/status", api.get_status)
    for path in STREAM_FORMATS:
        app.router.add_get(path, api.stream_messages, allow_head=False)
    for name in COMMAND_HANDLERS:
        app.router.add_post(f"/api/{name}", api.handle_command, name=name)
    app.add_routes(DashboardViews(service).list_routes())
    return app


_FORWARDED_ERROR_HEADERS = ("WWW-Authenticate", "Allow")


class _Api:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._listeners: set[asyncio.Event] = set()
        self._is_closing = False

    async def get_status(self, _: web.Request) -> web.Response:
        return make_json_response(self._service.get_status())

    async def handle_command(self, request: web.Request) -> web.StreamResponse:
        name = str(request.match_info.route.name)
        try:
            command = msgspec.json.decode(await request.read() or b"{}", type=COMMAND_HANDLERS[name])
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"invalid request body for `{name}`: {error}.") from error
        if any(getattr(command, field) for field in command.path_fields) and not authentication.is_local(request):
            raise web.HTTPForbidden(reason="A file path is accepted only over the local Unix socket.")
        if not isinstance(command, SensorCommandHandler):
            return make_json_response((await asyncio.to_thread(command.run_in_service, self._service)).to_json())
        label = (getattr(command, "label", None) or "")[:MAX_LABEL_CHARACTERS] or None
        job = self._service.jobs.start_job(name, partial(command.run_job, self._service), label, command.detach)
        if command.detach:
            return make_json_response(CommandResult(job.to_json(), "Started.").to_json(), 202)
        change_event = asyncio.Event()
        job.on_change = _make_waker(change_event)
        response = web.StreamResponse(headers={"Content-Type": JSON_LINES})
        try:
            with suppress(ConnectionError, TimeoutError):
                send = await _start_response(request, response)
                while True:
                    outcome = job.outcome
                    while job.notices:
                        await send(msgspec.json.encode(job.notices.popleft()) + b"\n")
                    await send(b"\n" if outcome is None else msgspec.json.encode(outcome) + b"\n")
                    if outcome is not None:
                        break
                    await _wait_for_event(change_event, HEARTBEAT_INTERVAL_S)
        finally:
            job.stop_event.set()
        return response

    async def close_streams(self, _: web.Application) -> None:
        self._is_closing = True
        for wake_event in self._listeners:
            wake_event.set()

    async def stream_messages(self, request: web.Request) -> web.StreamResponse:
        content_type, line_format, heartbeat = STREAM_FORMATS[request.path]
        now = asyncio.get_running_loop().time
        deadline = now() + get_query_number(request, "seconds", math.inf)
        encode = partial(
            encode_message, probabilities=request.query.get("probabilities", "0").lower() not in ("0", "false")
        )
        response = web.StreamResponse(headers={"Content-Type": content_type})
        with (
            self._register_listener() as wake_event,
            self._service.broadcast.subscribe(_make_waker(wake_event)) as subscription,
            suppress(ConnectionError, TimeoutError),
        ):
            send, is_last = await _start_response(request, response), False
            while not is_last and authentication.has_token(request, self._service.state_directory):
                is_last = self._is_closing or now() >= deadline
                await send(
                    b"".join(line_format % encode(message) for message in subscription.drain_queue()) or heartbeat
                )
                await _wait_for_event(wake_event, 0 if is_last else min(HEARTBEAT_INTERVAL_S, deadline - now()))
        return response

    @contextmanager
    def _register_listener(self) -> Iterator[asyncio.Event]:
        if len(self._listeners) >= MAX_LISTENERS:
            raise web.HTTPTooManyRequests(reason=f"There are {MAX_LISTENERS} listeners, which is the limit. Close one.")
        self._listeners.add(wake_event := asyncio.Event())
        try:
            yield wake_event
        finally:
            self._listeners.remove(wake_event)


async def _start_response(request: web.Request, response: web.StreamResponse) -> Callable[[bytes], Awaitable[None]]:
    """Start `response`, and return its write function. A peer that stops reading is disconnected."""

    async def send(content: bytes) -> None:
        try:
            await asyncio.wait_for(response.write(content), WRITE_TIMEOUT_S)
        except TimeoutError:
            if request.transport:
                request.transport.abort()
            raise

    await response.prepare(request)
    return send


def _make_waker(event: asyncio.Event) -> Callable[[], None]:
    """Return a function that sets `event` from any thread."""
    loop = asyncio.get_running_loop()

    def wake() -> None:
        with suppress(RuntimeError):  # the server has already closed
            loop.call_soon_threadsafe(event.set)

    return wake


async def _wait_for_event(event: asyncio.Event, timeout_s: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), timeout_s)
    event.clear()
