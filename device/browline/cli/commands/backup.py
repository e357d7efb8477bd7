from pathlib import Path

import click

from browline.cli import options


@click.command("backup")
@click.argument("file", type=click.Path(path_type=Path, dir_okay=False))
@click.option(
    "--replace", is_flag=True, help="Overwrite a backup even if it has classes or demonstrations that the state lacks."
)
@options.state
@options.as_json
def command(file: Path, replace: bool, state: Path, as_json: bool) -> None:
    """Copy the taught classes and gestures into one file."""
    from browline.teaching.backup import write_backup

    labels = write_backup(state, file, replace=replace)
    options.print_result(
        as_json, {"file": str(file), "classes": labels}, f"Wrote {file}: {', '.join(labels) or 'no classes'}."
    )
