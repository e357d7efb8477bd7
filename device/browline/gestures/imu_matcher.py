"""Matches IMU templates against a stream of steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from browline.gestures.imu_template import MAX_TIME_SCALE, ImuTemplate, score_features
from browline.gestures.imu_windows import CHANNEL_WEIGHTS, POINT_COUNT, build_resampler
from browline.gestures.matcher import Match
from browline.samples import Float32Array

WINDOW_LENGTHS = np.unique(np.round(8 * 1.13 ** np.arange(28)).astype(np.int64))
CONFIRMATION_STEPS = 2  # a peak is reported once this many later steps have scored lower
MAX_OVERLAP = 0.4  # the fraction of a window that may precede the end of the last detection
# A window below either limit cannot reach MIN_IMU_THRESHOLD, so it scores 0.
MIN_AMPLITUDE_RATIO = 0.33
MIN_CANDIDATE_COSINE = 0.62


@dataclass(frozen=True)
class ImuGesture:
    label: str
    template: ImuTemplate
    threshold: float


class _Peak(NamedTuple):
    score: float
    gesture_index: int
    stop: int


class WindowScorer:
    """Score every template, at every time scale that it allows, in a few matrix products."""

    def __init__(self, templates: Sequence[ImuTemplate], whitening: Float32Array) -> None:
        ratios = WINDOW_LENGTHS / np.array([template.length for template in templates])[:, None]
        is_allowed = np.abs(np.log(ratios)) <= np.log(MAX_TIME_SCALE)
        self.lengths = WINDOW_LENGTHS[is_allowed.any(axis=0)]
        self.history_steps = int(self.lengths[-1]) - 1
        self._bases = np.array([template.basis for template in templates])
        self._amplitudes = np.array([template.amplitude for template in templates], np.float32)
        self._means = self._bases[:, 0].reshape(-1, POINT_COUNT, 6).transpose(0, 2, 1).reshape(len(templates), -1)
        min_norms = np.where(is_allowed, MIN_AMPLITUDE_RATIO * self._amplitudes[:, None], np.inf)
        self._min_norms = min_norms[:, None, is_allowed.any(axis=0)]
        # Resampling, centring and whitening are all linear, so one matrix does them for every length.
        resamplers = np.array([np.pad(build_resampler(n), ((0, 0), (self.lengths[-1] - n, 0))) for n in self.lengths])
        projection = whitening @ (resamplers - resamplers.mean(axis=1, keepdims=True))
        self._projection = np.ascontiguousarray(projection.reshape(-1, self.history_steps + 1).T)

    def score_steps(self, steps: Float32Array) -> Float32Array:
        """Return [templates, n, lengths] for the windows that end at each of the n steps after `history_steps`."""
        count = len(steps) - self.history_steps
        indices = np.arange(count)[:, None] + np.arange(self.history_steps + 1)
        windows = (steps * CHANNEL_WEIGHTS).T.take(indices, axis=1)
        by_channel = (windows.reshape(6 * count, -1) @ self._projection).reshape(6, -1, POINT_COUNT)
        features = by_channel.transpose(1, 0, 2).reshape(count, len(self.lengths), -1)
        # First stage: most windows are too small, or too far from every mean, for any deformation to match them.
        norms = np.sqrt(np.einsum("nld,nld->nl", features, features))
        projections = (self._means @ features.reshape(norms.size, -1).T).reshape(-1, *norms.shape)
        is_candidate = (projections > MIN_CANDIDATE_COSINE * norms) & (norms > self._min_norms)
        scores = np.zeros(is_candidate.shape, np.float32)
        if is_candidate.any():
            selected = is_candidate.any(axis=0)
            candidates = features[selected].reshape(-1, 6, POINT_COUNT).transpose(0, 2, 1)
            scores[:, selected] = score_features(candidates, self._bases, self._amplitudes)
            scores *= is_candidate
        return scores


class ImuMatcher:
    def __init__(self, gestures: Sequence[ImuGesture], whitening: Float32Array) -> None:
        self._labels = [gesture.label for gesture in gestures]
        self._thresholds = np.array([gesture.threshold for gesture in gestures], np.float32)[:, None, None]
        self._scorer = WindowScorer([gesture.template for gesture in gestures], whitening)
        self._history: Float32Array | None = None
        self._step_count = 0
        self._pending: _Peak | None = None
        self._last_stop = -np.inf

    def push(self, steps: Float32Array) -> list[Match]:
        """`steps` is one hop, or part of one, with no gap since the last call."""
        if self._history is None:
            self._history = np.repeat(steps[:1], self._scorer.history_steps, axis=0)
        extended = np.concatenate([self._history, steps])
        self._history = extended[len(steps) :]
        first_stop = self._step_count + 1
        self._step_count += len(steps)

        scores = self._scorer.score_steps(extended)
        is_match = scores >= self._thresholds
        if is_match.any():
            stops = np.arange(first_stop, self._step_count + 1)
            is_match &= stops[:, None] - (1 - MAX_OVERLAP) * self._scorer.lengths >= self._last_stop
            gesture_index, row, column = np.unravel_index((scores * is_match).argmax(), scores.shape)
            peak = _Peak(float(scores[gesture_index, row, column]), int(gesture_index), int(stops[row]))
            if is_match.any() and (self._pending is None or peak.score > self._pending.score):
                self._pending = peak
        if self._pending is not None and self._step_count - self._pending.stop >= CONFIRMATION_STEPS:
            return self._emit_pending()
        return []

    def flush(self) -> list[Match]:
        """Call at a gap and at the end of the stream."""
        matches = self._emit_pending()
        self._history, self._last_stop = None, -np.inf
        return matches

    def _emit_pending(self) -> list[Match]:
        peak, self._pending = self._pending, None
        if peak is None:
            return []
        self._last_stop = peak.stop
        return [Match(self._labels[peak.gesture_index], min(peak.score, 1.0))]
