"""The ribbon camera driver. It runs picamera2 in a child process, and every wait on that process has a timeout."""

import json
import logging
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import Any

from browline.errors import SensorError
from browline.samples import Frame
from browline.sensors.cameras import picamera_child
from browline.sensors.cameras.camera import Camera
from browline.sensors.cameras.frame_slots import FrameSlots

log = logging.getLogger(__name__)

START_TIMEOUT_S = 30.0
NO_DATA_TIMEOUT_S = 3.0
CLOSE_TIMEOUT_S = 1.0
KILL_TIMEOUT_S = 0.5
RECEIVE_TIMEOUT_S = 0.2
REBOOT_MESSAGE = (
    "the camera process is blocked in the kernel driver and cannot be killed. Reboot to release the camera."
)


class CameraProcess:
    def __init__(self) -> None:
        self.socket, child_socket = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.socket.settimeout(RECEIVE_TIMEOUT_S)
        environment = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
        # An unnamed file in RAM keeps frames off the SD card. Some builds of Python lack os.memfd_create.
        with child_socket, tempfile.TemporaryFile(dir="/dev/shm") as memory:
            descriptors = (child_socket.fileno(), memory.fileno())
            self.slots = FrameSlots(memory.fileno())
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", picamera_child.__name__, *map(str, descriptors)],
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env={"LIBCAMERA_LOG_LEVELS": "*:ERROR", **os.environ, **environment},
                process_group=0,  # only the parent receives Ctrl-C, and it then closes the camera cleanly
            )

    def receive(self) -> dict[str, Any]:
        """Return the next message, or an empty dict after RECEIVE_TIMEOUT_S."""
        try:
            data = self.socket.recv(4096)
        except TimeoutError:
            return {}
        except OSError:
            data = b""
        if not data:
            raise SensorError("the picamera2 process exited unexpectedly. Run `browline doctor --camera picamera2`.")
        message: dict[str, Any] = json.loads(data)
        return message

    def terminate(self, grace_s: float) -> bool:
        """Wait `grace_s` for the process to exit, then send SIGKILL. Return False if it is still running."""
        self.socket.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(grace_s)
        self.process.kill()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(KILL_TIMEOUT_S)
        return self.process.returncode is not None


class PiCamera(Camera):
    max_retry_interval_s = 30.0  # each attempt after a failed open starts a process and imports picamera2

    def __init__(self, source: str = "picamera2", *, rotation_degrees: int = 0) -> None:
        super().__init__(source, rotation_degrees)
        self._child: CameraProcess | None = None
        self._unkillable_child: CameraProcess | None = None
        self._last_received_ns = 0

    def open(self) -> None:
        if self._unkillable_child and self._unkillable_child.process.poll() is None:
            raise SensorError(REBOOT_MESSAGE)
        try:
            self._child = self._child or CameraProcess()
            self._child.socket.send(b"?")
        except OSError as error:
            raise SensorError(f"cannot start the picamera2 process ({error}). Free some memory.") from error
        self._last_received_ns = self.clock.now_ns()
        while "details" not in (message := self._receive_message(START_TIMEOUT_S)):
            pass
        self.details = message["details"]

    def capture(self) -> Frame | None:
        message = self._receive_message(NO_DATA_TIMEOUT_S)
        return (
            Frame(message["t_ns"], self._child.slots.borrow_frame(message["slot"])) if message and self._child else None
        )

    def reopen(self) -> None:
        # Importing picamera2 takes a small board seconds, so the process is reused if it reports `closed` in time.
        if not self._wait_until_closed():
            self._terminate_child(0)
        self.open()

    def close(self) -> None:
        self._terminate_child(CLOSE_TIMEOUT_S)

    def _receive_message(self, timeout_s: float) -> dict[str, Any]:
        self.raise_if_interrupted()
        if self._child is None:
            raise SensorError(f"{self.source} is not open. Open it first.")
        message = self._child.receive()
        if "fault" in message:
            raise SensorError(message["fault"])
        if message:
            self._last_received_ns = self.clock.now_ns()
        elif self.get_elapsed_s(self._last_received_ns) > timeout_s:
            self._terminate_child(0)
            raise SensorError(f"picamera2 has not responded for {timeout_s:.0f} s. {picamera_child.CABLE_HINT}")
        return message

    def _wait_until_closed(self) -> bool:
        started_ns = self.clock.now_ns()
        with suppress(SensorError):
            while self._child and self.get_elapsed_s(started_ns) < CLOSE_TIMEOUT_S:
                if "closed" in self._child.receive():
                    return True
        return False

    def _terminate_child(self, grace_s: float) -> None:
        child, self._child = self._child, None
        if child and not child.terminate(grace_s):
            self._unkillable_child = child
            log.warning("%s: %s", self.source, REBOOT_MESSAGE)
