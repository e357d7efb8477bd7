"""Replays through the emulated IMUs and the real drivers."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from browline.datasets.dataset import open_dataset
from browline.emulators.catalogue import IMU_NAMES
from browline.emulators.wearer import SimulatedWearer
from browline.errors import InputError
from browline.logs import read_imu_log
from browline.model.archive import DEFAULT_MODEL_PATH
from browline.replay.check import compute_decisions, replay
from browline.replay.comparison import Comparison, ExpectedDecision
from browline.replay.driver import play_through_driver
from browline.samples import SECOND_NS, ImuBatch
from tests.support.cli import run_cli, run_cli_json

EXAMPLES = Path(__file__).parents[3] / "examples"
LOG, LABELS = EXAMPLES / "walk-run.csv", EXAMPLES / "walk-run-labels.csv"


@pytest.fixture(scope="module")
def samples():
    return read_imu_log(LOG).samples


def compare_with_file_replay(samples, via, model):
    expected = [
        ExpectedDecision(decision.t, decision.activity) for decision in compute_decisions(samples, "file", model)
    ]
    return Comparison.from_decisions(expected, compute_decisions(samples, via, model))


@pytest.mark.parametrize("via", IMU_NAMES)
def test_every_imu_gives_the_decision_times_and_activities_of_the_file(via, samples, default_model):
    comparison = compare_with_file_replay(samples.shift_time(-77 * SECOND_NS), via, default_model)
    assert comparison.compared == len(comparison.pairs) > 20
    assert comparison.agreement > 0.8  # one near tie may last several decisions; the next test has the strict threshold


def test_real_clips_agree_with_their_file_replays(real_data, default_model):
    clips = open_dataset(real_data / "glasses-imu").get_split("test")[::12]
    clips_and_chips = zip(clips, IMU_NAMES * len(clips), strict=False)
    pairs = [
        pair
        for clip, via in clips_and_chips
        for pair in compare_with_file_replay(clip.read_samples(), via, default_model).pairs
    ]
    assert Comparison(pairs, min_agreement=0.98).passed


def test_a_gap_in_the_log_stays_a_gap(samples):
    delivered = ImuBatch.concatenate(
        list(play_through_driver(ImuBatch.concatenate([samples[:100], samples[200:]]), "mpu6050"))
    )
    assert np.diff(delivered.t_ns).max() / SECOND_NS == pytest.approx(4.04, abs=0.025)


def test_a_short_marked_gap_stays_a_gap(samples):
    log = ImuBatch.concatenate([samples[:100], replace(samples[101:], after_gap=True)])
    delivered = ImuBatch.concatenate(list(play_through_driver(log, "mpu6050")))
    assert delivered.gap_ends_ns == pytest.approx([samples.t_ns[101] - samples.t_ns[0]], abs=0.025 * SECOND_NS)


def test_a_log_without_a_gyro_is_not_given_one(samples, default_model):
    accel_only = ImuBatch(samples.t_ns, samples.values * np.float32([1, 1, 1, np.nan, np.nan, np.nan]))
    with pytest.raises(InputError, match="no gyro"):
        compute_decisions(accel_only, "mpu6050", default_model)


def test_command_saves_a_reference_and_reports_mismatches(tmp_path, state_directory):
    reference, junit = tmp_path / "reference.jsonl", tmp_path / "junit.xml"
    arguments = ["replay", LOG, "--via", "MPU-6050", "--expect", reference, "--fast", "--junit", junit]
    run_cli(*arguments, "--save-reference")
    result = run_cli_json(*arguments)
    assert (result["agreement"], result["compared"]) == (1, len(reference.read_text().splitlines()) - 1)
    assert ElementTree.parse(junit).find("testsuite").get("failures") == "0"

    lines = reference.read_text().splitlines()
    changed = [json.dumps(json.loads(line) | {"activity": "flying"}) for line in lines[-10:]]
    reference.write_text("\n".join(lines[:-10] + changed))
    assert "to 19.96 s: expected flying, got" in run_cli(*arguments, exit_code=1).stdout
    assert "flying" in ElementTree.parse(junit).find(".//failure").text
    assert 0.2 < run_cli_json(*arguments, "--min-agreement", 0.2)["agreement"] < 0.8
    assert not state_directory.exists()


def test_the_saved_output_of_run_is_a_reference(tmp_path):
    (tmp_path / "run.jsonl").write_text(run_cli("run", "--imu", LOG, "--fast", "--json", "--events").stdout)
    assert replay(LOG, via="file", expect=tmp_path / "run.jsonl").passed


def test_user_classes_are_used_and_the_state_is_unchanged(tmp_path, state_directory):
    demonstration, _ = SimulatedWearer().simulate_activity("watering-plants", 30)
    header = "t_ns,ax_m_s2,ay_m_s2,az_m_s2,gx_rad_s,gy_rad_s,gz_rad_s"
    np.savetxt(
        tmp_path / "take.csv", np.column_stack([demonstration.t_ns, demonstration.values]), "%.4f", ",", header=header
    )
    (tmp_path / "labels.csv").write_text("start_s,end_s,label\n0,30,Watering plants\n")
    run_cli("teach", "watering-plants", "--imu", tmp_path / "take.csv")

    def snapshot_files():
        return {
            path: (path.stat().st_mtime_ns, path.read_bytes()) for path in state_directory.rglob("*") if path.is_file()
        }

    before = snapshot_files()
    comparison = replay(tmp_path / "take.csv", via="lsm6dso", expect=tmp_path / "labels.csv", state=state_directory)
    assert comparison.agreement > 0.8
    assert snapshot_files() == before


def test_nothing_compared_exits_1(tmp_path):
    (tmp_path / "late.csv").write_text("start_s,end_s,label\n100,200,walking\n", "utf-16")
    arguments = ["--via", "file", "--expect", tmp_path / "late.csv", "--fast", "--min-agreement", 0]
    assert run_cli_json("replay", LOG, *arguments, exit_code=1)["compared"] == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"via": "bmi160"}, "mpu6050"),
        ({"via": "serial:/dev/ttyUSB9"}, "--decisions-from"),
        ({"decisions_from": "board.jsonl"}, "serial:PORT"),
        ({"expect": "absent.jsonl"}, "--save-reference"),
        ({"save_reference": True}, "left as it is"),
        ({"junit": "labels.csv"}, "overwrite"),
    ],
)
def test_invalid_options_raise_and_change_no_file(options, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("labels.csv").write_bytes(LABELS.read_bytes())
    with pytest.raises(InputError, match=cause):
        replay(LOG, **{"via": "mpu6050", "expect": "labels.csv"} | options)
    assert Path("labels.csv").read_bytes() == LABELS.read_bytes()


def test_the_fixture_runs_the_example_saves_on_request_and_fails_on_a_mismatch(tmp_path):
    (tmp_path / "wrong.csv").write_text("0,10,flying\n")
    (tmp_path / "test_mine.py").write_text(
        f"def test_new(browline_replay): browline_replay({str(LOG)!r}, via='wt901', expect='new.jsonl')\n"
        f"def test_wrong(browline_replay): browline_replay({str(LOG)!r}, via='wt901', expect='wrong.csv')\n"
    )
    command = [sys.executable, "-m", "pytest", "test_mine.py", EXAMPLES / "test_glasses.py", "-pno:cacheprovider"]
    process = subprocess.run([*command, "--browline-save-references"], cwd=tmp_path, capture_output=True, text=True)
    assert "1 failed, 4 passed" in process.stdout
    assert "expected flying, got" in process.stdout
    assert (tmp_path / "new.jsonl").exists()


def test_the_example_runs_the_command_on_emulated_sensors():
    process = subprocess.run([sys.executable, EXAMPLES / "loose_wire.py"], capture_output=True, text=True, timeout=120)
    assert "After: " in process.stdout, process.stderr
    assert "has reconnected" in process.stderr


def test_default_model_matches_the_example_labels():
    assert run_cli_json("replay", LOG, "--via", "wt901", "--expect", LABELS, "--fast")["compared"] == 9


def test_a_damaged_flashed_model_is_not_replaced_by_another(state_directory):
    run_cli("flash", DEFAULT_MODEL_PATH)
    (flashed,) = state_directory.glob("models/*.brow")
    flashed.write_bytes(flashed.read_bytes()[:1000])
    assert flashed.name in run_cli("replay", LOG, "--via", "file", "--expect", LABELS, "--fast", exit_code=2).stderr
