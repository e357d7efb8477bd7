"""Measures the CPU time that ten taught IMU gestures add, and compares the output in real time with that of --fast.

The gestures are simulated: the nod and the shake of the simulated wearer, each rotated in five ways. In the input, the
wearer makes a gesture every 2.5 s, and the frames are those of the recording box-carrying. The exit status is 1 if the
added time exceeds --max-fraction of the plain loop's, or if the outputs differ.
"""

import subprocess
import tempfile
from itertools import cycle, takewhile
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.common import CLI, create_parser, enforce_budget, get_data_path
from browline import Glasses
from browline.emulators.wearer import GESTURE_AMPLITUDES_RAD, GESTURE_INTERVAL_S, SimulatedWearer
from browline.evaluation.speed import measure_cpu_time
from browline.pipeline.recogniser import Recogniser
from browline.readings import merge_readings
from browline.recordings.video import read_frames
from browline.samples import SECOND_NS, ImuBatch
from browline.teaching.personalised_model import load_personalised_model
from browline_host.reference_loops import create_reference_loops
from tests.support.synthetic_data import write_log

ROTATIONS = [Rotation.identity(), *Rotation.random(4, rng=np.random.default_rng(0))]


def teach_gestures(glasses, directory):
    for index, rotation in enumerate(ROTATIONS):
        for name in GESTURE_AMPLITUDES_RAD:
            samples = ImuBatch.concatenate(list(SimulatedWearer(index).iter_gesture_demonstration(name)))
            values = np.hstack([axes @ rotation.as_matrix() for axes in np.hsplit(samples.values, 2)])
            log = write_log(directory / "demonstration.csv", ImuBatch(samples.t_ns, values))
            glasses.teach(f"{name} {index}", imu=log, gesture=True)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="default: %(default)s")
    parser.add_argument("--real-time-seconds", type=float, default=20, help="default: %(default)s")
    parser.add_argument("--max-fraction", type=float, default=0.05, help="default: %(default)s")
    arguments = parser.parse_args()
    schedule = zip(np.arange(1, arguments.seconds - 2, GESTURE_INTERVAL_S), cycle(GESTURE_AMPLITUDES_RAD))
    samples, _ = SimulatedWearer(len(ROTATIONS)).simulate_activity("read_book", arguments.seconds, list(schedule))
    with tempfile.TemporaryDirectory() as name:
        directory, fractions, violations = Path(name), [], []
        glasses = Glasses(state=directory / "state")
        teach_gestures(glasses, directory)
        for model in (glasses.model, load_personalised_model(glasses.state, glasses.model)):
            frames = takewhile(
                lambda frame: frame.t_ns < arguments.seconds * SECOND_NS,
                read_frames(get_data_path("recordings", "box-carrying", "video.mp4")),
            )
            references = {"plain": create_reference_loops()["plain"]}
            cpu_ms = measure_cpu_time(Recogniser(model, ["imu"]), references, merge_readings(frames, [samples]))
            fractions.append(cpu_ms["cpu"] / cpu_ms["plain"])
            print(f"{len(model.gestures.labels)} gestures: {cpu_ms['cpu']:.2f} ms/s; plain loop {cpu_ms['plain']:.1f}")
        print(f"The gestures add {fractions[1] - fractions[0]:.1%} of the plain loop's CPU time.")
        if fractions[1] - fractions[0] > arguments.max_fraction:
            violations.append(f"the gestures add more than {arguments.max_fraction:.1%}")
        command = [*CLI, "run", "--state", glasses.state, "--imu", write_log(directory / "input.csv", samples)]
        command += ["--json", "--events", "--seconds", str(arguments.real_time_seconds)]
        real_time, fast = (subprocess.check_output([*command, *flags], text=True) for flags in ([], ["--fast"]))
    lines = fast.splitlines()
    gesture_count = sum('"gesture"' in line for line in lines)
    result = "identical" if real_time == fast else "different"
    print(f"Real time and --fast: {result}, {len(lines)} lines, {gesture_count} gestures")
    if real_time != fast or not gesture_count:
        violations.append("the outputs differ, or have no gesture")
    enforce_budget(violations)


if __name__ == "__main__":
    main()
