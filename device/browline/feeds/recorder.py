"""Records readings on a writer thread, so that a slow SD card never blocks the sensors or the pipeline."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from browline.errors import BrowlineError, InputError, SensorError
from browline.feeds.feed import Feed
from browline.labels import normalise_label
from browline.output_paths import check_output_directory
from browline.recordings.format import SUFFIX
from browline.recordings.label_file import get_labels_path, write_label_file
from browline.recordings.store import generate_recording_name, get_free_bytes
from browline.recordings.writer import RecordingWriter
from browline.samples import (
    RATE_HZ,
    SECOND_NS,
    Frame,
    ImuBatch,
    Reading,
    SensorName,
    get_end_ns,
    get_sensor_name,
    get_start_ns,
)
from browline.state.ownership import create_directories

log = logging.getLogger(__name__)

SAVE_INTERVAL_S = 0.5
MAX_SECONDS = 4 * 3600  # the index stays in memory until the end
MAX_QUEUED_FRAMES = RATE_HZ
MAX_QUEUED_BATCHES = 6000  # ten minutes
NO_DATA_TIMEOUT_S = 5.0
MAX_SENSOR_SKEW_NS = 2 * SECOND_NS


@dataclass(frozen=True)
class RecordingStatus:
    path: Path
    label: str | None
    subject: str | None
    running: bool
    seconds: float
    bytes: int
    frames: int
    samples: int
    dropped_frames: int
    dropped_samples: int
    problem: str | None
    """The reason why the recording ended early, if it did."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"path": str(self.path), "seconds": round(self.seconds, 3)}

    def text(self) -> str:
        if not (self.running or self.frames or self.samples):
            return f"Nothing was recorded: {self.problem}"
        text = f"{'Recording' if self.running else 'Recorded'} {self.seconds:.1f} s ({self.bytes / 1e6:.1f} MB)"
        text += f" in {self.path}."
        if self.dropped_frames or self.dropped_samples:
            text += f" The card or processor was too slow for {self.dropped_frames} frames"
            text += f" and {self.dropped_samples} IMU samples." if self.dropped_samples else "."
        return f"{text} It ended early: {self.problem}" if self.problem else text


class Recorder:
    def __init__(
        self,
        output_path: Path,
        sensors: Collection[SensorName],
        *,
        label: str | None = None,
        subject: str | None = None,
        seconds: float | None = None,
        details: Mapping[str, object] | None = None,
    ) -> None:
        """`output_path` is a directory or a new .mcap file. `details`, such as the sources, are stored as metadata."""
        self._label, self._subject = (None if name is None else normalise_label(name) for name in (label, subject))
        if seconds is not None and not 0 < seconds <= MAX_SECONDS:
            raise InputError(
                f"a recording lasts more than 0 and at most {MAX_SECONDS} s, not {seconds:g} s. Change --seconds."
            )
        self._seconds = seconds
        now = datetime.now().astimezone()
        self._path = _prepare_output_path(
            output_path if output_path.suffix.lower() == SUFFIX else output_path / generate_recording_name(now)
        )
        metadata = {**(details or {}), "started": now.isoformat(), "label": self._label, "subject": self._subject}
        self._writer = RecordingWriter(self._path, {key: str(value) for key, value in metadata.items() if value})
        write_label_file(self._path, self._label, self._subject)

        self._condition = threading.Condition()
        self._frames: deque[Frame] = deque()
        self._batches: deque[ImuBatch] = deque()
        self._unfinished_sensors = set(sensors)
        self._dropped_frames = self._dropped_samples = 0
        self._after_gap = self._is_ending = False
        self._error: str | None = None
        self._first_ns: int | None = None
        self._span_ns = self._wall_offset_ns = 0
        self._start_s = self._last_received_s = time.monotonic()
        self._thread = threading.Thread(target=self._run_writer, name="recorder", daemon=True)
        self._thread.start()

    @property
    def is_ending(self) -> bool:
        """Whether `push` ignores further readings."""
        return self._is_ending

    def push(self, reading: Reading | None, *, wait: bool = False) -> None:
        """Queue `reading`. If the queue is full, drop and count it, or block if `wait` is set."""
        if reading is None or (isinstance(reading, ImuBatch) and not len(reading)):
            return
        with self._condition:
            if wait:
                self._condition.wait_for(lambda: self._is_ending or self._has_capacity(reading))
            if not self._is_ending and (trimmed := self._trim_to_duration(reading)) is not None:
                self._enqueue_reading(trimmed)
            self._condition.notify_all()

    def get_status(self) -> RecordingStatus:
        return RecordingStatus(
            path=self._path,
            label=self._label,
            subject=self._subject,
            running=self._thread.is_alive(),
            seconds=self._span_ns / SECOND_NS,
            bytes=self._writer.byte_count,
            frames=self._writer.frame_count,
            samples=self._writer.sample_count,
            dropped_frames=self._dropped_frames,
            dropped_samples=self._dropped_samples,
            problem=self._error,
        )

    def finish(self) -> RecordingStatus:
        self._request_stop()
        self._thread.join()
        return self.get_status()

    def _trim_to_duration(self, reading: Reading) -> Reading | None:
        """Return the part of `reading` before the time limit. Stop once every sensor has passed the limit."""
        self._last_received_s = time.monotonic()
        if self._first_ns is None:
            # The wall clock may jump, so it is read once.
            self._first_ns, self._wall_offset_ns = get_start_ns(reading), time.time_ns() - get_end_ns(reading)
        limit_ns = self._first_ns + round((self._seconds or MAX_SECONDS) * SECOND_NS)
        if get_end_ns(reading) >= limit_ns:
            self._unfinished_sensors.discard(get_sensor_name(reading))
            if not self._unfinished_sensors or get_end_ns(reading) >= limit_ns + MAX_SENSOR_SKEW_NS:
                self._request_stop(None if self._seconds else f"a recording lasts {MAX_SECONDS // 3600} hours at most.")
            if isinstance(reading, Frame) or get_start_ns(reading) >= limit_ns:
                return None
            reading = reading[: int(reading.t_ns.searchsorted(limit_ns))]
        self._span_ns = max(self._span_ns, get_end_ns(reading) - self._first_ns)
        return reading

    def _has_capacity(self, reading: Reading) -> bool:
        if isinstance(reading, Frame):
            return len(self._frames) < MAX_QUEUED_FRAMES
        return len(self._batches) < MAX_QUEUED_BATCHES

    def _enqueue_reading(self, reading: Reading) -> None:
        if isinstance(reading, Frame):
            if self._has_capacity(reading):
                self._frames.append(reading.shift_time(self._wall_offset_ns))
            else:
                self._dropped_frames += 1
        elif self._has_capacity(reading):
            after_gap, self._after_gap = reading.after_gap or self._after_gap, False
            self._batches.append(ImuBatch(reading.t_ns + self._wall_offset_ns, reading.values, after_gap))
        else:
            self._dropped_samples += len(reading)
            self._after_gap = True

    def _request_stop(self, error: str | None = None) -> None:
        with self._condition:
            self._is_ending, self._error = True, self._error or error
            self._condition.notify_all()

    def _run_writer(self) -> None:
        try:
            with closing(self._writer):
                while self._write_queued(SAVE_INTERVAL_S):
                    self._writer.save()
                    self._check_stop_conditions()
                self._writer.finish()
        except OSError as error:
            self._request_stop(f"it could not be written ({error.strerror}). Check the SD card and its free space.")
        except BrowlineError as error:  # a lazily decoded image is invalid
            self._request_stop(str(error))
        finally:
            self._request_stop()
            self._frames.clear()
        if not (self._writer.frame_count or self._writer.sample_count):
            self._request_stop(
                "it ended before any sensor delivered a reading. If you did not stop it, run `browline doctor`."
            )
            with suppress(OSError):
                self._path.unlink()
                get_labels_path(self._path).unlink()
        elif self._error:
            log.warning("The recording %s has ended: %s", self._path.name, self._error)

    def _write_queued(self, seconds: float) -> bool:
        """Write queued readings for `seconds`. Return False once the recorder is ending and the queues are empty."""
        deadline = time.monotonic() + seconds
        while (remaining_s := deadline - time.monotonic()) > 0:
            with self._condition:
                self._condition.wait_for(lambda: self._is_ending or self._frames or self._batches, remaining_s)
                if self._is_ending and not (self._frames or self._batches):
                    return False
                batches, self._batches = self._batches, deque()
                frame = self._frames.popleft() if self._frames else None
                self._condition.notify_all()
            for batch in batches:
                self._writer.add_samples(batch)
            if frame is not None:
                self._writer.add_frame(frame)
        return True

    def _check_stop_conditions(self) -> None:
        now = time.monotonic()
        if get_free_bytes(self._path.parent) <= 0:
            self._request_stop("the card is nearly full. Free space with `browline pull --remove`.")
        elif now - self._start_s > (self._seconds or MAX_SECONDS) and now - self._last_received_s > NO_DATA_TIMEOUT_S:
            self._request_stop("the sensors stopped delivering readings. Run `browline doctor`.")


def record_feed(
    feed: Feed,
    output_path: Path,
    *,
    label: str | None = None,
    subject: str | None = None,
    seconds: float | None = None,
    report_progress: Callable[[str], object] = log.info,
) -> RecordingStatus:
    """Record until the feed ends, or for `seconds`."""
    sources = feed.sources
    details = {"camera": sources.camera, "imu": " ".join(sources.imu)}
    recorder = Recorder(output_path, feed.sensors, label=label, subject=subject, seconds=seconds, details=details)
    report_progress(f"Recording for {seconds:g} s. Ctrl+C ends it." if seconds else "Recording. Ctrl+C ends it.")
    try:
        for reading in feed:
            recorder.push(reading, wait=not sources.is_live)
            if recorder.is_ending:
                break
    finally:
        status = recorder.finish()
    if not (status.frames or status.samples):
        raise SensorError(f"nothing was recorded: {status.problem}")
    return status


def _prepare_output_path(path: Path) -> Path:
    check_output_directory(path.parent)
    create_directories(path.parent)
    if existing_path := next(filter(os.path.lexists, (path, get_labels_path(path))), None):
        raise InputError(f"{existing_path} exists and was not overwritten. Choose another name.")
    if get_free_bytes(path.parent) <= 0:
        raise InputError(
            f"the disk of {path.parent} is nearly full. Free space, for example with `browline pull --remove`."
        )
    return path
