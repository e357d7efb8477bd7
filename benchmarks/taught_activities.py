"""Measures how often taught activities are named in a stream, with the default model and options.

camera: one class is taught from 30 s of the box-carrying video. It should be named in the windows of that video that
do not overlap the demonstration, and in no other video. The covered lens is simulated.
imu: each log of head-events/train is taught as an activity, and the logs of the other days are recognised.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import create_parser, get_data_path
from browline import Glasses
from browline.samples import Frame

LABEL = "carrying boxes"


def print_fraction(name, results):
    print(f"{name}: {sum(results) / max(len(results), 1):.1%} of {len(results)} decisions")


def measure_camera_class(directory, start_s, seconds):
    glasses = Glasses(state=directory / "state")
    original = get_data_path("recordings", "box-carrying", "video.mp4")
    video = directory / "video.mp4"
    video.symlink_to(original.resolve())
    video.with_suffix(".labels.csv").write_text(f"start_s,end_s,label\n{start_s},{start_s + seconds},{LABEL}\n")
    glasses.teach(LABEL, camera=video, seconds=seconds)
    end_s = start_s + seconds + glasses.model.layout.window_s
    decisions = [decision for decision in glasses.recognise(camera=video) if not start_s <= decision.t <= end_s]
    print_fraction("the rest of its recording", [decision.activity == LABEL for decision in decisions])

    videos = {*get_data_path("home-clips").glob("*/*.mp4"), *get_data_path("recordings").glob("*/video.mp4")}
    decisions = [decision for path in videos - {original} for decision in glasses.recognise(camera=path)]
    print_fraction("other videos", [decision.activity == LABEL for decision in decisions])

    rng = np.random.default_rng(0)
    frames = (Frame(index * 40_000_000, rng.integers(0, 12, (120, 160, 3), np.uint8)) for index in range(500))
    print_fraction("a covered lens", [decision.activity == LABEL for decision in glasses.recognise_readings(frames)])


def list_logs(split):
    """Return (path, label) for each log, which is named SESSION_LABEL.csv."""
    paths = sorted(get_data_path("head-events", split).glob("*.csv"))
    return [(path, path.stem.split("_", 1)[1]) for path in paths if ".labels" not in path.name]


def measure_imu_classes(directory):
    glasses = Glasses(state=directory / "state")
    for path, label in list_logs("train"):
        glasses.teach(label, imu=shutil.copy(path, directory))
    pairs = [
        (decision.activity, label) for path, label in list_logs("test") for decision in glasses.recognise(imu=path)
    ]
    print_fraction("head-events/test, correct", [activity == label for activity, label in pairs])
    print_fraction("head-events/test, null", [activity is None for activity, _ in pairs])


def main():
    parser = create_parser(__doc__)
    parser.add_argument("sensor", choices=["camera", "imu"])
    parser.add_argument("--start-s", type=float, default=0, help="the start of the camera's demonstration")
    parser.add_argument("--seconds", type=float, default=30, help="the duration of the camera's demonstration")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.sensor == "camera":
            measure_camera_class(Path(directory), arguments.start_s, arguments.seconds)
        else:
            measure_imu_classes(Path(directory))


if __name__ == "__main__":
    main()
