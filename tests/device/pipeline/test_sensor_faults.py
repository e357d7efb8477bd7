from pathlib import Path

import numpy as np
import pytest

from browline.classifier.user_classes import UserClass, update_moments
from browline.decisions import NOT_WORN, Event
from browline.emulators.wearer import SimulatedWearer
from browline.inference.batches import stack_windows
from browline.model.archive import load_model
from browline.pipeline.fuse import Embedder
from browline.pipeline.recogniser import Recogniser
from browline.readings import merge_readings
from browline.recognition import compute_clip_probabilities, with_events
from browline.samples import GRAVITY_M_S2, PERIOD_NS, SECOND_NS, Frame, ImuBatch
from tests.support.sensor_fixtures import IMUS
from tests.support.still_glasses import SENSOR_NOISE, read_still_imu

FORMAT_1_MODEL_PATH = Path(__file__).parents[2] / "samples/model-v1.brow"
STILL_SAMPLE = [0, 0, GRAVITY_M_S2, 0, 0, 0]


@pytest.fixture(scope="module")
def format_1_model():
    return load_model(FORMAT_1_MODEL_PATH)


def add_user_class(model, readings, **fields):
    batch = stack_windows([window.embeddings for window in Embedder(model.networks).embed_readings(readings)])
    user_class = UserClass("taught", update_moments({}, batch), batch, **fields)
    return model.replace_classifier(model.classifier.with_user_classes([user_class]))


@pytest.fixture(scope="module")
def camera_model(default_model):
    """The default model with one class that was taught by camera."""
    return add_user_class(default_model, SimulatedWearer().iter_readings("watering-plants", 16, ["camera"]))


def compute_decisions(model, readings, sensors=("imu",)):
    return list(Recogniser(model, sensors).recognise(readings))


def generate_covered_frames(kind, frame_range):
    rng, (y, x) = np.random.default_rng(0), np.mgrid[-1:1:480j, -1:1:640j]
    shading = {"black": 0 * x, "dark": 0 * x + 16, "light leak": 20 + 90 * np.exp(-2 * (x - 1) ** 2 - 2 * (y - 1) ** 2)}
    noise = rng.normal(0, 0 if kind == "black" else 8, (7, *x.shape))
    images = (shading[kind] + noise).clip(0, 255).astype(np.uint8)[..., None].repeat(3, axis=-1)
    return [Frame(index * PERIOD_NS, images[index % len(images)]) for index in frame_range]


@pytest.mark.parametrize(("seed", "name"), list(enumerate(IMUS)))
def test_every_emulated_imu_gives_not_worn_in_a_random_orientation(default_model, format_1_model, seed, name):
    rng = np.random.default_rng(seed)
    for model, noise in ((default_model, SENSOR_NOISE), (format_1_model, 0.0)):
        decisions = compute_decisions(model, read_still_imu(name, 12, rng, noise))
        decisions = [decision for decision in decisions if decision.t >= 4.5]
        assert {(decision.activity, decision.confidence, *decision.faults) for decision in decisions} == {(NOT_WORN, 1)}


def test_not_worn_overrides_a_class_that_the_camera_sees(camera_model):
    _, frames = SimulatedWearer(1).simulate_activity("watering-plants", 10)
    samples = ImuBatch.from_values(np.random.default_rng(0).normal(STILL_SAMPLE, SENSOR_NOISE, (250, 6)))
    decisions = compute_decisions(camera_model, merge_readings(frames, [samples]), ("camera", "imu"))
    assert {(decision.activity, decision.sensors) for decision in decisions} == {(NOT_WORN, ("imu",))}


def test_not_worn_ends_the_activity_and_stops_when_the_glasses_move(default_model):
    samples, _ = SimulatedWearer().simulate_activity("walking", 36)
    samples.values[600:1200] = np.random.default_rng(0).normal(STILL_SAMPLE, SENSOR_NOISE, (600, 6))
    decisions = compute_decisions(default_model, [samples])
    times_s = [decision.t for decision in decisions if decision.activity == NOT_WORN]
    assert times_s == [20, 20.5, 21, 21.5, 22, 22.5, 23, 23.5]
    events = [message for message in with_events(decisions) if isinstance(message, Event)]
    assert [event.event for event in events if event.t <= 23.5][-1] == "end"
    assert {event.activity for event in events} == {"walking"}
    assert decisions[-1].activity == "walking"


def test_reading_wearer_is_never_not_worn(default_model):
    decisions = compute_decisions(default_model, SimulatedWearer().iter_readings("read_book", 30, ["imu"]))
    assert not any(decision.activity == NOT_WORN or decision.faults for decision in decisions)


def test_still_user_class_disables_not_worn(default_model):
    samples = ImuBatch.from_values(np.random.default_rng(0).normal(STILL_SAMPLE, SENSOR_NOISE, (400, 6)))
    model = add_user_class(default_model, [samples], is_lying_still=True)
    assert {decision.activity for decision in compute_decisions(model, [samples])} == {"taught"}


@pytest.mark.parametrize("axis", range(6))
def test_stuck_axis_gives_no_activity_until_it_recovers(default_model, axis):
    samples, _ = SimulatedWearer().simulate_activity("running", 30)
    samples.values[500:1000, axis] = samples.values[500, axis]
    decisions = compute_decisions(default_model, [samples])
    faulty = [decision for decision in decisions if decision.faults]
    assert (faulty[0].t, faulty[-1].t) == (pytest.approx(14, abs=0.5), pytest.approx(20, abs=0.5))
    for decision in faulty:
        assert (decision.activity, decision.sensors) == (None, ())
        assert decision.to_json()["faults"] == {"imu": "stuck axis"}
        assert len(set(decision.probabilities.values())) == 1
    assert decisions[-1].activity == "running" and "faults" not in decisions[-1].to_json()


@pytest.mark.parametrize("knock_start", [500, 1000], ids=["while put down", "on the table"])
def test_knock_leaves_no_fault_on_a_gyro_that_rounds_rest_to_zero(default_model, knock_start):
    samples, _ = SimulatedWearer().simulate_activity("walking", 32)
    samples.values[500:] = STILL_SAMPLE
    samples.values[knock_start : knock_start + 40, 2] += 5 * np.sin(np.arange(40) / 3)
    decisions = compute_decisions(default_model, [samples])
    assert not any(decision.faults for decision in decisions if decision.t < 20)
    assert (decisions[-1].activity, decisions[-1].faults) == (NOT_WORN, {})


def test_imu_that_reads_zeros_is_faulty_and_not_still(default_model):
    decisions = compute_decisions(default_model, [ImuBatch.from_values(np.zeros((250, 6)))])
    assert {(decision.activity, decision.faults["imu"]) for decision in decisions} == {(None, "no gravity")}


@pytest.mark.parametrize("kind", ["black", "dark", "light leak", "frozen"])
def test_faulty_camera_is_no_evidence_for_a_user_class(camera_model, kind):
    frames = list(SimulatedWearer(1).simulate_activity("watering-plants", 26)[1])
    if kind == "frozen":
        frames[250:400] = [Frame(frame.t_ns, frames[250].rgb) for frame in frames[250:400]]
    else:
        frames[250:400] = generate_covered_frames(kind, range(250, 400))
    decisions = {decision.t: decision for decision in compute_decisions(camera_model, frames, ["camera"])}
    assert decisions[9].activity == decisions[25].activity == "taught"
    for t in np.arange(12.5 if kind == "frozen" else 11, 16, 0.5):
        assert (decisions[t].activity, decisions[t].sensors) == (None, ())
        assert decisions[t].faults == {"camera": "frozen" if kind == "frozen" else "covered"}


def test_covered_camera_gives_the_decisions_of_the_imu_alone(camera_model):
    samples, _ = SimulatedWearer().simulate_activity("running", 10)
    readings = merge_readings(generate_covered_frames("dark", range(250)), [samples])
    actual = compute_decisions(camera_model, readings, ("camera", "imu"))
    for decision, expected in zip(actual, compute_decisions(camera_model, [samples]), strict=True):
        assert (decision.activity, decision.sensors, decision.faults) == ("running", ("imu",), {"camera": "covered"})
        assert decision.probabilities == expected.probabilities


def test_brief_cover_is_no_fault_and_stays_out_of_the_window(default_model):
    frames = list(SimulatedWearer().simulate_activity("walking", 9)[1])
    frames[120:130] = generate_covered_frames("black", range(120, 130))
    # The frame of 5 s is blank, so `sight` must have only the frame of 0 s.
    other_frames = [frame for frame in frames if not 0 < frame.t_ns < 5.2 * SECOND_NS]
    actual, expected = (
        list(Embedder(default_model.networks, ["camera"]).embed_readings(readings))
        for readings in (frames, other_frames)
    )
    assert not any(window.faults for window in actual)
    assert np.array_equal(actual[0].embeddings["sight"], expected[0].embeddings["sight"])


def test_clip_probabilities_ignore_stillness_and_faults(default_model):
    samples, _ = SimulatedWearer().simulate_activity("running", 9)
    samples.values[:, 5] = 0
    labels = default_model.classifier.labels
    assert labels[compute_clip_probabilities(default_model, [samples], ["imu"]).mean(0).argmax()] == "running"
    still = ImuBatch.from_values(np.random.default_rng(0).normal(STILL_SAMPLE, SENSOR_NOISE, (250, 6)))
    assert np.ptp(compute_clip_probabilities(default_model, [still], ["imu"]), axis=1).min() > 0
