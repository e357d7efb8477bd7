"""Derives the expected decisions from labelled spans."""

import math
from collections.abc import Iterator, Sequence

from browline.pipeline.align import TICK_NS
from browline.recordings.spans import Span
from browline.replay.comparison import ExpectedDecision
from browline.samples import SECOND_NS

TICK_S = TICK_NS / SECOND_NS


def iter_expected_decisions(spans: Sequence[Span], window_s: float, duration_s: float) -> Iterator[ExpectedDecision]:
    """Yield each decision whose window lies within a span. A shorter span yields the decision centred on it."""
    for start_s, end_s, label in spans:
        start_s, end_s = max(start_s, 0), min(end_s, duration_s)
        if start_s >= end_s:
            continue
        ticks = range(math.ceil((start_s + window_s) / TICK_S), math.floor(end_s / TICK_S) + 1)
        centre_tick = max(round((start_s + end_s + window_s) / 2 / TICK_S), math.ceil(window_s / TICK_S))
        for tick in ticks or [centre_tick]:
            yield ExpectedDecision(min(tick * TICK_S, duration_s), label)


def is_covered(span: Span, duration_s: float, tolerance_s: float) -> bool:
    """Whether `span` overlaps the interval from 0 to `duration_s`, and exceeds neither end by over `tolerance_s`."""
    return -tolerance_s <= span.start_s < duration_s and 0 < span.end_s <= duration_s + tolerance_s
