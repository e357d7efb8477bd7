"""Runs the gesture matchers on readings, at a shorter hop than the activity windows, to keep the delay low.

Hops are aligned to time 0, so the output does not depend on playback speed or batch sizes.
"""

from collections.abc import Iterable

from browline.decisions import Gesture
from browline.gestures.everyday import load_everyday_statistics
from browline.gestures.gesture_set import NO_GESTURES, GestureSet
from browline.gestures.hand_matcher import HandMatcher
from browline.gestures.impacts import ImpactMatcher
from browline.gestures.imu_matcher import ImuMatcher
from browline.gestures.matcher import Match, Matcher
from browline.pipeline.camera_signals import MotionSignal
from browline.pipeline.imu_signal import LOOKAHEAD_NS, ImuSignal
from browline.pipeline.steps import Steps
from browline.samples import PERIOD_NS, SECOND_NS, Frame, ImuBatch, Reading

HOP_STEPS = 6
MAX_MOTION_STEPS = 8  # processed per frame; enough to reach the missing steps of a gap of any length


class GestureDetector:
    def __init__(self, gestures: GestureSet = NO_GESTURES) -> None:
        self.gestures = gestures
        """May be replaced at any time, also by another thread, for example after teaching."""
        self._active_gestures = NO_GESTURES
        self._imu_streams: list[_ImuStream] = []
        self._motion_streams: list[_MotionStream] = []

    def push(self, reading: Reading, origin_ns: int) -> list[Gesture]:
        """Return the gestures that `reading` completes, with `t` relative to `origin_ns`. Drop an out-of-order one."""
        if (gestures := self.gestures) is not self._active_gestures:
            self._create_streams(gestures)
        if isinstance(reading, Frame):
            return [item for stream in self._motion_streams for item in stream.push(reading.shift_time(-origin_ns))]
        return _sort_by_time(
            item for stream in self._imu_streams for item in stream.push(reading.shift_time(-origin_ns))
        )

    def finish(self) -> list[Gesture]:
        """Return the remaining gestures at the end of the stream."""
        streams: list[_ImuStream | _MotionStream] = [*self._imu_streams, *self._motion_streams]
        return _sort_by_time(item for stream in streams for item in stream.finish())

    def _create_streams(self, gestures: GestureSet) -> None:
        self._active_gestures = gestures
        self._imu_streams = []
        if gestures.imu_gestures:
            matcher = ImuMatcher(gestures.imu_gestures, load_everyday_statistics().whitening)
            self._imu_streams.append(_ImuStream(matcher, ImuSignal()))
        if gestures.impact_model:
            self._imu_streams.append(_ImuStream(ImpactMatcher(gestures.impact_model), ImuSignal(use_median=False)))
        self._motion_streams = [_MotionStream(HandMatcher(gestures.hand_gestures))] if gestures.hand_gestures else []


class _ImuStream:
    def __init__(self, matcher: Matcher, signal: ImuSignal) -> None:
        self._matcher = matcher
        self._signal = signal
        self._next_step = 0
        self._latest_ns: int | None = None

    def push(self, batch: ImuBatch) -> list[Gesture]:
        if not len(batch) or (self._latest_ns is not None and batch.t_ns[0] <= self._latest_ns):
            return []
        if self._latest_ns is None:
            self._skip_to_time(int(batch.t_ns[0]))
        self._signal.push(batch)
        self._latest_ns = int(batch.t_ns[-1])
        gestures = []
        while (required_ns := (self._next_step + HOP_STEPS - 1) * PERIOD_NS + LOOKAHEAD_NS) <= self._latest_ns:
            # No earlier batch reached `required_ns`, so the sample that completes this hop is in this one.
            completed_ns = int(batch.t_ns[batch.t_ns.searchsorted(required_ns)])
            gestures += self._process_hop(self._next_step + HOP_STEPS, completed_ns)
        return gestures

    def finish(self) -> list[Gesture]:
        if self._latest_ns is None:
            return []
        gestures, stop = [], self._latest_ns // PERIOD_NS + 1
        while self._next_step < stop:
            gestures += self._process_hop(min(self._next_step + HOP_STEPS, stop), self._latest_ns)
        return gestures + _add_timestamps(self._matcher.flush(), self._latest_ns)

    def _process_hop(self, stop: int, completed_ns: int) -> list[Gesture]:
        steps = self._signal.get_steps(range(self._next_step, stop))
        if not steps.valid.any():  # skip to the next sample, so that the cost of a gap does not depend on its length
            for resume_ns in self._signal.find_next_sample_ns((stop - 1) * PERIOD_NS):
                self._skip_to_time(resume_ns)
        self._next_step = max(self._next_step, stop)
        return _add_timestamps(_match_steps(self._matcher, steps), completed_ns)

    def _skip_to_time(self, t_ns: int) -> None:
        self._next_step = t_ns // (HOP_STEPS * PERIOD_NS) * HOP_STEPS


class _MotionStream:
    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._signal = MotionSignal()
        self._latest_ns: int | None = None

    def push(self, frame: Frame) -> list[Gesture]:
        if self._latest_ns is not None and frame.t_ns <= self._latest_ns:
            return []
        # A step is complete when a frame of a later step arrives.
        gestures = _add_timestamps(self._process_steps(frame.t_ns), frame.t_ns)
        self._signal.push(frame)
        self._latest_ns = frame.t_ns
        return gestures

    def finish(self) -> list[Gesture]:
        if self._latest_ns is None:
            return []
        matches = self._process_steps(self._latest_ns + self._signal.period_ns)
        return _add_timestamps(matches + self._matcher.flush(), self._latest_ns)

    def _process_steps(self, until_ns: int) -> list[Match]:
        if self._latest_ns is None:
            return []
        step_range = range(self._signal.get_step_index(self._latest_ns), self._signal.get_step_index(until_ns))
        if not step_range:
            return []
        return _match_steps(self._matcher, self._signal.get_steps(step_range[:MAX_MOTION_STEPS], False))


def _match_steps(matcher: Matcher, steps: Steps) -> list[Match]:
    """Push each valid run of `steps`, and flush `matcher` at each gap."""
    matches, index = [], 0
    for run in steps.find_valid_runs():
        if run.start > index:
            matches += matcher.flush()
        matches += matcher.push(steps.values[run])
        index = run.stop
    return matches + matcher.flush() if index < len(steps.valid) else matches


def _add_timestamps(matches: Iterable[Match], t_ns: int) -> list[Gesture]:
    return [Gesture(match.label, t_ns / SECOND_NS, match.confidence) for match in matches]


def _sort_by_time(gestures: Iterable[Gesture]) -> list[Gesture]:
    return sorted(gestures, key=lambda gesture: gesture.t)
