from functools import partial
from pathlib import Path

import click

from browline.cli import options


@click.command("demo")
@click.option("--seconds", type=click.FloatRange(0, 1e9), default=30, help="How long the live part lasts.")
@click.option("--browser/--no-browser", default=True, help="Open the dashboard, if a display is available.")
@options.unused_state
@options.as_json
def command(seconds: float, browser: bool, as_json: bool) -> None:
    """Recognise a simulated wearer's activities, and teach a new one and a gesture. No hardware is needed."""
    from tempfile import TemporaryDirectory

    from browline.demo import run_demo, run_live_demo

    with TemporaryDirectory(prefix="browline-demo-") as state_directory:
        print_line = partial(click.echo, err=as_json)
        result = run_demo(Path(state_directory), print_line)
        if seconds:
            result["live"] = run_live_demo(Path(state_directory), seconds, print_line, opens_browser=browser)
    options.print_result(as_json, result, "Next: `browline doctor` finds your own sensors.")
