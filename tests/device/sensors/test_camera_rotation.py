"""`camera_rotation` is applied once, to the frames of a live camera."""

import json
from itertools import islice

import numpy as np
import pytest
from click.testing import CliRunner

from browline.cli.commands import doctor
from browline.diagnostics import runner
from browline.emulators.camera import Camera
from browline.emulators.witmotion import Wt901
from browline.feeds.feed import Sources, open_feed
from browline.recordings.reader import open_recording
from browline.recordings.video import decode_image
from browline.sensors.cameras.usb import UsbCamera
from browline.service.endpoint import read_token
from browline.state.settings import Settings, save_settings
from tests.support.cli import run_cli
from tests.support.sensor_fixtures import FakeWebcam, read_until
from tests.support.service_fixtures import send_request, start_service_process, wait_until

MARKED_SCENE = np.full((1, 480, 640, 3), 60, np.uint8)
MARKED_SCENE[0, :100, :100] = 255
EXPECTED_LAYOUTS = {
    0: ((480, 640), "top left"),
    90: ((640, 480), "top right"),
    180: ((480, 640), "bottom right"),
    270: ((640, 480), "bottom left"),
}


def get_layout(rgb):
    """Return the frame's height and width, and the corner that contains the white mark."""
    corners = {"top left": (9, 9), "top right": (9, -9), "bottom right": (-9, -9), "bottom left": (-9, 9)}
    (marked_corner,) = [name for name, index in corners.items() if rgb[index].min() > 200]
    return rgb.shape[:2], marked_corner


def read_first_frame(feed):
    return next(filter(None, islice(feed, 240)))


@pytest.mark.parametrize("degrees", EXPECTED_LAYOUTS)
def test_a_ribbon_camera_is_rotated_clockwise(degrees):
    with Camera(MARKED_SCENE), open_feed(Sources("picamera2"), Settings(camera_rotation=degrees)) as feed:
        assert get_layout(read_first_frame(feed).rgb) == EXPECTED_LAYOUTS[degrees]


@pytest.mark.parametrize("degrees", EXPECTED_LAYOUTS)
def test_a_usb_camera_is_rotated_clockwise(degrees, tmp_path):
    (tmp_path / "video0").touch()
    webcam = FakeWebcam()
    webcam.read = lambda: (True, MARKED_SCENE[0])
    with UsbCamera("usb:0", str(tmp_path / "video0"), webcam.open_capture, rotation_degrees=degrees) as sensor:
        (frame,) = read_until(sensor, len)
    assert get_layout(frame.rgb) == EXPECTED_LAYOUTS[degrees]


def test_a_recording_stores_rotated_frames_and_is_not_rotated_on_playback(state_directory, tmp_path):
    settings, path = Settings(camera_rotation=90), tmp_path / "rotated.mcap"
    save_settings(state_directory, settings)
    with Camera(MARKED_SCENE):
        run_cli("record", "-o", path, "--camera", "picamera2", "--seconds", 0.5)
    assert get_layout(next(open_recording(path).iter_readings()).rgb) == EXPECTED_LAYOUTS[90]
    with open_feed(Sources(recording=path), settings, fast=True) as feed:
        assert get_layout(read_first_frame(feed).rgb) == EXPECTED_LAYOUTS[90]


def test_doctor_accepts_the_rotated_frame(state_directory, monkeypatch):
    save_settings(state_directory, Settings(camera_rotation=270))
    monkeypatch.setattr(runner, "OBSERVATION_S", 0.5)
    with Camera(MARKED_SCENE):
        result = CliRunner().invoke(
            doctor.command, ["--camera", "picamera2", "--state", str(state_directory), "--json"]
        )
    (image_check,) = [check for check in json.loads(result.stdout)["checks"] if check["check"] == "picture"]
    assert (image_check["status"], image_check["detail"]) == ("ok", "480x640")


def test_the_service_serves_the_rotated_frame(state_directory):
    save_settings(state_directory, Settings(camera_rotation=90))
    with (
        Camera(MARKED_SCENE),
        Wt901(None, baud=115200, rate_hz=50) as imu,
        start_service_process(state_directory, "--camera", "picamera2", "--imu", imu.source) as client,
    ):
        wait_until(lambda: client.get_status()["decision"] and client.get_status()["sensors"]["camera"]["rate_hz"])
        with send_request(
            f"{client.get_status()['dashboard']}api/camera.jpg?token={read_token(state_directory)}"
        ) as response:
            (height, width), marked_corner = get_layout(decode_image(response.read()))
    assert (height / width, marked_corner) == (pytest.approx(4 / 3, abs=0.01), "top right")
