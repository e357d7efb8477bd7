"""Matches the names in `train --group` to a data set's labels."""

from collections.abc import Sequence

from browline.classifier.taxonomy import validate_groups
from browline.errors import InputError
from browline.labels import find_label, validate_class_label
from browline_host.training.settings import TrainSettings


def resolve_groups(labels: Sequence[str], settings: TrainSettings) -> dict[str, tuple[str, ...]]:
    """Return the valid `settings.groups`, spelled as in `labels`. A label that names a group is not a class."""
    names: list[str] = []
    for name, _ in settings.groups:
        if find_label(name, names):
            raise InputError(f"--group defines {name!r} twice. List all of its members in one option.")
        names.append(find_label(name, labels) or validate_class_label(name))
    groups = {
        name: tuple(dict.fromkeys(find_label(member, [*labels, *names]) or member for member in members))
        for name, (_, members) in zip(names, settings.groups, strict=True)
    }
    validate_groups([label for label in labels if label not in groups], groups)
    if settings.arch != "fusion" and (group_label := next((name for name in groups if name in labels), None)):
        raise InputError(
            f"the architecture {settings.arch} cannot train on clips that are labelled with the group {group_label}. "
            "Label them with classes, or omit --arch."
        )
    return groups
