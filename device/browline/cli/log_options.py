"""The flags that describe the format of an IMU log or of a serial text stream."""

import functools
from collections.abc import Callable
from typing import Any

import click

from browline.logs.hints import FLAG_VALUES, LogHints

_OPTIONS = {
    "rate_hz": click.option(
        "--rate", "rate_hz", type=float, metavar="HZ", help="The sample rate of a log without timestamps."
    ),
    "accel_unit": click.option("--accel-unit", metavar="UNIT", help=f"{FLAG_VALUES['accel']}."),
    "gyro_unit": click.option("--gyro-unit", metavar="UNIT", help=f"{FLAG_VALUES['gyro']}."),
    "time_unit": click.option("--time-unit", metavar="UNIT", help=f"{FLAG_VALUES['time']}."),
    "columns": click.option("--columns", metavar="NAMES", help="Such as t,ax,ay,az,_,gx,gy,gz, where _ skips one."),
}


def add_log_hint_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags to a command, which receives them as one argument, `hints`."""

    @functools.wraps(command)
    def call_with_hints(*args: Any, **options: Any) -> Any:
        hints = LogHints(**{name: options.pop(name) for name in _OPTIONS})
        return command(*args, hints=hints, **options)

    return functools.reduce(lambda function, option: option(function), reversed(_OPTIONS.values()), call_with_hints)
