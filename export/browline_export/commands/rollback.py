import click
import msgspec

from browline.cli import options
from browline_export.commands import target_options


@click.command("rollback")
@target_options.add_target_options
@options.as_json
def command(connection: target_options.TargetConnection, as_json: bool) -> None:
    """Reinstall the model that was current before the last flash."""
    with connection as target:
        result = target.rollback()
    options.print_result(as_json, msgspec.to_builtins(result), result.format_text("Rolled back to"))
