"""Service fixtures: an in-process service on an accelerated wearer, and a subprocess on emulated sensors."""

import http.client
import json
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, nullcontext
from functools import cache
from itertools import islice
from urllib.parse import urlsplit

import numpy as np

from browline.emulators.camera import Camera
from browline.emulators.wearer import SimulatedWearer
from browline.emulators.witmotion import Wt901
from browline.feeds.feed import Feed, Sources
from browline.model.archive import DEFAULT_MODEL_PATH, load_model
from browline.samples import Frame, ImuBatch
from browline.service.client import connect_service
from browline.service.endpoint import read_token
from browline.service.http.server import open_service
from browline.state.settings import DashboardSettings, Settings
from browline.teaching.class_manager import ClassManager
from browline.teaching.session import teach_from_feed
from tests.support.executables import require_executable

TIMEOUT_S = 120
PHONE_OPTIONS = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}


def wait_until(condition, timeout_s=TIMEOUT_S):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_s} s"
        time.sleep(0.05)
    return result


class AcceleratedWearer:
    """Simulates `activity` at ten times real time. While `gesture` is set, it repeats a demonstration of that."""

    def __init__(self, sensors):
        self.activity, self.gesture = "walking", None
        self.is_lens_covered = self.is_motionless = False
        self._stop_event = threading.Event()
        sources = Sources("sim" if "camera" in sensors else None, ("sim",))
        self.feed = Feed(sources, frozenset(sensors), self._iter_readings(sensors), self._stop_event.set)

    def _iter_readings(self, sensors):
        wearer, rng = SimulatedWearer(), np.random.default_rng(0)
        while True:
            if self.gesture:
                readings = wearer.iter_gesture_demonstration(self.gesture, sensors)
            else:
                readings = wearer.iter_readings(self.activity, 12, sensors)
            for reading in readings:
                if isinstance(reading, ImuBatch) and self._stop_event.wait(len(reading) / 500):
                    return
                if isinstance(reading, ImuBatch) and self.is_motionless:
                    values = rng.normal([0, 0, 9.81, 0, 0, 0], [0.01] * 3 + [0.001] * 3, reading.values.shape)
                    reading = ImuBatch(reading.t_ns, np.float32(values))
                elif isinstance(reading, Frame) and self.is_lens_covered:
                    reading = Frame(reading.t_ns, np.zeros((240, 320, 3), np.uint8))
                yield reading


@contextmanager
def start_in_process_service(state_directory, sensors=("imu",), https=False, **settings):
    wearer = AcceleratedWearer(sensors)
    with open_service(
        state_directory, wearer.feed, Settings(dashboard=DashboardSettings(port=0, https=https), **settings)
    ) as service:
        service.wearer, service.link = wearer, f"{service.dashboard_url}?token={read_token(state_directory)}"
        thread = threading.Thread(target=service.run)
        thread.start()
        try:
            yield service
        finally:
            wearer.feed.stop()
            thread.join()


@contextmanager
def send_request(url, method="GET", body=None, connection=None, **headers):
    """Yield the response for any status code. In the names of `headers`, `_` stands for `-`."""
    parts = urlsplit(url)
    connection = connection or http.client.HTTPConnection(parts.netloc, timeout=TIMEOUT_S)
    try:
        body = json.dumps(body) if isinstance(body, dict) else body
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, f"{parts.path}?{parts.query}", body, headers)
        with connection.getresponse() as response:
            yield response
    finally:
        connection.close()


def make_route_url(service, path):
    return f"{service.dashboard_url}{path}{'&' if '?' in path else '?'}token={read_token(service.state_directory)}"


@contextmanager
def start_service_process(state_directory, *options, **popen_options):
    """Yield a client whose `.process` is the service's subprocess. Assert that it exits cleanly on SIGTERM."""
    command = [sys.executable, "-m", "browline", "service", "run", "--state", state_directory, "--port", "0", *options]
    with subprocess.Popen(command, **popen_options) as process:
        try:
            client = wait_until(lambda: process.poll() is not None or connect_service(state_directory))
            assert process.poll() is None
            client.process = process
            yield client
            process.terminate()
            assert process.wait(TIMEOUT_S) in (0, -signal.SIGKILL)
        finally:
            process.kill()


@cache
def _simulate_activity(activity):
    samples, frames = SimulatedWearer().simulate_activity(activity, 60)
    return samples, [frame.rgb for frame in islice(frames, 28)]


class EmulatedSensors:
    """An emulated serial IMU and CSI camera, read by the real drivers in another process."""

    def __init__(self, imu, camera):
        self.imu, self.camera = imu, camera
        self.options = ["--imu", imu.source, "--camera", camera.source]

    def play_activity(self, activity):
        samples, frames = _simulate_activity(activity)
        self.imu.play(samples, loop=True)
        self.camera.play(frames)


@contextmanager
def open_emulated_sensors(activity="walking", **camera_setup):
    samples, frames = _simulate_activity(activity)
    with Wt901(samples, loop=True, baud=115200, rate_hz=50) as imu, Camera(frames, **camera_setup) as camera:
        yield EmulatedSensors(imu, camera)


@contextmanager
def open_phone_page(**options):
    """Yield a page in headless Chromium. A script error or a Content Security Policy violation fails the test."""
    from playwright.sync_api import expect, sync_playwright

    chromium, errors = require_executable("chromium"), []
    expect.set_options(timeout=TIMEOUT_S * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(**PHONE_OPTIONS | options)
        page.set_default_timeout(TIMEOUT_S * 1000)
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        yield page
        browser.close()
    assert not errors


def teach_nod(state_directory, label="nod"):
    """Teach the simulated wearer's nod in this process."""
    feed = Feed(
        Sources(imu=("sim",)), frozenset(["imu"]), SimulatedWearer(1).iter_gesture_demonstration(), lambda: None
    )
    class_manager = ClassManager(state_directory, load_model(DEFAULT_MODEL_PATH))
    teach_from_feed(class_manager, nullcontext(feed), label, None, None, gesture=True)
    return class_manager.load_personalised_model()


def teach_from_page(page, label, seconds):
    page.get_by_role("button", name="Teach").click()
    page.get_by_label("Name").fill(label)
    page.get_by_label("Seconds").fill(str(seconds))
    page.get_by_role("button", name="Start").click()
