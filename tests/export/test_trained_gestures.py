"""Training gestures from brief labelled spans of the simulated wearer's logs."""

import json

import numpy as np
import pytest

from browline.emulators.wearer import SimulatedWearer
from browline.errors import InputError
from browline.gestures.gesture_set import encode_gestures
from browline.model.archive import load_model
from browline.recordings.spans import Span
from browline_export.convert.default_model import export_default_model
from browline_export.fitting.gestures import LabelledSignal, fit_gestures
from tests.support.cli import invoke_cli, invoke_cli_json
from tests.support.gesture_datasets import write_gesture_dataset
from tests.support.synthetic_data import write_log


def run_installed_model(log):
    lines = list(map(json.loads, invoke_cli("run", "--imu", log, "--fast", "--json", "--events").stdout.splitlines()))
    activities = {line["activity"] for line in lines if "sensors" in line}
    return [line["gesture"] for line in lines if "gesture" in line], activities


@pytest.mark.parametrize("activities", [(), ("walking",), ("read_book", "walking")])
def test_gestures_train_export_flash_and_run(tmp_path, activities):
    result = invoke_cli_json("train", write_gesture_dataset(tmp_path / "set", activities), "-o", tmp_path / "run")
    assert (sorted(result["gestures"]), tuple(result["classes"])) == (["bump", "nod"], activities)
    assert invoke_cli_json("eval", tmp_path / "run", tmp_path / "set")["stream"]["gestures"]["f1"] == 1
    invoke_cli("export", tmp_path / "run", "-o", tmp_path / "model.brow")
    gestures = load_model(tmp_path / "model.brow").gestures
    assert ([gesture.label for gesture in gestures.imu_gestures], gestures.impact_model.labels) == (["nod"], ("bump",))
    invoke_cli("flash", tmp_path / "model.brow")
    detected, names = run_installed_model(tmp_path / "set/test/p9_nod.csv")
    assert detected == ["nod"] * 4
    assert "walking" not in names
    detected, names = run_installed_model(
        write_log(tmp_path / "walk.csv", SimulatedWearer(9).simulate_activity("walking", 24)[0])
    )
    assert not detected
    assert "walking" in names if activities else names == {None}
    assert run_installed_model(tmp_path / "set/test/p9_bump.csv")[0] == ["bump"] * 4
    if not activities:
        export_default_model(tmp_path / "model.brow", "sketch", tmp_path / "starter.brow")
        assert encode_gestures(load_model(tmp_path / "starter.brow").gestures) == encode_gestures(gestures)


@pytest.mark.parametrize(("subject_count", "options"), [(2, []), (3, ["--modalities", "acc"])])
def test_brief_spans_that_cannot_be_gestures_are_classes(tmp_path, subject_count, options):
    dataset = write_gesture_dataset(tmp_path / "set", subject_count=subject_count)
    result = invoke_cli_json("train", dataset, "-o", tmp_path / "run", *options)
    assert (sorted(result["classes"]), result["gestures"]) == (["bump", "nod"], [])
    assert invoke_cli_json("export", tmp_path / "run", "-o", tmp_path / "model.brow")["int8_accuracy"] > 0.9


def test_spans_without_movement_are_refused():
    steps = np.tile(np.array([0, 0, 9.8, 0, 0, 0], "f"), (2000, 1))
    with pytest.raises(InputError, match="aligned with the log"):
        fit_gestures([LabelledSignal(steps, steps, [Span(s, s + 1, "nod") for s in range(5, 65, 5)])], ["nod"])
