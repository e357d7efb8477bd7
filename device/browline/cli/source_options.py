"""The flags that name the sensors."""

import functools
from collections.abc import Callable
from typing import Any

import click

from browline.cli.log_options import add_log_hint_options
from browline.cli.options import PATH
from browline.pipeline.options import PipelineOptions

fast = click.option("--fast", is_flag=True, help="Read files at full speed, not in real time.")
always_fast = click.option("--fast", is_flag=True, expose_value=False, hidden=True)
"""For a command that always reads files at full speed."""
pipeline_options = click.option(
    "--rest/--no-rest",
    "pipeline_options",
    default=True,
    callback=lambda _context, _parameter, value: PipelineOptions(skip_static_frames=value),
    help="Reuse the camera's features while the IMU is stationary and the image is static.",
)
SECONDS = click.FloatRange(0, 1e9, min_open=True)


def add_source_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags to a command, which receives them as one argument, `sources`."""

    @click.option("--camera", metavar="SRC", help="A video, a directory of JPEGs, picamera2, usb:0 or sim.")
    @click.option(
        "--imu", metavar="SRC", multiple=True, help="A log (twice if in two files), i2c:1, serial:PORT or sim."
    )
    @click.option("--recording", type=PATH, help="A recording, which contains both sensors.")
    @add_log_hint_options
    @functools.wraps(command)
    def call_with_sources(**options: Any) -> Any:
        from browline.feeds.feed import Sources

        sources = Sources(**{name: options.pop(name) for name in ("camera", "imu", "recording", "hints")})
        return command(sources=sources, **options)

    return call_with_sources
