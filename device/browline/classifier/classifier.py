"""Classifies windows among the built-in classes and the user classes. docs/algorithms.md has the formulas."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from browline.classifier.discriminant import Discriminant
from browline.classifier.personalisation import PersonalisationLayer
from browline.classifier.taxonomy import NO_NAME, Taxonomy
from browline.classifier.user_classes import UserClass
from browline.inference.batches import count_windows, group_by_available_embeddings
from browline.inference.networks import EmbeddingsByName
from browline.samples import Float64Array


class Prediction(NamedTuple):
    probabilities: Float64Array
    """[classes], in the order of `Classifier.labels`."""
    novelty: float
    """The novelty score minus its threshold: positive for an out-of-distribution window."""

    @property
    def is_in_distribution(self) -> bool:
        return self.novelty <= 0


class Classifier:
    def __init__(
        self,
        discriminant: Discriminant,
        user_classes: Sequence[UserClass] = (),
        scene_radii: Mapping[str, float | None] | None = None,
    ) -> None:
        """`scene_radii` has the model's scene radius for each embedding that is computed from frames alone."""
        self._scene_radii = scene_radii
        self.discriminant = discriminant
        self.user_classes = user_classes = tuple(user_class for user_class in user_classes if user_class.moments)
        self.labels = tuple(
            dict.fromkeys([*discriminant.statistics.labels, *(user_class.label for user_class in user_classes)])
        )
        self.embedding_names = frozenset(discriminant.by_embedding).union(
            *(user_class.moments for user_class in user_classes)
        )
        """The embeddings for which at least one class has statistics."""
        self.taxonomy = Taxonomy(self.labels, discriminant.hyperparameters.groups)
        self.threshold = discriminant.hyperparameters.threshold
        self.detects_not_worn = discriminant.hyperparameters.detects_not_worn and not any(
            user_class.is_lying_still for user_class in user_classes
        )
        self.uninformed_prediction = Prediction(np.ones(len(self.labels)) / len(self.labels), 1.0)
        """The prediction for a window without any embedding that a class uses."""
        self._personalisation = (
            PersonalisationLayer(discriminant, user_classes, self.labels, scene_radii) if user_classes else None
        )

    def with_user_classes(self, user_classes: Sequence[UserClass]) -> Self:
        """Return a classifier for the same model that has `user_classes` instead of the present ones."""
        return type(self)(self.discriminant, user_classes, self._scene_radii)

    def predict(self, window: EmbeddingsByName) -> Prediction:
        if self.embedding_names.isdisjoint(window):
            return self.uninformed_prediction
        return self._predict_group({name: values[None] for name, values in window.items()})[0]

    def select_name(self, prediction: Prediction) -> tuple[str | None, float]:
        """Return the most specific name that reaches the threshold and its probability, or None and the highest."""
        probabilities = prediction.probabilities
        if prediction.is_in_distribution:
            best_index = int(probabilities.argmax())
            if probabilities[best_index] >= self.threshold and self.labels[best_index] not in self.taxonomy.groups:
                return self.labels[best_index], float(
                    probabilities[best_index]
                )  # the common case, at a fraction of the cost
            index = int(self.taxonomy.select_names(probabilities, self.threshold))
            if index != NO_NAME:
                return self.taxonomy.names[index], min(float(self.taxonomy.sum_probabilities(probabilities)[index]), 1)
        return None, float(probabilities.max(initial=0))

    def predict_batch(self, batch: EmbeddingsByName) -> list[Prediction]:
        """Return the predictions in row order, omitting the rows that have no embedding."""
        predictions: dict[int, Prediction] = {}
        for rows, names in group_by_available_embeddings(batch):
            group = {name: batch[name][rows] for name in names}
            predictions.update(zip(rows.tolist(), self._predict_group(group), strict=True))
        return [predictions[row] for row in sorted(predictions)]

    def _predict_group(self, batch: EmbeddingsByName) -> list[Prediction]:
        """Classify a `batch` in which every window has every embedding."""
        weight_set = self.discriminant.select_weight_set(frozenset(batch))
        base_probabilities, novelty = None, np.full(count_windows(batch), np.inf)
        if weight_set.weights:
            scores = self.discriminant.score_windows(batch, weight_set.weights)
            base_probabilities, threshold = np.exp(scores.log_probabilities), weight_set.novelty_threshold
            novelty = np.full(len(novelty), -1.0) if threshold is None else scores.novelty - threshold
        if self._personalisation is None:
            if base_probabilities is None:
                return [self.uninformed_prediction] * len(novelty)
            return list(map(Prediction, base_probabilities, novelty.tolist()))
        probabilities, user_novelty = self._personalisation.adjust_probabilities(batch, base_probabilities)
        novelty = np.minimum(novelty, user_novelty)
        return list(map(Prediction, probabilities, novelty.tolist()))


def predict_clip_class(probabilities: Float64Array) -> int:
    """Return the index of the class with the highest mean of `probabilities` [windows, classes]."""
    return int(probabilities.mean(0).argmax())
