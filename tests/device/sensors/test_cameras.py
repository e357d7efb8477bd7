"""The contract of all camera drivers, and the known faults of each. These tests run in real time."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from browline.clock import VirtualClock
from browline.emulators.camera import Camera
from browline.errors import SensorError
from browline.samples import PERIOD_NS, SECOND_NS, Frame
from browline.sensors.cameras.frame_slots import FRAME_SHAPE, SLOT_COUNT, FrameSlots
from browline.sensors.cameras.usb import UsbCamera
from browline.sensors.recovery import ReconnectingSensor
from browline.sensors.sources import create_camera_sensor
from tests.support.sensor_fixtures import FakeWebcam, get_open_error, read_until


@contextmanager
def open_camera(kind, directory):
    if kind == "usb":
        (directory / "video0").touch()
        webcam = FakeWebcam()
        yield webcam, UsbCamera("usb:0", str(directory / "video0"), webcam.open_capture)
    else:
        with Camera() as camera:
            yield camera, create_camera_sensor(camera.source)


parametrize_cameras = pytest.mark.parametrize("kind", ["picamera2", "usb"])


def read_frames(sensor, count):
    return read_until(sensor, lambda frames: len(frames) >= count)


def list_calls(camera):
    return [event["call"] for event in camera.events]


@parametrize_cameras
def test_frames_are_rgb_640x480_at_25_fps_and_no_process_leaks(kind, tmp_path):
    children = psutil.Process().children()
    with open_camera(kind, tmp_path) as (_, sensor):
        started_ns = time.monotonic_ns()
        with sensor:
            frames = read_frames(sensor, 10)
        sensor.close()
    assert psutil.Process().children() == children
    for frame in frames:  # the pixels outlive the camera
        assert (frame.rgb.shape, frame.rgb.dtype) == ((480, 640, 3), np.uint8)
        assert (frame.rgb == (255, 0, 0)).all()
    times_ns = [frame.t_ns for frame in frames]
    assert started_ns < times_ns[0] < times_ns[-1] < time.monotonic_ns()
    assert np.diff(times_ns).min() == pytest.approx(PERIOD_NS, abs=1000)


@parametrize_cameras
def test_stall_is_reported_and_camera_reconnects(kind, tmp_path):
    with open_camera(kind, tmp_path) as (camera, driver), ReconnectingSensor(driver) as sensor:
        read_frames(sensor, 2)
        camera.stall()
        read_until(sensor, lambda _: driver.error_count)
        assert sensor.get_health().state == "lost"
        assert "cable" in sensor.get_health().last_fault
        camera.plug()
        read_frames(sensor, 2)
        assert sensor.get_health().state == "running"
        if kind == "picamera2":
            assert list_calls(camera)[3:6] == ["cancel_all_and_flush", "stop", "close"]
            assert sensor.get_health().drops >= 20


@parametrize_cameras
def test_open_fails_without_a_first_frame(kind, tmp_path):
    with open_camera(kind, tmp_path) as (camera, sensor):
        camera.stall()
        message = get_open_error(sensor)
    assert "delivers no frames" in message
    assert ("--camera picamera2" if kind == "usb" else "ribbon cable") in message


@pytest.mark.parametrize(("model", "view_fraction"), [("imx219", 1), ("imx708", 0.75), ("ov5647", 1), ("imx477", 1)])
def test_frames_have_full_field_of_view_and_mid_exposure_timestamps(model, view_fraction):
    scene = np.zeros((5, *FRAME_SHAPE), np.uint8)
    scene[..., 0] = np.arange(5)[:, None, None]
    scene[:, :, :20, 1] = 255  # visible only in the full field of view
    with Camera(scene, model=model, exposure_us=30_000) as camera, create_camera_sensor(camera.source) as sensor:
        frames = read_frames(sensor, 3)
    assert sensor.details["view_fraction"] == pytest.approx(view_fraction, abs=0.02)
    for frame in frames:
        index = (frame.t_ns - camera.setup.scene_start_ns) / PERIOD_NS
        assert index == pytest.approx(round(index), abs=0.025)
        assert tuple(frame.rgb[240, 5]) == (round(index) % 5, 255, 0)


def test_low_memory_reduces_buffer_count_and_sensor_modes_is_not_queried():
    with Camera(max_buffers=2, can_list_modes=False) as camera, create_camera_sensor(camera.source) as sensor:
        read_frames(sensor, 2)
        assert sensor.details["buffers"] == 2
        assert "sensor_modes" not in list_calls(camera)


@pytest.mark.parametrize(
    ("setup", "expected_text"),
    [
        ({"numpy_clash": True}, "pip uninstall numpy"),
        ({"max_buffers": 1}, "CmaFree"),
        ({"dma_heap_denied": True}, "usermod -aG video"),
        ({"busy": True}, "other program"),
        ({"absent_until_ns": 2**62}, "ribbon cable"),
        ({"absent_until_ns": 2**62, "old_release": True}, "ribbon cable"),
    ],
    ids=["numpy 2", "no memory", "no permission", "busy", "absent", "absent in an old release"],
)
def test_open_error_includes_a_hint_for_its_cause(setup, expected_text):
    with Camera(**setup) as camera:
        assert expected_text in get_open_error(create_camera_sensor(camera.source))


@pytest.mark.parametrize("fault", ["busy", "dma_heap_denied", "video_nodes_denied"])
def test_a_failed_open_ends_the_process_and_the_camera_recovers(fault):
    with (
        Camera(**{fault: True}) as camera,
        ReconnectingSensor(create_camera_sensor(camera.source), allow_missing_sensor=True) as sensor,
    ):
        read_until(sensor, lambda _: len(camera.events) >= 3)
        camera.change(**{fault: False})
        assert len({event["pid"] for event in camera.events[:3]}) == 3  # a reused process leaks a pipe per attempt
        read_frames(sensor, 2)


def test_the_retry_interval_grows_with_the_outage_and_resets_after_it(monkeypatch):
    driver, clock, attempts_s = create_camera_sensor("picamera2"), VirtualClock(), []

    def fail_open():
        attempts_s.append(clock.now_ns() / SECOND_NS)
        raise SensorError("busy")

    driver.clock = clock
    monkeypatch.setattr(driver, "open", fail_open)
    with ReconnectingSensor(driver, allow_missing_sensor=True) as sensor:
        read_until(sensor, lambda _: attempts_s[-1] > 600)
        assert np.diff([t for t in attempts_s if t < 5]).max() == pytest.approx(0.5)
        assert np.diff(attempts_s).max() == pytest.approx(30)

        with monkeypatch.context() as working_camera:
            working_camera.setattr(driver, "open", lambda: None)
            working_camera.setattr(driver, "capture", lambda: Frame(clock.now_ns(), np.zeros(FRAME_SHAPE, np.uint8)))
            read_frames(sensor, 1)
        attempts_s.clear()
        read_until(sensor, lambda _: len(attempts_s) >= 8)
        assert np.diff(attempts_s).max() == pytest.approx(0.5)


def test_auto_exposure_uses_the_short_mode():
    with Camera(exposure_us=30_000) as camera, create_camera_sensor(camera.source):
        assert [event["exposure_us"] for event in camera.events if event["call"] == "start"] == [15_000]


def test_a_missing_picamera2_is_an_error_and_never_simulated_data(tmp_path, monkeypatch):
    (tmp_path / "picamera2.py").write_text("import libcamera_that_is_not_there")
    monkeypatch.syspath_prepend(tmp_path)
    assert "apt install python3-picamera2" in get_open_error(create_camera_sensor("picamera2"))


def test_process_is_killed_if_close_hangs():
    with Camera(hangs_on_close=True) as camera:
        with create_camera_sensor(camera.source) as sensor:
            read_frames(sensor, 1)
        assert "close" not in list_calls(camera)
        assert not psutil.pid_exists(camera.events[0]["pid"])


def test_unkillable_process_is_reported_with_reboot_hint(monkeypatch, caplog):
    with Camera() as camera:
        with create_camera_sensor(camera.source) as sensor:
            pid = camera.events[0]["pid"]
            os.kill(pid, signal.SIGSTOP)
            monkeypatch.setattr(subprocess.Popen, "kill", lambda _: None)  # as in uninterruptible sleep
        try:
            assert "Reboot" in caplog.text
            assert "Reboot" in get_open_error(sensor)
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def test_a_process_that_crashes_is_replaced():
    with Camera() as camera, ReconnectingSensor(create_camera_sensor(camera.source)) as sensor:
        os.kill(camera.events[0]["pid"], signal.SIGKILL)
        read_until(sensor, lambda _: sensor.get_health().errors)
        read_frames(sensor, 2)
        assert len({event["pid"] for event in camera.events}) == 2


def test_retained_frames_stay_valid_and_never_exhaust_the_slots(tmp_path):
    with (tmp_path / "frames").open("w+b") as memory:
        writer, reader = FrameSlots(memory.fileno()), FrameSlots(memory.fileno())
    crops = [reader.borrow_frame(writer.write_frame(np.uint8(index)))[::8, ::8] for index in range(SLOT_COUNT + 20)]
    assert [(crop.min(), crop.max()) for crop in crops] == [(index, index) for index in range(SLOT_COUNT + 20)]
    del crops
    assert writer.write_frame(np.uint8(0)) == 0


@pytest.mark.parametrize("offset_ms", [0, -1e9, 1.7e12])
def test_v4l2_timestamp_is_used_only_if_on_the_monotonic_clock(offset_ms, tmp_path):
    (tmp_path / "video0").touch()
    webcam = FakeWebcam(offset_ms)
    with UsbCamera("usb:0", str(tmp_path / "video0"), webcam.open_capture) as sensor:
        before_ns = time.monotonic_ns()
        (frame,) = read_frames(sensor, 1)
        assert before_ns - 5 * PERIOD_NS < frame.t_ns <= time.monotonic_ns()
    assert webcam.released


def test_missing_device_and_regular_file_are_rejected_with_real_opencv(tmp_path):
    assert "does not exist" in get_open_error(create_camera_sensor(f"usb:{tmp_path}/video0"))
    (tmp_path / "video0").touch()
    assert "--camera picamera2" in get_open_error(create_camera_sensor(f"usb:{tmp_path}/video0"))
