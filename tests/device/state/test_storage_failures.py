import errno
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from browline.cli.main import main
from browline.service.jobs import encode_error


@pytest.mark.parametrize(
    ("code", "cause", "remedy"),
    [
        (errno.EROFS, "the file system is read-only", "Remount"),
        (errno.ENOSPC, "the disk is full", "Free space"),
        (errno.EACCES, "permission is denied", "Check the owner"),
    ],
)
def test_unwritable_state_directory_gives_cause_and_remedy(code, cause, remedy, state_directory, monkeypatch):
    def fail_to_create(path, *_args, **_kwargs):
        raise OSError(code, os.strerror(code), str(path))

    monkeypatch.setattr(Path, "touch", fail_to_create)  # permission bits do not stop root
    result = CliRunner().invoke(main, ["teach", "tea", "--imu", "sim", "--seconds", "10"])
    expected = f"{state_directory}: {cause}. {remedy}"
    assert (result.exit_code, expected in result.stderr) == (2, True), result.stderr
    assert expected in encode_error(OSError(code, os.strerror(code), str(state_directory)))["error"]
