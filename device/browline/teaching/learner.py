"""The class-incremental learner, which operates on embeddings. Both `teach` and `continual` use it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from browline.classifier.classifier import Classifier
from browline.classifier.discriminant import Discriminant
from browline.classifier.user_classes import UserClass, update_moments
from browline.inference.batches import concatenate_batches, count_windows, get_presence_mask, select_windows
from browline.inference.networks import EmbeddingsByName
from browline.samples import Float32Array
from browline.state.settings import DEFAULT_EXEMPLAR_BUDGET
from browline.teaching.herding import select_by_herding


@dataclass(frozen=True)
class IncrementalLearner:
    discriminant: Discriminant
    user_classes: tuple[UserClass, ...] = ()
    exemplar_budget: int = DEFAULT_EXEMPLAR_BUDGET
    """The maximum total number of exemplars of all classes."""

    def learn_demonstration(
        self, label: str, windows: EmbeddingsByName, candidates: Mapping[int, int], wearer_count: int = 1
    ) -> Self:
        """Add `windows` to the class `label`. `candidates` maps an exemplar id to each row that may become an exemplar.

        Without candidates, only the class's moments are updated. Other classes lose exemplars only to fit `candidates`
        within `exemplar_budget`, and never their last one. If the budget is already exceeded, no class loses any.
        """
        candidates = candidates if self.exemplar_budget else {}
        user_classes = {user_class.label: user_class for user_class in self.user_classes}
        previous = user_classes.get(label, UserClass(label))
        ids = (*previous.exemplar_ids, *candidates)
        candidate_windows = select_windows(windows, np.array([*candidates.values()], np.int64))
        pool = concatenate_batches(
            [previous.exemplars, candidate_windows], [len(previous.exemplar_ids), len(candidates)]
        )
        user_classes[label] = UserClass(label, update_moments(previous.moments, windows), pool, ids, wearer_count)
        per_class_budget = self.exemplar_budget // max(
            sum(bool(user_class.exemplar_ids) for user_class in user_classes.values()), 1
        )
        if candidates and per_class_budget and not self.excess_count:
            user_classes = {
                name: _truncate_exemplars(user_class, per_class_budget) if name != label else user_class
                for name, user_class in user_classes.items()
            }
            exemplar_count = per_class_budget
        else:
            exemplar_count = max(per_class_budget, len(previous.exemplar_ids))
        rows = select_by_herding(self._compute_herding_features(pool), exemplar_count) if ids else []
        user_classes[label] = _select_exemplars(user_classes[label], rows)
        return replace(self, user_classes=tuple(user_classes.values()))

    @property
    def excess_count(self) -> int:
        """The number of exemplars beyond the budget, for example after it was lowered or a backup was restored."""
        return max(sum(len(user_class.exemplar_ids) for user_class in self.user_classes) - self.exemplar_budget, 0)

    def build_classifier(self) -> Classifier:
        return Classifier(self.discriminant, self.user_classes)

    def _compute_herding_features(self, pool: EmbeddingsByName) -> Float32Array:
        """Whiten, centre and normalise each embedding, so that all have equal weight. A missing row becomes zero."""
        parts = [np.zeros((count_windows(pool), 1), np.float32)]
        for name, rows in pool.items():
            whitened = self.discriminant.whiten_embedding(name, rows)
            is_present = get_presence_mask(whitened)[:, None]
            centred = np.where(is_present, whitened - np.nansum(whitened, 0) / max(int(is_present.sum()), 1), 0)
            parts.append(centred / (np.linalg.norm(centred) + 1e-9))
        return np.hstack(parts, dtype=np.float32)


def _truncate_exemplars(user_class: UserClass, exemplar_count: int) -> UserClass:
    return _select_exemplars(user_class, list(range(min(exemplar_count, len(user_class.exemplar_ids)))))


def _select_exemplars(user_class: UserClass, rows: list[int]) -> UserClass:
    exemplars = select_windows(user_class.exemplars, np.array(rows, np.int64)) if rows else {}
    return replace(user_class, exemplars=exemplars, exemplar_ids=tuple(user_class.exemplar_ids[row] for row in rows))
