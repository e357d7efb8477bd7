import csv
import os
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest

from browline.decisions import NOT_WORN, Decision, Event, Gesture
from browline.diary import store, writer
from browline.diary.store import FILE_NAME, Diary, DiaryEntry
from browline.diary.writer import SAVE_INTERVAL_S, DiaryWriter
from browline.errors import InputError
from browline.feeds.feed import Feed, Sources
from browline.recognition import with_events
from browline.service.http.server import open_service
from browline.state.settings import DashboardSettings, Settings
from tests.support.cli import run_cli, run_cli_json
from tests.support.service_fixtures import start_in_process_service, wait_until

MIDNIGHT = datetime(2026, 3, 2, tzinfo=UTC).timestamp()
ALL_TIME = 0, 1e10


class SimulatedDay:
    def __init__(self, diary, uptime_s=0.0, boot_time=MIDNIGHT):
        self.t, self.boot = uptime_s, boot_time
        self.writer = DiaryWriter(diary, lambda: self.boot + self.t, lambda: self.t)

    def record_activity(self, activity, seconds, emit_end=True):
        self.writer.record_message(Event("start", activity, self.t))
        for _ in range(2 * seconds):
            self.t += 0.5
            self.writer.record_message(Decision(self.t, activity, 1.0, ("imu",), {}))
        if emit_end:
            self.writer.record_message(Event("end", activity, self.t))


def test_power_loss_loses_at_most_one_save_interval(state_directory):
    with Diary(state_directory) as diary:
        day = SimulatedDay(diary)
        day.record_activity("walking", 10)
        day.record_activity("reading", 100, emit_end=False)
        assert day.writer.get_entries(*ALL_TIME)[-1].end == MIDNIGHT + 110
    with Diary(state_directory) as diary:
        walking, reading = diary.get_entries(*ALL_TIME)
    assert walking == DiaryEntry("walking", MIDNIGHT, MIDNIGHT + 10)
    assert 100 - SAVE_INTERVAL_S <= reading.end - reading.start <= 100
    assert not (state_directory / FILE_NAME).stat().st_mode & 0o077


def test_not_worn_is_a_gap_and_a_gesture_does_not_end_an_entry():
    day = SimulatedDay(Diary(None))
    activities = ["walking"] * 20 + [NOT_WORN] * 100 + ["walking"] * 20
    messages = [Decision(index / 2, name, 1.0, ("imu",), {"walking": 1.0}) for index, name in enumerate(activities)]
    messages.insert(10, Gesture("nod", 4.8, 0.9))
    for message in with_events(messages):
        day.t = message.t
        day.writer.record_message(message)
    assert day.writer.get_entries(*ALL_TIME) == [
        DiaryEntry("walking", MIDNIGHT + 1, MIDNIGHT + 10),
        DiaryEntry("walking", MIDNIGHT + 61, MIDNIGHT + 69.5),
    ]


@pytest.mark.parametrize(
    ("latencies_s", "expected_starts_s"),
    [((0, 3, 0), [10, 20]), ((3, 3, 0), [13, 23]), ((0, 0, 3600), [10, 3620])],
    ids=["late start", "always late until the end", "suspend"],
)
def test_delivery_latency_never_makes_entries_overlap(latencies_s, expected_starts_s):
    day = SimulatedDay(Diary(None))
    message_groups = [
        [Decision(5, None, 0.0, ("imu",), {})],
        [Event("start", "walking", 10)],
        [Event("end", "walking", 20), Event("start", "reading", 20), Event("end", "reading", 30)],
    ]
    for messages, latency_s in zip(message_groups, latencies_s, strict=True):
        for message in messages:
            day.t = message.t + latency_s
            day.writer.record_message(message)
    intervals = [(entry.start - MIDNIGHT, entry.end - MIDNIGHT) for entry in day.writer.get_entries(*ALL_TIME)]
    assert intervals == [(start_s, start_s + 10) for start_s in expected_starts_s]


def test_clock_correction_shifts_only_entries_of_the_current_boot():
    diary = Diary(None)
    diary.add_entry(earlier := DiaryEntry("sleeping", 5, 6))
    day = SimulatedDay(diary)
    day.record_activity("walking", 10)
    day.boot += 86400
    day.record_activity("reading", 10)
    walking, reading = (
        DiaryEntry(name, day.boot + t, day.boot + t + 10) for name, t in [("walking", 0), ("reading", 10)]
    )
    assert diary.get_entries(*ALL_TIME) == [earlier, walking, reading]


def test_oldest_entries_are_deleted_at_the_limit(state_directory, monkeypatch):
    monkeypatch.setattr(store, "MAX_ENTRIES", 5)
    with Diary(state_directory) as diary:
        for t in range(20):
            diary.add_entry(DiaryEntry("a", t, t + 1))
        assert [entry.start for entry in diary.get_entries(*ALL_TIME)] == [15, 16, 17, 18, 19]


def test_days_are_local_and_entries_are_clipped_at_midnight(state_directory):
    with Diary(state_directory) as diary:
        diary.add_entry(DiaryEntry("reading", MIDNIGHT - 600, MIDNIGHT + 300))
        diary.add_entry(DiaryEntry("reading", MIDNIGHT + 400, MIDNIGHT + 500))

    def get_totals(zone, *options):
        return run_cli_json("diary", "--day", "2026-03-02", *options, env=os.environ | {"TZ": zone})["totals_s"]

    assert get_totals("UTC0") == {"reading": 400}
    assert get_totals("CET-1") == get_totals("UTC0", "--days", 2) == {"reading": 1000}
    assert "0:16:40  reading" in run_cli("diary", "--day", "2026-03-03", "--days", 4).stdout


def test_csv_escapes_formulas_and_clear_erases_labels_from_disk(state_directory, tmp_path):
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", "＝1"]
    other_labels = ['a,"b";=1', "'); DROP TABLE entries; --", "水やり"]
    with Diary(state_directory) as diary:
        for t, label in enumerate(formulas + other_labels):
            diary.add_entry(DiaryEntry(label, MIDNIGHT + t, MIDNIGHT + t + 1))
    run_cli("diary", "--day", "2026-03-03", "--days", 4, "--csv", tmp_path / "day.csv")
    rows = list(csv.DictReader((tmp_path / "day.csv").read_text("utf-8-sig").splitlines()))
    assert [row["activity"] for row in rows] == [f"'{label}" for label in formulas] + other_labels
    assert run_cli_json("diary", "--clear") == {"deleted": 8}
    assert not any(b"DROP TABLE" in path.read_bytes() for path in state_directory.iterdir())


@pytest.mark.parametrize(
    ("cause", "content"),
    [("newer", None), ("damaged", "activity,start\n" * 99), ("damaged", ""), ("damaged", "S")],
    ids=range(4),
)
def test_unreadable_diary_is_reported_and_not_modified(state_directory, cause, content):
    assert run_cli_json("diary")["entries"] == [] and not state_directory.exists()
    state_directory.mkdir()
    path = state_directory / FILE_NAME
    if cause == "newer":
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 2")
    else:
        path.write_text(content)
    before = path.read_bytes()
    assert cause in run_cli("diary", exit_code=2).stderr.replace(str(path), "") and path.read_bytes() == before


@pytest.mark.parametrize("is_corrected_while_stopped", [False, True])
def test_clock_correction_shifts_entries_from_before_a_service_restart(state_directory, is_corrected_while_stopped):
    state_directory.mkdir()
    shutil.copy(Path(__file__).parents[2] / "samples/state-v1" / FILE_NAME, state_directory)
    corrected_boot_time = MIDNIGHT + 86400
    with Diary(state_directory) as diary:
        SimulatedDay(diary).record_activity("walking", 10)
    with Diary(state_directory) as diary:
        day = SimulatedDay(diary, 20, corrected_boot_time if is_corrected_while_stopped else MIDNIGHT)
        day.record_activity("reading", 10)
        day.boot = corrected_boot_time
        day.record_activity("running", 10)
    with Diary(state_directory) as diary:
        assert SimulatedDay(diary, 50, corrected_boot_time).writer.get_entries(*ALL_TIME) == [
            DiaryEntry("walking", 1.7e9, 1.7e9 + 90),
            DiaryEntry("walking", corrected_boot_time, corrected_boot_time + 10),
            DiaryEntry("reading", corrected_boot_time + 20, corrected_boot_time + 30),
            DiaryEntry("running", corrected_boot_time + 30, corrected_boot_time + 40),
        ]


def test_clock_correction_does_not_shift_an_earlier_boot(monkeypatch):
    with Diary(None) as diary:
        SimulatedDay(diary).record_activity("walking", 10)
        monkeypatch.setattr(writer, "read_boot_id", lambda: "second boot")
        day = SimulatedDay(diary, boot_time=MIDNIGHT + 100)
        day.record_activity("reading", 10)
        day.boot += 1000
        assert [entry.start - MIDNIGHT for entry in day.writer.get_entries(*ALL_TIME)] == [0, 1100]


def test_the_activity_in_progress_appears_after_midnight_before_it_is_saved():
    with Diary(None) as diary:
        day = SimulatedDay(diary, boot_time=MIDNIGHT - 5)
        day.record_activity("walking", 23, emit_end=False)
        assert day.writer.get_entries(MIDNIGHT, MIDNIGHT + 86400) == [DiaryEntry("walking", MIDNIGHT, MIDNIGHT + 18)]


def test_a_diary_truncated_inside_its_last_page_is_reported_as_damage(state_directory):
    with Diary(state_directory) as diary:
        diary.add_entry(DiaryEntry("walking", 1, 2))
    path = state_directory / FILE_NAME
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"is damaged \("):
        Diary(state_directory)


def test_truncation_under_an_open_diary_is_reported_as_damage(state_directory):
    with Diary(state_directory) as diary:
        day = SimulatedDay(diary)
        day.record_activity("walking", 1)
        os.truncate(state_directory / FILE_NAME, 0)
        with pytest.raises(InputError, match=r"is damaged \("):
            day.record_activity("reading", 1)
        assert "is damaged (" in day.writer.get_status()["error"]


def test_the_command_explains_why_simulated_activity_is_not_listed(state_directory):
    with Diary(state_directory) as diary:
        diary.add_entry(DiaryEntry("reading", MIDNIGHT + 60, MIDNIGHT + 120))
    with start_in_process_service(state_directory) as service:
        wait_until(lambda: service.diary.get_entries(*ALL_TIME))
        result = run_cli("diary", "--days", 10_000)
    assert "reading" in result.stdout and "walking" not in result.stdout
    assert "simulated or replayed" in result.stderr


def test_the_command_includes_the_activity_in_progress(state_directory):
    sources = Sources(imu=("i2c:1",))  # it is never opened: a live source makes the service store its diary
    feed = Feed(sources, frozenset({"imu"}), iter([]), lambda: None)
    with open_service(state_directory, feed, Settings(dashboard=DashboardSettings(port=0))) as service:
        service.diary.record_message(Event("start", "walking", 0))
        service.diary.record_message(Decision(23, "walking", 1.0, ("imu",), {}))
        tomorrow = date.today() + timedelta(1)
        assert run_cli_json("diary", "--day", tomorrow, "--days", 3)["totals_s"] == {"walking": 23}
