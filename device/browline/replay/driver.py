"""Plays a log through an emulated IMU and the real driver. Virtual time makes the result deterministic."""

from collections.abc import Iterator

import numpy as np

from browline.clock import VirtualClock
from browline.emulators.catalogue import emulated_imu
from browline.errors import SensorError
from browline.logs import LogHints
from browline.replay.gaps import find_gaps_ns, split_at_gaps
from browline.samples import SECOND_NS, ImuBatch
from browline.sensors.sensor import Sensor
from browline.sensors.sources import create_imu_sensor

LEAD_IN_NS = 3 * SECOND_NS  # lets the driver's clock fit converge before the log starts
NO_DATA_TIMEOUT_NS = 10 * SECOND_NS
ADAFRUIT_UNITS = LogHints(accel_unit="m/s2", gyro_unit="rad/s")  # that sketch does not print its units


def play_through_driver(imu: ImuBatch, name: str) -> Iterator[ImuBatch]:
    """Yield the driver's batches from the emulator `name`, from the first sample of `imu` (time 0) to its last."""
    clock = VirtualClock()
    hints = ADAFRUIT_UNITS if name == "arduino" else LogHints()
    with emulated_imu(name, clock=clock) as (device, source), create_imu_sensor(source, hints, clock) as sensor:
        start_ns = clock.now_ns() + LEAD_IN_NS
        device.play(imu, start_ns=start_ns)
        gaps, duration_ns = find_gaps_ns(imu), int(imu.t_ns[-1] - imu.t_ns[0])
        has_started, has_gyro, previous_ns = False, imu.has_gyro, 0
        for batch in _read_batches(sensor):
            batch = batch.shift_time(-start_ns)
            if batch.t_ns[-1] <= 0:
                lead_in_sample = batch[-1:]
                continue
            if not has_started:
                # The emulator repeats the log's first sample until time 0, so the last earlier sample equals it.
                batch = ImuBatch.concatenate([lead_in_sample, batch])
                batch = batch[int(np.searchsorted(batch.t_ns, 0, "right")) - 1 :]
                batch.t_ns[0], has_started = 0, True
            if not has_gyro:
                batch.values[:, 3:] = np.nan  # the emulated gyro's zeros must not be read as a stationary gyro
            sample_count = int(np.searchsorted(batch.t_ns, duration_ns)) + 1
            for segment in split_at_gaps(batch[:sample_count], gaps, previous_ns):
                previous_ns = int(segment.t_ns[-1])
                yield segment
            if sample_count <= len(batch):
                return


def _read_batches(sensor: Sensor) -> Iterator[ImuBatch]:
    last_received_ns = sensor.clock.now_ns()
    while sensor.clock.now_ns() - last_received_ns < NO_DATA_TIMEOUT_NS:
        if isinstance(batch := sensor.read(), ImuBatch):
            last_received_ns = sensor.clock.now_ns()
            yield batch
    raise SensorError(
        f"The driver received no samples from the emulated {sensor.details['device']}. Use another --via."
    )
