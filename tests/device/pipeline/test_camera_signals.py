import numpy as np
import pytest

from browline.emulators.wearer import SimulatedWearer
from browline.inference.layout import MOTION_CHANNELS, MOTION_RATE_HZ, EncoderSpec
from browline.pipeline.align import Aligner, iter_ticks
from browline.pipeline.options import PROCESS_ALL_FRAMES
from browline.pipeline.steps import Steps
from browline.readings import merge_readings
from browline.samples import PERIOD_NS, Frame, ImuBatch

MOTION = EncoderSpec("m", "motion", MOTION_RATE_HZ, 25)
FRAMES = EncoderSpec("f", "frames", 2, 4, size=32)
IMU = EncoderSpec("i", "imu", 25, 50, has_graph=False)
BACKGROUND = next(SimulatedWearer().simulate_activity("walking", 1)[1]).rgb


def compute_signal(encoder, readings, other_encoders=(), **arguments):
    ticks = iter_ticks(Aligner([encoder, *other_encoders], **arguments), readings)
    return Steps.concatenate([tick.steps[encoder.source] for tick in ticks])


def get_channel_median(steps, name):
    return np.median(steps.values[steps.valid, MOTION_CHANNELS.index(name)])


@pytest.mark.parametrize("frame_stride", [1, 2, 4])
def test_background_flow_is_independent_of_frame_rate(frame_stride):
    steps = compute_signal(
        MOTION, [Frame(i * PERIOD_NS, np.roll(BACKGROUND, 4 * i, 1)) for i in range(0, 50, frame_stride)]
    )
    assert steps.valid[2:].all()
    assert np.sinh(get_channel_median(steps, "background_x")) == pytest.approx(
        1.5, abs=0.2
    )  # 12 px per step, scaled by 1/8
    assert get_channel_median(steps, "background_y") == pytest.approx(0, abs=0.05)


def test_foreground_motion_is_separated_from_background():
    def draw_frame(index):
        rgb = BACKGROUND.copy()
        rgb[40 + 6 * index : 200 + 6 * index, 440:600] = 255 - BACKGROUND[:160, :160]
        return rgb

    steps = compute_signal(MOTION, [Frame(i * PERIOD_NS, draw_frame(i)) for i in range(40)])
    assert get_channel_median(steps, "foreground_y") > 0.5
    assert get_channel_median(steps, "centroid_x") == pytest.approx(0.62, abs=0.15)
    assert get_channel_median(steps, "background_y") == pytest.approx(0, abs=0.1)


def test_unused_frames_are_not_decoded():
    decoded = []
    compute_signal(FRAMES, [Frame(i * PERIOD_NS, lambda i=i: decoded.append(i) or BACKGROUND) for i in range(51)])
    assert decoded == [0, 13, 25, 38, 50]


def test_motion_steps_are_invalid_during_a_frame_gap():
    steps = compute_signal(
        MOTION, [Frame(i * PERIOD_NS, np.roll(BACKGROUND, i, 1)) for i in [*range(25), *range(60, 85)]]
    )
    assert not steps.valid[12:21].any()
    assert steps.valid[21:].all()


@pytest.mark.parametrize(("rotation_rad_s", "pan_px", "is_skipped"), [(0, 0, True), (1, 0, False), (0, 9, False)])
def test_frames_are_skipped_only_if_imu_and_image_are_static(rotation_rad_s, pan_px, is_skipped):
    generator = np.random.default_rng(0)
    samples = ImuBatch.from_values([0, 0, 9.8, 0.2, 0, 0] + rotation_rad_s * np.sin(np.arange(75) / 3)[:, None])
    frames = [
        Frame(i * PERIOD_NS, np.roll(BACKGROUND, pan_px * i, 1) ^ generator.integers(0, 4, BACKGROUND.shape, np.uint8))
        for i in range(75)
    ]
    images = compute_signal(FRAMES, merge_readings(frames, [samples]), [IMU]).values
    assert np.array_equal(images[1], images[-1]) == is_skipped
    images = compute_signal(FRAMES, merge_readings(frames, [samples]), [IMU], options=PROCESS_ALL_FRAMES).values
    assert not np.array_equal(images[1], images[-1])
