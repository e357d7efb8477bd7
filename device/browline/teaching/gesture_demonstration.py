"""Records a demonstration of a gesture, counts its repetitions as they arrive, and extracts them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from browline.errors import InputError
from browline.gestures.fitting import validate_repetitions
from browline.gestures.repetitions import (
    MIN_COVERAGE,
    MIN_REPETITIONS,
    SIGNAL_SENSORS,
    STEP_LIMITS,
    GestureSignal,
    Repetition,
    find_repetitions,
    segment_demonstration,
    select_similar_movements,
)
from browline.inference.layout import SERIES_RATES_HZ, EncoderSpec
from browline.pipeline.align import Aligner, Tick
from browline.pipeline.flow import make_thumbnail
from browline.pipeline.options import PROCESS_ALL_FRAMES
from browline.pipeline.sensor_faults import ImuMonitor
from browline.pipeline.steps import Steps
from browline.readings import split_batch
from browline.recordings.spans import Span
from browline.samples import RATE_HZ, SECOND_NS, Float32Array, Frame, ImuBatch, Reading, SensorName, get_sensor_name
from browline.teaching.demonstration import validate_max_duration
from browline.teaching.validation import DemonstrationValidator

RECOMMENDED_REPETITIONS = 5
COMPLETION_PAUSE_S = 2.5
MAX_COUNTED_S = 60  # the live count covers this much of the latest signal, which bounds its cost
SPAN_MARGIN_S = 1.0


class SignalRun(NamedTuple):
    """Steps of one signal without a gap."""

    start_s: float
    steps: Float32Array


@dataclass(frozen=True)
class GestureClip:
    """One file or live session. A demonstration has one or more."""

    duration_s: float
    runs: dict[GestureSignal, list[SignalRun]]
    faults: dict[GestureSignal, str]
    """The error message for each signal that cannot be used."""
    spans: Sequence[Span] = ()
    """The spans of the gesture from a label file."""


class RepetitionCount(NamedTuple):
    repetition_count: int
    is_complete: bool
    """RECOMMENDED_REPETITIONS were followed by COMPLETION_PAUSE_S without movement."""


class GestureRecorder:
    def __init__(self, sensors: Collection[SensorName], origin_ns: int | None = None) -> None:
        """Times count from the timestamp `origin_ns`, which defaults to that of the first reading."""
        self._signals = [signal for signal, sensor in SIGNAL_SENSORS.items() if sensor in sensors]
        encoders = [EncoderSpec(signal, signal, SERIES_RATES_HZ[signal], 1) for signal in self._signals]
        self._aligner = Aligner(encoders, sensors, options=PROCESS_ALL_FRAMES, origin_ns=origin_ns)
        self._steps: dict[GestureSignal, list[Steps]] = {signal: [] for signal in self._signals}
        self._step_counts = dict.fromkeys(self._signals, 0)
        self._validators = {sensor: DemonstrationValidator(needs_gyro=True) for sensor in sensors}
        self._segment_batches: list[ImuBatch] = []
        self._segment_frames: list[Frame] = []
        self._has_gyro = False
        self.duration_s = 0.0

    def push(self, reading: Reading) -> bool:
        """Return whether the signals have new steps."""
        previous_duration_s = self.duration_s
        if get_sensor_name(reading) in self._validators:
            for chunk in [reading] if isinstance(reading, Frame) else split_batch(reading):
                if isinstance(chunk, Frame):
                    self._segment_frames[1:] = [chunk]  # only the first and the latest frame are validated
                else:
                    self._segment_batches.append(chunk)
                    self._has_gyro |= chunk.has_gyro
                for tick in self._aligner.push(chunk):
                    self._add_tick(tick)
        return self.duration_s > previous_duration_s

    def count_repetitions(self) -> RepetitionCount:
        """Count in the IMU signal if it has similar movements, and otherwise in the signal that has more."""
        counts = []
        for signal in self._signals:
            runs = [run.steps for run in self._get_runs(signal, max(self.duration_s - MAX_COUNTED_S, 0))]
            segmentation = segment_demonstration(runs, signal)
            count = len(segmentation.repetitions)
            is_complete = count >= RECOMMENDED_REPETITIONS and segmentation.coverage >= MIN_COVERAGE
            if is_complete:
                last = segmentation.movements[-1]
                is_complete = len(last.steps) - last.stop >= COMPLETION_PAUSE_S * SERIES_RATES_HZ[signal]
            counts.append(RepetitionCount(count, is_complete))
            if count > 1:
                break
        return max(counts)

    def finish(self, spans: Sequence[Span] = ()) -> GestureClip:
        for tick in self._aligner.finish():
            self._add_tick(tick)
        faults = {}
        for signal in self._signals:
            sensor = SIGNAL_SENSORS[signal]
            if fault := self._validators[sensor].find_fault(self.duration_s, [sensor]):
                faults[signal] = fault
        if "imu" in self._validators and self._validators["imu"].sensors and not self._has_gyro:
            faults["imu"] = "the IMU has no gyro, which a head gesture requires. Supply the gyro"
        runs = {signal: self._get_runs(signal) for signal in self._signals}
        if _has_stuck_axis(runs.get("imu", [])):
            faults.setdefault("imu", "the IMU had a stuck axis for most of it. Check it with `browline doctor`")
        return GestureClip(self.duration_s, runs, faults, spans)

    def _add_tick(self, tick: Tick) -> None:
        validate_max_duration(t_s := tick.t_ns / SECOND_NS)
        for signal in self._signals:
            steps = tick.steps[signal]
            # The aligner omits the steps of a long gap.
            period_ns = round(SECOND_NS / SERIES_RATES_HZ[signal])
            omitted_count = max(tick.t_ns // period_ns + 1 - self._step_counts[signal] - len(steps.valid), 0)
            self._steps[signal] += [Steps.make_missing(omitted_count, steps.values.shape[1:]), steps]
            self._step_counts[signal] += omitted_count + len(steps.valid)
        if int(t_s) > int(self.duration_s) or tick.is_last:
            if self._segment_batches:
                self._validators["imu"].add_segment(self._segment_batches, [])
            if self._segment_frames:
                self._validators["camera"].add_segment(
                    [], [make_thumbnail(frame.rgb) for frame in self._segment_frames]
                )
            self._segment_batches, self._segment_frames = [], []
        self.duration_s = t_s

    def _get_runs(self, signal: GestureSignal, start_s: float = 0) -> list[SignalRun]:
        if not self._steps[signal]:
            return []
        rate_hz = SERIES_RATES_HZ[signal]
        self._steps[signal] = [steps := Steps.concatenate(self._steps[signal])]
        first = round(start_s * rate_hz)
        return [
            SignalRun(max(run.start, first) / rate_hz, steps.values[max(run.start, first) : run.stop])
            for run in steps.find_valid_runs()
            if run.stop > first
        ]


def _has_stuck_axis(runs: Sequence[SignalRun]) -> bool:
    """Return whether `ImuMonitor` reports a stuck axis for over half of the seconds in `runs`."""
    monitor, stuck_flags = ImuMonitor(("acc", "gyro")), []
    for run in runs:
        for values in np.split(run.steps, range(RATE_HZ, len(run.steps), RATE_HZ)):
            monitor.add_steps(Steps(values, np.ones(len(values), bool)))
            stuck_flags.append(monitor.fault == "stuck axis")
    return 2 * sum(stuck_flags) > len(stuck_flags)


def extract_new_gesture(clips: Sequence[GestureClip]) -> tuple[GestureSignal, list[Repetition]]:
    """Return the first signal that has repetitions, trying the IMU first. Raise InputError if none has."""
    errors = []
    for signal in SIGNAL_SENSORS:
        if any(signal in clip.runs for clip in clips):
            try:
                return signal, _extract_repetitions(clips, signal, MIN_REPETITIONS)
            except InputError as error:
                errors.append((SIGNAL_SENSORS[signal], error))
    reasons = str(errors[0][1]) if len(errors) == 1 else " ".join(f"In the {name}: {error}" for name, error in errors)
    raise InputError(f"the gesture was not learnt{':' if len(errors) == 1 else '.'} {reasons}")


def extract_additional_repetitions(
    clips: Sequence[GestureClip], label: str, signal: GestureSignal, stored: Sequence[Repetition]
) -> list[Repetition]:
    """Return the repetitions that resemble `stored`. One is enough, but they must be the majority."""
    if not any(signal in clip.runs for clip in clips):
        raise InputError(f"{label!r} is a gesture of the {SIGNAL_SENSORS[signal]}. Give --{SIGNAL_SENSORS[signal]}.")
    try:
        repetitions = _extract_repetitions(clips, signal, 1 if stored else MIN_REPETITIONS)
    except InputError as error:
        raise InputError(f"the repetitions were not learnt: {error}") from error
    if not stored:
        return repetitions
    members = select_similar_movements([*stored, *repetitions], signal, [1.0] * len(stored) + [0.0] * len(repetitions))
    similar = [repetitions[index - len(stored)] for index in members if index >= len(stored)]
    if 2 * len(similar) <= len(repetitions):
        raise InputError(
            f"the repetitions were not learnt: {len(similar)} of {len(repetitions)} resemble the stored ones of "
            f"{label!r}. Use another label, or forget {label!r} and teach it again."
        )
    return similar


def _extract_repetitions(clips: Sequence[GestureClip], signal: GestureSignal, min_count: int) -> list[Repetition]:
    clips = [clip for clip in clips if signal in clip.runs]
    for clip in clips:
        if signal in clip.faults:
            raise InputError(f"{clip.faults[signal]}, and teach again.")
    max_span_s = STEP_LIMITS[signal][1] / SERIES_RATES_HZ[signal] + SPAN_MARGIN_S
    if all(clip.spans and all(span.end_s - span.start_s <= max_span_s for span in clip.spans) for clip in clips):
        spans = [span for clip in clips for span in _intersect_spans(clip, signal, margin_s=0)]
        return validate_repetitions(spans, signal, min_count)
    runs = [span.movement for clip in clips for span in _intersect_spans(clip, signal, SPAN_MARGIN_S)]
    return find_repetitions(runs, signal, min_count)


def _intersect_spans(clip: GestureClip, signal: GestureSignal, margin_s: float) -> list[Repetition]:
    """Return the part of each run that lies in each of the clip's spans. Without spans, return the whole runs."""
    parts = []
    for run in clip.runs[signal]:
        for span in clip.spans or [Span(0, np.inf, "")]:
            bounds_s = np.array([span.start_s - margin_s, span.end_s + margin_s]) - run.start_s
            start, stop = (bounds_s * SERIES_RATES_HZ[signal]).clip(0, len(run.steps)).round().astype(int).tolist()
            if start < stop:
                parts.append(Repetition(run.steps, start, stop))
    return parts
