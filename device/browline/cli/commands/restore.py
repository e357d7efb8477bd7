from pathlib import Path
from typing import Any

import click

from browline.cli import options, routing


@click.command("restore")
@click.argument("file", type=options.PATH)
@options.model
@options.state
@options.as_json
def command(file: Path, as_json: bool, **arguments: Any) -> None:
    """Replace the taught classes with a backup. `undo` reverts this."""
    options.print_result(as_json, *routing.dispatch_command("restore", path=str(file.absolute()), **arguments))
