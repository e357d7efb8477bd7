"""Formats stream metrics as text and as report sections, with a timeline of labels against output."""

from collections.abc import Iterable, Sequence
from html import escape

from browline.evaluation.gesture_scores import GestureScore
from browline.evaluation.report import Html, render_heading, render_paragraph, render_table
from browline.evaluation.stream_metrics import ActivityScore, StreamScore, Timeline
from browline.recordings.spans import MAX_GESTURE_S

_LEGEND = {
    "correct": "correct",
    "wrong": "wrong",
    "null": "null",
    "unscored": "not scored",
    "label": "label",
    "brief": "brief label",
}
_LISTED_OUTPUT_COUNT = 3


def format_stream_summary(score: StreamScore) -> list[str]:
    streams = f"{score.stream_count} stream{'s' * (score.stream_count != 1)} ({score.total_duration_s / 3600:.2f} h)"
    lines = [f"No decision in {streams} lies in a scored span."]
    if score.decision_count:
        lines = [
            f"Of {score.decision_count} scored decisions in {streams}, {score.correct_fraction:.1%} are correct, "
            f"{score.wrong_fraction:.1%} wrong and {score.null_fraction:.1%} null.",
            f"False starts an hour: {_format_number(score.false_starts_per_hour)}; "
            f"median delay: {_format_number(score.median_delay_s, ' s')}; missed spans: {score.missed_span_count}.",
        ]
    lines += [
        f"Not scored: {label}, where the output is {_format_outputs(label_score)}."
        for label, label_score in score.by_label.items()
        if score.targets[label] is None and label_score.decision_count
    ]
    if score.by_gesture:
        precision, recall, f1, delay = _format_gesture_cells(score.gestures)[3:]
        lines.append(
            f"Gestures: precision {precision}, recall {recall}, F1 {f1}; median delay: {delay}; "
            f"false detections an hour: {_format_number(score.false_gestures_per_hour)}."
        )
    return lines


def render_stream_sections(score: StreamScore) -> list[Html]:
    sections = [
        *map(render_paragraph, format_stream_summary(score)),
        render_heading("Labels"),
        render_table(
            ["Label", "Scored as", "Decisions", "Correct", "Wrong", "Null", "False starts/h", "Delay", "Output"],
            [
                [label, score.targets[label] or "not scored", *_format_activity_cells(label_score)]
                for label, label_score in score.by_label.items()
            ],
        ),
    ]
    if score.by_gesture:
        sections += [
            render_heading("Gestures"),
            render_table(
                ["Gesture", "Correct", "False", "Missed", "Precision", "Recall", "F1", "Delay"],
                [[label, *_format_gesture_cells(gesture_score)] for label, gesture_score in score.by_gesture.items()],
            ),
        ]
    limit = f" Only the first {len(score.timelines)} streams are shown." * (len(score.timelines) < score.stream_count)
    legend = " ".join(f'<span class="{style}">{text}</span>' for style, text in _LEGEND.items())
    return [
        *sections,
        render_heading("Timeline"),
        render_paragraph(f"Each decision is drawn at the centre of its window. Point at a bar for its times.{limit}"),
        Html(f'<p class="legend">{legend}</p>'),
        *(_render_timeline(timeline) for timeline in score.timelines),
    ]


def _render_timeline(timeline: Timeline) -> Html:
    def render_bar(start_s: float, end_s: float, text: str, style: str) -> str:
        left, width = (100 * seconds / timeline.duration_s for seconds in (start_s, end_s - start_s))
        times = f"{start_s:.1f} to {end_s:.1f} s" if end_s > start_s else f"{start_s:.1f} s"
        return (
            f'<span class="{style}" style="left:{left:.2f}%;width:{width:.2f}%" title="{escape(text)}, {times}">'
            f"{escape(text) * (width >= 4)}</span>"
        )

    def render_track(name: str, bars: Iterable[str]) -> str:
        return f'<small>{name}</small><div class="track">{content}</div>' if (content := "".join(bars)) else ""

    # Brief spans are drawn last and in another colour, as they may lie inside the span of an activity.
    labels = sorted((span.end_s - span.start_s <= MAX_GESTURE_S, span) for span in timeline.labels)
    tracks = (
        render_track("Labels", (render_bar(*span, "brief" if is_brief else "label") for is_brief, span in labels)),
        render_track(
            "Output",
            (render_bar(start, end, activity or "null", outcome) for start, end, activity, outcome in timeline.outputs),
        ),
        render_track(
            "Gestures",
            (
                render_bar(gesture.t, gesture.t, gesture.gesture, "mark correct" if is_correct else "mark wrong")
                for gesture, is_correct in timeline.gestures
            ),
        ),
    )
    caption = f"<figcaption>{escape(timeline.name)} ({timeline.duration_s:.0f} s)</figcaption>"
    return Html(f'<figure class="timeline">{caption}{"".join(tracks)}</figure>')


def _format_activity_cells(score: ActivityScore) -> Sequence[object]:
    fractions = map(_format_fraction, (score.correct_fraction, score.wrong_fraction, score.null_fraction))
    starts = (_format_number(score.false_starts_per_hour), _format_number(score.median_delay_s, " s"))
    return [score.decision_count, *fractions, *starts, _format_outputs(score)]


def _format_gesture_cells(score: GestureScore) -> Sequence[object]:
    counts = map(len, (score.delays_s, score.false_positives, score.false_negatives))
    fractions = map(_format_fraction, (score.precision, score.recall, score.f1))
    return [*counts, *fractions, _format_number(score.median_delay_s, " s")]


def _format_outputs(score: ActivityScore) -> str:
    most_common = score.outputs.most_common(_LISTED_OUTPUT_COUNT)
    return ", ".join(f"{activity or 'null'} {count / score.decision_count:.0%}" for activity, count in most_common)


def _format_fraction(fraction: float | None) -> str:
    return "none" if fraction is None else f"{fraction:.1%}"


def _format_number(value: float | None, unit: str = "") -> str:
    return "none" if value is None else f"{value:.1f}{unit}"
