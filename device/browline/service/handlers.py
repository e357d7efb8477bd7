"""One handler per command. Its fields are the request body; `run_in_service` and `run_locally` are its two paths."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar, Literal, TypeAlias

from msgspec import Meta, Struct, field

from browline.calibration.measure import CalibrationResult
from browline.calibration.session import calibrate_sources, measure_feed, save_calibration
from browline.diagnostics.board_health import read_board_health
from browline.diagnostics.check_result import CheckResult
from browline.diagnostics.runner import check_readings, run_diagnostics
from browline.diagnostics.system_checks import check_board
from browline.errors import InputError
from browline.feeds.feed import Feed, Sources, open_feed
from browline.feeds.recorder import RecordingStatus, record_feed
from browline.labels import normalise_label, validate_class_label
from browline.pipeline.options import PipelineOptions
from browline.recordings.store import get_recordings_directory
from browline.registry.installed_models import resolve_model
from browline.samples import SensorName
from browline.sensors.recovery import SENSOR_DISPLAY_NAMES
from browline.sensors.sensor import SensorHealth
from browline.sensors.sources import is_live
from browline.service.jobs import CANCELLED_TEACHING_MESSAGE, INTERRUPTION_MESSAGES, Job
from browline.service.messages import CommandResult
from browline.service.service import Service
from browline.state.settings import Calibration, TeachingMethod, load_settings
from browline.teaching.backup import restore_backup
from browline.teaching.class_manager import ClassManager
from browline.teaching.demonstration import DEFAULT_DEMONSTRATION_S
from browline.teaching.gesture_demonstration import RECOMMENDED_REPETITIONS
from browline.teaching.results import ChangeResult, ClassList, GestureTeachingResult, TeachingResult
from browline.teaching.session import make_prompt, teach_from_feed, teach_from_sources

Seconds: TypeAlias = Annotated[float, Meta(gt=0, le=1e9)]
AbsolutePath: TypeAlias = Annotated[str, Meta(pattern=r"\A/[^\x00]*\Z")]

MAX_CALIBRATION_S = 600


@dataclass(frozen=True)
class LocalContext:
    """The command-line options that replace the service's model and sensors when a command runs locally."""

    state_directory: Path
    model_path: Path | None
    sources: Sources
    options: PipelineOptions
    fast: bool
    register_stop_callback: Callable[[Callable[[], object]], object]
    print_line: Callable[[str], object]
    clip_paths: Sequence[Path] = ()
    """Files that together are one demonstration of a gesture. They replace `sources`."""


class CommandHandler(Struct, forbid_unknown_fields=True, kw_only=True):
    """A command whose result is the response to its request."""

    path_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that name a file. The routes accept them only over the Unix socket."""

    def run_in_service(self, service: Service) -> CommandResult:
        raise NotImplementedError


class ClassCommandHandler(CommandHandler):
    """Reads or edits the user classes. Both paths call `apply_to_classes`."""

    def apply_to_classes(self, class_manager: ClassManager) -> ChangeResult | ClassList:
        raise NotImplementedError

    def run_in_service(self, service: Service) -> CommandResult:
        with service.model_manager.edit_classes() as class_manager:
            return _make_result(self.apply_to_classes(class_manager))

    def run_locally(self, context: LocalContext) -> CommandResult:
        model = resolve_model(context.state_directory, context.model_path)
        return _make_result(self.apply_to_classes(ClassManager(context.state_directory, model)))


class ListClasses(ClassCommandHandler):
    def apply_to_classes(self, class_manager: ClassManager) -> ClassList:
        return class_manager.list_classes()

    def run_in_service(self, service: Service) -> CommandResult:
        """Skip the model lock, which a running `teach` job holds."""
        return _make_result(self.apply_to_classes(service.model_manager.class_manager))


class Forget(ClassCommandHandler):
    label: str = field(name="label")

    def apply_to_classes(self, class_manager: ClassManager) -> ChangeResult:
        return class_manager.forget(self.label)


class ForgetExcessExemplars(ClassCommandHandler):
    def apply_to_classes(self, class_manager: ClassManager) -> ChangeResult:
        return class_manager.forget_excess_exemplars()


class Undo(ClassCommandHandler):
    expected_revision: Annotated[str, Meta(pattern=r"\A[0-9]{1,19}\Z")] | None = field(
        name="expected_revision", default=None
    )
    """From `GET /api/undo`. It is a string because a JavaScript number cannot represent 63 bits."""

    def apply_to_classes(self, class_manager: ClassManager) -> ChangeResult:
        return class_manager.undo(expected_revision=int(self.expected_revision) if self.expected_revision else None)


class Restore(ClassCommandHandler):
    path_fields = ("path",)
    path: AbsolutePath = field(name="path")

    def apply_to_classes(self, class_manager: ClassManager) -> ChangeResult:
        labels = restore_backup(class_manager.state_directory, Path(self.path))
        return ChangeResult.from_restored_labels(labels, class_manager.list_classes())


class RefreshClasses(CommandHandler):
    def run_in_service(self, service: Service) -> CommandResult:
        service.model_manager.refresh_classes()
        return CommandResult({}, "Refreshed.")


class SwitchModel(CommandHandler):
    path_fields = ("path",)
    path: AbsolutePath = field(name="path")

    def run_in_service(self, service: Service) -> CommandResult:
        service.model_manager.switch_model(Path(self.path))
        return CommandResult(service.get_status().model, "The model was changed.")


class StopJob(CommandHandler):
    job_name: Literal["teach", "record", "calibrate", "doctor"] = field(name="job")

    def run_in_service(self, service: Service) -> CommandResult:
        service.jobs.stop_job(self.job_name)
        return CommandResult({}, "Stopping.")


class DismissFailure(CommandHandler):
    job_id: int = field(name="id")

    def run_in_service(self, service: Service) -> CommandResult:
        service.job_failures.dismiss_failure(self.job_id)
        return CommandResult({}, "Dismissed.")


class SensorCommandHandler(CommandHandler, kw_only=True):
    """A command that the service runs as a job, on a subscription to its readings."""

    uses_calibration: ClassVar[bool] = True

    sensors: frozenset[SensorName] = field(name="sensors", default=frozenset())
    """An empty set selects all of the service's sensors."""
    detach: bool = field(name="detach", default=False)
    """Respond immediately, and continue the job. Otherwise the job stops when its client disconnects."""

    def run_job(self, service: Service, job: Job) -> CommandResult:
        raise NotImplementedError

    def _subscribe_to_readings(self, service: Service, job: Job) -> AbstractContextManager[Feed]:
        if missing_sensors := self.sensors - service.feed.sensors:
            name = SENSOR_DISPLAY_NAMES[min(missing_sensors)]
            raise InputError(f"the service has no {name}. Set one in settings.toml, and restart the service.")
        calibration = service.calibration if self.uses_calibration else Calibration()
        return service.subscriptions.open_feed(self.sensors or service.feed.sensors, job.stop_event, calibration)


class Teach(SensorCommandHandler):
    label: str = field(name="label")
    seconds: Seconds | None = field(name="seconds", default=None)
    method: TeachingMethod | None = field(name="method", default=None)
    gesture: bool = field(name="gesture", default=False)
    countdown_s: Annotated[float, Meta(ge=0, le=60)] = field(name="countdown_s", default=0)

    def run_job(self, service: Service, job: Job) -> CommandResult:
        job.label, seconds = validate_class_label(self.label), self.seconds or DEFAULT_DEMONSTRATION_S
        with service.model_manager.edit_classes() as class_manager:
            feed_context = self._open_feed_after_countdown(service, job, seconds)
            report_warning = partial(job.report_progress, level=logging.WARNING)
            return _make_result(
                teach_from_feed(
                    class_manager,
                    feed_context,
                    self.label,
                    seconds,
                    self.method,
                    gesture=self.gesture,
                    report_warning=report_warning,
                    report_repetitions=partial(_report_repetitions, job),
                )
            )

    def run_locally(self, context: LocalContext) -> CommandResult:
        return _make_result(
            teach_from_sources(
                context.sources,
                self.label,
                context.state_directory,
                resolve_model(context.state_directory, context.model_path),
                seconds=self.seconds,
                method=self.method,
                options=context.options,
                gesture=self.gesture,
                clips=context.clip_paths,
            )
        )

    @contextmanager
    def _open_feed_after_countdown(self, service: Service, job: Job, seconds: float) -> Iterator[Feed]:
        subscription = self._subscribe_to_readings(service, job)
        job.set_phase("countdown", self.countdown_s)
        job.stop_event.wait(self.countdown_s)
        try:
            with subscription as feed:
                job.repetition_count = 0 if self.gesture else None
                job.set_phase("demonstrating", seconds)
                job.report_progress(make_prompt(job.label or self.label, seconds, self.gesture))
                yield feed
        finally:
            if job.stop_event.is_set():  # this replaces the "too short" error of a truncated demonstration
                raise InputError(INTERRUPTION_MESSAGES["teach"] if job.is_interrupted else CANCELLED_TEACHING_MESSAGE)
        job.set_phase("learning")


class Record(SensorCommandHandler):
    path_fields = ("path",)
    label: str | None = field(name="label", default=None)
    subject: str | None = field(name="subject", default=None)
    seconds: Seconds | None = field(name="seconds", default=None)
    path: AbsolutePath | None = field(name="path", default=None)

    def run_job(self, service: Service, job: Job) -> CommandResult:
        job.label = self.label and normalise_label(self.label)
        with self._subscribe_to_readings(service, job) as feed:
            job.set_phase("recording", self.seconds)
            status = self._record_feed(feed, service.state_directory, job.report_progress)
        if job.is_interrupted and not status.problem:
            status = replace(status, problem=INTERRUPTION_MESSAGES["record"])
        return _make_result(status)

    def run_locally(self, context: LocalContext) -> CommandResult:
        with open_feed(context.sources, load_settings(context.state_directory), fast=context.fast) as feed:
            context.register_stop_callback(feed.stop)
            return _make_result(self._record_feed(feed, context.state_directory, logging.getLogger(__name__).info))

    def _record_feed(
        self, feed: Feed, state_directory: Path, report_progress: Callable[[str], object]
    ) -> RecordingStatus:
        output_path = Path(self.path) if self.path else get_recordings_directory(state_directory)
        return record_feed(
            feed,
            output_path,
            label=self.label,
            subject=self.subject,
            seconds=self.seconds,
            report_progress=report_progress,
        )


class Calibrate(SensorCommandHandler):
    uses_calibration = False
    seconds: Annotated[float, Meta(gt=0, le=MAX_CALIBRATION_S)] | None = field(name="seconds", default=None)

    def run_job(self, service: Service, job: Job) -> CommandResult:
        with self._subscribe_to_readings(service, job) as feed:
            if "imu" not in feed.sensors:
                raise InputError("a camera is calibrated against an IMU, and there is none.")
            job.set_phase("measuring", self.seconds)
            result = measure_feed(feed, self.seconds, is_worn=True, report_progress=job.report_progress)
        if job.stop_event.is_set():
            raise InputError("the calibration was stopped, and nothing was stored.")
        save_calibration(result, service.feed.sources, service.state_directory)
        service.load_calibration()
        return _make_result(result)

    def run_locally(self, context: LocalContext) -> CommandResult:
        return _make_result(calibrate_sources(context.sources, context.state_directory, self.seconds))


class Doctor(SensorCommandHandler):
    uses_calibration = False
    red: bool = field(name="red", default=False)

    def run_job(self, service: Service, job: Job) -> CommandResult:
        initial_health = service.feed.get_health()

        def get_health() -> dict[SensorName, SensorHealth]:
            """Count only the drops since this job started."""
            return {
                name: replace(health, drops=health.drops - initial_health[name].drops)
                for name, health in service.feed.get_health().items()
                if name in feed.sensors
            }

        with self._subscribe_to_readings(service, job) as feed:
            checks = [*check_board(read_board_health(query_firmware=True)), *check_readings(feed, get_health, self.red)]
        checks.insert(0, _check_service_load(service))
        return CommandResult({"checks": list(map(asdict, checks))}, "\n".join(map(str, checks)))

    def run_locally(self, context: LocalContext) -> CommandResult:
        """Print each check when it completes, since probing a sensor takes seconds. The result has no text."""
        settings = load_settings(context.state_directory)
        sources, checks = context.sources.apply_defaults(settings), []
        camera, imu = (
            source if source and (context.sources.names or is_live(source)) else None
            for source in (sources.camera, next(iter(sources.imu), None))
        )
        for check in run_diagnostics(
            camera, imu, sources.hints, expect_red=self.red, camera_rotation=settings.camera_rotation
        ):
            checks.append(asdict(check))
            context.print_line(str(check))
        return CommandResult({"checks": checks}, "")


def _report_repetitions(job: Job, repetition_count: int) -> None:
    job.repetition_count = repetition_count
    job.report_progress(f"Repetitions: {repetition_count} of {RECOMMENDED_REPETITIONS}")


def _check_service_load(service: Service) -> CheckResult:
    shedder = service.loop.load_shedder
    detail = f"runs {service.loop.model.path.name}, busy for {shedder.load:.0%} of the time"
    if not service.feed.sources.is_live:
        return CheckResult("service", "note", f"{detail}, on no live sensor", "Stop it to check the sensors.")
    if shedder.reason:
        hint = "Cool the board." if shedder.reason == "hot" else "Stop other programs, or flash a smaller model."
        return CheckResult("service", "warn", f"{detail}; it is {shedder.reason}, and sheds frames", hint)
    return CheckResult("service", "ok", detail)


def _make_result(
    result: ChangeResult | ClassList | TeachingResult | GestureTeachingResult | RecordingStatus | CalibrationResult,
) -> CommandResult:
    return CommandResult(result.to_json(), result.text())


COMMAND_HANDLERS: dict[str, type[CommandHandler]] = {
    "classes": ListClasses,
    "forget": Forget,
    "forget-excess-exemplars": ForgetExcessExemplars,
    "undo": Undo,
    "restore": Restore,
    "refresh": RefreshClasses,
    "model": SwitchModel,
    "stop": StopJob,
    "dismiss": DismissFailure,
    "teach": Teach,
    "record": Record,
    "calibrate": Calibrate,
    "doctor": Doctor,
}
