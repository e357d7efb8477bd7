"""The I2C driver under the known faults of I2C modules."""

import errno
import logging

import pytest

from browline.clock import VirtualClock
from browline.emulators.i2c import Chip, I2cBus
from browline.emulators.lsm6ds import Lsm6ds
from browline.emulators.mpu import Mpu, MpuPart
from browline.sensors.sources import create_imu_sensor
from tests.support.sensor_fixtures import (
    find_unmarked_gaps,
    generate_motion,
    get_open_error,
    open_imu_harness,
    read_for,
    start_sensor,
)


def test_errno_121_when_a_motor_starts_is_retried_and_counted():
    with start_sensor("mpu6050") as (harness, sensor):
        before = read_for(sensor, 3)
        harness.device.fail(10, share=0.1)
        during = read_for(sensor, 10)
        health = sensor.get_health()
    harness.assert_matches_motion(before + during, tolerance_ms=15)
    assert sum(map(len, during)) > 700
    assert any(batch.after_gap for batch in during)
    assert not find_unmarked_gaps(before + during)
    assert health.errors > 10
    assert "121" in health.last_fault


def test_lost_and_never_found_chips_have_distinct_errors(caplog):
    with open_imu_harness("mpu6050", address=0x69) as harness:
        not_found_message = get_open_error(harness.create_driver(":0x68"))
    assert f"no IMU was found at 0x68 on {harness.source[4:]}" in not_found_message
    assert "SDA to pin 3" in not_found_message

    with start_sensor("mpu6050", address=0x69) as (harness, sensor):
        harness.device.unplug()
        read_for(sensor, 30)
        health = sensor.get_health()
    assert (health.state, health.rate_hz) == ("lost", 0)
    assert all(expected_text in health.last_fault for expected_text in ("was lost", "0x69", harness.source[4:]))
    assert len(caplog.records) == 1


def test_attempts_to_reopen_back_off():
    with start_sensor("mpu6050") as (harness, sensor):
        attempts_ns, reopen = [], sensor.sensor.reopen
        sensor.sensor.reopen = lambda: attempts_ns.append(harness.clock.now_ns()) or reopen()
        harness.device.unplug()
        read_for(sensor, 10)
    assert attempts_ns[1] - attempts_ns[0] < attempts_ns[-1] - attempts_ns[-2]
    assert 20 < len(attempts_ns) < 50


@pytest.mark.parametrize(("part", "warns"), [("mpu6500", False), ("icm20689", False), ("clone72", True)])
def test_a_module_sold_as_mpu6050_with_another_id_works(part, warns, caplog):
    with caplog.at_level(logging.WARNING), start_sensor(part) as (harness, sensor):
        harness.assert_matches_motion(read_for(sensor, 2))
    assert ("not a genuine part" in caplog.text) == warns


def test_clone_without_fifo_is_read_from_its_registers():
    with start_sensor("clone75") as (harness, sensor):
        harness.assert_matches_motion(read_for(sensor, 2))
        assert "registers" in sensor.get_health().details["reading"]


def test_clone_with_undersized_fifo_never_misaligns_the_axes():
    clock = VirtualClock()
    chip = Mpu(generate_motion(), MpuPart(0x68, fifo_bytes=256), clock=clock, loop=True)
    with I2cBus(chip) as bus, create_imu_sensor(bus.source, clock=clock) as sensor:
        batches = read_for(sensor, 3)
        clock.sleep(0.25)
        batches += read_for(sensor, 1)
    assert sum(batch.after_gap for batch in batches) == 1
    assert all((batch.values[:, 2] > 8).all() for batch in batches)


def test_a_missing_bus_is_an_error_and_never_simulated_data(tmp_path):
    assert "dtparam=i2c_arm=on" in get_open_error(create_imu_sensor(f"i2c:{tmp_path / 'i2c-1'}"))
    (tmp_path / "regular_file").touch()
    assert "does not work as an I2C bus" in get_open_error(create_imu_sensor(f"i2c:{tmp_path / 'regular_file'}"))


@pytest.mark.parametrize("name", ["mpu6050", "mpu9250", "lsm6ds3", "lsm6dsox"])
def test_fifo_overflow_is_marked_as_a_gap(name):
    with start_sensor(name) as (harness, sensor):
        before = read_for(sensor, 2)
        harness.clock.sleep(10)
        after = read_for(sensor, 2)
        assert "overflowed" in sensor.get_health().last_fault
    assert [batch.after_gap for batch in after[:2]] == [True, False]
    harness.assert_matches_motion(before + after)


def test_read_delay_within_fifo_capacity_loses_no_sample():
    with start_sensor("mpu9250") as (harness, sensor):
        batches = read_for(sensor, 3)
        harness.clock.sleep(0.18)
        batches += read_for(sensor, 1)
    assert not any(batch.after_gap for batch in batches)
    harness.assert_matches_motion(batches)


@pytest.mark.parametrize(("chip_id", "expected_text"), [(0x33, "has the ID 0x33"), (0xFF, "fault on the bus")])
def test_an_unknown_device_is_reported_and_not_written(chip_id, expected_text):
    clock = VirtualClock()
    unknown_chip = Mpu(None, MpuPart(chip_id), clock=clock)
    before = bytes(unknown_chip.registers[:0x3A]), unknown_chip.registers[0x6B]
    with I2cBus(unknown_chip) as bus:
        assert expected_text in get_open_error(create_imu_sensor(bus.source, clock=clock))
    assert (bytes(unknown_chip.registers[:0x3A]), unknown_chip.registers[0x6B]) == before


class IdOnlyChip(Chip):
    """A chip whose registers are `values` or zero. Any register write fails the test."""

    def __init__(self, address, values, clock):
        super().__init__(None, address, clock=clock)
        for register, value in values.items():
            self.registers[register] = value

    def _read(self, length):
        return bytes(self.registers[self._pointer : self._pointer + length])

    def _write(self, register, value):
        pytest.fail(f"register {register:#04x} was written")


@pytest.mark.parametrize("explicit_address", [False, True])
@pytest.mark.parametrize(
    ("name", "address", "values"),
    [
        ("BMI160", 0x69, {0: 0xD1}),
        ("BMI270", 0x68, {0: 0x24}),
        ("ICM-20948", 0x69, {0: 0xEA}),
        ("ICM-42688", 0x68, {0x75: 0x47}),
        ("ICM-42670", 0x68, {0x75: 0x67}),
        ("MPU-6886", 0x68, {0x75: 0x19}),
        ("QMI8658", 0x6B, {0: 0x05}),
        ("LSM6DSV16X", 0x6B, {0x0F: 0x70}),
        ("LSM9DS1", 0x6B, {0x0F: 0x68}),
        ("BNO055", 0x28, {0: 0xA0, 0x0F: 0x6C}),  # 0x0F is magnetometer data, which may equal a supported ID
        ("BNO085", 0x4A, {}),
    ],
)
def test_an_unsupported_imu_is_identified_and_not_reported_as_a_wiring_fault(name, address, values, explicit_address):
    clock = VirtualClock()
    with I2cBus(IdOnlyChip(address, values, clock)) as bus:
        message = get_open_error(create_imu_sensor(bus.source + f":{address:#04x}" * explicit_address, clock=clock))
    assert all(text in message for text in (name, f"{address:#04x}", "not supported", "Arduino"))
    assert "fault on the bus" not in message
    assert ("Check the wires" in message) == (name == "BNO085")  # it has no ID register to confirm the part


def test_a_supported_imu_is_found_beside_an_unsupported_one():
    clock = VirtualClock()
    with (
        I2cBus(IdOnlyChip(0x68, {0: 0xD1}, clock), Mpu(None, address=0x69, clock=clock)) as bus,
        create_imu_sensor(bus.source, clock=clock) as sensor,
    ):
        assert sensor.details["address"] == "0x69"


def test_an_imu_is_found_despite_an_rtc_at_0x68():
    clock = VirtualClock()
    with (
        I2cBus(Mpu(None, MpuPart(0x00), clock=clock), Lsm6ds(None, address=0x6B, clock=clock)) as bus,
        create_imu_sensor(bus.source, clock=clock) as sensor,
    ):
        assert sensor.details["address"] == "0x6b"


def test_address_owned_by_kernel_driver_is_reported():
    with open_imu_harness("mpu6050") as harness:
        harness.bus.kernel_owned_addresses.add(0x68)
        assert "kernel driver owns 0x68" in get_open_error(harness.create_driver())


def test_bus_timeout_is_reported():
    with open_imu_harness("mpu6050") as harness:
        harness.device.fail(None, code=errno.ETIMEDOUT)
        assert "timed out" in get_open_error(harness.create_driver())


def test_closing_puts_the_chip_to_sleep():
    with start_sensor("mpu6050") as (harness, _):
        assert not harness.device.registers[0x6B] & 0x40
    assert harness.device.registers[0x6B] & 0x40
