"""Formats diary entries as JSON, text and CSV."""

import csv
import io
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from typing import Any

from browline.diary.store import DiaryEntry
from browline.errors import InputError
from browline.labels import escape_formula


def get_day_bounds(last_day: date, days: int = 1) -> tuple[float, float]:
    """Return the local midnights around the `days` days that end with `last_day`, in Unix seconds."""
    try:
        first_day, next_day = last_day - timedelta(days - 1), last_day + timedelta(1)
        return datetime.combine(first_day, time()).timestamp(), datetime.combine(next_day, time()).timestamp()
    except (OverflowError, ValueError):
        raise InputError(f"{last_day} is out of range. Give a day such as {date.today()}.") from None


def sum_durations(entries: Sequence[DiaryEntry]) -> dict[str, float]:
    """Return the total seconds per activity, in descending order."""
    seconds: dict[str, float] = defaultdict(float)
    for entry in entries:
        seconds[entry.activity] += entry.end - entry.start
    return {activity: round(seconds[activity], 1) for activity in sorted(seconds, key=lambda name: -seconds[name])}


def format_json(day: date, entries: Sequence[DiaryEntry]) -> dict[str, Any]:
    return {"day": day.isoformat(), "totals_s": sum_durations(entries), "entries": list(map(_to_row, entries))}


def format_text(day: date, entries: Sequence[DiaryEntry]) -> str:
    if not entries:
        return f"Nothing is in the diary for {day}. The service writes it: see `browline service --help`."
    lines, current_day = [], None
    for entry in entries:
        start = _to_local_time(entry.start)
        if start.date() != current_day:
            current_day = start.date()
            lines.append(f"{start:%A %Y-%m-%d}")
        lines.append(f"  {start:%H:%M:%S}  {_format_duration(entry.end - entry.start)}  {entry.activity}")
    total_lines = [
        f"  {'':8}  {_format_duration(seconds)}  {activity}" for activity, seconds in sum_durations(entries).items()
    ]
    return "\n".join([*lines, "Totals", *total_lines])


def format_csv(entries: Sequence[DiaryEntry]) -> bytes:
    """Encode with a BOM, so that Excel detects UTF-8. Labels are quoted, so that no other delimiter splits them."""
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["activity", "start", "end", "seconds"])
    writer.writerows(_to_row(entry._replace(activity=escape_formula(entry.activity))).values() for entry in entries)
    return text.getvalue().encode("utf-8-sig")


def _to_row(entry: DiaryEntry) -> dict[str, Any]:
    start, end = (_to_local_time(unix_s).isoformat(timespec="seconds") for unix_s in (entry.start, entry.end))
    return {"activity": entry.activity, "start": start, "end": end, "seconds": round(entry.end - entry.start, 1)}


def _to_local_time(unix_s: float) -> datetime:
    return datetime.fromtimestamp(unix_s).astimezone()


def _format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60:3d}:{minutes % 60:02d}:{seconds:02d}"
