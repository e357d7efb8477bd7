from typing import Any

import click

from browline.cli import options, routing, source_options


@click.command("calibrate")
@source_options.add_source_options
@click.option("--seconds", type=source_options.SECONDS, help="How long to measure.  [default: all of a file]")
@source_options.always_fast
@options.state
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Measure and store the gyro's bias and, with a camera, the offset between the two clocks.

    Exits 1, and stores nothing, if the measurement is unreliable.
    """
    options.print_result(as_json, *routing.dispatch_command("calibrate", **arguments))
