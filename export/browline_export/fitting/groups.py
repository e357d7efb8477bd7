"""Assigns a class to each training window whose label is a group."""

import numpy as np
from numpy.typing import NDArray

from browline.classifier.discriminant import EmbeddingDiscriminant
from browline.classifier.statistics import BaseClassStatistics
from browline.classifier.taxonomy import Taxonomy
from browline.inference.batches import select_windows
from browline.inference.networks import EmbeddingsByName

SHRINKAGE = 0.3


def resolve_group_labels(
    embeddings: EmbeddingsByName, labels: NDArray[np.str_], classes: tuple[str, ...], taxonomy: Taxonomy
) -> NDArray[np.str_]:
    """Replace each group in `labels` with its most probable member, by LDA on the windows that have a class label."""
    has_class = np.isin(labels, classes)
    if has_class.all():
        return labels
    statistics = BaseClassStatistics(classes).add_windows(
        select_windows(embeddings, has_class), labels[has_class].tolist()
    )
    logits = np.zeros(((~has_class).sum(), len(classes)))
    for name, embedding_statistics in statistics.by_embedding.items():
        discriminant = EmbeddingDiscriminant(embedding_statistics, SHRINKAGE)
        logits += np.nan_to_num(discriminant.compute_logits(embeddings[name][~has_class]))  # 0 if it is missing
    is_member = taxonomy.members[[taxonomy.names.index(label) for label in labels[~has_class]]]
    resolved = labels.astype(object)
    resolved[~has_class] = np.array(classes)[np.where(is_member, logits, -np.inf).argmax(1)]
    return resolved.astype(str)
