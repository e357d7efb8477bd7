"""Describes a hand's path from the camera's motion signal, independently of its speed and its position in the frame."""

import numpy as np

from browline.inference.layout import MOTION_CHANNELS
from browline.samples import BoolArray, Float32Array

PATH_POINT_COUNT = 12
CENTROID_WEIGHT = 2.0
SPEED_OFFSET = 0.3  # the direction of a velocity below this is mostly noise
MIN_SPEED = 0.25
MIN_ENERGY = 2.5
PAUSE_STEPS = 4  # shorter pauses occur at the corners of a drawn shape
MIN_PATH_STEPS = 4
MAX_PATH_STEPS = 84
_FOREGROUND = [MOTION_CHANNELS.index(name) for name in ("foreground_x", "foreground_y")]
_CENTROID = [MOTION_CHANNELS.index(name) for name in ("centroid_x", "centroid_y")]
_ENERGY = MOTION_CHANNELS.index("energy")


def detect_hand_motion(steps: Float32Array) -> BoolArray:
    return np.asarray((np.linalg.norm(steps[:, _FOREGROUND], axis=1) > MIN_SPEED) & (steps[:, _ENERGY] > MIN_ENERGY))


def describe_path(steps: Float32Array) -> Float32Array:
    """Return a unit vector: direction and centred position, averaged over equal intervals of path length."""
    speeds = np.linalg.norm(steps[:, _FOREGROUND], axis=1, keepdims=True) + 1e-6
    channels = np.hstack([steps[:, _FOREGROUND] / (speeds + SPEED_OFFSET), CENTROID_WEIGHT * steps[:, _CENTROID]])
    integrals = np.pad(np.hstack([speeds, channels * speeds]), ((1, 0), (0, 0))).cumsum(axis=0).T
    edges = np.linspace(0, integrals[0, -1], PATH_POINT_COUNT + 1)
    points = np.diff([np.interp(edges, integrals[0], integral) for integral in integrals[1:]])
    points[2:] -= points[2:].mean(axis=1, keepdims=True)
    return np.asarray(points.ravel() / (np.linalg.norm(points) + 1e-9), np.float32)
