"""Selects the probability that a class or a group must reach to be reported."""

import numpy as np

from browline.classifier.taxonomy import NO_NAME, Taxonomy
from browline.samples import Float64Array, Int64Array

THRESHOLDS = np.round(np.arange(0.6, 0.901, 0.01), 2).tolist()
MAX_WRONG_FRACTION = 0.1  # of the held-out windows that get a name
MIN_SUBJECT_COUNT = 3
CONSERVATIVE_THRESHOLD = 0.8


def select_threshold(
    taxonomy: Taxonomy, probabilities: Float64Array, label_indices: Int64Array, held_out_subject_count: int
) -> float:
    """Return the lowest of THRESHOLDS that meets MAX_WRONG_FRACTION on held-out windows, or else the highest.

    `label_indices` refer to `taxonomy.names`. With fewer than MIN_SUBJECT_COUNT held-out subjects the windows
    understate the errors on unseen subjects, so the result is at least CONSERVATIVE_THRESHOLD.
    """
    minimum = CONSERVATIVE_THRESHOLD if held_out_subject_count < MIN_SUBJECT_COUNT else 0

    def is_acceptable(threshold: float) -> bool:
        outputs = taxonomy.select_names(probabilities, threshold)
        is_correct = taxonomy.is_compatible[outputs, label_indices][outputs != NO_NAME]
        return threshold >= minimum and bool((~is_correct).sum() <= MAX_WRONG_FRACTION * len(is_correct))

    return float(next(filter(is_acceptable, THRESHOLDS), THRESHOLDS[-1]))
