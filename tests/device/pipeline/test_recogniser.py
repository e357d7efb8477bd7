from collections import Counter
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from browline.decisions import Event, Gesture
from browline.emulators.wearer import SimulatedWearer
from browline.inference.networks import Networks
from browline.model.archive import load_model
from browline.pipeline.fuse import Embedder
from browline.pipeline.options import DEFAULT_OPTIONS, PROCESS_ALL_FRAMES, PipelineOptions
from browline.pipeline.recogniser import Recogniser
from browline.readings import merge_readings
from browline.recognition import select_decisions, with_events
from browline.samples import SECOND_NS, Frame, ImuBatch, get_end_ns


def compute_decisions(model, readings):
    return list(Recogniser(model).recognise(readings))


def test_decisions_occur_at_2_hz_after_the_first_window_and_at_stream_end(default_model):
    decisions = compute_decisions(default_model, SimulatedWearer().iter_readings("running", 10.3, ["imu"]))
    assert [decision.t for decision in decisions] == pytest.approx([8, 8.5, 9, 9.5, 10, 10.28])
    assert {(decision.activity, decision.sensors) for decision in decisions} == {("running", ("imu",))}


def test_stream_shorter_than_window_produces_one_decision(default_model):
    assert [
        decision.t
        for decision in compute_decisions(default_model, SimulatedWearer().iter_readings("running", 3, ["imu"]))
    ] == [2.98]


def test_skipping_static_frames_preserves_embeddings(default_model):
    samples, frames = SimulatedWearer().simulate_activity("walking", 24)
    pause, frames = slice(100, 1000), list(frames)
    samples.values[pause] = samples.values[pause.start]
    frames = [Frame(frame.t_ns, frames[50].rgb) if 50 <= row < 500 else frame for row, frame in enumerate(frames)]
    with_skipping, without_skipping = (
        Embedder(default_model.networks, options=options).embed_readings(merge_readings(frames, [samples]))
        for options in (DEFAULT_OPTIONS, PROCESS_ALL_FRAMES)
    )
    for window, reference in zip(with_skipping, without_skipping, strict=True):
        for name, embedding in window.embeddings.items():
            np.testing.assert_allclose(embedding, reference.embeddings[name], atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_embeddings_are_independent_of_batch_sizes_and_sensor_lag(default_model, seed):
    samples, frames = SimulatedWearer().simulate_activity("watering-plants", 10)
    frames = list(frames)
    expected = list(Embedder(default_model.networks).embed_readings(merge_readings(frames, [samples])))
    generator = np.random.default_rng(seed)
    edges = [0, *(edge for edge in generator.integers(1, 15, 200).cumsum() if edge < len(samples)), len(samples)]
    lag_ns = [0.4e9, -0.4e9, 0][seed]
    arrivals = sorted(
        [*frames, *(samples[a:b] for a, b in pairwise(edges))],
        key=lambda reading: get_end_ns(reading) + lag_ns * isinstance(reading, Frame),
    )
    actual = list(Embedder(default_model.networks, origin_ns=0).embed_readings(arrivals))
    assert [window.t_ns for window in actual] == [window.t_ns for window in expected]
    for window, reference in zip(actual, expected, strict=True):
        assert window.embeddings.keys() == {"rhythm", "gesture", "sight", "motion"}
        assert all(np.array_equal(window.embeddings[name], reference.embeddings[name]) for name in window.embeddings)


def test_each_frame_that_is_used_is_encoded_once(default_model):
    encoded = Counter()

    def encode_and_count(inputs):
        encoded.update(frame.tobytes() for frame in inputs["steps"])
        return default_model.networks.graphs["frames"](inputs)

    networks = Networks(default_model.layout, {**default_model.networks.graphs, "frames": encode_and_count})
    compute_decisions(replace(default_model, networks=networks), SimulatedWearer().iter_readings("walking", 15))
    assert list(encoded.values()) == [1] * 4  # one each 5 s, from time 0


def test_decisions_continue_while_one_sensor_is_unavailable(default_model):
    samples, frames = SimulatedWearer().simulate_activity("walking", 30)
    frames = [frame for frame in frames if not 10 < frame.t_ns / SECOND_NS < 15]
    decisions = compute_decisions(default_model, merge_readings(frames, [samples[:1000], samples[1250:]]))
    sensors = {decision.t: decision.sensors for decision in decisions}
    assert len(decisions) == 45
    both = ("camera", "imu")
    assert [sensors[t] for t in (9, 14, 16.5, 24, 26.5)] == [both, ("imu",), both, ("camera",), both]


@pytest.mark.parametrize("activity", ["walking", "read_book"])
def test_prediction_is_invariant_to_imu_rotation_and_gyro_bias(default_model, activity):
    samples, _ = SimulatedWearer().simulate_activity(activity, 9)
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(3, 3)))[0]
    rotation *= np.linalg.det(rotation)
    remounted = np.hstack(
        [samples.values[:, :3] @ rotation, samples.values[:, 3:] @ rotation + [0.3, -0.2, 0.1]]
    ).astype("f")
    actual = compute_decisions(default_model, [ImuBatch(samples.t_ns, remounted)])
    for decision, expected in zip(actual, compute_decisions(default_model, [samples]), strict=True):
        assert decision.probabilities == pytest.approx(expected.probabilities, abs=0.02)
        assert activity in decision.groups.get(decision.activity, [decision.activity])


@pytest.fixture(scope="module")
def gesture_model(default_model):
    """The default model with the gesture `nod`."""
    return replace(default_model, gestures=load_model(Path(__file__).parents[2] / "samples/model-v2.brow").gestures)


@pytest.mark.parametrize(("max_batch_size", "camera_lag_ns"), [(1, 0), (40, 0.6e9), (15, -0.4e9), (1000, None)])
def test_messages_are_independent_of_batch_sizes_and_sensor_lag(gesture_model, max_batch_size, camera_lag_ns):
    nods = [(start_s, "nod") for start_s in (3, 7.4, 9.6, 11.9)]
    samples, frames = SimulatedWearer().simulate_activity("read_book", 20, nods)
    samples.values[700:, 0] = 0  # a stuck axis, which is detected during the movement that follows
    samples.values[900:, 1:] = SimulatedWearer().simulate_activity("running", 2)[0].values[:, 1:]
    sensors, frames = (["imu"], []) if camera_lag_ns is None else (["camera", "imu"], list(frames))
    sizes = np.random.default_rng(0).integers(1, max_batch_size + 1, len(samples))
    edges = [0, *(edge for edge in sizes.cumsum() if edge < len(samples)), len(samples)]
    arrivals = sorted(
        [*frames, *(samples[start:stop] for start, stop in pairwise(edges))],
        key=lambda reading: get_end_ns(reading) + (camera_lag_ns if isinstance(reading, Frame) else 0),
    )
    expected = list(Recogniser(gesture_model, sensors).recognise(merge_readings(frames, [samples])))
    assert list(Recogniser(gesture_model, sensors, origin_ns=0).recognise(arrivals)) == expected
    assert sum(isinstance(message, Gesture) for message in expected) == len(nods)
    assert expected[-1].faults == {"imu": "stuck axis"}


def test_gestures_can_be_replaced_during_the_stream(default_model, gesture_model):
    samples, _ = SimulatedWearer().simulate_activity("read_book", 15, [(2, "nod"), (7, "nod"), (12, "nod")])
    recogniser, messages = Recogniser(default_model, ["imu"]), []
    for start, model in ((0, default_model), (250, gesture_model), (500, default_model)):
        recogniser.gestures = model.gestures
        messages += recogniser.push(samples[start : start + 250])
    messages += recogniser.finish()
    assert [message.t for message in messages if isinstance(message, Gesture)] == [pytest.approx(8.4, abs=0.4)]
    assert list(select_decisions(messages)) == compute_decisions(default_model, [samples])


def test_gesture_does_not_interrupt_the_activity(gesture_model):
    messages = compute_decisions(
        gesture_model, SimulatedWearer().iter_readings("read_book", 30, ["imu"], [(15, "nod")])
    )
    end_times_s = [
        [item.t for item in with_events(inputs) if isinstance(item, Event) and item.event == "end"]
        for inputs in (messages, select_decisions(messages))
    ]
    assert end_times_s[0] == [pytest.approx(30, abs=0.1)]
    assert end_times_s[1][0] < 20


def test_sensor_with_a_fault_gives_no_gesture(gesture_model):
    samples, _ = SimulatedWearer().simulate_activity("read_book", 16, [(2, "nod"), (9, "nod"), (13, "nod")])
    samples.values[350:, 1] = 0
    for options, expected_times_s in (
        (PipelineOptions(check_sensors=False), [3.5, 10.5, 14.5]),
        (DEFAULT_OPTIONS, [3.5, 10.5]),
    ):
        messages = Recogniser(gesture_model, ["imu"], options=options).recognise([samples])
        times_s = [message.t for message in messages if isinstance(message, Gesture)]
        assert times_s == pytest.approx(expected_times_s, abs=0.3)
