"""A replay that checked less than it was given fails, at any min_agreement."""

import json
from pathlib import Path

import pytest

from browline.emulators.wearer import SimulatedWearer
from browline.model.archive import DEFAULT_MODEL_PATH, load_model
from browline.replay import check
from browline.replay.check import replay
from browline.replay.reference import parse_decision_line
from tests.support.recordings import write_recording

EXAMPLES = Path(__file__).parents[3] / "examples"
LOG, LABELS = EXAMPLES / "walk-run.csv", EXAMPLES / "walk-run-labels.csv"


@pytest.fixture(scope="module")
def decision_lines(tmp_path_factory):
    reference = tmp_path_factory.mktemp("replay") / "reference.jsonl"
    replay(LOG, via="file", expect=reference, save_reference=True, model=DEFAULT_MODEL_PATH, state=reference.parent)
    return reference.read_text().splitlines()[1:]


@pytest.fixture
def replay_against(tmp_path):
    def run_replay(lines, log=LOG, **options):
        (tmp_path / "expected").write_text("\n".join(lines))
        return replay(log, expect=tmp_path / "expected", **{"via": "file", "min_agreement": 0} | options)

    return run_replay


@pytest.fixture
def board_options(monkeypatch):
    """Return a factory of options for a board that responds with `lines`. test_board.py covers the transport."""

    def make_options(lines):
        monkeypatch.setattr(check, "play_to_board", lambda *_: list(map(parse_decision_line, lines)))
        return {"via": "serial:port", "decisions_from": "-"}

    return make_options


def edit_fields(lines, **fields):
    return [json.dumps(json.loads(line) | fields) for line in lines]


@pytest.mark.parametrize("removed", [slice(1, None), slice(-3, None), slice(3), slice(10, 20)])
def test_a_reference_that_lacks_decisions_fails(removed, decision_lines, replay_against):
    lines = list(decision_lines)
    del lines[removed]
    comparison = replay_against(lines)
    assert not comparison.passed
    assert f"the reference lacks the {len(decision_lines) - len(lines)} decisions" in comparison.summary


def test_a_single_unlisted_decision_is_a_mismatch(decision_lines, replay_against):
    result = replay_against(decision_lines[:-1], min_agreement=1).to_json()
    assert (result["passed"], result["unexpected"], result["coverage_errors"]) == (False, 1, [])
    assert replay_against(decision_lines[:-1], min_agreement=0.9).passed


@pytest.mark.parametrize("kind", ["reference", "labels"])
def test_a_truncated_log_fails(kind, decision_lines, replay_against, tmp_path):
    (log := tmp_path / "truncated.csv").write_text("\n".join(LOG.read_text().splitlines()[:200]))
    comparison = replay_against(decision_lines if kind == "reference" else LABELS.read_text().splitlines(), log)
    assert (comparison.compared > 0, comparison.passed) == (True, False)


@pytest.mark.parametrize(
    ("row", "passed"),
    [("10,20,running", True), ("10,end,running", True), ("10,600,running", False), ("30,40,x", False)],
)
def test_labels_must_lie_within_the_log(row, passed, replay_against):
    assert replay_against(["start_s,end_s,label", "0,10,walking", row], min_agreement=1).passed == passed


@pytest.mark.parametrize(("imu_s", "passed"), [(12, True), (7, False)])
def test_the_imu_of_a_recording_must_last_as_long_as_its_label(imu_s, passed, replay_against, tmp_path):
    imu = list(SimulatedWearer().iter_readings("walking", imu_s, ("imu",)))
    frames = list(SimulatedWearer().iter_readings("walking", 12, ("camera",)))[::25]
    write_recording([*imu, *frames], path := tmp_path / "walk.mcap")
    assert replay_against(["start_s,end_s,label", "0,end,walking"], path).passed == passed


def test_a_reference_made_with_the_camera_fails(decision_lines, replay_against):
    comparison = replay_against(edit_fields(decision_lines, sensors=["camera", "imu"]))
    assert (comparison.agreement, comparison.passed) == (1, False)
    assert "use the camera" in comparison.summary


def test_a_board_must_decide_on_the_imu_for_the_whole_log(decision_lines, replay_against, board_options):
    before_first_window = edit_fields(decision_lines[:1], t=load_model(DEFAULT_MODEL_PATH).layout.window_s - 1)
    complete = board_options([*before_first_window, *decision_lines])
    assert replay_against(decision_lines, min_agreement=1, **complete).passed
    assert not replay_against(decision_lines, **board_options(decision_lines[:-4])).passed
    assert not replay_against(decision_lines, **board_options(edit_fields(decision_lines, sensors=["camera"]))).passed


def test_a_board_that_stops_does_not_replace_the_reference(decision_lines, board_options, tmp_path):
    options = {"expect": tmp_path / "reference.jsonl", "save_reference": True}
    assert replay(LOG, **options, **board_options(decision_lines)).passed
    saved = options["expect"].read_bytes()
    assert not replay(LOG, **options, **board_options(decision_lines[:5])).passed
    assert options["expect"].read_bytes() == saved
