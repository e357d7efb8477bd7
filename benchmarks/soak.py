"""Runs the real service in simulated time, with random faults, demonstrations, flashes, recordings and viewers.

Each IMU in turn is read by its real driver on a virtual clock. The camera driver runs only in real time, with its own
faults, so its latest frames are repeated at 25 per simulated second. The exit status is 1 if a user class is lost, if
decisions stop for 60 s, or if memory, threads or file descriptors grow. Growth is measured in runs of 4 hours or more.
"""

import logging
import os
import tempfile
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from benchmarks.common import create_parser, enforce_budget
from browline.clock import VirtualClock
from browline.emulators.camera import Camera
from browline.emulators.wearer import ACTIVITIES, SimulatedWearer
from browline.errors import BrowlineError
from browline.feeds.feed import Feed, Sources
from browline.model.archive import load_model
from browline.registry.installed_models import load_service_model
from browline.samples import PERIOD_NS, SECOND_NS, Frame
from browline.sensors.live import LiveFeed
from browline.sensors.sources import create_camera_sensor
from browline.service.client import connect_service
from browline.service.http.server import open_service
from browline.service.memory import limit_malloc_arenas, release_free_memory
from browline.state.settings import DashboardSettings, Settings
from browline.teaching.personalised_model import load_personalised_model
from tests.support.cli import run_cli
from tests.support.model_files import write_relabelled_model
from tests.support.sensor_fixtures import list_faults, start_sensor
from tests.support.service_fixtures import make_route_url, send_request

IMUS = ("mpu6050", "wt901") * 2  # Each half of the run has both, since a serial port needs more descriptors than a bus.
# The mean intervals of Poisson processes, in simulated seconds.
ACTIVITY_INTERVAL_S, IMU_FAULT_INTERVAL_S, CAMERA_FAULT_INTERVAL_S, ACTION_INTERVAL_S = 120, 600, 3600, 240
SPEEDUP_DURING_ACTION = 20  # This is slow enough for the thread that records a demonstration.
MAX_GROWTH = {"MB": 15, "threads": 0, "file descriptors": 0}
MAX_EXECUTOR_THREADS = os.cpu_count() + 4
MAX_DECISION_GAP_S = 60  # This exceeds any injected fault plus a window.


class FaultInjectingFeed:
    def __init__(self, camera, camera_feed, duration_h):
        self.clock = VirtualClock(time.monotonic_ns())
        self.duration_h, self.is_throttled, self.fault_counts = duration_h, False, Counter()
        self._start_ns, self._rng, self._stopped = self.clock.now_ns(), np.random.default_rng(0), threading.Event()
        self._camera, self._camera_feed, self._images, self._imu = camera, camera_feed, deque(maxlen=28), None
        self._logs = [SimulatedWearer().simulate_activity(name, 60)[0] for name in ACTIVITIES]
        sources, sensors = Sources("picamera2", ("i2c:1",)), frozenset(["camera", "imu"])
        self.feed = Feed(sources, sensors, self._iter_readings(), self._stopped.set, self._get_health)
        threading.Thread(target=self._buffer_images, daemon=True).start()

    @property
    def elapsed_h(self):
        return (self.clock.now_ns() - self._start_ns) / SECOND_NS / 3600

    def _get_health(self):
        return self._camera_feed.get_health() | ({"imu": self._imu.get_health()} if self._imu else {})

    def _buffer_images(self):
        for frame in filter(None, self._camera_feed):
            self._images.append(frame.rgb.copy())

    def _iter_readings(self):
        """The last IMU runs until the feed is stopped."""
        for number, name in enumerate(IMUS, 1):
            end_h = self.duration_h * number / len(IMUS) if number < len(IMUS) else np.inf
            with start_sensor(name, self._logs[0], clock=self.clock, drift=0.01, bunch_ms=16) as (harness, self._imu):
                while self.elapsed_h < end_h:
                    if self._stopped.is_set():
                        return
                    yield from self._poll_sensors(name, harness)

    def _poll_sensors(self, imu_name, harness):
        start_ns = self.clock.now_ns()
        yield self._imu.read()
        if self._images and self._camera_feed.get_health()["camera"].state == "running":
            for step in range(start_ns // PERIOD_NS + 1, self.clock.now_ns() // PERIOD_NS + 1):
                yield Frame(step * PERIOD_NS, self._images[step % len(self._images)])
        elapsed_s = (self.clock.now_ns() - start_ns) / SECOND_NS
        intervals_s = np.array([ACTIVITY_INTERVAL_S, IMU_FAULT_INTERVAL_S, CAMERA_FAULT_INTERVAL_S])
        is_new_activity, is_imu_fault, is_camera_fault = self._rng.random(3) < max(elapsed_s, 1e-3) / intervals_s
        if is_new_activity:
            harness.device.play(self._logs[self._rng.integers(len(self._logs))], loop=True)
        if is_imu_fault:
            fault = str(self._rng.choice(list(list_faults(imu_name))))
            list_faults(imu_name)[fault](harness)
            self.fault_counts[fault] += 1
        if is_camera_fault:
            self._rng.choice([self._camera.stall, self._camera.unplug])(1.5)
            self.fault_counts["camera"] += 1
        if self.is_throttled:
            time.sleep(elapsed_s / SPEEDUP_DURING_ACTION)


class SimulatedUser:
    """Tracks the expected user classes in `history`, and compares them with the service's after every action."""

    def __init__(self, service, source, directory):
        self.action_counts, self.history = Counter(), [frozenset()]
        self._service, self._source, self._directory = service, source, directory
        self._client, self._rng = connect_service(service.state_directory), np.random.default_rng(1)

    def perform_random_action(self):
        actions = [self.teach_class, self.view_dashboard]
        actions += [self.undo_change, self.forget_class, self.record_clip, self.flash_model]
        self.perform_action(self._rng.choice(actions, p=[0.4, 0.4, 0.05, 0.05, 0.05, 0.05]))

    def perform_action(self, action):
        self._source.is_throttled = True
        try:
            action()
            self.action_counts[action.__name__] += 1
        except BrowlineError as error:  # for example, a demonstration during a fault
            self.action_counts[f"{action.__name__} rejected ({str(error)[:32]}...)"] += 1
        assert set(self._client.get_status()["taught"]) == self.history[-1], f"after {action.__name__}"
        self._source.is_throttled = False

    def teach_class(self):
        self._client.send_command("teach", label=(label := f"class {self._rng.integers(12)}"), seconds=20)
        self.history.append(self.history[-1] | {label})

    def undo_change(self):
        self._client.send_command("undo")
        self.history.pop()

    def forget_class(self):
        self._client.send_command("forget", label=(label := min(self.history[-1], default="nothing")))
        self.history = [self.history[-1] - {label}]

    def record_clip(self):
        self._client.send_command("record", seconds=5)

    def flash_model(self):
        model_path = write_relabelled_model(self._directory / "next.brow", f"{self.action_counts['flash_model']} ")
        run_cli("flash", model_path, "--state", self._service.state_directory)
        assert self._client.get_status()["model"]["checksum"] == load_model(model_path).checksum

    def view_dashboard(self):
        """The event stream is closed after its first line, as by a viewer who disconnects."""
        for path in ("", "api/status", "api/camera.jpg", "api/imu", "api/diary", "api/events"):
            with send_request(make_route_url(self._service, path)) as response:
                assert response.status in (200, 204), path
                response.readline()


class DecisionGapTracker:
    last_t = max_gap_s = 0.0

    def record_message(self, message):
        self.last_t, self.max_gap_s = message.t, max(self.max_gap_s, message.t - self.last_t)


def measure_anonymous_mb(process):
    """USS is unsuitable: it changes by tens of MB when other programs map or unmap the same libraries."""
    return sum(mapping.anonymous for mapping in process.memory_maps()) / 1e6


def measure_usage():
    """Return MB, threads, file descriptors and executor threads. asyncio's executor grows on demand, up to a bound."""
    processes = [psutil.Process(), *psutil.Process().children()]
    release_free_memory()  # The service also does this every few seconds.
    rows = [(measure_anonymous_mb(process), process.num_threads(), process.num_fds()) for process in processes]
    memory_mb, thread_count, descriptor_count = np.sum(rows, axis=0)
    executor_thread_count = sum(thread.name.startswith("asyncio_") for thread in threading.enumerate())
    assert executor_thread_count <= MAX_EXECUTOR_THREADS, threading.enumerate()
    return memory_mb, thread_count - executor_thread_count, descriptor_count, executor_thread_count


def run_actions(source, user, service_future):
    """Return `measure_usage()` at the end of each simulated hour."""
    rng, hourly_usage = np.random.default_rng(2), []
    # These load every code path before the first measurement.
    for action in (user.view_dashboard, user.teach_class, user.record_clip, user.flash_model):
        user.perform_action(action)
    while source.elapsed_h < source.duration_h and not service_future.done():
        user.perform_random_action()
        next_action_h = min(source.elapsed_h + rng.exponential(ACTION_INTERVAL_S) / 3600, source.duration_h)
        while source.elapsed_h < next_action_h and not service_future.done():
            time.sleep(0.05)
        if source.elapsed_h >= len(hourly_usage) + 1:
            hourly_usage.append(measure_usage())
            template = "hour {:2}: {:.0f} MB, {:.0f} threads, {:.0f} file descriptors; {} executor threads"
            print(template.format(len(hourly_usage), *hourly_usage[-1]), flush=True)
    return np.array(hourly_usage)


def iter_growth_violations(hourly_usage):
    """Compare each hour with the same hour of the second half. The median ignores a socket that is just closing."""
    if (half := len(hourly_usage) // 2) < 2:
        print("Growth is not measured: the run is shorter than 4 hours.")
        return
    medians = np.median(hourly_usage[half + 1 : 2 * half] - hourly_usage[1:half], axis=0)
    for (unit, limit), growth in zip(MAX_GROWTH.items(), medians, strict=False):
        print(f"Growth in {half} hours: {growth:+.0f} {unit}")
        if growth > limit:
            yield f"usage grew by {growth:.1f} {unit}; the limit is {limit}"


def main():
    parser = create_parser(__doc__)
    parser.add_argument("hours", nargs="?", type=float, default=24)
    duration_h = parser.parse_args().hours
    limit_malloc_arenas()
    logging.disable(logging.WARNING)
    images = [frame.rgb for frame in islice(SimulatedWearer().simulate_activity("watering-plants", 2)[1], 28)]
    with (
        tempfile.TemporaryDirectory() as directory,
        threadpool_limits(1),
        Camera(images) as camera,
        LiveFeed(create_camera_sensor(camera.source), None) as camera_feed,
    ):
        state_directory = Path(directory, "state")
        source, gaps = FaultInjectingFeed(camera, camera_feed, duration_h), DecisionGapTracker()
        with (
            open_service(state_directory, source.feed, Settings(dashboard=DashboardSettings(port=0))) as service,
            service.broadcast.deliver_in_thread("soak", gaps.record_message),
            ThreadPoolExecutor(1) as executor,
        ):
            service_future = executor.submit(service.run)
            try:
                user = SimulatedUser(service, source, Path(directory))
                hourly_usage = run_actions(source, user, service_future)
            finally:
                source.feed.stop()
            service_future.result()
        classifier = load_personalised_model(state_directory, load_service_model(state_directory)).classifier
    labels = {user_class.label for user_class in classifier.user_classes}
    print(f"Faults: {dict(source.fault_counts)}\nActions: {dict(user.action_counts)}")
    print(f"Frames shed: {service.loop.load_shedder.shed_frame_count}; {len(labels)} user classes")
    print(f"{gaps.last_t / 3600:.1f} hours of decisions, at most {gaps.max_gap_s:.1f} s apart")
    assert labels == user.history[-1], f"the user classes are {labels}; expected {user.history[-1]}"
    violations = list(iter_growth_violations(hourly_usage))
    # A gap that lasts until the end of the run has no later decision to record it.
    if (max_gap_s := max(gaps.max_gap_s, duration_h * 3600 - gaps.last_t)) >= MAX_DECISION_GAP_S:
        violations.append(f"decisions stopped for {max_gap_s:.0f} s; the limit is {MAX_DECISION_GAP_S}")
    enforce_budget(violations)


if __name__ == "__main__":
    main()
