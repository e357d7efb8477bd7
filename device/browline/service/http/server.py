"""Starts the service: its lock file, its sockets, its outputs and the HTTP thread."""

import asyncio
import logging
import socket
import ssl
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import filelock
from aiohttp import web

from browline.diary.writer import open_diary_writer
from browline.errors import BrowlineError
from browline.feeds.feed import Feed, Sources, open_feed
from browline.outputs.actions import ActionRunner
from browline.outputs.mqtt import Broker, MqttOutput
from browline.pipeline.options import DEFAULT_OPTIONS, PipelineOptions
from browline.registry.installed_models import load_service_model
from browline.service.endpoint import SOCKET_NAME, ensure_token, open_socket_path
from browline.service.http import network
from browline.service.http.routes import make_app
from browline.service.service import Service
from browline.state.directory import create_private_directory
from browline.state.settings import Settings

log = logging.getLogger(__name__)

LOCK_NAME = "service.lock"
SHUTDOWN_TIMEOUT_S = 1.0
CERTIFICATE_CHECK_INTERVAL_S = 60.0


@contextmanager
def open_service(
    state_directory: Path, sensors: Sources | Feed, settings: Settings, options: PipelineOptions = DEFAULT_OPTIONS
) -> Iterator[Service]:
    """Yield a service whose HTTP server and outputs are running. `Service.run` starts recognition."""
    broker = Broker.from_url(settings.mqtt) if settings.mqtt else None
    uses_https = network.uses_https(settings.dashboard)
    if isinstance(sensors, Sources):
        sensors.apply_defaults(settings).validate()
    with ExitStack() as stack:
        # The socket is bound first, so that a command that arrives during startup waits and does not open the sensors.
        sockets: dict[socket.socket, ssl.SSLContext | None] = {
            stack.enter_context(_open_command_socket(state_directory)): None
        }
        model = load_service_model(state_directory)
        if isinstance(sensors, Sources):
            sensors = stack.enter_context(open_feed(sensors, settings, calibrated=False, allow_missing_sensor=True))
        diary = stack.enter_context(open_diary_writer(state_directory, is_live=sensors.sources.is_live))
        actions = stack.enter_context(ActionRunner(settings.actions))
        service = Service(state_directory, sensors, model, diary, actions, options)
        del model  # this stack frame lives as long as the service, and would retain the first model after a flash
        stack.enter_context(service.broadcast.deliver_in_thread("diary", diary.record_message))
        if settings.actions:
            stack.enter_context(service.broadcast.deliver_in_thread("action dispatcher", actions.send))
        if broker:
            output = stack.enter_context(
                MqttOutput(
                    broker,
                    service.broadcast.count_output_drop,
                    settings.mqtt_discovery_prefix,
                    lambda: service.loop.model.gestures.labels,
                )
            )
            stack.enter_context(service.broadcast.deliver_in_thread("MQTT output", output.send))
        if listener := network.open_listener(settings.dashboard):
            sockets[stack.enter_context(listener)] = (
                stack.enter_context(_maintain_tls(state_directory)) if uses_https else None
            )
            service.dashboard_url = network.format_dashboard_url(settings.dashboard, listener.getsockname()[1])
        stack.enter_context(_serve_http(make_app(service), sockets))
        yield service


@contextmanager
def _open_command_socket(state_directory: Path) -> Iterator[socket.socket]:
    lock_path = create_private_directory(state_directory) / LOCK_NAME
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(lock_path, timeout=0, mode=0o600))
        except filelock.Timeout:
            raise BrowlineError(
                f"a service already runs on {state_directory}. See `browline service status`."
            ) from None
        ensure_token(state_directory)
        remove_socket = partial((state_directory / SOCKET_NAME).unlink, missing_ok=True)
        remove_socket()  # a power loss can leave a stale socket
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        with open_socket_path(state_directory) as path:
            listener.bind(path)
        stack.callback(remove_socket)
        (state_directory / SOCKET_NAME).chmod(0o600)
        listener.listen()
        yield listener


@contextmanager
def _maintain_tls(state_directory: Path) -> Iterator[ssl.SSLContext]:
    """The certificate is checked periodically, as the clock can jump past its expiry when the network comes up."""
    context, stop_event = network.load_tls_context(state_directory), threading.Event()

    def refresh_periodically() -> None:
        while not stop_event.wait(CERTIFICATE_CHECK_INTERVAL_S):
            try:
                network.refresh_certificate(context, state_directory)
            except (BrowlineError, OSError) as error:
                log.warning("The dashboard's certificate cannot be reloaded: %s", error)

    thread = threading.Thread(target=refresh_periodically, name="certificate", daemon=True)
    thread.start()
    try:
        yield context
    finally:
        stop_event.set()
        thread.join(SHUTDOWN_TIMEOUT_S)


@contextmanager
def _serve_http(app: web.Application, sockets: Mapping[socket.socket, ssl.SSLContext | None]) -> Iterator[None]:
    # aiohttp would log each request, and all of a malformed one, including the token.
    null_logger = logging.Logger("aiohttp", logging.CRITICAL + 1)
    runner = web.AppRunner(
        app, access_log=None, logger=null_logger, handler_cancellation=True, shutdown_timeout=SHUTDOWN_TIMEOUT_S
    )

    async def start_sites() -> None:
        await runner.setup()
        for listener, tls in sockets.items():
            await web.SockSite(runner, listener, ssl_context=tls).start()

    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="http", daemon=True)
    thread.start()
    try:
        asyncio.run_coroutine_threadsafe(start_sites(), loop).result()
        yield
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
