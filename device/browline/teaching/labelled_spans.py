"""Selects the part of a recording, log or video that its label file gives to the class being taught."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from browline.errors import InputError
from browline.feeds.feed import Feed, Sources
from browline.gestures.repetitions import MIN_REPETITIONS
from browline.labels import find_label, make_label_key
from browline.recordings.label_file import find_label_files, read_labels_beside
from browline.recordings.reader import open_recording
from browline.recordings.spans import Span
from browline.samples import SECOND_NS, Reading, get_start_ns

MAX_UNLABELLED_S = 5


def read_span_groups(sources: Sources, label: str) -> list[list[Span]]:
    """Return the spans with `label`, grouped into sequences that no other label interrupts, or [] if there are none.

    A file that uses only one label can be taught under any label, subject to `validate_spans`.
    """
    if sources.is_live or sources.is_simulated:
        return []
    paths = [sources.recording] if sources.recording else [Path(name) for name in reversed(sources.names)]
    path = next((path for path in paths if find_label_files(path)), paths[0])
    labels = open_recording(path).read_labels() if sources.recording else read_labels_beside(path)
    spans = labels.spans if labels else []
    groups = [list(group) for _, group in groupby(spans, key=lambda span: make_label_key(span.label))]
    matching_groups = [group for group in groups if find_label(label, [group[0].label])]
    if len(groups) > 1 and not matching_groups:
        raise InputError(
            f"the label file of {path} has no span with the label {label!r}. "
            f"Teach one of {', '.join(dict.fromkeys(span.label for span in spans))}, or edit that file."
        )
    return matching_groups or groups


def select_activity_span(groups: list[list[Span]], min_duration_s: float) -> Span:
    """Return the longest span. If that is too brief, as the repetitions of a move are, return the longest group."""

    def get_duration_s(span: Span) -> float:
        return span.end_s - span.start_s

    longest = max((span for group in groups for span in group), key=get_duration_s)
    if get_duration_s(longest) >= min_duration_s:
        return longest
    return max((group[0]._replace(end_s=group[-1].end_s) for group in groups), key=get_duration_s)


def validate_spans(spans: Sequence[Span], label: str, duration_s: float) -> None:
    """Raise InputError if `spans` lie outside the `duration_s` that were read, or may not contain `label`.

    Spans with another label must be repetitions or cover the file. Otherwise `label` may mean the unlabelled part.
    """
    if not spans:
        return
    first, last = spans[0], spans[-1]
    if first.start_s >= duration_s:
        raise InputError(
            f"the first span of {first.label!r} starts at {first.start_s:g} s, but only {duration_s:.1f} s were read. "
            "In the label file, give times in seconds from the first reading."
        )
    is_partial = max(first.start_s, duration_s - last.end_s) >= MAX_UNLABELLED_S
    if is_partial and len(spans) < MIN_REPETITIONS and not find_label(label, [first.label]):
        raise InputError(
            f"the label file has no span with the label {label!r}, and {first.label!r} covers only a part of the file. "
            f"Teach {first.label!r}, or add a span for {label!r}."
        )


def cut_feed(feed: Feed, span: Span, validate_duration: Callable[[float], object]) -> Feed:
    """A recording's spans count from time 0, and those of other files from the first reading.

    `validate_duration` receives the time at which reading stopped, at most MAX_UNLABELLED_S after `span`.
    """

    def iter_readings() -> Iterator[Reading]:
        origin_ns, t_s = 0 if feed.sources.recording else None, 0.0
        for reading in filter(None, feed):
            origin_ns = get_start_ns(reading) if origin_ns is None else origin_ns
            if (t_s := (get_start_ns(reading) - origin_ns) / SECOND_NS) >= span.end_s + MAX_UNLABELLED_S:
                break
            if span.start_s <= t_s < span.end_s:
                yield reading
        validate_duration(t_s)

    return replace(feed, readings=iter_readings())
