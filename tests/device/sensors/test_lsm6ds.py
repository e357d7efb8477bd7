"""Behaviour specific to ST's chips: two accelerometer scales with one ID, and the first entries of the FIFO."""

import numpy as np
import pytest

from browline.emulators.wearer import SimulatedWearer
from browline.errors import SensorError
from browline.replay.driver import play_through_driver
from browline.samples import GRAVITY_M_S2, SECOND_NS, ImuBatch
from tests.support.sensor_fixtures import open_imu_harness, read_for, start_sensor

DEVICE_NAMES = {"lsm6dsox": "LSM6DSO or DSOX", "lsm6dso32": "LSM6DSO32"}
TIMES_S = np.arange(1200) / 100
TUMBLE_RAD = np.pi * np.minimum(TIMES_S, 4)  # two full rotations, as when the glasses are picked up

parametrize_scales = pytest.mark.parametrize("part", DEVICE_NAMES)


def make_log(x_g=0.0, y_g=0.0, z_g=1.0):
    values = np.zeros((len(TIMES_S), 6))
    values[:, 0], values[:, 1], values[:, 2] = x_g, y_g, z_g
    return ImuBatch.from_values(values * GRAVITY_M_S2, 100)


MOTIONS = {
    "running": SimulatedWearer().simulate_activity("running", 12)[0],
    "jumping": make_log(z_g=np.where(TIMES_S % 1 < 0.7, 0, 1 / 0.3)),  # 0.7 s of free fall: 60 cm high
    "shaking": make_log(x_g=2 * np.sin(2 * np.pi * 3 * TIMES_S)),
    "tumbling": make_log(x_g=np.sin(TUMBLE_RAD), z_g=np.cos(TUMBLE_RAD)),
    "squatting": make_log(z_g=1 + 0.6 * np.sin(np.pi * TIMES_S)),
    "braking": make_log(x_g=0.8),
}


def measure_stationary_gravity(harness, sensor):
    harness.device.play(None)
    return read_for(sensor, 3)[-1].values[-1, 2] / GRAVITY_M_S2


@parametrize_scales
@pytest.mark.parametrize("motion", MOTIONS)
def test_the_scale_is_detected_while_the_wearer_moves(part, motion):
    for phase_s in (0, 0.25, 0.5, 0.75):
        with open_imu_harness(part, MOTIONS[motion]) as harness:
            harness.clock.sleep(phase_s)
            with harness.create_driver() as sensor:
                assert sensor.details["device"] == DEVICE_NAMES[part]
                assert measure_stationary_gravity(harness, sensor) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("part", "misleading_g"), [("lsm6dsox", 0.5), ("lsm6dso32", 2.0)])
def test_the_scale_is_retained_after_a_reconnect(part, misleading_g):
    with start_sensor(part, None) as (harness, sensor):
        read_for(sensor, 1)
        harness.device.play(make_log(z_g=misleading_g))
        harness.device.unplug(1)
        batches = read_for(sensor, 5)
        assert batches[0].after_gap
        assert ImuBatch.concatenate(batches).values[:, 2] / GRAVITY_M_S2 == pytest.approx(misleading_g, abs=0.01)
        assert sensor.get_health().details["device"] == DEVICE_NAMES[part]


@pytest.mark.parametrize(
    ("part", "log"),
    [
        ("lsm6dsox", make_log(z_g=0)),
        ("lsm6dsox", make_log(x_g=np.sin(np.pi * TIMES_S), z_g=np.cos(np.pi * TIMES_S))),
        ("lsm6dso32", make_log(x_g=5 * np.sin(20 * TIMES_S))),
    ],
    ids=["no signal", "constant tumbling", "shaking at 5 g"],
)
def test_an_undetectable_scale_is_an_error_and_never_a_guess(part, log):
    with open_imu_harness(part, log) as harness:
        sensor = harness.create_driver()
        with pytest.raises(SensorError, match="Hold it still"), sensor:
            pass
        harness.device.play(None)
        with sensor:
            assert sensor.details["device"] == DEVICE_NAMES[part]


def test_a_brown_out_during_detection_does_not_select_a_scale():
    with open_imu_harness("lsm6dsox", None) as harness:
        sensor, fault_times_ns = harness.create_driver(), [harness.clock.now_ns() + 0.8 * SECOND_NS]

        def inject_brown_out():
            if fault_times_ns and harness.clock.now_ns() > fault_times_ns[0]:
                fault_times_ns.clear()
                harness.device.brown_out()

        harness.clock.on_advance.append(inject_brown_out)
        with pytest.raises(SensorError, match="supply"), sensor:
            pass
        with sensor:
            assert measure_stationary_gravity(harness, sensor) == pytest.approx(1, abs=0.01)


@parametrize_scales
@pytest.mark.parametrize("first_sample_g", [0.5, 2.0])
def test_replay_keeps_the_scale_whatever_the_first_sample_is(part, first_sample_g):
    log = make_log(z_g=np.where(TIMES_S < 0.1, first_sample_g, 1))[:100]
    assert list(play_through_driver(log, part))[-1].values[-1, 2] == pytest.approx(GRAVITY_M_S2, abs=0.1)


@pytest.mark.parametrize("part", ["lsm6ds3", "lsm6ds3tr-c"])
def test_the_first_sample_after_each_fifo_restart_is_discarded(part):
    with start_sensor(part, None) as (harness, sensor):
        batches = read_for(sensor, 1)
        harness.device.overflow()
        batches += read_for(sensor, 1)
    assert sum(batch.after_gap for batch in batches) == 1
    assert np.abs(ImuBatch.concatenate(batches).values - [0, 0, GRAVITY_M_S2, 0, 0, 0]).max() < 0.01


def test_tagged_entries_are_paired_by_time_slot():
    log = make_log(x_g=0.2 * np.sin(2 * np.pi * 5 * TIMES_S))
    log.values[:, 3] = log.values[:, 0]  # gx equals ax, so a skew of one sample shows as a difference of up to 0.6
    with start_sensor("lsm6dsr", log, starts_mid_slot=True) as (harness, sensor):
        batches = read_for(sensor, 1)
        harness.device.overflow()
        values = ImuBatch.concatenate(batches + read_for(sensor, 1)).values
        assert sensor.get_health().errors == 1
    assert len(values) > 180
    assert values[:, 3] == pytest.approx(values[:, 0], abs=0.01)
