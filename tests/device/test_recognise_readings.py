from dataclasses import replace

import numpy as np
import pytest

from browline import BrowlineError, Glasses
from browline.emulators.wearer import SimulatedWearer
from browline.reading_checks import validate_frames
from browline.samples import Frame, ImuBatch

SAMPLES = SimulatedWearer().simulate_activity("running", 10)[0]
SLOW = ImuBatch.from_values(SAMPLES.values[:100], 8)
PIXELS = np.zeros((48, 64, 3), np.uint8)


def set_values(index, value):
    values = SAMPLES.values.copy()
    values[index] = value
    return replace(SAMPLES, values=values)


INVALID = {
    "8 Hz": ({"imu": [SLOW]}, "8 samples a second"),
    "8 Hz, sample by sample": ({"imu": [SLOW[row : row + 1] for row in range(100)]}, "8 samples a second"),
    "no gyro": ({"imu": [set_values(np.s_[:, 3:], np.nan)]}, "has no gyro"),
    "NaN": ({"imu": [set_values((7, 1), np.nan)]}, r"values\[7, 1\] is nan"),
    "NaN in the gyro": ({"imu": [set_values(np.s_[50:, 3:], np.nan)]}, r"values\[50, 3\] is nan"),
    "infinity": ({"imu": [set_values((7, 4), np.inf)]}, r"values\[7, 4\] is inf"),
    "three columns": ({"imu": [replace(SAMPLES, values=SAMPLES.values[:, :3])]}, r"not \(500,\) and \(500, 3\)"),
    "unequal lengths": ({"imu": [replace(SAMPLES, t_ns=SAMPLES.t_ns[1:])]}, r"not \(499,\) and \(500, 6\)"),
    "reversed times": ({"imu": [replace(SAMPLES, t_ns=SAMPLES.t_ns[::-1])]}, r"imu\[0\].t_ns must increase"),
    "swapped batches": ({"imu": [SAMPLES[50:], SAMPLES[:50]]}, r"imu\[1\].t_ns must increase"),
    "milliseconds": ({"imu": [replace(SAMPLES, t_ns=SAMPLES.t_ns // 10**6)]}, "in nanoseconds"),
    "bare array": ({"imu": [SAMPLES.values]}, "ImuBatch, not ndarray"),
    "unordered frames": ({"imu": [SAMPLES], "frames": [Frame(10**9, PIXELS), Frame(0, PIXELS)]}, r"frames\[1\].t_ns"),
    "unused sensor only": ({"frames": [Frame(0, PIXELS)]}, "by the camera alone"),
    "nothing": ({}, "both empty"),
}


@pytest.mark.parametrize(("arguments", "message"), INVALID.values(), ids=INVALID)
def test_invalid_readings_are_refused(arguments, message):
    with pytest.raises(BrowlineError, match=message):
        list(Glasses().recognise_readings(**arguments))


@pytest.mark.parametrize("pixels", [PIXELS[..., 0], PIXELS / 255, PIXELS[:0]])
def test_pixels_are_validated_on_first_use(pixels):
    (frame,) = validate_frames([Frame(0, pixels)])
    with pytest.raises(BrowlineError, match="must be uint8 of shape"):
        _ = frame.rgb


def test_batch_size_and_dtype_do_not_change_decisions():
    glasses, float64_samples = Glasses(), replace(SAMPLES, values=SAMPLES.values.astype(np.float64))
    expected = list(glasses.recognise_readings(imu=[SAMPLES]))
    assert {decision.activity for decision in expected} == {"running"}
    assert list(glasses.recognise_readings(imu=(float64_samples[row : row + 1] for row in range(505)))) == expected
