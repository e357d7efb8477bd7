"""Files that an earlier version stored open without loss. The samples are simulated, and are never regenerated.

Only the expected decisions in state-taught-v1.json follow deliberate changes to the scoring of user classes.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

import msgspec
import numpy as np
import pytest

from browline import Glasses
from browline.diary.store import Diary, DiaryEntry
from browline.model.archive import DEFAULT_MODEL_PATH, load_model, read_members
from browline.recordings.reader import open_recording
from browline.registry.installed_models import list_installed_models, load_service_model
from browline.state.settings import load_settings
from browline.teaching.class_manager import ClassManager
from browline.teaching.exemplar import ExemplarSegment
from tests.support.cli import invoke_cli, invoke_cli_json

SAMPLES = Path(__file__).with_name("samples")
MODEL, LOG = SAMPLES / "model-v1.brow", SAMPLES / "walk-run.csv"


def test_format_1_model_reproduces_its_format_1_reference():
    load_model(MODEL).run_self_test()
    flags = ["--model", MODEL, "--via", "file", "--expect", SAMPLES / "reference-v1.jsonl", "--fast"]
    result = invoke_cli_json("replay", LOG, *flags)
    assert (result["compared"], result["agreement"]) == (37, 1)


def test_json_lines_keep_the_keys_and_values_of_version_1():
    output = invoke_cli("run", "--model", MODEL, "--imu", LOG, "--fast", "--json", "--events").stdout
    for lines in zip((SAMPLES / "lines-v1.jsonl").read_text().splitlines(), output.splitlines(), strict=True):
        expected, actual = map(json.loads, lines)
        assert actual.get("sensors") == expected.pop("sensors", None)
        assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=0.01)


def test_format_1_state_opens_without_loss(tmp_path):
    state = shutil.copytree(SAMPLES / "state-v1", tmp_path / "state")
    settings = load_settings(state)
    assert (settings.camera, settings.imu, settings.exemplar_budget) == ("picamera2", "i2c:1", 1)
    assert settings.get_calibration("picamera2", "i2c:1") == ((0.01, -0.02, 0.03), 12.5)
    with Diary(state) as diary:
        assert diary.get_entries(0, 2e9) == [DiaryEntry("walking", 1.7e9, 1.7e9 + 90)]
    assert load_service_model(state).checksum == load_model(MODEL).checksum
    # The second model has no stored embeddings, so it must decode the exemplar.
    for model in (load_service_model(state), load_model(DEFAULT_MODEL_PATH)):
        (user_class,) = ClassManager(state, model).load_personalised_model().classifier.user_classes
        assert (user_class.label, len(user_class.exemplar_ids)) == ("tē 茶", 1)
        assert user_class.moments.keys() == set(model.layout.embedding_names)
    assert not ClassManager(state, load_service_model(state)).undo().after.taught


def test_format_1_recording_opens_without_loss():
    recording = open_recording(SAMPLES / "recording-v1.mcap")
    assert [frame.rgb.shape for frame in recording.iter_frames()] == [(24, 32, 3)] * 25
    assert np.array_equal(recording.read_samples().t_ns, np.arange(50) * 20_000_000)
    assert np.linalg.norm(recording.read_samples().values[:, :3], axis=1).mean() == pytest.approx(9.8, abs=0.5)
    assert recording.is_complete and recording.read_labels() == ([(0, np.inf, "walking")], "s1")


def test_manifest_keeps_every_key_and_value():
    with ZipFile(MODEL) as archive:
        expected = json.loads(archive.read("manifest.json"))
    assert_contains(json.loads(msgspec.json.encode(read_members(MODEL)[1])), expected)


def assert_contains(actual, expected):
    """Assert equality, except that `actual` may have more keys at any depth."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    else:
        assert actual == expected


@pytest.fixture
def taught_state(tmp_path):
    """Four demonstrations: a new class twice, a built-in class, and a class that stores statistics only."""
    state_directory = shutil.copytree(SAMPLES / "state-taught-v1", tmp_path / "taught")
    shutil.copy(MODEL, state_directory / "models/model-v1-012b1fd22fdc.brow")
    return state_directory


def test_taught_state_keeps_its_classes_history_and_installed_model(taught_state):
    expected = json.loads((SAMPLES / "state-taught-v1.json").read_text())["classes"]
    assert_contains(invoke_cli_json("classes", "--state", taught_state), expected)
    assert [installed.is_verified for installed in list_installed_models(taught_state)] == [True]
    glasses = Glasses(state=taught_state)
    for label in ("watering plants", "jog", "walking", "watering plants"):
        assert label in glasses.undo().text()
    assert not glasses.classes().to_json()["taught"]


def test_statistics_from_the_first_default_model_are_valid_for_the_present_one(tmp_path):
    """The backup has one class, which 0.1.0 learnt from `sources` with `--method stats`."""
    sources = {"camera": SAMPLES / "watering.mp4", "imu": SAMPLES / "watering.csv"}
    invoke_cli("restore", SAMPLES / "backup-default-stats-v1.sqlite", "--state", tmp_path / "restored")
    assert {decision.activity for decision in Glasses(state=tmp_path / "restored").recognise(**sources)} == {"watering"}
    Glasses(state=tmp_path / "taught").teach("watering", method="stats", **sources)
    model = load_model(DEFAULT_MODEL_PATH)
    (restored,), (expected,) = (
        ClassManager(tmp_path / name, model).load_personalised_model().classifier.user_classes
        for name in ("restored", "taught")
    )
    assert restored.moments.keys() == expected.moments.keys()
    for name, moments in expected.moments.items():
        assert np.linalg.norm(restored.moments[name].mean - moments.mean) < 0.02 * np.linalg.norm(moments.mean), name
    assert not ClassManager(tmp_path / "restored", load_model(MODEL)).load_personalised_model().classifier.user_classes


def test_exemplars_keep_every_key_and_value(taught_state):
    with closing(sqlite3.connect(taught_state / "taught.sqlite")) as database:
        exemplars = [encoded for (encoded,) in database.execute("SELECT readings FROM exemplars")]
    assert len(exemplars) >= 6
    for encoded in exemplars:
        rewritten = msgspec.msgpack.encode(msgspec.msgpack.decode(encoded, type=list[ExemplarSegment]))
        assert_contains(msgspec.msgpack.decode(rewritten), msgspec.msgpack.decode(encoded))


@pytest.mark.parametrize(
    ("name", "sources"),
    [
        ("imu", {"imu": LOG}),
        ("camera", {"camera": SAMPLES / "watering.mp4"}),
        ("both", {"camera": SAMPLES / "watering.mp4", "imu": SAMPLES / "watering.csv"}),
    ],
)
def test_probabilities_after_teaching_are_unchanged(taught_state, name, sources):
    references = json.loads((SAMPLES / "state-taught-v1.json").read_text())[name]
    decisions = list(Glasses(state=taught_state).recognise(**sources))[::2]
    for decision, expected in zip(decisions, references, strict=True):
        assert (decision.t, decision.activity) == (expected["t"], expected["activity"])
        assert decision.probabilities == pytest.approx(expected["probabilities"], abs=0.005)
        assert decision.novelty == pytest.approx(expected["novelty"], abs=0.05)
