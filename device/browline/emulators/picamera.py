"""Emulates `Picamera2` of picamera2 0.3, including its failure modes. `Camera` makes it importable as `picamera2`."""

import fcntl
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import numpy as np

from browline.clock import SYSTEM_CLOCK, Clock, VirtualClock
from browline.emulators.camera import EVENTS_FILE, SETUP_FILE, Setup, clocks
from browline.emulators.camera_modes import (
    CHANNELS,
    centre_rectangle,
    crop_to_aspect_ratio,
    get_modes,
    render_scene,
    select_mode,
)
from browline.samples import SECOND_NS, Image

CONTROLS = (
    "FrameDurationLimits",
    "ExposureTime",
    "AnalogueGain",
    "AeEnable",
    "AeExposureMode",
    "AwbEnable",
    "NoiseReductionMode",
)
EXPOSURE_FACTORS = (1.0, 0.5, 1.0, 1.0)
"""By AeExposureMode: normal, short, long, custom. In ov5647.json, a scene that gets 30 ms gets 15 ms in short mode."""
WAIT_STEP_S = 0.05
VIRTUAL_DEADLOCK_TIMEOUT_NS = 600 * SECOND_NS


class Request:
    def __init__(self, camera: "Picamera2", exposure_ns: int) -> None:
        self._camera, self._exposure_ns, self._released = camera, exposure_ns, False
        camera.acquired_requests.add(self)

    def make_array(self, name: str = "main") -> Image:
        if self._released or name != "main":
            raise RuntimeError(f"Stream {name!r} is not available")
        return self._camera.render_frame(self._exposure_ns)

    def get_metadata(self) -> dict[str, Any]:
        return self._camera.build_metadata(self._exposure_ns)

    def release(self) -> None:
        if self._released:
            raise RuntimeError("CompletedRequest: lock now has negative ref_count")
        self._camera.advance_to_now()
        self._released = True
        self._camera.acquired_requests.discard(self)


class Job:
    def __init__(self, camera: "Picamera2") -> None:
        self._camera = camera
        self.request: Request | None = None
        self.cancelled = False

    def get_result(self, timeout: float | None = None) -> Request:
        self._camera.block_until(lambda: self.cancelled or self.request is not None, timeout)
        if self.request is None:
            raise CancelledError
        return self.request


class Picamera2:
    """Runs no background thread: each call first simulates the frames since the previous call."""

    directory: ClassVar[Path]
    clock: ClassVar[Clock]
    has_wrong_platform: ClassVar[bool]
    unclosed_instances: ClassVar[list["Picamera2"]] = []
    """As in picamera2, an instance whose constructor raised keeps its descriptors until the process exits."""

    def __init__(self, camera_num: int = 0) -> None:
        self._setup = self.read_setup()
        self._notification_pipe = os.pipe()
        self.unclosed_instances.append(self)
        if self.has_wrong_platform or camera_num >= len(self.global_camera_info()):
            self._log_call("not found")
            raise IndexError("list index out of range") if self._setup.old_release else RuntimeError("No camera found")
        self._lock_file = (self.directory / "picamera2.py").open()
        try:
            if self._setup.busy:
                raise BlockingIOError
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock_file.close()
            self._log_call("busy")
            raise RuntimeError("Failed to acquire camera: Device or resource busy") from None
        if self._setup.dma_heap_denied:
            self._log_call("dma_heap denied")
            raise PermissionError(13, "Permission denied", "/dev/dma_heap/linux,cma")
        self._pixel_array_size = get_modes(self._setup.model)[-1].view
        self.camera_properties = {"Model": self._setup.model, "PixelArraySize": self._pixel_array_size}
        self.camera_controls = dict.fromkeys(CONTROLS, (0, 1_000_000, None))
        self.started = False
        self.acquired_requests: set[Request] = set()
        self._jobs: deque[Job] = deque()
        self._config: dict[str, Any] | None = None
        self._scene: tuple[str, Image] | None = None
        self._log_call("open")

    @classmethod
    def read_setup(cls) -> Setup:
        return msgspec.json.decode((cls.directory / SETUP_FILE).read_bytes(), type=Setup)

    @classmethod
    def global_camera_info(cls) -> list[dict[str, Any]]:
        setup = cls.read_setup()
        camera_info = {"Model": setup.model, "Id": f"/base/soc/i2c0mux/i2c@1/{setup.model}@10", "Num": 0}
        return [camera_info] if cls.clock.now_ns() >= setup.absent_until_ns else []

    @property
    def sensor_modes(self) -> list[dict[str, Any]]:
        self._log_call("sensor_modes")
        self._require_stopped()
        if not self._setup.can_list_modes:
            raise OSError(12, "Cannot allocate memory")
        return [
            {
                "size": mode.size,
                "bit_depth": mode.bit_depth,
                "fps": mode.fps,
                "crop_limits": centre_rectangle(mode.view, self._pixel_array_size),
            }
            for mode in get_modes(self._setup.model)
        ]

    def create_video_configuration(
        self,
        main: dict[str, Any] | None = None,
        *,
        sensor: dict[str, Any] | None = None,
        controls: dict[str, Any] | None = None,
        buffer_count: int = 6,
        queue: bool = True,
        **extra_options: Any,
    ) -> dict[str, Any]:
        return extra_options | {
            "main": {"format": "XBGR8888", "size": (1280, 720)} | (main or {}),
            "sensor": sensor or {},
            "controls": {"FrameDurationLimits": (33333, 33333)} | (controls or {}),
            "buffer_count": buffer_count,
            "queue": queue,
        }

    def configure(self, config: dict[str, Any]) -> None:
        self._require_stopped()
        for control in config["controls"].keys() - self.camera_controls.keys():
            raise RuntimeError(f"Control {control} is not advertised by libcamera")
        if config["main"]["format"] not in CHANNELS:
            raise ValueError(f"The emulator supports the formats {list(CHANNELS)}, not {config['main']['format']}")
        if config["buffer_count"] > self.read_setup().max_buffers:
            raise OSError(12, "Cannot allocate memory")
        width, height = config["main"]["size"]
        self._size = (width - width % 2, height - height % 2)
        self._mode = select_mode(self._setup.model, config["sensor"].get("output_size", self._size))
        self._crop = crop_to_aspect_ratio(self._mode.view, self._size)
        self._config = config | {
            "main": config["main"] | {"size": self._size},
            "sensor": {"output_size": self._mode.size, "bit_depth": self._mode.bit_depth},
        }
        self.camera_properties["ScalerCropMaximum"] = centre_rectangle(self._mode.view, self._pixel_array_size)
        self._exposure_factor: float = EXPOSURE_FACTORS[config["controls"].get("AeExposureMode", 0)]
        self._log_call("configure", mode=self._mode.size, buffers=config["buffer_count"])

    def camera_configuration(self) -> dict[str, Any] | None:
        return self._config

    def start(self) -> None:
        if self._config is None:
            raise RuntimeError("Camera has not been configured")
        if self.started:
            return
        self._setup = self.read_setup()
        self._readout_ns = SECOND_NS / self._mode.fps
        self._duration_ns = max(self._config["controls"]["FrameDurationLimits"][0] * 1000, self._readout_ns)
        self._period_ns = self._duration_ns / (1 + self._setup.drift)
        # Align the exposures with the scene's frame times, so that a test can derive each frame's true timestamp.
        now_ns = self._last_data_ns = self.clock.now_ns()
        self._next_exposure_ns = now_ns + 3 * self._period_ns - (now_ns - self._setup.scene_start_ns) % self._period_ns
        self._finished_ns: int | None = None
        self.started = self._streaming = True
        self._log_call("start", exposure_us=self._exposure_us)

    def capture_request(self, wait: float | bool | None = None) -> Request | Job:
        self.advance_to_now()
        job = Job(self)
        if self.started and self._finished_ns is not None:
            job.request, self._finished_ns = Request(self, self._finished_ns), None
        else:
            self._jobs.append(job)
        if wait is None or wait is True:
            return job.get_result()
        return job.get_result(wait) if wait else job

    def wait(self, job: Job, timeout: float | None = None) -> Request:
        return job.get_result(timeout)

    def cancel_all_and_flush(self) -> None:
        self.advance_to_now()
        while self._jobs:
            self._jobs.pop().cancelled = True
        self._log_call("cancel_all_and_flush")

    def stop(self) -> None:
        if self.started:
            self.block_until(lambda: not self._jobs)
            self.started = False
            self.acquired_requests.clear()
            self._log_call("stop")

    def close(self) -> None:
        self.stop()
        self.block_until(lambda: not self.read_setup().hangs_on_close)
        self._lock_file.close()
        if self in self.unclosed_instances:
            self.unclosed_instances.remove(self)
            for descriptor in self._notification_pipe:
                os.close(descriptor)
        self._log_call("close")

    def advance_to_now(self) -> None:
        if not self.started or self._config is None:
            return
        self._setup = self.read_setup()
        while self._streaming and self._next_done_ns <= self.clock.now_ns():
            exposure_ns = round(self._next_exposure_ns)
            self._next_exposure_ns += self._period_ns
            if any(start <= exposure_ns < end for start, end in self._setup.stalls_ns):
                self._streaming = exposure_ns - self._last_data_ns <= max(SECOND_NS, 5 * self._period_ns)
                continue
            self._last_data_ns = exposure_ns
            if len(self.acquired_requests) >= self._config["buffer_count"]:
                continue
            if self._jobs:
                self._jobs.popleft().request = Request(self, exposure_ns)
            elif self._config["queue"] and self._config["buffer_count"] > 1:
                self._finished_ns = exposure_ns

    def block_until(self, condition: Callable[[], bool], timeout: float | None = None) -> None:
        started_ns = self.clock.now_ns()
        while not condition():
            now_ns = self.clock.now_ns()
            waits_s = [WAIT_STEP_S]
            if timeout is not None:
                if (remaining_ns := started_ns + round(timeout * SECOND_NS) - now_ns) <= 0:
                    raise TimeoutError
                waits_s.append(remaining_ns / SECOND_NS)
            elif isinstance(self.clock, VirtualClock) and now_ns - started_ns > VIRTUAL_DEADLOCK_TIMEOUT_NS:
                raise AssertionError("This call would block indefinitely on a real camera.")
            if self.started and self._streaming:
                waits_s.append((self._next_done_ns - now_ns + 1) / SECOND_NS)
            self.clock.sleep(min(waits_s))
            self.advance_to_now()

    def build_metadata(self, exposure_ns: int) -> dict[str, Any]:
        return {
            "SensorTimestamp": round(exposure_ns + self._exposure_us * 500 - self._readout_ns / 2),
            "ExposureTime": self._exposure_us,
            "FrameDuration": round(self._duration_ns / 1000),
            "ScalerCrop": centre_rectangle(self._crop, self._pixel_array_size),
        }

    def render_frame(self, exposure_ns: int) -> Image:
        setup = self._setup
        if self._scene is None or self._scene[0] != setup.scene_file:
            self._scene = setup.scene_file, np.load(self.directory / setup.scene_file, mmap_mode="r")
        frames = self._scene[1]
        index = max(round((exposure_ns - setup.scene_start_ns) / SECOND_NS * setup.scene_rate_hz), 0)
        scene = frames[index % len(frames) if setup.loop else min(index, len(frames) - 1)]
        fraction = self._crop[0] / crop_to_aspect_ratio(self._pixel_array_size, self._size)[0]
        return render_scene(scene, fraction, self._size, (self._config or {})["main"]["format"])

    @property
    def _exposure_us(self) -> int:
        return round(min(self._setup.exposure_us * self._exposure_factor, self._duration_ns / 1000))

    @property
    def _next_done_ns(self) -> float:
        return self._next_exposure_ns + self._exposure_us * 500 + self._readout_ns / 2

    def _require_stopped(self) -> None:
        if self.started:
            raise RuntimeError("Camera must be stopped before configuring")

    def _log_call(self, call: str, **fields: Any) -> None:
        event = {"call": call, "pid": os.getpid(), "t_ns": self.clock.now_ns(), **fields}
        with (self.directory / EVENTS_FILE).open("ab") as events:
            events.write(msgspec.json.encode(event) + b"\n")


def bind_camera_class(module_file: str) -> type[Picamera2]:
    """Return a Picamera2 subclass bound to the Camera whose directory contains `module_file`."""
    directory = Path(module_file).parent
    camera_class: type[Picamera2] = type("Picamera2", (Picamera2,), {})
    camera_class.directory, camera_class.clock = directory, clocks.get(directory, SYSTEM_CLOCK)
    camera_class.has_wrong_platform = camera_class.read_setup().video_nodes_denied
    if camera_class.read_setup().numpy_clash:
        raise ValueError(
            "numpy.dtype size changed, may indicate binary incompatibility. Expected 96 from C header, got 88 from "
            "PyObject"
        )
    return camera_class
