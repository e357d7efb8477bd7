"""The setup script, with shell functions in place of every command that would change the system."""

import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts" / "set-up-pi.sh"
MOCK_COMMANDS = """
sudo() { :; }
mkdir() { :; }
ln() { :; }
id() { echo 1000; }
getconf() { echo 64; }
dirname() { echo "$HOME/scripts"; }
/usr/bin/python3() { if [ "$1" = -c ]; then echo "$NUMPY_VERSION"; fi; }
.venv-board/bin/pip() { echo "TMPDIR=${TMPDIR-} pip $*"; }
"""


@pytest.mark.parametrize(
    ("numpy_version", "expected_constraints"),
    [("1.24.2", "numpy==1.24.2 opencv-python-headless<4.12"), ("2.2.4", "numpy==2.2.4")],
    ids=["bookworm", "trixie"],
)
def test_pip_downloads_to_disk_and_gets_an_opencv_for_the_system_numpy(numpy_version, expected_constraints, tmp_path):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "mocks.sh").write_text(MOCK_COMMANDS)
    # PATH holds no program, so a command without a mock fails and does not run.
    env = {"PATH": tmp_path, "HOME": tmp_path, "BASH_ENV": tmp_path / "mocks.sh", "NUMPY_VERSION": numpy_version}
    result = subprocess.run(
        [shutil.which("bash"), SCRIPT], env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert f"TMPDIR=/var/tmp pip install . {expected_constraints}" in result.stdout.splitlines()
