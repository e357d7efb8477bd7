"""Measures the CPU time and peak memory of reading a 400 Hz IMU log."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import create_parser
from browline.logs import read_imu_log

RATE_HZ = 400


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--seconds", type=int, default=3600, help="the log's duration")
    row_count = RATE_HZ * parser.parse_args().seconds
    samples = np.random.default_rng(0).normal([0, 0, 1, 0, 0, 0], 0.1, (1000, 6))
    rows = [",".join(f"{value:.4f}" for value in sample) for sample in samples]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "log.csv")
        with path.open("w") as file:
            file.write("time (s),ax (g),ay (g),az (g),gx (deg/s),gy (deg/s),gz (deg/s)\n")
            file.writelines(f"{index / RATE_HZ:.4f},{rows[index % len(rows)]}\n" for index in range(row_count))
        start_s = time.process_time()
        log = read_imu_log(path)
        cpu_s, peak_mb = time.process_time() - start_s, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        print(f"{len(log.samples)} samples, {path.stat().st_size / 1e6:.0f} MB: {cpu_s:.1f} s, peak {peak_mb:.0f} MB")


if __name__ == "__main__":
    main()
