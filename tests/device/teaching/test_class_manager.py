import os
import resource
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from browline import Glasses
from browline.emulators.wearer import SimulatedWearer
from browline.errors import InputError
from browline.model.archive import DEFAULT_MODEL_PATH, extract_graphs, load_model, read_members, save_model
from browline.pipeline.recogniser import Recogniser
from browline.teaching.backup import restore_backup, write_backup
from browline.teaching.class_manager import ClassManager
from browline.teaching.store import FILE_NAME, UNDO_DEPTH
from tests.support.cli import collect_decisions, run_cli, run_cli_json
from tests.support.model_files import write_relabelled_model
from tests.support.synthetic_data import make_demonstration, write_log, write_video_and_log, write_wearer_dataset


@pytest.fixture
def manager(state_directory, default_model):
    return ClassManager(state_directory, default_model)


def simulate_demonstration(model, activity="watering-plants", sensors=("imu",), seed=1):
    return make_demonstration(model, SimulatedWearer(seed).iter_readings(activity, 14, sensors))


def get_last_decision(manager, activity="watering-plants"):
    readings = SimulatedWearer(7).iter_readings(activity, 8)
    return list(Recogniser(manager.load_personalised_model()).recognise(readings))[-1]


def get_demonstration_counts(manager):
    return {summary.label: summary.demonstration_count for summary in manager.list_classes().taught}


def read_stored_bytes(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())


def get_byte_signatures(demonstration):
    fields = {
        field
        for segments in demonstration.readings.values()
        for segment in segments
        for field in (segment.imu_values, segment.thumbnails, segment.keyframe)
    }
    return [field[len(field) // 2 :][:24] for field in fields if field]


def test_cli_teach_backup_forget_restore_and_undo(tmp_path, state_directory):
    result = run_cli_json("teach", "浇花 🌱", *write_video_and_log(tmp_path, "watering-plants", 14))
    assert (result["is_new"], result["sensors"], result["classes"][-1]) == (True, ["camera", "imu"], "浇花 🌱")
    assert result["closest"] in result["classes"][:-1] and 0 < result["separation"] <= 1
    run_cli("backup", tmp_path / "saved")
    assert "浇花 🌱" not in run_cli_json("forget", "浇花🌱")["classes"]
    assert "浇花 🌱" in run_cli_json("restore", tmp_path / "saved")["classes"]
    assert (
        collect_decisions(*write_video_and_log(tmp_path, "watering-plants", 8, seed=2), "--fast")[-1]["activity"]
        == "浇花 🌱"
    )
    run_cli("undo")
    assert len(run_cli_json("classes")["classes"]) == 15
    assert {
        path.stat().st_mode & 0o077 for path in (state_directory, state_directory / FILE_NAME, tmp_path / "saved")
    } == {0}


def test_labels_match_regardless_of_case_and_spacing(manager, default_model):
    assert manager.teach("Watering  Plants ", simulate_demonstration(default_model)).is_new
    assert not manager.teach("watering-plants", simulate_demonstration(default_model, seed=2)).is_new
    assert not manager.teach("READ BOOK", simulate_demonstration(default_model, "read_book")).is_new
    assert get_demonstration_counts(manager) == {"Watering Plants": 2, "read_book": 1}


@pytest.mark.parametrize("label", ["", " - ", "a\x1b[31m", "x" * 101])
def test_invalid_label_leaves_state_unchanged(manager, default_model, state_directory, label):
    with pytest.raises(InputError, match="label"):
        manager.teach(label, simulate_demonstration(default_model))
    assert not state_directory.exists()


def test_duplicate_of_built_in_class_reports_low_separation(manager, default_model):
    result = manager.teach("strolling", simulate_demonstration(default_model, "walking"))
    assert (result.closest, result.separation < 0.3) == ("walking", True)
    assert "Separation from walking is low" in result.text()


def test_undo_restores_identical_decisions_up_to_undo_depth(manager, default_model, state_directory):
    state_directory.mkdir()
    (state_directory / "settings.toml").write_text("memory = 6")
    manager.teach("first", simulate_demonstration(default_model))
    before = get_last_decision(manager)
    manager.teach("second", simulate_demonstration(default_model, seed=2))
    assert get_last_decision(manager) != before
    assert "second" in manager.undo().text()
    assert get_last_decision(ClassManager(state_directory, default_model)) == before
    for seed in range(UNDO_DEPTH):
        manager.teach("third", simulate_demonstration(default_model, seed=seed))
    for _ in range(UNDO_DEPTH):
        manager.undo()
    with pytest.raises(InputError, match="nothing to undo"):
        manager.undo()
    assert get_last_decision(manager) == before


def test_forget_erases_data_from_disk_and_cannot_be_undone(manager, default_model, state_directory):
    secret, other = (
        simulate_demonstration(default_model, sensors=("camera", "imu")),
        simulate_demonstration(default_model, "walking"),
    )
    manager.teach("private-matter", secret)
    manager.teach("other", other)
    assert any(signature in read_stored_bytes(state_directory) for signature in get_byte_signatures(secret))
    manager.forget("Private Matter")
    remaining_bytes = read_stored_bytes(state_directory)
    assert not any(signature in remaining_bytes for signature in [*get_byte_signatures(secret), b"private-matter"])
    assert get_demonstration_counts(manager) == {"other": 1}
    assert manager.undo().message == "Undid a demonstration of other."
    assert (get_demonstration_counts(manager), manager.get_undo_target()) == ({}, None)


@pytest.mark.parametrize(("label", "cause"), [("walking", "built into the model"), ("flying", "never taught")])
def test_only_user_classes_can_be_forgotten(manager, label, cause):
    with pytest.raises(InputError, match=cause):
        manager.forget(label)


def test_stats_method_stores_no_samples_and_is_inactive_with_another_model(
    manager, default_model, state_directory, tmp_path
):
    only_statistics = simulate_demonstration(default_model, sensors=("camera", "imu"))
    manager.teach("watering", only_statistics, "stats")
    assert not any(
        signature in read_stored_bytes(state_directory) for signature in get_byte_signatures(only_statistics)
    )
    other = load_model(write_relabelled_model(tmp_path / "other.brow", "new_"))
    other_manager = ClassManager(state_directory, other)
    other_manager.teach("pacing", simulate_demonstration(other, "walking"))
    assert other_manager.list_classes().not_carried_over == ["watering"]
    assert "watering" not in other_manager.list_classes().classes
    assert get_last_decision(manager).activity == "watering"
    assert get_last_decision(manager, "walking").activity == "pacing"


def test_exemplars_are_retained_when_a_model_cannot_encode_them(manager, default_model, state_directory, tmp_path):
    manager.teach("camera-only", simulate_demonstration(default_model, sensors=("camera",)))
    layout = msgspec.structs.replace(
        default_model.layout, encoders=default_model.layout.encoders[:2], windows=default_model.layout.windows[:2]
    )
    save_model(
        tmp_path / "imu.brow",
        layout,
        extract_graphs(read_members(DEFAULT_MODEL_PATH)[2], layout),
        default_model.classifier.discriminant,
        default_model.manifest.provenance,
    )
    imu_model = load_model(tmp_path / "imu.brow")
    assert ClassManager(state_directory, imu_model).teach(
        "imu-only", simulate_demonstration(imu_model, "running")
    ).after.not_carried_over == ["camera-only"]
    assert (
        ClassManager(state_directory, imu_model)
        .teach("camera-only", simulate_demonstration(imu_model))
        .after.not_carried_over
        == []
    )
    assert get_last_decision(manager).activity == "camera-only"
    assert manager.list_classes().taught[0].exemplars == 2 * manager.list_classes().taught[1].exemplars


def test_concurrent_managers_store_every_class(default_model, state_directory):
    demonstrations = {f"class{seed}": simulate_demonstration(default_model, seed=seed) for seed in range(6)}
    with ThreadPoolExecutor(6) as pool:
        list(
            pool.map(
                lambda label: ClassManager(state_directory, default_model).teach(label, demonstrations[label]),
                demonstrations,
            )
        )
    assert get_demonstration_counts(ClassManager(state_directory, default_model)) == dict.fromkeys(demonstrations, 1)


def test_full_disk_leaves_state_unchanged(manager, default_model, state_directory):
    manager.teach("first", simulate_demonstration(default_model))
    size = (state_directory / FILE_NAME).stat().st_size
    command = [sys.executable, "-m", "browline", "teach", "second", "--imu", "sim", "--seconds", "20"]
    process = subprocess.run(
        command,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
    )
    assert (process.returncode, "nothing was changed" in process.stderr, "full" in process.stderr) == (2, True, True)
    assert get_demonstration_counts(manager) == {"first": 1}


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: b"text" * 500])
def test_corrupt_backup_leaves_state_unchanged(manager, default_model, state_directory, tmp_path, damage):
    manager.teach("first", simulate_demonstration(default_model))
    write_backup(state_directory, tmp_path / "saved")
    (tmp_path / "saved").write_bytes(damage((tmp_path / "saved").read_bytes()))
    before = manager.read_revision()
    with pytest.raises(InputError, match=r"saved.* damaged"):
        restore_backup(state_directory, tmp_path / "saved")
    assert manager.read_revision() == before


def execute_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b"junk" * 2000),
        lambda path: os.truncate(path, 0),
        lambda path: os.truncate(path, 1),
        lambda path: os.truncate(path, 4096),
        lambda path: os.truncate(path, path.stat().st_size - 100),
        lambda path: path.write_bytes(bytes(path.stat().st_size)),
        lambda path: execute_sql(path, "DELETE FROM history"),
        lambda path: execute_sql(
            path, "".join(f"DROP TABLE {name};" for name in ("history", "exemplars", "embeddings", "moments"))
        ),
    ],
)
def test_corrupt_state_is_reported_and_restore_repairs_it(manager, default_model, state_directory, tmp_path, damage):
    manager.teach("first", first := simulate_demonstration(default_model))
    write_backup(state_directory, tmp_path / "saved")
    damage(state_directory / FILE_NAME)
    damaged_bytes = read_stored_bytes(state_directory)
    for action in (
        manager.list_classes,
        manager.undo,
        lambda: manager.teach("second", first),
        lambda: write_backup(state_directory, tmp_path / "saved"),
    ):
        with pytest.raises(InputError, match=r"is damaged.*browline restore"):
            action()
    assert read_stored_bytes(state_directory) == damaged_bytes
    restore_backup(state_directory, tmp_path / "saved")
    assert get_last_decision(manager).activity == "first"


@pytest.mark.parametrize(
    "crash_statement", ["", "os.fsync = lambda _: os._exit(9)"], ids=["in-transaction", "creating"]
)
def test_crash_during_first_write_leaves_no_empty_file(manager, tmp_path, state_directory, crash_statement):
    script = f"""
import os, pathlib, sys
from browline.teaching.store import open_transaction
{crash_statement}
with open_transaction(pathlib.Path(sys.argv[1]), writes=True):
    os._exit(9)
"""
    state_directory.mkdir()
    assert subprocess.run([sys.executable, "-c", script, state_directory / FILE_NAME]).returncode == 9
    assert (state_directory / FILE_NAME).exists() == (not crash_statement)
    assert get_demonstration_counts(manager) == {}


def get_exemplar_counts(manager):
    return {summary.label: summary.exemplars for summary in manager.list_classes().taught}


def count_rows(state_directory, table):
    with closing(sqlite3.connect(state_directory / FILE_NAME)) as connection:
        return connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@pytest.mark.parametrize(
    ("settings", "new_exemplar_count"), [("memory = 0", 0), ("memory = 6", 2), ('memory = 6\nmethod = "stats"', 0)]
)
def test_lowered_memory_deletes_no_exemplars(
    manager, default_model, state_directory, caplog, settings, new_exemplar_count
):
    manager.teach("a", simulate_demonstration(default_model))
    manager.teach("b", walking := simulate_demonstration(default_model, "walking"))
    expected = get_exemplar_counts(manager)
    (state_directory / "settings.toml").write_text(settings)
    manager.teach("c", walking)
    manager.teach("a", simulate_demonstration(default_model, seed=2))
    assert get_exemplar_counts(manager) == expected | {"c": new_exemplar_count}
    assert "forget --excess-exemplars" in caplog.text


def test_new_class_never_evicts_the_last_exemplar_of_another(manager, default_model, state_directory):
    state_directory.mkdir()
    (state_directory / "settings.toml").write_text("memory = 2")
    for seed, label in enumerate("abc"):
        manager.teach(label, simulate_demonstration(default_model, seed=seed))
    assert get_exemplar_counts(manager) == {"a": 1, "b": 1, "c": 0}


def test_forget_excess_exemplars_erases_raw_rows_and_keeps_classes(manager, default_model, state_directory, tmp_path):
    manager.teach("a", first := simulate_demonstration(default_model))
    manager.teach("b", simulate_demonstration(default_model, "walking"))
    (state_directory / "settings.toml").write_text("memory = 4")
    assert [summary["exemplars"] for summary in run_cli_json("forget", "--excess-exemplars")["taught"]] == [2, 2]
    assert (count_rows(state_directory, "exemplars"), count_rows(state_directory, "embeddings")) == (4, 4)
    (state_directory / "settings.toml").write_text("memory = 0")
    other_manager = ClassManager(state_directory, load_model(write_relabelled_model(tmp_path / "other.brow", "new_")))
    assert other_manager.forget_excess_exemplars().after.not_carried_over == []
    assert not any(signature in read_stored_bytes(state_directory) for signature in get_byte_signatures(first))
    assert get_last_decision(manager).activity == "a"
    assert manager.undo().message == "Undid a demonstration of b."


def test_forget_keeps_undo_for_other_classes(manager, default_model, state_directory):
    manager.teach("a", simulate_demonstration(default_model))
    first_decision = get_last_decision(manager)
    manager.teach("secret-b", secret := simulate_demonstration(default_model, "walking"))
    manager.teach("a", simulate_demonstration(default_model, seed=2))
    manager.teach("Secret B", secret)
    manager.forget("secretb")
    assert b"secret" not in read_stored_bytes(state_directory).lower()
    assert not any(signature in read_stored_bytes(state_directory) for signature in get_byte_signatures(secret))
    assert get_demonstration_counts(manager) == {"a": 2}
    assert manager.undo().message == "Undid a demonstration of a."
    assert (get_demonstration_counts(manager), get_last_decision(manager)) == ({"a": 1}, first_decision)
    manager.undo()
    assert (get_demonstration_counts(manager), manager.get_undo_target()) == ({}, None)


def test_undo_with_a_stale_revision_changes_nothing(manager, default_model):
    manager.teach("a", simulate_demonstration(default_model))
    stale = manager.get_undo_target()
    assert (stale.description, stale.removed_labels) == ("a demonstration of a", ("a",))
    manager.teach("a", simulate_demonstration(default_model, seed=2))
    with pytest.raises(InputError, match="nothing was undone"):
        manager.undo(expected_revision=stale.revision)
    current = manager.get_undo_target()
    assert (get_demonstration_counts(manager), current.removed_labels) == ({"a": 2}, ())
    manager.undo(expected_revision=current.revision)
    assert get_demonstration_counts(manager) == {"a": 1}


@pytest.mark.parametrize("label", ["unknown", " UNKNOWN", "Not worn", "not_worn", "ｎｏｔ-Worn"])
def test_reserved_label_is_rejected_before_recording(label, state_directory):
    with pytest.raises(InputError, match="reserved"):
        Glasses().teach(label, imu="missing.csv")
    assert not state_directory.exists()


def test_stored_class_with_a_reserved_label_opens_and_can_be_forgotten(manager, default_model, state_directory):
    manager.teach("legacy", first := simulate_demonstration(default_model))
    execute_sql(state_directory / FILE_NAME, "UPDATE history SET snapshot = replace(snapshot, 'legacy', 'unknown')")
    reopened = ClassManager(state_directory, default_model)
    assert get_last_decision(reopened).activity == "unknown"
    with pytest.raises(InputError, match="reserved"):
        reopened.teach("unknown", first)
    assert reopened.forget("Unknown").after.taught == ()


def test_newer_schema_version_is_rejected(manager, default_model, state_directory):
    manager.teach("first", simulate_demonstration(default_model))
    with closing(sqlite3.connect(state_directory / FILE_NAME)) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="newer Browline"):
        manager.forget("first")


def test_changes_are_atomic_when_the_process_is_killed():
    # The script runs in a subprocess, because it forks, which is unsafe in a multi-threaded process.
    command = [sys.executable, "-m", "benchmarks.killed_teachers", "15"]
    process = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=200)
    assert (process.returncode, "done" in process.stdout) == (0, True), process.stderr


def test_class_present_only_in_undo_history_can_be_forgotten(manager, default_model, state_directory, tmp_path):
    write_backup(state_directory, tmp_path / "empty")
    manager.teach("secret", secret := simulate_demonstration(default_model))
    restore_backup(state_directory, tmp_path / "empty")
    assert any(signature in read_stored_bytes(state_directory) for signature in get_byte_signatures(secret))
    manager.forget("secret")
    assert not any(
        signature in read_stored_bytes(state_directory) for signature in [b"secret", *get_byte_signatures(secret)]
    )


def test_non_empty_state_directory_keeps_its_mode(default_model, tmp_path):
    (tmp_path / "etc").mkdir()
    tmp_path.chmod(0o755)
    ClassManager(tmp_path, default_model).teach("tea", simulate_demonstration(default_model))
    assert [path.stat().st_mode & 0o777 for path in (tmp_path, tmp_path / FILE_NAME)] == [0o755, 0o600]
    assert "it is empty" in run_cli("classes", "--state", "", exit_code=2).stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="chown to another user requires root")
def test_files_restored_by_root_get_the_parent_directory_owner(state_directory, tmp_path):
    write_backup(state_directory, tmp_path / "saved")
    (home := tmp_path / "pi").mkdir()
    os.chown(home, 1234, 1234)
    restore_backup(home / "state" / "browline", tmp_path / "saved")
    assert {path.stat().st_uid for path in home.rglob("*")} == {1234}


def test_api_rejects_unknown_method_and_split(tmp_path):
    with pytest.raises(InputError, match="exemplars, stats"):
        Glasses().teach("tea", imu="sim", method="exemplar")
    with pytest.raises(InputError, match="no split 'validation'"):
        Glasses().evaluate(write_wearer_dataset(tmp_path / "clips", video=False), split="validation")


def test_teaching_from_a_recording_uses_the_matching_label_span(tmp_path):
    log = write_log(tmp_path / "log.csv", SimulatedWearer().simulate_activity("walking", 36)[0])
    run_cli("record", "--imu", log, "--fast", "--label", "walk", "-o", recording := tmp_path / "day.mcap")
    assert Glasses().teach("stroll", recording=recording).seconds == pytest.approx(36, abs=0.2)
    recording.with_suffix(".labels.txt").write_text("0,11,tea\n11,23,Coffee\n23,end,tea\n")
    assert Glasses().teach("coffee", recording=recording).seconds == pytest.approx(12, abs=0.2)
    assert Glasses().teach("tea", recording=recording).seconds == pytest.approx(13, abs=0.2)
    with pytest.raises(InputError, match="one of tea, Coffee"):
        Glasses().teach("milk", recording=recording)
