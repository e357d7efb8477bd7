"""Measures gestures that are taught with default options, through the Python API.

head: the first five repetitions of each move of head-events/train are taught with no label file. They are scored on
another split, also with the sensor rotated. False detections are counted on glasses-streams and head-sweeps, with each
log rotated so that its mean gravity matches that of the demonstrations.
hand: the first five training clips of each class of finger-gestures are taught. A test clip is correct if it gives
exactly one gesture, with its label.
"""

import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.common import create_parser, get_data_path, open_named_dataset
from browline import Glasses
from browline.decisions import Gesture
from browline.errors import InputError
from browline.evaluation.gesture_scores import GestureScore, score_gestures
from browline.logs import LogHints, read_imu_log
from browline.recordings.label_file import read_labels_beside
from browline.samples import SECOND_NS, ImuBatch

REPETITION_COUNT = 5
ROTATION_DEG = 20


def iter_logs(name, split):
    """Yield the path, samples and spans of each log."""
    for path in sorted(get_data_path(name, split).glob("*.csv")):
        if labels := read_labels_beside(path):
            yield path, read_imu_log([path], LogHints()).samples, labels.spans


def detect_gestures(glasses, samples, rotation):
    values = rotation.apply(samples.values.reshape(-1, 3).astype(float)).reshape(-1, 6).astype(np.float32)
    messages = glasses.recognise_readings(imu=[ImuBatch(samples.t_ns, values)], gestures=True)
    return [message for message in messages if isinstance(message, Gesture)]


def measure_head_gestures(directory, split):
    glasses, gravities = Glasses(state=directory / "head"), []
    for path, samples, spans in iter_logs("head-events", "train"):
        seconds = (spans[REPETITION_COUNT - 1].end_s + spans[REPETITION_COUNT].start_s) / 2
        print(glasses.teach(spans[0].label, imu=shutil.copy(path, directory), seconds=seconds, gesture=True).text())
        gravities.append(samples.values[:, :3].mean(0))
    logs = list(iter_logs("head-events", split))
    for name, axis in {"no axis": np.zeros(3), **dict(zip("xyz", np.eye(3), strict=True))}.items():
        for angle_deg in (ROTATION_DEG, -ROTATION_DEG) if axis.any() else (0,):
            rotation = Rotation.from_rotvec(axis * angle_deg, degrees=True)
            scores = (score_gestures(detect_gestures(glasses, samples, rotation), spans) for _, samples, spans in logs)
            score = sum(scores, GestureScore())
            print(
                f"head-events/{split}, {angle_deg:+} degrees about {name}: F1 {score.f1:.3f}, "
                f"precision {score.precision:.3f}, recall {score.recall:.3f}, median delay {score.median_delay_s:.2f} s"
            )
    for name in ("glasses-streams", "head-sweeps"):
        counts, hours = Counter(), 0.0
        for _, samples, _ in iter_logs(name, "test"):
            rotation, _ = Rotation.align_vectors(np.mean(gravities, 0), samples.values[:, :3].mean(0))
            counts.update(gesture.gesture for gesture in detect_gestures(glasses, samples, rotation))
            hours += (samples.t_ns[-1] - samples.t_ns[0]) / SECOND_NS / 3600
        print(f"{name}/test: {counts.total()} false detections in {hours:.2f} h {dict(counts)}")


def measure_hand_gestures(directory):
    glasses, dataset = Glasses(state=directory / "hand"), open_named_dataset("finger-gestures")
    for label in dataset.labels:
        clips = sorted(clip.video for clip in dataset.training_clips if clip.label == label)[:REPETITION_COUNT]
        try:
            print(glasses.teach(label, clips=clips, gesture=True).text())
        except InputError as error:
            print(f"{label}: {error}")

    def detect_labels(video):
        return [item.gesture for item in glasses.recognise(camera=video, gestures=True) if isinstance(item, Gesture)]

    if not glasses.classes().gestures:
        print("finger-gestures: no class could be taught")
        return
    results = [detect_labels(clip.video) == [clip.label] for clip in dataset.get_split("test")]
    print(f"finger-gestures: {sum(results)} of {len(results)} test clips are correct ({np.mean(results):.1%})")
    results = [bool(detect_labels(video)) for video in sorted(get_data_path("finger-gestures", "unknown").iterdir())]
    print(f"finger-gestures: {sum(results)} of {len(results)} clips of no class give a gesture")


def main():
    parser = create_parser(__doc__)
    parser.add_argument("kind", choices=["head", "hand"])
    parser.add_argument("--split", default="test", help="the split of head-events to score")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.kind == "head":
            measure_head_gestures(Path(directory), arguments.split)
        else:
            measure_hand_gestures(Path(directory))


if __name__ == "__main__":
    main()
