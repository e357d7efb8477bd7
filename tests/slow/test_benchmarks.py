"""Runs each benchmark on a tiny generated input, which checks its code and not its figures: `make test-benchmarks`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from browline.model.archive import DEFAULT_MODEL_PATH
from tests.support import release_clips
from tests.support.gesture_datasets import write_gesture_dataset
from tests.support.gestures import write_gesture_logs
from tests.support.labelled_logs import write_labelled_log
from tests.support.synthetic_data import write_video_and_log

ROOT = Path(__file__).resolve().parents[2]
MODEL = "{data}/models/glasses-imu.brow"
# The command line, the expected exit code, and text that the benchmark prints at its end.
CASES = [
    ("accuracy {output} glasses-imu", 0, "glasses-imu: test"),
    # QEMU is not run: this compares the host with itself.
    ("arm_check --no-qemu --seconds 12", 0, "With a user class, on both sensors. Confidences differ by at most 0.0000"),
    ("calibration --step-ms 300", 0, "stabilised-walk: "),
    ("clock_alignment mpu6050 --minutes 1", 0, "mpu6050       -2%"),
    ("continual_orders glasses-imu --orders 1", 0, "stats A"),
    ("falls --label bump", 0, "bump: 4 of 4 detected"),
    ("fault_recovery mpu6050", 0, "mpu6050 "),
    # atheris is not run: this passes the seed corpus to the target.
    ("fuzz imu-log --seeds-only", 0, "seeds, without fuzzing"),
    ("gesture_cost --seconds 6 --real-time-seconds 5 --max-fraction 1e9", 0, "identical"),
    ("input_scaling --scale 4 --repeats 1 --commands 1", 0, "| the API, 1 min log |"),
    ("killed_flashes 1", 0, "All 1 started"),
    ("killed_teachers 3", 0, "undo "),
    ("log_reading --seconds 5", 0, "2000 samples"),
    ("not_worn mpu6050 --orientations 1", 0, "mpu6050: not_worn in "),
    ("recording_cost --seconds 1", 0, "stabilised-walk, IMU only"),
    ("replay_agreement --one-in 99 mpu6050", 0, "0 missing"),
    ("robustness {data}/models", 0, "finger-gestures: "),
    ("segcodenet_attention --seeds 1 --epochs 1", 0, "of 10, seed 0"),
    # Timings on a shared machine are unreliable, so the two budgets are set to values that cannot be met.
    ("service_cost 1 --flashes 1 --max-memory-mb 1", 1, "Over budget: After releasing free memory"),
    (f"speed {MODEL} --stationary-seconds 4 --min-speedup 1e9", 1, "Over budget: stationary"),
    ("soak 0.05", 0, "hours of decisions"),
    ("streams --fall-label bump", 0, "the falls of head-falls: null in "),
    ("taught_activities camera --seconds 10", 0, "a covered lens: "),
    ("taught_activities imu", 0, "head-events/test, null: "),
    ("taught_gestures hand", 0, "finger-gestures: "),
    ("taught_gestures head", 0, "head-sweeps/test: "),
    (f"teaching_accuracy {MODEL}", 0, "AUROC for unknown"),
    (f"teaching_carry_over {MODEL} {MODEL}", 0, "finger-gestures: "),
    ("teaching_cost --demonstrations 2", 0, "demonstrations 1 to 2"),
    ("training_memory --clips 80 --rows 25", 0, "tenth of the epoch"),
    ("unknown_gestures tests/samples/model-v1.brow", 0, "unknown gestures: "),
]


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """A tiny BROWLINE_DATA, with the default model in place of each trained one."""
    root = tmp_path_factory.mktemp("data")
    labels = ["walking", "running", *(f"class{letter}" for letter in "abcd")]
    release_clips.write_release(root / "glasses-imu", labels, train=4, test=3, rows=125, video=False)
    for name in ("utd-mhad", "finger-gestures"):
        release_clips.write_release(root / name, labels[:2], train=3, test=1, rows=75)
    for name in ("box-carrying", "stabilised-walk"):
        _, video, _, log = write_video_and_log(root / "recordings" / name, "watering-plants", 10)
        log.rename(log.with_name("imu.csv"))
        video = video.rename(video.with_name("video.mp4"))
    (root / "finger-gestures/unknown").mkdir()
    shutil.copy(video, root / "finger-gestures/unknown")
    write_gesture_dataset(root / "head-falls")
    for seed, name in enumerate(["head-events/train", "head-events/test", "head-sweeps/test"]):
        write_gesture_logs(root / name, seed=seed)
    write_labelled_log(root / "glasses-streams/test/p9_reading.csv", "0,end,reading", activity="read_book")
    (root / "models").mkdir()
    for name in ("glasses-imu", "utd-mhad", "finger-gestures"):
        shutil.copy(DEFAULT_MODEL_PATH, root / "models" / f"{name}.brow")
    return root


def test_every_benchmark_has_a_case():
    names = {path.stem for path in ROOT.glob("benchmarks/*.py")} - {"__init__", "common"}
    assert names == {command_line.split()[0] for command_line, _, _ in CASES}


@pytest.mark.parametrize(("command_line", "exit_code", "expected"), CASES, ids=[case[0].split()[0] for case in CASES])
def test_benchmark_runs_on_a_tiny_input(command_line, exit_code, expected, data_directory, tmp_path):
    name, *arguments = (word.format(data=data_directory, output=tmp_path) for word in command_line.split())
    result = subprocess.run(
        [sys.executable, "-m", f"benchmarks.{name}", *arguments],
        cwd=ROOT,
        env=os.environ | {"BROWLINE_DATA": str(data_directory)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert result.returncode == exit_code, result.stdout
    assert expected in result.stdout
    assert "Traceback" not in result.stdout, result.stdout
