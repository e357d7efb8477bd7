from pathlib import Path

import pytest

from browline import Glasses
from browline.errors import InputError

LOG = Path(__file__).with_name("samples") / "walk-run.csv"


def list_user_labels(glasses):
    return [summary["label"] for summary in glasses.classes().to_json()["taught"]]


def test_classes_reflects_teach_undo_and_forget():
    glasses = Glasses()
    base_labels = glasses.classes().classes
    for label in ("tea", "coffee", "cocoa"):
        glasses.teach(label, imu=LOG, seconds=10)
    assert set(glasses.classes().classes) == {*base_labels, "tea", "coffee", "cocoa"}

    assert "cocoa" in glasses.undo().text()
    assert list_user_labels(glasses) == ["tea", "coffee"]
    assert "tea" in glasses.forget("tea").text()
    assert list_user_labels(glasses) == list_user_labels(Glasses()) == ["coffee"]
    assert next(glasses.recognise(imu=LOG)).probabilities.keys() == {*base_labels, "coffee"}
    with pytest.raises(InputError, match="tea"):
        glasses.forget("tea")


def test_undo_without_history_raises_input_error():
    with pytest.raises(InputError, match="undo"):
        Glasses().undo()
