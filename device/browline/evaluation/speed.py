"""Measures single-threaded CPU time per second of sensor time, starting from decoded 640x480 frames."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from browline.errors import InputError
from browline.pipeline.recogniser import Recogniser
from browline.samples import FRAME_SIZE, SECOND_NS, Frame, Reading, get_end_ns, get_start_ns

TIME_SLICE_NS = 2 * SECOND_NS


def measure_cpu_time(
    recogniser: Recogniser, references: Mapping[str, Callable[[Frame], None]], readings: Iterable[Reading]
) -> dict[str, float]:
    """Return ms of CPU per second under `cpu` (the recogniser) and each key of `references`, and the input's `seconds`.

    The workloads alternate on each time slice of `readings`, so that a change in system load affects them equally.
    """
    cpu_ns: Counter[str] = Counter()
    first_ns, last_ns, decision_count = None, 0, 0
    with threadpool_limits(1):
        for time_slice in _iter_decoded_slices(readings):
            first_ns, last_ns = (
                get_start_ns(time_slice[0]) if first_ns is None else first_ns,
                get_end_ns(time_slice[-1]),
            )
            frames = [reading for reading in time_slice if isinstance(reading, Frame)]
            started_ns = time.thread_time_ns()
            decision_count += sum(len(recogniser.push(reading)) for reading in time_slice)
            cpu_ns["cpu"] += time.thread_time_ns() - started_ns
            for name, process_frame in references.items() if frames else ():
                started_ns = time.thread_time_ns()
                for frame in frames:
                    process_frame(frame)
                cpu_ns[name] += time.thread_time_ns() - started_ns
        started_ns = time.thread_time_ns()
        decision_count += len(recogniser.finish())
        cpu_ns["cpu"] += time.thread_time_ns() - started_ns
    if first_ns is None or last_ns <= first_ns or not decision_count:
        raise InputError("the input is too short to measure: it produced no decision. Give about 60 s of input.")
    seconds = (last_ns - first_ns) / SECOND_NS
    return {"seconds": seconds, **{name: total_ns / 1e6 / seconds for name, total_ns in cpu_ns.items()}}


def _iter_decoded_slices(readings: Iterable[Reading]) -> Iterator[list[Reading]]:
    for _, time_slice in groupby(readings, lambda reading: get_start_ns(reading) // TIME_SLICE_NS):
        yield [
            Frame(reading.t_ns, np.asarray(cv2.resize(reading.rgb, FRAME_SIZE), np.uint8))
            if isinstance(reading, Frame)
            else reading
            for reading in time_slice
        ]
