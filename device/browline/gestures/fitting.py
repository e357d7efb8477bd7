"""Fits taught gestures from their repetitions. They are fitted together, as each threshold depends on the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from browline.errors import InputError
from browline.gestures.everyday import EverydayStatistics, compute_similarities
from browline.gestures.hand_matcher import HandGesture
from browline.gestures.hand_path import describe_path, detect_hand_motion
from browline.gestures.imu_matcher import ImuGesture, WindowScorer
from browline.gestures.imu_template import ImuTemplate, compute_amplitude_penalty, fit_template, score_features
from browline.gestures.imu_windows import POINT_COUNT, centre_windows, compute_norms, resample_windows
from browline.gestures.repetitions import (
    INTENSITY_FRACTIONS,
    MIN_PEAK_INTENSITY,
    MIN_REPETITIONS,
    STEP_LIMITS,
    GestureSignal,
    Repetition,
    compute_intensity,
    select_similar_movements,
)
from browline.inference.layout import SERIES_RATES_HZ
from browline.samples import Float32Array

LEAD_FRACTION = 0.2  # a window starts this much of the movement's length before it: a gesture begins from rest
TRAIL_STEPS = 1
ALIGNMENT_SHIFTS = np.arange(-2, 3)
ALIGNMENT_STRETCHES = (0.87, 0.93, 1.0, 1.07, 1.15)
CONTEXT_STEPS = 25
MIN_IMU_THRESHOLD = 0.77
MAX_IMU_THRESHOLD = 0.95
# A line above the highest scores that everyday logs reach, against the template's similarity to the nearest cluster.
EVERYDAY_INTERCEPT = 0.58
EVERYDAY_SLOPE = 0.36
EVERYDAY_LOG_LENGTH_TOLERANCE = 0.4
EVERYDAY_WARNING_THRESHOLD = 0.86
MAX_SCORE_DROP = 0.22  # from the repetitions' own held-out score
POSITIVE_SCORE_MARGIN = 0.05  # the minimum difference between that score and a threshold
NEGATIVE_SCORE_MARGIN = 0.03  # added to the score of another gesture or the background
MIN_HAND_THRESHOLD = 0.6
MAX_HAND_SCORE_DROP = 0.3


@dataclass(frozen=True)
class GestureWarning:
    """A reason to expect missed or false detections of `label`."""

    label: str
    kind: Literal["everyday", "gesture"]
    other_label: str | None = None

    @property
    def message(self) -> str:
        if self.kind == "everyday":
            return (
                f"{self.label!r} is too similar to everyday movement, so it may be missed or detected by mistake. "
                "Make it larger or quicker, or double it."
            )
        return (
            f"{self.label!r} is too similar to {self.other_label!r}, or to a part of it. Change or forget one of them."
        )


def validate_repetitions(
    repetitions: Sequence[Repetition], signal: GestureSignal, min_count: int = MIN_REPETITIONS
) -> list[Repetition]:
    """Trim each span of a label file to its movement, and drop outliers. Raise InputError if few remain."""
    min_steps, max_steps = STEP_LIMITS[signal]
    trimmed = [_trim_repetition(repetition, signal) for repetition in repetitions]
    valid = [repetition for repetition in trimmed if min_steps <= repetition.stop - repetition.start <= max_steps]
    if len(valid) < min_count:
        rate_hz = SERIES_RATES_HZ[signal]
        raise InputError(
            f"{len(valid)} of {len(repetitions)} spans contain a clear movement of {min_steps / rate_hz:.1f} to "
            f"{max_steps / rate_hz:.1f} s; the minimum is {min_count}. Label each repetition separately."
        )
    members = select_similar_movements(valid, signal, [1.0] * len(valid))
    if len(members) < min_count or 2 * len(members) <= len(valid):
        raise InputError(
            f"the repetitions do not resemble each other: {len(members)} of {len(valid)} spans match. "
            "Label repetitions of one gesture only."
        )
    return [valid[index] for index in members]


def fit_imu_gestures(
    repetitions_by_label: Mapping[str, Sequence[Repetition]],
    everyday: EverydayStatistics,
    trained: Sequence[ImuGesture] = (),
) -> tuple[list[ImuGesture], list[GestureWarning]]:
    """Each label needs two repetitions or more, from `find_repetitions` or `validate_repetitions`.

    The `trained` gestures are not changed, but one that detects a label's repetitions causes a warning.
    """
    gestures, warnings = [], []
    padded = {label: [_pad_repetition(item) for item in items] for label, items in repetitions_by_label.items()}
    for label, repetitions in padded.items():
        windows, lengths = _align_repetitions(repetitions, everyday.whitening)
        template = fit_template(windows, lengths, everyday.whitening)
        held_out_score = _compute_held_out_score(windows, lengths, everyday.whitening)
        everyday_threshold = EVERYDAY_INTERCEPT + EVERYDAY_SLOPE * compute_everyday_similarity(template, everyday)
        if everyday_threshold > min(EVERYDAY_WARNING_THRESHOLD, held_out_score - POSITIVE_SCORE_MARGIN):
            warnings.append(GestureWarning(label, "everyday"))
        threshold = max(MIN_IMU_THRESHOLD, everyday_threshold, held_out_score - MAX_SCORE_DROP)

        scorer = WindowScorer([template], everyday.whitening)
        for other_label in (name for name in padded if name != label):
            negative_scores = [_compute_peak_score(scorer, repetition) for repetition in padded[other_label]]
            rejection_threshold = float(np.median(negative_scores)) + NEGATIVE_SCORE_MARGIN
            if rejection_threshold > held_out_score - POSITIVE_SCORE_MARGIN:
                warnings.append(GestureWarning(label, "gesture", other_label))
            else:
                threshold = max(threshold, rejection_threshold)
        for gesture in trained:
            scorer = WindowScorer([gesture.template], everyday.whitening)
            if np.median([_compute_peak_score(scorer, item) for item in repetitions]) >= gesture.threshold:
                warnings.append(GestureWarning(label, "gesture", gesture.label))
        gestures.append(ImuGesture(label, template, min(threshold, MAX_IMU_THRESHOLD)))
    return gestures, warnings


def fit_hand_gestures(
    repetitions_by_label: Mapping[str, Sequence[Repetition]],
) -> tuple[list[HandGesture], list[GestureWarning]]:
    """There are no everyday statistics for the camera, so MIN_HAND_THRESHOLD substitutes for them."""
    gestures, held_out_scores = [], {}
    for label, repetitions in repetitions_by_label.items():
        paths = np.array([describe_path(repetition.movement) for repetition in repetitions])
        total = paths.sum(axis=0)
        others = total - paths
        held_out_scores[label] = float(np.median((paths * others).sum(axis=1) / np.linalg.norm(others, axis=1)))
        length = float(np.median([repetition.stop - repetition.start for repetition in repetitions]))
        threshold = max(MIN_HAND_THRESHOLD, held_out_scores[label] - MAX_HAND_SCORE_DROP)
        gestures.append(HandGesture(label, total / np.linalg.norm(total), length, threshold))
    warnings = [
        GestureWarning(gesture.label, "gesture", label)
        for gesture in gestures
        for label, repetitions in repetitions_by_label.items()
        if label != gesture.label
        and np.median([gesture.score_movement(item.movement) for item in repetitions])
        > held_out_scores[label] - POSITIVE_SCORE_MARGIN
    ]
    return gestures, warnings


def compute_everyday_similarity(template: ImuTemplate, everyday: EverydayStatistics) -> float:
    """Return the score of the nearest everyday cluster of a similar length."""
    cosines = compute_similarities(everyday, template.basis[:1].reshape(1, POINT_COUNT, 6), template.gravity[None])[0]
    scores = cosines - compute_amplitude_penalty(everyday.amplitudes / np.float32(template.amplitude))
    is_similar_length = np.abs(np.log(everyday.lengths / template.length)) <= EVERYDAY_LOG_LENGTH_TOLERANCE
    return float(scores.max(where=is_similar_length, initial=0))


def _trim_repetition(repetition: Repetition, signal: GestureSignal) -> Repetition:
    if repetition.stop <= repetition.start:
        return repetition
    if signal == "motion":
        is_moving = detect_hand_motion(repetition.movement)
    else:
        first = max(repetition.start - CONTEXT_STEPS, 0)
        intensity = compute_intensity(repetition.steps[first : repetition.stop + CONTEXT_STEPS])
        intensity = intensity[repetition.start - first : repetition.stop - first]
        is_moving = (intensity > INTENSITY_FRACTIONS[0] * intensity.max()) & (intensity.max() >= MIN_PEAK_INTENSITY)
    indices = repetition.start + np.flatnonzero(is_moving)
    start, stop = (int(indices[0]), int(indices[-1]) + 1) if len(indices) else (repetition.start, repetition.start)
    return Repetition(repetition.steps, start, stop)


def _pad_repetition(repetition: Repetition) -> Repetition:
    """Pad or crop the context of `repetition` to a fixed length."""
    length = repetition.stop - repetition.start
    indices = np.arange(-2 * CONTEXT_STEPS, length + CONTEXT_STEPS // 2).clip(-CONTEXT_STEPS, None) + repetition.start
    return Repetition(
        repetition.steps.take(indices, axis=0, mode="clip"), 2 * CONTEXT_STEPS, 2 * CONTEXT_STEPS + length
    )


def _align_repetitions(repetitions: Sequence[Repetition], whitening: Float32Array) -> tuple[Float32Array, list[int]]:
    """Return each repetition's window at the shift and stretch that best match the mean, and its length."""
    lengths = [round((1 + LEAD_FRACTION) * (item.stop - item.start)) + TRAIL_STEPS for item in repetitions]
    candidates = np.array(
        [
            np.concatenate(
                [
                    resample_windows(item.steps, round(stretch * length), item.stop + TRAIL_STEPS + ALIGNMENT_SHIFTS)
                    for stretch in ALIGNMENT_STRETCHES
                ]
            )
            for item, length in zip(repetitions, lengths, strict=True)
        ]
    )
    features = whitening @ centre_windows(candidates)
    features /= compute_norms(features)[..., None, None]
    rows = np.arange(len(repetitions))
    best_indices = np.full(len(repetitions), candidates.shape[1] // 2)
    for _ in range(2):
        best_indices = np.tensordot(features, features[rows, best_indices].mean(axis=0), axes=2).argmax(axis=1)
    return candidates[rows, best_indices], lengths


def _compute_held_out_score(windows: Float32Array, lengths: Sequence[int], whitening: Float32Array) -> float:
    """Return the median leave-one-out score, over at most ten repetitions."""
    scores = []
    for index in range(0, len(windows), -(-len(windows) // 10)):
        template = fit_template(np.delete(windows, index, axis=0), lengths, whitening)
        features = whitening @ centre_windows(windows[index : index + 1])
        scores.append(score_features(features, template.basis[None], np.array([template.amplitude], np.float32)))
    return float(np.median(scores))


def _compute_peak_score(scorer: WindowScorer, repetition: Repetition) -> float:
    indices = np.arange(repetition.start - scorer.history_steps, repetition.stop + TRAIL_STEPS + 2)
    return float(scorer.score_steps(repetition.steps.take(indices, axis=0, mode="clip")).max())
