"""Measures how often the default model decides `not_worn`, on glasses that lie still and on a reading wearer.

No data set labels the time on the table. So a window of a `don_doff` test clip of glasses-imu counts as lying still if
no unfiltered gyro axis spans more than TABLE_RANGE_DEG_S in it. The emulated IMUs run through their real drivers, with
simulated noise, in random orientations. The readers are those of glasses-streams/test.
"""

import numpy as np

from benchmarks.common import create_parser, get_data_path, open_named_dataset
from browline import Glasses
from browline.decisions import NOT_WORN
from browline.model.archive import DEFAULT_MODEL_PATH, load_model
from browline.pipeline.recogniser import Recogniser
from browline.samples import SECOND_NS
from tests.support.sensor_fixtures import IMUS
from tests.support.still_glasses import read_still_imu

TABLE_RANGE_DEG_S = 2.0


def print_fraction(title, decisions):
    count = sum(decision.activity == NOT_WORN for decision in decisions)
    print(f"{title}: not_worn in {count} of {len(decisions)} decisions ({count / max(len(decisions), 1):.2%})")


def iter_table_decisions(model, samples):
    times_s = (samples.t_ns - samples.t_ns[0]) / SECOND_NS
    for decision in Recogniser(model, ["imu"]).recognise([samples]):
        gyro = samples.values[(decision.t - model.layout.window_s <= times_s) & (times_s <= decision.t), 3:]
        if np.degrees(np.ptp(gyro, axis=0).max()) <= TABLE_RANGE_DEG_S:
            yield decision


def main():
    parser = create_parser(__doc__)
    parser.add_argument("imus", nargs="*", default=IMUS, help="default: every emulated IMU")
    parser.add_argument("--orientations", type=int, default=5, help="per IMU; default: %(default)s")
    arguments = parser.parse_args()
    model, rng = load_model(DEFAULT_MODEL_PATH), np.random.default_rng(0)
    clips = [clip for clip in open_named_dataset("glasses-imu").get_split("test") if clip.label.startswith("don_doff")]
    print_fraction("on a table", [item for clip in clips for item in iter_table_decisions(model, clip.read_samples())])
    paths = sorted(get_data_path("glasses-streams", "test").glob("*_reading.csv"))
    glasses = Glasses(DEFAULT_MODEL_PATH)
    print_fraction("worn by a reader", [decision for path in paths for decision in glasses.recognise(imu=path)])
    for name in arguments.imus:
        streams = [read_still_imu(name, 20, rng) for _ in range(arguments.orientations)]
        print_fraction(name, [item for batches in streams for item in Recogniser(model, ["imu"]).recognise(batches)])


if __name__ == "__main__":
    main()
