from pathlib import Path
from typing import Any

import click

from browline.cli import options
from browline.cli.log_options import add_log_hint_options
from browline.errors import CheckFailedError


@click.command("replay")
@click.argument("log", type=options.PATH, nargs=-1)
@click.option("--recording", type=options.PATH, help="A recording, instead of LOG.")
@click.option(
    "--via",
    required=True,
    metavar="CHIP|serial:PORT",
    help="An emulated IMU (mpu6050, lsm6dsox, wt901, arduino...), `file` for none, or a board's serial port.",
)
@click.option("--expect", type=options.PATH, required=True, help="A saved reference, or labels: start_s,end_s,label.")
@click.option("--save-reference", is_flag=True, help="Write the decisions and gestures to the --expect file.")
@click.option("--decisions-from", metavar="FILE|URL", help="The board's JSON lines: a file, a pipe, - or a URL.")
@click.option("--wait", "wait_s", type=click.FloatRange(0, 3600), default=20, help="Seconds for the board to start.")
@click.option(
    "--min-agreement", type=click.FloatRange(0, 1), default=1, help="The fraction of decisions that must agree."
)
@click.option("--fast", is_flag=True, help="Play the log at full speed. The result is the same.")
@click.option("--junit", type=options.PATH, help="Write the result to this file as JUnit XML.")
@options.model
@add_log_hint_options
@options.state
@options.as_json
def command(log: tuple[Path, ...], recording: Path | None, as_json: bool, **arguments: Any) -> None:
    """Play an IMU log to a real driver or board, and check the decisions and gestures.

    LOG is a log, a recording, or the accelerometer's and the gyro's file. Exits 1 on a mismatch, or when nothing was
    compared.
    """
    from browline.replay.check import replay

    if bool(log) == bool(recording):
        raise click.UsageError("give either LOG or --recording.")
    comparison = replay(recording or log, **arguments)
    is_saved = arguments["save_reference"] and comparison.passed
    gestures = f" and {count} gestures" if (count := len(comparison.gestures.delays_s)) else ""
    text = f"Saved {comparison.compared} decisions{gestures} to {arguments['expect']}." if is_saved else str(comparison)
    options.print_result(as_json, comparison.to_json() | {"saved": is_saved}, text)
    if not comparison.passed:
        if as_json:
            click.echo(text, err=True)
        raise click.exceptions.Exit(CheckFailedError.exit_code)
