from typing import Any

import click

from browline.cli import options, routing


@click.command("classes")
@options.model
@options.state
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """List the built-in and the taught classes and gestures."""
    options.print_result(as_json, *routing.dispatch_command("classes", **arguments))
