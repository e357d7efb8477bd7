"""Measures accuracy under IMU rotation, low frame rates and static-frame skipping, and the event detector's errors.

MODEL_DIRECTORY holds the models that benchmarks.accuracy exported. The test splits run through the device's pipeline.
"""

from collections import Counter, deque
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.common import create_parser, group_by_subject_and_label, open_named_dataset
from browline.classifier.classifier import predict_clip_class
from browline.decisions import NOT_WORN
from browline.model.archive import load_model
from browline.pipeline.events import EventDetector
from browline.pipeline.options import DEFAULT_OPTIONS, PROCESS_ALL_FRAMES
from browline.pipeline.recogniser import Recogniser
from browline.recognition import compute_clip_probabilities
from browline.samples import RATE_HZ, Frame, ImuBatch


def is_correct(model, clip, readings, options=DEFAULT_OPTIONS):
    probabilities = compute_clip_probabilities(model, readings, clip.sensors, options)
    return len(probabilities) > 0 and model.classifier.labels[predict_clip_class(probabilities)] == clip.label


def rotate_randomly(samples, rng):
    rotation = Rotation.random(rng=rng).as_matrix()
    return ImuBatch(samples.t_ns, np.hstack([axes @ rotation for axes in np.hsplit(samples.values, 2)]).astype("f"))


def decimate_frames(readings, stride):
    frames = [reading for reading in readings if isinstance(reading, Frame)]
    retained_ids = set(map(id, frames[::stride]))
    return [reading for reading in readings if not isinstance(reading, Frame) or id(reading) in retained_ids]


def detect_starts_by_cusum(decisions):
    detector = EventDetector()
    events = [event for decision in decisions for event in detector.push(decision)]
    return [(event.t, event.activity) for event in events if event.event == "start"]


def detect_starts_by_majority(decisions, window_size):
    """The baseline: a majority vote over the last `window_size` decisions."""
    window, votes = deque(maxlen=window_size), []
    for decision in decisions:
        window.append(decision.activity)
        votes.append((decision.t, Counter(window).most_common(1)[0][0]))
    return [next(group) for activity, group in groupby(votes, lambda vote: vote[1]) if activity not in (None, NOT_WORN)]


def iter_subject_streams(model, clips, rng):
    """Yield, for each subject, the decisions on their concatenated clips and the true (start_s, end_s, label) spans."""
    for clips_by_label in group_by_subject_and_label(clips).values():
        labels = rng.permutation(list(clips_by_label)).tolist()
        segments = [np.concatenate([clip.read_samples().values for clip in clips_by_label[label]]) for label in labels]
        boundaries_s = np.cumsum([0, *map(len, segments)]) / RATE_HZ
        decisions = list(Recogniser(model, ["imu"]).recognise([ImuBatch.from_values(np.concatenate(segments))]))
        yield decisions, list(zip(boundaries_s, boundaries_s[1:], labels, strict=False))


def score_events(title, detect_starts, streams, groups):
    """A start event is a false alarm unless its activity is or contains the label of the span that it occurs in."""
    delays_s, false_alarm_count, duration_s = [], 0, 0
    for decisions, spans in streams:
        starts = detect_starts(decisions)
        duration_s += spans[-1][1]
        for start_s, end_s, label in spans:
            span_starts = [(t, label in groups.get(name, [name])) for t, name in starts if start_s < t <= end_s]
            delays_s.append(min((t - start_s for t, is_right in span_starts if is_right), default=np.inf))
            false_alarm_count += sum(not is_right for _, is_right in span_starts)
    is_detected = np.isfinite(delays_s)
    print(
        f"events, {title}: {is_detected.mean():.0%} of activities detected, "
        f"after {np.median(np.array(delays_s)[is_detected]):.1f} s (median); "
        f"{false_alarm_count / duration_s * 3600:.0f} false alarms an hour"
    )


def measure_imu_robustness(name, model, clips):
    rng, results = np.random.default_rng(0), []
    for clip in clips:
        samples = clip.read_samples()
        results.append([is_correct(model, clip, [batch]) for batch in (samples, rotate_randomly(samples, rng))])
    print("{}: {:.1%} as recorded, {:.1%} with each clip rotated at random".format(name, *np.mean(results, 0)))
    streams = list(iter_subject_streams(model, clips, rng))
    groups = model.classifier.taxonomy.groups
    score_events("CUSUM", detect_starts_by_cusum, streams, groups)
    for window_size in (1, 5, 9):
        score_events(
            f"majority of {window_size}", partial(detect_starts_by_majority, window_size=window_size), streams, groups
        )


def measure_camera_robustness(name, model, clips):
    results = []
    for clip in clips:
        # Each frame is decoded once, since it is used four times.
        readings = [
            Frame(reading.t_ns, reading.rgb) if isinstance(reading, Frame) else reading
            for reading in clip.iter_readings()
        ]
        decimated_results = [is_correct(model, clip, decimate_frames(readings, stride)) for stride in (1, 2, 4)]
        results.append([is_correct(model, clip, readings, PROCESS_ALL_FRAMES), *decimated_results])
    template = "{}: {:.1%} with --no-rest; {:.1%} at 25 fps, {:.1%} at half, {:.1%} at a quarter"
    print(template.format(name, *np.mean(results, 0)))


def main():
    parser = create_parser(__doc__)
    parser.add_argument("model_directory", type=Path)
    model_directory = parser.parse_args().model_directory
    for name, measure_robustness in {
        "glasses-imu": measure_imu_robustness,
        "utd-mhad": measure_camera_robustness,
        "finger-gestures": measure_camera_robustness,
    }.items():
        clips = open_named_dataset(name).get_split("test")
        measure_robustness(name, load_model(model_directory / f"{name}.brow"), clips)


if __name__ == "__main__":
    main()
