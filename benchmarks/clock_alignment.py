"""Measures the error of each IMU driver's timestamps against the true capture times, on a virtual clock.

Each emulated IMU's clock runs 2% fast, then 2% slow, and serial data has 16 ms of USB latency. The budget is 10 ms.
"""

import numpy as np

from benchmarks.common import create_parser, enforce_budget
from browline.samples import ImuBatch
from tests.support.sensor_fixtures import REPRESENTATIVE_IMUS, read_for, start_sensor

MAX_ERROR_MS = 10


def main():
    parser = create_parser(__doc__)
    parser.add_argument("imus", nargs="*", default=[*REPRESENTATIVE_IMUS, "clone75"])
    parser.add_argument("--minutes", type=int, default=60)
    arguments = parser.parse_args()
    violations = []
    print("source        clock  samples  lost  mean ms    max ms")
    for name in arguments.imus:
        for drift in (0.02, -0.02):
            with start_sensor(name, drift=drift, bunch_ms=16) as (harness, sensor):
                batches = (ImuBatch.concatenate(read_for(sensor, 60)) for _ in range(arguments.minutes))
                errors_ms = np.abs(np.concatenate([harness.compute_errors_ms(batch) for batch in batches]))
            print(
                f"{name:<13} {drift:+.0%}  {len(errors_ms):>8} {sensor.get_health().drops:>5}"
                f" {errors_ms.mean():>8.1f} {errors_ms.max():>9.1f}",
                flush=True,
            )
            if errors_ms.max() >= MAX_ERROR_MS:
                violations.append(f"{name} has an error of {errors_ms.max():.1f} ms; the limit is {MAX_ERROR_MS}")
    enforce_budget(violations)


if __name__ == "__main__":
    main()
