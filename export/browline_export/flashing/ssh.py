"""Connects to a board with the system's ssh client, and locates the `browline` executable there."""

import re
import shlex
import subprocess
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from browline.errors import BrowlineError, InputError
from browline.state import executable_path
from browline_export.flashing.rpc import GREETING, VERSION, Link, RemoteTarget
from browline_export.flashing.target import FlashTarget

# ssh substitutes the host into shell commands of the user's config, so it may contain no shell metacharacter.
HOST_PATTERN = re.compile(r"(?!.*[@/]-)[\w:\[][\w.+@:%/\[\]-]{0,300}")
SSH_OPTIONS = ("ConnectTimeout=20", "ServerAliveInterval=5", "ServerAliveCountMax=6", "RemoteCommand=none")
SSH_FAILED, NOT_FOUND = 255, 127
MAX_LINES_BEFORE_GREETING = 1000

# One line of sh, so that any login shell passes it on. $1: the state directory, $2: the executable, $3: the host's.
_PATHS = (
    '"$(cat "${1:-${BROWLINE_STATE:-${XDG_STATE_HOME:-$HOME/.local/state}/browline}}/'
    f'{executable_path.FILE_NAME}" '
    '2>/dev/null)" "$(command -v browline)" ~/.local/bin/browline ~/*/bin/browline ~/.[a-z]*/bin/browline '
    "~/*/.venv/bin/browline ~/*/*/bin/browline ~/*/*/.venv/bin/browline ~/.virtualenvs/*/bin/browline "
    '/opt/*/bin/browline /opt/*/.venv/bin/browline /opt/*/*/bin/browline /usr/local/bin/browline "$3"'
)
_START_SCRIPT = (
    'if [ -n "$2" ]; then exec "$2" link ${1:+"--state=$1"}; fi; '
    f'for file in {_PATHS}; do if [ -f "$file" ] && [ -x "$file" ]; then exec "$file" link ${{1:+"--state=$1"}}; fi; '
    f"done; exit {NOT_FOUND}"
)


@contextmanager
def connect_over_ssh(host: str, state: Path | None, program: str | None) -> Iterator[FlashTarget]:
    """`state` and `program` are paths on the board."""
    if not HOST_PATTERN.fullmatch(host):
        raise InputError(f"{host!r} is not a host. Give --host as NAME or USER@NAME, and the rest in ~/.ssh/config.")
    # A remote command starts in the home directory, so `~/x` becomes `./x`.
    paths = [re.sub(r"^~(?=/|$)", ".", str(path or "")) for path in (state, program)]
    remote_command = shlex.join(
        ["sh", "-c", _START_SCRIPT, "sh", *paths, str(Path(sysconfig.get_path("scripts"), "browline"))]
    )
    command = ["ssh", "-T", *(f"-o{option}" for option in SSH_OPTIONS), "--", host, remote_command]
    try:
        ssh = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    except FileNotFoundError as error:
        raise BrowlineError("there is no ssh command here. Install OpenSSH's client.") from error
    assert ssh.stdin and ssh.stdout
    try:
        if not _read_greeting(ssh.stdout, host):
            raise BrowlineError(_describe_failure(host, ssh.wait()))
        disconnect_message = f"the link to {host} broke. The board's state is valid; run the same command again."
        yield RemoteTarget(Link(ssh.stdout, ssh.stdin, disconnect_message))
    finally:
        with suppress(BrokenPipeError):
            ssh.stdin.close()
        ssh.stdout.close()
        with suppress(subprocess.TimeoutExpired):
            ssh.wait(2)
        ssh.kill()
        ssh.wait()


def _read_greeting(output: IO[bytes], host: str) -> bool:
    """Read `output` up to the greeting, skipping what a login script prints. Return False at its end."""
    for _ in range(MAX_LINES_BEFORE_GREETING):
        if not (line := output.readline(4096)):
            return False
        if line.startswith(GREETING):
            if line.removeprefix(GREETING).strip() != b"%d" % VERSION:
                raise BrowlineError(
                    f"Browline on {host} uses another protocol version. Install the same version on both."
                )
            return True
    raise BrowlineError(f"logging in to {host} prints over {MAX_LINES_BEFORE_GREETING} lines. Check its login scripts.")


def _describe_failure(host: str, exit_code: int) -> str:
    if exit_code == SSH_FAILED or exit_code < 0:
        return f"ssh cannot reach {host}, and nothing was changed. Check that `ssh {host}` works."
    if exit_code == NOT_FOUND:
        return f"Browline was not found on {host}. Install it there, or give its path with --remote-program."
    return f"Browline on {host} does not start (exit code {exit_code}). Install the same version there as here."
