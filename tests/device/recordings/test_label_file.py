import math

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from browline.errors import InputError
from browline.labels import normalise_label
from browline.recordings.label_file import format_initial_labels, make_initial_labels, read_label_file
from browline.recordings.spans import Span

NAMES = st.text("aé走 ,;\"'=#+@|:1", min_size=1, max_size=8).filter(str.strip).map(normalise_label)


def parse_label_text(directory, text, encoding="utf-8"):
    (path := directory / "a.labels.txt").write_text(text, encoding)
    return read_label_file(path, "as recorded")


@given(label=NAMES, subject=NAMES)
def test_any_label_round_trips(tmp_path_factory, label, subject):
    assume(subject == subject.strip(',;|"'))
    assert parse_label_text(
        tmp_path_factory.mktemp("labels"), format_initial_labels(label, subject)
    ) == make_initial_labels(label, subject)


def test_formula_label_is_escaped():
    assert format_initial_labels("=1+1", None).endswith("0,end,'=1+1\n")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("subject: s 1\nstart_s,end_s,label\n0,2.5,tea\n4,end,reading\n", "utf-8"),
        ("Subject: s 1;;\r\n;;\r\nStart_s;End_s;Label\r\n4;END;reading\r\n0;2,5;tea\r\n", "utf-16"),
        ('"subject: s 1","",""\n"start_s","end_s","label"\n"0","2.5","tea"\n"4","end","reading"\n', "utf-8-sig"),
        ("0\t2.5\ttea\n4\tend\treading\nsubject:\ts 1\n", "utf-8"),
        ("subject: s 1\n\n0,2.5,tea\n4,end,reading\n", "utf-8"),
    ],
)
def test_spreadsheet_formats_give_the_same_labels(tmp_path, text, encoding):
    assert parse_label_text(tmp_path, text, encoding) == ([Span(0, 2.5, "tea"), Span(4, math.inf, "reading")], "s 1")


def test_the_subject_can_be_cleared_or_left_unchanged(tmp_path):
    assert parse_label_text(tmp_path, format_initial_labels(None, None)) == ([], None)
    assert parse_label_text(tmp_path, "start_s,end_s,label\n").subject == "as recorded"


@pytest.mark.parametrize(
    ("text", "cause"),
    [("0,end,tea\n5,9,reading", "overlap"), ("subject: a\nsubject: b\n0,1,tea", "2 subjects"), ("tea", "header")],
)
def test_ambiguous_label_file_raises(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"a.labels.txt.*{cause}"):
        parse_label_text(tmp_path, text)
