"""The options of SegCodeNet and I3D. `masks` and the training commands have the mask options in common."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from browline.cli import options

if TYPE_CHECKING:
    from browline_models.segcodenet.assembly import ObjectTable


def _read_table_option(_context: click.Context, _option: click.Parameter, path: Path | None) -> "ObjectTable | None":
    """The setting is the parsed table, not its path, so that a resumed run detects an edited file."""
    if path is None:
        return None
    from browline_host.masks.objects import read_table

    return read_table(path)


def add_mask_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option("--starts", type=click.IntRange(1, 100), help="Random starts drawn for each clip.  [default: 1]"),
        click.option(
            "--frames",
            type=click.IntRange(1, 256),
            metavar="K",
            help="Frames sampled from each clip.  [default: 40; for i3d, 64]",
        ),
        click.option(
            "--objects",
            type=options.PATH,
            callback=_read_table_option,
            metavar="FILE",
            help="A line for each colour: objects, then red, green, blue.  [default: the paper's table]",
        ),
        click.option(
            "--unlabelled",
            type=options.PATH,
            multiple=True,
            metavar="DIR",
            help="Additional videos from which the small mask network is distilled. May be repeated.",
        ),
        click.option("--segmenter", type=click.Choice(["detr-sam", "maskrcnn"]), help="[default: detr-sam]"),
    ):
        command = option(command)
    return command


def add_segcodenet_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option(
            "--weights",
            multiple=True,
            metavar="FILE",
            help="For i3d: a Kinetics file, for RGB or for flow; or `none`.  [default: inflated from ImageNet]",
        ),
        click.option("--frame-attention/--no-frame-attention", default=True, help="For segcodenet."),
        click.option("--stream-attention/--no-stream-attention", default=True, help="For segcodenet."),
        click.option(
            "--subtract-clip-mean",
            is_flag=True,
            help="For segcodenet, if the classes differ only in motion: subtract each clip's mean feature vector.",
        ),
        click.option("--hidden", type=click.IntRange(2, 4096), help="For segcodenet's BiLSTM.  [default: 1024]"),
        click.option(
            "--fine-tune-epochs",
            type=click.IntRange(0),
            help="For segcodenet's backbones; 0 keeps them frozen.  [default: as --epochs]",
        ),
        click.option("--mask-epochs", type=click.IntRange(1), help="For the small mask network.  [default: 40]"),
        click.option(
            "--masks",
            type=click.Choice(["small", "teacher", "none"]),
            help="The source of segcodenet's masks: a small exportable network, the teacher segmenter, or none "
            "(RGB stream only).  [default: small; for reproduce, teacher]",
        ),
    ):
        command = option(command)
    return add_mask_options(command)
