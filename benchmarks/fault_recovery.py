"""Measures the time from the end of a sensor fault to the next decision that uses the sensor. The budget is 3 s.

IMUs run on a virtual clock, with each fault injected at five times. The camera runs in real time.
"""

import logging
from pathlib import Path

from benchmarks.common import create_parser, enforce_budget
from browline.clock import SYSTEM_CLOCK
from browline.emulators.camera import Camera
from browline.model.archive import DEFAULT_MODEL_PATH, load_model
from browline.pipeline.recogniser import Recogniser
from browline.samples import SECOND_NS
from browline.sensors.live import LiveFeed
from browline.sensors.sources import create_camera_sensor
from tests.support.sensor_fixtures import REPRESENTATIVE_IMUS, list_faults, measure_imu_recovery_s, wait_for_decisions

MAX_RECOVERY_S = 3
CAMERA_FAULT_DURATIONS_S = (1.2, 2.3, 3.0, 3.7, 4.4)
CAMERA_FAULTS = {
    "stall": ({}, Camera.stall),
    "unplugged": ({}, Camera.unplug),
    "stall, and closing hangs": ({"hangs_on_close": True}, Camera.stall),
}


def measure_camera_recovery_s(fault, duration_s, model):
    camera_options, inject_fault = CAMERA_FAULTS[fault]
    recogniser = Recogniser(model, ["camera"])
    with Camera(**camera_options) as camera, LiveFeed(create_camera_sensor(camera.source), None) as feed:
        wait_for_decisions(recogniser, feed, "camera", SYSTEM_CLOCK.now_ns(), SYSTEM_CLOCK)
        inject_fault(camera, duration_s)
        fault_end_ns = SYSTEM_CLOCK.now_ns() + duration_s * SECOND_NS
        return wait_for_decisions(recogniser, feed, "camera", fault_end_ns, SYSTEM_CLOCK)


def measure_source(source, model):
    """Return the maximum recovery time in seconds, by fault."""
    if source == "picamera2":
        return {
            fault: max(measure_camera_recovery_s(fault, duration_s, model) for duration_s in CAMERA_FAULT_DURATIONS_S)
            for fault in CAMERA_FAULTS
        }
    fault_times_s = [model.layout.window_s + 1 + 0.1 * step for step in range(5)]
    return {
        fault: max(measure_imu_recovery_s(source, fault, model, time_s) for time_s in fault_times_s)
        for fault in list_faults(source)
    }


def main():
    parser = create_parser(__doc__)
    parser.add_argument("sources", nargs="*", help="emulated IMUs or picamera2; default: all")
    parser.add_argument("--model", type=Path, default=DEFAULT_MODEL_PATH)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    model, violations = load_model(arguments.model), []
    print("Maximum recovery time, in seconds")
    for source in arguments.sources or [*REPRESENTATIVE_IMUS, *["picamera2"] * ("camera" in model.layout.sensors)]:
        recovery_s = measure_source(source, model)
        print(f"{source:<12}", ", ".join(f"{fault} {seconds:.1f}" for fault, seconds in recovery_s.items()), flush=True)
        violations += [
            f"{source} takes {seconds:.1f} s to recover from {fault}; the limit is {MAX_RECOVERY_S}"
            for fault, seconds in recovery_s.items()
            if seconds >= MAX_RECOVERY_S
        ]
    enforce_budget(violations)


if __name__ == "__main__":
    main()
