"""Estimates global image motion between consecutive frames: Lucas-Kanade tracking, then a RANSAC similarity fit."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from browline.samples import SECOND_NS, Frame, Image

_WIDTH = 320
_MAX_CORNERS, _MIN_CORNERS = 150, 12
_MAX_FRAME_INTERVAL_NS = SECOND_NS // 5


class FrameMotion(NamedTuple):
    start_ns: int
    end_ns: int
    motion: tuple[float, float, float]
    """Translation in x and y, in image widths, and roll in radians. With a common lens, a width is about 1 rad."""


class MotionTracker:
    def __init__(self) -> None:
        self._previous: tuple[int, Image] | None = None

    def track_frame(self, frame: Frame) -> FrameMotion | None:
        """Return the motion since the previous frame, or None after a gap or if too few corners can be tracked."""
        height, width = frame.rgb.shape[:2]
        size = (_WIDTH, min(max(round(_WIDTH * height / width), 16), 2 * _WIDTH))
        resized = cv2.resize(cv2.cvtColor(frame.rgb, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
        grey = np.asarray(resized, np.uint8)
        previous, self._previous = self._previous, (frame.t_ns, grey)
        if (
            previous is None
            or not 0 < frame.t_ns - previous[0] <= _MAX_FRAME_INTERVAL_NS
            or previous[1].shape != grey.shape
        ):
            return None
        motion = _estimate_motion(previous[1], grey)
        return FrameMotion(previous[0], frame.t_ns, motion) if motion else None


def _estimate_motion(previous_image: Image, image: Image) -> tuple[float, float, float] | None:
    corners = cv2.goodFeaturesToTrack(previous_image, _MAX_CORNERS, qualityLevel=0.01, minDistance=8)
    if corners is None or len(corners) < _MIN_CORNERS:
        return None
    tracked_corners, status, _ = cv2.calcOpticalFlowPyrLK(
        previous_image, image, corners, corners.copy(), winSize=(15, 15), maxLevel=3
    )
    is_tracked, centre = status.ravel() == 1, np.array(previous_image.shape[::-1], np.float32) / 2
    if is_tracked.sum() < _MIN_CORNERS:
        return None
    # RANSAC excludes hands and other independently moving objects.
    matrix, inlier_mask = cv2.estimateAffinePartial2D(
        corners[is_tracked] - centre, tracked_corners[is_tracked] - centre, ransacReprojThreshold=2
    )
    if matrix is None or inlier_mask.sum() < _MIN_CORNERS:
        return None
    return float(matrix[0, 2]) / _WIDTH, float(matrix[1, 2]) / _WIDTH, math.atan2(matrix[1, 0], matrix[0, 0])
