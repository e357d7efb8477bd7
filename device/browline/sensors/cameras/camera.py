"""The base class of the camera drivers."""

from abc import abstractmethod
from functools import partial

import cv2
import numpy as np

from browline.clock import SYSTEM_CLOCK
from browline.samples import PERIOD_NS, Frame, Image
from browline.sensors.sensor import Sensor

ROTATE_CODES = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


class Camera(Sensor):
    """A camera timestamps frames with the system's monotonic clock, so it cannot use a virtual clock."""

    name = "camera"
    max_retry_interval_s = 0.5

    def __init__(self, source: str, rotation_degrees: int) -> None:
        """`read` rotates each frame clockwise by `rotation_degrees`. At 90 and 270, width and height are swapped."""
        super().__init__(source, SYSTEM_CLOCK)
        self._rotate_code = ROTATE_CODES[rotation_degrees] if rotation_degrees else None
        self.period_ns = PERIOD_NS
        self._last_ns: int | None = None

    @abstractmethod
    def capture(self) -> Frame | None: ...

    def read(self) -> Frame | None:
        frame = self.capture()
        if frame is None:
            return None
        if self._last_ns is not None:
            if frame.t_ns <= self._last_ns:
                self.drop_count += 1
                return None
            # Cameras do not report dropped frames, so infer them from the timestamps.
            self.drop_count += max(round((frame.t_ns - self._last_ns) / self.period_ns) - 1, 0)
        self._last_ns = frame.t_ns
        if self._rotate_code is None:
            return frame
        return Frame(frame.t_ns, partial(_rotate_frame, frame, self._rotate_code))  # lazy: most frames are never read


def _rotate_frame(frame: Frame, rotate_code: int) -> Image:
    return np.asarray(cv2.rotate(frame.rgb, rotate_code), np.uint8)
