"""Measures the update's CPU time and the state's size over many demonstrations of 20 classes.

The demonstrations are 30 s segments of box-carrying, with both sensors. The update is all work after the last reading.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import create_parser, get_data_path
from browline.feeds.feed import Sources, open_feed
from browline.model.archive import DEFAULT_MODEL_PATH, load_model
from browline.samples import SECOND_NS, get_start_ns
from browline.teaching.class_manager import ClassManager
from browline.teaching.demonstration import DEFAULT_DEMONSTRATION_S, DemonstrationRecorder, generate_id
from browline.teaching.store import FILE_NAME

CLASS_COUNT, MAX_SEGMENT_COUNT = 20, 4


def iter_demonstrations(model):
    """Yield each segment's demonstration, and the CPU seconds that `finish` took."""
    directory, recorders = get_data_path("recordings", "box-carrying"), {}
    with open_feed(Sources(str(directory / "video.mp4"), (str(directory / "imu.csv"),)), fast=True) as feed:
        for reading in feed:
            if (index := get_start_ns(reading) // (DEFAULT_DEMONSTRATION_S * SECOND_NS)) < MAX_SEGMENT_COUNT:
                if index not in recorders:
                    recorders[index] = DemonstrationRecorder(model)
                recorders[index].push(reading)
    for recorder in recorders.values():
        start_s = time.thread_time()
        yield recorder.finish(), time.thread_time() - start_s


def copy_with_new_ids(demonstration):
    new_ids = {old_id: generate_id() for old_id in demonstration.candidates}
    return replace(
        demonstration,
        candidates={new_ids[old_id]: row for old_id, row in demonstration.candidates.items()},
        readings={new_ids[old_id]: segments for old_id, segments in demonstration.readings.items()},
    )


def main():
    parser = create_parser(__doc__)
    parser.add_argument("model", nargs="?", type=Path, default=DEFAULT_MODEL_PATH)
    parser.add_argument("--demonstrations", type=int, default=500)
    arguments = parser.parse_args()
    model, count, update_ms, sizes_mb = load_model(arguments.model), arguments.demonstrations, [], []
    with tempfile.TemporaryDirectory() as state_directory, threadpool_limits(1):
        manager, demonstrations = ClassManager(Path(state_directory), model), list(iter_demonstrations(model))
        for index in range(count):
            demonstration, finish_s = demonstrations[index % len(demonstrations)]
            start_s = time.thread_time()
            result = manager.teach(f"class {index % CLASS_COUNT}", copy_with_new_ids(demonstration))
            update_ms.append(1000 * (time.thread_time() - start_s + finish_s))
            sizes_mb.append(Path(state_directory, FILE_NAME).stat().st_size / 1e6)
    print(f"exemplars at the end: {sum(summary.exemplars for summary in result.after.taught)}")
    for start, stop in ((0, 20), (20, 100), (400, 500)):
        if times_ms := update_ms[start:stop]:
            print(
                f"demonstrations {start + 1} to {start + len(times_ms)}: update {np.median(times_ms):.0f} ms of CPU "
                f"(maximum {max(times_ms):.0f}); state {max(sizes_mb[start:stop]):.1f} MB at most"
            )


if __name__ == "__main__":
    main()
