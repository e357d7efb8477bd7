"""`eval` on continuous data sets, through the real pipeline."""

import json
from pathlib import Path

import pytest

from browline import Glasses
from browline.model.archive import DEFAULT_MODEL_PATH
from tests.support.cli import invoke_cli, invoke_cli_json
from tests.support.gestures import simulate_gestures
from tests.support.labelled_logs import write_labelled_log
from tests.support.synthetic_data import write_log

MODEL = Path(__file__).parents[2] / "samples/model-v1.brow"  # walking, running and read_book, with a 2 s window


@pytest.fixture
def root(tmp_path):
    """Each log shows running."""
    for name, label in {"ann": "running", "bob": "walking", "cat": "<b>jogging"}.items():
        write_labelled_log(tmp_path / f"data/test/{name}_1.csv", f"0,end,{label}", activity="running", seconds=12)
    return tmp_path / "data"


def test_labels_without_a_name_are_reported_but_not_scored(root, tmp_path):
    result = invoke_cli_json("eval", MODEL, root, "--report", tmp_path / "report")
    stream = result["stream"]
    assert [stream[f"{name}_fraction"] for name in ("correct", "wrong", "null")] == [0.5, 0.5, 0]
    assert stream["false_starts_per_hour"] == pytest.approx(3600 / 24, rel=0.01)
    assert 2 < stream["median_delay_s"] < 4 and stream["missed_spans"] == 1
    assert stream["unscored_labels"] == ["<b>jogging"]
    assert stream["per_label"]["<b>jogging"]["output_fractions"] == {"running": 1}
    assert (result["accuracy"], result["clips"], stream["gestures"]["f1"]) == (0.5, 2, None)
    assert (
        json.loads((tmp_path / "report/report.json").read_text()) == result == Glasses(MODEL).evaluate(root).to_json()
    )
    page = (tmp_path / "report/report.html").read_text()
    assert page.count('class="timeline"') == 3 and "&lt;b&gt;jogging" in page and "<b>" not in page


def test_labels_can_be_mapped_and_omitted(root):
    flags = ["--map-label", "<b>Jogging=Running", "--map-label", "walking="]
    result = invoke_cli_json("eval", MODEL, root, *flags)
    assert (result["stream"]["correct_fraction"], result["accuracy"], result["clips"]) == (1, 1, 2)


@pytest.mark.parametrize(
    ("value", "cause"), [("walking", "LABEL=NAME"), ("wlaking=running", "no label"), ("walking=x", "no such name")]
)
def test_an_invalid_label_map_is_refused(root, value, cause):
    assert cause in invoke_cli("eval", MODEL, root, "--map-label", value, exit_code=2).output


def test_all_decisions_are_scored_as_unknown_if_no_label_has_a_name(tmp_path):
    write_labelled_log(
        tmp_path / "data/test/ann_1.csv", "0,1,nod", "2,3,nod", "4,5,nod", activity="running", seconds=20
    )
    result = invoke_cli_json("eval", MODEL, tmp_path / "data", "--report", tmp_path / "report")
    assert (result["accuracy"], result["stream"]["wrong_fraction"]) == (None, 1)
    assert result["stream"]["decisions"] in (36, 37)


def test_taught_gestures_are_scored_as_events(tmp_path, state_directory):
    Glasses(MODEL).teach("nod", imu=write_log(tmp_path / "nods.csv", simulate_gestures(["nod"] * 5)), gesture=True)
    gestures = [(start_s, "nod") for start_s in (2, 5, 8, 11)]
    rows = ("2,3,nod", "5,6,nod", "8,9,nod", "14,15,nod")
    write_labelled_log(tmp_path / "data/test/ann_1.csv", *rows, activity="read_book", seconds=17, gestures=gestures)
    result = invoke_cli_json("eval", MODEL, tmp_path / "data", "--state", state_directory)
    assert [result["stream"]["gestures"][name] for name in ("precision", "recall", "f1")] == [0.75] * 3


def test_any_member_is_correct_for_a_group_label(tmp_path):
    for activity in ("walking", "read_book"):
        write_labelled_log(tmp_path / f"data/test/ann_{activity}.csv", "0,end,desk_work", activity=activity)
    result = invoke_cli_json("eval", DEFAULT_MODEL_PATH, tmp_path / "data")
    assert (result["per_class"]["desk_work"]["recall"], result["stream"]["correct_fraction"]) == (0.5, 0.5)


def test_brief_spans_are_clips_if_the_model_has_their_label_as_a_class(tmp_path):
    rows = [f"{start_s},{start_s + 1},Running" for start_s in (2, 5, 8)]
    write_labelled_log(tmp_path / "data/test/ann_1.csv", *rows, activity="running", seconds=12)
    result = invoke_cli_json("eval", MODEL, tmp_path / "data")
    assert (result["clips"], result["stream"]["correct_fraction"]) == (3, 1)
