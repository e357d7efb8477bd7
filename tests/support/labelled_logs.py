"""Simulated continuous IMU logs with label files."""

from browline.emulators.wearer import SimulatedWearer
from browline.samples import SECOND_NS
from tests.support.synthetic_data import write_log


def write_label_rows(path, *rows):
    path.write_text("\n".join(["start_s,end_s,label", *rows]))
    return path


def write_labelled_log(path, *rows, activity="walking", seconds=10, start_s=0, gestures=(), suffix=".labels.csv"):
    samples = SimulatedWearer(1).simulate_activity(activity, seconds, gestures)[0]
    write_log(path, samples.shift_time(start_s * SECOND_NS))
    write_label_rows(path.with_suffix(suffix), *rows)
    return path
