from pathlib import Path

import click

from browline.cli import options
from browline.errors import CheckFailedError
from browline_export.commands import target_options


@click.command("pull")
@click.option("-o", "--output", type=click.Path(path_type=Path, file_okay=False), default="recordings")
@click.option("--remove", is_flag=True, help="Delete each recording from the board once its copy is verified.")
@target_options.add_target_options
@options.as_json
def command(output: Path, remove: bool, connection: target_options.TargetConnection, as_json: bool) -> None:
    """Copy the recordings and their label files from the glasses. An interrupted pull resumes.

    Exits 1 if a file differs between the board and the host; both are kept.
    """
    from browline_export.flashing.pull import pull_recordings

    with connection as target:
        result = pull_recordings(target, output, remove=remove)
    options.print_result(as_json, result.to_json(output), result.format_text(output))
    if result.conflicts:
        raise click.exceptions.Exit(CheckFailedError.exit_code)
