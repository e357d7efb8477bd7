"""The scoring rules for decisions, start events and gestures, on outputs that are written out by hand."""

import pytest

from browline.classifier.taxonomy import Taxonomy
from browline.decisions import Event, Gesture
from browline.evaluation.gesture_scores import score_gestures
from browline.evaluation.stream_metrics import StreamOutput, score_activities
from browline.evaluation.targets import TargetSpan, list_compatible_names
from browline.recordings.spans import Span

TAXONOMY = Taxonomy(["read", "type", "browse", "walk"], {"computer": ["type", "browse"], "desk": ["read", "computer"]})
COMPATIBLE_NAMES = {name: list_compatible_names(TAXONOMY, name) for name in (*TAXONOMY.names, "unknown")}
SPANS = [
    TargetSpan(0, 20, "reading", "read"),
    TargetSpan(20, 40, "computer", "computer"),
    TargetSpan(40, 60, "tea", None),
    TargetSpan(60, 80, "walk", "walk"),
    TargetSpan(90, 100, "unknown", "unknown"),
]


def score_output(activities=(), events=()):
    return score_activities(StreamOutput(list(activities), list(events), []), SPANS, COMPATIBLE_NAMES, 8)[0]


def test_a_label_accepts_its_groups_and_members_but_no_sibling():
    assert COMPATIBLE_NAMES["type"] == {"type", "computer", "desk"}
    assert COMPATIBLE_NAMES["computer"] == {"type", "browse", "computer", "desk"}
    assert COMPATIBLE_NAMES["walk"] == {"walk"}


def test_a_decision_is_scored_against_the_label_at_the_centre_of_its_window():
    activities = {8: "desk", 9: None, 10: "not_worn", 23.5: "read", 24: "read", 25: "type", 50: "walk", 88: "walk"}
    scores = score_output([*activities.items(), (96, "walk"), (97, None)])
    assert {label: score.outcomes for label, score in scores.items()} == {
        "reading": {"correct": 2, "null": 1, "wrong": 1},
        "computer": {"wrong": 1, "correct": 1},
        "tea": {"unscored": 1},
        "walk": {},
        "unknown": {"wrong": 1, "null": 1},
    }
    assert (scores["reading"].correct_fraction, scores["tea"].correct_fraction) == (0.5, None)


def test_false_starts_delays_and_missed_spans():
    starts = {8: "walk", 10: "read", 22: "type", 50: "read", 70: "browse"}
    scores = score_output(events=[Event("start", activity, t) for t, activity in starts.items()])
    assert [score.false_start_count for score in scores.values()] == [1, 0, 0, 1, 0]
    assert [score.delays_s for score in scores.values()] == [[10], [2], [], [], []]
    assert [score.missed_span_count for score in scores.values()] == [0, 0, 0, 1, 0]


def test_a_group_that_continues_into_the_next_span_has_no_second_delay():
    score = score_output(events=[Event("start", "desk", 9)])["computer"]
    assert (score.delays_s, score.missed_span_count) == ([], 0)


def test_each_span_matches_one_gesture_from_its_start_until_the_tolerance_after_its_end():
    spans = [Span(1, 2, "Nod"), Span(2, 3, "Nod"), Span(10, 11, "Nod"), Span(20, 23, "fall")]
    times = [("nod", 0.9), ("nod", 2.5), ("nod", 3.5), ("nod", 3.6), ("shake", 11), ("nod", 12.1), ("fall", 24.5)]
    score = score_gestures([Gesture(label, t, 1) for label, t in times], spans, {"fall": 2})
    assert (score.delays_s, score.false_negatives) == ((0.5, 0.5, 1.5), (spans[2],))
    assert [gesture.t for gesture in score.false_positives] == [0.9, 3.6, 11, 12.1]
    assert (score.precision, score.recall, score.f1) == pytest.approx((3 / 7, 3 / 4, 6 / 11))
    assert score_gestures([], []).f1 is None
