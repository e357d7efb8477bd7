"""Computes the steps of an entire clip with the device's own aligner."""

from collections.abc import Sequence

import numpy as np

from browline.datasets.clip import Clip
from browline.inference.layout import EncoderSpec
from browline.inference.networks import Arrays
from browline.pipeline.align import Aligner, iter_ticks
from browline.pipeline.imu_signal import ImuSignal
from browline.pipeline.options import PROCESS_ALL_FRAMES
from browline.pipeline.steps import Steps
from browline.recordings.video import decode_image, encode_jpeg
from browline.samples import PERIOD_NS, ImuBatch
from browline_export.features.cache import load_or_compute

JPEG_QUALITY = 95
FILTER_CHUNK_STEPS = 100  # the size of the filter's matrix is quadratic in this


def load_clip_signals(clip: Clip, encoders: Sequence[EncoderSpec]) -> dict[str, Steps]:
    """Return the steps by source, from the clip's first reading. A source without a valid step is omitted."""
    sources = {encoder.source: encoder for encoder in encoders if encoder.sensor in clip.sensors}
    if not sources:
        return {}
    arrays = load_or_compute(clip, sorted(sources), lambda: _compute_signal_arrays(clip, list(sources.values())))
    signals = {}
    for source, encoder in sources.items():
        values, valid = arrays[source], arrays[f"{source}_valid"]
        if encoder.signal == "frames":
            jpeg_images = np.split(values, arrays[f"{source}_ends"][:-1])
            values = np.stack([decode_image(jpeg_image.tobytes()) for jpeg_image in jpeg_images])
        if valid.any():
            signals[source] = Steps(values, valid)
    return signals


def filter_imu_samples(samples: ImuBatch, *, use_median: bool = True) -> Steps:
    """Return the IMU steps from time 0 to the last of `samples`."""
    signal, step_indices = ImuSignal(use_median=use_median), range(int(samples.t_ns[-1]) // PERIOD_NS + 1)
    signal.push(samples)
    starts = step_indices[::FILTER_CHUNK_STEPS]
    return Steps.concatenate([signal.get_steps(step_indices[start : start + FILTER_CHUNK_STEPS]) for start in starts])


def _compute_signal_arrays(clip: Clip, encoders: Sequence[EncoderSpec]) -> Arrays:
    sensors = {encoder.sensor for encoder in encoders}
    ticks = list(iter_ticks(Aligner(encoders, sensors, options=PROCESS_ALL_FRAMES), clip.iter_readings(sensors)))
    arrays: Arrays = {}
    for encoder in encoders:
        values, arrays[f"{encoder.source}_valid"] = Steps.concatenate([tick.steps[encoder.source] for tick in ticks])
        if encoder.signal == "frames":
            jpeg_images = [encode_jpeg(frame, JPEG_QUALITY) for frame in values]
            arrays[f"{encoder.source}_ends"] = np.cumsum([len(jpeg_image) for jpeg_image in jpeg_images])
            values = np.frombuffer(b"".join(jpeg_images), np.uint8)
        arrays[encoder.source] = values
    return arrays
