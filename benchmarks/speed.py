"""Measures the pipeline's CPU time against the two reference loops, for a moving and for a stationary wearer.

The moving input is the recording box-carrying. The stationary input is simulated: the recording's first frame with
pixel noise, and gravity with IMU noise. The budget is a ratio, so that it applies to any machine: the exit status is 1
if the plain loop's CPU time divided by the pipeline's is below --min-speedup on either input.
"""

from pathlib import Path

import numpy as np

from benchmarks.common import create_parser, enforce_budget, get_data_path
from browline.evaluation.speed import measure_cpu_time
from browline.feeds.feed import Sources, open_feed
from browline.model.archive import load_model
from browline.pipeline.options import DEFAULT_OPTIONS, PROCESS_ALL_FRAMES
from browline.pipeline.recogniser import Recogniser
from browline.readings import merge_readings
from browline.recordings.video import read_frames
from browline.samples import GRAVITY_M_S2, PERIOD_NS, RATE_HZ, Frame, ImuBatch
from browline_host.reference_loops import create_reference_loops

IMU_RATE_HZ = 100


def simulate_stationary_readings(image, duration_s):
    rng = np.random.default_rng(0)
    images = [(image + rng.normal(0, 3, image.shape)).clip(0, 255).astype(np.uint8) for _ in range(7)]
    frames = (Frame(step * PERIOD_NS, images[step % len(images)]) for step in range(duration_s * RATE_HZ))
    samples = rng.normal([0, 0, GRAVITY_M_S2, 0, 0, 0], [0.03] * 3 + [0.005] * 3, (duration_s * IMU_RATE_HZ, 6))
    return merge_readings(frames, [ImuBatch.from_values(samples, IMU_RATE_HZ)])


def main():
    parser = create_parser(__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--min-speedup", type=float, default=2, help="default: %(default)s")
    parser.add_argument("--stationary-seconds", type=int, default=40)
    arguments = parser.parse_args()
    model, directory, violations = load_model(arguments.model), get_data_path("recordings", "box-carrying"), []
    image = next(iter(read_frames(directory / "video.mp4"))).rgb
    with open_feed(Sources(str(directory / "video.mp4"), (str(directory / "imu.csv"),)), fast=True) as feed:
        for title, readings, options in (
            ("moving, --no-rest", feed, PROCESS_ALL_FRAMES),
            ("stationary", simulate_stationary_readings(image, arguments.stationary_seconds), DEFAULT_OPTIONS),
        ):
            cpu_ms = measure_cpu_time(Recogniser(model, options=options), create_reference_loops(), readings)
            speedups = {name: cpu_ms[name] / cpu_ms["cpu"] for name in ("plain", "paper")}
            ratios = ", ".join(f"{name} {cpu_ms[name]:.1f} ({ratio:.1f} times)" for name, ratio in speedups.items())
            print(f"{title}: {cpu_ms['cpu']:.2f} ms/s; {ratios}")
            if speedups["plain"] < arguments.min_speedup:
                violations.append(f"{title}: the speedup is {speedups['plain']:.1f}, below {arguments.min_speedup:g}")
    enforce_budget(violations)


if __name__ == "__main__":
    main()
