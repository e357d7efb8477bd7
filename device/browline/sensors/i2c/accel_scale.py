"""Detects from gravity whether an accelerometer reads at full or half scale, even while the wearer moves.

Over T seconds, the mean acceleration differs from gravity by the change in velocity divided by T. A person's change in
velocity is bounded, so every window has a known error bound. A scale is returned only if the bound excludes the other.
"""

from typing import Literal

import numpy as np

from browline.samples import GRAVITY_M_S2, Float64Array

MAX_VELOCITY_CHANGE_M_S = 8.0  # from take-off to landing of a jump 80 cm high
MIN_FULL_SCALE_G = 0.75  # a half-scale chip reads this only under a sustained 1.5 g, which no vehicle's turn reaches
MIN_HALF_SCALE_G = 0.3  # below this the accelerometer is faulty


def classify_accel_scale(accel_m_s2: Float64Array, rate_hz: float) -> Literal["full", "half"] | None:
    """Test each window that ends at the last row of the [n, 3] `accel_m_s2`. Return None if none is conclusive."""
    accel_g = accel_m_s2[::-1] / GRAVITY_M_S2
    sample_counts = np.arange(1, len(accel_g) + 1)
    error_bound_g = MAX_VELOCITY_CHANGE_M_S / GRAVITY_M_S2 / (sample_counts / rate_hz)
    # Rotation shortens the mean vector and shaking raises the mean magnitude, so each is used in its safe direction.
    mean_vector_g = np.linalg.norm(accel_g.cumsum(axis=0), axis=1) / sample_counts
    mean_magnitude_g = np.linalg.norm(accel_g, axis=1).cumsum() / sample_counts
    if (mean_vector_g > np.maximum((1 + error_bound_g) / 2, MIN_FULL_SCALE_G)).any():
        return "full"
    if ((mean_magnitude_g > MIN_HALF_SCALE_G) & (mean_magnitude_g < 1 - error_bound_g)).any():
        return "half"
    return None
