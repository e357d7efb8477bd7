"""The contract of all IMU drivers, through the real smbus2 and pyserial."""

import numpy as np
import psutil
import pytest

from browline.errors import SensorError
from browline.samples import SECOND_NS, ImuBatch
from tests.support.sensor_fixtures import (
    IMUS,
    REPRESENTATIVE_IMUS,
    find_unmarked_gaps,
    list_faults,
    measure_imu_recovery_s,
    open_imu_harness,
    read_for,
    start_sensor,
)

parametrize_imus = pytest.mark.parametrize("name", IMUS)


@parametrize_imus
@pytest.mark.parametrize("drift", [-0.02, 0.02])
def test_delivers_every_sample_in_si_units_at_its_true_time(name, drift):
    with start_sensor(name, drift=drift, bunch_ms=16) as (harness, sensor):
        batches = read_for(sensor, 6)
        health = sensor.get_health()
    harness.assert_matches_motion(batches)
    assert {(batch.t_ns.dtype, batch.values.dtype) for batch in batches} == {(np.dtype("int64"), np.dtype("float32"))}
    assert not any(batch.after_gap for batch in batches)
    assert not find_unmarked_gaps(batches)
    assert (health.state, health.drops, health.errors) == ("running", 0, 0)
    assert 40 < health.rate_hz < 110
    assert 0 <= health.age_s < 0.2


@pytest.mark.parametrize("name", REPRESENTATIVE_IMUS)
def test_polls_about_ten_times_a_second_after_clock_fit_converges(name):
    with start_sensor(name) as (_, sensor):
        read_for(sensor, 45)
        polls, poll = [], sensor.sensor.poll
        sensor.sensor.poll = lambda: polls.append(poll())
        read_for(sensor, 10)
    assert 80 <= len(polls) <= 120


@parametrize_imus
def test_close_is_idempotent_and_reopening_leaks_no_descriptor(name):
    with open_imu_harness(name) as harness:
        descriptor_count, driver = psutil.Process().num_fds(), harness.create_driver()
        driver.close()
        for _ in range(2):
            with driver:
                harness.assert_matches_motion(read_for(driver, 1))
            driver.close()
        assert psutil.Process().num_fds() == descriptor_count


@parametrize_imus
def test_missing_imu_error_includes_the_device_path(name):
    with open_imu_harness(name) as harness:
        harness.device.unplug()
        with pytest.raises(SensorError) as raised, harness.create_driver():
            pass
    assert harness.source.partition(":")[2] in str(raised.value)
    assert "lost" not in str(raised.value)


@parametrize_imus
def test_a_second_reader_is_rejected_and_the_first_continues(name):
    with start_sensor(name) as (harness, sensor):
        with pytest.raises(SensorError, match="another"), harness.create_driver():
            pass
        harness.assert_matches_motion(read_for(sensor, 3))


@pytest.mark.parametrize(
    ("name", "fault"),
    # The Bluetooth frames have no checksum, so payload corruption is undetectable.
    [
        (name, fault)
        for name in REPRESENTATIVE_IMUS
        for fault in list_faults(name)
        if (name, fault) != ("wt901ble", "noise")
    ]
    + [("clone75", "brown-out"), ("clone75", "errno 121")],
)
def test_recovers_from_fault_with_marked_gap_and_no_invalid_sample(name, fault):
    with start_sensor(name, drift=0.02, bunch_ms=16) as (harness, sensor):
        before = read_for(sensor, 3)
        duration_s = list_faults(name)[fault](harness)
        fault_end_ns = harness.clock.now_ns() + duration_s * SECOND_NS
        batches = before + read_for(sensor, duration_s + 2.5)
        assert batches[-1].t_ns[-1] > fault_end_ns
        recovered = read_for(sensor, 2)
        health = sensor.get_health()
    harness.assert_matches_motion(batches + recovered, tolerance_ms=40)
    harness.assert_matches_motion(recovered)
    assert not find_unmarked_gaps(batches + recovered)
    assert not any(batch.after_gap for batch in recovered)
    assert health.state == "running"
    times_ns = ImuBatch.concatenate(batches + recovered).t_ns
    missing_count = (times_ns[-1] - times_ns[0]) / np.median(np.diff(recovered[-1].t_ns)) + 1 - len(times_ns)
    if name != "clone75":
        assert health.drops == pytest.approx(missing_count, rel=0.02, abs=4)


@pytest.mark.parametrize(
    ("name", "fault"),
    [(name, fault) for name in ("mpu6050", "lsm6dsox", "wt901", "csv") for fault in list_faults(name)],
)
def test_decisions_resume_within_3_s_of_a_faults_end(name, fault, default_model):
    assert measure_imu_recovery_s(name, fault, default_model, default_model.layout.window_s + 1) < 3
