from dataclasses import replace

import numpy as np
import pytest

from browline.clock import VirtualClock
from browline.decisions import Decision, Event, Gesture
from browline.emulators.wearer import SimulatedWearer
from browline.errors import BrowlineError, InferenceError
from browline.model.archive import DEFAULT_MODEL_PATH, load_model
from browline.pipeline.recogniser import Recogniser
from browline.samples import PERIOD_NS, SECOND_NS, Frame, ImuBatch
from browline.service.inference_loop import InferenceLoop, ModelFailedError
from browline.service.load_shedding import LoadShedder
from browline.teaching.class_manager import ClassManager
from browline.teaching.demonstration import DemonstrationRecorder
from tests.support.model_files import write_relabelled_model
from tests.support.service_fixtures import teach_nod

ALL_SENSORS = frozenset(["camera", "imu"])


@pytest.fixture(scope="module")
def other_model(tmp_path_factory):
    return load_model(write_relabelled_model(tmp_path_factory.mktemp("models") / "other.brow", "new-"))


class LoopHarness:
    def __init__(self, model):
        self.messages, self.readings, self.clock, self._wearer = [], [], VirtualClock(), SimulatedWearer()
        self.loop = InferenceLoop(model, ALL_SENSORS, self.messages.append, clock=self.clock)

    def play_activity(self, seconds, activity="running", sensors=ALL_SENSORS, gestures=()):
        for reading in self._wearer.iter_readings(activity, seconds, sensors, gestures):
            self.readings.append(reading)
            self.loop.process_reading(reading)

    @property
    def decisions(self):
        return [message for message in self.messages if isinstance(message, Decision)]


def teach_watering(state_directory, model):
    recorder, class_manager = DemonstrationRecorder(model), ClassManager(state_directory, model)
    for reading in SimulatedWearer(1).iter_readings("watering-plants", 12):
        recorder.push(reading)
    class_manager.teach("watering", recorder.finish())
    return class_manager.load_personalised_model()


def test_model_switch_neither_skips_nor_repeats_a_decision(default_model, other_model):
    harness = LoopHarness(default_model)
    harness.play_activity(10.2)
    activation = harness.loop.request_model(other_model)
    harness.play_activity(4)
    assert not activation.done() and harness.loop.model is default_model
    harness.play_activity(10)
    assert activation.result(0) is None and harness.loop.model is other_model
    expected = list(Recogniser(default_model, {"imu"}).recognise(harness.readings))[: len(harness.decisions)]
    assert [decision.t for decision in harness.decisions] == [decision.t for decision in expected]
    assert harness.decisions[0] == expected[0]
    assert harness.decisions[-1].activity == f"new-{expected[-1].activity}"
    assert harness.decisions[-1].confidence == pytest.approx(expected[-1].confidence, abs=1e-3)


def test_taught_gesture_applies_immediately_and_is_published_once_during_a_switch(default_model, other_model, tmp_path):
    harness, model = LoopHarness(default_model), teach_nod(tmp_path)
    harness.play_activity(10, "read_book")
    harness.loop.request_model(model)
    harness.play_activity(4, "read_book", gestures=[(2, "nod")])
    activation = harness.loop.request_model(replace(other_model, gestures=model.gestures))
    harness.play_activity(16, "read_book", gestures=[(start_s, "nod") for start_s in range(0, 14, 2)])
    assert activation.done()
    end_times_s = [message.t for message in harness.messages if isinstance(message, Gesture)]
    assert end_times_s == pytest.approx(np.arange(13.5, 28, 2), abs=0.5)


def test_gesture_does_not_end_the_activity(tmp_path):
    harness = LoopHarness(teach_nod(tmp_path))
    harness.play_activity(40, "read_book", ["imu"], gestures=[(20, "nod")])
    assert any(decision.activity is None for decision in harness.decisions)
    assert [message.event for message in harness.messages if isinstance(message, Event)] == ["start"]


def test_taught_class_applies_immediately_and_enables_the_camera(default_model, tmp_path):
    harness = LoopHarness(default_model)
    harness.play_activity(10, "watering-plants")
    activation = harness.loop.request_model(teach_watering(tmp_path, default_model))
    harness.play_activity(1, "watering-plants")
    assert activation.done() and "watering" in harness.decisions[-1].probabilities
    harness.play_activity(10, "watering-plants")
    assert (harness.decisions[-1].activity, harness.decisions[-1].sensors) == ("watering", ("camera", "imu"))
    assert set(np.diff([decision.t for decision in harness.decisions])) == {0.5}


def test_model_that_fails_during_warm_up_is_rejected(default_model, other_model, monkeypatch):
    harness = LoopHarness(default_model)
    harness.play_activity(10)

    def raise_inference_error(_):
        raise InferenceError("onnxruntime failed")

    failing_model = load_model(other_model.path)
    monkeypatch.setattr(failing_model.classifier, "predict", raise_inference_error)
    activation = harness.loop.request_model(failing_model)
    harness.play_activity(12)
    assert isinstance(activation.exception(0), ModelFailedError)
    assert harness.loop.model is default_model and set(np.diff([decision.t for decision in harness.decisions])) == {0.5}


def test_programming_error_is_not_reported_as_a_model_failure(monkeypatch):
    model = load_model(DEFAULT_MODEL_PATH)
    monkeypatch.setattr(model.classifier, "predict", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        LoopHarness(model).play_activity(10)


def test_missing_gyro_is_a_model_failure(default_model):
    values = np.full((10, 6), np.nan)
    values[:, :3] = 0, 0, 9.8
    with pytest.raises(ModelFailedError, match="has no gyro"):
        LoopHarness(default_model).loop.process_reading(ImuBatch.from_values(values))


def test_decision_timeout_ends_the_activity_and_skips_the_warm_up(default_model, other_model):
    harness = LoopHarness(default_model)
    harness.play_activity(14)
    activity = harness.loop.start_event.activity
    harness.clock.sleep(4)
    activation = harness.loop.request_model(other_model)
    harness.loop.process_reading(None)
    assert harness.messages[-1] == Event("end", activity, harness.decisions[-1].t)
    assert harness.loop.decision is None and activation.done()


def test_close_fails_pending_model_requests(default_model, other_model):
    harness = LoopHarness(default_model)
    harness.play_activity(10)
    pending_activation = harness.loop.request_model(other_model)
    harness.play_activity(1)
    harness.loop.close()
    assert all(
        isinstance(future.exception(0), BrowlineError)
        for future in (pending_activation, harness.loop.request_model(other_model))
    )


def test_high_temperature_sheds_frames_but_no_imu_samples(default_model, tmp_path, caplog):
    model = teach_watering(tmp_path, default_model)
    hot, imu_only = LoopHarness(model), LoopHarness(replace(model, classifier=default_model.classifier))
    hot.loop.load_shedder.record_temperature(82)
    imu_only.loop.load_shedder.record_temperature(82)
    for harness in (hot, imu_only):
        harness.play_activity(16, "watering-plants")
    assert hot.loop.load_shedder.shed_frame_count == 16 * 25 * 7 // 8 and "The board is hot" in caplog.text
    assert (hot.decisions[-1].activity, hot.decisions[-1].sensors) == ("watering", ("camera", "imu"))
    assert (
        imu_only.decisions
        == list(Recogniser(default_model, {"imu"}).recognise(hot.readings))[: len(imu_only.decisions)]
    )


def test_thermal_shedding_has_hysteresis():
    shedder, levels = LoadShedder(), []
    for celsius in (60, 76, 74, 81, 78, 74, 71, 69, 74, None):
        shedder.record_temperature(celsius)
        levels.append(shedder.level)
    assert levels == [0, 1, 1, 2, 2, 1, 1, 0, 0, 0]


def test_high_load_sheds_frames_until_the_load_drops(caplog):
    shedder, now_ns = LoadShedder(), 0

    def simulate_load(seconds, frame_cost_ns):
        nonlocal now_ns
        for _ in range(seconds * SECOND_NS // PERIOD_NS):
            cost_ns = frame_cost_ns * shedder.admit_frame(Frame(now_ns, None))
            shedder.record_busy_time(now_ns, now_ns + cost_ns)
            now_ns += max(cost_ns, PERIOD_NS)

    simulate_load(30, 2 * PERIOD_NS)
    assert shedder.reason == "behind" and shedder.level == 1 and shedder.load < 0.8
    simulate_load(15, PERIOD_NS // 10)
    assert shedder.reason is None and "full frame rate is restored" in caplog.text
