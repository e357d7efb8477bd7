"""Measures the fraction of decisions that are unchanged when glasses-imu's test clips pass through each IMU driver.

Each IMU is emulated. The exit status is 1 if an agreement is below 98%.
"""

import logging
import sys

from benchmarks.common import create_parser, open_named_dataset
from browline.emulators.catalogue import IMU_NAMES
from browline.model.archive import DEFAULT_MODEL_PATH, load_model
from browline.replay.check import compute_decisions
from browline.replay.comparison import Comparison, ExpectedDecision

MIN_AGREEMENT = 0.98


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--one-in", type=int, default=1, help="use every Nth clip, from another offset for each IMU")
    parser.add_argument("imus", nargs="*", default=IMU_NAMES)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    model = load_model(DEFAULT_MODEL_PATH)
    logs = [clip.read_samples() for clip in open_named_dataset("glasses-imu").get_split("test")]
    references = [
        [ExpectedDecision(decision.t, decision.activity) for decision in compute_decisions(log, "file", model)]
        for log in logs
    ]
    print(f"{len(logs)} clips, {sum(map(len, references))} decisions")
    passed = True
    for imu_index, name in enumerate(arguments.imus):
        pairs = []
        for index in range(imu_index % arguments.one_in, len(logs), arguments.one_in):
            pairs += Comparison.from_decisions(references[index], compute_decisions(logs[index], name, model)).pairs
        comparison = Comparison(pairs, MIN_AGREEMENT)
        print(f"{name:<12} {comparison.agreement:.2%}, {len(pairs) - comparison.compared} missing", flush=True)
        passed &= comparison.passed
    sys.exit(not passed)


if __name__ == "__main__":
    main()
