"""Recordings of the simulated wearer."""

from browline.emulators.wearer import SimulatedWearer
from browline.feeds.recorder import Recorder


def write_recording(readings, output_path, sensors=("camera", "imu"), **options):
    recorder = Recorder(output_path, sensors, **options)
    for reading in readings:
        recorder.push(reading, wait=True)
    return recorder.finish().path


def write_simulated_recording(output_path, activity="walking", seconds=3, sensors=("imu",), seed=0, **options):
    return write_recording(
        SimulatedWearer(seed).iter_readings(activity, seconds, sensors), output_path, sensors, **options
    )
