"""Saves the path of the `browline` executable, because an ssh session's PATH excludes the virtual environment."""

import os
import sysconfig
from contextlib import suppress
from pathlib import Path

from browline import atomic
from browline.state.directory import create_private_directory

FILE_NAME = "program"


def save_executable_path(state_directory: Path) -> None:
    path, line = state_directory / FILE_NAME, os.fsencode(Path(sysconfig.get_path("scripts"), "browline")) + b"\n"
    with suppress(OSError):  # the file is optional, and a full disk must not stop the service
        if not path.exists() or path.read_bytes() != line:
            create_private_directory(state_directory)
            atomic.write_file(path, line, private=True)
