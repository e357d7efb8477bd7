"""Fits a model's gestures from IMU logs with many labelled spans. The result holds statistics, and no samples."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from browline.errors import InputError
from browline.gestures import impacts
from browline.gestures.everyday import load_everyday_statistics
from browline.gestures.fitting import MAX_IMU_THRESHOLD, NEGATIVE_SCORE_MARGIN, fit_imu_gestures, validate_repetitions
from browline.gestures.gesture_set import GestureSet
from browline.gestures.imu_matcher import ImuGesture, WindowScorer
from browline.gestures.repetitions import Repetition
from browline.recordings.spans import Span
from browline.samples import RATE_HZ, Float32Array

log = logging.getLogger(__name__)

MIN_SPAN_COUNT = 10  # with fewer, a template's basis would reproduce individual repetitions
MIN_SIMILAR_FRACTION = 0.8  # of a class's spans, for the class to get a template
MAX_TEMPLATE_SPANS = 200
FALSE_DETECTIONS_PER_HOUR = 0.2  # for each template, on the background
SPAN_MARGIN_STEPS = RATE_HZ  # steps this close to a gesture are not background
CHUNK_STEPS = 4 * RATE_HZ


class LabelledSignal(NamedTuple):
    steps: Float32Array
    """The filtered IMU signal, with no gap."""
    impact_steps: Float32Array
    """The same steps without the median filter."""
    spans: Sequence[Span]
    """In seconds from the first step. They may lie outside the signal."""

    def select_repetitions(self, labels: Sequence[str]) -> list[Repetition]:
        bounds_s = np.array([(span.start_s, span.end_s) for span in self.spans if span.label in labels])
        bounds = np.round(bounds_s * RATE_HZ).clip(0, len(self.steps)).astype(int).tolist()
        return [Repetition(self.steps, start, stop) for start, stop in bounds if start < stop]


def fit_gestures(signals: Sequence[LabelledSignal], labels: Sequence[str]) -> GestureSet:
    """Fit a template for each of `labels` whose spans share a shape, and one impact model for the others.

    Everything outside the spans of `labels` is background.
    """
    repetitions_by_label = {}
    for label in labels:
        spans = [repetition for signal in signals for repetition in signal.select_repetitions([label])]
        if len(spans) < MIN_SPAN_COUNT:
            raise InputError(
                f"the gesture {label!r} has {len(spans)} labelled spans with IMU samples in the training logs, and "
                f"`train` requires {MIN_SPAN_COUNT}. Label more, or use `browline teach --gesture`."
            )
        spans = spans[:: -(-len(spans) // MAX_TEMPLATE_SPANS)]
        with suppress(InputError):  # too few spans resemble each other
            if len(similar := validate_repetitions(spans, "imu")) >= MIN_SIMILAR_FRACTION * len(spans):
                repetitions_by_label[label] = similar
    gestures, warnings = fit_imu_gestures(repetitions_by_label, load_everyday_statistics())
    for warning in warnings:
        log.warning("%s", warning.message)
    impact_labels = [label for label in labels if label not in repetitions_by_label]
    return GestureSet(
        tuple(_raise_threshold_above_background(gesture, signals, labels) for gesture in gestures),
        impact_model=_fit_impact_model(signals, impact_labels) if impact_labels else None,
    )


def _raise_threshold_above_background(
    gesture: ImuGesture, signals: Sequence[LabelledSignal], labels: Sequence[str]
) -> ImuGesture:
    scorer = WindowScorer([gesture.template], load_everyday_statistics().whitening)
    peaks = [0.0]
    for signal in signals:
        is_background = np.ones(len(signal.steps), bool)
        for span in signal.select_repetitions(labels):
            is_background[max(span.start - SPAN_MARGIN_STEPS, 0) : span.stop + SPAN_MARGIN_STEPS] = False
        for start in range(scorer.history_steps, len(signal.steps), CHUNK_STEPS):
            if (mask := is_background[start : start + CHUNK_STEPS]).any():
                scores = scorer.score_steps(signal.steps[start - scorer.history_steps : start + CHUNK_STEPS])
                peaks.append(float(scores[0, mask].max()))
    # The highest peak is always allowed, as it may be a repetition that was not labelled.
    allowed_count = 1 + int(FALSE_DETECTIONS_PER_HOUR * len(peaks) * CHUNK_STEPS / RATE_HZ / 3600)
    background_score = sorted(peaks, reverse=True)[min(allowed_count, len(peaks) - 1)]
    return replace(
        gesture, threshold=min(max(gesture.threshold, background_score + NEGATIVE_SCORE_MARGIN), MAX_IMU_THRESHOLD)
    )


def _fit_impact_model(signals: Sequence[LabelledSignal], labels: Sequence[str]) -> impacts.ImpactModel:
    signals = [signal._replace(steps=signal.impact_steps) for signal in signals]
    peaks = [
        impacts.compute_strength(span.movement).max()
        for signal in signals
        for span in signal.select_repetitions(labels)
    ]
    min_strength = float(np.quantile(peaks, 0.05)) / 2
    features, targets = [], []
    for signal in signals:
        padded = np.pad(signal.steps, ((impacts.STEPS_BEFORE, impacts.STEPS_AFTER), (0, 0)), mode="edge")
        candidates = impacts.find_candidates(padded, min_strength) - impacts.STEPS_BEFORE
        strengths = impacts.compute_strength(signal.steps[candidates])
        signal_targets = np.full(len(candidates), len(labels))  # the background
        for target, label in enumerate(labels):
            for span in signal.select_repetitions([label]):
                if len(span_indices := np.flatnonzero((candidates >= span.start) & (candidates < span.stop))):
                    signal_targets[span_indices[strengths[span_indices].argmax()]] = target
        features += [impacts.describe_candidate(padded, index + impacts.STEPS_BEFORE) for index in candidates]
        targets += signal_targets.tolist()
    for target, label in enumerate(labels):
        if (peak_count := targets.count(target)) < MIN_SPAN_COUNT // 2:
            raise InputError(
                f"the spans of {label!r} do not resemble each other, and only {peak_count} contain a peak of movement. "
                "Check that the labels are aligned with the log."
            )
    if len(labels) not in targets:
        log.warning(
            "No movement in the background is half as strong as %s, so any that is will be reported as a gesture. "
            "Add logs of the strong movements that it must ignore.",
            " or ".join(labels),
        )
    return impacts.fit_impact_model(np.array(features), np.array(targets), labels, min_strength)
