import numpy as np
import pytest

from browline.classifier.classifier import Prediction
from browline.classifier.smoothing import PredictionSmoother
from browline.classifier.taxonomy import NO_NAME, Taxonomy, validate_groups
from browline.errors import InputError

CLASSES = ("read", "type", "browse", "walk")
GROUPS = {"desk": ("read", "computer"), "computer": ("type", "browse")}
TAXONOMY = Taxonomy(CLASSES, GROUPS)


@pytest.mark.parametrize(
    ("probabilities", "expected"),
    [
        ([0.1, 0.7, 0.1, 0.1], "type"),
        ([0.1, 0.4, 0.4, 0.1], "computer"),
        ([0.4, 0.3, 0.2, 0.1], "desk"),
        ([0.2, 0.2, 0.1, 0.5], None),
    ],
)
def test_most_specific_name_above_the_threshold_is_selected(probabilities, expected):
    index = TAXONOMY.select_names(np.array(probabilities), 0.65)
    assert (None if index == NO_NAME else TAXONOMY.names[index]) == expected


def test_threshold_of_zero_selects_the_most_probable_class():
    probabilities = np.random.default_rng(0).dirichlet(np.ones(4), 100)
    assert np.array_equal(TAXONOMY.select_names(probabilities, 0), probabilities.argmax(1))


def test_names_are_compatible_if_one_contains_the_other():
    is_compatible = TAXONOMY.is_compatible[TAXONOMY.names.index("computer")]
    assert set(np.array(TAXONOMY.names)[is_compatible]) == {"type", "browse", "computer", "desk"}


def test_user_class_with_the_name_of_a_group_joins_that_group():
    taxonomy = Taxonomy((*CLASSES, "computer"), GROUPS)
    assert taxonomy.groups["computer"] == {"type", "browse", "computer"} < taxonomy.groups["desk"]
    assert taxonomy.names[taxonomy.select_names(np.array([0.1, 0.3, 0, 0.1, 0.5]), 0.65)] == "computer"


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        ({"desk": ("read", "write")}, "'write' of the group desk is no class"),
        ({"Walk": ("read", "type")}, "duplicates a class"),
        ({"not worn": ("read", "type")}, "reserved"),
        ({"desk": ("read", "read")}, "fewer than 2"),
        ({"a": ("read", "b"), "b": ("type", "a")}, "contains itself"),
        ({"a": ("read", "type"), "b": ("type", "walk")}, "a and b overlap in type"),
        ({"a": ("read", "type"), "b": ("a",)}, "proper subset"),
    ],
)
def test_invalid_groups_are_rejected(groups, cause):
    with pytest.raises(InputError, match=cause):
        validate_groups(CLASSES, groups)


def smooth_sequence(rows, novelties):
    smoother = PredictionSmoother(TAXONOMY, window_s=8, period_s=0.5)
    return [
        smoother.smooth_prediction(Prediction(np.array(row), novelty))
        for row, novelty in zip(rows, novelties, strict=True)
    ]


def test_smoothing_suppresses_one_outlier_and_follows_a_lasting_change():
    reading, walking = [0.85, 0.05, 0.05, 0.05], [0.05, 0.05, 0.05, 0.85]
    smoothed = smooth_sequence([reading] * 20 + [walking] * 4, [-1.0] * 20 + [1.0] * 4)
    assert (smoothed[20].probabilities.argmax(), smoothed[20].is_in_distribution) == (0, True)
    assert (smoothed[23].probabilities.argmax(), smoothed[23].is_in_distribution) == (3, False)
    assert [prediction.probabilities.sum() for prediction in smoothed] == pytest.approx([1] * 24)


def test_smoothing_is_slower_within_a_group():
    reading, typing = [0.85, 0.05, 0.05, 0.05], [0.05, 0.85, 0.05, 0.05]
    smoothed = smooth_sequence([reading] * 40 + [typing] * 20, [0.0] * 60)
    assert [smoothed[index].probabilities.argmax() for index in (48, 59)] == [0, 1]
