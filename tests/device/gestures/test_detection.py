import json

import numpy as np
import pytest

from browline.emulators.wearer import GESTURE_DURATION_S, SimulatedWearer
from browline.gestures.everyday import load_everyday_statistics
from browline.gestures.fitting import fit_imu_gestures
from browline.gestures.gesture_set import GestureSet, decode_gestures, encode_gestures
from browline.gestures.impacts import FEATURE_COUNT, ImpactModel
from browline.gestures.repetitions import find_repetitions
from browline.pipeline.imu_signal import ImuSignal
from browline.samples import PERIOD_NS, SECOND_NS, ImuBatch
from tests.support.gestures import detect_gestures, simulate_gestures

SEQUENCE = ["nod", "shake", "shake", "nod", "nod"]


def find_simulated_repetitions(name):
    samples, signal = simulate_gestures([name] * 5), ImuSignal()
    signal.push(samples)
    return find_repetitions([signal.get_steps(range(samples.t_ns[-1] // PERIOD_NS)).values], "imu")


@pytest.fixture(scope="module")
def gesture_set():
    repetitions = {name: find_simulated_repetitions(name) for name in ("nod", "shake")}
    return GestureSet(tuple(fit_imu_gestures(repetitions, load_everyday_statistics())[0]))


@pytest.mark.parametrize(("activity", "interval_s"), [("read_book", 2.5), ("read_book", 1.3), ("walking", 2.5)])
def test_each_gesture_is_reported_once_soon_after_its_end(gesture_set, activity, interval_s):
    gestures = detect_gestures(gesture_set, [simulate_gestures(SEQUENCE, activity, 5, interval_s)])
    assert [gesture.gesture for gesture in gestures] == SEQUENCE
    delays_s = [gesture.t - (2 + index * interval_s + GESTURE_DURATION_S) for index, gesture in enumerate(gestures)]
    assert min(delays_s) > 0 and max(delays_s) < 0.7


def test_everyday_activities_cause_no_gesture(gesture_set):
    assert not detect_gestures(gesture_set, SimulatedWearer(2).iter_routine({"imu"}))


def test_output_is_independent_of_batch_size(gesture_set):
    samples = simulate_gestures(SEQUENCE, seed=6)
    expected = detect_gestures(gesture_set, [samples])
    assert len(expected) == 5
    for size in (1, 7):
        batches = [samples[start : start + size] for start in range(0, len(samples), size)]
        assert detect_gestures(gesture_set, batches) == expected


def test_detection_resumes_after_a_gap_of_a_year(gesture_set):
    samples, year_s = simulate_gestures(["nod"], seed=7), 365 * 86400
    first, second = detect_gestures(gesture_set, [samples, samples.shift_time(year_s * SECOND_NS)])
    assert second.t - first.t == pytest.approx(year_s, abs=0.25)


def test_sensor_may_be_rotated_by_20_degrees(gesture_set):
    samples, angle = simulate_gestures(SEQUENCE, seed=8), np.radians(20)
    rotation = np.array([[1, 0, 0], [0, np.cos(angle), -np.sin(angle)], [0, np.sin(angle), np.cos(angle)]], "f")
    rotated = ImuBatch(samples.t_ns, (samples.values.reshape(-1, 3) @ rotation).reshape(-1, 6))
    assert [gesture.gesture for gesture in detect_gestures(gesture_set, [rotated])] == SEQUENCE


def test_serialisation_preserves_templates_and_impact_model(gesture_set):
    coefficients = np.zeros((FEATURE_COUNT + 1, 2))
    coefficients[-1, 0] = 3  # every candidate peak is a bump
    original = GestureSet(gesture_set.imu_gestures, impact_model=ImpactModel(("bump",), 1.0, coefficients))
    samples = simulate_gestures(SEQUENCE, seed=9)
    expected = detect_gestures(original, [samples])
    assert {gesture.gesture for gesture in expected} == {"nod", "shake", "bump"}
    assert detect_gestures(decode_gestures(encode_gestures(original)), [samples]) == expected


@pytest.mark.parametrize(("key", "value"), [("basis", [[1.0]]), ("length", 1e9), ("gravity", [1e300] * 3)])
def test_invalid_template_is_rejected(gesture_set, key, value):
    content = json.loads(encode_gestures(gesture_set))
    content["templates"][0][key] = value
    with pytest.raises(ValueError, match="invalid gestures"):
        decode_gestures(json.dumps(content).encode())
