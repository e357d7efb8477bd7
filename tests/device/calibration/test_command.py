import numpy as np
import pytest

from browline.emulators.witmotion import Wt901
from browline.feeds.feed import Sources, open_feed
from browline.samples import ImuBatch
from browline.state.settings import load_settings
from tests.support.cli import run_cli, run_cli_json
from tests.support.imu_logs import write_imu_log

BIAS = [0.05, -0.1, 0.02]
STATIONARY_VALUES = np.random.default_rng(0).normal([0, 0, 9.8, *BIAS], 0.002, (300, 6))
HEADER = "time (s),ax,ay,az,gx (rad/s),gy (rad/s),gz (rad/s)"


def read_mean_rotation(log, state):
    with open_feed(Sources(imu=(str(log),)), load_settings(state), fast=True) as feed:
        return ImuBatch.concatenate(list(feed)).values[:, 3:].mean(axis=0)


def test_bias_is_stored_and_subtracted_only_for_its_source(tmp_path, state_directory):
    for name in ("still.csv", "other.csv"):
        (tmp_path / name).write_text(write_imu_log(HEADER, "{s},{a_},{w_}", STATIONARY_VALUES))
    for _ in range(2):  # the second measurement must not see the first one's correction
        result = run_cli_json("calibrate", "--imu", tmp_path / "still.csv")
        assert result["gyro_bias_rad_s"] == pytest.approx(BIAS, abs=1e-3)
    assert result["offset_ms"] is None
    assert read_mean_rotation(tmp_path / "still.csv", state_directory) == pytest.approx([0, 0, 0], abs=1e-3)
    assert read_mean_rotation(tmp_path / "other.csv", state_directory) == pytest.approx(BIAS, abs=1e-3)


def test_live_imu_is_calibrated(state_directory):
    with Wt901(ImuBatch.from_values(STATIONARY_VALUES, 50), loop=True, baud=115200, rate_hz=50) as device:
        assert "lying still" in run_cli("calibrate", "--imu", device.source).stderr
        assert load_settings(state_directory).get_calibration(None, device.source).gyro_bias_rad_s == pytest.approx(
            BIAS, abs=2e-3
        )


def test_failed_calibration_stores_nothing(tmp_path, state_directory):
    (log := tmp_path / "worn.csv").write_text(write_imu_log(HEADER, "{s},{a_},{w_}"))
    assert "on a table" in run_cli("calibrate", "--imu", log, exit_code=1).stderr
    assert "--imu" in run_cli("calibrate", "--camera", "picamera2", exit_code=2).stderr
    assert not state_directory.exists()


@pytest.mark.parametrize(("name", "estimate_ms"), [("neon-glasses", -4), ("drone", -18)])
def test_offsets_added_to_real_recordings_are_recovered(name, estimate_ms, real_data, tmp_path, state_directory):
    """`estimate_ms` comes from another method, and is not ground truth."""
    video, log = real_data / "recordings" / name / "video.mp4", tmp_path / "shifted.csv"
    original = video.with_name("imu.csv")
    header, rows = original.read_text().partition("\n")[0], np.loadtxt(original, delimiter=",", skiprows=1)
    offsets_ms = {}
    for shift_ms in (0, -300, 297):
        np.savetxt(log, rows + np.eye(7)[0] * shift_ms / 1000, "%.6f", ",", header=header, comments="")
        offsets_ms[shift_ms] = run_cli_json("calibrate", "--camera", video, "--imu", log)["offset_ms"]
        assert offsets_ms[shift_ms] - offsets_ms[0] == pytest.approx(shift_ms, abs=3)
    assert offsets_ms[0] == pytest.approx(estimate_ms, abs=10)
    assert load_settings(state_directory).get_calibration(video, log).offset_ms == offsets_ms[297]


def test_a_stabilised_video_is_refused(real_data, state_directory):
    directory = real_data / "recordings/stabilised-walk"
    process = run_cli("calibrate", "--camera", directory / "video.mp4", "--imu", directory / "imu.csv", exit_code=1)
    assert "stabilisation" in process.stderr
    assert not state_directory.exists()
