import copy

import msgspec
import numpy as np
import pytest

from browline import Glasses
from browline.classifier.classifier import Classifier
from browline.emulators.wearer import SimulatedWearer
from browline.errors import InputError
from browline.pipeline.fuse import Embedder
from browline.readings import merge_readings
from browline.samples import PERIOD_NS, Frame, ImuBatch
from browline.teaching.class_manager import ClassManager
from browline.teaching.exemplar import decode_exemplar
from tests.support.synthetic_data import make_demonstration

SAMPLES, FRAMES = SimulatedWearer().simulate_activity("watering-plants", 12)
FRAMES = list(FRAMES)
DARK_IMAGES = np.random.default_rng(0).integers(0, 12, (len(FRAMES), 48, 64, 3), np.uint8)


def make_batches(values):
    return [ImuBatch(SAMPLES.t_ns, np.broadcast_to(values, SAMPLES.values.shape).astype("f"))]


def make_spike_batches(column, value):
    values = SAMPLES.values.copy()
    values[300, column] = value
    return make_batches(values)


def create_nodding_batches(gyro_scale):
    phase = np.pi * np.arange(600) / 50 + np.pi / 2
    pitch, pitch_rate, zeros = 0.4 * np.sin(phase), 0.4 * np.pi * np.cos(phase), np.zeros(600)
    values = np.c_[-9.8 * np.sin(pitch), zeros, 9.8 * np.cos(pitch), zeros, pitch_rate * gyro_scale, zeros]
    noise = np.random.default_rng(0).normal(0, 0.001, values.shape)
    return [ImuBatch.from_values(values + noise, 50)]


@pytest.mark.parametrize("batches", [create_nodding_batches(gyro_scale=1), make_spike_batches(3, np.radians(2000))])
def test_fast_but_plausible_motion_is_accepted(default_model, batches):
    assert make_demonstration(default_model, batches).sensors == {"imu"}


@pytest.mark.parametrize(
    ("frames", "batches", "reason"),
    [
        ([], [SAMPLES[:300]], "too short"),
        ([], make_batches(0), "faulty or in sleep mode"),
        ([], make_batches([0, 0, 9.8, 0, 0, 0]), "faulty or in sleep mode"),
        ([], make_batches(SAMPLES.values / 10), "did not read gravity"),
        ([], make_batches(SAMPLES.values * [1, 1, 1, 0, 0, 0]), "gyro's readings never changed"),
        ([], make_batches(SAMPLES.values * [0.5, 0.5, 0.5, 1, 1, 1]), "did not read gravity"),
        ([], make_batches(SAMPLES.values * [2, 2, 2, 1, 1, 1]), "did not read gravity"),
        ([], make_spike_batches(3, np.radians(6700)), "gyro peaks at 6,700 deg/s.*--gyro-unit"),
        ([], make_spike_batches(0, 980.665), "accelerometer peaks at 100 g.*--accel-unit"),
        ([], create_nodding_batches(gyro_scale=np.degrees(1) / 3), "gyro read over 500 deg/s"),
        ([], create_nodding_batches(gyro_scale=np.radians(1)), "far less rotation"),
        ([], make_batches(SAMPLES.values * [1, 1, 1, 0, 1, 1]), r"imu had a fault \(stuck axis\)"),
        ([], make_batches(np.random.default_rng(0).normal([0, 0, 9.8, 0, 0, 0], 0.001, (600, 6))), "lay still"),
        ([], [SAMPLES[:100], SAMPLES[500:]], "IMU delivered no samples for most"),
        (FRAMES[:75], [SAMPLES], "camera delivered no frames for most"),
        ([Frame(i * PERIOD_NS, dark) for i, dark in enumerate(DARK_IMAGES)], [SAMPLES], "covered"),
        ([Frame(frame.t_ns, FRAMES[0].rgb) for frame in FRAMES], [SAMPLES], "repeated one frame"),
        ([], [SAMPLES[:100], SAMPLES[100:].shift_time(10**15)], "30 minutes at most"),
    ],
)
def test_invalid_demonstration_is_rejected_with_the_reason(default_model, frames, batches, reason):
    with pytest.raises(InputError, match=reason):
        make_demonstration(default_model, merge_readings(frames, batches))


def test_demonstration_with_a_pause_shorter_than_20_s_is_accepted(default_model):
    wearer, phases = SimulatedWearer(3), [("walking", 13), ("read_book", 15), ("walking", 4)]
    samples = ImuBatch.concatenate([wearer.simulate_activity(name, seconds)[0] for name, seconds in phases])
    assert make_demonstration(default_model, [samples]).duration_s == pytest.approx(32, abs=0.1)


def test_required_sensor_without_data_is_rejected(default_model):
    with pytest.raises(InputError, match="camera delivered no frames"):
        make_demonstration(default_model, [SAMPLES], {"camera", "imu"})


def test_reencoded_exemplar_approximates_its_original_embedding(default_model):
    demonstration = make_demonstration(default_model, merge_readings(FRAMES, [SAMPLES]))
    exemplar_id, row = list(demonstration.candidates.items())[-1]
    reencoded = list(
        Embedder(default_model.networks).embed_readings(decode_exemplar(demonstration.encode_candidate(exemplar_id)))
    )[-1].embeddings
    for name, rows in demonstration.windows.items():
        assert np.linalg.norm(reencoded[name] - rows[row]) < 0.3 * np.linalg.norm(rows[row]), name


def test_exemplar_size_is_bounded_with_fast_imu_and_noise_images(default_model):
    generator = np.random.default_rng(0)
    samples = ImuBatch.from_values(generator.normal(size=(11_000, 6)) + np.array([0, 0, 9.8, 0, 0, 0]), 1000)
    frames = (Frame(i * PERIOD_NS, generator.integers(0, 255, (120, 160, 3), np.uint8)) for i in range(275))
    demonstration = make_demonstration(default_model, merge_readings(frames, [samples]))
    assert max(len(demonstration.encode_candidate(exemplar_id)) for exemplar_id in demonstration.candidates) < 130_000


def test_stored_class_of_motionless_glasses_is_not_hidden_by_not_worn(default_model, state_directory):
    samples = make_batches(np.random.default_rng(0).normal([0, 0, 9.8, 0, 0, 0], 0.001, (600, 6)))
    discriminant = copy.copy(default_model.classifier.discriminant)
    discriminant.hyperparameters = msgspec.structs.replace(discriminant.hyperparameters, detects_not_worn=False)
    demonstration = make_demonstration(default_model.replace_classifier(Classifier(discriminant)), samples)
    assert list(Glasses().recognise_readings(imu=samples))[-1].activity == "not_worn"
    ClassManager(state_directory, default_model).teach("meditating", demonstration)
    assert list(Glasses().recognise_readings(imu=samples))[-1].activity == "meditating"


@pytest.mark.parametrize("activity", ["watering-plants", "running", "read_book"])
def test_lone_camera_class_needs_positive_evidence(default_model, state_directory, activity):
    ClassManager(state_directory, default_model).teach("watering", make_demonstration(default_model, FRAMES))
    decision = list(Glasses().recognise_readings(SimulatedWearer(4).simulate_activity(activity, 9)[1]))[-1]
    if activity == "watering-plants":
        assert decision.activity == "watering"
    else:
        assert decision.activity is None and decision.probabilities["watering"] < 0.1
