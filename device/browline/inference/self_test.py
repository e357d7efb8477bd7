"""Runs every graph on a fixed input, to check that the board computes the same outputs as the exporting host."""

import numpy as np

from browline.inference.layout import MOTION_CHANNELS, EncoderSpec
from browline.inference.networks import EmbeddingsByName, Networks
from browline.samples import GRAVITY_M_S2, Float32Array, Image

TOLERANCE = 0.05  # relative to an embedding's norm, because int8 kernels round differently on each processor


def make_test_input(encoder: EncoderSpec) -> Float32Array | Image:
    """Return one window of synthetic steps, so that the model file contains no recorded data."""
    if encoder.signal == "frames":
        y, x, colour = np.ogrid[: encoder.size, : encoder.size, :3]
        image = 128 + 70 * np.sin(x * (colour + 1) / 17) * np.cos(y / 11) + 50 * np.sin(x * y / 400 + colour)
        return np.asarray(image[None], np.uint8)
    step, channel = np.ogrid[
        : encoder.receptive_field - 1 + encoder.step_count, : 6 if encoder.signal == "imu" else len(MOTION_CHANNELS)
    ]
    waves = np.sin(step * (0.21 + 0.13 * channel)) / (1 + channel / 3) + 0.3 * np.sin(step**2 * 0.01 + channel)
    return np.asarray(waves + GRAVITY_M_S2 * (channel == 2) * (encoder.signal == "imu"), np.float32)


def encode_test_inputs(networks: Networks) -> dict[str, Float32Array]:
    """Return the features [1, steps, width] of each encoder's test input."""
    features = {}
    for encoder in networks.layout.encoders:
        encoded = networks.encode(encoder, make_test_input(encoder))
        features[encoder.name] = np.broadcast_to(encoded, (1, encoder.step_count, encoded.shape[1])).copy()
    return features


def compute_test_output(networks: Networks) -> EmbeddingsByName:
    features = encode_test_inputs(networks)
    masks = {name: np.ones(values.shape[:2], bool) for name, values in features.items()}
    return {
        name: batch[0]
        for window in networks.layout.windows
        for name, batch in networks.fuse(window, features, masks).items()
    }


def compute_relative_error(actual: EmbeddingsByName, expected: EmbeddingsByName) -> float:
    """Return the largest relative L2 error of any embedding, or infinity if one contains NaN."""
    errors = [
        np.linalg.norm(actual[name] - embedding) / (np.linalg.norm(embedding) + 1e-6)
        for name, embedding in expected.items()
    ]
    return float(np.nan_to_num(errors, nan=np.inf).max())
