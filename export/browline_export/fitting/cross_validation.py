"""Selects the classifier's shrinkage, embedding weights and thresholds by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from browline.classifier.classifier import predict_clip_class
from browline.classifier.discriminant import Discriminant, EmbeddingDiscriminant, Hyperparameters, SensorSetWeights
from browline.classifier.statistics import BaseClassStatistics
from browline.classifier.taxonomy import Groups, Taxonomy
from browline.inference.batches import get_presence_mask, select_windows
from browline.inference.layout import ModelLayout
from browline.inference.networks import EmbeddingsByName
from browline.samples import BoolArray, Float64Array, Int64Array
from browline_export.fitting.centroids import compute_centroids
from browline_export.fitting.embedding_weights import Targets, fit_weights, select_useful_weights
from browline_export.fitting.groups import resolve_group_labels
from browline_export.fitting.threshold import select_threshold

SHRINKAGES = (0.03, 0.3, 0.75)
FALSE_UNKNOWN_RATE = 0.05  # on held-out windows
MIN_THRESHOLD_WINDOWS = 20
DEFAULT_SHRINKAGE, DEFAULT_WEIGHT = 0.5, 0.03
NEVER_HELD_OUT = -1


@dataclass(frozen=True)
class LabelledWindows:
    """Embedded windows of labelled clips."""

    embeddings: EmbeddingsByName
    labels: NDArray[np.str_]
    clip_indices: Int64Array
    """The index of each window's clip."""
    folds: Int64Array
    """Windows of one fold are held out together."""
    is_unaugmented: BoolArray
    """Only unaugmented windows are scored."""
    still_labels: frozenset[str] = frozenset()
    """The labels whose windows are mostly as still as glasses that are not worn."""

    def __getitem__(self, rows: BoolArray) -> Self:
        return type(self)(
            select_windows(self.embeddings, rows),
            self.labels[rows],
            self.clip_indices[rows],
            self.folds[rows],
            self.is_unaugmented[rows],
            self.still_labels,
        )

    def add_to_statistics(self, statistics: BaseClassStatistics) -> BaseClassStatistics:
        return statistics.add_windows(self.embeddings, self.labels.tolist())


@dataclass(frozen=True)
class FoldScores:
    """The logits of one fold's held-out windows, by embedding name and shrinkage."""

    class_indices: Int64Array
    logits: dict[tuple[str, float], Float64Array]


class _Fold(NamedTuple):
    statistics: BaseClassStatistics
    """Of the windows that are not held out."""
    is_held_out: BoolArray


class _WindowScores(NamedTuple):
    probabilities: Float64Array
    """[windows, classes]"""
    clip_indices: Int64Array
    novelties: list[Float64Array]
    """For each weight set, the novelty of the windows that have its embeddings."""


@dataclass(frozen=True)
class FitResult:
    discriminant: Discriminant
    is_correct_by_clip: dict[int, bool]
    """For each scored clip, whether it was recognised."""
    is_held_out: bool
    """False if there were too few clips to hold any out. `is_correct_by_clip` then refers to the training clips."""

    fold_scores: tuple[FoldScores, ...]
    """Includes those of earlier fits, so that a later fit can tune on these classes without their windows."""

    @property
    def accuracy(self) -> float | None:
        """None for a model without classes."""
        return fmean(self.is_correct_by_clip.values()) if self.is_correct_by_clip else None


def fit_classifier(
    examples: LabelledWindows,
    layout: ModelLayout,
    prior_statistics: BaseClassStatistics,
    fold_scores: Sequence[FoldScores] = (),
    *,
    groups: Groups | None = None,
    held_out_subject_count: int = 0,
) -> FitResult:
    """Add `examples` to `prior_statistics`, and tune by cross-validation on them and the earlier `fold_scores`.

    A label of `examples` may name one of `groups`. `held_out_subject_count` is the number of subjects that the folds
    hold out entirely.
    """
    groups = {name: tuple(members) for name, members in (groups or {}).items()}
    prior_statistics = prior_statistics.add_labels(label for label in examples.labels.tolist() if label not in groups)
    taxonomy = Taxonomy(prior_statistics.labels, groups)
    name_index_by_clip = {
        clip: taxonomy.names.index(label)
        for clip, label in dict(zip(examples.clip_indices.tolist(), examples.labels.tolist(), strict=True)).items()
    }
    examples = replace(
        examples, labels=resolve_group_labels(examples.embeddings, examples.labels, prior_statistics.labels, taxonomy)
    )
    statistics = examples.add_to_statistics(prior_statistics)
    embedding_sets = _list_embedding_sets(layout, statistics)
    folds = [
        _Fold(examples[examples.folds != fold].add_to_statistics(prior_statistics), examples.folds == fold)
        for fold in np.unique(examples.folds[examples.folds != NEVER_HELD_OUT])
    ]
    folds = [fold for fold in folds if fold.statistics.by_embedding.keys() == statistics.by_embedding.keys()]
    fold_scores = (
        *fold_scores,
        *(_score_fold(fold.statistics, examples[fold.is_held_out & examples.is_unaugmented]) for fold in folds),
    )
    default_weight_sets = tuple(
        SensorSetWeights(dict.fromkeys(embedding_names, DEFAULT_WEIGHT)) for embedding_names in embedding_sets
    )
    hyperparameters = Hyperparameters(dict.fromkeys(statistics.by_embedding, DEFAULT_SHRINKAGE), default_weight_sets)
    if fold_scores and len(statistics.labels) > 1:
        hyperparameters = _tune_hyperparameters(fold_scores, embedding_sets, len(statistics.labels))

    discriminant = _fit_discriminant(statistics, hyperparameters, examples)
    results = [
        _score_examples(
            _fit_discriminant(fold.statistics, hyperparameters, examples[~fold.is_held_out]),
            examples[fold.is_held_out & examples.is_unaugmented],
        )
        for fold in folds
    ] or [_score_examples(discriminant, examples[examples.is_unaugmented])]
    probabilities = np.concatenate([result.probabilities for result in results])
    clip_indices = np.concatenate([result.clip_indices for result in results])
    is_correct_by_clip = {
        clip: bool(taxonomy.members[name_index_by_clip[clip], predict_clip_class(probabilities[clip_indices == clip])])
        for clip in np.unique(clip_indices).tolist()
    }
    weight_sets = hyperparameters.weight_sets
    if folds:
        novelties = map(np.concatenate, zip(*(result.novelties for result in results), strict=True))
        weight_sets = tuple(map(_add_novelty_threshold, weight_sets, novelties))
    label_indices = np.array([name_index_by_clip[clip] for clip in clip_indices.tolist()], np.int64)
    hyperparameters = Hyperparameters(
        hyperparameters.shrinkage,
        weight_sets,
        groups,
        select_threshold(taxonomy, probabilities, label_indices, held_out_subject_count if folds else 0),
        detects_not_worn=not examples.still_labels,
    )
    return FitResult(
        Discriminant(statistics, hyperparameters, discriminant.centroids), is_correct_by_clip, bool(folds), fold_scores
    )


def _fit_discriminant(
    statistics: BaseClassStatistics, hyperparameters: Hyperparameters, examples: LabelledWindows
) -> Discriminant:
    """Return a discriminant with the centroids of `examples`, in each embedding that has a non-zero weight."""
    weights_by_set = list(map(_get_non_zero_weights, hyperparameters.weight_sets))
    names = list(dict.fromkeys(name for weights in weights_by_set for name in weights))
    examples = examples[_get_complete_mask(examples, names)]
    discriminant = Discriminant(statistics, hyperparameters)
    centroids = compute_centroids(
        statistics,
        {name: examples.embeddings[name] for name in names},
        discriminant.compute_span_coordinates(examples.embeddings, weights_by_set[0]),
        statistics.get_class_indices(examples.labels.tolist()),
        examples.clip_indices,
    )
    return Discriminant(statistics, hyperparameters, centroids)


def _score_examples(discriminant: Discriminant, examples: LabelledWindows) -> _WindowScores:
    """The weight set with the most sensors comes first, so each clip is classified with all of its sensors."""
    probabilities, novelties = [], []
    clip_indices = examples.clip_indices[:0]
    for weights in map(_get_non_zero_weights, discriminant.hyperparameters.weight_sets):
        rows = examples[_get_complete_mask(examples, list(weights))]
        scores = discriminant.score_windows(rows.embeddings, weights)
        is_new_clip = ~np.isin(rows.clip_indices, clip_indices)
        probabilities.append(np.exp(scores.log_probabilities[is_new_clip]))
        clip_indices = np.append(clip_indices, rows.clip_indices[is_new_clip])
        novelties.append(scores.novelty)
    return _WindowScores(np.concatenate(probabilities), clip_indices, novelties)


def _get_non_zero_weights(weight_set: SensorSetWeights) -> dict[str, float]:
    return {name: weight for name, weight in weight_set.weights.items() if weight}


def _list_embedding_sets(layout: ModelLayout, statistics: BaseClassStatistics) -> list[tuple[str, ...]]:
    """Return the distinct tuples of embedding names that are available with both sensors, and with each alone."""
    embedding_sets = (
        tuple(name for name in statistics.by_embedding if layout.get_embedding_sensors(name) <= sensors)
        for sensors in ({"camera", "imu"}, {"camera"}, {"imu"})
    )
    return [embedding_set for embedding_set in dict.fromkeys(embedding_sets) if embedding_set]


def _get_complete_mask(examples: LabelledWindows, embedding_names: Sequence[str]) -> BoolArray:
    return np.asarray(np.all([get_presence_mask(examples.embeddings[name]) for name in embedding_names], axis=0))


def _add_novelty_threshold(weight_set: SensorSetWeights, novelty: Float64Array) -> SensorSetWeights:
    if len(novelty) < MIN_THRESHOLD_WINDOWS:
        return weight_set
    return SensorSetWeights(
        weight_set.weights,
        float(np.sort(novelty)[min(int((len(novelty) + 1) * (1 - FALSE_UNKNOWN_RATE)), len(novelty) - 1)]),
    )


def _score_fold(training_statistics: BaseClassStatistics, held_out: LabelledWindows) -> FoldScores:
    logits = {}
    for name, statistics in training_statistics.by_embedding.items():
        for shrinkage in SHRINKAGES:
            scores = EmbeddingDiscriminant(statistics, shrinkage).compute_logits(held_out.embeddings[name])
            # A window that lacks the embedding gets uniform logits.
            logits[name, shrinkage] = np.nan_to_num(scores - scores.mean(1, keepdims=True))
    return FoldScores(training_statistics.get_class_indices(held_out.labels.tolist()), logits)


def _tune_hyperparameters(
    fold_scores: Sequence[FoldScores], embedding_sets: Sequence[tuple[str, ...]], class_count: int
) -> Hyperparameters:
    def pad_and_concatenate(parts: Sequence[Float64Array]) -> Float64Array:
        return np.concatenate([np.pad(part, ((0, 0), (0, class_count - part.shape[1]))) for part in parts])

    class_masks = [np.ones_like(next(iter(fold.logits.values()))) for fold in fold_scores]
    targets = Targets(
        np.concatenate([fold.class_indices for fold in fold_scores]), pad_and_concatenate(class_masks) > 0
    )
    shrinkage: dict[str, float] = {}
    logits: dict[str, Float64Array] = {}
    for name in embedding_sets[0]:
        candidates = {
            candidate_shrinkage: pad_and_concatenate(
                [
                    fold.logits.get((name, candidate_shrinkage), 0 * class_mask)
                    for fold, class_mask in zip(fold_scores, class_masks, strict=True)
                ]
            )
            for candidate_shrinkage in SHRINKAGES
        }
        losses = {
            candidate_shrinkage: fit_weights({name: values}, targets)[1]
            for candidate_shrinkage, values in candidates.items()
        }
        shrinkage[name] = min(losses, key=losses.__getitem__)
        logits[name] = candidates[shrinkage[name]]
    return Hyperparameters(
        shrinkage,
        tuple(
            SensorSetWeights(select_useful_weights({name: logits[name] for name in embedding_set}, targets))
            for embedding_set in embedding_sets
        ),
    )
