"""Continuous data sets with brief labelled spans, from the simulated wearer."""

import numpy as np

from browline.emulators.wearer import SimulatedWearer
from browline.samples import ImuBatch
from tests.support.labelled_logs import write_label_rows
from tests.support.synthetic_data import write_log

STARTS_S = (4, 9, 14, 19)


def write_labelled_log(path, samples, spans):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_label_rows(path.with_suffix(".labels.csv"), *(",".join(map(str, span)) for span in spans))
    return write_log(path, samples)


def write_nods(path, seed):
    samples, _ = SimulatedWearer(seed).simulate_activity("read_book", 24, [(start_s, "nod") for start_s in STARTS_S])
    return write_labelled_log(path, samples, [(start_s, start_s + 1, "nod") for start_s in STARTS_S])


def write_bumps(path, seed):
    """Each bump is a random burst, so that the spans share no shape."""
    samples, _ = SimulatedWearer(seed).simulate_activity("walking", 24)
    values, generator = samples.values.copy(), np.random.default_rng(seed)
    for start_s in STARTS_S:
        rows = slice(50 * start_s + 10, 50 * start_s + 40)
        values[rows] += generator.normal(0, [20] * 3 + [4] * 3, (6, 6)).repeat(5, 0)
    return write_labelled_log(path, ImuBatch.from_values(values, 50), [(s, s + 1, "bump") for s in STARTS_S])


def write_gesture_dataset(root, activities=(), subject_count=3):
    for seed in range(subject_count):
        write_nods(root / f"train/p{seed}_nod.csv", seed)
        write_bumps(root / f"train/p{seed}_bump.csv", seed)
        for activity in activities:
            samples, _ = SimulatedWearer(seed).simulate_activity(activity, 24)
            write_labelled_log(root / f"train/p{seed}_{activity}.csv", samples, [(0, 24, activity)])
        samples, _ = SimulatedWearer(seed).simulate_activity("running", 24)
        write_labelled_log(root / f"train/p{seed}_background.csv", samples, [(0, 24, "unknown")])
    write_nods(root / "test/p9_nod.csv", 9)
    write_bumps(root / "test/p9_bump.csv", 9)
    return root
