import os
import sys
from pathlib import Path

import click

from browline.cli import options


@click.command("link", hidden=True)
@options.state
def command(state: Path) -> None:
    """Serve the requests of flash, rollback and pull, which start this command over ssh."""
    os.nice(5)  # the service has priority
    from browline_export.flashing.local import LocalTarget
    from browline_export.flashing.rpc import serve_calls

    serve_calls(LocalTarget(state), sys.stdin.buffer, sys.stdout.buffer)
