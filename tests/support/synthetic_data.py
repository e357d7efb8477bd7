"""Files and data sets that are generated from the simulated wearer."""

import cv2
import numpy as np

from browline.emulators.wearer import SimulatedWearer
from browline.samples import GRAVITY_M_S2
from browline.teaching.demonstration import DemonstrationRecorder
from tests.support import videos

LOG_HEADER = "time (s),ax (m/s2),ay (m/s2),az (m/s2),gx (rad/s),gy (rad/s),gz (rad/s)"


def write_log(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, np.c_[samples.t_ns / 1e9, samples.values], "%.6f", ",", header=LOG_HEADER, comments="")
    return path


def write_counts(path, samples, counts_per_g=8192):
    """Write raw sensor counts in the UESTC-MMEA-CL format: 25 Hz, with no header and no timestamps."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scale = [counts_per_g / GRAVITY_M_S2] * 3 + [np.degrees(16.4)] * 3
    np.savetxt(path, (samples.values[::2] * scale).round(), "%d", ",")
    return path


def write_video(path, frames, size=(160, 120), **container_options):
    images = (cv2.resize(frame.rgb, size) for frame in frames)
    return videos.write_video(path, images, "mpeg4", container_options=container_options, b="400000")


def write_video_and_log(directory, activity, seconds, seed=0):
    """Write a synchronised video and IMU log, and return the command-line options that name them."""
    samples, frames = SimulatedWearer(seed).simulate_activity(activity, seconds)
    stem = directory / f"{activity}-{seed}"
    return [
        "--camera",
        write_video(stem.with_suffix(".mp4"), frames),
        "--imu",
        write_log(stem.with_suffix(".csv"), samples),
    ]


def write_wearer_dataset(root, activities=("walking", "running", "read_book"), people=4, seconds=3, video=True):
    """Write two clips for each subject and class in the UESTC-MMEA-CL layout, with subjects.csv and no split files."""
    subjects = ["clip,subject"]
    for subject in range(people):
        wearer = SimulatedWearer(subject)
        for number, activity in enumerate(activities, 1):
            for repetition in range(2):
                class_directory = f"{number}_{activity}"
                name = f"{class_directory}_2021_05_{subject + 1:02d}_10_00_{repetition:02d}"
                samples, frames = wearer.simulate_activity(activity, seconds)
                write_counts(root / "sensor" / class_directory / f"{name}.csv", samples)
                if video:
                    write_video(root / "video" / class_directory / f"{name}.mp4", frames)
                subjects.append(f"{name},p{subject}")
    (root / "subjects.csv").write_text("\n".join(subjects))
    return root


def make_demonstration(model, readings, available_sensors=()):
    recorder = DemonstrationRecorder(model, available_sensors)
    for reading in readings:
        recorder.push(reading)
    return recorder.finish()
