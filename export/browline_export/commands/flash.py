from pathlib import Path

import click
import msgspec

from browline.cli import options
from browline_export.commands import target_options


@click.command("flash")
@click.argument("model", type=options.PATH)
@target_options.add_target_options
@options.as_json
def command(model: Path, connection: target_options.TargetConnection, as_json: bool) -> None:
    """Install a model on the glasses, or in a state directory. If anything fails, the current model stays."""
    from browline.model.archive import read_members
    from browline_export.flashing.target import read_chunks

    checksum, _, _ = read_members(model)
    with connection as target:
        result = target.flash(
            click.format_filename(model, shorten=True), model.stat().st_size, checksum, read_chunks(model)
        )
    options.print_result(as_json, msgspec.to_builtins(result), result.format_text("Flashed"))
