"""Reads the --expect file, a reference or labels, as expected decisions and gestures."""

import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from browline.errors import InputError
from browline.evaluation.gesture_scores import get_tolerances_s
from browline.evaluation.targets import list_compatible_names, list_model_names
from browline.labels import find_label, unescape_formula
from browline.model.archive import Model
from browline.recordings.reader import open_recording
from browline.recordings.spans import Span, parse_labels
from browline.recordings.store import is_recording
from browline.replay.comparison import MATCH_TOLERANCE_S, ExpectedDecision
from browline.replay.labels import is_covered, iter_expected_decisions
from browline.replay.reference import Reference, is_reference, parse_reference
from browline.samples import SECOND_NS, ImuBatch
from browline.text_files import read_lines

logger = logging.getLogger(__name__)

MAX_EXPECT_BYTES = 50_000_000  # four days of decisions
LOG_TOLERANCE_S = 1.0  # label times are often rounded to whole seconds
RECORDING_TOLERANCE_S = 3.0  # the sensors of a recording do not start and stop together
GESTURE_TOLERANCE_S = 0.5  # between a reference's gesture and the one detected


class Expectations(NamedTuple):
    decisions: Sequence[ExpectedDecision]
    complete_from_s: float = math.inf
    errors: Sequence[str] = ()
    gestures: Sequence[Span] | None = None
    """The time range of each expected gesture, or None if gestures are not checked."""
    gesture_tolerances_s: Mapping[str, float] | None = None


def convert_reference(reference: Reference, complete_from_s: float = math.inf) -> Expectations:
    decisions = [ExpectedDecision(record.t, record.activity, record.sensors) for record in reference.decisions]
    if reference.gestures is None:
        return Expectations(decisions, complete_from_s)
    spans = [
        Span(gesture.t - GESTURE_TOLERANCE_S, gesture.t + GESTURE_TOLERANCE_S, gesture.gesture)
        for gesture in reference.gestures
    ]
    return Expectations(decisions, complete_from_s, (), spans, {span.label: 0 for span in spans})


def read_expectations(path: Path, model: Model, imu: ImuBatch, log_path: Path) -> Expectations:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path, or add --save-reference to make it.")
    if path.stat().st_size > MAX_EXPECT_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_EXPECT_BYTES // 10**6} MB. Split it, and its log.")
    lines, duration_s = list(read_lines(path)), int(imu.t_ns[-1] - imu.t_ns[0]) / SECOND_NS
    if is_reference(lines):
        # A board's window is full before the log starts, so it also makes decisions that a run on the file cannot.
        return convert_reference(
            parse_reference(lines, path), min(model.layout.window_s, duration_s) - MATCH_TOLERANCE_S
        )
    imu_start_s, total_s, tolerance_s = 0.0, duration_s, LOG_TOLERANCE_S
    if is_recording(log_path):  # labels count from the recording's start, and its IMU may start later
        imu_start_s, total_s, tolerance_s = (
            int(imu.t_ns[0]) / SECOND_NS,
            open_recording(log_path).duration_s,
            RECORDING_TOLERANCE_S,
        )
    spans = [
        Span(start_s - imu_start_s, (total_s if end_s == math.inf else end_s) - imu_start_s, unescape_formula(label))
        for start_s, end_s, label in parse_labels(lines, path)
    ]
    errors = []
    if uncovered := [span for span in spans if not is_covered(span, duration_s, tolerance_s)]:
        errors.append(
            f"{len(uncovered)} of the {len(spans)} labels in {path} extend beyond the IMU samples, which last from "
            f"{imu_start_s:.1f} to {imu_start_s + duration_s:.1f} s. Replay the whole log, or shorten the labels."
        )
    model_names, alternatives = list_model_names(model), dict[str | None, frozenset[str]]()
    for label in dict.fromkeys(span.label for span in spans):
        if name := find_label(label, model_names):
            alternatives[label] = list_compatible_names(model.classifier.taxonomy, name)
        else:
            logger.warning("%s has no class %r. Its names are %s.", model.path.name, label, ", ".join(model_names))
    gestures = [span for span in spans if find_label(span.label, model.gestures.labels)]
    activities = [span for span in spans if not find_label(span.label, model.gestures.labels)]
    decisions = [
        decision._replace(alternatives=alternatives.get(decision.activity, frozenset()))
        for decision in iter_expected_decisions(activities, model.layout.window_s, duration_s)
    ]
    return Expectations(decisions, math.inf, errors, gestures or None, get_tolerances_s(model.gestures))
