"""The Python API. It runs the same functions as the local path of the commands."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from os import PathLike, fspath
from pathlib import Path
from typing import Literal, TypeAlias, overload

from browline.decisions import Decision, Event, Gesture
from browline.errors import InputError
from browline.evaluation.evaluate import Evaluation, evaluate_dataset, open_evaluation_dataset
from browline.evaluation.targets import LabelMap
from browline.feeds.feed import Feed, Sources, open_feed
from browline.gestures.gesture_set import NO_GESTURES
from browline.logs import LogHints
from browline.model.archive import Model
from browline.pipeline.options import PipelineOptions
from browline.reading_checks import validate_batches, validate_frames
from browline.readings import merge_readings
from browline.recognition import recognise_feed, with_events
from browline.registry.installed_models import resolve_model
from browline.samples import Frame, ImuBatch, SensorName
from browline.state.directory import resolve_state_directory
from browline.state.settings import TeachingMethod, load_settings
from browline.teaching.class_manager import ClassManager
from browline.teaching.results import ChangeResult, ClassList, GestureTeachingResult, TeachingResult
from browline.teaching.session import teach_from_sources

__all__ = ["Decision", "Event", "Gesture", "Glasses", "LogHints", "with_events"]

PathArgument: TypeAlias = str | PathLike[str]


class Glasses:
    """A model and a state directory. Sources are named as on the command line; invalid input raises BrowlineError."""

    def __init__(self, model: PathArgument | None = None, state: PathArgument | None = None) -> None:
        self.state = resolve_state_directory(Path(state) if state else None)
        self.model = resolve_model(self.state, Path(model) if model else None)
        self._class_manager = ClassManager(self.state, self.model)

    @overload
    def recognise(
        self,
        *,
        camera: PathArgument | None = ...,
        imu: PathArgument | Sequence[PathArgument] = ...,
        recording: PathArgument | None = ...,
        hints: LogHints | None = ...,
        seconds: float | None = ...,
        fast: bool = ...,
        rest: bool = ...,
        gestures: Literal[False] = ...,
    ) -> Iterator[Decision]: ...

    @overload
    def recognise(
        self,
        *,
        camera: PathArgument | None = ...,
        imu: PathArgument | Sequence[PathArgument] = ...,
        recording: PathArgument | None = ...,
        hints: LogHints | None = ...,
        seconds: float | None = ...,
        fast: bool = ...,
        rest: bool = ...,
        gestures: bool,
    ) -> Iterator[Decision | Gesture]: ...

    def recognise(
        self,
        *,
        camera: PathArgument | None = None,
        imu: PathArgument | Sequence[PathArgument] = (),
        recording: PathArgument | None = None,
        hints: LogHints | None = None,
        seconds: float | None = None,
        fast: bool = True,
        rest: bool = True,
        gestures: bool = False,
    ) -> Iterator[Decision | Gesture]:
        """Files are read at full speed unless `fast` is False. Closing the iterator closes the sensors."""
        with open_feed(_make_sources(camera, imu, recording, hints), load_settings(self.state), fast=fast) as feed:
            yield from recognise_feed(
                self._load_model(gestures),
                feed,
                PipelineOptions(skip_static_frames=rest),
                seconds=seconds,
            )

    @overload
    def recognise_readings(
        self, frames: Iterable[Frame] = ..., imu: Iterable[ImuBatch] = ..., *, gestures: Literal[False] = ...
    ) -> Iterator[Decision]: ...

    @overload
    def recognise_readings(
        self, frames: Iterable[Frame] = ..., imu: Iterable[ImuBatch] = ..., *, gestures: bool
    ) -> Iterator[Decision | Gesture]: ...

    def recognise_readings(
        self, frames: Iterable[Frame] = (), imu: Iterable[ImuBatch] = (), *, gestures: bool = False
    ) -> Iterator[Decision | Gesture]:
        """Recognise the caller's `frames` and `imu` batches, which must share a clock. Batches can have any length.

        Invalid readings raise InputError during iteration.
        """
        valid_frames, valid_batches = validate_frames(frames), validate_batches(imu)
        first_frames, first_batches = list(islice(valid_frames, 1)), list(islice(valid_batches, 1))
        is_supplied: dict[SensorName, bool] = {"camera": bool(first_frames), "imu": bool(first_batches)}
        if not (sensors := frozenset(name for name in is_supplied if is_supplied[name])):
            raise InputError("frames and imu are both empty. Give at least one Frame or one ImuBatch with samples.")
        readings = merge_readings(chain(first_frames, valid_frames), chain(first_batches, valid_batches))
        yield from recognise_feed(self._load_model(gestures), Feed(Sources(), sensors, readings, lambda: None))

    @overload
    def teach(
        self,
        label: str,
        *,
        camera: PathArgument | None = ...,
        imu: PathArgument | Sequence[PathArgument] = ...,
        recording: PathArgument | None = ...,
        hints: LogHints | None = ...,
        seconds: float | None = ...,
        method: TeachingMethod | None = ...,
        gesture: Literal[False] = ...,
    ) -> TeachingResult: ...

    @overload
    def teach(
        self,
        label: str,
        *,
        camera: PathArgument | None = ...,
        imu: PathArgument | Sequence[PathArgument] = ...,
        recording: PathArgument | None = ...,
        hints: LogHints | None = ...,
        seconds: float | None = ...,
        gesture: Literal[True],
        clips: Sequence[PathArgument] = ...,
    ) -> GestureTeachingResult: ...

    def teach(
        self,
        label: str,
        *,
        camera: PathArgument | None = None,
        imu: PathArgument | Sequence[PathArgument] = (),
        recording: PathArgument | None = None,
        hints: LogHints | None = None,
        seconds: float | None = None,
        method: TeachingMethod | None = None,
        gesture: bool = False,
        clips: Sequence[PathArgument] = (),
    ) -> TeachingResult | GestureTeachingResult:
        """With `gesture`, `clips` may list files that together hold the repetitions, instead of the sources."""
        sources = _make_sources(camera, imu, recording, hints)
        return teach_from_sources(
            sources,
            label,
            self.state,
            self.model,
            seconds=seconds,
            method=method,
            gesture=gesture,
            clips=[Path(clip) for clip in clips],
        )

    def classes(self) -> ClassList:
        return self._class_manager.list_classes()

    def forget(self, label: str) -> ChangeResult:
        return self._class_manager.forget(label)

    def undo(self) -> ChangeResult:
        return self._class_manager.undo()

    def evaluate(self, dataset: PathArgument, split: str = "test", *, label_map: LabelMap | None = None) -> Evaluation:
        """Evaluate the model, with the taught classes and gestures, on `split` of `dataset`. See `eval --map-label`."""
        model = self._class_manager.load_personalised_model()
        return evaluate_dataset(model, open_evaluation_dataset(model, Path(dataset)), split, label_map)

    def _load_model(self, detects_gestures: bool) -> Model:
        model = self._class_manager.load_personalised_model()
        return model if detects_gestures else replace(model, gestures=NO_GESTURES)


def _make_sources(
    camera: PathArgument | None,
    imu: PathArgument | Sequence[PathArgument],
    recording: PathArgument | None,
    hints: LogHints | None,
) -> Sources:
    imu_sources = [imu] if isinstance(imu, str | PathLike) else imu
    return Sources(
        fspath(camera) if camera else None,
        tuple(fspath(source) for source in imu_sources),
        Path(recording) if recording else None,
        hints or LogHints(),
    )
