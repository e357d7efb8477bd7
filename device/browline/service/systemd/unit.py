"""The systemd unit that starts the service at boot."""

import grp
import pwd
import sys
from pathlib import Path

from browline.errors import InputError

UNIT_NAME = "browline.service"
SENSOR_GROUPS = ("video", "render", "i2c", "dialout")

TEMPLATE = """\
[Unit]
Description=Browline activity recognition
# The glasses have no console, so restarts are unlimited.
StartLimitIntervalSec=0

[Service]
Type=notify
User={user}
SupplementaryGroups={groups}
ExecStart={command}
TimeoutStartSec=10min
TimeoutStopSec=30
WatchdogSec=30
Restart=always
RestartSec=2
# The service counts its failed starts here, and waits longer after each.
RuntimeDirectory=browline
RuntimeDirectoryPreserve=restart
KillMode=mixed
UMask=0077
# A core dump would contain camera frames.
LimitCORE=0
NoNewPrivileges=yes
ProtectSystem=full
RestrictSUIDSGID=yes

[Install]
WantedBy=multi-user.target
"""


def render_unit(state_directory: Path, user: str) -> str:
    try:
        account = pwd.getpwnam(user)
    except (KeyError, ValueError):
        raise InputError(f"there is no user {user!r} here. Give an existing account with --user.") from None
    if account.pw_uid == 0:
        raise InputError("the service must not run as root. Run this without sudo, or name an account with --user.")
    groups = [group.gr_name for group in grp.getgrall() if group.gr_name in SENSOR_GROUPS]
    arguments = ["-P", "-m", "browline", "service", "run", "--state", str(state_directory.absolute())]
    # systemd expands variables in the arguments, but not in the program's path.
    command = [
        _quote_argument(sys.executable),
        *(_quote_argument(argument).replace("$", "$$") for argument in arguments),
    ]
    return TEMPLATE.format(user=account.pw_name, groups=" ".join(groups), command=" ".join(command))


def _quote_argument(argument: str) -> str:
    if not argument.isprintable():
        raise InputError(
            f"the path {argument!r} contains control characters, which a unit cannot. Use another directory."
        )
    argument = argument.replace("%", "%%")
    if any(character in argument for character in " \"'\\;"):
        return '"' + argument.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return argument
