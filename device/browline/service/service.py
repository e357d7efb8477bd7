"""The running service: it owns the inference loop, feeds it readings and reports its status."""

import logging
import os
import threading
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from browline.diagnostics.board_health import BoardHealth, read_board_health
from browline.diary.writer import DiaryWriter
from browline.errors import BrowlineError
from browline.feeds.feed import Feed, make_calibrator
from browline.model.archive import Model
from browline.os_errors import describe_error
from browline.outputs.actions import ActionRunner
from browline.outputs.broadcast import Broadcast
from browline.pipeline.options import PipelineOptions
from browline.samples import SensorName
from browline.service import memory
from browline.service.inference_loop import InferenceLoop, ModelFailedError
from browline.service.job_failures import JobFailureLog
from browline.service.jobs import JobManager
from browline.service.messages import ServiceStatus
from browline.service.model_manager import ModelManager
from browline.service.reading_subscriptions import ReadingSubscriptions
from browline.service.systemd.notification import Systemd
from browline.state.settings import load_settings
from browline.teaching.demonstration import MAX_DEMONSTRATION_S, MIN_EXTRA_DURATION_S
from browline.teaching.gesture_demonstration import RECOMMENDED_REPETITIONS

log = logging.getLogger(__name__)

MAINTENANCE_INTERVAL_S = 5.0


class Service:
    """`feed` supplies uncalibrated readings, because the `calibrate` command needs them."""

    def __init__(
        self,
        state_directory: Path,
        feed: Feed,
        model: Model,
        diary: DiaryWriter,
        actions: ActionRunner,
        options: PipelineOptions,
    ) -> None:
        self.state_directory, self.feed, self.diary, self.actions = state_directory, feed, diary, actions
        self.broadcast = Broadcast()
        self.subscriptions = ReadingSubscriptions(feed)
        self.job_failures = JobFailureLog(state_directory)
        self.jobs = JobManager(self.job_failures)
        self.loop = InferenceLoop(model, feed.sensors, self.broadcast.publish, options)
        self.model_manager = ModelManager(state_directory, feed, self.loop)
        self.board_health = BoardHealth()
        self.dashboard_url: str | None = None
        """The URL without the token."""
        self._user_class_error: str | None = None
        self._start_s = time.monotonic()
        self.load_calibration()

    def run(self, systemd: Systemd | None = None) -> None:
        """Process readings until the feed ends or `feed.stop` is called."""
        systemd, stop_event = systemd or Systemd(), threading.Event()
        threading.Thread(target=self._run_maintenance, args=[stop_event], name="maintenance", daemon=True).start()
        systemd.notify("READY=1")
        try:
            for raw_reading in self.feed:
                try:
                    self.loop.process_reading(self._calibrate_reading(raw_reading))
                except ModelFailedError as error:
                    self.model_manager.activate_fallback_model(error)
                if raw_reading is not None:
                    self.subscriptions.put(raw_reading)
                    systemd.record_progress()
            self.loop.finish()
        finally:
            systemd.notify("STOPPING=1")
            stop_event.set()
            self.loop.close()
            self.jobs.close()

    def load_calibration(self) -> None:
        self.calibration = load_settings(self.state_directory).get_calibration(*self.feed.sources.calibration_key)
        self._calibrate_reading = make_calibrator(self.calibration)

    def get_status(self) -> ServiceStatus:
        model, decision, start_event = self.loop.model, self.loop.decision, self.loop.start_event
        shedder = self.loop.load_shedder
        faults = decision.faults if decision else {}
        return ServiceStatus(
            pid=os.getpid(),
            uptime_s=round(time.monotonic() - self._start_s, 1),
            model={"name": model.path.name, "checksum": model.checksum, "window_s": model.layout.window_s},
            labels=list(model.classifier.labels),
            user_labels=[user_class.label for user_class in model.classifier.user_classes],
            groups={name: sorted(classes) for name, classes in model.classifier.taxonomy.groups.items()},
            gesture_labels=list(model.gestures.labels),
            recent_gestures=self.loop.list_recent_gestures(),
            actions=self.actions.get_status(),
            user_class_revision=str(self.model_manager.revision),
            user_class_error=self._user_class_error,
            demonstration_limits={
                "min_s": model.layout.window_s + MIN_EXTRA_DURATION_S,
                "max_s": MAX_DEMONSTRATION_S,
                "repetitions": RECOMMENDED_REPETITIONS,
                "sensors": sorted(model.layout.sensors),
            },
            decision=decision.to_json() | {"probabilities": decision.probabilities} if decision else None,
            start_event=start_event.to_json() if start_event else None,
            sensors={name: sensor | {"fault": faults.get(name)} for name, sensor in self._describe_sensors().items()},
            imu_sample_count=self.subscriptions.imu_sample_count,
            load=round(shedder.load, 3),
            load_shedding={
                "reason": shedder.reason,
                "frames_per_s": shedder.frames_per_s,
                "frames": shedder.shed_frame_count,
            },
            dropped_message_count=self.broadcast.dropped_count,
            board_health=asdict(self.board_health),
            jobs=self.jobs.to_json(),
            job_failures=self.job_failures.to_json(),
            diary=self.diary.get_status(),
            dashboard_url=self.dashboard_url,
        )

    def _describe_sensors(self) -> dict[SensorName, dict[str, Any]]:
        sources = self.feed.sources
        if sources.is_live:
            return {name: asdict(health) for name, health in self.feed.get_health().items()}
        source_names = {"camera": sources.camera, "imu": " ".join(sources.imu)}
        state = "simulated" if sources.is_simulated else "replayed"
        return {
            name: {"source": source_names[name] or str(sources.recording), "state": state} for name in self.feed.sensors
        }

    def _run_maintenance(self, stop_event: threading.Event) -> None:
        """Run the periodic tasks that can block on the disk or on a subprocess, outside the loop's thread."""
        last_work_key = None
        while not stop_event.is_set():
            self.board_health = read_board_health()
            self.loop.load_shedder.record_temperature(self.board_health.temperature_c)
            try:
                self.model_manager.refresh_classes()
                self._user_class_error = None
            except (BrowlineError, OSError) as error:
                message = describe_error(error)
                if message != self._user_class_error and not stop_event.is_set():
                    log.warning("The taught classes cannot be read: %s", message)
                self._user_class_error = message
            with suppress(BrowlineError):  # the diary's status reports the error
                self.diary.correct_clock()
            # Memory is released only after a model switch or a completed job, since garbage collection is slow.
            work_key = id(self.loop.model), [job["id"] for job in self.jobs.to_json().values() if job["outcome"]]
            if work_key != last_work_key:
                last_work_key = work_key
                memory.release_free_memory()
            stop_event.wait(MAINTENANCE_INTERVAL_S)
