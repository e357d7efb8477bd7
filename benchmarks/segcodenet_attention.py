"""Measures SegCodeNet's gates and frame attention on generated clips whose informative stream and frames are known."""

import argparse
import os
import tempfile
from pathlib import Path

from tests.support.mask_clips import measure_attention

CASES = {
    "class in the masks": {"informative_stream": "mask"},
    "class in the frames": {"informative_stream": "rgb"},
    "class in 2 masks of 10": {"informative_stream": "mask", "frames": 10},
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=5)
parser.add_argument("--epochs", type=int, default=50)
arguments = parser.parse_args()

for name, case in CASES.items():
    for seed in range(arguments.seeds):
        with tempfile.TemporaryDirectory() as directory:
            os.environ["BROWLINE_CACHE"] = f"{directory}/cache"
            metrics = measure_attention(Path(directory), seed=seed, epochs=arguments.epochs, **case)
        print(
            f"{name}, seed {seed}:",
            ", ".join(f"{key} {value:.2f}" for key, value in metrics.items() if value is not None),
        )
