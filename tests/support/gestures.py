"""Simulated head gestures and hand gestures."""

import cv2
import numpy as np

from browline.emulators.wearer import SimulatedWearer
from browline.pipeline.gesture_detector import GestureDetector
from browline.samples import PERIOD_NS, Frame
from tests.support.synthetic_data import write_log

HAND_PATHS = {"right": [(30, 60), (130, 60)], "tick": [(40, 50), (70, 95), (130, 25)]}


def simulate_gestures(names, activity="read_book", seed=0, interval_s=2.5):
    """Return IMU samples with a gesture at 2 s and after each further `interval_s`."""
    gestures = [(2 + index * interval_s, name) for index, name in enumerate(names)]
    return SimulatedWearer(seed).simulate_activity(activity, 4 + len(names) * interval_s, gestures)[0]


def simulate_hand_frames(names, seed=0):
    """Return frames in which a textured patch follows each of the paths `names`, with a pause after each."""
    rng, frames = np.random.default_rng(seed), []
    background = cv2.resize(rng.integers(0, 90, (12, 16, 3), np.uint8), (160, 120))
    patch = cv2.resize(rng.integers(130, 255, (5, 5, 3), np.uint8), (30, 30))
    for name in names:
        corners = np.array(HAND_PATHS[name]) + rng.integers(-4, 5, (len(HAND_PATHS[name]), 2))
        progress = np.pad(np.linspace(0, len(corners) - 1, rng.integers(26, 32)), (8, 25), mode="edge")
        for x, y in np.transpose([np.interp(progress, range(len(corners)), axis) for axis in corners.T]).astype(int):
            image = background + rng.integers(0, 3, background.shape, np.uint8)
            image[y - 15 : y + 15, x - 15 : x + 15] = patch
            frames.append(image)
    return [Frame(index * PERIOD_NS, image) for index, image in enumerate(frames)]


def detect_gestures(gesture_set, readings):
    detector = GestureDetector(gesture_set)
    return [gesture for reading in readings for gesture in detector.push(reading, 0)] + detector.finish()


def write_gesture_logs(directory, names=("nod", "shake"), seed=0):
    """Write a log of six repetitions for each of `names`, with its label file."""
    for name in names:
        path = write_log(directory / f"session{seed}_{name}.csv", simulate_gestures([name] * 6, seed=seed))
        rows = [f"{2 + 2.5 * index},{3 + 2.5 * index},{name}" for index in range(6)]
        path.with_suffix(".labels.csv").write_text("\n".join(["start_s,end_s,label", *rows]))
