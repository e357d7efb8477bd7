from browline.decisions import NOT_WORN, Decision, Event, Gesture
from browline.recognition import with_events


def detect_events(activities, confidence=0.9, times=None):
    decisions = [
        Decision(
            t,
            name,
            confidence,
            ("imu",),
            {label: confidence if label == name else 1 - confidence for label in "ab"},
            novelty=float(name is None),
        )
        for t, name in zip(times or [index / 2 for index in range(len(activities))], activities, strict=True)
    ]
    return [(item.event, item.activity, item.t) for item in with_events(decisions) if not isinstance(item, Decision)]


def test_activity_change_emits_end_and_start():
    assert detect_events("a" * 10 + "b" * 10) == [
        ("start", "a", 1),
        ("end", "a", 6.5),
        ("start", "b", 6.5),
        ("end", "b", 9.5),
    ]


def test_brief_changes_emit_no_event():
    assert [event[:2] for event in detect_events("a" * 6 + "bab" + "abb" + "aaa" + "ba" * 20)] == [
        ("start", "a"),
        ("end", "a"),
    ]


def test_low_confidence_delays_the_change():
    assert detect_events("a" * 10 + "b" * 30, confidence=0.62)[2][2] > 10


def test_sustained_unknown_emits_only_an_end():
    assert detect_events([*"aaaa", *[None] * 8]) == [("start", "a", 1), ("end", "a", 3)]


def test_decision_timeout_ends_activity_at_the_last_decision():
    assert detect_events("aaaaaa", times=[0, 0.5, 1, 60, 60.5, 61])[:3] == [
        ("start", "a", 1),
        ("end", "a", 1),
        ("start", "a", 61),
    ]


def detect_group_events(*segments):
    """Each segment is (decision count, activity, probabilities of a, b and c). The group ab contains a and b."""
    rows = [(name, dict(zip("abc", values, strict=True))) for count, name, values in segments for _ in range(count)]
    decisions = [
        Decision(index / 2, name, 0.9, ("imu",), probabilities, groups={"ab": frozenset("ab")})
        for index, (name, probabilities) in enumerate(rows)
    ]
    return [(item.event, item.activity, item.t) for item in with_events(decisions) if isinstance(item, Event)][:-1]


def test_group_is_refined_only_to_a_nearly_certain_member():
    group = (4, "ab", (0.5, 0.5, 0))
    assert detect_group_events(group, (40, "a", (0.75, 0.25, 0))) == [("start", "ab", 1)]
    assert detect_group_events(group, (40, "a", (0.97, 0.03, 0)))[1:] == [("end", "ab", 8), ("start", "a", 8)]


def test_class_continues_while_it_is_the_most_probable_member_of_the_decided_group():
    member = (4, "a", (1, 0, 0))
    assert detect_group_events(member, (40, "ab", (0.55, 0.45, 0))) == [("start", "a", 1)]
    assert detect_group_events(member, (40, "ab", (0.3, 0.6, 0.1)))[2][:2] == ("start", "ab")


def test_name_that_no_decision_asserts_never_starts():
    assert detect_group_events((4, "c", (0, 0, 1)), (40, None, (0.5, 0.05, 0.45))) == [("start", "c", 1)]


def test_not_worn_ends_the_activity_immediately_and_starts_none():
    assert detect_events([*"aaaa", *[NOT_WORN] * 8]) == [("start", "a", 1), ("end", "a", 2)]


def test_gestures_pass_through():
    gesture = Gesture("nod", 1.23456, 0.9)
    assert list(with_events([gesture])) == [gesture]
    assert gesture.to_json() == {"gesture": "nod", "t": 1.235, "confidence": 0.9}
