from typing import Any

import click

from browline.cli import options, routing


@click.command("forget")
@click.argument("label", required=False)
@click.option(
    "--excess-exemplars", is_flag=True, help="Instead of a class, delete the exemplars beyond the `memory` setting."
)
@options.model
@options.state
@options.as_json
def command(label: str | None, excess_exemplars: bool, as_json: bool, **arguments: Any) -> None:
    """Permanently delete a taught class or gesture with its frames and samples."""
    if (label is not None) == excess_exemplars:
        raise click.UsageError("Give either LABEL or --excess-exemplars.")
    name = "forget-excess-exemplars" if excess_exemplars else "forget"
    body: dict[str, Any] = {} if excess_exemplars else {"label": label}
    options.print_result(as_json, *routing.dispatch_command(name, **arguments, **body))
