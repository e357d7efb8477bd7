"""Discovers the commands, and converts errors to messages and exit codes."""

import logging
import os
import pkgutil
import sys
from functools import cached_property
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import Any

import click

from browline.cli import commands
from browline.errors import BrowlineError
from browline.host_hooks import require_host_extra
from browline.os_errors import describe_error

ENTRY_POINT_GROUP = "browline.commands"


class LazyCommandGroup(click.Group):
    """The built-in commands, and those that the host packages add through entry points."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._entry_points.names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self._entry_points[cmd_name].load() if cmd_name in self._entry_points.names else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with require_host_extra():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits without a message when stdout is closed
        except (BrowlineError, OSError) as error:
            click.echo(f"Error: {describe_error(error)}", err=True)
            sys.exit(error.exit_code if isinstance(error, BrowlineError) else BrowlineError.exit_code)

    @cached_property
    def _entry_points(self) -> EntryPoints:
        """The built-in commands come first, and so take precedence."""
        builtin_commands = [
            EntryPoint(module.name, f"{commands.__name__}.{module.name}:command", ENTRY_POINT_GROUP)
            for module in pkgutil.iter_modules(commands.__path__)
        ]
        return EntryPoints([*builtin_commands, *entry_points(group=ENTRY_POINT_GROUP)])


@click.group(cls=LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="browline")
def main() -> None:
    """Smart glasses that recognise what their wearer is doing, and learn a new activity on the device."""
    # Idle OpenBLAS workers busy-wait after each call, which uses more CPU time than the call itself.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    logging.basicConfig(format="%(message)s")
    for package in ("browline", "browline_export", "browline_host"):
        logging.getLogger(package).setLevel(logging.INFO)
