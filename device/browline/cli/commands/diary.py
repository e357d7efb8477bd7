from datetime import date, datetime
from pathlib import Path

import click

from browline.cli import options


@click.command("diary")
@click.option("--day", type=click.DateTime(["%Y-%m-%d"]), metavar="YYYY-MM-DD", help="[default: today]")
@click.option("--days", type=click.IntRange(1, 10_000), default=1, help="The number of days, ending with --day.")
@click.option("--csv", "csv_file", type=options.PATH, metavar="FILE", help="Write the entries here; - is stdout.")
@click.option("--clear", is_flag=True, help="Delete every entry.")
@options.state
@options.as_json
def command(day: datetime | None, days: int, csv_file: Path | None, clear: bool, state: Path, as_json: bool) -> None:
    """Show the day's activities and their totals."""
    from browline import atomic
    from browline.diary import formatting
    from browline.diary.boot import get_current_boot
    from browline.diary.store import FILE_NAME, Diary, DiaryEntry
    from browline.output_formats import DIARY_CSV
    from browline.output_paths import check_output_file
    from browline.service.client import connect_service

    to_stdout = csv_file == Path("-")
    if clear and (day or days > 1 or csv_file):
        raise click.UsageError("--clear deletes every day. Give it alone.")
    if to_stdout and as_json:
        raise click.UsageError("--csv - and --json both write to stdout. Give --csv a file.")
    last_day = day.date() if day else date.today()
    with Diary(state if (state / FILE_NAME).exists() else None) as diary:
        if clear:
            deleted_count = diary.clear()
            options.print_result(as_json, {"deleted": deleted_count}, f"Deleted {deleted_count} entries.")
            return
        time_range, service = formatting.get_day_bounds(last_day, days), connect_service(state)
        status = service.get_typed_status().diary if service else {}
        if service and status.get("is_stored"):
            entries = list(map(DiaryEntry._make, service.get_diary_entries(*time_range)))
        else:
            diary.correct_clock(get_current_boot())
            entries = diary.get_entries(*time_range)
    if notice := status.get("error") or status.get("notice"):
        click.echo(notice, err=True)
    if to_stdout:
        click.echo(formatting.format_csv(entries), nl=False)
        return
    if csv_file:
        check_output_file(csv_file, DIARY_CSV)
        atomic.write_file(csv_file, formatting.format_csv(entries), private=True)
    text = f"Wrote {len(entries)} entries to {csv_file}." if csv_file else formatting.format_text(last_day, entries)
    options.print_result(as_json, formatting.format_json(last_day, entries) | {"notice": notice}, text)
