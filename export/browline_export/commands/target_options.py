"""The options that select a flash target."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import click
from click.core import ParameterSource

from browline.cli import options

if TYPE_CHECKING:
    from browline_export.flashing.target import FlashTarget

TargetConnection: TypeAlias = AbstractContextManager["FlashTarget"]


def add_target_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options to `command`, which receives a context manager, `connection`, and enters it to connect."""

    @click.option("--host", metavar="[USER@]HOST", help="The board's ssh host. --state is then a directory on it.")
    @click.option(
        "--remote-program", metavar="PATH", help="The board's `browline` executable.  [default: searched for]"
    )
    @options.state
    @functools.wraps(command)
    def run_with_connection(host: str | None, remote_program: str | None, state: Path, **arguments: Any) -> Any:
        if remote_program and host is None:
            raise click.UsageError("--remote-program requires --host.")
        is_state_explicit = click.get_current_context().get_parameter_source("state") == ParameterSource.COMMANDLINE
        return command(connection=_connect_target(host, remote_program, state, is_state_explicit), **arguments)

    return run_with_connection


@contextmanager
def _connect_target(
    host: str | None, program: str | None, state: Path, is_state_explicit: bool
) -> Iterator["FlashTarget"]:
    if host is None:
        from browline_export.flashing.local import LocalTarget

        yield LocalTarget(state)
    else:
        from browline_export.flashing.ssh import connect_over_ssh

        with connect_over_ssh(host, state if is_state_explicit else None, program) as target:
            yield target
