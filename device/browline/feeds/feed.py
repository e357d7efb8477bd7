"""Opens the sources of `--camera`, `--imu` or `--recording` (files, live sensors or `sim`) as one stream."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from browline.errors import InputError
from browline.logs import LogHints, read_imu_log
from browline.readings import split_batch, validate_imu_rate
from browline.recordings.format import SUFFIX
from browline.recordings.pairing import pair_video_and_imu
from browline.recordings.reader import open_recording
from browline.samples import SECOND_NS, Frame, ImuBatch, Reading, SensorName, get_end_ns, get_start_ns
from browline.sensors.live import HEARTBEAT_INTERVAL_S, LiveFeed
from browline.sensors.sensor import SensorHealth
from browline.sensors.sources import create_camera_sensor, create_imu_sensor, is_live
from browline.state.settings import Calibration, Settings, Source

log = logging.getLogger(__name__)

SIMULATED = "sim"


@dataclass(frozen=True)
class Sources:
    camera: str | None = None
    imu: tuple[str, ...] = ()
    """One source, or an accelerometer file and a gyro file."""
    recording: Path | None = None
    hints: LogHints = field(default_factory=LogHints)

    @property
    def names(self) -> list[str]:
        return [*([self.camera] if self.camera else []), *self.imu]

    @property
    def is_live(self) -> bool:
        return any(map(is_live, self.names))

    @property
    def is_simulated(self) -> bool:
        return SIMULATED in self.names

    @property
    def calibration_key(self) -> tuple[Source, Source]:
        """The camera and IMU sources under which the settings store a calibration."""
        return self.recording or self.camera, self.recording or self.imu

    def apply_defaults(self, settings: Settings) -> Self:
        """Return the sensors of `settings` if no source is named. Naming any source overrides both."""
        if self.names or self.recording:
            return self
        hints = LogHints(**msgspec.structs.asdict(settings.imu_format)) if self.hints == LogHints() else self.hints
        return replace(self, camera=settings.camera, imu=(settings.imu,) if settings.imu else (), hints=hints)

    def validate(self) -> None:
        if not (self.names or self.recording):
            raise InputError(
                "no sensor is named. Give --imu, --camera or both (a file, or a source such as i2c:1 or picamera2; "
                "`browline doctor` finds what is attached), or set them in settings.toml."
            )
        if recording_name := next((name for name in self.names if name.lower().endswith(SUFFIX)), None):
            raise InputError(f"{recording_name} is a recording. Give it as --recording, which gives both sensors.")
        if self.recording and self.names:
            raise InputError("--recording gives both sensors. Leave out --camera and --imu.")
        if len({(is_live(name), name == SIMULATED) for name in self.names}) > 1:
            raise InputError(
                f"{' and '.join(self.names)} share no clock. Give only files, only live sensors, or only sim."
            )
        if len(self.imu) > (1 if self.is_live or self.is_simulated else 2):
            raise InputError("too many --imu. Give one, or two files: the accelerometer's and the gyro's.")


@dataclass(frozen=True)
class Feed:
    """Readings in time order. In real time, None is a heartbeat after HEARTBEAT_INTERVAL_S without a reading."""

    sources: Sources
    sensors: frozenset[SensorName]
    readings: Iterator[Reading | None]
    stop: Callable[[], None]
    """Ends the iteration. It is safe to call from any thread and from a signal handler."""
    get_health: Callable[[], dict[SensorName, SensorHealth]] = dict
    """Returns the health of each live sensor."""

    def __iter__(self) -> Iterator[Reading | None]:
        return self.readings


@contextmanager
def open_feed(
    sources: Sources,
    settings: Settings | None = None,
    *,
    fast: bool = False,
    calibrated: bool = True,
    allow_missing_sensor: bool = False,
) -> Iterator[Feed]:
    """Files play in real time unless `fast`. The simulated routine repeats indefinitely, or runs once if `fast`.

    With `allow_missing_sensor`, one live sensor is enough to start, and the other is retried until it connects.
    `settings.camera_rotation` applies to a live camera only, as a recording already contains the rotated frames.
    """
    settings = settings or Settings()
    sources = sources.apply_defaults(settings)
    sources.validate()
    camera, imu = sources.camera, sources.imu
    sensors: dict[SensorName, object] = {"camera": camera, "imu": imu}
    available_sensors = frozenset(name for name, source in sensors.items() if source)
    calibration = settings.get_calibration(*sources.calibration_key) if calibrated else Calibration()
    with ExitStack() as stack:
        if sources.is_live:
            live_feed = LiveFeed(
                create_camera_sensor(camera, settings.camera_rotation) if camera else None,
                create_imu_sensor(imu[0], sources.hints) if imu else None,
                allow_missing_sensor=allow_missing_sensor,
            )
            stack.enter_context(live_feed)
            yield Feed(
                sources,
                available_sensors,
                apply_calibration(live_feed, calibration),
                live_feed.stop,
                live_feed.get_health,
            )
            return
        if sources.is_simulated:
            from browline.emulators.wearer import SimulatedWearer

            log.warning("These readings are simulated: no sensor is being read.")
            readings = SimulatedWearer().iter_routine(available_sensors, rounds=1 if fast else None)
        elif sources.recording:
            recording = open_recording(sources.recording)
            available_sensors, readings = recording.sensors, recording.iter_readings()
        else:
            readings = _read_files(sources)
        stop_event = threading.Event()
        yield Feed(
            sources,
            available_sensors,
            apply_calibration(play_readings(readings, stop_event, fast=fast), calibration),
            stop_event.set,
        )


def _read_files(sources: Sources) -> Iterator[Reading]:
    samples = None
    if sources.imu:
        samples = read_imu_log([Path(name) for name in sources.imu], sources.hints).samples
        validate_imu_rate(samples, sources.imu[0])
    return pair_video_and_imu(Path(sources.camera) if sources.camera else None, samples)


def play_readings(readings: Iterable[Reading], stop_event: threading.Event, *, fast: bool) -> Iterator[Reading | None]:
    """Yield each reading at the time when a sensor would have delivered it, or immediately if `fast`."""
    clock_offset_ns = None
    for unsplit_reading in readings:
        for reading in [unsplit_reading] if isinstance(unsplit_reading, Frame) else split_batch(unsplit_reading):
            if not fast:
                clock_offset_ns = (
                    time.monotonic_ns() - get_start_ns(reading) if clock_offset_ns is None else clock_offset_ns
                )
                while (
                    wait_s := (get_end_ns(reading) + clock_offset_ns - time.monotonic_ns()) / SECOND_NS
                ) > 0 and not stop_event.is_set():
                    time.sleep(min(wait_s, HEARTBEAT_INTERVAL_S))
                    if wait_s > HEARTBEAT_INTERVAL_S:
                        yield None
            if stop_event.is_set():
                return
            yield reading


def apply_calibration(readings: Iterable[Reading | None], calibration: Calibration) -> Iterator[Reading | None]:
    return map(make_calibrator(calibration), readings)


def make_calibrator(calibration: Calibration) -> Callable[[Reading | None], Reading | None]:
    """Return a function that subtracts the gyro bias from an IMU batch and shifts it to the camera's clock."""
    if calibration == Calibration():
        return lambda reading: reading
    bias, offset_ns = np.array([0, 0, 0, *calibration.gyro_bias_rad_s], np.float32), round(calibration.offset_ms * 1e6)
    return lambda reading: (
        ImuBatch(reading.t_ns - offset_ns, reading.values - bias, reading.after_gap)
        if isinstance(reading, ImuBatch)
        else reading
    )
