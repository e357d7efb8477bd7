"""Replay tests for your own project. Run: pytest examples/test_glasses.py"""

from pathlib import Path

import pytest

LOG = Path(__file__).with_name("walk-run.csv")


@pytest.mark.parametrize("imu", ["mpu6050", "lsm6dsox", "wt901"])
def test_decisions_agree_across_imus(browline_replay, imu, tmp_path):
    # To detect a regression in a new model or build, save the reference once and commit it with the log.
    reference = tmp_path / "reference.jsonl"
    browline_replay(LOG, via="file", expect=reference, save_reference=True)

    browline_replay(LOG, via=imu, expect=reference, min_agreement=0.8)
