"""The system programs that some tests start."""

import os
import shutil

import pytest


def require_executable(name):
    """Return the path of `name`. If it is not installed, skip the test, or fail it when CI is set."""
    path = shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/sbin"]))
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path
