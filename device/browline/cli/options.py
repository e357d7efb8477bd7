"""Options and output that several commands share."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from browline.state.directory import resolve_state_directory

PATH = click.Path(path_type=Path)


def _parse_state_option(_context: click.Context, _option: click.Parameter, value: str | None) -> Path:
    if value == "":  # typically an unset shell variable; Path("") would be the working directory
        raise click.BadParameter("it is empty. Give a directory, or omit the option.")
    return resolve_state_directory(Path(value) if value else None)


state = click.option(
    "--state",
    type=click.Path(file_okay=False),
    callback=_parse_state_option,
    help="The directory for installed models, settings and taught classes.  [default: by XDG]",
)
unused_state = click.option("--state", type=PATH, expose_value=False, help="Accepted by every command; unused here.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print only JSON on stdout.")
model = click.option("--model", type=PATH, help="A .brow file.  [default: the flashed model, else the bundled one]")
split_by = click.option(
    "--split-by",
    type=click.Choice(["subject", "day"]),
    help="Make a new split, grouped by this key.  [default: split files]",
)
report_directory = click.option(
    "--report", "report_directory", type=PATH, metavar="DIR", help="Write an HTML report here."
)


def print_result(as_json: bool, payload: Mapping[str, Any], text: str) -> None:
    """Print a command's result: `payload` as JSON if `as_json` is set, otherwise `text`."""
    click.echo(json.dumps(payload, ensure_ascii=False) if as_json else text)
