"""Classifies the built-in classes: linear discriminant analysis (LDA) per embedding, and a weighted sum of logits."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, Struct, field

from browline.classifier.statistics import BaseClassStatistics, EmbeddingStatistics
from browline.inference.networks import EmbeddingsByName
from browline.samples import Float32Array, Float64Array

# The variance floor, as fractions of the mean within-class variance and of the mean square of the centred class means.
WITHIN_CLASS_FLOOR, BETWEEN_CLASS_FLOOR = 0.002, 1e-4


class SensorSetWeights(Struct, frozen=True, forbid_unknown_fields=True):
    """The scoring parameters for one set of sensors."""

    weights: dict[str, Annotated[float, Meta(ge=0, le=1e6)]] = field(name="weights")
    """The weight of each embedding that those sensors provide. Their scale also calibrates the probabilities."""
    novelty_threshold: float | None = field(name="unknown_above", default=None)
    """An upper quantile of the novelty of held-out windows of the built-in classes."""


class Hyperparameters(Struct, frozen=True, forbid_unknown_fields=True):
    shrinkage: dict[str, Annotated[float, Meta(gt=0, le=1)]] = field(name="shrinkage")
    """For each embedding, the fraction by which its correlation matrix is shrunk towards the identity."""
    weight_sets: tuple[SensorSetWeights, ...] = field(name="views")
    groups: dict[str, tuple[str, ...]] = field(name="groups", default_factory=dict)
    """The members of each group: classes, or other groups."""
    threshold: Annotated[float, Meta(ge=0, le=1)] = field(name="threshold", default=0.0)
    """The probability that a decision's name needs. At 0, it is the most probable class of the unsmoothed window."""
    detects_not_worn: bool = field(name="detects_not_worn", default=True)
    """False if most examples of a class are as still as glasses on a table."""
    scene_radius: Annotated[float, Meta(gt=0, le=1e12)] | None = field(name="scene_radius", default=None)
    """The squared distance up to which a frame embedding without built-in classes is evidence for a user class."""


def log_softmax(logits: Float64Array) -> Float64Array:
    shifted = logits - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def compute_squared_distances(a: Float32Array | Float64Array, b: Float32Array | Float64Array) -> Float64Array:
    """Return [len(a), len(b)]. The floor keeps logarithms and ratios finite."""
    return np.asarray(np.maximum(np.square(a).sum(1)[:, None] + np.square(b).sum(1) - 2 * (a @ b.T), 1e-6), np.float64)


class EmbeddingDiscriminant:
    """LDA on one embedding: logit[c] = x' P m[c] - m[c]' P m[c] / 2, with x and the class means m centred.

    P is the inverse of the pooled within-class covariance. Its off-diagonal entries are first multiplied by
    1 - `shrinkage`, and a floor is added to its diagonal.
    """

    def __init__(self, statistics: EmbeddingStatistics, shrinkage: float) -> None:
        self._statistics, self._shrinkage = statistics, shrinkage
        self.has_class = statistics.counts > 0
        self.centre = statistics.means[self.has_class].mean(0)
        self.means = (statistics.means - self.centre) * self.has_class[:, None]
        variance = statistics.scatter.diagonal() / np.float32(statistics.counts.sum())
        # The floor stops a feature that was constant in training from dominating the logits.
        floor = WITHIN_CLASS_FLOOR * variance.mean() + BETWEEN_CLASS_FLOOR * np.square(self.means).mean() + 1e-10
        self.scale = np.sqrt(variance + floor).astype(np.float32)[:, None]

    @cached_property
    def weights(self) -> Float32Array:
        return np.asarray(np.linalg.solve(self._compute_correlation(), self.means.T / self.scale) / self.scale)

    @cached_property
    def gram(self) -> Float64Array:
        """[classes, classes]: the Mahalanobis inner products of the class means."""
        return np.asarray(self.means @ self.weights, np.float64)

    def _compute_correlation(self) -> Float32Array:
        scale = self.scale * np.float32(np.sqrt(self._statistics.counts.sum() / max(1 - self._shrinkage, 1e-6)))
        correlation: Float32Array = self._statistics.scatter / (scale * scale.T)
        np.fill_diagonal(correlation, 1)
        return correlation

    @cached_property
    def _whitening_matrix(self) -> Float32Array:
        return np.asarray(np.linalg.inv(np.linalg.cholesky(self._compute_correlation())).T / self.scale)

    def whiten_rows(self, rows: Float32Array) -> Float32Array:
        """Centre `rows` and transform them so that the pooled covariance is the identity."""
        return np.asarray((rows - self.centre) @ self._whitening_matrix)

    def compute_logits(self, rows: Float32Array) -> Float64Array:
        """Return the logits [windows, classes] of `rows` [windows, width]."""
        return np.asarray(((rows - self.centre) @ self.weights).astype(np.float64) - self.gram.diagonal() / 2)


class Scores(NamedTuple):
    log_probabilities: Float64Array
    """[windows, classes]"""
    novelty: Float64Array
    """[windows]: higher for a window that is further from every class."""


class _StackedWeights(NamedTuple):
    """The weighted discriminants of several embeddings, concatenated so that scoring takes one matrix product."""

    centre: Float32Array
    weights: Float32Array
    half_squared_norms: Float64Array
    """Half of the weighted squared Mahalanobis norm of each class mean."""
    span_basis: Float64Array
    """[classes, rank]: maps projections to Euclidean coordinates in the span of the class means."""
    incomplete_names: list[str]
    """The embeddings in which at least one class has no statistics."""


class _PointSet:
    """Fixed points, stored so that a nearest-neighbour query takes one matrix product."""

    def __init__(self, points: Float32Array | Float64Array) -> None:
        self._factors, self._squared_norms = np.ascontiguousarray(-2 * points.T), np.square(points).sum(1)

    def compute_min_squared_distances(self, rows: Float32Array | Float64Array) -> Float64Array:
        distances = (rows @ self._factors + self._squared_norms).min(1) + np.square(rows).sum(1)
        return np.asarray(np.maximum(distances, 1e-6), np.float64)


class _Centroids(NamedTuple):
    """The centroids in the concatenation of several weighted embeddings."""

    in_span: _PointSet
    standardised: _PointSet
    scale: Float32Array


class Discriminant:
    def __init__(
        self,
        statistics: BaseClassStatistics,
        hyperparameters: Hyperparameters,
        centroids: EmbeddingsByName | None = None,
    ) -> None:
        """`centroids` are cluster means of the training windows: a batch with at least the weighted embeddings."""
        self._centroids_cache: dict[tuple[tuple[str, float], ...], _Centroids] = {}
        self.statistics, self.hyperparameters = statistics, hyperparameters
        self.by_embedding = {
            name: EmbeddingDiscriminant(embedding_statistics, hyperparameters.shrinkage[name])
            for name, embedding_statistics in statistics.by_embedding.items()
        }
        self.centroids: EmbeddingsByName = {
            name: np.where(np.isnan(rows), self.by_embedding[name].centre, rows)
            for name, rows in (centroids or {}).items()
        }
        self._weight_set_cache: dict[frozenset[str], SensorSetWeights] = {}
        self._stacked_weights_cache: dict[tuple[tuple[str, float], ...], _StackedWeights] = {}

    def select_weight_set(self, available_names: frozenset[str]) -> SensorSetWeights:
        """Return the tuned weight set that covers most of `available_names`, without zero or unavailable weights.

        `novelty_threshold` is None if a weighted embedding is unavailable.
        """
        if available_names not in self._weight_set_cache:
            usable_names = available_names & self.by_embedding.keys()
            best_set = min(
                self.hyperparameters.weight_sets,
                key=lambda weight_set: (len(usable_names - weight_set.weights.keys()), len(weight_set.weights)),
                default=SensorSetWeights({}),
            )
            weights = {name: weight for name, weight in best_set.weights.items() if weight and name in usable_names}
            is_complete = len(weights) == sum(map(bool, best_set.weights.values()))
            fallback_weights = dict.fromkeys(sorted(usable_names), max(best_set.weights.values(), default=0) / 2)
            self._weight_set_cache[available_names] = SensorSetWeights(
                weights or fallback_weights, best_set.novelty_threshold if is_complete else None
            )
        return self._weight_set_cache[available_names]

    def whiten_embedding(self, name: str, rows: Float32Array) -> Float32Array:
        """Whiten `rows` of the embedding `name`, or return them unchanged if it has no built-in classes."""
        return self.by_embedding[name].whiten_rows(rows) if name in self.by_embedding else rows

    def score_windows(self, batch: EmbeddingsByName, weights: Mapping[str, float]) -> Scores:
        """Score a `batch` in which every window has every embedding of `weights`, which must not be empty.

        Let d be the weighted squared Mahalanobis distance to the nearest centroid within the span of the class means,
        and r the mean squared standardised difference from the nearest centroid. Then novelty = log(d) + log(r).
        Without centroids (format 1), d refers to the class means, and novelty = log(1 + d / mean weight) - max(p).
        """
        stacked = self._stack_weights(weights)
        centred, projections = self._project_windows(batch, weights)
        logits = projections - stacked.half_squared_norms
        for name in stacked.incomplete_names:
            logits = logits + self._impute_logits(name, batch[name], weights[name])
        log_probabilities = log_softmax(logits)
        coordinates = projections @ stacked.span_basis
        if self.centroids.keys() >= weights.keys():
            centroids = self._stack_centroids(weights)
            span_distances = centroids.in_span.compute_min_squared_distances(coordinates)
            residuals = centroids.standardised.compute_min_squared_distances(centred / centroids.scale)
            return Scores(log_probabilities, np.log(span_distances * residuals / centred.shape[1]))
        min_distance = np.square(coordinates).sum(1) + 2 * (stacked.half_squared_norms - projections).min(1)
        mean_weight = sum(weights.values()) / len(weights)
        return Scores(
            log_probabilities, np.log(np.maximum(min_distance, 0) / mean_weight + 1) - np.exp(log_probabilities.max(1))
        )

    def compute_span_coordinates(self, batch: EmbeddingsByName, weights: Mapping[str, float]) -> Float64Array:
        """Return [windows, rank], in which Euclidean distance is the weighted Mahalanobis distance within the span."""
        return np.asarray(self._project_windows(batch, weights)[1] @ self._stack_weights(weights).span_basis)

    def _project_windows(
        self, batch: EmbeddingsByName, weights: Mapping[str, float]
    ) -> tuple[Float32Array, Float64Array]:
        """Return the concatenated and centred rows, and their weighted inner products with the class means."""
        stacked = self._stack_weights(weights)
        centred = np.concatenate([batch[name] for name in weights], axis=1) - stacked.centre
        return centred, (centred @ stacked.weights).astype(np.float64)

    def _stack_centroids(self, weights: Mapping[str, float]) -> _Centroids:
        key = tuple(weights.items())
        if key not in self._centroids_cache:
            scale = np.concatenate([self.by_embedding[name].scale[:, 0] for name in weights])
            self._centroids_cache[key] = _Centroids(
                _PointSet(self.compute_span_coordinates(self.centroids, weights)),
                _PointSet(self._project_windows(self.centroids, weights)[0] / scale),
                scale,
            )
        return self._centroids_cache[key]

    def _impute_logits(self, name: str, rows: Float32Array, weight: float) -> Float64Array:
        """Impute the logit of each class that lacks the embedding `name` as the log-mean-exp of the other logits."""
        lda = self.by_embedding[name]
        logits = weight * lda.compute_logits(rows)[:, lda.has_class]
        return np.asarray(((logits - log_softmax(logits))[:, :1] - np.log(logits.shape[1])) * ~lda.has_class)

    def _stack_weights(self, weights: Mapping[str, float]) -> _StackedWeights:
        key = tuple(weights.items())
        if key not in self._stacked_weights_cache:
            gram = np.sum([weight * self.by_embedding[name].gram for name, weight in key], axis=0)
            eigenvalues, eigenvectors = np.linalg.eigh(gram)
            is_in_span = eigenvalues > 1e-5 * eigenvalues[-1]
            self._stacked_weights_cache[key] = _StackedWeights(
                np.concatenate([self.by_embedding[name].centre for name in weights]),
                np.concatenate([np.float32(weight) * self.by_embedding[name].weights for name, weight in key]),
                gram.diagonal() / 2,
                eigenvectors[:, is_in_span] / np.sqrt(eigenvalues[is_in_span]),
                [name for name in weights if not self.by_embedding[name].has_class.all()],
            )
        return self._stacked_weights_cache[key]
