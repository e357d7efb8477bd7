"""Data set statistics for `inspect`: table II and figure 4 of the UESTC-MMEA-CL paper, and train-test leakage."""

import logging
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from math import isfinite, nan
from statistics import correlation, median
from typing import Any, NamedTuple, get_args

import numpy as np

from browline.datasets.clip import Clip
from browline.datasets.continuous import Stream
from browline.datasets.dataset import Dataset, map_valid_clips
from browline.datasets.splits import SplitBy, split_held_out
from browline.errors import InputError
from browline.inference.layout import EncoderSpec
from browline.pipeline.align import Aligner, iter_ticks
from browline.pipeline.steps import Steps
from browline.samples import RATE_HZ, Float64Array

log = logging.getLogger(__name__)

LEAK_WITHIN_S = 60
INTENSITY_LEVELS = 4
_IMU = EncoderSpec("imu", "imu", RATE_HZ, RATE_HZ, has_graph=False)


class ClipStatistics(NamedTuple):
    """A value is NaN if the clip lacks its sensor."""

    duration_s: float
    accel_std_m_s2: float = nan
    gyro_std_rad_s: float = nan


def compute_clip_statistics(clip: Clip) -> ClipStatistics:
    """Each standard deviation is the root of the summed axis variances after filtering, so it is rotation-invariant."""
    if (samples := clip.read_samples()) is None:
        return ClipStatistics(duration_s if isfinite(duration_s := clip.get_duration_s()) else nan)
    steps = Steps.concatenate([tick.steps["imu"] for tick in iter_ticks(Aligner([_IMU], {"imu"}), [samples])])
    accel, gyro = np.sqrt(steps.values[steps.valid].var(0, dtype=np.float64).reshape(2, 3).sum(1)).tolist()
    return ClipStatistics(len(steps.valid) / RATE_HZ, accel, gyro if samples.has_gyro else nan)


def summarise_dataset(dataset: Dataset) -> dict[str, Any]:
    results = list(map_valid_clips(dataset.clips, compute_clip_statistics, "Measuring clips"))
    table = np.array([clip_statistics for _, clip_statistics in results]).reshape(-1, 3)
    labels = np.array([clip.label for clip, _ in results])
    summary = dataset.to_json()
    rows = [
        _summarise_class(label, clip_count, table[labels == label])
        for label, clip_count in summary["clips_by_class"].items()
    ]
    rows_with_imu = sorted((row for row in rows if "accel_std_m_s2" in row), key=lambda row: row["accel_std_m_s2"][1])
    for position, row in enumerate(rows_with_imu):
        row["intensity"] = 1 + position * INTENSITY_LEVELS // len(rows_with_imu)
    streams = dataset.get_streams("all")
    file_durations_s = [clip_statistics.duration_s for clip, clip_statistics in results if not clip.segment]
    training_clips = dataset.training_clips or [stream.clip for stream in dataset.training_streams]
    test_clips = dataset.splits["test"] or [stream.clip for stream in dataset.get_streams("test")]
    if streams:
        summary |= {
            "streams": {name: len(split_streams) for name, split_streams in dataset.streams.items()},
            "gestures": [_summarise_gesture(label, streams) for label in dataset.gesture_labels],
        }
    return summary | {
        "hours": float(np.nansum([*file_durations_s, *(stream.duration_s for stream in streams)])) / 3600,
        "by_class": rows,
        "accel_gyro_correlation": _compute_correlation(table[:, 1:]),
        "leak": measure_leakage(training_clips, test_clips),
    }


def _summarise_gesture(label: str, streams: Sequence[Stream]) -> dict[str, Any]:
    durations_s = [span.end_s - span.start_s for stream in streams for span in stream.spans if span.label == label]
    return {"gesture": label, "spans": len(durations_s), "median_duration_s": _round_significant(median(durations_s))}


def _summarise_class(label: str, clip_count: int, table: Float64Array) -> dict[str, Any]:
    """Report each standard deviation as its quartiles over the clips of the class."""
    durations, *deviations = (column[~np.isnan(column)] for column in table.T)
    row = {
        "class": label,
        "clips": clip_count,
        "mean_duration_s": _round_significant(durations.mean()) if len(durations) else None,
    }
    return row | {
        name: list(map(_round_significant, np.quantile(values, [0.25, 0.5, 0.75])))
        for name, values in zip(("accel_std_m_s2", "gyro_std_rad_s"), deviations, strict=True)
        if len(values)
    }


def _round_significant(value: float) -> float:
    return float(f"{value:.3g}")


def _compute_correlation(pairs: Float64Array) -> float | None:
    pairs = pairs[~np.isnan(pairs).any(1)]
    return correlation(*pairs.T.tolist()) if len(pairs) > 2 and np.ptp(pairs, axis=0).all() else None


def measure_leakage(training: Sequence[Clip], test: Sequence[Clip]) -> dict[str, Any]:
    """Return the fractions of test clips near a training clip of their class in time, and by a training subject.

    Clips of different subjects are never near. A fraction is None if the clips lack times or subjects.
    """
    near_flags = _flag_near_clips(training, test)
    training_subjects = {clip.subject for clip in training} - {None}
    seen_subject_flags = (
        [clip.subject in training_subjects for clip in test if clip.subject] if training_subjects else []
    )
    if any(near_flags):
        log.warning(
            "The split leaks: %d of %d test clips were recorded within %d s of a training clip of their class, "
            "which inflates accuracy. For a split without leakage, %s.",
            *(sum(near_flags), len(test), LEAK_WITHIN_S, _suggest_split([*training, *test])),
        )
    return {
        f"test_share_within_{LEAK_WITHIN_S}_s_of_training": sum(near_flags) / len(near_flags) if near_flags else None,
        "test_share_by_training_people": sum(seen_subject_flags) / len(seen_subject_flags)
        if seen_subject_flags
        else None,
    }


def _flag_near_clips(training: Sequence[Clip], test: Sequence[Clip]) -> list[bool]:
    """For each test clip with a time, return whether a training clip of its class and subject is near in time."""
    times: defaultdict[str, defaultdict[str | None, list[datetime]]] = defaultdict(lambda: defaultdict(list))
    for clip in training:
        if clip.recorded_at:
            insort(times[clip.label][clip.subject], clip.recorded_at)
    tolerance = timedelta(seconds=LEAK_WITHIN_S)

    def is_near(clip: Clip, time: datetime) -> bool:
        return any(
            bisect_left(training_times, time - tolerance) < bisect_right(training_times, time + tolerance)
            for subject, training_times in times[clip.label].items()
            if None in (subject, clip.subject) or subject == clip.subject
        )

    return [is_near(clip, clip.recorded_at) for clip in test if clip.recorded_at] if times else []


def _suggest_split(clips: Sequence[Clip]) -> str:
    """Suggest an option only if it leaves test clips, and none of them leaks."""
    for split_by in get_args(SplitBy):
        with suppress(InputError):  # some clip's subject or day is unknown
            training, test = split_held_out(clips, by=split_by)
            if test and not any(_flag_near_clips(training, test)):
                return f"give --split-by {split_by}"
    return "add recordings from another day or another person"
