import math

import numpy as np
import pytest

from browline.emulators.wearer import SimulatedWearer
from browline.errors import InputError
from browline.readings import validate_imu_rate
from browline.recordings.pairing import pair_video_and_imu
from browline.recordings.video import read_duration_s
from browline.samples import SECOND_NS, ImuBatch, get_start_ns
from tests.support.cli import run_cli_json
from tests.support.synthetic_data import write_video


@pytest.mark.parametrize("has_duration", [True, False])
@pytest.mark.parametrize(("log_start_s", "expected_start_s"), [(1, 1), (-1, -1), (-10, 0), (10, 0), (1_700_000_000, 0)])
def test_a_log_keeps_its_times_only_if_they_overlap_the_video(tmp_path, has_duration, log_start_s, expected_start_s):
    samples, frames = SimulatedWearer().simulate_activity("walking", 2)
    video = write_video(tmp_path / "a.mkv", frames, live=str(int(not has_duration)))
    assert math.isfinite(read_duration_s(video)) == has_duration
    readings = list(pair_video_and_imu(video, samples.shift_time(log_start_s * SECOND_NS)))
    assert (
        next(get_start_ns(reading) for reading in readings if isinstance(reading, ImuBatch))
        == expected_start_s * SECOND_NS
    )


def test_minimum_imu_rate_is_accepted_and_a_lower_one_raises():
    values = np.zeros((60, 6))
    exact = ImuBatch.from_values(values, 15)
    validate_imu_rate(exact, "exact")
    validate_imu_rate(ImuBatch(exact.t_ns.round(-6), exact.values), "stamped in milliseconds")
    with pytest.raises(InputError, match="14 samples a second"):
        validate_imu_rate(ImuBatch.from_values(values, 14), "slow")


def test_missing_duration_is_reported_as_null(tmp_path):
    video = write_video(tmp_path / "a.mkv", SimulatedWearer().simulate_activity("walking", 1)[1], live="1")
    assert run_cli_json("inspect", video) == {"duration_s": None}
