"""The options common to all training commands."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import click

from browline.cli import options
from browline.cli.log_options import add_log_hint_options
from browline_host.commands.mask_options import add_segcodenet_options
from browline_host.training.settings import TrainSettings
from browline_models.architectures import ARCHITECTURES


def parse_modalities(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[str, ...] | None:
    names = None if text is None else tuple(text.lower().replace(",", " ").replace("+", " ").split())
    if names is not None and not (names and set(names) <= {"rgb", "acc", "gyro"}):
        raise click.BadParameter(f"{text!r} is not a comma-separated list of rgb, acc and gyro.")
    return names


def _parse_epochs(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    tokens = None if text is None else text.replace(",", " ").split()
    if tokens is not None and not all(token.isdecimal() for token in tokens):
        raise click.BadParameter(f"{text!r} is not a comma-separated list of epochs, such as 10,20.")
    return None if tokens is None else tuple(sorted(map(int, tokens)))


def _parse_groups(
    _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
) -> tuple[tuple[str, tuple[str, ...]], ...]:
    groups = []
    for text in texts:
        name, _, members_text = text.partition("=")
        members = tuple(member.strip() for member in members_text.split(","))
        if not (name.strip() and all(members)):
            raise click.BadParameter(f"{text!r} is not a name and its members, such as desk_work=reading,typing.")
        groups.append((name, members))
    return tuple(groups)


_LEARNING_RATE_RANGE = click.FloatRange(0, 10, min_open=True)

validate_option = click.option(
    "--validate", is_flag=True, help="Score on held-out training clips, not on the test split: for choosing settings."
)
group_option = click.option(
    "--group",
    "groups",
    multiple=True,
    callback=_parse_groups,
    metavar="NAME=A,B",
    help="A name to report when the evidence does not separate these classes or groups. Repeatable.",
)
class_order_option = click.option(
    "--class-order",
    type=options.PATH,
    metavar="FILE",
    help="The classes' names or numbers, in order.  [default: the paper's on its data set, else shuffled by --seed]",
)


def is_option_set(parameter: str) -> bool:
    return click.get_current_context().get_parameter_source(parameter) is not click.core.ParameterSource.DEFAULT


def add_training_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options to `command`, which receives them as one `settings` argument."""

    @click.option("--arch", type=click.Choice(list(ARCHITECTURES)), default="fusion")
    @click.option(
        "--modalities", callback=parse_modalities, metavar="rgb,acc,gyro", help="[default: all that the data set has]"
    )
    @click.option("--backbone", metavar="NAME", help="A timm model, or `sketch`, which needs no weights.")
    @click.option("--size", type=click.IntRange(32, 1024), metavar="PX", help="The backbone's input size.")
    @click.option(
        "--window", "window_s", type=click.FloatRange(1, 60), metavar="S", help="[default: from the clip durations]"
    )
    @click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0)
    @click.option("--credit", metavar="TEXT", help="Who made the data set; it is stored in the model.")
    @click.option("--epochs", type=click.IntRange(1), help="Epochs per stage or step.  [default: the paper's]")
    @click.option("--batch-size", type=click.IntRange(1), help="Clips per process.  [default: the paper's]")
    @click.option(
        "--learning-rate", type=_LEARNING_RATE_RANGE, help="For tbn, the rate of SGD.  [default: the paper's]"
    )
    @click.option(
        "--imu-learning-rate", type=_LEARNING_RATE_RANGE, help="For tbn, the rate of RMSprop.  [default: the paper's]"
    )
    @click.option(
        "--decay-at", callback=_parse_epochs, metavar="10,20", help="Divide the rates by 10 after these epochs."
    )
    @click.option(
        "--trained-blocks",
        type=click.IntRange(0),
        metavar="N",
        help="Train only the backbone's last N blocks, and cache the output of the others.  [default: all]",
    )
    @click.option(
        "--frozen-batch-norm", is_flag=True, default=None, help="Freeze the backbone's batch-norm statistics."
    )
    @click.option("--mixed-precision/--full-precision", default=None, help="[default: mixed on a GPU]")
    @add_segcodenet_options
    @options.split_by
    @add_log_hint_options
    @functools.wraps(command)
    def invoke_with_settings(**arguments: Any) -> Any:
        settings = TrainSettings(
            **{
                field.name: arguments.pop(field.name)
                for field in dataclasses.fields(TrainSettings)
                if field.name in arguments
            }
        )
        return command(settings=settings, **arguments)

    return invoke_with_settings
