"""Runs the plain install with the default model on an emulated Cortex-A53, and compares its decisions with the host's.

The emulated system is Raspberry Pi OS bookworm's: Debian 12's arm64 Python, with numpy 1.24. QEMU and the system's
packages are downloaded and extracted under build/arm, which needs apt and Debian's archive keys but not root. Speed
is not measured. With --no-qemu the host is compared with itself, which checks only this script.
"""

import math
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from itertools import takewhile
from pathlib import Path

import cv2

from benchmarks.common import ROOT, create_parser
from browline.emulators.wearer import SimulatedWearer
from browline.replay.comparison import Comparison, ExpectedDecision
from browline.replay.reference import parse_decision_line
from browline.samples import FRAME_SIZE, SECOND_NS, Frame, ImuBatch, get_start_ns
from tests.support.synthetic_data import write_log
from tests.support.videos import write_video

BUILD_DIRECTORY = ROOT / "build" / "arm"
MIRROR = "http://deb.debian.org/debian"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
NUMPY_REQUIREMENT = "numpy==1.24.2"
MIN_CAMERA_AGREEMENT = 0.98  # FFmpeg and OpenCV round pixels differently on ARM, which can change a near tie.


def capture_stdout(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def extract_packages(suite, architecture, *packages):
    """Return a directory with `packages` and their dependencies extracted. The system's apt state is not modified."""
    tree = BUILD_DIRECTORY / f"{suite}-{architecture}"
    if tree.exists():
        return tree
    with tempfile.TemporaryDirectory(dir=BUILD_DIRECTORY) as name:
        apt_directory = Path(name)
        for directory in ("lists/partial", "archives/partial", "empty"):
            (apt_directory / directory).mkdir(parents=True)
        (apt_directory / "status").touch()
        (apt_directory / "sources.list").write_text(f"deb [signed-by={KEYRING}] {MIRROR} {suite} main\n")
        settings = {
            "Dir::State": apt_directory,
            "Dir::State::status": apt_directory / "status",
            "Dir::Cache": apt_directory,
            "Dir::Etc::SourceList": apt_directory / "sources.list",
            "Dir::Etc::SourceParts": apt_directory / "empty",
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
            "APT::Install-Recommends": "false",
            "Acquire::Languages": "none",
        }
        apt_get = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
        capture_stdout(*apt_get, "update")
        capture_stdout(*apt_get, "install", "--download-only", *packages)
        for package in (apt_directory / "archives").glob("*.deb"):
            capture_stdout("dpkg-deb", "--extract", package, apt_directory / "tree")
        return (apt_directory / "tree").rename(tree)


def install_package(python, environment):
    """Install the working tree without extras for `python`, and return the site directory.

    The host's pip runs in the board's interpreter, because pip evaluates environment markers for its own interpreter.
    """
    site = BUILD_DIRECTORY / "site"
    shutil.rmtree(site, ignore_errors=True)
    with tempfile.TemporaryDirectory() as directory:
        capture_stdout(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", directory, ROOT)
        (wheel,) = Path(directory).iterdir()
        flags = ["--quiet", "--only-binary=:all:", "--no-compile", "--no-warn-conflicts", "--target", site]
        pip = Path(sysconfig.get_path("purelib"), "pip", "__pip-runner__.py")  # This imports only pip from the host.
        capture_stdout(*python, pip, "install", *flags, wheel, NUMPY_REQUIREMENT, env=os.environ | environment)
    return site


def prepare_emulator():
    """Return the command that starts the board's Python, and its environment variables."""
    BUILD_DIRECTORY.mkdir(parents=True, exist_ok=True)
    # Recent onnxruntime crashes under bookworm's QEMU 7.2. Trixie's is version 10, and statically linked.
    qemu = extract_packages("trixie", "amd64", "qemu-user") / "usr/bin/qemu-aarch64"
    system = extract_packages("bookworm", "arm64", "python3.11", "libstdc++6")
    python = [qemu, "-cpu", "cortex-a53", "-L", system, system / "usr/bin/python3.11", "-s", "-P"]
    environment = {"PYTHONHOME": str(system / "usr"), "OPENBLAS_NUM_THREADS": "1"}
    return python, environment | {"PYTHONPATH": str(install_package(python, environment))}


def write_inputs(readings, stem):
    """Write a log and a video, so that both machines get identical input. Return the options that name them."""
    readings = list(readings)
    samples = ImuBatch.concatenate([reading for reading in readings if isinstance(reading, ImuBatch)])
    images = (cv2.resize(reading.rgb, FRAME_SIZE) for reading in readings if isinstance(reading, Frame))
    video = write_video(stem.with_suffix(".mp4"), images, preset="ultrafast")
    return ["--imu", write_log(stem.with_suffix(".csv"), samples), "--camera", video]


def compare_outputs(title, min_agreement, outputs):
    """`outputs` holds the JSON lines of the host and of the board. Return whether they agree."""
    expected, actual = (list(filter(None, map(parse_decision_line, text.splitlines()))) for text in outputs)
    reference = [ExpectedDecision(decision.t, decision.activity) for decision in expected]
    comparison = Comparison.from_decisions(reference, actual, min_agreement)
    max_difference = max(abs(host.confidence - board.confidence) for host, board in zip(expected, actual, strict=True))
    print(f"{title}. Confidences differ by at most {max_difference:.4f}. {comparison}", flush=True)
    return comparison.passed


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--no-qemu", action="store_true", help="use the host's Python in place of the board's")
    parser.add_argument("--seconds", type=float, default=math.inf, help="truncate each input")
    arguments = parser.parse_args()
    python, environment = ([sys.executable], None) if arguments.no_qemu else prepare_emulator()
    versions = "import numpy, onnxruntime, os; print(os.uname().machine, numpy.__version__, onnxruntime.__version__)"
    print("Machine, numpy, onnxruntime:", capture_stdout(*python, "-c", versions, env=environment), end="")

    with tempfile.TemporaryDirectory() as directory:

        def write_truncated(readings, name):
            readings = takewhile(lambda reading: get_start_ns(reading) < arguments.seconds * SECOND_NS, readings)
            return write_inputs(readings, Path(directory, name))

        def run_on_both(*cli_arguments):
            command = ["-m", "browline", *cli_arguments, "--fast", "--json", "--state"]
            host_output = capture_stdout(sys.executable, *command, Path(directory, "host"))
            return host_output, capture_stdout(*python, *command, Path(directory, "board"), env=environment)

        routine = write_truncated(SimulatedWearer(1).iter_routine({"camera", "imu"}), "routine")
        demonstration = write_truncated(SimulatedWearer(2).iter_readings("watering-plants", 30), "demonstration")
        passed = compare_outputs("The default model on the IMU", 1, run_on_both("run", *routine[:2]))
        # The default model uses the camera only for user classes.
        run_on_both("teach", "watering-plants", *demonstration)
        passed &= compare_outputs(
            "With a user class, on both sensors", MIN_CAMERA_AGREEMENT, run_on_both("run", *routine)
        )
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
