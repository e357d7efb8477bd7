"""The base class of the IMU drivers."""

from abc import abstractmethod

from browline.clock import Clock
from browline.samples import ImuBatch
from browline.sensors.sensor import Sensor
from browline.sensors.timestamping import POLL_INTERVAL_S, Timestamper


class PolledImu(Sensor):
    name = "imu"

    def __init__(self, source: str, clock: Clock, timestamper: Timestamper) -> None:
        super().__init__(source, clock)
        self.timestamper = timestamper

    @abstractmethod
    def poll(self) -> None:
        """Pass the available samples to `timestamper` without blocking. Raise SensorError if the sensor is lost."""

    def read(self) -> ImuBatch | None:
        if not self.timestamper.has_batch:
            started_ns = self.clock.now_ns()
            # Fast polling must not wake the consumer more often than normal polling does.
            while self.get_elapsed_s(started_ns) < 0.75 * POLL_INTERVAL_S:
                self.sleep(self.timestamper.get_poll_interval_s())
                self.poll()
        batch = self.timestamper.pop_batch()
        self.drop_count = self.timestamper.drop_count
        return batch
