import shutil

import pytest

from browline.datasets.dataset import open_dataset
from browline.errors import InputError
from browline.recordings.label_file import get_labels_path
from tests.support.cli import run_cli, run_cli_json
from tests.support.recordings import write_simulated_recording


def write_labels(path, *rows):
    get_labels_path(path).write_text("\n".join(["start_s,end_s,label", *rows]))


def get_source_files(clips):
    return {clip.files[0] for clip in clips}


def test_edited_spans_become_clips(tmp_path):
    path = write_simulated_recording(tmp_path, seconds=6, sensors=("camera", "imu"), label="walking", subject="S1")
    write_labels(
        path,
        "0,2,tea",
        "2,3,unknown",
        "4,end,reading",
    )
    tea, reading = open_dataset(tmp_path).clips
    assert (tea.label, reading.label, tea.subject, tea.sensors) == ("tea", "reading", "s1", {"camera", "imu"})
    assert [len(clip.read_samples()) for clip in (tea, reading)] == [100, 100]
    assert [frame.t_ns for frame in reading.iter_frames()] == list(range(0, 2_000_000_000, 40_000_000))
    assert len(list(reading.iter_readings(["camera"]))) == 50


def test_segments_and_copies_of_a_recording_stay_in_one_split(tmp_path):
    for seed in range(4):
        path = write_simulated_recording(tmp_path / f"session {seed}.mcap", seconds=70, seed=seed)
        write_labels(path, "0,65,tea", "65,end,reading")
        for file in (path, get_labels_path(path)):
            shutil.copy(file, tmp_path / f"copy of {file.name}")
    dataset = open_dataset(tmp_path)
    assert len(dataset.clips) == 8 * 3 and dataset.group_by == "recording"
    train, test = ({path.stem[-1] for path in get_source_files(dataset.get_split(name))} for name in ("train", "test"))
    assert (len(train), len(test), train & test) == (3, 1, set())
    (tmp_path / "test.txt").write_text("session 2.mcap\n")
    assert [clip.name for clip in open_dataset(tmp_path).get_split("test")] == [
        "session 2#1",
        "session 2#2",
        "session 2#3",
    ]


def test_subject_directories_are_not_classes_and_split_is_by_subject(tmp_path):
    for subject in ("s1", "s2", "s3"):
        for activity in ("walking", "running"):
            write_simulated_recording(tmp_path / subject / f"{activity}.mcap", label=activity, subject=subject)
    dataset = open_dataset(tmp_path)
    assert (dataset.labels, dataset.group_by) == (("running", "walking"), "subject")
    assert len({clip.subject for clip in dataset.get_split("test")}) == 1 and len(dataset.get_split("test")) == 2


@pytest.mark.parametrize("split_by", ["day", "subject"])
def test_explicit_split_without_test_clips_raises(tmp_path, split_by):
    for index, activity in enumerate(["walking", "walking", "running", "running"]):
        write_simulated_recording(tmp_path / f"{index}.mcap", seconds=1, label=activity, subject="s1")
    message = f"no test clips when split by {split_by}.*Add recordings"
    with pytest.raises(InputError, match=message):
        open_dataset(tmp_path, split_by)
    dataset = open_dataset(tmp_path, split_by, allow_empty_test=True)
    assert (dataset.group_by, len(dataset.training_clips)) == (split_by, 4)
    with pytest.raises(InputError, match=message):
        dataset.get_split("test")


def test_class_directory_labels_unlabelled_recordings_and_rejects_other_labels(tmp_path):
    write_simulated_recording(tmp_path / "1_tea")
    write_simulated_recording(tmp_path / "2_reading", label="Reading")
    assert [clip.label for clip in open_dataset(tmp_path).clips] == ["tea", "reading"]
    write_simulated_recording(tmp_path / "2_reading", label="tea")
    with pytest.raises(InputError, match="labelled tea, but is in the class directory of reading"):
        open_dataset(tmp_path)


def test_unusable_recordings_and_spans_are_logged(tmp_path, caplog):
    write_labels(write_simulated_recording(tmp_path / "good.mcap"), "0,2,tea", "50,60,reading")
    write_simulated_recording(tmp_path / "bare.mcap")
    (tmp_path / "empty.mcap").touch()
    assert [clip.label for clip in open_dataset(tmp_path).clips] == ["tea"]
    assert all(part in caplog.text for part in ("bare.mcap has no label", "empty.mcap", "reading from 50 s"))


def test_directory_of_recordings_trains_a_model(tmp_path):
    pytest.importorskip("torch")
    for seed in range(3):
        for activity in ("walking", "running"):
            write_simulated_recording(tmp_path / "data", activity, 6, seed=seed, label=activity, subject=f"s{seed}")
    run_cli("train", tmp_path / "data", "-o", tmp_path / "run")
    scores = run_cli_json("eval", tmp_path / "run", tmp_path / "data")
    assert (scores["accuracy"], scores["clips"]) == (1, 2)
