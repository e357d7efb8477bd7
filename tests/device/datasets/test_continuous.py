"""Data sets of continuous logs and videos with label files."""

import numpy as np
import pytest

from browline.datasets.dataset import open_dataset
from browline.datasets.summary import summarise_dataset
from browline.errors import InputError
from browline.recordings.spans import Span
from browline.recordings.video import read_frames
from browline.samples import SECOND_NS
from tests.support.labelled_logs import write_label_rows, write_labelled_log
from tests.support.recordings import write_simulated_recording
from tests.support.videos import write_video

NOD_ROWS = ("1,2,nod", "2,3,nod", "4,5,nod", "6,7,nod")


def test_spans_of_a_log_become_clips_timed_from_its_first_sample(tmp_path):
    write_labelled_log(tmp_path / "day.csv", "0,5,tea", "5,6,unknown", "6,8,not_worn", "8,end,Reading", start_s=500)
    dataset = open_dataset(tmp_path)
    (stream,) = dataset.get_streams("all")
    assert dataset.labels == ("tea", "Reading") and len(stream.spans) == 4
    samples, tea, reading = (clip.read_samples() for clip in (stream.clip, *dataset.clips))
    assert (len(samples), samples.t_ns[0], len(tea), reading.t_ns[0]) == (500, 0, 250, 0)
    assert np.array_equal(reading.values, samples.values[400:])


def test_split_directories_are_the_splits_and_names_give_the_subjects(tmp_path):
    for directory, name in [("Training", "ann_1"), ("Training", "bob-1"), ("val", "cat 1"), ("testing", "dan_1")]:
        write_labelled_log(tmp_path / directory / f"{name}.csv", "0,end,tea", suffix=".labels.txt")
    dataset = open_dataset(tmp_path)
    subjects = {name: [clip.subject for clip in clips] for name, clips in dataset.splits.items()}
    assert subjects == {"train": ["ann", "bob"], "val": ["cat"], "test": ["dan"]}
    assert len(open_dataset(tmp_path, "subject").get_streams("test")) == 1
    (tmp_path / "subjects.csv").write_text("clip,subject\nann_1,x\nbob-1.csv,x\nval/cat 1,y\ndan_1,z\n")
    assert [stream.clip.subject for stream in open_dataset(tmp_path).get_streams("all")] == ["x", "x", "y", "z"]


def test_a_label_is_no_subject_and_a_train_among_classes_is_no_split(tmp_path):
    for label in ("bus", "train"):
        write_labelled_log(tmp_path / label / f"{label}_1.csv", f"0,end,{label}")
    dataset = open_dataset(tmp_path)
    assert dataset.labels == ("bus", "train") and {clip.subject for clip in dataset.clips} == {None}


def test_a_subject_that_is_a_prefix_of_a_label_is_known_from_other_files(tmp_path):
    write_labelled_log(tmp_path / "Dan_kitchen.csv", "0,end,dancing")
    write_labelled_log(tmp_path / "dan_office.csv", "0,end,typing")
    assert [clip.subject for clip in open_dataset(tmp_path).clips] == ["dan", "dan"]


def test_label_times_in_milliseconds_are_rejected(tmp_path):
    write_labelled_log(tmp_path / "ann_1.csv", "0,5000,tea", "5000,10000,reading")
    with pytest.raises(InputError, match="not in milliseconds"):
        open_dataset(tmp_path)


def test_brief_spans_are_gestures_that_may_touch_and_lie_inside_an_activity(tmp_path):
    write_labelled_log(tmp_path / "ann_1.csv", "0,end,walking", *NOD_ROWS)
    dataset = open_dataset(tmp_path)
    assert (dataset.labels, dataset.gesture_labels, len(dataset.clips)) == (("walking",), ("nod",), 1)
    assert dataset.training_streams[0].spans[1:3] == (Span(1, 2, "nod"), Span(2, 3, "nod"))


def test_short_logs_with_one_label_throughout_are_clips(tmp_path):
    for index in range(3):
        write_labelled_log(tmp_path / f"{index}.csv", "0,3,wave", seconds=3)
    assert (open_dataset(tmp_path).labels, open_dataset(tmp_path).gesture_labels) == (("wave",), ())


def test_gesture_and_background_streams_are_split_by_subject(tmp_path):
    for subject in ("ann", "bob", "cat", "dan"):
        write_labelled_log(tmp_path / f"{subject}_nods.csv", *NOD_ROWS)
        write_labelled_log(tmp_path / f"{subject}_rest.csv", "0,end,unknown")
    dataset = open_dataset(tmp_path, "subject")
    assert (dataset.labels, dataset.get_split("test"), len(dataset.training_streams)) == ((), [], 6)
    assert len({stream.clip.subject for stream in dataset.get_streams("test")}) == 1
    summary = summarise_dataset(dataset)
    assert summary["gestures"] == [{"gesture": "nod", "spans": 16, "median_duration_s": 1}]
    assert (summary["subjects"], summary["hours"] * 3600) == (4, pytest.approx(80, abs=0.5))


def test_every_unused_file_is_reported(tmp_path, caplog):
    for name in ("good", "fine", "okay", "unlabelled", "damaged", "deleted"):
        write_labelled_log(tmp_path / "test" / f"{name}.csv", "0,end,tea")
    (tmp_path / "test/unlabelled.labels.csv").unlink()
    (tmp_path / "test/deleted.csv").unlink()
    (tmp_path / "test/damaged.csv").write_text("no samples")
    for name in ("stray.csv", "README.md"):
        (tmp_path / name).touch()
    assert len(open_dataset(tmp_path).get_streams("test")) == 3
    assert all(name in caplog.text for name in ("unlabelled.csv", "deleted.labels.csv", "damaged.csv", "stray.csv"))
    assert "README" not in caplog.text and "good" not in caplog.text


def test_clips_that_no_split_file_lists_are_reported(tmp_path, caplog):
    for name in ("first", "second", "third"):
        write_labelled_log(tmp_path / f"{name}.csv", "0,end,tea")
    (tmp_path / "train.txt").write_text("first.csv")
    (tmp_path / "test.txt").write_text("second")
    assert [clip.name for clip in open_dataset(tmp_path).clips] == ["first", "second"]
    assert "no split file lists: third" in caplog.text


def test_a_recording_uses_a_csv_label_file_unless_its_own_conflicts(tmp_path):
    path = write_simulated_recording(tmp_path / "day.mcap", subject="ann")
    write_label_rows(path.with_suffix(".labels.csv"), "0,end,tea")
    assert [(clip.label, clip.subject) for clip in open_dataset(tmp_path).clips] == [("tea", "ann")]
    write_label_rows(path.with_suffix(".labels.txt"), "0,end,coffee")
    with pytest.raises(InputError, match="different labels"):
        open_dataset(tmp_path)


def test_a_video_and_a_log_with_one_name_are_one_stream(tmp_path):
    write_labelled_log(tmp_path / "day.csv", "0,6,tea", "6,9,reading", start_s=500)
    write_video(tmp_path / "day.mp4", (np.full((16, 16, 3), index, np.uint8) for index in range(250)), qp="0")
    clip = open_dataset(tmp_path).clips[1]
    frames = list(clip.iter_frames())
    assert (clip.sensors, len(clip.read_samples()), len(frames), frames[0].t_ns) == ({"camera", "imu"}, 150, 75, 0)
    assert frames[0].rgb.mean() == pytest.approx(150, abs=2)


@pytest.mark.parametrize(("codec", "suffix"), [("libx264", ".mp4"), ("libx264", ".mkv"), ("mpeg4", ".avi")])
def test_skipping_to_a_late_frame_gives_the_frames_of_a_full_decode(tmp_path, codec, suffix):
    images = (np.roll(np.tri(32, dtype=np.uint8)[..., None].repeat(3, 2) * 200, index, 1) for index in range(200))
    path = write_video(tmp_path / f"day{suffix}", images, codec, rate=5, g="20", bf="2")
    expected, actual = list(read_frames(path))[160:], list(read_frames(path, 32 * SECOND_NS))
    assert [frame.t_ns for frame in actual] == [frame.t_ns for frame in expected] != []
    assert np.array_equal([frame.rgb for frame in actual], [frame.rgb for frame in expected])
