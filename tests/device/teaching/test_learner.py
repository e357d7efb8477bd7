import numpy as np
import pytest

from browline.emulators.wearer import SimulatedWearer
from browline.inference.batches import stack_windows
from browline.pipeline.fuse import Embedder
from browline.readings import merge_readings
from browline.samples import ImuBatch
from browline.teaching.herding import select_by_herding
from browline.teaching.learner import IncrementalLearner
from tests.support.synthetic_data import make_demonstration

ALL_SENSORS = ("camera", "imu")


def test_herding_selects_rows_that_approximate_the_mean():
    # The mean is 4, and 3 is nearest. Adding 6 gives a mean of 4.5. Adding 1 then gives 3.33 (10: 6.33; 0: 3).
    assert select_by_herding(np.array([[0.0], [1], [3], [6], [10]]), 4) == [2, 3, 1, 4]


def test_exemplar_budget_is_divided_evenly_and_not_exceeded(default_model):
    learner, generator = (
        IncrementalLearner(default_model.classifier.discriminant, exemplar_budget=30),
        np.random.default_rng(0),
    )
    for demonstration_index, label in enumerate("aabcdda"):
        batch = {"sight": generator.normal(size=(20, 8)).astype("f")}
        learner = learner.learn_demonstration(label, batch, {100 * demonstration_index + row: row for row in range(20)})
        assert sum(len(user_class.exemplar_ids) for user_class in learner.user_classes) <= 30
    assert [
        (len(user_class.exemplar_ids), user_class.moments["sight"].count) for user_class in learner.user_classes
    ] == [
        (7, 60),
        (7, 20),
        (7, 20),
        (7, 40),
    ]


def simulate_readings(imu_activity, camera_activity, seed, seconds, sensors=ALL_SENSORS):
    """Return the IMU samples of `imu_activity` merged with the frames of `camera_activity`."""
    samples, frames = (
        SimulatedWearer(seed).simulate_activity(imu_activity, seconds)[0],
        SimulatedWearer(seed).simulate_activity(camera_activity, seconds)[1],
    )
    return merge_readings(frames if "camera" in sensors else [], [samples] if "imu" in sensors else [])


def teach_and_predict(model, training_cases, test_cases, method):
    learner = IncrementalLearner(model.classifier.discriminant)
    for label, (imu_activity, camera_activity, sensors) in training_cases.items():
        demonstration = make_demonstration(model, simulate_readings(imu_activity, camera_activity, 1, 20, sensors))
        learner = learner.learn_demonstration(
            label, demonstration.windows, demonstration.candidates if method == "exemplars" else {}
        )
    classifier, predicted_labels = learner.build_classifier(), []
    for imu_activity, camera_activity, sensors in test_cases:
        embeddings = Embedder(model.networks, sensors).embed_readings(
            simulate_readings(imu_activity, camera_activity, 2, 10, sensors)
        )
        predictions = classifier.predict_batch(stack_windows([window.embeddings for window in embeddings]))
        names = [
            classifier.labels[prediction.probabilities.argmax()] if prediction.is_in_distribution else None
            for prediction in predictions
        ]
        predicted_labels.append(max(names, key=names.count))
    return predicted_labels


def test_user_class_is_named_with_pauses_that_its_demonstration_lacks(default_model):
    def select_names(phases):
        values = np.concatenate([SimulatedWearer(2).simulate_activity(*phase)[0].values for phase in phases])
        windows = Embedder(default_model.networks, {"imu"}).embed_readings([ImuBatch.from_values(values, 50)])
        return {classifier.select_name(classifier.predict(window.embeddings))[0] for window in windows}

    demonstration = make_demonstration(default_model, [SimulatedWearer(1).simulate_activity("watering-plants", 20)[0]])
    learner = IncrementalLearner(default_model.classifier.discriminant)
    classifier = learner.learn_demonstration(
        "watering", demonstration.windows, demonstration.candidates
    ).build_classifier()
    assert select_names([("watering-plants", 3), ("read_book", 5)] * 2) == {"watering"}
    assert "watering" not in select_names([("read_book", 10)])


@pytest.mark.parametrize("method", ["exemplars", "stats"])
class TestTeaching:
    def test_new_and_built_in_classes_are_both_recognised(self, default_model, method):
        names = ["watering-plants", "walking", "running", "read_book"]
        training_cases = {"watering-plants": ("watering-plants", "watering-plants", ["imu"])}
        assert (
            teach_and_predict(default_model, training_cases, [(name, name, ["imu"]) for name in names], method) == names
        )

    def test_camera_separates_classes_with_equal_imu_motion(self, default_model, method):
        training_cases = {
            "scene-a": ("watering-plants", "walking", ALL_SENSORS),
            "scene-b": ("watering-plants", "running", ALL_SENSORS),
        }
        assert teach_and_predict(default_model, training_cases, training_cases.values(), method) == [
            "scene-a",
            "scene-b",
        ]

    def test_imu_only_class_is_recognised_beside_a_two_sensor_class(self, default_model, method):
        training_cases = {
            "imu-only": ("watering-plants", "walking", ["imu"]),
            "both": ("running", "running", ALL_SENSORS),
        }
        test_cases = [
            ("watering-plants", "running", ALL_SENSORS),
            ("running", "running", ALL_SENSORS),
            ("running", "running", ["imu"]),
        ]
        assert teach_and_predict(default_model, training_cases, test_cases, method) == ["imu-only", "both", "both"]

    def test_class_can_be_taught_with_camera_only(self, default_model, method):
        training_cases = {"desk": ("read_book", "read_book", ["camera"])}
        test_cases = [
            *training_cases.values(),
            ("walking", "walking", ["camera"]),
            ("walking", "walking", ALL_SENSORS),
            ("walking", "walking", ["imu"]),
        ]
        assert teach_and_predict(default_model, training_cases, test_cases, method) == [
            "desk",
            None,
            "walking",
            "walking",
        ]

    def test_new_class_is_separated_from_a_similar_personalised_built_in_class(self, default_model, method):
        def simulate_running(seed, gyro_gain):
            samples = SimulatedWearer(seed).simulate_activity("running", 20)[0]
            samples.values[:, 3:] *= gyro_gain
            return make_demonstration(default_model, [samples])

        learner = IncrementalLearner(default_model.classifier.discriminant)
        for label, gyro_gain in {"running": 1, "sprinting": 1.5}.items():
            demonstration = simulate_running(1, gyro_gain)
            learner = learner.learn_demonstration(
                label, demonstration.windows, demonstration.candidates if method == "exemplars" else {}
            )
        classifier = learner.build_classifier()
        for label, gyro_gain in {"running": 1, "sprinting": 1.5}.items():
            probabilities = np.mean(
                [
                    prediction.probabilities
                    for prediction in classifier.predict_batch(simulate_running(2, gyro_gain).windows)
                ],
                0,
            )
            assert classifier.labels[probabilities.argmax()] == label
