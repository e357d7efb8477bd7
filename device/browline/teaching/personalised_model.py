"""Adds the stored user classes and gestures to a model, encoding their exemplars with that model if necessary."""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import msgspec

from browline.classifier.user_classes import Moments, UserClass, update_moments
from browline.errors import InputError
from browline.gestures.fitting import GestureWarning
from browline.gestures.gesture_set import GestureSet
from browline.inference.batches import stack_windows
from browline.inference.networks import EmbeddingsByName
from browline.labels import find_label
from browline.model.archive import DEFAULT_MODEL_PATH, Model, read_members
from browline.pipeline.fuse import Embedder
from browline.pipeline.options import PROCESS_ALL_FRAMES
from browline.progress import track_progress
from browline.teaching.exemplar import decode_exemplar, is_exemplar_lying_still
from browline.teaching.gesture_exemplar import add_taught_gestures, read_repetitions
from browline.teaching.store import FILE_NAME, StoredClass, UserClassStore, open_transaction

log = logging.getLogger(__name__)

# An exemplar was validated when it was taught, and its few low-resolution frames could be mistaken for a fault.
_EXEMPLAR_OPTIONS = replace(PROCESS_ALL_FRAMES, check_sensors=False)
# The default model of 0.1.0. Its embeddings equal those of the present one, except for int8 rounding.
_FIRST_DEFAULT_CHECKSUM = "c04f40b8f9d19d44774e780b04e2397a60ff8964a6cfa9268a82f681d7ae507c"


@cache
def _read_default_checksum() -> str:
    return read_members(DEFAULT_MODEL_PATH)[0]


def _read_class_moments(store: UserClassStore, stored_class: StoredClass, model: Model) -> dict[str, Moments] | None:
    """Return the stored moments that are valid for `model`, or None if there are none."""
    by_checksum = store.read_moments(stored_class.moments_id)
    if _FIRST_DEFAULT_CHECKSUM in by_checksum and model.checksum == _read_default_checksum():
        by_checksum.setdefault(model.checksum, by_checksum[_FIRST_DEFAULT_CHECKSUM])
    return by_checksum.get(model.checksum)


def read_cached_user_classes(store: UserClassStore, model: Model) -> list[UserClass] | None:
    """Return one UserClass per stored class, or None if an exemplar has no stored embedding for `model`."""
    classes = store.current_snapshot.classes
    embeddings = store.read_embeddings(model.checksum) if classes else {}
    if any(exemplar_id not in embeddings for stored_class in classes for exemplar_id in stored_class.exemplar_ids):
        return None
    return [
        _build_user_class(stored_class, model, _read_class_moments(store, stored_class, model), embeddings)
        for stored_class in classes
    ]


def _load_user_classes(path: Path, model: Model) -> list[UserClass]:
    """Encode outside any transaction, so that other processes can use the database in the meantime."""
    with open_transaction(path) as store:
        if (user_classes := read_cached_user_classes(store, model)) is not None:
            return user_classes
        classes, embeddings = store.current_snapshot.classes, store.read_embeddings(model.checksum)
        moments = [_read_class_moments(store, stored_class, model) for stored_class in classes]
    missing_ids = [
        exemplar_id
        for stored_class in classes
        for exemplar_id in stored_class.exemplar_ids
        if exemplar_id not in embeddings
    ]
    encoded = {
        exemplar_id: _embed_exemplar(path, exemplar_id, model)
        for exemplar_id in track_progress(missing_ids, "Encoding exemplars for this model")
    }
    try:
        with open_transaction(path, writes=True) as store:
            store.add_embeddings(model.checksum, encoded)
            store.set_history(store.history)  # a class may have been forgotten meanwhile
    except (InputError, OSError) as error:
        log.warning("The encoded exemplars could not be stored, and will be encoded again next time: %s", error)
    return [
        _build_user_class(stored_class, model, class_moments, embeddings | encoded)
        for stored_class, class_moments in zip(classes, moments, strict=True)
    ]


def _build_user_class(
    stored_class: StoredClass, model: Model, moments: dict[str, Moments] | None, embeddings: dict[int, EmbeddingsByName]
) -> UserClass:
    """An exemplar that `model` cannot encode becomes a row without embeddings, so that its id is retained."""
    exemplars = stack_windows([embeddings[exemplar_id] for exemplar_id in stored_class.exemplar_ids])
    label = find_label(stored_class.label, model.manifest.labels) or stored_class.label
    return UserClass(label, moments or update_moments({}, exemplars), exemplars, stored_class.exemplar_ids)


def _embed_exemplar(path: Path, exemplar_id: int, model: Model) -> EmbeddingsByName:
    with open_transaction(path) as store:
        serialised = store.read_exemplar(exemplar_id)
    try:
        windows = list(
            Embedder(model.networks, options=_EXEMPLAR_OPTIONS).embed_readings(decode_exemplar(serialised or b""))
        )
    except (ValueError, msgspec.DecodeError) as error:
        log.warning("Exemplar %d is damaged, and is skipped: %s", exemplar_id, error)
        return {}
    return windows[-1].embeddings if windows else {}


def _mark_if_lying_still(store: UserClassStore, user_class: UserClass) -> UserClass:
    """Version 0.1.0 accepted motionless demonstrations, and `not_worn` must not hide their classes.

    Only the first exemplar is tested, because herding makes it the most typical.
    """
    if user_class.exemplar_ids:
        with suppress(ValueError, msgspec.DecodeError):  # `_embed_exemplar` reports a damaged exemplar
            serialised = store.read_exemplar(user_class.exemplar_ids[0]) or b""
            return replace(user_class, is_lying_still=is_exemplar_lying_still(serialised))
    return user_class


def find_built_in_name(model: Model, label: str) -> str | None:
    """Return the class, group or trained gesture of `model` that equals `label`."""
    return find_label(label, [*model.classifier.taxonomy.names, *model.gestures.labels])


def fit_stored_gestures(store: UserClassStore, model: Model) -> tuple[GestureSet, list[GestureWarning]]:
    """Return the gestures of `model` with the taught ones, except those whose label `model` already uses."""
    taught = {
        gesture: read_repetitions(store, gesture)
        for gesture in store.current_snapshot.gestures
        if not find_built_in_name(model, gesture.label)
    }
    return add_taught_gestures(model.gestures, taught)


def load_personalised_model(state_directory: Path, model: Model) -> Model:
    """Return `model` with the user classes and gestures. The first call for a model encodes the exemplars for it."""
    user_classes = _load_user_classes(state_directory / FILE_NAME, model)
    with open_transaction(state_directory / FILE_NAME) as store:
        user_classes = [_mark_if_lying_still(store, user_class) for user_class in user_classes]
        gestures, _ = fit_stored_gestures(store, model)
    return replace(model, classifier=model.classifier.with_user_classes(user_classes), gestures=gestures)
