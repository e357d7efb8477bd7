"""The names that a decision can have: the classes, and groups of classes."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import combinations
from typing import TypeAlias

import numpy as np

from browline.errors import InputError
from browline.labels import find_label, validate_class_label
from browline.samples import BoolArray, Float64Array, Int64Array

Groups: TypeAlias = Mapping[str, Sequence[str]]
"""The members of each group. A member is a class or another group."""

NO_NAME = -1
MAX_GROUP_COUNT = 100


def expand_groups(classes: Sequence[str], groups: Groups) -> dict[str, frozenset[str]]:
    """Return the classes in each group. A user class that has a group's name is a member of that group."""
    expanded: dict[str, frozenset[str]] = {}
    class_set = frozenset(classes)
    for name in TopologicalSorter(groups).static_order():
        expanded[name] = class_set.intersection([name]).union(*(expanded[member] for member in groups.get(name, ())))
    return {name: expanded[name] for name in groups}


def validate_groups(classes: Sequence[str], groups: Groups) -> None:
    """Raise InputError unless `groups` have new names and known members, and any two are nested or disjoint."""
    if len(groups) > MAX_GROUP_COUNT:
        raise InputError(f"there are {len(groups)} groups, and the limit is {MAX_GROUP_COUNT}. Remove some.")
    names = list(classes)
    for name, members in groups.items():
        if validate_class_label(name) != name or find_label(name, names):
            raise InputError(f"the group name {name!r} is not normalised, or duplicates a class or group. Rename it.")
        names.append(name)
        for member in members:
            if member not in groups and member not in classes:
                raise InputError(f"the member {member!r} of the group {name} is no class or group. Check its spelling.")
    try:
        expanded = expand_groups(classes, groups)
    except CycleError as error:
        raise InputError(f"the group {error.args[1][0]} contains itself. Remove the cycle.") from error
    for name, group_classes in expanded.items():
        if len(group_classes) < 2:
            raise InputError(f"the group {name} has fewer than 2 classes. Add a member, or remove the group.")
    for (first_name, first), (second_name, second) in combinations(expanded.items(), 2):
        if first & second and not (first < second or second < first):
            raise InputError(
                f"the groups {first_name} and {second_name} overlap in {min(first & second)}. "
                "Make them disjoint, or make one a proper subset of the other."
            )


class Taxonomy:
    def __init__(self, classes: Sequence[str], groups: Groups) -> None:
        """`groups` must satisfy `validate_groups` for the built-in classes."""
        self.groups = expand_groups(classes, groups)
        """The classes in each group."""
        self.names = tuple(dict.fromkeys([*classes, *groups]))
        """The classes, then the groups."""
        self.members: BoolArray = np.eye(len(self.names), len(classes), dtype=bool)
        """[names, classes]"""
        for name, group_classes in self.groups.items():
            self.members[self.names.index(name)] = [label in group_classes for label in classes]
        sizes = self.members.sum(1)
        largest_names = (self.members * sizes[:, None]).argmax(0) if classes else np.zeros(0, np.int64)
        self.root_indices: Int64Array = np.unique(largest_names, return_inverse=True)[1]
        """[classes]: consecutive indices from 0, equal for the classes of one outermost group."""
        self._membership = self.members.T.astype(np.float64)
        self._size_penalties = 2.0 * sizes

    @property
    def is_compatible(self) -> BoolArray:
        """[names, names]: whether one name contains the other, so that either is a correct output for the other."""
        is_subset = self._membership.T @ self._membership == self.members.sum(1)
        return np.asarray(is_subset | is_subset.T)

    def sum_probabilities(self, probabilities: Float64Array) -> Float64Array:
        """Return the probability of each name [..., names], given those of the classes [..., classes]."""
        return np.asarray(probabilities @ self._membership)

    def select_names(self, probabilities: Float64Array, threshold: float) -> Int64Array:
        """For [..., classes], return the index of the smallest name with probability >= `threshold`, or NO_NAME."""
        totals = self.sum_probabilities(probabilities)
        is_passing = totals >= threshold
        indices = np.where(is_passing, totals - self._size_penalties, -np.inf).argmax(-1)
        return np.where(is_passing.any(-1), indices, NO_NAME)
