"""Encodes each step once, and caches the features of the latest window."""

import numpy as np

from browline.inference.layout import EncoderSpec
from browline.inference.networks import Networks
from browline.pipeline.steps import Steps
from browline.samples import BoolArray, Float32Array

MIN_EVIDENCE_S = 0.5


def has_evidence(encoder: EncoderSpec, valid: BoolArray) -> BoolArray:
    """Return whether each window of `valid` [..., steps] has enough valid steps to be classified."""
    min_step_count = 1 if encoder.signal == "frames" else min(MIN_EVIDENCE_S * encoder.rate_hz, encoder.step_count)
    return valid.sum(axis=-1) >= min_step_count


class StepEncoder:
    """A streaming encoder, whose features do not depend on how the signal is divided into batches."""

    def __init__(self, networks: Networks, encoder: EncoderSpec) -> None:
        self._networks = networks
        self._encoder = encoder
        self._context: Float32Array | None = None
        self._last_frame: tuple[Float32Array, Float32Array] | None = None

    def encode(self, steps: Steps) -> Steps | None:
        """Return the features of `steps`, or None if no step is valid."""
        encoded = None
        for run in steps.find_valid_runs():
            if run.start:
                self._context = None
            values = steps.values[run]
            features = self._encode_frames(values) if self._encoder.signal == "frames" else self._encode_series(values)
            if len(features) == len(steps.valid):
                return Steps(features, steps.valid)
            encoded = encoded or Steps(np.zeros((len(steps.valid), features.shape[1]), np.float32), steps.valid)
            encoded.values[run] = features
        if len(steps.valid) and not steps.valid[-1]:
            self._context = None
        return encoded

    def _encode_series(self, values: Float32Array) -> Float32Array:
        context_length = self._encoder.receptive_field - 1
        # After a gap, the context is edge padding, so that no data from before the gap is used.
        context = np.repeat(values[:1], context_length, axis=0) if self._context is None else self._context
        padded = np.concatenate([context, values])
        self._context = padded[len(padded) - context_length :]
        return self._networks.encode(self._encoder, padded)

    def _encode_frames(self, frames: Float32Array) -> Float32Array:
        if self._last_frame is not None and np.array_equal(frames, self._last_frame[0]):
            return self._last_frame[1]
        self._last_frame = frames, self._networks.encode(self._encoder, frames)
        return self._last_frame[1]


class FeatureCache:
    """The features of one encoder's latest steps, as a batch of one window."""

    def __init__(self, networks: Networks, encoder: EncoderSpec) -> None:
        self.encoder = encoder
        self.features = np.zeros((1, encoder.step_count, 0), np.float32)
        self.valid = np.zeros((1, encoder.step_count), bool)
        self.revision = 0
        """Incremented whenever the window changes."""
        self.has_evidence = False
        self._static_step_count = 0
        self._step_encoder = StepEncoder(networks, encoder)

    def add(self, steps: Steps) -> None:
        count = min(len(steps.valid), self.encoder.step_count)
        if not count or self._update_static_count(steps):
            return
        self.revision += 1
        encoded = self._step_encoder.encode(steps)
        if encoded is not None and not self.features.size:
            self.features = np.zeros((1, self.encoder.step_count, encoded.values.shape[1]), np.float32)
        features, valid = self.features[0], self.valid[0]
        features[:-count], valid[:-count] = features[count:], valid[count:]
        features[-count:] = 0 if encoded is None else encoded.values[-count:]
        valid[-count:] = steps.valid[-count:]
        self.has_evidence = bool(has_evidence(self.encoder, valid))

    def clear(self) -> None:
        """Mark the whole window as missing."""
        if self.valid.any():
            self.add(Steps.make_missing(self.encoder.step_count, ()))

    def _update_static_count(self, steps: Steps) -> bool:
        """Count consecutive all-zero motion steps, and return whether `steps` would leave the window unchanged."""
        is_static = self.encoder.signal == "motion" and not steps.values.any() and bool(steps.valid.all())
        previous_count, self._static_step_count = (
            self._static_step_count,
            self._static_step_count + len(steps.valid) if is_static else 0,
        )
        return is_static and previous_count >= self.encoder.step_count + self.encoder.receptive_field
