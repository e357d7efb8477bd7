"""Loads models and user classes for the inference loop. Slow loading runs in the caller's thread."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from browline.errors import BrowlineError, InputError
from browline.feeds.feed import Feed
from browline.model.archive import Model, load_model
from browline.os_errors import describe_error
from browline.recognition import validate_sensors
from browline.registry.installed_models import iter_fallback_models
from browline.service.inference_loop import WARM_UP_MARGIN_S, InferenceLoop
from browline.service.jobs import BusyError
from browline.teaching.class_manager import ClassManager

log = logging.getLogger(__name__)

LOCK_TIMEOUT_S = 5.0
FLASH_LOCK_TIMEOUT_S = 120.0  # a flash waits for a demonstration to end
LOOP_TIMEOUT_S = 30.0


class ModelManager:
    def __init__(self, state_directory: Path, feed: Feed, loop: InferenceLoop) -> None:
        """Add the user classes to `loop.model`, or replace it if it uses none of `feed.sensors`."""
        self._state_directory, self._feed, self._loop = state_directory, feed, loop
        self._lock = threading.Lock()
        self._failed_checksums: set[str] = set()
        self.revision: int | None = None
        try:
            self._install_model(loop.model)
        except InputError as error:
            self.activate_fallback_model(error)

    @contextmanager
    def edit_classes(self) -> Iterator[ClassManager]:
        """Hold the model lock during the block, and activate the changed classes after it."""
        with self._acquire_lock(LOCK_TIMEOUT_S):
            yield self.class_manager
            self._activate_changed_classes()

    def refresh_classes(self) -> None:
        """Activate the changes of other processes. Do nothing if the model lock is held."""
        with suppress(BusyError), self._acquire_lock(0):
            self._activate_changed_classes()

    def switch_model(self, path: Path) -> None:
        """The current model stays active until the new one has produced a decision, and after any failure."""
        with self._acquire_lock(FLASH_LOCK_TIMEOUT_S):
            model = load_model(path)
            model.run_self_test()
            class_manager = ClassManager(self._state_directory, model)
            validate_sensors(class_manager.load_personalised_model(), self._feed)
            self._activate_classes(class_manager)
            self._failed_checksums.clear()
        log.info("Now running %s (%s).", path.name, model.checksum[:12])

    def activate_fallback_model(self, error: BrowlineError) -> None:
        """Call this in the loop's thread when the active model has failed. Raise `error` if no fallback is usable."""
        self._failed_checksums.add(self._loop.model.checksum)
        for model in iter_fallback_models(self._state_directory, self._failed_checksums):
            with suppress(BrowlineError):
                self._install_model(model)
                log.warning("Running %s instead of the flashed model: %s", model.path.name, error)
                return
        raise error

    def _activate_changed_classes(self) -> None:
        if self.class_manager.read_revision() != self.revision:
            self._activate_classes(self.class_manager)

    def _activate_classes(self, class_manager: ClassManager) -> None:
        revision, model = class_manager.read_revision(), class_manager.load_personalised_model()
        timeout_s = model.layout.window_s + WARM_UP_MARGIN_S + LOOP_TIMEOUT_S
        try:
            self._loop.request_model(model).result(timeout_s)
        except TimeoutError:
            self._loop.request_model(self._loop.model)  # supersedes the request
            raise BusyError(
                f"the inference loop did not respond in {timeout_s:g} s. Restart it: sudo systemctl restart browline"
            ) from None
        self.class_manager, self.revision = class_manager, revision

    def _install_model(self, model: Model) -> None:
        """Activate `model` without a warm-up. Raise InputError if it uses none of the feed's sensors."""
        self.class_manager, self.revision = ClassManager(self._state_directory, model), None
        try:
            self.revision, model = self.class_manager.read_revision(), self.class_manager.load_personalised_model()
        except (BrowlineError, OSError) as error:
            log.warning("Starting with only the built-in classes: %s", describe_error(error))
        validate_sensors(model, self._feed)
        self._loop.replace_model(model)

    @contextmanager
    def _acquire_lock(self, timeout_s: float) -> Iterator[None]:
        if not self._lock.acquire(timeout=timeout_s):
            raise BusyError(
                f"timed out after {timeout_s:g} s waiting for the model lock, which a teach job or a flash holds. "
                "Retry when that has ended."
            )
        try:
            yield
        finally:
            self._lock.release()
