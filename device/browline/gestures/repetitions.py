"""Finds the repetitions in a demonstration that has no labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from browline.errors import InputError
from browline.gestures import hand_path
from browline.gestures.imu_windows import build_resampler, centre_windows, compute_norms
from browline.inference.layout import SERIES_RATES_HZ
from browline.samples import BoolArray, Float32Array, SensorName

GestureSignal: TypeAlias = Literal["imu", "motion"]

SIGNAL_SENSORS: dict[GestureSignal, SensorName] = {"imu": "imu", "motion": "camera"}
MIN_REPETITIONS = 3
MIN_COVERAGE = 0.55  # the fraction of all movement that must belong to the repetitions
MIN_COSINE = {"imu": 0.75, "motion": 0.55}  # of a repetition with the mean of the others
STEP_LIMITS = {"imu": (8, 112), "motion": (hand_path.MIN_PATH_STEPS, hand_path.MAX_PATH_STEPS)}
MAX_LENGTH_RATIO = {"imu": 1.6, "motion": 3.0}
BOUNDARY_TOLERANCE = 0.1  # as a fraction of a movement's length
MAX_MOVEMENTS = 200  # later movements are not compared, as the cost is quadratic
MIN_INTENSITY = 0.2  # in rad/s
MIN_PEAK_INTENSITY = 0.4
MAX_REST_INTENSITY = 0.25  # of the 10th percentile; walking exceeds it
TILT_WEIGHT = 0.15  # in rad/s per m/s2
INTENSITY_FRACTIONS = (0.25, 0.35)  # of the 95th percentile
IMU_PAUSE_STEPS = (15, 8, 4)
FINER_SEGMENTATION_GAIN = 0.15  # the extra coverage that justifies splitting at shorter pauses
_SMOOTHING_STEPS = 5


@dataclass(frozen=True)
class Repetition:
    steps: Float32Array
    """A signal with no gap that contains the repetition, preferably with 1 s before it and 0.5 s after it."""
    start: int
    stop: int

    @property
    def movement(self) -> Float32Array:
        return self.steps[self.start : self.stop]


class Segmentation(NamedTuple):
    movements: list[Repetition]
    """Every movement of an acceptable length."""
    repetitions: list[Repetition]
    """The largest group of `movements` that resemble each other."""
    coverage: float
    overlong_fraction: float
    """The fraction of all movement that lasts too long to be a gesture."""


def find_repetitions(
    runs: Sequence[Float32Array], signal: GestureSignal, min_count: int = MIN_REPETITIONS
) -> list[Repetition]:
    """`runs` are the gap-free parts of one or more demonstrations. Raise InputError if they cannot be taught."""
    segmentation = segment_demonstration(runs, signal)
    if len(segmentation.repetitions) >= min_count and segmentation.coverage >= MIN_COVERAGE:
        return segmentation.repetitions
    if segmentation.overlong_fraction > 1 - MIN_COVERAGE:
        max_duration_s = STEP_LIMITS[signal][1] / SERIES_RATES_HZ[signal]
        raise InputError(
            f"the movement does not pause. A gesture lasts {max_duration_s:.1f} s at most: "
            "sit or stand, and keep still for a second between repetitions."
        )
    if len(segmentation.movements) < min_count:
        raise InputError(
            f"the number of clear repetitions is {len(segmentation.movements)}; the minimum is {min_count}. "
            "Repeat the gesture five times, distinctly, and keep still for a second between repetitions."
        )
    raise InputError(
        f"the repetitions do not resemble each other: {len(segmentation.repetitions)} of "
        f"{len(segmentation.movements)} movements match. "
        "Repeat one gesture in the same way, and keep still for a second between repetitions."
    )


def segment_demonstration(runs: Sequence[Float32Array], signal: GestureSignal) -> Segmentation:
    """Never raises, so a live demonstration can show `len(repetitions)` so far."""
    runs = [run for run in runs if len(run) >= STEP_LIMITS[signal][0]]
    if not runs:
        return Segmentation([], [], 0.0, 0.0)
    if signal == "motion":
        masks = [hand_path.detect_hand_motion(run) for run in runs]
        return _segment_runs(runs, [mask.astype(np.float32) for mask in masks], 0.5, hand_path.PAUSE_STEPS, signal)
    intensities = [compute_intensity(run) for run in runs]
    rest_intensity, typical_peak = np.quantile(np.concatenate(intensities), [0.1, 0.95]).tolist()
    if rest_intensity > MAX_REST_INTENSITY:
        return Segmentation([], [], coverage=0.0, overlong_fraction=1.0)
    options = [
        _segment_runs(runs, intensities, max(MIN_INTENSITY, fraction * typical_peak), pause_steps, signal)
        for pause_steps in IMU_PAUSE_STEPS
        for fraction in INTENSITY_FRACTIONS
    ]
    # The coarsest adequate segmentation is used, so that a double nod is not split into two nods.
    usable = [option for option in options if len(option.repetitions) >= MIN_REPETITIONS] or options[:1]
    best_coverage = max(option.coverage for option in usable)
    min_coverage = max(best_coverage - FINER_SEGMENTATION_GAIN, min(best_coverage, MIN_COVERAGE))
    selected = next(option for option in usable if option.coverage >= min_coverage)
    return selected._replace(overlong_fraction=options[0].overlong_fraction)


def compute_intensity(steps: Float32Array) -> Float32Array:
    """Return the smoothed angular speed, combined with the acceleration's distance from its value at rest."""
    squared_speed = np.square(steps[:, 3:]).sum(axis=1)
    smooth_speed = _compute_moving_average(squared_speed)
    rest_acceleration = np.median(steps[smooth_speed <= np.quantile(smooth_speed, 0.3), :3], axis=0)
    return np.sqrt(
        smooth_speed + _compute_moving_average(np.square(TILT_WEIGHT * (steps[:, :3] - rest_acceleration)).sum(axis=1))
    )


def find_intervals(is_moving: BoolArray, pause_steps: int) -> list[tuple[int, int]]:
    """Return the start and stop of each movement. Only a pause of `pause_steps` or more separates two."""
    indices = np.flatnonzero(is_moving)
    groups = np.split(indices, np.flatnonzero(np.diff(indices) > pause_steps) + 1)
    return [(int(group[0]), int(group[-1]) + 1) for group in groups if len(group)]


def _compute_moving_average(values: Float32Array) -> Float32Array:
    padded = np.pad(values, _SMOOTHING_STEPS // 2, mode="edge")
    return np.asarray(np.convolve(padded, np.full(_SMOOTHING_STEPS, 1 / _SMOOTHING_STEPS), "valid"), np.float32)


def _segment_runs(
    runs: Sequence[Float32Array],
    intensities: Sequence[Float32Array],
    threshold: float,
    pause_steps: int,
    signal: GestureSignal,
) -> Segmentation:
    min_steps, max_steps = STEP_LIMITS[signal]
    movements: list[Repetition] = []
    energies, overlong_energy = [], 0.0
    for run, intensity in zip(runs, intensities, strict=True):
        for start, stop in find_intervals(intensity > threshold, pause_steps):
            energy = float(np.square(intensity[start:stop]).sum())
            if intensity[start:stop].max() < MIN_PEAK_INTENSITY:
                continue
            if stop - start > max_steps:
                overlong_energy += energy
            elif stop - start >= min_steps and len(movements) < MAX_MOVEMENTS:
                movements.append(Repetition(run, start, stop))
                energies.append(energy)
    total_energy = sum(energies) + overlong_energy + 1e-9
    members = select_similar_movements(movements, signal, energies)
    coverage = sum(energies[index] for index in members) / total_energy
    return Segmentation(movements, [movements[index] for index in members], coverage, overlong_energy / total_energy)


def select_similar_movements(
    movements: Sequence[Repetition], signal: GestureSignal, weights: Sequence[float]
) -> list[int]:
    """Return the indices of the group of similar movements that has the greatest total of `weights`."""
    if not movements:
        return []
    variants = np.array([_describe_variants(movement, signal) for movement in movements])
    shapes = variants[:, 0]
    log_lengths = np.log([movement.stop - movement.start for movement in movements])
    has_similar_length = np.abs(log_lengths[:, None] - log_lengths) <= np.log(MAX_LENGTH_RATIO[signal])
    pair_cosines = variants @ shapes.T
    neighbours = (MIN_COSINE[signal] <= pair_cosines.max(axis=1).T) & has_similar_length
    medoid = (neighbours @ np.asarray(weights)).argmax()
    if neighbours[medoid].sum() < 2:
        return [int(medoid)]
    aligned = variants[np.arange(len(variants)), pair_cosines[..., medoid].argmax(axis=1)] * neighbours[medoid, :, None]
    others = aligned.sum(axis=0) - aligned
    cosines = (variants * others[:, None]).sum(axis=2).max(axis=1) / (np.linalg.norm(others, axis=1) + 1e-9)
    return [int(index) for index in np.flatnonzero((cosines >= MIN_COSINE[signal]) & has_similar_length[medoid])]


def _describe_variants(repetition: Repetition, signal: GestureSignal) -> Float32Array:
    """Return unit vectors: the movement's shape, then its shapes with slightly different boundaries."""
    if signal == "motion":
        return hand_path.describe_path(repetition.movement)[None]
    offset = round(BOUNDARY_TOLERANCE * (repetition.stop - repetition.start))
    windows = [
        repetition.steps.take(np.arange(repetition.start + before, repetition.stop + after), axis=0, mode="clip")
        for before, after in product((0, -offset, offset), repeat=2)
    ]
    shapes = centre_windows(np.array([build_resampler(len(window)) @ window for window in windows]))
    return shapes.reshape(len(shapes), -1) / compute_norms(shapes)[:, None]
