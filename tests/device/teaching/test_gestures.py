import shutil
import sqlite3
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from browline.emulators.wearer import SimulatedWearer
from browline.errors import InputError
from browline.feeds.feed import Feed, Sources
from browline.model.archive import load_model
from browline.readings import merge_readings, split_batch
from browline.samples import Frame, ImuBatch
from browline.teaching.backup import restore_backup, write_backup
from browline.teaching.class_manager import ClassManager
from browline.teaching.session import teach_from_feed, teach_from_sources
from browline.teaching.store import FILE_NAME
from tests.support.gestures import detect_gestures, simulate_gestures, simulate_hand_frames
from tests.support.synthetic_data import make_demonstration, write_log, write_video

SAMPLES = Path(__file__).parents[2] / "samples"


@pytest.fixture
def manager(state_directory, default_model):
    return ClassManager(state_directory, default_model)


def teach_readings(manager, label, readings, sensors=("imu",), method=None, **options):
    feed = Feed(Sources(), frozenset(sensors), iter(readings), lambda: None)
    return teach_from_feed(manager, nullcontext(feed), label, 60, method, gesture=True, **options)


def teach_gesture(manager, label, names, seed=0):
    return teach_readings(manager, label, split_batch(simulate_gestures(names, seed=seed)))


def detect_labels(manager, readings=None):
    readings = readings or [simulate_gestures(["nod", "shake"], seed=20)]
    return [gesture.gesture for gesture in detect_gestures(manager.load_personalised_model().gestures, readings)]


def teach_activity(manager, label):
    readings = SimulatedWearer().iter_readings("watering-plants", 12, {"imu"})
    return manager.teach(label, make_demonstration(manager.load_personalised_model(), readings))


def read_schema_version(state_directory):
    with closing(sqlite3.connect(state_directory / FILE_NAME)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def test_live_demonstration_is_counted_and_ends_by_itself(manager):
    wearer, counts, sensors = SimulatedWearer(1), [], ("camera", "imu")
    readings = [*wearer.iter_gesture_demonstration("nod", sensors), *wearer.iter_readings("walking", 5, sensors)]
    result = teach_readings(manager, "yes", readings, sensors, report_repetitions=counts.append)
    assert counts == [1, 2, 3, 4, 5]
    assert (result.repetition_count, result.sensors, result.is_new) == (5, ("imu",), True) and result.seconds < 17
    assert detect_labels(manager) == ["yes"]


@pytest.mark.parametrize(
    ("samples", "reason"),
    [
        (simulate_gestures(["nod"] * 2), "clear repetitions is 2; the minimum is 3"),
        (simulate_gestures([]), "clear repetitions is 0"),
        (simulate_gestures(["nod", "shake"] * 2), "do not resemble each other"),
        (SimulatedWearer().simulate_activity("running", 15)[0], "does not pause"),
        (ImuBatch.from_values(simulate_gestures(["nod"] * 5).values * ([1] * 3 + [np.nan] * 3), 50), "no gyro"),
        (ImuBatch.from_values(simulate_gestures(["nod"] * 5).values * ([1] * 3 + [57.3] * 3), 50), "--gyro-unit"),
        (ImuBatch.from_values(simulate_gestures(["nod"] * 5).values * ([1] * 5 + [0]), 50), "stuck axis"),
    ],
)
def test_invalid_demonstration_is_refused_and_changes_nothing(manager, state_directory, samples, reason):
    with pytest.raises(InputError, match=reason):
        teach_readings(manager, "yes", split_batch(samples))
    assert not state_directory.exists()


def test_covered_camera_is_named_and_does_not_prevent_a_head_gesture(manager):
    samples = simulate_gestures(["nod"] * 5)
    frames = [Frame(int(t_ns), np.zeros((60, 80, 3), np.uint8)) for t_ns in samples.t_ns[::2]]
    with pytest.raises(InputError, match="covered"):
        teach_readings(manager, "yes", frames, ["camera"])
    readings = merge_readings(frames, [samples])
    assert teach_readings(manager, "yes", readings, ["camera", "imu"]).repetition_count == 5


def test_gesture_is_refused_if_samples_may_not_be_stored(manager):
    with pytest.raises(InputError, match="--method exemplars"):
        teach_readings(manager, "yes", [], method="stats")


def test_later_demonstration_adds_only_similar_repetitions(manager):
    teach_gesture(manager, "Yes", ["nod"] * 3)
    result = teach_gesture(manager, "yes", ["nod"], seed=1)
    assert result.text().startswith("Added 1 repetition to the gesture Yes, which now has 4.")
    with pytest.raises(InputError, match="0 of 3 resemble the stored ones"):
        teach_gesture(manager, "yes", ["shake"] * 3)
    assert manager.undo().after.gestures[0].repetition_count == 3


def test_similar_gesture_causes_a_warning(manager):
    teach_gesture(manager, "yes", ["nod"] * 5)
    assert "too similar to 'yes'" not in teach_gesture(manager, "no", ["shake"] * 5).text()
    assert "'agree' is too similar to 'yes'" in teach_gesture(manager, "agree", ["nod"] * 5, seed=1).text()


def test_label_cannot_be_both_an_activity_and_a_gesture(manager):
    teach_gesture(manager, "yes", ["nod"] * 3)
    teach_activity(manager, "watering")
    for label, reason in [("Watering", "a taught activity"), ("walking", "an activity that is built into")]:
        with pytest.raises(InputError, match=reason):
            teach_gesture(manager, label, ["shake"] * 3)
    with pytest.raises(InputError, match="a taught gesture"):
        teach_activity(manager, "YES")
    assert detect_labels(manager) == ["yes"]


def test_undo_forget_backup_and_restore(manager, state_directory, tmp_path):
    teach_gesture(manager, "yes", ["nod"] * 5)
    teach_gesture(manager, "no", ["shake"] * 5, seed=1)
    teach_activity(manager, "watering")
    assert write_backup(state_directory, tmp_path / "saved") == ["watering", "yes", "no"]
    with closing(sqlite3.connect(state_directory / FILE_NAME)) as database:
        exemplars = [row[0] for row in database.execute("SELECT readings FROM exemplars") if b"steps" in row[0][:8]]

    assert "yes" not in manager.forget("yes").after.text() and detect_labels(manager) == ["no"]
    content = (state_directory / FILE_NAME).read_bytes()
    assert sum(any(item[start : start + 24] in content for start in (99, 999)) for item in exemplars) == 5
    with pytest.raises(InputError, match="demonstrations of the gesture yes"):
        write_backup(state_directory, tmp_path / "saved")
    manager.undo()
    assert manager.get_undo_target().removed_labels == ("no",)
    assert manager.undo().message == "Undid a demonstration of no." and not detect_labels(manager)

    restore_backup(state_directory, tmp_path / "saved")
    manager.forget_excess_exemplars()
    assert detect_labels(manager) == ["yes", "no"]
    assert "yes  (gesture, 5 repetitions, imu)" in manager.list_classes().text()


def test_backup_with_a_damaged_repetition_is_refused(manager, state_directory, tmp_path):
    teach_gesture(manager, "yes", ["nod"] * 3)
    write_backup(state_directory, tmp_path / "saved")
    with closing(sqlite3.connect(tmp_path / "saved")) as database, database:
        database.execute("UPDATE exemplars SET readings = substr(readings, 1, 50)")
    with pytest.raises(InputError, match="backup is damaged"):
        restore_backup(state_directory, tmp_path / "saved")


def test_gestures_carry_over_to_another_model_unless_it_uses_their_label(manager, state_directory):
    teach_gesture(manager, "yes", ["nod"] * 5)
    model = load_model(SAMPLES / "model-v1.brow")
    assert detect_labels(ClassManager(state_directory, model)) == ["yes"]
    trained_model = replace(model, gestures=manager.load_personalised_model().gestures)
    class_list = ClassManager(state_directory, trained_model).list_classes()
    assert [summary.is_built_in for summary in class_list.gestures] == [True, False]
    assert class_list.not_carried_over == ["yes"]


def test_version_1_state_is_migrated_only_while_it_has_a_gesture(tmp_path):
    state_directory = shutil.copytree(SAMPLES / "state-taught-v1", tmp_path / "taught")
    manager = ClassManager(state_directory, load_model(SAMPLES / "model-v1.brow"))
    before = manager.list_classes()
    assert read_schema_version(state_directory) == 1
    assert teach_gesture(manager, "yes", ["nod"] * 3).after.taught == before.taught
    assert read_schema_version(state_directory) == 2
    assert manager.undo().after == before and read_schema_version(state_directory) == 1
    manager.forget("watering plants")
    assert manager.undo().message == "Undid a take of jog."


def test_version_2_backup_restores_its_gestures(manager, state_directory):
    assert restore_backup(state_directory, SAMPLES / "backup-v2.sqlite") == ["yes", "swipe"]
    assert detect_labels(manager) == ["yes"]
    assert detect_labels(manager, simulate_hand_frames(["right"], seed=30)) == ["swipe"]


def test_label_file_selects_the_repetitions(manager, state_directory, default_model, tmp_path):
    log = write_log(tmp_path / "mixed.csv", simulate_gestures(["nod", "shake"] * 4).shift_time(10**12))
    rows = [f"{1.8 + 2.5 * index},{3.2 + 2.5 * index},{label}" for index, label in enumerate(["yes", "no"] * 4)]
    log.with_suffix(".labels.csv").write_text("\n".join(["start_s,end_s,label", *rows]))
    result = teach_from_sources(Sources(imu=(str(log),)), "no", state_directory, default_model, gesture=True)
    assert result.repetition_count == 4 and detect_labels(manager) == ["no"]


def test_span_that_covers_several_repetitions_is_searched(manager, state_directory, default_model, tmp_path):
    log = write_log(tmp_path / "mixed.csv", simulate_gestures(["shake"] * 5 + ["nod"] * 3))
    log.with_suffix(".labels.csv").write_text("start_s,end_s,label\n14.4,end,yes\n")
    result = teach_from_sources(Sources(imu=(str(log),)), "yes", state_directory, default_model, gesture=True)
    assert result.repetition_count == 3 and detect_labels(manager) == ["yes"]


def test_hand_gestures_are_taught_from_clips(manager, state_directory, default_model, tmp_path):
    for name in ("right", "tick"):
        clips = [write_video(tmp_path / f"{name}{seed}.mp4", simulate_hand_frames([name], seed)) for seed in range(3)]
        result = teach_from_sources(Sources(), name, state_directory, default_model, gesture=True, clips=clips)
        assert (result.repetition_count, result.sensors) == (3, ("camera",))
    for name in ("right", "tick"):
        assert detect_labels(manager, simulate_hand_frames([name], seed=10)) == [name]
    with pytest.raises(InputError, match="Give --camera"):
        teach_gesture(manager, "tick", ["nod"] * 3)
