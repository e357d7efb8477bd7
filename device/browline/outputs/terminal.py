"""Prints decisions, events and gestures as JSON lines or as human-readable text."""

import shutil
import sys

from browline.decisions import NOT_WORN, Decision, Event, Gesture, OutputMessage
from browline.outputs.json_lines import encode_message

_CLEAR_LINE = "\r\x1b[2K"


def print_json(message: OutputMessage) -> None:
    print(encode_message(message).decode(), flush=True)


def format_activity(activity: str | None) -> str:
    """The two results that are not activities are in parentheses."""
    return "(unknown)" if activity is None else "(not worn)" if activity == NOT_WORN else activity


def print_readable(message: OutputMessage) -> None:
    """On a terminal, a decision overwrites the previous one, and events and gestures stay on their own lines."""
    minutes, seconds = divmod(round(message.t, 1), 60)
    line, line_end = f"{minutes:3.0f}:{seconds:04.1f}  {_format_message(message)}", "\n"
    if sys.stdout.isatty():
        if isinstance(message, Decision):
            line, line_end = line[: shutil.get_terminal_size().columns - 1], "\r"
        line = _CLEAR_LINE + line
    print(line, end=line_end, flush=True)


def _format_message(message: OutputMessage) -> str:
    if isinstance(message, Gesture):
        return f"gesture: {message.gesture} ({message.confidence:.0%})"
    if isinstance(message, Event):
        return f"{format_activity(message.activity)} {message.event}s"
    # The faults replace the bar, so that they fit in 80 columns.
    faults = ", ".join(f"{sensor}: {cause}" for sensor, cause in message.faults.items())
    bar = f"[{faults}]" if faults else ("#" * round(10 * message.confidence)).ljust(10, ".")
    return f"{format_activity(message.activity):24} {bar} {message.confidence:4.0%}  {' + '.join(message.sensors)}"
