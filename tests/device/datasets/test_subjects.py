"""Tests subjects.csv, and the leakage that `inspect` reports for splits by subject."""

import pytest

from browline.datasets.dataset import open_dataset
from browline.datasets.summary import summarise_dataset
from tests.support.recordings import write_simulated_recording


def write_consecutive_recordings(root, subjects):
    for index, subject in enumerate(subjects):
        write_simulated_recording(root / f"clip, {index}.mcap", seconds=1, seed=index, label="walking", subject=subject)


@pytest.mark.parametrize(
    "text",
    [
        'clip,subject\n"clip, 0","Lee, A"\n"clip, 1","Lee, B"\n',
        "Wearers\nSubject;Clip\nLee, A;clip, 0\nLee, B;clip, 1\n",
        "clip, 0\tLee, A\nclip, 1\tLee, B\n",
    ],
)
def test_subjects_csv_cells_may_contain_commas(tmp_path, text):
    write_consecutive_recordings(tmp_path, [None, None])
    (tmp_path / "subjects.csv").write_text(text)
    assert sorted(clip.subject for clip in open_dataset(tmp_path).clips) == ["lee, a", "lee, b"]


def test_split_by_subject_has_no_leakage(tmp_path, caplog):
    write_consecutive_recordings(tmp_path, ["s1", "s2", "s3"])
    assert list(summarise_dataset(open_dataset(tmp_path))["leak"].values()) == [0, 0]
    assert "leaks" not in caplog.text


@pytest.mark.parametrize(("last_subject", "advice"), [("s2", "give --split-by subject"), ("s1", "add recordings")])
def test_suggested_split_has_test_clips(tmp_path, caplog, last_subject, advice):
    write_consecutive_recordings(tmp_path, ["s1", "s1", last_subject])
    (tmp_path / "test.txt").write_text("clip, 0.mcap\n")
    summarise_dataset(open_dataset(tmp_path))
    assert f"For a split without leakage, {advice}" in caplog.text
