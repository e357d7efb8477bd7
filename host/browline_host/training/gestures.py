"""Decides which labels with brief spans are trained as gestures, and which as classes."""

import logging
from collections import Counter

from browline.datasets.dataset import Dataset, convert_gestures_to_classes
from browline_export.fitting.gestures import MIN_SPAN_COUNT
from browline_host.training.settings import TrainSettings

log = logging.getLogger(__name__)


def select_trainable_gestures(dataset: Dataset, settings: TrainSettings) -> Dataset:
    """Return `dataset` with only the gestures that can be fitted. The spans of the others become clips."""
    if not dataset.gesture_labels:
        return dataset
    is_supported = settings.arch == "fusion" and {"acc", "gyro"} <= set(dataset.get_modalities(settings.modalities))
    span_counts = Counter(
        span.label for stream in dataset.training_streams if "imu" in stream.clip.sensors for span in stream.spans
    )
    labels = [label for label in dataset.gesture_labels if not is_supported or span_counts[label] < MIN_SPAN_COUNT]
    if labels:
        log.warning(
            "Trained as activities, although their spans are brief: %s. A gesture requires the default architecture, "
            "acc and gyro, and %d spans in the training logs.",
            ", ".join(labels),
            MIN_SPAN_COUNT,
        )
    return convert_gestures_to_classes(dataset, labels)
