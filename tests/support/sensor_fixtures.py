"""Emulated sensors with their real drivers, and helpers that compare the output with the ground truth."""

import time
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import pytest

from browline.clock import VirtualClock
from browline.emulators.arduino import Arduino, Sketch
from browline.emulators.i2c import I2cBus
from browline.emulators.lsm6ds import LSM_PARTS, Lsm6ds
from browline.emulators.mpu import MPU_PARTS, Mpu
from browline.emulators.witmotion import Wt901
from browline.errors import SensorError
from browline.logs import LogHints
from browline.pipeline.recogniser import Recogniser
from browline.samples import GRAVITY_M_S2, PERIOD_NS, SECOND_NS, ImuBatch
from browline.sensors.recovery import ReconnectingSensor
from browline.sensors.sources import create_imu_sensor

SI_HINTS = LogHints(accel_unit="m/s2", gyro_unit="rad/s")
MULTI_LINE = Sketch(
    "Acceleration X: {0:.2f}, Y: {1:.2f}, Z: {2:.2f} m/s^2\r\nRotation X: {3:.2f}, Y: {4:.2f}, Z: {5:.2f} rad/s\r\n"
    "Temperature: 30.00 degC\r\n"
)
SERIAL_DEVICES = {
    "wt901": lambda log, **options: Wt901(log, **options),
    "jy61": lambda log, **options: Wt901(log, baud=115200, rate_hz=100, takes_commands=False, **options),
    "wt901ble": lambda log, **options: Wt901(log, baud=115200, ble_frames=True, **options),
    "adafruit": lambda log, **options: Arduino(log, "adafruit", **options),
    "csv": lambda log, **options: Arduino(log, "csv", **options),
    "multi-line": lambda log, **options: Arduino(log, MULTI_LINE, **options),
}
CHIPS = [*MPU_PARTS, *LSM_PARTS]
IMUS = [*CHIPS, *SERIAL_DEVICES]
# One IMU per driver code path. The other parts differ from these only in their constants.
REPRESENTATIVE_IMUS = ["mpu6050", "icm20602", "lsm6ds3tr-c", "lsm6dsox", "lsm6dso32", *SERIAL_DEVICES]

GYRO_AMPLITUDE_RAD_S, GYRO_PHASE_HZ = 4.0, 0.5


def generate_motion():
    """Return 10 s of periodic motion with distinct axes. The phase of (gx, gy) encodes each sample's true time."""
    phase = 2 * np.pi * GYRO_PHASE_HZ * np.arange(1000) / 100
    accel = [1 + np.sin(2 * phase), -2 + np.cos(3 * phase), GRAVITY_M_S2 - 0.4 + np.sin(phase)]
    gyro = [GYRO_AMPLITUDE_RAD_S * np.cos(phase), GYRO_AMPLITUDE_RAD_S * np.sin(phase), -0.5 + 0.3 * np.sin(2 * phase)]
    return ImuBatch.from_values(np.column_stack(accel + gyro), 100)


@dataclass
class ImuHarness:
    device: Any
    source: str
    clock: Any
    hints: LogHints
    bus: I2cBus | None = None

    def create_driver(self, suffix=""):
        return create_imu_sensor(self.source + suffix, self.hints, self.clock)

    def compute_errors_ms(self, batch):
        """Return each timestamp minus the true capture time, for samples of `generate_motion`."""
        expected = self.device.playback.interpolate(batch.t_ns.astype(float))
        phase_ratio = (expected[:, 3] + 1j * expected[:, 4]) / (batch.values[:, 3] + 1j * batch.values[:, 4])
        return np.angle(phase_ratio) / (2 * np.pi * GYRO_PHASE_HZ) * 1000

    def assert_matches_motion(self, batches, tolerance_ms=10):
        """Assert that timestamps increase, are within `tolerance_ms`, and that the values match the played motion."""
        samples = ImuBatch.concatenate(batches)
        assert (np.diff(samples.t_ns) > 0).all()
        errors_ms = self.compute_errors_ms(samples)
        assert np.abs(errors_ms).max() < tolerance_ms
        np.testing.assert_allclose(
            samples.values, self.device.playback.interpolate(samples.t_ns - errors_ms * 1e6), atol=0.08
        )


@contextmanager
def open_imu_harness(name, log=generate_motion, *, clock=None, bunch_ms=0, **options):
    clock = clock or VirtualClock(1000 * SECOND_NS)
    log = log() if callable(log) else log
    options |= {"clock": clock, "loop": True}
    if name in SERIAL_DEVICES:
        with SERIAL_DEVICES[name](log, bunch_ms=bunch_ms, **options) as device:
            yield ImuHarness(device, device.source, clock, SI_HINTS if name == "adafruit" else LogHints())
    else:
        chip = (Mpu if name in MPU_PARTS else Lsm6ds)(log, name, **options)
        with I2cBus(chip) as bus:
            yield ImuHarness(chip, bus.source, clock, LogHints(), bus)


@contextmanager
def start_sensor(name, log=generate_motion, **options):
    with open_imu_harness(name, log, **options) as harness, ReconnectingSensor(harness.create_driver()) as sensor:
        yield harness, sensor


def get_open_error(sensor, error_type=SensorError):
    with pytest.raises(error_type) as raised, sensor:
        pass
    return str(raised.value)


def read_for(sensor, seconds):
    clock = getattr(sensor, "sensor", sensor).clock
    end_ns = clock.now_ns() + seconds * SECOND_NS
    readings = []
    while clock.now_ns() < end_ns:
        if (reading := sensor.read()) is not None:
            readings.append(reading)
    return readings


def read_until(sensor, condition, timeout_s=60):
    """Read from a real-time sensor until `condition(readings)` is true."""
    deadline, readings = time.monotonic() + timeout_s, []
    while not condition(readings):
        assert time.monotonic() < deadline, f"condition not met within {timeout_s} s"
        if (reading := sensor.read()) is not None:
            readings.append(reading)
    return readings


def find_unmarked_gaps(batches):
    """Return the durations in ms of the gaps between samples that lack `after_gap`.

    A refit of the clock may shift timestamps by up to 13 ms with no loss. One lost sample at 50 Hz adds 20 ms.
    """
    steps_ns = np.diff(ImuBatch.concatenate(batches).t_ns)
    is_marked = np.concatenate([np.arange(len(batch)) < batch.after_gap for batch in batches])[1:]
    extra_ms = (steps_ns[~is_marked] - np.median(steps_ns)) / 1e6
    return extra_ms[extra_ms > 15].tolist()


# Each function injects a fault and returns its remaining duration in seconds.
I2C_FAULTS = {
    "errno 121": lambda harness: harness.device.fail(2) or 2,
    "errno 121 on a third of the transfers": lambda harness: harness.device.fail(4, share=0.33) or 4,
    "errno 110": lambda harness: harness.device.fail(3, code=110) or 3,
    "overflow": lambda harness: harness.device.overflow() or 0,
    "late reader": lambda harness: harness.clock.sleep(8) or 0,
    "brown-out": lambda harness: harness.device.brown_out() or 0,
    "unplugged": lambda harness: harness.device.unplug(20) or 20,
}
SERIAL_FAULTS = {
    "truncated records": lambda harness: harness.device.cut(3) or 0.1,
    "noise": lambda harness: harness.device.garble(3, share=0.2) or 3,
    "silence": lambda harness: harness.device.fall_silent(0.5) or 0.5,
    "long silence": lambda harness: harness.device.fall_silent(15) or 15,
    "brown-out": lambda harness: harness.device.brown_out() or 0,
    "unplugged": lambda harness: harness.device.unplug(20) or 20,
}


def list_faults(name):
    return SERIAL_FAULTS if name in SERIAL_DEVICES else I2C_FAULTS


def wait_for_decisions(recogniser, readings, name, fault_end_ns, clock):
    """Return the seconds from `fault_end_ns` to the first decision that uses later data from sensor `name`."""
    resumed_ns = None
    for reading in readings:
        elapsed_s = (clock.now_ns() - fault_end_ns) / SECOND_NS
        assert elapsed_s < 30, "decisions did not resume"
        if reading is None:
            continue
        if resumed_ns is None and (newest_ns := np.max(reading.t_ns)) > fault_end_ns:
            resumed_ns = newest_ns
        for decision in recogniser.push(reading):
            if resumed_ns and name in decision.sensors and recogniser.origin_ns + decision.t * SECOND_NS > resumed_ns:
                return elapsed_s
    raise AssertionError("the readings ended")


def measure_imu_recovery_s(name, fault, model, after_s=6.0):
    recogniser = Recogniser(model, ["imu"])
    with start_sensor(name, drift=0.02, bunch_ms=16) as (harness, sensor):
        assert [decision for batch in read_for(sensor, after_s) for decision in recogniser.push(batch)]
        duration_s = list_faults(name)[fault](harness)
        fault_end_ns = harness.clock.now_ns() + duration_s * SECOND_NS
        return wait_for_decisions(recogniser, iter(sensor.read, "never"), "imu", fault_end_ns, harness.clock)


class FakeWebcam:
    """Fakes cv2.VideoCapture on V4L2: a red BGR scene, four buffers, and driver timestamps."""

    def __init__(self, timestamp_offset_ms=0.0):
        self.stalled = False
        self.settings = {cv2.CAP_PROP_FRAME_WIDTH: 1280, cv2.CAP_PROP_FRAME_HEIGHT: 720}
        self._timestamp_offset_ms = timestamp_offset_ms
        self.released = True

    def open_capture(self, device, backend):
        self._frame_ns, self.released = time.monotonic_ns(), False
        return self

    def isOpened(self):
        return True

    def set(self, key, value):
        self.settings[key] = value

    def get(self, key):
        return self._frame_ns / 1e6 + self._timestamp_offset_ms if key == cv2.CAP_PROP_POS_MSEC else self.settings[key]

    def read(self):
        self._frame_ns = max(self._frame_ns + PERIOD_NS, time.monotonic_ns() - 4 * PERIOD_NS)
        time.sleep(max(self._frame_ns - time.monotonic_ns() + 5e6, 0) / SECOND_NS)
        if self.stalled:
            return False, None
        shape = self.settings[cv2.CAP_PROP_FRAME_HEIGHT], self.settings[cv2.CAP_PROP_FRAME_WIDTH], 3
        return True, np.full(shape, (0, 0, 255), np.uint8)

    def release(self):
        self.released = True

    def stall(self):
        self.stalled = True

    def plug(self):
        self.stalled = False
