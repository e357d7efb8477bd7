import functools
import getpass
import os
import shlex
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec
from msgspec.structs import replace

from browline.cli import options, source_options
from browline.errors import CheckFailedError
from browline.outputs.terminal import format_activity
from browline.pipeline.options import PipelineOptions
from browline.service.client import connect_service
from browline.service.endpoint import create_token, ensure_token
from browline.state.settings import Settings, load_settings

if TYPE_CHECKING:
    from browline.feeds.feed import Sources


def _add_settings_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags that override the settings. The command receives the result as `settings`."""

    @click.option("--listen", metavar="ADDRESS", help="0.0.0.0 serves the network, by HTTPS.  [default: 127.0.0.1]")
    @click.option(
        "--port", type=click.IntRange(0, 65535), help="The dashboard's port; 0 selects a free one.  [default: 8765]"
    )
    @click.option("--https/--no-https", default=None, help="Use HTTPS on loopback too.")
    @click.option("--mqtt", metavar="URL", help="Publish to mqtt://[USER:PASSWORD@]HOST[:PORT][/TOPIC]; '' for none.")
    @options.state
    @functools.wraps(command)
    def call_with_settings(mqtt: str | None, **arguments: Any) -> Any:

        settings = load_settings(arguments["state"])
        overrides = {name: value for name in ("listen", "port", "https") if (value := arguments.pop(name)) is not None}
        mqtt = settings.mqtt if mqtt is None else mqtt or None
        return command(
            settings=replace(settings, mqtt=mqtt, dashboard=replace(settings.dashboard, **overrides)), **arguments
        )

    return call_with_settings


@click.group("service")
def command() -> None:
    """Run continuously on the glasses, with a dashboard for a phone."""


@command.command("run")
@source_options.add_source_options
@source_options.pipeline_options
@_add_settings_options
@click.option("--json", "as_json", is_flag=True, help="Print decisions, events and gestures as JSON lines.")
def run_service(
    sources: "Sources", pipeline_options: PipelineOptions, settings: Settings, state: Path, as_json: bool
) -> None:
    """Run the service in the foreground, as systemd does."""

    from browline.service.memory import limit_malloc_arenas
    from browline.service.systemd.notification import Systemd

    limit_malloc_arenas()
    systemd = Systemd()
    systemd.wait_for_backoff()

    from browline.outputs.json_lines import write_json_line
    from browline.service.http.network import list_dashboard_links
    from browline.service.http.server import open_service
    from browline.state.executable_path import save_executable_path

    os.umask(0o077)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # closes the sensors during startup too
    with open_service(state, sources, settings, pipeline_options) as service, ExitStack() as stack:
        save_executable_path(state)
        for stop_signal in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop_signal, lambda *_: service.feed.stop())
        if as_json:
            stack.enter_context(
                service.broadcast.deliver_in_thread("standard output", functools.partial(write_json_line, 1))
            )
        click.echo(f"Running {service.loop.model.path.name}.", err=True)
        if url := service.dashboard_url:
            # Other users can read the journal, so the token is printed only to a terminal.
            link = list_dashboard_links(url, ensure_token(state))[0] if sys.stderr.isatty() else url
            click.echo(f"Dashboard: {link} (`browline service link` gives its QR code).", err=True)
        service.run(systemd)
    systemd.reset_failure_count()


@command.command("install")
@source_options.add_source_options
@_add_settings_options
@click.option("--user", help="The account that runs the service; never root.  [default: yours]")
@click.option("-o", "--output", type=options.PATH, help="Where to write the unit.  [default: STATE/browline.service]")
@options.as_json
def install_unit(
    sources: "Sources", settings: Settings, user: str | None, output: Path | None, state: Path, as_json: bool
) -> None:
    """Store these options in the settings, and write a systemd unit.

    Run it without sudo. It prints the commands that need root.
    """
    from browline.service.systemd.installation import install_service

    unit, steps = install_service(state, sources, settings, user or getpass.getuser(), output)
    commands = list(map(shlex.join, steps))
    text = "\n    ".join([f"Wrote {unit}. To start the service now and at every boot:", *commands])
    options.print_result(as_json, {"unit": str(unit), "commands": commands}, text)


@command.command("status")
@options.state
@options.as_json
def show_status(state: Path, as_json: bool) -> None:
    """Show the service's status. Exits 1 if it is not running."""

    if not (service := connect_service(state)):
        options.print_result(as_json, {"running": False}, "No service runs.")
        raise click.exceptions.Exit(CheckFailedError.exit_code)
    status = service.get_typed_status()
    decision, shedding_reason = status.decision, status.load_shedding["reason"]
    rows = {
        "model": f"{status.model['name']} ({status.model['checksum'][:12]}), {len(status.labels)} classes",
        "activity": _format_decision(decision, status.groups) if decision else "none yet",
        "gestures": ", ".join(status.gesture_labels) or "none",
        **{name: _format_sensor(sensor) for name, sensor in status.sensors.items()},
        "load": f"{status.load:.0%}" + (f"; {shedding_reason}, so frames are shed" if shedding_reason else ""),
        "dashboard": status.dashboard_url or "off",
    }
    lines = [f"{key:10} {text}" for key, text in rows.items()]
    lines += [f"{'action':10} {_format_action(action)}" for action in status.actions]
    options.print_result(as_json, {"running": True, **msgspec.to_builtins(status)}, "\n".join(lines))


def _format_decision(decision: dict[str, Any], groups: dict[str, list[str]]) -> str:
    members = groups.get(decision["activity"])
    member_text = f" (one of {', '.join(members)})" if members else ""
    return f"{format_activity(decision['activity'])}{member_text}, {decision['confidence']:.0%}"


def _format_sensor(sensor: dict[str, Any]) -> str:
    fault_text = f"; not used: {sensor['fault']}" if sensor.get("fault") else ""
    return f"{sensor['source']}, {sensor['state']}{fault_text}"


def _format_action(action: dict[str, Any]) -> str:
    counts = ", ".join(f"{key} {action[key]}" for key in ("runs", "failures", "drops", "pending"))
    return f"{action['name']} ({counts})" + (f"; {action['error']}" if action["error"] else "")


@command.command("link")
@click.option("--new-token", "renew_token", is_flag=True, help="Create a token, which invalidates the current link.")
@options.state
@options.as_json
def show_link(renew_token: bool, state: Path, as_json: bool) -> None:
    """Print the dashboard's link, and a QR code of it for the phone."""
    import segno

    from browline.service.http import network

    token = create_token(state) if renew_token else ensure_token(state)
    dashboard, service = load_settings(state).dashboard, connect_service(state)
    url = (service and service.get_typed_status().dashboard_url) or network.format_dashboard_url(
        dashboard, dashboard.port
    )
    links, fingerprint = network.list_dashboard_links(url, token), None
    lines = links.copy()
    if url.startswith("https"):
        if not (service and (state / network.CERTIFICATE_NAME).exists()):  # a running service renews it itself
            network.load_tls_context(state)
        fingerprint = network.compute_certificate_fingerprint(state)
        lines.append(f"The certificate is self-signed, so the browser warns once. Its SHA-256:\n{fingerprint}")
    else:
        lines.append("Only this machine can open it. For a phone: browline service install --listen 0.0.0.0")
    if not service:
        lines.append("The service is not running yet.")
    if not as_json:
        segno.make(links[0], error="l").terminal(compact=True)
    payload = {"url": links[0], "urls": links, "token": token, "certificate_sha256": fingerprint}
    options.print_result(as_json, payload, "\n".join(lines))
