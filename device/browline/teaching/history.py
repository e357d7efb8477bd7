"""Rewrites the undo history, so that erased data is in no snapshot and every other change can still be undone.

Each rewritten snapshot gets a new revision, because revisions identify cached classifiers.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from browline.labels import find_label
from browline.teaching.demonstration import generate_id
from browline.teaching.store import Snapshot


def describe_demonstration(label: str) -> str:
    """Return the `Snapshot.description` of a demonstration. The text is part of the stored format."""
    return f"a demonstration of {label}"


def remove_class(history: Sequence[Snapshot], label: str) -> list[Snapshot]:
    """Remove the activity or gesture `label`."""
    descriptions = describe_demonstration(label), f"a take of {label}"  # version 0.1.0 stored the second
    rewritten: list[Snapshot] = []
    for snapshot in history:
        classes = tuple(
            stored_class for stored_class in snapshot.classes if not find_label(label, [stored_class.label])
        )
        gestures = tuple(gesture for gesture in snapshot.gestures if not find_label(label, [gesture.label]))
        description = snapshot.description if rewritten else ""
        if rewritten and (
            find_label(description, descriptions)
            or (classes, gestures) == (rewritten[-1].classes, rewritten[-1].gestures)
        ):
            # Nothing of this change is left to undo, so it is merged into the previous one.
            description = rewritten.pop().description
        rewritten.append(Snapshot(generate_id(), description, classes, gestures))
    return rewritten


def limit_exemplars(history: Sequence[Snapshot], budget: int) -> list[Snapshot]:
    """Remove the exemplars beyond `budget` from all snapshots. The last snapshot keeps its first `budget`."""
    excess_ids = {exemplar_id for snapshot in history for exemplar_id in _rank_exemplars(snapshot)[budget:]}
    excess_ids -= set(_rank_exemplars(history[-1])[:budget])
    rewritten = []
    for snapshot in history:
        classes = tuple(
            replace(
                stored_class,
                exemplar_ids=tuple(
                    exemplar_id for exemplar_id in stored_class.exemplar_ids if exemplar_id not in excess_ids
                ),
            )
            for stored_class in snapshot.classes
        )
        rewritten.append(replace(snapshot, revision=generate_id(), classes=classes))
    return rewritten


def count_exemplars(snapshot: Snapshot) -> int:
    return sum(len(stored_class.exemplar_ids) for stored_class in snapshot.classes)


def _rank_exemplars(snapshot: Snapshot) -> list[int]:
    """Return the ids in herding order, interleaved by class, so that any prefix is balanced between the classes."""
    return [
        exemplar_id
        for _, exemplar_id in sorted(
            pair for stored_class in snapshot.classes for pair in enumerate(stored_class.exemplar_ids)
        )
    ]
