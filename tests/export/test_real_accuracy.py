"""The defaults, on real recordings. `benchmarks/accuracy.py` measures all four data sets."""

from browline.model.archive import DEFAULT_MODEL_PATH
from tests.support.cli import run_cli_json


def test_default_model_recognises_held_out_people(real_data):
    scores = run_cli_json("eval", DEFAULT_MODEL_PATH, real_data / "glasses-imu")
    assert (scores["clips"], scores["accuracy"] >= 0.70) == (514, True)


def test_gestures_that_differ_only_in_motion_are_classified(real_data, tmp_path):
    run_cli_json("train", real_data / "finger-gestures", "-o", tmp_path / "run", "--backbone", "sketch")
    run_cli_json("export", tmp_path / "run", "-o", tmp_path / "model.brow")
    assert run_cli_json("eval", tmp_path / "model.brow", real_data / "finger-gestures")["accuracy"] >= 0.80
