"""A marked gap that is too short to show in the timestamps reaches every consumer."""

from dataclasses import replace

import pytest

from browline.datasets.dataset import open_dataset
from browline.emulators.wearer import SimulatedWearer
from browline.inference.layout import EncoderSpec
from browline.pipeline.align import Aligner, iter_ticks
from browline.pipeline.steps import Steps
from browline.readings import split_batch
from browline.recordings.reader import open_recording
from browline.replay.driver import play_through_driver
from tests.support.recordings import write_recording


@pytest.fixture
def recording(tmp_path):
    """At 50 Hz, with 120 ms gaps after 1 s and 2 s."""
    samples = SimulatedWearer().simulate_activity("walking", 3)[0]
    batches = [samples[:51], replace(samples[56:101], after_gap=True), replace(samples[106:], after_gap=True)]
    return open_recording(write_recording(batches, tmp_path, ["imu"], label="walking"))


def find_missing_steps(batches):
    aligner = Aligner([EncoderSpec("imu", "imu", 25, 25, has_graph=False)], {"imu"})
    return (
        (~Steps.concatenate([tick.steps["imu"] for tick in iter_ticks(aligner, batches)]).valid).nonzero()[0].tolist()
    )


def test_concatenated_samples_keep_marked_gaps(recording):
    samples = recording.read_samples()
    for batches in (recording.iter_batches(), [samples], split_batch(samples), [samples[:51], samples[51:]]):
        assert find_missing_steps(batches) == [26, 27, 51, 52]
    assert find_missing_steps([samples.shift_time(10**9)]) == [26, 27, 51, 52]


def test_clip_samples_keep_marked_gaps(recording):
    (clip,) = open_dataset(recording.path.parent).clips
    assert find_missing_steps([clip.read_samples()]) == [26, 27, 51, 52]


def test_replay_through_a_driver_keeps_marked_gaps(recording):
    assert {26, 27, 51, 52} <= set(find_missing_steps(play_through_driver(recording.read_samples(), "mpu6050")))
