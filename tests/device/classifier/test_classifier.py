import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from browline.classifier.classifier import Classifier
from browline.classifier.discriminant import Discriminant, Hyperparameters, SensorSetWeights
from browline.classifier.statistics import BaseClassStatistics
from browline.classifier.user_classes import Moments
from browline.inference.layout import MOTION_RATE_HZ, EncoderSpec, ModelLayout, WindowSpec
from browline_export.fitting.cross_validation import LabelledWindows, fit_classifier

LAYOUT = ModelLayout(
    ("rgb", "acc"),
    2,
    (EncoderSpec("i", "imu", 25, 50), EncoderSpec("m", "motion", MOTION_RATE_HZ, 25)),
    (WindowSpec("inertial", ("i",), ("inertial",)), WindowSpec("visual", ("m",), ("visual",))),
)


def generate_windows(seed, count=900, separations=(0.8, 0.8)):
    """Generate three classes in two embeddings of width 6."""
    generator, classes = np.random.default_rng(seed), np.arange(count) % 3
    embeddings = {
        name: (generator.normal(size=(count, 6)) + distance * 2 * np.eye(6)[classes]).astype("f")
        for name, distance in zip(("inertial", "visual"), separations, strict=True)
    }
    return LabelledWindows(
        embeddings, np.array(list("abc"))[classes], np.arange(count), np.arange(count) // 3 % 5, np.ones(count, bool)
    )


def classify_windows(classifier, examples):
    predictions = classifier.predict_batch(examples.embeddings)
    probabilities = np.array([prediction.probabilities for prediction in predictions])
    return probabilities, np.array(classifier.labels)[probabilities.argmax(1)] == examples.labels, predictions


@given(st.integers(0, 1000), st.lists(st.integers(0, 3), min_size=60, max_size=60))
def test_merged_statistics_equal_single_batch_statistics(seed, batch_indices):
    examples, merged = generate_windows(seed, 60), BaseClassStatistics(("a", "b", "c"))
    for batch_index in range(4):
        merged = examples[np.array(batch_indices) == batch_index].add_to_statistics(merged)
    for name, expected in examples.add_to_statistics(BaseClassStatistics()).by_embedding.items():
        assert merged.by_embedding[name].means == pytest.approx(expected.means, abs=1e-5)
        assert merged.by_embedding[name].scatter == pytest.approx(expected.scatter, abs=1e-3)


@given(st.integers(1, 19))
def test_merged_moments_equal_single_batch_moments(split_index):
    rows = generate_windows(0, 20).embeddings["inertial"]
    merged, expected = (
        Moments.from_rows(rows[:split_index]) + Moments.from_rows(rows[split_index:]),
        Moments.from_rows(rows),
    )
    assert (merged.count, merged.total_variance, *merged.mean) == pytest.approx(
        (20, expected.total_variance, *expected.mean), abs=1e-5
    )


def test_discriminant_without_shrinkage_matches_scikit_learn_lda():
    train, test = generate_windows(0), generate_windows(1)
    mixing = np.random.default_rng(0).normal(0, 0.3, (6, 6)).astype("f") + np.eye(6, dtype="f")
    statistics = BaseClassStatistics().add_windows(
        {"inertial": train.embeddings["inertial"] @ mixing}, train.labels.tolist()
    )
    classifier = Classifier(
        Discriminant(statistics, Hyperparameters({"inertial": 1e-9}, (SensorSetWeights({"inertial": 1.0}),)))
    )
    reference = LinearDiscriminantAnalysis().fit(train.embeddings["inertial"] @ mixing, train.labels)
    actual = [
        prediction.probabilities
        for prediction in classifier.predict_batch({"inertial": test.embeddings["inertial"] @ mixing})
    ]
    assert np.array(actual) == pytest.approx(reference.predict_proba(test.embeddings["inertial"] @ mixing), abs=0.02)


@pytest.mark.parametrize("embedding_names", [("inertial", "visual"), ("inertial",), ("visual",)])
def test_confidence_and_novelty_threshold_are_calibrated_for_each_sensor_set(embedding_names):
    classifier, test = (
        Classifier(fit_classifier(generate_windows(0), LAYOUT, BaseClassStatistics()).discriminant),
        generate_windows(1, 3000),
    )
    for name in test.embeddings.keys() - embedding_names:
        del test.embeddings[name]
    probabilities, is_correct, predictions = classify_windows(classifier, test)
    assert probabilities.max(1).mean() == pytest.approx(is_correct.mean(), abs=0.03)
    assert np.mean([not prediction.is_in_distribution for prediction in predictions]) == pytest.approx(0.05, abs=0.02)
    assert not classifier.predict(
        {name: np.array([-6, -6, 12, 0, 0, 0], "f") for name in embedding_names}
    ).is_in_distribution


def test_uninformative_embedding_gets_zero_weight():
    weights = (
        fit_classifier(generate_windows(0, separations=(1, 0)), LAYOUT, BaseClassStatistics())
        .discriminant.hyperparameters.weight_sets[0]
        .weights
    )
    assert weights == {"inertial": pytest.approx(1, abs=0.2), "visual": 0}


def test_class_trained_without_one_sensor_keeps_its_recall():
    train, test = generate_windows(0), generate_windows(1, 3000)
    train.embeddings["visual"][train.labels == "c"] = np.nan
    _, is_correct, _ = classify_windows(
        Classifier(fit_classifier(train, LAYOUT, BaseClassStatistics()).discriminant), test
    )
    assert min(is_correct[test.labels == label].mean() for label in "abc") > 0.7
