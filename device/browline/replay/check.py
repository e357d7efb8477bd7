"""Runs a replay for the command and the pytest fixture. It never writes to the state directory."""

import logging
import shutil
import tempfile
import threading
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from browline.decisions import Gesture
from browline.errors import InputError
from browline.evaluation.gesture_scores import score_gestures
from browline.feeds.feed import Feed, Sources, play_readings
from browline.logs import read_imu_log
from browline.logs.hints import NO_HINTS, LogHints
from browline.model.archive import Model
from browline.output_formats import JUNIT_REPORT, REFERENCE
from browline.output_paths import check_output_file
from browline.readings import validate_imu_rate
from browline.recognition import recognise_feed
from browline.recordings.reader import open_recording
from browline.recordings.store import is_recording
from browline.registry.installed_models import load_current_model
from browline.replay.board import play_to_board
from browline.replay.comparison import (
    MAX_CONSECUTIVE_UNMATCHED,
    Comparison,
)
from browline.replay.driver import play_through_driver
from browline.replay.expectations import convert_reference, read_expectations
from browline.replay.gaps import find_gaps_ns
from browline.replay.junit import write_junit
from browline.replay.labels import TICK_S
from browline.replay.reference import DecisionRecord, Reference, write_reference
from browline.replay.target import FILE, BoardConnection, parse_replay_target
from browline.samples import SECOND_NS, ImuBatch
from browline.state.directory import resolve_state_directory
from browline.teaching.personalised_model import load_personalised_model
from browline.teaching.store import FILE_NAME, open_transaction

logger = logging.getLogger(__name__)  # `log` is a public parameter of `replay`

MAX_GAP_S = 600


def replay(
    log: str | Path | Sequence[str | Path],
    *,
    via: str,
    expect: str | Path,
    save_reference: bool = False,
    decisions_from: str | None = None,
    wait_s: float = 20,
    min_agreement: float = 1.0,
    fast: bool = True,
    junit: str | Path | None = None,
    model: str | Path | None = None,
    hints: LogHints = NO_HINTS,
    state: str | Path | None = None,
) -> Comparison:
    """Invalid input raises BrowlineError before playback. A mismatch does not raise: see `Comparison.passed`."""
    log_paths, expect = [Path(log)] if isinstance(log, str | Path) else list(map(Path, log)), Path(expect)
    if junit:
        if Path(junit).resolve() in {path.resolve() for path in (*log_paths, expect)}:
            raise InputError(f"--junit would overwrite {junit}, which this replay needs. Give it another file name.")
        check_output_file(Path(junit), JUNIT_REPORT)
        Path(junit).unlink(missing_ok=True)  # an earlier passing report must not outlast a replay that raises
    target = parse_replay_target(via, decisions_from)
    if save_reference:
        check_output_file(expect, REFERENCE)
    imu = _read_samples(log_paths, hints)
    personalised_model = _load_model_read_only(
        resolve_state_directory(Path(state) if state else None), Path(model) if model else None
    )
    expected = None if save_reference else read_expectations(expect, personalised_model, imu, log_paths[0])

    if isinstance(target, BoardConnection):
        if fast:
            logger.info("A board runs in real time, so the log is played in real time.")
        messages = play_to_board(imu, target.port, target.baud, target.decisions_from, wait_s)
    else:
        messages = compute_messages(imu, target, personalised_model, name=str(log_paths[0]), fast=fast)
    decisions = [message for message in messages if isinstance(message, DecisionRecord)]
    gestures = [message for message in messages if isinstance(message, Gesture)]

    if expected is None:
        expected = convert_reference(Reference(decisions, gestures))
        if isinstance(target, BoardConnection):
            expected = expected._replace(
                errors=_find_missing_intervals(decisions, imu, personalised_model.layout.window_s)
            )
    gesture_score = None
    if expected.gestures is not None:
        gesture_score = score_gestures(gestures, expected.gestures, expected.gesture_tolerances_s)
    elif gestures:
        logger.warning("%s lists no gestures, so the %d detected are not checked.", expect, len(gestures))
    comparison = Comparison.from_decisions(
        expected.decisions,
        decisions,
        min_agreement,
        complete_from_s=expected.complete_from_s,
        input_errors=expected.errors,
        gestures=gesture_score,
    )
    if save_reference and comparison.passed:
        write_reference(expect, sorted(messages, key=lambda message: message.t), log=log_paths[0].name, via=via)
    if junit:
        write_junit(Path(junit), comparison, f"{log_paths[0].name} via {via}")
    return comparison


def compute_messages(
    imu: ImuBatch, via: str, model: Model, *, name: str = "the log", fast: bool = True
) -> list[DecisionRecord | Gesture]:
    """Return the model's output on `imu`, read directly or through the emulated IMU `via` and its driver."""
    batches = [imu] if via == FILE else play_through_driver(imu, via)
    stop_event = threading.Event()
    feed = Feed(Sources(imu=(name,)), frozenset(["imu"]), play_readings(batches, stop_event, fast=fast), stop_event.set)
    return [
        Gesture(**message.to_json())
        if isinstance(message, Gesture)
        else DecisionRecord(round(message.t, 3), message.activity, round(message.confidence, 4))
        for message in recognise_feed(model, feed)
    ]


def compute_decisions(imu: ImuBatch, via: str, model: Model) -> list[DecisionRecord]:
    return [message for message in compute_messages(imu, via, model) if isinstance(message, DecisionRecord)]


def _find_missing_intervals(decisions: Sequence[DecisionRecord], imu: ImuBatch, window_s: float) -> list[str]:
    """Return an error message for each interval in which `imu` has samples and a board made no decision."""
    gaps_s = (find_gaps_ns(imu) / SECOND_NS).tolist()
    times = sorted([window_s, *(decision.t for decision in decisions), int(imu.t_ns[-1] - imu.t_ns[0]) / SECOND_NS])
    return [
        f"the board made no decision from {start_s:.2f} to {end_s:.2f} s, so no reference was saved. Replay again."
        for start_s, end_s in pairwise(times)
        if end_s > window_s
        and end_s - start_s > (MAX_CONSECUTIVE_UNMATCHED + 1) * TICK_S
        and not any(
            gap_start_s <= start_s + window_s and end_s <= gap_end_s + window_s + TICK_S
            for gap_start_s, gap_end_s in gaps_s
        )
    ]


def _load_model_read_only(state_directory: Path, model_path: Path | None) -> Model:
    """Load the personalised model. Re-encoding exemplars writes to the database, so a copy is used."""
    model = load_current_model(state_directory, model_path)
    with tempfile.TemporaryDirectory(prefix="browline-") as temporary_directory:
        with open_transaction(state_directory / FILE_NAME) as store:  # blocks writers during the copy
            if not store.current_snapshot.labels:
                return model
            shutil.copyfile(state_directory / FILE_NAME, Path(temporary_directory, FILE_NAME))
        return load_personalised_model(Path(temporary_directory), model)


def _read_samples(log_paths: list[Path], hints: LogHints) -> ImuBatch:
    imu = _read_recording_samples(log_paths) if is_recording(log_paths[0]) else read_imu_log(log_paths, hints).samples
    validate_imu_rate(imu, str(log_paths[0]))
    for start_s, end_s in find_gaps_ns(imu) / SECOND_NS:
        if end_s - start_s > MAX_GAP_S:
            raise InputError(
                f"{log_paths[0]} pauses for {end_s - start_s:.0f} s after {start_s:.0f} s, and the limit for a gap is "
                f"{MAX_GAP_S} s. Split the log there."
            )
    return imu


def _read_recording_samples(log_paths: list[Path]) -> ImuBatch:
    if len(log_paths) > 1:
        raise InputError(f"{log_paths[0]} is a recording, which is played alone. Leave out {log_paths[1]}.")
    if (imu := open_recording(log_paths[0]).read_samples()) is None:
        raise InputError(
            f"{log_paths[0]} has no IMU samples, and only those are replayed. Try `browline run --recording`."
        )
    return imu
