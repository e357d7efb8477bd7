"""Teaches, forgets and undoes user classes and gestures. SQLite transactions serialise the managers of a directory."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from browline.classifier.classifier import Classifier
from browline.classifier.user_classes import UserClass
from browline.errors import InputError
from browline.gestures.repetitions import SIGNAL_SENSORS
from browline.inference.batches import get_presence_mask
from browline.inference.networks import EmbeddingsByName
from browline.labels import MAX_CLASSES, find_label, make_label_key, validate_class_label
from browline.model.archive import Model
from browline.state.directory import create_private_directory
from browline.state.settings import TeachingMethod, load_settings
from browline.teaching.demonstration import Demonstration, generate_id
from browline.teaching.gesture_demonstration import GestureClip, extract_additional_repetitions, extract_new_gesture
from browline.teaching.gesture_exemplar import encode_repetition, read_repetitions
from browline.teaching.history import count_exemplars, describe_demonstration, limit_exemplars, remove_class
from browline.teaching.learner import IncrementalLearner
from browline.teaching.personalised_model import (
    find_built_in_name,
    fit_stored_gestures,
    load_personalised_model,
    read_cached_user_classes,
)
from browline.teaching.results import (
    ChangeResult,
    ClassList,
    ClassSummary,
    GestureSummary,
    GestureTeachingResult,
    TeachingResult,
    UndoTarget,
)
from browline.teaching.store import FILE_NAME, Snapshot, StoredClass, StoredGesture, UserClassStore, open_transaction

log = logging.getLogger(__name__)

# The cost of fitting is proportional to MAX_GESTURES ** 2 * MAX_REPETITIONS, and it is paid at every start.
MAX_GESTURES = 20
MAX_REPETITIONS = 20


class ClassManager:
    def __init__(self, state_directory: Path, model: Model) -> None:
        self.state_directory, self._path = state_directory, state_directory / FILE_NAME
        self._model = model
        self._cached: tuple[int | None, Model] = None, model

    def read_revision(self) -> int:
        """Return the id of the current snapshot, which changes whenever the user classes do."""
        with open_transaction(self._path) as store:
            return store.current_snapshot.revision

    def load_personalised_model(self) -> Model:
        """Return the model with the user classes added. The result is cached until the revision changes."""
        revision, cached = self.read_revision(), self._cached
        if cached[0] != revision:
            cached = self._cached = revision, load_personalised_model(self.state_directory, self._model)
        return cached[1]

    def list_classes(self) -> ClassList:
        model = self.load_personalised_model()
        with open_transaction(self._path) as store:
            return self._make_class_list(store.current_snapshot, model)

    def validate_label(self, label: str, *, is_gesture: bool) -> str:
        """Return the normalised `label`. Raise InputError if it cannot be taught as that kind of class."""
        with open_transaction(self._path) as store:
            return self._validate_label(store.current_snapshot, label, is_gesture=is_gesture)

    def teach(
        self,
        label: str,
        demonstration: Demonstration,
        method: TeachingMethod | None = None,
        view_fraction: float | None = None,
        report_warning: Callable[[str], object] = log.warning,
    ) -> TeachingResult:
        """Add `demonstration` to the class `label`, which may be new, a user class or a built-in class."""
        label = self.validate_label(label, is_gesture=False)
        if demonstration.model_checksum != self._model.checksum:
            raise InputError("the model was changed during the demonstration, so it was not learnt. Teach again.")
        settings = load_settings(self.state_directory)
        candidates = demonstration.candidates if (method or settings.method) == "exemplars" else {}
        create_private_directory(self.state_directory)
        for _ in range(3):
            previous_classifier = self.load_personalised_model().classifier
            with open_transaction(self._path, writes=True) as store:
                self._validate_label(store.current_snapshot, label, is_gesture=False)
                # None only if a manager with another model has just added exemplars. The next attempt encodes them.
                if (user_classes := read_cached_user_classes(store, self._model)) is not None:
                    label = (
                        find_label(
                            label, [*previous_classifier.labels, *(user_class.label for user_class in user_classes)]
                        )
                        or label
                    )
                    learner = IncrementalLearner(
                        previous_classifier.discriminant, tuple(user_classes), settings.exemplar_budget
                    ).learn_demonstration(label, demonstration.windows, candidates)
                    classifier = _replace_user_classes(previous_classifier, learner.user_classes)
                    if len(classifier.labels) > MAX_CLASSES:
                        raise InputError(f"the limit of {MAX_CLASSES} classes is reached. Forget one first.")
                    self._store_demonstration(store, learner.user_classes, label, demonstration, view_fraction)
                    gestures, _ = fit_stored_gestures(store, self._model)
                    break
        else:
            raise InputError("another command keeps changing the user classes. Let it finish, and teach again.")
        if learner.excess_count:
            report_warning(
                f"{learner.excess_count} more exemplars are stored than memory = {settings.exemplar_budget} allows. "
                "They are kept: raise memory in settings.toml, or run `browline forget --excess-exemplars`."
            )
        model = dataclasses.replace(self._model, classifier=classifier, gestures=gestures)
        self._cached = store.current_snapshot.revision, model
        return TeachingResult(
            label,
            label not in previous_classifier.labels,
            demonstration.duration_s,
            tuple(sorted(demonstration.sensors)),
            *_find_closest_class(previous_classifier, label, demonstration.windows),
            self._make_class_list(store.current_snapshot, model),
        )

    def teach_gesture(self, label: str, clips: Sequence[GestureClip]) -> GestureTeachingResult:
        """Add the repetitions in `clips` to the gesture `label`, which keeps the latest MAX_REPETITIONS."""
        with open_transaction(self._path) as store:
            snapshot = store.current_snapshot
            label = self._validate_label(snapshot, label, is_gesture=True)
            previous = next((gesture for gesture in snapshot.gestures if gesture.label == label), None)
            stored_repetitions = read_repetitions(store, previous) if previous else []
        if previous:
            signal = previous.signal
            repetitions = extract_additional_repetitions(clips, label, signal, stored_repetitions)
        else:
            signal, repetitions = extract_new_gesture(clips)
        exemplars = {generate_id(): encode_repetition(repetition) for repetition in repetitions[-MAX_REPETITIONS:]}
        updated = StoredGesture(
            label,
            signal,
            (*(previous.exemplar_ids if previous else ()), *exemplars)[-MAX_REPETITIONS:],
            (*(previous.demonstration_ids if previous else ()), generate_id()),
        )
        create_private_directory(self.state_directory)
        with open_transaction(self._path, writes=True) as store:
            snapshot = store.current_snapshot
            self._validate_label(snapshot, label, is_gesture=True)
            gestures = {make_label_key(gesture.label): gesture for gesture in snapshot.gestures}
            if gestures.get(make_label_key(label)) != previous:
                raise InputError(f"another command changed the gesture {label!r}, so nothing was learnt. Teach again.")
            gestures[make_label_key(label)] = updated
            store.add_exemplars(exemplars.items())
            description = describe_demonstration(label)
            store.set_history(
                [*store.history, Snapshot(generate_id(), description, snapshot.classes, tuple(gestures.values()))]
            )
            _, warnings = fit_stored_gestures(store, self._model)
        return GestureTeachingResult(
            label,
            previous is None,
            round(sum(clip.duration_s for clip in clips), 1),
            (SIGNAL_SENSORS[signal],),
            len(exemplars),
            len(updated.exemplar_ids),
            tuple(warning.message for warning in warnings if label in (warning.label, warning.other_label)),
            self.list_classes(),
        )

    def forget(self, label: str) -> ChangeResult:
        """Erase the class permanently, from the undo history too. Changes to other classes can still be undone."""
        with open_transaction(self._path, writes=self._path.exists()) as store:
            user_labels = dict.fromkeys(
                user_label for snapshot in reversed(store.history) for user_label in snapshot.labels
            )
            built_in_label = find_built_in_name(self._model, label)
            if (stored_label := find_label(label, user_labels)) is None:
                cause = (
                    f"{built_in_label} is built into the model, and has no demonstrations"
                    if built_in_label
                    else f"{label!r} was never taught"
                )
                raise InputError(f"{cause}. Classes that can be forgotten: {', '.join(user_labels) or 'none'}.")
            store.set_history(remove_class(store.history, stored_label))
        message = (
            f"Forgot your demonstrations of {stored_label}; the built-in class remains."
            if built_in_label
            else f"Forgot {stored_label}."
        )
        return ChangeResult(message, self.list_classes())

    def forget_excess_exemplars(self) -> ChangeResult:
        """Permanently erase the exemplars beyond the `memory` setting. Every class keeps its statistics."""
        budget = load_settings(self.state_directory).exemplar_budget
        self.load_personalised_model()  # encodes the exemplars for this model
        with open_transaction(self._path, writes=self._path.exists()) as store:
            excess_count = max(count_exemplars(store.current_snapshot) - budget, 0)
            if max(map(count_exemplars, store.history)) > budget:
                if (user_classes := read_cached_user_classes(store, self._model)) is None:
                    raise InputError("another command changed the user classes, so nothing was deleted. Try again.")
                # For a class taught with another model, this model's statistics derive from the exemplars: store them.
                for stored_class, user_class in zip(store.current_snapshot.classes, user_classes, strict=True):
                    if user_class.moments:
                        store.add_moments(stored_class.moments_id, {self._model.checksum: user_class.moments})
                store.set_history(limit_exemplars(store.history, budget))
        return ChangeResult(f"Deleted {excess_count} exemplars beyond memory = {budget}.", self.list_classes())

    def get_undo_target(self) -> UndoTarget | None:
        """Return the change that `undo` would revert, or None if there is none."""
        with open_transaction(self._path) as store:
            if len(store.history) < 2:
                return None
        removed_labels = tuple(
            label for label in store.current_snapshot.labels if not find_label(label, store.history[-2].labels)
        )
        return UndoTarget(store.current_snapshot.description, store.current_snapshot.revision, removed_labels)

    def undo(self, expected_revision: int | None = None) -> ChangeResult:
        """Raise InputError, and change nothing, if `expected_revision` is given and is not the current revision."""
        with open_transaction(self._path, writes=self._path.exists()) as store:
            if expected_revision not in (None, store.current_snapshot.revision):
                raise InputError(
                    "the taught classes changed after this undo was offered, so nothing was undone. "
                    "Check which change is now the last, and undo again."
                )
            if len(store.history) < 2:
                raise InputError(
                    "there is nothing to undo. Undo reverts recent demonstrations and restores, but not a forget."
                )
            description = store.current_snapshot.description
            store.set_history(store.history[:-1])
        return ChangeResult(f"Undid {description}.", self.list_classes())

    def _validate_label(self, snapshot: Snapshot, label: str, *, is_gesture: bool) -> str:
        label = validate_class_label(label)
        activity_label = find_label(label, (stored_class.label for stored_class in snapshot.classes))
        gesture_label = find_label(label, (gesture.label for gesture in snapshot.gestures))
        built_in_name = find_built_in_name(self._model, label)
        if not is_gesture and (
            activity_label or (find_label(label, self._model.manifest.labels) and not gesture_label)
        ):
            return label
        if is_gesture and activity_label:
            raise InputError(f"{activity_label!r} is a taught activity. Forget it, or use another label.")
        if not is_gesture and gesture_label:
            raise InputError(f"{gesture_label!r} is a taught gesture. Give --gesture, forget it, or use another label.")
        if built_in_name:
            kind = "an activity" if built_in_name in self._model.manifest.labels else "a group of activities"
            kind = "a gesture" if built_in_name in self._model.gestures.labels else kind
            raise InputError(f"{built_in_name!r} is {kind} that is built into the model. Use another label.")
        if is_gesture and not gesture_label and len(snapshot.gestures) >= MAX_GESTURES:
            raise InputError(f"the limit of {MAX_GESTURES} taught gestures is reached. Forget one first.")
        return gesture_label or label

    def _store_demonstration(
        self,
        store: UserClassStore,
        user_classes: Sequence[UserClass],
        label: str,
        demonstration: Demonstration,
        view_fraction: float | None,
    ) -> None:
        classes_by_key = {
            make_label_key(stored_class.label): stored_class for stored_class in store.current_snapshot.classes
        }
        previous = classes_by_key.get(make_label_key(label), StoredClass(label, 0, (), 0, 0, ()))
        sensors = tuple(sorted({*previous.sensors, *demonstration.sensors}))
        previous_ids = (*previous.previous_moments_ids, previous.moments_id) if previous.demonstration_count else ()
        updated = StoredClass(
            label,
            generate_id(),
            (),
            previous.demonstration_count + 1,
            previous.duration_s + demonstration.duration_s,
            sensors,
            view_fraction,
            previous_ids,
        )
        classes_by_key[make_label_key(label)] = updated
        user_class = next(user_class for user_class in user_classes if user_class.label == label)
        # Other models' statistics can be recomputed from exemplars, so they are copied only if there are none.
        other_moments = {} if previous.exemplar_ids else store.read_moments(previous.moments_id)
        store.add_moments(updated.moments_id, other_moments | {demonstration.model_checksum: user_class.moments})
        new_rows = {
            exemplar_id: demonstration.candidates[exemplar_id]
            for exemplar_id in user_class.exemplar_ids
            if exemplar_id in demonstration.candidates
        }
        store.add_exemplars((exemplar_id, demonstration.encode_candidate(exemplar_id)) for exemplar_id in new_rows)
        store.add_embeddings(
            demonstration.model_checksum,
            {exemplar_id: _get_window(demonstration.windows, row) for exemplar_id, row in new_rows.items()},
        )
        stored_classes = tuple(
            replace(classes_by_key[make_label_key(user_class.label)], exemplar_ids=user_class.exemplar_ids)
            for user_class in user_classes
        )
        snapshot = Snapshot(
            generate_id(), describe_demonstration(label), stored_classes, store.current_snapshot.gestures
        )
        store.set_history([*store.history, snapshot])

    def _make_class_list(self, snapshot: Snapshot, model: Model) -> ClassList:
        active_labels = [user_class.label for user_class in model.classifier.user_classes]
        summaries = []
        for stored_class in snapshot.classes:
            inactive_reason = None
            if find_label(stored_class.label, active_labels) is None:
                cause = (
                    "this model cannot encode its exemplars"
                    if stored_class.exemplar_ids
                    else "its statistics were computed with another model"
                )
                inactive_reason = f"{cause}. Teach it again, or use the model that it was taught with."
            built_in_label = find_label(stored_class.label, self._model.manifest.labels)
            summaries.append(
                ClassSummary(
                    built_in_label or stored_class.label,
                    stored_class.demonstration_count,
                    round(stored_class.duration_s, 1),
                    len(stored_class.exemplar_ids),
                    stored_class.sensors,
                    stored_class.view_fraction,
                    built_in_label is not None,
                    inactive_reason,
                )
            )
        return ClassList(model.classifier.labels, tuple(summaries), self._summarise_gestures(snapshot, model))

    def _summarise_gestures(self, snapshot: Snapshot, model: Model) -> tuple[GestureSummary, ...]:
        trained_sensors = self._model.gestures.label_sensors
        summaries = [GestureSummary(label, sensor, is_built_in=True) for label, sensor in trained_sensors.items()]
        for gesture in snapshot.gestures:
            inactive_reason = None
            if find_built_in_name(self._model, gesture.label):
                inactive_reason = "this model already uses its label. Teach it under another label."
            elif gesture.label not in model.gestures.labels:
                inactive_reason = "its repetitions are damaged. Forget it, and teach it again."
            counts = len(gesture.exemplar_ids), len(gesture.demonstration_ids)
            summaries.append(
                GestureSummary(gesture.label, SIGNAL_SENSORS[gesture.signal], *counts, False, inactive_reason)
            )
        return tuple(summaries)


def _replace_user_classes(classifier: Classifier, user_classes: Sequence[UserClass]) -> Classifier:
    """Retain `is_lying_still`, which only `load_personalised_model` computes."""
    still_labels = {user_class.label for user_class in classifier.user_classes if user_class.is_lying_still}
    return classifier.with_user_classes(
        [dataclasses.replace(item, is_lying_still=item.label in still_labels) for item in user_classes]
    )


def _get_window(batch: EmbeddingsByName, row: int) -> EmbeddingsByName:
    return {name: rows[row] for name, rows in batch.items() if get_presence_mask(rows)[row]}


def _find_closest_class(classifier: Classifier, label: str, windows: EmbeddingsByName) -> tuple[str | None, float]:
    """Return the other class with the highest mean probability on `windows`, and the separation from it (0 to 1)."""
    if not classifier.embedding_names & windows.keys():
        return None, 1.0
    predictions = classifier.predict_batch(windows)
    is_other_class = np.array([name != label for name in classifier.labels])
    mean_probabilities = np.mean([prediction.probabilities for prediction in predictions], axis=0) * is_other_class
    confusion = np.mean(
        [prediction.probabilities * prediction.is_in_distribution for prediction in predictions], axis=0
    )
    closest_index = int(mean_probabilities.argmax())
    return (
        (classifier.labels[closest_index], round(1 - float(confusion[closest_index]), 3))
        if is_other_class[closest_index]
        else (None, 1.0)
    )
