"""The serial driver under the known faults of WitMotion units and Arduino sketches."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from browline.clock import VirtualClock
from browline.emulators.arduino import SKETCHES, Arduino, Sketch
from browline.emulators.catalogue import emulated_imu
from browline.emulators.witmotion import RATE, Wt901
from browline.errors import InputError, SensorError
from browline.logs import LogHints
from browline.samples import ImuBatch
from browline.sensors.recovery import ReconnectingSensor
from browline.sensors.sources import create_imu_sensor
from tests.support.sensor_fixtures import (
    SI_HINTS,
    ImuHarness,
    find_unmarked_gaps,
    generate_motion,
    get_open_error,
    read_for,
    start_sensor,
)


@contextmanager
def open_serial_harness(device_class, *args, hints=SI_HINTS, **options):
    clock = VirtualClock()
    with device_class(generate_motion(), *args, clock=clock, loop=True, **options) as device:
        yield ImuHarness(device, device.source, clock, hints)


@pytest.mark.parametrize("baud", ["", ":9600"])
def test_factory_wt901_is_reconfigured_persistently(baud):
    with open_serial_harness(Wt901) as harness:
        for _ in range(2):  # on the second pass, the explicit baud rate no longer matches the unit's
            with harness.create_driver(baud) as sensor:
                harness.assert_matches_motion(read_for(sensor, 2))
            harness.device.brown_out()
            assert (harness.device.rate_hz, harness.device.baud) == (50, 115200)


@pytest.mark.parametrize("baud", [57600, 115200])
def test_a_bluetooth_model_at_10_hz_has_only_its_rate_changed(baud):
    with open_serial_harness(Wt901, baud=baud, ble_frames=True) as harness:
        expected = harness.device.saved | {RATE: 8}
        with harness.create_driver() as sensor:
            harness.assert_matches_motion(read_for(sensor, 2))
        assert harness.device.saved == expected


@pytest.mark.parametrize("name", ["wt901", "wt901ble"])
def test_the_catalogues_witmotion_units_start_at_the_factory_rate(name):
    with emulated_imu(name, clock=VirtualClock()) as (device, _):
        assert device.rate_hz == 10


def test_a_unit_that_needs_100_ms_after_the_unlock_command_is_configured():
    with open_serial_harness(Wt901, unlock_delay_ms=100) as harness:
        with harness.create_driver() as sensor:
            harness.assert_matches_motion(read_for(sensor, 1))
        harness.device.brown_out()
        assert (harness.device.rate_hz, harness.device.baud) == (50, 115200)


@pytest.mark.parametrize(
    ("port_name", "is_header_uart"), [("serial0", True), ("ttyAMA0", True), ("ttyS0", True), ("ttyUSB0", False)]
)
def test_a_missing_or_idle_header_uart_error_includes_config_line_for_each_board(port_name, is_header_uart, tmp_path):
    with open_serial_harness(Wt901) as harness:
        harness.source = f"serial:{tmp_path / port_name}"
        missing_message = get_open_error(harness.create_driver())
        (tmp_path / port_name).symlink_to(harness.device.path)
        harness.device.fall_silent()
        no_data_message = get_open_error(harness.create_driver())
    for message in (missing_message, no_data_message):
        for hint in ("enable_uart=1", "dtparam=uart0=on", "serial:/dev/ttyAMA0"):
            assert (hint in message) == is_header_uart


def test_a_unit_that_is_fast_enough_keeps_its_settings():
    with open_serial_harness(Wt901, baud=57600, rate_hz=100) as harness:
        saved = dict(harness.device.saved)
        with harness.create_driver() as sensor:
            harness.assert_matches_motion(read_for(sensor, 2))
        assert harness.device.settings == harness.device.saved == saved


def test_a_unit_that_sends_only_angles_is_configured_to_send_accel_and_gyro():
    with open_serial_harness(Wt901, content=0x08) as harness, harness.create_driver() as sensor:
        harness.assert_matches_motion(read_for(sensor, 2))


def test_a_unit_that_stays_slow_is_rejected_with_a_hint():
    with open_serial_harness(Wt901, takes_commands=False) as harness:
        assert "10.0 Hz" in get_open_error(harness.create_driver())
    with open_serial_harness(Wt901, rate_needs_restart=True) as harness:
        assert "Power-cycle" in get_open_error(harness.create_driver())
        harness.device.brown_out()
        with harness.create_driver() as sensor:
            harness.assert_matches_motion(read_for(sensor, 1))


def test_20_hz_is_accepted():
    with open_serial_harness(Wt901, rate_hz=20, takes_commands=False) as harness, harness.create_driver() as sensor:
        harness.assert_matches_motion(read_for(sensor, 3))


@pytest.mark.parametrize("rate_hz", [0.5, 2, 10])
def test_a_slow_sketch_is_rejected_with_a_hint(rate_hz):
    with open_serial_harness(Arduino, replace(SKETCHES["adafruit"], rate_hz=rate_hz)) as harness:
        assert "50 " in get_open_error(harness.create_driver())


def test_a_unit_that_returns_to_the_factory_settings_is_reconfigured():
    with open_serial_harness(Wt901) as harness:
        factory_settings = dict(harness.device.saved)
        with ReconnectingSensor(harness.create_driver()) as sensor:
            read_for(sensor, 2)
            harness.device.saved = factory_settings
            harness.device.brown_out()
            read_for(sensor, 4)
            harness.assert_matches_motion(read_for(sensor, 1))
        assert harness.device.rate_hz == 50


def test_an_arduino_that_reboots_on_opening_is_waited_for_and_opened_once():
    with (
        open_serial_harness(Arduino, "csv", boot_s=3.5, hints=LogHints()) as harness,
        ReconnectingSensor(harness.create_driver()) as sensor,
    ):
        batches = read_for(sensor, 2)
        harness.device.brown_out()
        batches += read_for(sensor, 6)
        assert (harness.device.open_count, sensor.get_health().state) == (1, "running")
    harness.assert_matches_motion(batches)


def test_header_printed_once_at_9600_baud_is_parsed():
    with open_serial_harness(Arduino, "accelerometer", hints=LogHints()) as harness, harness.create_driver() as sensor:
        samples = ImuBatch.concatenate(read_for(sensor, 2))
    assert not samples.has_gyro
    expected = harness.device.playback.interpolate(samples.t_ns.astype(float))
    np.testing.assert_allclose(samples.values[:, :3], expected[:, :3], atol=0.15)


def test_missing_gyro_unit_error_names_the_flag():
    with open_serial_harness(Arduino, "adafruit", hints=LogHints()) as harness:
        assert "--gyro-unit" in get_open_error(harness.create_driver(), InputError)


def test_error_includes_the_sketch_error_message():
    with open_serial_harness(Arduino, finds_chip=False) as harness:
        assert "Failed to find MPU6050 chip" in get_open_error(harness.create_driver())


def test_no_data_and_garbage_data_have_distinct_errors():
    with open_serial_harness(Wt901) as harness:
        harness.device.fall_silent()
        assert "sends nothing" in get_open_error(harness.create_driver())
        harness.device.fall_silent(0)
        harness.device.garble(share=1)
        assert "neither WitMotion packets nor lines" in get_open_error(harness.create_driver())


def test_regular_file_is_rejected_as_a_port(tmp_path):
    (tmp_path / "log.csv").write_text("1,2,3\n")
    with (
        pytest.raises(SensorError, match="does not work as a serial port"),
        create_imu_sensor(f"serial:{tmp_path}/log.csv"),
    ):
        pass


@pytest.mark.parametrize("name", ["adafruit", "csv", "multi-line"])
def test_truncated_line_is_never_a_sample(name):
    with start_sensor(name, bunch_ms=16) as (harness, sensor):
        batches = read_for(sensor, 2)
        for _ in range(10):
            harness.device.cut()
            batches += read_for(sensor, 0.7)
    assert sum(batch.after_gap for batch in batches) == 10
    harness.assert_matches_motion(batches, tolerance_ms=15)


def test_status_lines_between_samples_cause_no_loss():
    with start_sensor("csv") as (harness, sensor):
        batches = []
        for _ in range(5):
            batches += read_for(sensor, 1)
            harness.device.inject(b"Battery: 3.71 V\r\n")
    assert not any(batch.after_gap for batch in batches)
    harness.assert_matches_motion(batches)


def test_variable_precision_lines_are_decoded():
    with open_serial_harness(Arduino, Sketch("ax={0:g} ay={1:g} az={2:g} gx={3:g} gy={4:g} gz={5:g}")) as harness:
        harness.device.play(None)
        with harness.create_driver() as sensor:
            read_for(sensor, 1)
            harness.device.play(generate_motion(), loop=True)
            read_for(sensor, 1)
            batches = read_for(sensor, 2)
    assert sum(map(len, batches)) > 95
    harness.assert_matches_motion(batches)


def test_200_hz_unit_builds_no_backlog():
    with (
        open_serial_harness(Wt901, baud=115200, rate_hz=200, bunch_ms=16, drift=0.02) as harness,
        ReconnectingSensor(harness.create_driver()) as sensor,
    ):
        batches = []
        for _ in range(20):
            batches += read_for(sensor, 1)
            harness.clock.sleep(0.3)
        batches += read_for(sensor, 0.01)
        health = sensor.get_health()
    assert health.age_s < 0.05
    assert health.rate_hz == pytest.approx(204, rel=0.005)
    assert health.drops == 0
    harness.assert_matches_motion(batches)


def test_timestamps_are_evenly_spaced_despite_usb_latency():
    with start_sensor("jy61", bunch_ms=16, drift=-0.02) as (_, sensor):
        read_for(sensor, 5)
        steps_ms = np.diff(ImuBatch.concatenate(read_for(sensor, 10)).t_ns) / 1e6
    assert np.percentile(np.abs(steps_ms - 10 / 0.98), 95) < 0.05


def test_unreported_packet_loss_does_not_shift_later_timestamps():
    with start_sensor("wt901", bunch_ms=16) as (harness, sensor):
        batches = read_for(sensor, 45)
        harness.device.fall_silent(0.02)
        batches += read_for(sensor, 3)
        later = read_for(sensor, 5)
    assert sum(batch.after_gap for batch in batches) == 1
    assert not find_unmarked_gaps(batches + later)
    harness.assert_matches_motion(later)
