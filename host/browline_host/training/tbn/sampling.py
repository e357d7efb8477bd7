"""Samples the network's input from a clip: a frame and an IMU position for each binding window."""

from collections.abc import Callable
from math import ceil
from typing import Any, cast

import numpy as np
from numpy.random import Generator

from browline.datasets.clip import Clip
from browline.errors import InputError
from browline.inference.layout import EncoderSpec
from browline.inference.networks import Arrays
from browline.pipeline.camera_signals import resize_to_square
from browline.samples import PERIOD_NS, RATE_HZ, Float64Array, Frame, Image, Int64Array, get_start_ns
from browline_export.features.augmentation import augment_frames
from browline_export.features.cache import load_or_compute
from browline_export.features.signals import load_clip_signals
from browline_host.training.frames import read_frame_times, read_frames
from browline_models.tbn.network import WINDOW_COUNT, TbnConfig

CACHED_FRAMES_PER_WINDOW = 3  # odd, so that the centre frame used in evaluation is included
_IMU = EncoderSpec("imu_samples", "imu", RATE_HZ, RATE_HZ, has_graph=False)


class Sampler:
    """Measures time in IMU steps, over the interval of the clip that all its sensors cover."""

    def __init__(self, config: TbnConfig) -> None:
        self._config = config
        self._step_count = ceil(config.window_s * RATE_HZ)

    def prepare(self, clip: Clip) -> Arrays:
        """Load the inputs of `sample` other than pixels. Raise `InputError` if `clip` is invalid."""
        arrays: Arrays = {}
        if self._config.has_imu:
            if (imu := load_clip_signals(clip, [_IMU]).get(_IMU.source)) is None:
                raise InputError(f"{clip.files[0]}: this clip has no IMU samples. Add them, or remove the clip.")
            arrays["imu"], arrays["imu_mask"] = imu
        if "rgb" in self._config.modalities:
            steps = read_frame_times(clip) / PERIOD_NS
            if self._config.has_imu:
                steps += int(load_or_compute(clip, "video lag", lambda: _measure_video_lag(clip))["ns"]) / PERIOD_NS
                first_step = max(round(steps[0]), 0)
                common_steps = slice(first_step, max(round(steps[-1]) + 1, 0))
                # Under 1 s of overlap means a few still images, whose times do not locate the IMU samples.
                if arrays["imu_mask"][common_steps].sum() >= RATE_HZ:
                    arrays = {name: values[common_steps] for name, values in arrays.items()}
                    steps -= first_step
            arrays["frame_steps"] = steps.astype(np.float32)
        return arrays

    def add_frozen_features(
        self, clip: Clip, arrays: Arrays, run_frozen_blocks: Callable[[Image], Any], fingerprint: str
    ) -> Arrays:
        """Add the frozen blocks' features for a few frames per window. Training then samples only those frames."""
        length = _count_steps(arrays)
        frame_count = CACHED_FRAMES_PER_WINDOW * max(round(WINDOW_COUNT * length / self._step_count), WINDOW_COUNT)
        frame_indices = np.unique(
            _find_nearest_frames(arrays["frame_steps"], (np.arange(frame_count) + 0.5) / frame_count * length)
        )
        cache_key = (fingerprint, self._config.size, frame_indices.tolist())
        cached = load_or_compute(
            clip, cache_key, lambda: {"seen": run_frozen_blocks(self._read_frames(clip, frame_indices))}
        )
        return arrays | {"frozen_features": cached["seen"], "frame_steps": arrays["frame_steps"][frame_indices]}

    def sample(self, clip: Clip, arrays: Arrays, rng: Generator | None) -> Arrays:
        """Position each binding window in its eighth of the clip: at random with `rng`, otherwise at the centre.

        A clip longer than the model's window is cropped in the same way.
        """
        length = min(_count_steps(arrays), self._step_count)
        margin = _count_steps(arrays) - length
        start = margin // 2 if rng is None else int(rng.integers(margin + 1))
        positions = (np.arange(WINDOW_COUNT) + (0.5 if rng is None else rng.random(WINDOW_COUNT))) / WINDOW_COUNT
        example: Arrays = {"positions": positions.astype(np.float32)}
        steps = np.arange(length)
        if "imu" in arrays:
            example["imu"], example["imu_mask"] = (
                np.zeros((self._step_count, 6), np.float32),
                np.zeros(self._step_count, np.float32),
            )
            for name in ("imu", "imu_mask"):
                example[name][:length] = arrays[name][start : start + length]
            if example["imu_mask"].any():
                steps = example["imu_mask"].nonzero()[0]
        if "frame_steps" in arrays:
            frame_indices = _find_nearest_frames(
                arrays["frame_steps"], start + steps[(positions * len(steps)).astype(int)] + 0.5
            )
            if "frozen_features" in arrays:
                example["frozen_features"] = arrays["frozen_features"][frame_indices]
            else:
                frames = self._read_frames(clip, frame_indices)
                example["frames"] = frames if rng is None else augment_frames(frames, int(rng.integers(4)), rng)
        return example

    def _read_frames(self, clip: Clip, indices: Int64Array) -> Image:
        return np.stack([resize_to_square(frame, self._config.size) for frame in read_frames(clip, indices.tolist())])


def _count_steps(arrays: Arrays) -> int:
    return len(arrays["imu"]) if "imu" in arrays else round(float(arrays["frame_steps"][-1])) + 1


def _find_nearest_frames(frame_steps: Float64Array, positions: Float64Array) -> Int64Array:
    """Return the index of the nearest frame for each of `positions`. Step k spans k to k + 1."""
    return cast(Int64Array, ((frame_steps[1:] + frame_steps[:-1]) / 2).searchsorted(positions - 0.5))


def _measure_video_lag(clip: Clip) -> Arrays:
    """Measure the delay from the first IMU sample to the first frame, in nanoseconds."""
    first_ns: dict[bool, int] = {}
    for reading in clip.iter_readings():
        first_ns.setdefault(isinstance(reading, Frame), get_start_ns(reading))
        if len(first_ns) == 2:
            break
    return {"ns": np.array(first_ns[True] - first_ns[False])}
