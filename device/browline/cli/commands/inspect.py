import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from browline.cli import options
from browline.cli.log_options import add_log_hint_options
from browline.logs import LogHints

if TYPE_CHECKING:
    from browline.datasets.splits import SplitBy


@click.command("inspect")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@options.split_by
@add_log_hint_options
@options.unused_state
@options.as_json
def command(paths: tuple[Path, ...], split_by: "SplitBy | None", hints: LogHints, as_json: bool) -> None:
    """Describe a model, a data set, a recording or an IMU log (which may be two files)."""
    from browline.recordings.video import VIDEO_SUFFIXES, read_duration_s

    path, suffix = paths[0], paths[0].suffix.lower()
    if len(paths) > 2 or (len(paths) == 2 and any(p.is_dir() or p.suffix.lower() in (".brow", ".mcap") for p in paths)):
        raise click.UsageError("give one path, or the two files of one IMU log.")
    if path.is_dir():
        from browline.datasets.dataset import open_dataset
        from browline.datasets.summary import summarise_dataset

        description = summarise_dataset(open_dataset(path, split_by, hints))
        if not as_json:
            del description["clips_by_class"], description["classes"]  # `by_class` contains both
    elif suffix == ".brow":
        from browline.model.archive import load_model

        description = load_model(path).to_json()
    elif suffix == ".mcap":
        from browline.recordings.reader import open_recording

        description = open_recording(path).to_json()
    elif suffix in VIDEO_SUFFIXES:
        description = {"duration_s": duration_s if math.isfinite(duration_s := read_duration_s(path)) else None}
    else:
        from browline.logs import describe_imu_log

        description = describe_imu_log(paths, hints)
    options.print_result(as_json, description, "\n".join(_format_lines(description)))


def _format_lines(description: dict[str, Any], indent: str = "") -> list[str]:
    lines = []
    for key, value in description.items():
        if isinstance(value, dict):
            lines += [f"{indent}{key}:", *_format_lines(value, indent + "  ")]
        elif isinstance(value, list | tuple) and any(isinstance(item, dict) for item in value):
            lines += [f"{indent}{key}:", *(f"{indent}  {_format_value(item)}" for item in value)]
        else:
            lines.append(f"{indent}{key}: {_format_value(value)}")
    return lines


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key} {_format_value(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_value, value)) or "none"
    return f"{value:.6g}" if isinstance(value, float) else "none" if value is None else str(value)
