from pathlib import Path

import click

from browline.cli import options, routing
from browline.cli.log_options import add_log_hint_options
from browline.errors import CheckFailedError
from browline.logs.hints import LogHints


@click.command()
@click.option("--camera", metavar="SRC", help="picamera2 or usb:0.  [default: from the settings]")
@click.option("--imu", metavar="SRC", help="Such as i2c:1 or serial:/dev/ttyUSB0.  [default: from the settings]")
@click.option("--red", is_flag=True, help="Check the channel order against a red object in front of the lens.")
@add_log_hint_options
@options.state
@options.as_json
def command(camera: str | None, imu: str | None, red: bool, hints: LogHints, state: Path, as_json: bool) -> None:
    """Check the sensors and the board, and print a fix for each fault.

    Keep the glasses stationary. If no sensor is named, the attached ones are detected.
    """
    from browline.feeds.feed import Sources

    payload, text = routing.dispatch_command(
        "doctor",
        state=state,
        sources=Sources(camera, (imu,) if imu else (), hints=hints),
        print_line=lambda line: None if as_json else click.echo(line),
        red=red,
    )
    failed_checks = [check["check"] for check in payload["checks"] if check["status"] == "fail"]
    summary = "" if failed_checks else "\nNo check failed."
    options.print_result(as_json, {"ok": not failed_checks, **payload}, f"{text}\n{summary}" if text else summary)
    if failed_checks:
        raise CheckFailedError(f"these checks failed: {', '.join(failed_checks)}.")
