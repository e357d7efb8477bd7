"""Format 2: groups, the naming threshold, centroids and trained gestures."""

import io
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest

from browline.classifier.discriminant import Discriminant, Hyperparameters
from browline.classifier.statistics import BaseClassStatistics
from browline.decisions import Decision, Gesture
from browline.emulators.wearer import SimulatedWearer
from browline.errors import InputError
from browline.gestures.gesture_set import NO_GESTURES
from browline.model.archive import extract_graphs, load_model, read_members, save_model
from browline.pipeline.options import PipelineOptions
from browline.recognition import ValidatedRecogniser
from browline.registry.smoke_test import run_smoke_test
from tests.support.model_files import write_modified_model

SAMPLE_PATH = Path(__file__).parents[2] / "samples/model-v2.brow"


@pytest.fixture(scope="module")
def model():
    return load_model(SAMPLE_PATH)


def recognise_activity(model, activity, gestures=()):
    readings = SimulatedWearer(5).iter_readings(activity, 12, ["imu"], gestures)
    return list(ValidatedRecogniser(model, model.classifier_sensors).recognise(readings))


def save_copy(path, model, discriminant):
    graphs = extract_graphs(read_members(model.path)[2], model.layout)
    save_model(path, model.layout, graphs, discriminant, model.manifest.provenance, model.gestures)
    return load_model(path)


def encode_array(values):
    np.save(buffer := io.BytesIO(), values)
    return buffer.getvalue()


def test_stored_sample_opens_without_loss(model, tmp_path):
    model.run_self_test()
    expected = {
        "format_version": 2,
        "groups": {"moving": ["walking", "running"]},
        "threshold": 0.7,
        "gestures": ["nod"],
    }
    assert model.to_json().items() >= expected.items()
    assert {decision.activity for decision in recognise_activity(model, "running")} - {None} == {"running"}
    messages = recognise_activity(model, "read_book", [(3, "nod")])
    assert [message.gesture for message in messages if isinstance(message, Gesture)] == ["nod"]
    copy = save_copy(tmp_path / "copy.brow", model, model.classifier.discriminant)
    assert copy.manifest.hyperparameters == model.manifest.hyperparameters
    for name in ("gestures.json", "head/gesture.centroids.npy"):
        assert copy.manifest.sha256[name] == model.manifest.sha256[name]


def test_model_that_has_a_still_class_never_decides_not_worn(model, tmp_path):
    discriminant = model.classifier.discriminant
    hyperparameters = msgspec.structs.replace(discriminant.hyperparameters, detects_not_worn=False)
    copy = save_copy(tmp_path / "copy.brow", model, Discriminant(discriminant.statistics, hyperparameters))
    samples, _ = SimulatedWearer().simulate_activity("read_book", 9)
    samples.values[:] = samples.values[0]
    activities = [list(ValidatedRecogniser(item, ["imu"]).recognise([samples]))[-1].activity for item in (model, copy)]
    assert activities == ["not_worn", "read_book"]


def test_model_of_gestures_alone_detects_them_and_decides_none(model, tmp_path):
    copy = save_copy(tmp_path / "copy.brow", model, Discriminant(BaseClassStatistics(), Hyperparameters({}, ())))
    run_smoke_test(copy)
    messages = recognise_activity(copy, "read_book", [(3, "nod")])
    assert {message.activity if isinstance(message, Decision) else message.gesture for message in messages} == {
        None,
        "nod",
    }


def test_novelty_follows_the_formula_with_centroids(model):
    discriminant = model.classifier.discriminant
    lda, centroids = discriminant.by_embedding["gesture"], discriminant.centroids["gesture"]
    row = model.self_test_reference["gesture"][None]
    differences = (row - centroids).astype(np.float64)
    projections = differences @ lda.weights
    span_distances = 0.5 * ((projections @ np.linalg.pinv(lda.gram, 1e-5)) * projections).sum(1)
    residuals = np.square(differences / lda.scale.T).mean(1)
    actual = discriminant.score_windows({"gesture": row}, {"gesture": 0.5}).novelty
    assert actual == pytest.approx([np.log(span_distances.min()) + np.log(residuals.min())], abs=1e-2)


def test_smoothing_restarts_when_the_classifier_is_replaced(model):
    model = replace(model, gestures=NO_GESTURES)
    samples, _ = SimulatedWearer().simulate_activity("walking", 12)
    recogniser = ValidatedRecogniser(model, ["imu"])
    recogniser.push(samples[:550])
    recogniser.classifier = model.classifier.with_user_classes([])
    actual = recogniser.push(samples[550:])[0]
    smoothed = next(item for item in ValidatedRecogniser(model, ["imu"]).recognise([samples]) if item.t == actual.t)
    unsmoothed_recogniser = ValidatedRecogniser(model, ["imu"], PipelineOptions(smooth_predictions=False))
    unsmoothed = next(item for item in unsmoothed_recogniser.recognise([samples]) if item.t == actual.t)
    assert actual.novelty == unsmoothed.novelty != smoothed.novelty


def update_tuning(**values):
    return {"edit_manifest": lambda manifest: manifest["tuning"].update(values)}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (update_tuning(threshold=1.5), "threshold"),
        (update_tuning(scene_radius=0), "scene_radius"),
        (update_tuning(detects_not_worn="no"), "detects_not_worn"),
        (update_tuning(groups={"moving": ["walking", "flying"]}), "'flying' of the group moving"),
        (update_tuning(groups={"a": ["b", "walking"], "b": ["a"]}), "contains itself"),
        (update_tuning(views=[{"weights": {"absent": 1}}]), "weighted embedding absent has no statistics"),
        ({"edit_manifest": lambda manifest: manifest.update(labels=[])}, "wrong shape"),
        ({"edit_manifest": lambda manifest: manifest.update(labels=["walking", "running", "running"])}, "duplicate"),
        ({"members": {"head/gesture.centroids.npy": encode_array(np.zeros((3, 2), "f"))}}, "centroids of gesture"),
        ({"members": {"head/gesture.centroids.npy": encode_array(np.float32(1))}}, "centroids of gesture"),
        ({"members": {"head/gesture.centroids.npy": encode_array(np.float32([[np.nan]]))}}, "NaN"),
        ({"members": {"gestures.json": b"{}"}}, "invalid gestures"),
        ({"members": {"gestures.json": b"{}"}, "update_checksums": False}, "checksum of gestures.json"),
    ],
)
def test_inconsistent_model_error_names_the_cause(tmp_path, change, cause):
    with pytest.raises(InputError, match=f"invalid.brow.*{cause}.*[Ee]xport it again"):
        load_model(write_modified_model(tmp_path / "invalid.brow", source=SAMPLE_PATH, **change))
