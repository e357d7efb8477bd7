import json
import os
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from browline import Glasses
from browline.emulators.wearer import SimulatedWearer
from browline.model.archive import DEFAULT_MODEL_PATH
from browline.samples import ImuBatch
from tests.support.cli import collect_decisions, run_cli, run_cli_json
from tests.support.synthetic_data import write_log, write_video_and_log, write_wearer_dataset

RUNNING_SAMPLES = SimulatedWearer().simulate_activity("running", 10)[0]
EXAMPLES_DIRECTORY = Path(__file__).parents[3] / "examples"
LISTEN_EXAMPLE_IMPORTS = "\n".join(
    re.findall(r"^from browline.*", (EXAMPLES_DIRECTORY / "listen.py").read_text(), re.M)
)


def test_real_time_fast_and_api_decisions_are_equal(tmp_path):
    run_cli("teach", "watering", *write_video_and_log(tmp_path, "watering-plants", 11))
    sources = write_video_and_log(tmp_path, "watering-plants", 9, seed=1)
    fast_decisions = collect_decisions(*sources, "--fast")
    assert [(line["t"], line["activity"], line["sensors"]) for line in fast_decisions] == [
        (t, "watering", ["camera", "imu"]) for t in (8, 8.5, 8.98)
    ]
    assert collect_decisions(*sources) == fast_decisions
    assert [decision.to_json() for decision in Glasses().recognise(camera=sources[1], imu=sources[3])] == fast_decisions
    # A log whose timestamps do not overlap the video's is aligned to the video's start.
    write_log(sources[3], SimulatedWearer(1).simulate_activity("watering-plants", 9)[0].shift_time(5000 * 10**9))
    assert collect_decisions(*sources, "--fast") == fast_decisions


def test_recognise_readings_matches_run_on_the_same_samples(tmp_path):
    api_decisions = list(Glasses().recognise_readings(imu=[RUNNING_SAMPLES[:33], RUNNING_SAMPLES[33:]]))
    cli_decisions = collect_decisions("--imu", write_log(tmp_path / "log.csv", RUNNING_SAMPLES), "--fast")
    assert [(decision.t, decision.activity) for decision in api_decisions] == [
        (line["t"], "running") for line in cli_decisions
    ]


def test_text_output_has_decisions_events_and_unused_sensor_warning(tmp_path, state_directory):
    result = run_cli("run", *write_video_and_log(tmp_path, "running", 10), "--fast")
    assert "0:08.0  running" in result.stdout and "running starts" in result.stdout and "running ends" in result.stdout
    assert "camera is attached, but this model does not use it" in result.stderr
    assert not state_directory.exists()


def test_displayed_time_rounds_up_to_the_next_minute(tmp_path):
    log = write_log(tmp_path / "log.csv", SimulatedWearer().simulate_activity("running", 60)[0])
    assert run_cli("run", "--imu", log, "--fast").stdout.splitlines()[-1] == "  1:00.0  running ends"


def test_events_flag_adds_events_to_json_lines(tmp_path):
    result = run_cli("run", "--imu", write_log(tmp_path / "log.csv", RUNNING_SAMPLES), "--fast", "--json", "--events")
    assert [line["event"] for line in map(json.loads, result.stdout.splitlines()) if "event" in line] == [
        "start",
        "end",
    ]


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (RUNNING_SAMPLES[::10], "5 samples a second"),
        (RUNNING_SAMPLES[:10], "too short"),
        (ImuBatch(np.roll(RUNNING_SAMPLES.t_ns, 100), RUNNING_SAMPLES.values), "back"),
    ],
)
def test_invalid_log_error_names_file_and_cause(tmp_path, samples, cause):
    result = run_cli("run", "--imu", write_log(tmp_path / "log.csv", samples), "--fast", exit_code=2)
    assert "log.csv" in result.stderr and cause in result.stderr and not result.stdout


@pytest.mark.parametrize(
    ("flags", "hint"),
    [
        ([], "Give --imu"),
        (["--camera", "sim"], "Give --imu"),
        (["--imu", "sim", "--camera", "a.mp4"], "share no clock"),
    ],
)
def test_invalid_sources_are_rejected_with_a_hint(flags, hint):
    assert hint in run_cli("run", "--fast", *flags, exit_code=2).stderr


def test_bench_rejects_a_single_image(tmp_path):
    cv2.imwrite(str(tmp_path / "1.jpg"), np.zeros((480, 640, 3), np.uint8))
    assert "too short" in run_cli("bench", "--camera", tmp_path, exit_code=2).stderr


def test_inspect_describes_a_model():
    assert run_cli_json("inspect", DEFAULT_MODEL_PATH)["window_s"] == 8


def test_base_install_runs_device_commands_without_torch(tmp_path):
    if "BROWLINE_PLAIN" not in os.environ:
        pytest.skip("`make test` builds the base install that this test needs")

    def run_in_base_install(program, *args):
        command = [Path(os.environ["BROWLINE_PLAIN"], "bin", program), *map(str, args)]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    assert "No module named 'torch'" in run_in_base_install("python", "-c", "import torch").stderr
    assert (
        "running"
        in run_in_base_install("browline", "run", *write_video_and_log(tmp_path, "running", 3), "--fast").stdout
    )
    dataset = write_wearer_dataset(tmp_path / "set", seconds=8, video=False)
    assert (
        json.loads(run_in_base_install("browline", "eval", DEFAULT_MODEL_PATH, dataset, "--json").stdout)["accuracy"]
        > 0.8
    )
    assert (
        json.loads(run_in_base_install("browline", "bench", "--seconds", 9, "--json").stdout)["plain_ms_per_s"] is None
    )
    for command in (
        ["train", dataset, "-o", "run"],
        ["export", "--starter", "-o", "x.brow"],
        ["eval", tmp_path, dataset],
    ):
        result = run_in_base_install("browline", *command)
        assert (result.returncode, "pip install '.[host]'" in result.stderr) == (2, True)

    demo_result = json.loads(run_in_base_install("browline", "demo", "--seconds", 1, "--json").stdout)
    assert demo_result["simulated"] and demo_result["before"]["watering-plants"] != "watering-plants"
    assert demo_result["after"] == {activity: activity for activity in demo_result["before"]}


def test_python_api_example_runs():
    example = EXAMPLES_DIRECTORY / "recognise_and_teach.py"
    stdout = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True).stdout
    assert "start my-stroll" in stdout and "start running" in stdout


@pytest.mark.parametrize(
    "statement",
    [
        "from browline import Decision, Event, LogHints",
        f"exec({LISTEN_EXAMPLE_IMPORTS!r})",
        "from browline.cli.main import main; main(['--help'], standalone_mode=False)",
    ],
    ids=["output types", "listen example", "help"],
)
def test_lightweight_imports_load_neither_onnxruntime_nor_opencv(statement):
    script = f"import sys; {statement}; assert not {{'onnxruntime', 'cv2'}} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)
