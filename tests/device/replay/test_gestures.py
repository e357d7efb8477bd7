"""Gestures and groups in references and label files."""

from pathlib import Path

import pytest

from browline import Glasses
from browline.decisions import Gesture
from browline.replay import check
from browline.replay.board import LATENCY_NS, convert_to_log_time
from browline.replay.check import replay
from browline.replay.decision_reader import DecisionReader, ReceivedDecision, ReceivedGesture
from browline.replay.reference import DecisionRecord, parse_reference
from browline.samples import SECOND_NS
from tests.support.gestures import simulate_gestures
from tests.support.labelled_logs import write_label_rows, write_labelled_log
from tests.support.service_fixtures import wait_until
from tests.support.synthetic_data import write_log

NOD_ROWS = ("2,3,nod", "5,6,nod", "8,9,nod")
MODEL_WITH_GROUP = Path(__file__).parents[2] / "samples/model-v2.brow"  # moving = walking, running


@pytest.fixture
def log(tmp_path):
    Glasses().teach("nod", imu=write_log(tmp_path / "nods.csv", simulate_gestures(["nod"] * 5)), gesture=True)
    gestures = [(start_s, "nod") for start_s in (2, 5, 8)]
    return write_labelled_log(tmp_path / "log.csv", *NOD_ROWS, activity="read_book", seconds=14, gestures=gestures)


def test_a_reference_holds_gestures_and_version_1_does_not_check_them(log, tmp_path):
    reference = tmp_path / "log.jsonl"
    replay(log, via="file", expect=reference, save_reference=True)
    assert replay(log, via="mpu6050", expect=reference).to_json()["gestures"]["matched"] == 3

    text = "".join(line for line in reference.read_text().splitlines(keepends=True) if '"gesture"' not in line)
    reference.write_text(text)
    comparison = replay(log, via="file", expect=reference, min_agreement=0.5)
    assert not comparison.passed and "expected no gesture, got nod" in str(comparison)
    reference.write_text(text.replace('"version":2', '"version":1'))
    assert replay(log, via="file", expect=reference).passed


def test_a_stored_version_2_reference_opens_without_loss():
    path = MODEL_WITH_GROUP.with_name("reference-v2.jsonl")
    decisions, gestures = parse_reference(path.read_text().splitlines(), path)
    assert (len(decisions), [gesture.gesture for gesture in gestures]) == (25, ["nod"] * 3)


def test_gesture_labels_are_compared_as_events(log):
    labels = log.with_suffix(".labels.csv")
    assert str(replay(log, via="file", expect=labels)).startswith("Passed: 3 of 3 gestures agree")
    comparison = replay(log, via="file", expect=write_label_rows(labels, *NOD_ROWS, "12,13,nod"))
    assert (comparison.passed, comparison.mismatches) == (False, [(12, 13, "nod", "no gesture")])


def test_gestures_of_a_board_are_read_and_shifted_to_the_log(tmp_path):
    with DecisionReader(str(tmp_path / "lines")) as reader:
        (tmp_path / "lines").write_text('data: {"gesture": "nod", "t": 104.2, "confidence": 0.9}\n')
        wait_until(lambda: reader.received_gestures)
    gesture, start_ns = reader.received_gestures[0].gesture, 50 * SECOND_NS
    decision = ReceivedDecision(start_ns + 4 * SECOND_NS + LATENCY_NS, DecisionRecord(104, None, 1))
    gestures = [ReceivedGesture(start_ns + offset_s * SECOND_NS, gesture) for offset_s in (-1, 5)]
    assert convert_to_log_time([decision], start_ns, 6 * SECOND_NS, gestures)[1:] == [Gesture("nod", 4.2, 0.9)]


@pytest.mark.parametrize(("label", "passed"), [("Desk Work", True), ("read_book", True), ("computer_use", False)])
def test_a_group_label_agrees_with_its_members(tmp_path, label, passed):
    log = write_labelled_log(tmp_path / "log.csv", f"0,end,{label}", activity="read_book")
    assert replay(log, via="file", expect=log.with_suffix(".labels.csv")).passed == passed


def test_a_group_agrees_with_a_label_that_it_holds(tmp_path, monkeypatch):
    log = write_labelled_log(tmp_path / "log.csv", "0,end,walking")
    decisions = [DecisionRecord(tick / 2, "moving", 1) for tick in range(1, 21)]
    monkeypatch.setattr(check, "play_to_board", lambda *_: decisions)
    options = {"via": "serial:/dev/null", "decisions_from": "-", "model": MODEL_WITH_GROUP}
    assert replay(log, expect=log.with_suffix(".labels.csv"), **options).passed
    assert not replay(log, expect=write_label_rows(tmp_path / "other.csv", "0,end,read_book"), **options).passed


def test_unknown_label_and_unchecked_gestures_are_named_in_warnings(log, caplog):
    labels = write_label_rows(log.with_suffix(".labels.csv"), "0,end,juggling")
    assert not replay(log, via="file", expect=labels).passed
    assert "has no class 'juggling'" in caplog.text and "the 3 detected are not checked" in caplog.text
