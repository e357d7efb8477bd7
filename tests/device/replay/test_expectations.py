"""Parsing of label files and references, and the comparison of decisions with them."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from browline.errors import InputError
from browline.recordings.spans import Span, parse_labels
from browline.replay.comparison import Comparison, ExpectedDecision, Mismatch
from browline.replay.junit import write_junit
from browline.replay.labels import iter_expected_decisions
from browline.replay.reference import DecisionRecord, parse_reference

PATH = Path("expected.txt")


@pytest.mark.parametrize(
    "text",
    [
        "start_s,end_s,label\n0,12.5,walking\n12.5,70,read book",
        "My walk\n\nStart (s);End (s);Label;\n0;12,5;walking;\n;;;\n12,5;70;read book;",
        'LABEL, note, End, Start\n"read book", "a, b", 1:10, 0:12.5\nwalking,, 12.5 s, 0',
        "0.000000\t12.500000\twalking\n12.500000\t70.000000\tread book",
        "start,end,activity\ns,s,\n0,5,walking\n# a pause\n5,12.5,Walking\nstart,end,activity\n12.5,70,read book",
    ],
)
def test_label_dialects_give_the_same_spans(text):
    assert parse_labels(text.split("\n"), PATH) == [Span(0, 12.5, "walking"), Span(12.5, 70, "read book")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("start_ms,end_ms,label\n0,1200,walking", "start_s,end_s,label"),
        ("start_s,end_s,label\n#VALUE!,12,walking", "line 2: '#VALUE!'"),
        ("start_s,end_s,label\n0,12,5,walking", "line 2, has too many cells"),
        ("start_s,end_s,label\n9,3,walking", "not after its start"),
        ("start_s,end_s,label\n0,3,", "no label"),
        ("start_s,end_s,label\n0,9,walking\n8,12,running", "overlap"),
        ("start_s;end_s;label\n30;1,250;walking", "thousands"),
        ("", "neither"),
    ],
)
def test_invalid_or_ambiguous_labels_are_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_labels(text.split("\n"), PATH)


def test_span_expects_the_windows_inside_it_or_the_centred_one():
    spans = [Span(0, 5, "a"), Span(8, 9, "b"), Span(10, 99, "c"), Span(99, 120, "past the end")]
    expected = [(4, "a"), (4.5, "a"), (5, "a"), (10.5, "b"), (14, "c"), (14.5, "c")]
    assert list(iter_expected_decisions(spans, 4, 14.7)) == [ExpectedDecision(*fields) for fields in expected]
    assert list(iter_expected_decisions(spans, 4, 2.9)) == [ExpectedDecision(2.9, "a")]


def test_references_skip_events_and_refuse_damage_and_other_versions():
    decision = '{"t": 4.0, "activity": null, "confidence": 0.5, "sensors": ["imu"]}'
    assert parse_reference(['{"event": "start", "t": 1}', "", decision], PATH) == ([DecisionRecord(4, None, 0.5)], None)
    with pytest.raises(InputError, match="line 2"):
        parse_reference([decision, decision[:20]], PATH)
    with pytest.raises(InputError, match="version 3"):
        parse_reference(['{"format": "browline-reference", "version": 3}', decision], PATH)


def test_a_missing_decision_is_a_mismatch_and_nothing_compared_never_passes():
    expected = [ExpectedDecision(t, "Read book") for t in (4, 4.5, 5, 5.5)] + [ExpectedDecision(6, "unknown")]
    comparison = Comparison.from_decisions(
        expected, [DecisionRecord(4.01, "read_book", 1), DecisionRecord(4.5, "run", 1), DecisionRecord(6, None, 1)]
    )
    assert (comparison.compared, comparison.agreement, comparison.passed) == (3, 0.4, False)
    assert comparison.mismatches == [
        Mismatch(4.5, 4.5, "Read book", "run"),
        Mismatch(5, 5.5, "Read book", "no decision"),
    ]
    assert not Comparison.from_decisions(expected, [], min_agreement=0).passed
    assert not Comparison.from_decisions([], [DecisionRecord(4, "run", 1)], min_agreement=0).passed


def test_labels_are_escaped_in_junit(tmp_path):
    write_junit(
        tmp_path / "out.xml",
        Comparison.from_decisions([ExpectedDecision(4, "<a>&\x01é")], [DecisionRecord(4, "b", 1)]),
        "log",
    )
    assert "expected <a>&\\x01é, got b" in ElementTree.parse(tmp_path / "out.xml").find(".//failure").text
