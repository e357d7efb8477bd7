"""Checks the emulated serial devices against the manufacturers' documents, through pyserial and without a driver."""

import numpy as np
import pytest
import serial

from browline.clock import VirtualClock
from browline.emulators.arduino import Arduino
from browline.emulators.witmotion import Wt901
from browline.samples import GRAVITY_M_S2, ImuBatch

CONSTANT_ROTATION = ImuBatch.from_values(np.array([[0, 0, GRAVITY_M_S2, *np.radians([62.5, -62.5, 0])]]))
GYRO_PACKET = bytes.fromhex("55 52 00 04 00 FC 00 00 00 00 A7")


def open_port(device, baud):
    return serial.Serial(str(device.path), baud, timeout=0)


def read_port_for(device, port, seconds):
    port.reset_input_buffer()
    device.clock.sleep(seconds)
    return port.read(port.in_waiting)


def send_command(device, port, command_hex, wait_s=0.02):
    port.write(bytes.fromhex("FF AA 69 88 B5"))
    device.clock.sleep(wait_s)
    port.write(bytes.fromhex("FF AA" + command_hex))
    device.clock.sleep(0.1)


def test_wt901_defaults_to_9600_baud_and_10_hz():
    with Wt901(CONSTANT_ROTATION, clock=VirtualClock()) as device, open_port(device, 9600) as port:
        data = read_port_for(device, port, 1.05)
        assert (len(data), data.count(GYRO_PACKET)) == (440, 10)
        assert list(data[1:44:11]) == [0x51, 0x52, 0x53, 0x54]
        port.baudrate = 115200
        send_command(device, port, "03 08 00")
        assert GYRO_PACKET not in read_port_for(device, port, 1)


def test_wt901_requires_unlock_is_limited_by_baud_rate_and_persists_only_saved_settings():
    with Wt901(CONSTANT_ROTATION, clock=VirtualClock()) as device:
        with open_port(device, 9600) as port:
            send_command(device, port, "03 08 00", wait_s=0.005)
            assert device.rate_hz == 10
            send_command(device, port, "02 06 00")
            send_command(device, port, "03 08 00")
            assert read_port_for(device, port, 1).count(GYRO_PACKET) in (24, 25)
            send_command(device, port, "00 00 00")
            send_command(device, port, "04 06 00")
            port.baudrate = 115200
            assert read_port_for(device, port, 1).count(GYRO_PACKET) in (49, 50)
            device.unplug(1)
            with pytest.raises(OSError):
                port.read(1)
        assert not device.path.exists()
        device.clock.sleep(1)
        assert device.path.exists()
        assert (device.baud, device.rate_hz) == (9600, 50)


def test_arduino_reboots_whenever_port_is_opened():
    with Arduino(CONSTANT_ROTATION, clock=VirtualClock()) as device:
        for _ in range(2):
            with open_port(device, 115200) as port:
                assert b"Accel" not in read_port_for(device, port, 1.4)
                lines = read_port_for(device, port, 1.11).replace(b"-0.00", b"0.00").splitlines()
                assert lines == [b"AccelX:0.00,AccelY:0.00,AccelZ:9.81, GyroX:1.09,GyroY:-1.09,GyroZ:0.00"] * 50


def test_usb_latency_delivers_bytes_every_16_ms():
    with (
        Wt901(clock=VirtualClock(), baud=115200, rate_hz=200, bunch_ms=16) as device,
        open_port(device, 115200) as port,
    ):
        assert [ms for ms in range(1, 70) if read_port_for(device, port, 0.001)] == [16, 32, 48, 64]


@pytest.mark.parametrize(
    "inject_fault",
    [lambda device: device.cut(5), lambda device: device.garble(1.05, share=0.3), lambda device: device.fall_silent(1)],
)
def test_line_faults_drop_packets_temporarily(inject_fault):
    with Wt901(CONSTANT_ROTATION, clock=VirtualClock()) as device, open_port(device, 9600) as port:
        inject_fault(device)
        assert read_port_for(device, port, 1.05).count(GYRO_PACKET) <= 5
        assert read_port_for(device, port, 1).count(GYRO_PACKET) == 10


def test_device_runs_on_the_system_clock():
    with Wt901(CONSTANT_ROTATION) as device, serial.Serial(str(device.path), 9600, timeout=30) as port:
        assert port.read_until(GYRO_PACKET).endswith(GYRO_PACKET)
