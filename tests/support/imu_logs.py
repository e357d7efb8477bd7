"""Generates synthetic IMU samples, and formats them in any log dialect."""

import numpy as np

from browline.samples import GRAVITY_M_S2


def generate_worn_samples(count=60, seed=0):
    """Return [count, 6] samples in SI units: tilted gravity plus Gaussian noise."""
    noise = np.random.default_rng(seed).normal(size=(count, 6))
    return noise * [0.3, 0.3, 0.3, 0.5, 0.5, 0.5] + [2.0, -3.0, 9.1, 0, 0, 0]


def write_imu_log(header, row, values=None, rate_hz=50):
    """Return a log's text. `row` is a format string with the fields n (index), the times below, and these vectors:

    a and w (SI), g, mg, d (deg/s) and c (counts). A trailing underscore, as in a_, joins all axes with commas.
    """
    lines = [header] if header else []
    for index, sample in enumerate(generate_worn_samples() if values is None else values):
        ms = round(index * 1000 / rate_hz)
        clock = f"12:{ms // 60_000:02}:{ms % 60_000 / 1000:06.3f}"
        times = {"n": index, "s": ms / 1000, "ms": ms, "us": ms * 1000, "ns": 1_700_000_000 * 10**9 + ms * 10**6}
        times |= dict(zip(["seconds", "nanoseconds"], divmod(times["ns"], 10**9), strict=True))
        accel, gyro = sample[:3].round(5), sample[3:].round(5)
        accel_g, gyro_deg_s = (sample[:3] / GRAVITY_M_S2).round(5), np.degrees(sample[3:]).round(4)
        counts = np.rint(sample * np.repeat([8192 / GRAVITY_M_S2, np.degrees(16.4)], 3)).astype(int)
        fields = {"a": accel, "w": gyro, "g": accel_g, "d": gyro_deg_s, "mg": (accel_g * 1000).round(2), "c": counts}
        joined = {f"{name}_": ",".join(map(str, vector)) for name, vector in fields.items()}
        lines.append(row.format(clock=clock, **times, **fields, **joined))
    return "\n".join(lines) + "\n"
