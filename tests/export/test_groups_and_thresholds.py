"""Groups, the decision threshold, still windows and centroids in training."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from msgspec import structs

from browline.classifier.taxonomy import Taxonomy
from browline.datasets.dataset import open_dataset
from browline.model.archive import load_model
from browline.samples import GRAVITY_M_S2, ImuBatch
from browline_export.convert.default_model import export_default_model
from browline_export.features.embedding import ClipEmbedder, embed_clips
from browline_export.fitting.centroids import MIN_CLIPS_PER_CLUSTER, cluster_windows
from browline_export.fitting.groups import resolve_group_labels
from browline_export.fitting.threshold import CONSERVATIVE_THRESHOLD, select_threshold
from browline_export.training_run import load_run
from tests.support.cli import collect_decisions, invoke_cli, invoke_cli_json
from tests.support.synthetic_data import write_counts, write_log, write_wearer_dataset

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_wearer_dataset(tmp_path_factory.mktemp("set"), video=False)


def make_still_samples(seed):
    values = np.random.default_rng(seed).normal([0, 0, GRAVITY_M_S2, 0, 0, 0], [0.01] * 3 + [0.001] * 3, (500, 6))
    return ImuBatch.from_values(values, 50)


def test_groups_reach_the_model_and_a_group_label_is_no_class(dataset, tmp_path):
    copy = shutil.copytree(dataset, tmp_path / "set")
    (copy / "sensor/4_on_foot").mkdir()
    for path in copy.glob("sensor/*ing/*_01.csv"):
        path.rename(copy / "sensor/4_on_foot" / path.name)
    result = invoke_cli_json("train", copy, "-o", tmp_path / "run", "--group", "On foot = Walking, running")
    assert result["classes"] == ["walking", "running", "read_book"]
    assert (result["held_out_people"], result["accuracy_on_new_people"]) == (3, 1)
    invoke_cli("export", tmp_path / "run", "-o", tmp_path / "imu.brow")
    export_default_model(tmp_path / "imu.brow", "sketch", tmp_path / "starter.brow")
    for name in ("imu.brow", "starter.brow"):
        classifier = load_model(tmp_path / name).classifier
        assert classifier.taxonomy.groups == {"on_foot": {"walking", "running"}}
        assert classifier.threshold == 0.6
        assert classifier.discriminant.centroids


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (["moving"], "not a name and its members"),
        (["moving=walking,"], "not a name and its members"),
        (["moving=walking"], "fewer than 2"),
        (["moving=walking,flying"], "'flying'"),
        (["not_worn=walking,running"], "reserved"),
        (["a=walking,running", "A=walking,read_book"], "twice"),
        (["a=walking,running", "b=walking,read_book"], "overlap"),
        (["a=walking,b", "b=running,a"], "contains itself"),
    ],
)
def test_invalid_group_is_refused(dataset, tmp_path, groups, message):
    options = [f"--group={group}" for group in groups]
    assert message in invoke_cli("train", dataset, "-o", tmp_path, *options, exit_code=2).stderr


def test_accuracy_on_new_people_is_unknown_for_one_person(dataset, tmp_path):
    copy = shutil.copytree(dataset, tmp_path / "set")
    (copy / "subjects.csv").write_text("".join(f"{path.stem},anna\n" for path in copy.glob("sensor/*/*.csv")))
    output = invoke_cli("train", copy, "-o", tmp_path / "run").stdout
    assert "Accuracy on new people is unknown" in output
    assert "own people: 100.0%" in output
    assert load_model(tmp_path / "run/float.brow").classifier.threshold == CONSERVATIVE_THRESHOLD


@pytest.mark.parametrize(
    ("is_held_out", "expected"),
    [(lambda clip: clip.subject != "p0", 3), (lambda clip: clip.name.endswith("_01"), 0), (lambda clip: False, 0)],
)
def test_a_trained_network_counts_only_subjects_that_it_did_not_train_on(dataset, is_held_out, expected):
    clips = open_dataset(dataset).clips
    run = structs.replace(
        load_run(SAMPLES / "runs-v1/tbn")[0], held_out=tuple(clip.name for clip in clips if is_held_out(clip))
    )
    assert run.count_held_out_subjects(clips) == expected


@pytest.mark.parametrize(
    ("wrong_probability", "subject_count", "expected"),
    [(0.55, 3, 0.6), (0.705, 3, 0.71), (0.99, 3, 0.9), (0.55, 2, 0.8)],
)
def test_threshold_is_the_lowest_that_excludes_the_errors(wrong_probability, subject_count, expected):
    probabilities = np.array([[0.95, 0.05]] * 7 + [[1 - wrong_probability, wrong_probability]] * 3)
    assert select_threshold(Taxonomy("ab", {}), probabilities, np.zeros(10, int), subject_count) == expected


def test_group_label_resolves_to_its_nearest_member_and_never_to_another_class():
    labels = np.array(["a", "a", "b", "b", "c", "c", "ab", "ab", "ab"])
    rows = np.array([0, 0.1, 1, 1.1, 2, 2.1, 0.2, 0.9, 2], "f")[:, None]
    resolved = resolve_group_labels({"x": rows}, labels, tuple("abc"), Taxonomy("abc", {"ab": ("a", "b")}))
    assert "".join(resolved) == "aabbccabb"


def test_no_centroid_is_the_mean_of_fewer_than_three_clips():
    clip_indices = np.arange(300) // 10
    coordinates = np.random.default_rng(0).normal(size=(300, 2)) + 50 * (clip_indices == 0)[:, None]
    clusters = cluster_windows(coordinates, clip_indices, 2)
    assert len(clusters) > 1
    assert min(len(set(clip_indices[rows])) for rows in clusters) >= MIN_CLIPS_PER_CLUSTER


def test_still_windows_are_not_trained_on(default_model, tmp_path):
    root = write_wearer_dataset(tmp_path, ("walking", "read_book"), people=2, seconds=10, video=False)
    write_counts(still_path := min(root.glob("sensor/1_walking/*.csv")), make_still_samples(0))
    clips = open_dataset(root).clips
    windows = embed_clips(clips, [0] * len(clips), ClipEmbedder(default_model.networks, "", 0, copy_count=3))
    assert {clips[index].imu for index in windows.clip_indices} == {clip.imu for clip in clips} - {still_path}
    assert not windows.still_labels


def test_a_still_class_disables_not_worn(tmp_path):
    root = write_wearer_dataset(tmp_path / "set", ("walking",), people=2, seconds=10, video=False)
    (root / "subjects.csv").unlink()
    for seed in range(4):
        write_counts(root / f"sensor/2_resting/{seed}.csv", make_still_samples(seed))
    invoke_cli("train", root, "-o", tmp_path / "run")
    log = write_log(tmp_path / "still.csv", make_still_samples(9))
    decisions = collect_decisions("--model", tmp_path / "run/float.brow", "--imu", log, "--fast")
    assert {decision["activity"] for decision in decisions} - {None} == {"resting"}


def test_default_model_has_the_documented_groups_and_no_mounting_dependent_weight(default_model):
    classifier = default_model.classifier
    assert {name: len(members) for name, members in classifier.taxonomy.groups.items()} == {
        "desk_work": 4,
        "computer_use": 2,
        "picking_up": 2,
        "don_doff": 2,
    }
    assert (len(classifier.labels), classifier.detects_not_worn, default_model.gestures.labels) == (15, True, ())
    assert [weight_set.weights["gesture"] for weight_set in classifier.discriminant.hyperparameters.weight_sets] == [0]
