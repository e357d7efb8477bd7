import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from browline.cli import options, routing, source_options
from browline.errors import CheckFailedError


@click.command("record")
@click.option("--label", help="The activity. It can be set or changed later, in the recording's label file.")
@click.option("--subject", help="The wearer's name, by which training splits the data.")
@click.option("--seconds", type=source_options.SECONDS, help="How long to record.  [default: until Ctrl+C]")
@click.option("-o", "--output", type=options.PATH, help="A directory or a new .mcap file.  [default: STATE/recordings]")
@source_options.add_source_options
@source_options.fast
@options.state
@options.as_json
def command(output: Path | None, as_json: bool, **arguments: Any) -> None:
    """Record the camera and the IMU, for training or replay.

    Exits 1 if the recording ended early. The data recorded until then is retained.
    """
    result = routing.dispatch_command(
        "record", path=output and str(output.absolute()), register_stop_callback=_install_stop_handlers, **arguments
    )
    options.print_result(as_json, *result)
    if result.payload["problem"]:
        raise click.exceptions.Exit(CheckFailedError.exit_code)


def _install_stop_handlers(stop: Callable[[], object]) -> None:
    for stop_signal in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop_signal) is not signal.SIG_IGN or stop_signal != signal.SIGHUP:  # nohup ignores SIGHUP
            signal.signal(stop_signal, lambda *_: stop())
