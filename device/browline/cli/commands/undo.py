from typing import Any

import click

from browline.cli import options, routing


@click.command("undo")
@options.model
@options.state
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Revert the last demonstration or restore."""
    options.print_result(as_json, *routing.dispatch_command("undo", **arguments))
