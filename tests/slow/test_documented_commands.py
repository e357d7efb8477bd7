"""Runs the commands in the `sh` blocks of the README and the manual, in order. Run it with `make test-docs`.

Each page starts in a directory of generated data. The sensors are emulated, and the board is an sshd on loopback.
Apart from the sensors' addresses, SUBSTITUTIONS and ADDED_FLAGS hold every difference from the page.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import pytest

from browline.model.archive import DEFAULT_MODEL_PATH
from tests.support import emulated_cli, mask_clips, release_clips
from tests.support.cli import invoke_cli
from tests.support.gestures import simulate_gestures, simulate_hand_frames
from tests.support.null_modem import open_null_modem
from tests.support.service_fixtures import start_service_process
from tests.support.ssh_server import SshServer
from tests.support.synthetic_data import write_log, write_video, write_video_and_log, write_wearer_dataset

ROOT = Path(__file__).resolve().parents[2]
# These start test suites and benchmarks, which have their own make targets.
SKIPPED_PREFIXES = ("make ", ".ci/run", "python -m benchmarks.")
SUBSTITUTIONS = {
    "pi@glasses": "glasses",
    "/media/rootfs": "card",
    "0.0.0.0": "127.0.0.1",
    "ssh glasses browline": "ssh glasses '~/glasses-env/bin/browline'",
}
TINY_TBN_FLAGS = "--backbone test_resnet:random --size 32 --epochs 1"
ADDED_FLAGS = {
    r"(train|continual|mmea-\w+) UESTC": TINY_TBN_FLAGS,
    "segcodenet-": f"{TINY_TBN_FLAGS} --hidden 8",
    "service install": "--user nobody" * (os.geteuid() == 0),
    "--arch segcodenet": "--epochs 1 --mask-epochs 1 --hidden 8",
}
# The page documents this command's error.
EXPECTED_EXIT_CODES = {"browline inspect examples/serial-monitor.txt": 2}


def extract_commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    lines = re.sub(r"(\|)\n\s*|\\\n\s*", r"\1 ", "".join(blocks)).splitlines()
    commands = [re.sub(r"(^|\s+)#.*", "", line) for line in lines]
    return [command for command in commands if command and not command.startswith(SKIPPED_PREFIXES)]


def adapt_command(command, output_port, input_port):
    for original, replacement in SUBSTITUTIONS.items():
        command = command.replace(original, replacement)
    if "|" in command:
        return command.replace("/dev/ttyUSB0", output_port).replace("/dev/serial0", input_port)
    if re.search(r"^browline (doctor|(run|teach|calibrate) .*(i2c:|picamera2))", command):
        timeout = "timeout --preserve-status --signal INT 20 " * command.startswith("browline run")
        # -P keeps the script's directory off sys.path.
        return command.replace("browline", timeout + shlex.join([sys.executable, "-P", emulated_cli.__file__]), 1)
    return " ".join([command, *(flags for pattern, flags in ADDED_FLAGS.items() if re.search(pattern, command))])


def record_training_clips(directory, state_directory):
    """The page shows one recording, and tells the reader to record each activity several times."""
    for activity, seed in product(("watering-plants", "walking"), range(3)):
        sources, label = write_video_and_log(directory, activity, 12, seed), activity.replace("-", " ")
        invoke_cli("record", *sources, "--fast", "--label", label, "--subject", f"s{seed}", "--state", state_directory)


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    write_wearer_dataset(directory / "my-clips")
    labels = [f"class{letter}" for letter in "abcdefghi"]
    release_clips.write_release(directory / "UESTC-MMEA-CL", labels, train=3, test=1)
    mask_clips.write_clips(directory / "FPV-O", mask_clips.draw_labelled_scene, people=3, clips=1, frames=1)
    _, video, _, log = write_video_and_log(directory, "watering-plants", 30)
    for name in ("walk.mp4", "video.mp4", "walk.csv", "imu.csv"):
        shutil.copy(video if name.endswith("mp4") else log, directory / name)
    write_log(directory / "nods.csv", simulate_gestures(["nod"] * 5))
    for number in range(1, 6):
        write_video(directory / f"tick{number}.mp4", simulate_hand_frames(["tick"], number))
    shutil.copy(DEFAULT_MODEL_PATH, directory / "model.brow")
    shutil.copytree(ROOT / "examples", directory / "examples")
    (directory / "card/home/pi/.local/state").mkdir(parents=True)
    return directory


PAGES = list(filter(extract_commands, [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_documented_commands_succeed(page, template_directory, tmp_path, monkeypatch):
    directory = shutil.copytree(template_directory, tmp_path / "page")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    with SshServer(directory) as board, open_null_modem() as ports, ExitStack() as services:
        # The host and the board share one state directory, so that `pull` finds what `record` wrote.
        env = board.env | {"BROWLINE_STATE": str(board.state), "BROWLINE_CACHE": str(directory / "cache")}
        service = None
        for command in extract_commands(page):
            if not service and re.search("service (status|link)|browline record", command):
                sources = ["--camera", "sim", "--imu", "sim"]
                service = services.enter_context(start_service_process(board.state, *sources))
            if command.startswith("browline pull"):
                record_training_clips(directory, board.state)
            command_line = adapt_command(command, *ports)
            result = subprocess.run(
                command_line, shell=True, cwd=directory, env=env, capture_output=True, text=True, timeout=900
            )
            output = f"{command}\n{result.stdout[-1000:]}\n{result.stderr[-2000:]}"
            assert result.returncode == EXPECTED_EXIT_CODES.get(command, 0), output
            assert "Traceback" not in result.stderr, output
