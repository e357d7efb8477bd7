"""Measures the recall of user classes before and after a change of model, through real state directories.

Each test subject of glasses-imu teaches every class under a new label, so that no base class can substitute for it.
Then the finger gestures are taught from the camera alone, each from five concatenated training clips.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import CLIPS_PER_DEMONSTRATION, create_parser, group_by_subject_and_label, open_named_dataset
from browline.errors import InputError
from browline.evaluation.evaluate import classify_clip
from browline.model.archive import load_model
from browline.samples import PERIOD_NS, get_end_ns
from browline.teaching.class_manager import ClassManager
from tests.support.synthetic_data import make_demonstration

CLIPS_PER_GESTURE = 5


def concatenate_readings(clips):
    offset_ns = 0
    for clip in clips:
        for reading in clip.iter_readings():
            yield (last_reading := reading.shift_time(offset_ns))
        offset_ns = get_end_ns(last_reading) + PERIOD_NS


def teach_and_test(models, clips_by_label, test_clips):
    """Teach with the first model. Return, for each model, whether each of `test_clips` is classified correctly."""
    with tempfile.TemporaryDirectory() as directory:
        managers = [ClassManager(Path(directory), model) for model in models]
        for label, clips in clips_by_label.items():
            try:
                managers[0].teach(f"my {label}", make_demonstration(models[0], concatenate_readings(clips)))
            except InputError as error:
                print(f"{label}: {error}")
        personalised_models = [manager.load_personalised_model() for manager in managers]
    return [[classify_clip(model, clip) == f"my {clip.label}" for clip in test_clips] for model in personalised_models]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("old_model", type=Path)
    parser.add_argument("new_model", type=Path)
    arguments = parser.parse_args()
    models, results = [load_model(arguments.old_model), load_model(arguments.new_model)], []
    for clips_by_label in group_by_subject_and_label(open_named_dataset("glasses-imu").get_split("test")).values():
        teaching_clips = {label: clips[:CLIPS_PER_DEMONSTRATION] for label, clips in clips_by_label.items()}
        test_clips = [clip for clips in clips_by_label.values() for clip in clips[CLIPS_PER_DEMONSTRATION:]]
        results.append(teach_and_test(models, teaching_clips, test_clips))
    print("glasses-imu: {:.1%} before, {:.1%} after".format(*np.hstack(results).mean(1)))

    gestures = open_named_dataset("finger-gestures")
    training_clips = sorted(gestures.training_clips, key=lambda clip: clip.name)
    teaching_clips = {
        label: [clip for clip in training_clips if clip.label == label][:CLIPS_PER_GESTURE]
        for label in dict.fromkeys(clip.label for clip in training_clips)
    }
    recalls = np.mean(teach_and_test(models, teaching_clips, gestures.get_split("test")), 1)
    print("finger-gestures: {:.1%} before, {:.1%} after".format(*recalls))


if __name__ == "__main__":
    main()
