"""Identifies an accelerometer and its unit from gravity: a worn accelerometer has a median magnitude near 1 g."""

import numpy as np

from browline.logs.units import M_S2, MILLI_G, G, Unit, make_count_unit
from browline.samples import Float64Array

PLAUSIBLE_G = (0.3, 4.0)
_NEAR_1_G = (0.75, 1.35)
_CHIP_RANGES = [make_count_unit(G, counts) for counts in (16384, 8192, 4096, 2048)]
_WINDOW_SAMPLES = 1000


def compute_magnitude(xyz: Float64Array) -> float:
    """Return the median norm of the vectors `xyz`, of shape [samples, 3]."""
    return float(np.median(np.linalg.norm(xyz, axis=1)))


def compute_magnitude_g(xyz: Float64Array, unit: Unit) -> float:
    return compute_magnitude(xyz) * unit.scale / G.scale


def compute_relative_iqr(xyz: Float64Array) -> float:
    """Return the interquartile range of the norm divided by its median. Zero-mean noise gives 0.6."""
    low, median, high = np.percentile(np.linalg.norm(xyz, axis=1), [25, 50, 75])
    return float((high - low) / median) if median else np.inf


def is_steady(xyz: Float64Array) -> bool:
    """Return whether `xyz` is steady in norm or in direction, as gravity is and linear acceleration is not."""
    window_size = min(_WINDOW_SAMPLES, len(xyz))
    window_means = xyz[: len(xyz) // window_size * window_size].reshape(-1, window_size, 3).mean(axis=1)
    return compute_relative_iqr(xyz) < 0.3 or compute_magnitude(window_means) / (compute_magnitude(xyz) or np.inf) > 0.5


def infer_unit(xyz: Float64Array) -> Unit | None:
    """Return the unit in which `xyz` has a magnitude near 1 g, if there is one."""
    if np.array_equal(xyz, np.rint(xyz)) and compute_magnitude(xyz) > 100:
        # Full-scale ranges differ by only a factor of two, so raw counts identify one only when stationary.
        candidates, (low, high) = (_CHIP_RANGES if compute_relative_iqr(xyz) < 0.1 else []), (0.85, 1.15)
    else:
        candidates, (low, high) = ([G, M_S2, MILLI_G] if is_steady(xyz) else []), _NEAR_1_G
    return next((unit for unit in candidates if low < compute_magnitude_g(xyz, unit) < high), None)


def is_near_1_g(xyz: Float64Array, unit: Unit | None) -> bool:
    return _NEAR_1_G[0] < compute_magnitude_g(xyz, unit) < _NEAR_1_G[1] if unit else infer_unit(xyz) is not None


def has_gravity_component(acceleration: Float64Array, gravity: Float64Array) -> bool:
    """Return whether `acceleration`, in any unit, includes the separately logged `gravity` vector."""
    median_dot_product = np.median((acceleration * gravity).sum(axis=1))
    return (
        bool(abs(median_dot_product) > 0.8 * compute_magnitude(acceleration) * compute_magnitude(gravity))
        and compute_relative_iqr(acceleration) < 0.5
    )
