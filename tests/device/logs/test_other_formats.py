"""Browline's own files are never parsed as IMU logs."""

import shutil
from pathlib import Path

import pytest

from browline.errors import InputError
from browline.logs import describe_imu_log

SAMPLES = Path(__file__).parents[2] / "samples"


@pytest.mark.parametrize(
    ("name", "description"),
    [
        ("state-v1/taught.sqlite", "browline restore"),
        ("state-v1/diary.sqlite", "browline diary"),
        ("reference-v1.jsonl", "a replay reference"),
        ("lines-v1.jsonl", "run --json"),
        ("recording-v1.labels.txt", "a label file"),
        ("recording-v1.mcap", "a recording"),
    ],
)
def test_file_is_identified_by_content(tmp_path, name, description):
    with pytest.raises(InputError, match=f"is not an IMU log, but .*{description}"):
        describe_imu_log(shutil.copy(SAMPLES / name, tmp_path / "file"))
