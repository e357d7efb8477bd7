"""Reads a data set's IMU signals and gesture spans, for fitting gestures."""

from browline.datasets.clip import Clip
from browline.datasets.dataset import Dataset, map_valid_clips
from browline.recordings.spans import Span
from browline.samples import RATE_HZ
from browline_export.features.signals import filter_imu_samples
from browline_export.fitting.gestures import LabelledSignal


def load_labelled_signals(dataset: Dataset) -> list[LabelledSignal]:
    """Return each gapless part of the training streams and of the other training clips, if it has a gyro."""
    spans_by_clip = {stream.clip: stream.spans for stream in dataset.training_streams}
    spans_by_clip |= {clip: () for clip in dataset.training_clips if not clip.segment}
    signals = []
    for clip, samples in map_valid_clips(list(spans_by_clip), Clip.read_samples, "Reading logs for gestures"):
        if samples is None or not samples.has_gyro:
            continue
        steps, impact_steps = filter_imu_samples(samples), filter_imu_samples(samples, use_median=False)
        for rows in steps.find_valid_runs():
            offset_s = rows.start / RATE_HZ
            spans = [Span(start_s - offset_s, end_s - offset_s, label) for start_s, end_s, label in spans_by_clip[clip]]
            signals.append(LabelledSignal(steps.values[rows], impact_steps.values[rows], spans))
    return signals
