"""The USB camera driver, which uses OpenCV's V4L2 backend."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from browline.errors import SensorError
from browline.samples import FRAME_SIZE, RATE_HZ, SECOND_NS, Frame, Image
from browline.sensors.cameras.camera import Camera

MAX_TIMESTAMP_AGE_NS = SECOND_NS
RIBBON_HINT = "For a ribbon camera, use --camera picamera2."


class UsbCamera(Camera):
    """Call `read` continuously, as LiveFeed does: V4L2 queues frames, so a slow reader gets stale ones."""

    def __init__(
        self,
        source: str,
        device: str,
        open_capture: Callable[[str, int], Any] = cv2.VideoCapture,
        *,
        rotation_degrees: int = 0,
    ) -> None:
        super().__init__(source, rotation_degrees)
        self._device = device
        self._open_capture = open_capture
        self._capture: Any = None

    def open(self) -> None:
        if not Path(self._device).exists():
            raise SensorError(
                f"{self._device} does not exist. Plug the camera in; `browline doctor` lists the devices."
            )
        if not os.access(self._device, os.R_OK | os.W_OK):
            raise SensorError(
                f"permission denied for {self._device}. Run: sudo usermod -aG video $USER, then log in again."
            )
        os.environ.setdefault("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", "2")  # seconds; the default is 10
        capture = self._capture = self._open_capture(self._device, cv2.CAP_V4L2)
        if not capture.isOpened():
            raise SensorError(f"cannot open {self._device} as a camera. Stop any program that uses it. {RIBBON_HINT}")
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, FRAME_SIZE[0])
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, FRAME_SIZE[1])
        capture.set(cv2.CAP_PROP_FPS, RATE_HZ)
        fps = capture.get(cv2.CAP_PROP_FPS)
        self.period_ns = round(SECOND_NS / (fps if fps > 0 else RATE_HZ))
        height, width, _ = self._read_bgr(f"{self._device} opens, but delivers no frames. {RIBBON_HINT}").shape
        self.details = {"device": f"USB camera {self._device}", "size": f"{width}x{height}"}

    def capture(self) -> Frame:
        bgr = self._read_bgr(f"{self._device} stopped delivering frames. Check its cable.")
        arrival_ns = self.clock.now_ns()
        # The V4L2 timestamp is closer to the exposure than the arrival time, but may not be on the monotonic clock.
        driver_ns = round(self._capture.get(cv2.CAP_PROP_POS_MSEC) * 1e6)
        return Frame(
            driver_ns if 0 <= arrival_ns - driver_ns < MAX_TIMESTAMP_AGE_NS else arrival_ns,
            partial(_convert_to_rgb, bgr),
        )

    def close(self) -> None:
        if self._capture is not None:
            self._capture.release()
        self._capture = None

    def _read_bgr(self, error_message: str) -> Image:
        self.raise_if_interrupted()
        try:
            succeeded, bgr = self._capture.read()
        except cv2.error as error:
            raise SensorError(error_message) from error
        if not succeeded:
            raise SensorError(error_message)
        return np.asarray(bgr, np.uint8)


def _convert_to_rgb(bgr: Image) -> Image:
    return np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), np.uint8)
