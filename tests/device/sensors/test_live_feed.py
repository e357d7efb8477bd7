"""LiveFeed's reader threads, in real time."""

import threading
import time

import numpy as np
import pytest

from browline.clock import SYSTEM_CLOCK
from browline.emulators.camera import Camera
from browline.errors import SensorError
from browline.samples import Frame, ImuBatch
from browline.sensors import live
from browline.sensors.cameras.usb import UsbCamera
from browline.sensors.live import LiveFeed
from browline.sensors.sources import create_camera_sensor
from tests.support.sensor_fixtures import FakeWebcam, open_imu_harness
from tests.support.service_fixtures import wait_until


@pytest.fixture
def webcam(tmp_path):
    (tmp_path / "video0").touch()
    device = FakeWebcam()
    device.sensor = UsbCamera("usb:0", str(tmp_path / "video0"), device.open_capture)
    return device


def read_feed_until(feed, condition):
    deadline, readings = time.monotonic() + 60, []
    for reading in feed:
        readings.append(reading)
        if condition(readings):
            return readings
        assert time.monotonic() < deadline, "condition not met within 60 s"
    raise AssertionError("the feed ended")


def filter_by_type(reading_type, readings):
    return [reading for reading in readings if isinstance(reading, reading_type)]


def test_a_stalled_camera_blocks_neither_the_imu_nor_the_shutdown():
    threads = threading.enumerate()
    with (
        open_imu_harness("lsm6dsox", clock=SYSTEM_CLOCK) as imu,
        Camera(hangs_on_close=True) as camera,
        LiveFeed(create_camera_sensor(camera.source), imu.create_driver()) as feed,
    ):
        read_feed_until(feed, lambda readings: filter_by_type(Frame, readings) and filter_by_type(ImuBatch, readings))
        camera.stall()
        read_feed_until(feed, lambda _: feed.get_health()["camera"].errors)
        lost_ns = time.monotonic_ns()
        read_feed_until(
            feed, lambda readings: any(batch.t_ns[0] > lost_ns for batch in filter_by_type(ImuBatch, readings))
        )
        assert feed.get_health()["camera"].state == "lost"
    wait_until(lambda: threading.enumerate() == threads)


def test_a_lost_imu_is_reopened_while_the_camera_continues(webcam):
    with open_imu_harness("jy61", clock=SYSTEM_CLOCK) as imu, LiveFeed(webcam.sensor, imu.create_driver()) as feed:
        read_feed_until(feed, lambda readings: filter_by_type(ImuBatch, readings))
        imu.device.unplug()
        read_feed_until(feed, lambda _: feed.get_health()["imu"].state == "lost")
        lost_ns = time.monotonic_ns()
        read_feed_until(feed, lambda readings: any(frame.t_ns > lost_ns for frame in filter_by_type(Frame, readings)))
        imu.device.plug()
        resumed_batch = read_feed_until(feed, lambda readings: filter_by_type(ImuBatch, readings))[-1]
    assert resumed_batch.after_gap
    assert resumed_batch.t_ns[0] > lost_ns


def test_a_slow_consumer_gets_the_newest_frames_and_drops_are_counted(webcam):
    with LiveFeed(webcam.sensor, None) as feed:
        started_ns = time.monotonic_ns()
        wait_until(lambda: feed.get_health()["camera"].drops - webcam.sensor.drop_count >= 10)
        first_frame = next(iter(feed))
        assert feed.get_health()["camera"].age_s is not None
    assert first_frame.t_ns > started_ns + 200_000_000


def test_imu_queue_overflow_is_marked_as_a_gap(monkeypatch):
    monkeypatch.setitem(live.MAX_QUEUE_LENGTHS, "imu", 3)
    with open_imu_harness("lsm6dsox", clock=SYSTEM_CLOCK) as imu, LiveFeed(None, driver := imu.create_driver()) as feed:
        wait_until(lambda: feed.get_health()["imu"].drops > driver.drop_count)
        batches = filter_by_type(
            ImuBatch, read_feed_until(feed, lambda readings: len(filter_by_type(ImuBatch, readings)) == 4)
        )
    assert batches[0].after_gap
    assert (np.diff(ImuBatch.concatenate(batches).t_ns) > 0).all()


def test_a_sensor_that_was_never_found_closes_the_other(webcam):
    threads = threading.enumerate()
    with open_imu_harness("mpu6050", clock=SYSTEM_CLOCK) as imu:
        imu.device.unplug()
        with pytest.raises(SensorError, match="no IMU was found at 0x68"), LiveFeed(webcam.sensor, imu.create_driver()):
            pass
    wait_until(lambda: threading.enumerate() == threads)
    assert webcam.released


def test_camera_thread_blocked_in_library_is_abandoned_at_shutdown(webcam, monkeypatch, caplog):
    monkeypatch.setattr(live, "SHUTDOWN_TIMEOUT_S", 0.1)
    blocked, unblocked = threading.Event(), threading.Event()
    with LiveFeed(webcam.sensor, None) as feed:
        webcam.read = lambda: (blocked.set(), unblocked.wait(), (False, None))[-1]
        blocked.wait(60)
        read_feed_until(feed, lambda readings: readings[-1] is None)
        threading.Thread(target=feed.stop).start()
        assert not filter_by_type(Frame, list(feed))
    unblocked.set()
    assert "abandoned" in caplog.text


def test_driver_exception_propagates_to_the_consumer(webcam):
    with LiveFeed(webcam.sensor, None) as feed, pytest.raises(ZeroDivisionError):
        webcam.read = lambda: 1 / 0
        read_feed_until(feed, lambda _: False)
