"""Checks that the picamera2 emulator reproduces the behaviour and failure modes of the real library."""

import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from browline.clock import VirtualClock
from browline.emulators.camera import Camera

FULL_VIEW = {"output_size": (1640, 1232), "bit_depth": 10}


@contextmanager
def start_camera(frames=None, pixel_format="BGR888", sensor=FULL_VIEW, **setup):
    with Camera(frames, clock=VirtualClock(), **setup) as camera:
        from picamera2 import Picamera2

        picamera = Picamera2()
        main, controls = {"size": (640, 480), "format": pixel_format}, {"FrameDurationLimits": (40000, 40000)}
        picamera.configure(picamera.create_video_configuration(main, sensor=sensor, controls=controls, buffer_count=4))
        picamera.start()
        yield camera, picamera
        picamera.cancel_all_and_flush()
        picamera.close()


@pytest.mark.parametrize(
    ("pixel_format", "expected_red"), [("BGR888", [255, 0, 0]), ("RGB888", [0, 0, 255]), ("XBGR8888", [255, 0, 0, 255])]
)
def test_pixel_format_sets_channel_order(pixel_format, expected_red):
    with start_camera(pixel_format=pixel_format) as (_, picamera):
        assert picamera.capture_request(wait=1).make_array("main")[0, 0].tolist() == expected_red


@pytest.mark.parametrize(("sensor", "view_fraction"), [(None, 0.39), (FULL_VIEW, 1)])
def test_the_default_mode_is_a_centre_crop(sensor, view_fraction):
    ramp = np.broadcast_to(np.linspace(0, 255, 640).astype(np.uint8)[:, None], (1, 480, 640, 3))
    with start_camera(ramp, sensor=sensor) as (_, picamera):
        assert np.ptp(picamera.capture_request().make_array("main")) / 255 == pytest.approx(view_fraction, abs=0.01)


def test_a_late_reader_gets_the_last_finished_frame_timestamped_at_the_end_of_the_first_row():
    indexed_frames = np.broadcast_to(np.arange(50, dtype=np.uint8)[:, None, None, None], (50, 48, 64, 3))
    with start_camera(indexed_frames, exposure_us=10_000) as (camera, picamera):
        camera.clock.sleep(1)
        request = picamera.capture_request(wait=1)
        assert request.make_array("main").max() == 24
        assert request.get_metadata()["SensorTimestamp"] == pytest.approx(960e6 + 5e6 - 1e9 / 41.85 / 2, abs=1)


def test_capture_stops_when_all_buffers_are_acquired():
    with start_camera() as (_, picamera):
        requests = [picamera.capture_request(wait=1) for _ in range(4)]
        with pytest.raises(TimeoutError):
            picamera.capture_request(wait=1)
        requests[0].release()
        with pytest.raises(RuntimeError):
            requests[0].release()


def test_a_long_stall_ends_the_stream_and_stop_blocks_behind_the_abandoned_job():
    with start_camera() as (camera, picamera):
        camera.stall(0.5)
        picamera.capture_request(wait=1).release()
        camera.stall(1.5)
        with pytest.raises(TimeoutError):
            picamera.capture_request(wait=5)
        with pytest.raises(AssertionError, match="indefinitely"):
            picamera.stop()
        picamera.cancel_all_and_flush()
        picamera.stop()
        picamera.start()
        assert picamera.capture_request(wait=1).make_array("main").shape == (480, 640, 3)


def test_a_child_process_uses_the_emulated_camera_and_its_faults():
    def run_child_process():
        code = "import picamera2; picamera2.Picamera2().close()"
        return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr

    with Camera() as camera:
        assert run_child_process() == ""
        assert [event["call"] for event in camera.events] == ["open", "close"]
        camera.unplug()
        assert "RuntimeError" in run_child_process()
        camera.change(numpy_clash=True)
        assert "ValueError: numpy.dtype size changed" in run_child_process()
