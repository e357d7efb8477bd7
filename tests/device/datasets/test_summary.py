import numpy as np
import pytest

from browline.datasets.dataset import open_dataset
from browline.datasets.summary import summarise_dataset
from tests.support.cli import run_cli, run_cli_json
from tests.support.release_clips import write_release

LEAKAGE_KEY = "test_share_within_60_s_of_training"


def test_summary_reports_durations_and_motion_statistics(tmp_path):
    """Class k is a square wave of (k + 1) / 10 g and 10 (k + 1) deg/s, which the filters hardly change."""
    root = write_release(tmp_path, train=2, test=1, video=False)
    for index, class_directory in enumerate(sorted((root / "sensor").iterdir())):
        for path in class_directory.iterdir():
            wave = np.tile(np.repeat([1, -1], 25), 2 + index)[:, None] * (index + 1)
            counts = wave * [819, 0, 0, 0, 164, 0] + [0, 0, 8192, 0, 0, 0]
            np.savetxt(path, counts, "%d", ",")
    summary = summarise_dataset(open_dataset(root))
    for index, row in enumerate(summary["by_class"], 1):
        assert (row["clips"], row["mean_duration_s"], row["intensity"]) == (3, 2 + 2 * index, index)
        assert row["accel_std_m_s2"] == pytest.approx([0.98 * index] * 3, rel=0.02)
        assert row["gyro_std_rad_s"] == pytest.approx([np.radians(10 * index)] * 3, rel=0.02)
    assert summary["accel_gyro_correlation"] == pytest.approx(1)
    assert summary["hours"] == pytest.approx(3 * (4 + 6 + 8 + 10) / 3600)


def test_leakage_is_reported_and_split_by_day_removes_it(tmp_path):
    root = write_release(tmp_path, train=5, test=3, video=False)  # the sixth clip comes 30 s after the fifth
    assert "4 of 12 test clips were recorded within 60 s" in run_cli("inspect", root).stderr
    assert run_cli_json("inspect", root)["leak"][LEAKAGE_KEY] == pytest.approx(1 / 3)
    assert run_cli_json("inspect", root, "--split-by", "day")["leak"][LEAKAGE_KEY] == 0
