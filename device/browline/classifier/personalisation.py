"""Adds user classes, each learnt from a short demonstration, to the probabilities of the built-in classes.

The constants apply to ratios of distances, so they do not depend on the model's scale. docs/algorithms.md has the
complete formulas, and the data on which the constants were selected.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from browline.classifier.discriminant import Discriminant, compute_squared_distances, log_softmax
from browline.classifier.user_classes import UserClass
from browline.inference.batches import (
    concatenate_batches,
    count_windows,
    get_presence_mask,
    group_by_available_embeddings,
)
from browline.inference.networks import EmbeddingsByName
from browline.samples import BoolArray, Float32Array, Float64Array

LOGIT_BIAS, MARGIN_WEIGHT, SIMILARITY_WEIGHT = 2.5, 4.2, 3.0
LOGIT_CAP, SEPARATION_PER_LOGIT = 3, 20
PROXIMITY_RANGE, EXCLUDED_LOGIT = (-2.5, 1.5), -60.0
# For an embedding without built-in classes, proximity is relative to the variance of the user class.
VARIANCE_MULTIPLIER, UNTRAINED_WEIGHT, MIN_RELATIVE_VARIANCE = 3.0, 2.0, 0.005
# In an embedding of frames without built-in classes, the evidence is positive only within the scene radius: a squared
# distance that the model states, or else SCENE_VARIANCE_MULTIPLIER times the variance of the user class.
SCENE_VARIANCE_MULTIPLIER, SCENE_WEIGHT, SCENE_RANGE = 2.9, 6.0, (-12.0, 3.0)

KERNEL_WIDTH, RIDGE_PENALTY, SCORE_EXPONENT = 3.0, 0.05, 3.0
# In the prior, a user class has weight 1 for the built-in class with its label. A class with a new label has
# NEW_CLASS_WEIGHT, distributed over the built-in classes that it is confused with.
PRIOR_WEIGHT, NEW_CLASS_WEIGHT = 0.4, 2.0


class _Tolerance(NamedTuple):
    similarity_floor: float
    """Bounds the penalty for built-in probabilities that differ from those of the demonstration."""
    min_mean_proximity: float
    """The minimum for a window that the built-in classes reject."""


# On another day, pauses and amplitude differ from the demonstration. This was measured only for the IMU.
IMU_TOLERANCE, CAMERA_TOLERANCE = _Tolerance(0.3, -0.5), _Tolerance(1e-3, -0.15)


class _EmbeddingSpace(NamedTuple):
    """The classes in one embedding, whitened if the embedding has built-in classes."""

    supports: Float32Array
    """[supports, width]: the mean and then the exemplars of each user class."""
    has_support: BoolArray
    base_means: Float32Array | None
    """[built-in classes, width], or None if the embedding has no built-in classes."""
    variances: Float64Array
    """[user classes]: the total variances, before whitening."""
    distance_scale: float
    """The expected squared distance of a window from its class mean."""


class _RidgeFit(NamedTuple):
    confusion: Float64Array
    """[user classes, built-in classes]: the mean built-in probabilities of each user class's supports."""
    prior: Float64Array
    """[built-in classes, user classes]: maps the built-in probabilities to the prior mean of the regression."""
    coefficients: Float64Array
    """[supports, user classes]: the dual coefficients, fitted to the residuals of the prior."""


class PersonalisationLayer:
    """Two stages. The first gives each user class a logit, which competes with the built-in log probabilities:

        logit = sum of proximities + min(LOGIT_BIAS + MARGIN_WEIGHT * margin / separation
                + SIMILARITY_WEIGHT * log(similarity + similarity_floor), LOGIT_CAP + separation / SEPARATION_PER_LOGIT)

    With d the squared whitened distance, x the window, m the class mean and b the nearest built-in mean:
    proximity = log(d(x, b) / d(x, nearest support)) for each embedding, clipped to PROXIMITY_RANGE;
    margin = d(x, b) - d(x, m) and separation = d(m, b), each a weighted sum over the embeddings;
    similarity is the Bhattacharyya coefficient between the built-in probabilities of x and those of the supports.

    The second stage redistributes the total probability of the user classes in proportion to
    max(score, 0) ** SCORE_EXPONENT, where the scores are a kernel ridge regression on the supports.
    """

    def __init__(
        self,
        discriminant: Discriminant,
        user_classes: Sequence[UserClass],
        labels: Sequence[str],
        scene_radii: Mapping[str, float | None] | None = None,
    ) -> None:
        """`scene_radii` has a key for each embedding of frames. Its value is the model's scene radius, if any."""
        self._scene_radii = scene_radii or {}
        self._discriminant, self._class_count = discriminant, len(labels)
        self._class_indices = np.array([labels.index(user_class.label) for user_class in user_classes])
        self._is_single_wearer = np.array([user_class.wearer_count == 1 for user_class in user_classes])
        self._ridge_weight = float(np.mean([1 / user_class.wearer_count**2 for user_class in user_classes]))

        batches = [
            concatenate_batches(
                [{name: moments.mean[None] for name, moments in user_class.moments.items()}, user_class.exemplars]
            )
            for user_class in user_classes
        ]
        support_counts = [count_windows(batch) for batch in batches]
        self._mean_rows = np.cumsum([0, *support_counts[:-1]])
        self._support_classes = np.repeat(np.arange(len(user_classes)), support_counts)
        self._supports = {
            name: rows
            for name, rows in concatenate_batches(batches).items()
            if get_presence_mask(rows[self._mean_rows]).any()
        }
        self._spaces = {name: self._build_space(name, rows, user_classes) for name, rows in self._supports.items()}
        self._fits: dict[frozenset[str], _RidgeFit] = {}
        self._fit_ridge(frozenset(self._spaces))

    def _build_space(self, name: str, rows: Float32Array, user_classes: Sequence[UserClass]) -> _EmbeddingSpace:
        supports = np.nan_to_num(self._discriminant.whiten_embedding(name, rows))
        variances = np.array(
            [
                user_class.moments[name].total_variance if name in user_class.moments else np.nan
                for user_class in user_classes
            ]
        )
        variances += MIN_RELATIVE_VARIANCE * np.square(np.nan_to_num(rows[self._mean_rows])).sum(1) + 1e-9
        if (lda := self._discriminant.by_embedding.get(name)) is None:
            return _EmbeddingSpace(supports, get_presence_mask(rows), None, variances, float(np.nanmean(variances)))
        base_means = lda.whiten_rows(lda.means[lda.has_class] + lda.centre)
        return _EmbeddingSpace(supports, get_presence_mask(rows), base_means, variances, rows.shape[1])

    def adjust_probabilities(
        self, batch: EmbeddingsByName, base_probabilities: Float64Array | None
    ) -> tuple[Float64Array, Float64Array]:
        """Return the probabilities [windows, all classes] and the user classes' novelty [windows].

        The novelty is negative if there is positive evidence for a user class.

        Every window must have every embedding of `batch`. `base_probabilities` [windows, built-in classes] is None if
        the built-in classes use none of those embeddings.
        """
        names = frozenset(batch.keys() & self._spaces.keys())
        whitened = {name: self._discriminant.whiten_embedding(name, batch[name]) for name in names}
        distances = {name: compute_squared_distances(whitened[name], self._spaces[name].supports) for name in names}
        fit, window_count = self._fit_ridge(names), count_windows(batch)
        user_logits, mean_proximity = self._compute_user_logits(
            whitened, distances, base_probabilities, fit.confusion, window_count
        )
        logits = np.full((window_count, self._class_count), EXCLUDED_LOGIT)
        if base_probabilities is None:
            # The built-in classes divide the probability that remains after the user classes.
            base_class_count = len(self._discriminant.statistics.labels)
            logits[:, :base_class_count] = -np.log(max(base_class_count, 1))
        else:
            logits[:, : base_probabilities.shape[1]] = np.log(base_probabilities + 1e-20)
        logits[:, self._class_indices] = np.logaddexp(logits[:, self._class_indices], user_logits)
        probabilities = np.exp(log_softmax(logits))
        if names and len(self._class_indices) > 1:
            user_probabilities = probabilities[:, self._class_indices]
            scores = self._compute_kernel(distances) @ fit.coefficients + (
                0 if base_probabilities is None else base_probabilities @ fit.prior
            )
            redistributed = np.maximum(scores, 0) ** SCORE_EXPONENT + 1e-9 * user_probabilities + 1e-30
            redistributed *= user_probabilities.sum(1, keepdims=True) / redistributed.sum(1, keepdims=True)
            probabilities[:, self._class_indices] = (
                self._ridge_weight * redistributed + (1 - self._ridge_weight) * user_probabilities
            )
        min_proximity = self._select_tolerance(names).min_mean_proximity
        return probabilities, np.maximum(-user_logits.max(1), min_proximity - mean_proximity)

    def _select_tolerance(self, names: Iterable[str]) -> _Tolerance:
        """Return CAMERA_TOLERANCE if one of `names` is an embedding of frames that has built-in classes."""
        uses_frames = any(name in self._scene_radii and name in self._discriminant.by_embedding for name in names)
        return CAMERA_TOLERANCE if uses_frames else IMU_TOLERANCE

    def _compute_user_logits(
        self,
        whitened: EmbeddingsByName,
        distances: dict[str, Float64Array],
        base_probabilities: Float64Array | None,
        confusion: Float64Array,
        window_count: int,
    ) -> tuple[Float64Array, Float64Array]:
        """Return the logits, and the mean proximity to the nearest support in the embeddings with built-in classes."""
        scene_names = {name for name in whitened if name in self._scene_radii and self._spaces[name].base_means is None}
        has_scene = self._has_any_embedding(scene_names)
        has_trained_embedding = self._has_any_embedding(whitened.keys() & self._discriminant.by_embedding.keys())
        trained_proximities = []
        logits, margin = np.zeros((2, window_count, len(self._class_indices)))
        separation = np.zeros(len(self._class_indices))
        weights = self._discriminant.select_weight_set(frozenset(whitened)).weights
        for name, rows in whitened.items():
            space = self._spaces[name]
            has_embedding = space.has_support[self._mean_rows]
            support_distance = np.minimum.reduceat(
                np.where(space.has_support, distances[name], np.inf), self._mean_rows, axis=1
            )
            support_distance[:, ~has_embedding] = 1
            limits: tuple[float | Float64Array, float | Float64Array] = PROXIMITY_RANGE
            if name in scene_names:
                radius = self._scene_radii[name] or SCENE_VARIANCE_MULTIPLIER * space.variances
                proximity = SCENE_WEIGHT * np.log(radius / support_distance)
                # With other evidence for the class, a different room must not veto it.
                low, high = np.where(has_trained_embedding[:, None], PROXIMITY_RANGE, SCENE_RANGE).T
                limits = low, high
            elif space.base_means is None:
                proximity = UNTRAINED_WEIGHT * np.log(VARIANCE_MULTIPLIER * space.variances / support_distance)
                # Unrelated videos have similar motion, so next to a scene it can only be evidence against a class.
                proximity = np.where(has_scene, np.minimum(proximity, 0), proximity)
            else:
                base_distance = compute_squared_distances(rows, space.base_means).min(1, keepdims=True)
                proximity = np.log(base_distance / support_distance)
                trained_proximities.append(proximity[:, has_embedding].max(1))
                weight = weights.get(name, 0) * has_embedding
                margin += weight * (base_distance - distances[name][:, self._mean_rows])
                separation += weight * compute_squared_distances(space.supports[self._mean_rows], space.base_means).min(
                    1
                )
            logits += np.where(has_embedding, np.clip(proximity, *limits), 0)

        if base_probabilities is not None:
            floor = self._select_tolerance(whitened).similarity_floor
            log_similarity = np.log(np.sqrt(base_probabilities) @ np.sqrt(confusion).T + floor)
            linear_term = LOGIT_BIAS + MARGIN_WEIGHT * margin / (separation + 1e-9) + SIMILARITY_WEIGHT * log_similarity
            # The cap makes a class that is near a built-in class depend on proximity, which includes the camera.
            logits += np.where(
                separation > 0, np.minimum(linear_term, LOGIT_CAP + separation / SEPARATION_PER_LOGIT), 0
            )
        logits[:, ~(self._has_any_embedding(whitened) & self._is_single_wearer)] = EXCLUDED_LOGIT
        return logits, np.mean(trained_proximities, axis=0) if trained_proximities else np.full(window_count, np.inf)

    def _has_any_embedding(self, names: Iterable[str]) -> BoolArray:
        """Return whether each user class has at least one of the embeddings `names`."""
        masks = [self._spaces[name].has_support[self._mean_rows] for name in names]
        return np.asarray(np.any([np.zeros(len(self._mean_rows), bool), *masks], axis=0))

    def _compute_kernel(self, distances: dict[str, Float64Array]) -> Float64Array:
        """Return the exponential kernel [rows, supports] of squared `distances`, averaged over the embeddings."""
        kernels = [
            np.exp(-np.sqrt(values / self._spaces[name].distance_scale) / KERNEL_WIDTH) * self._spaces[name].has_support
            for name, values in distances.items()
        ]
        return np.asarray(np.mean(kernels, axis=0))

    def _compute_prior(self, confusion: Float64Array) -> Float64Array:
        """Weight new labels by `confusion`; otherwise the prior is biased to user classes with a built-in label."""
        is_same_class = np.arange(confusion.shape[1])[:, None] == self._class_indices
        unit_confusion = confusion.T / (np.linalg.norm(confusion, axis=1) + 1e-12)
        weights = np.where(is_same_class.any(0), is_same_class, NEW_CLASS_WEIGHT * unit_confusion)
        return np.asarray(PRIOR_WEIGHT * weights / np.maximum(weights.sum(1, keepdims=True), 1))

    def _fit_ridge(self, names: frozenset[str]) -> _RidgeFit:
        """Fit and cache the regression for windows that have the embeddings `names`."""
        if names not in self._fits:
            support_count = len(self._support_classes)
            base_probabilities = np.zeros((support_count, len(self._discriminant.statistics.labels)))
            gram = np.zeros((support_count, support_count))
            for rows, available_names in group_by_available_embeddings({name: self._supports[name] for name in names}):
                if weights := self._discriminant.select_weight_set(available_names).weights:
                    batch = {name: self._supports[name][rows] for name in weights}
                    base_probabilities[rows] = np.exp(
                        self._discriminant.score_windows(batch, weights).log_probabilities
                    )
                distances = {
                    name: compute_squared_distances(self._spaces[name].supports[rows], self._spaces[name].supports)
                    for name in available_names
                }
                gram[rows] = self._compute_kernel(distances) * len(available_names) / len(names)
            confusion = np.add.reduceat(base_probabilities, self._mean_rows)
            confusion /= confusion.sum(1, keepdims=True) + 1e-12
            prior = self._compute_prior(confusion)
            residuals = np.eye(len(self._class_indices))[self._support_classes] - base_probabilities @ prior
            coefficients = np.linalg.solve(gram + RIDGE_PENALTY * np.eye(support_count), residuals)
            self._fits[names] = _RidgeFit(confusion, prior, np.asarray(coefficients, float))
        return self._fits[names]
