import shutil

import cv2
import numpy as np
import pytest

from browline.datasets.dataset import map_valid_clips, open_dataset
from browline.datasets.splits import assign_folds
from browline.emulators.wearer import SimulatedWearer
from browline.errors import InputError
from browline.recordings.video import read_frames
from tests.support.synthetic_data import write_counts, write_log, write_video, write_wearer_dataset

SAMPLES = SimulatedWearer().simulate_activity("walking", 2)[0]


@pytest.fixture
def release(tmp_path):
    return write_wearer_dataset(tmp_path / "set", seconds=1, video=False)


def write_split_file(root, name, day, ending="\n", extra=()):
    files = sorted(root.glob(f"sensor/*/*_2021_05_{day}_*.csv"))
    lines = [f"yourdataset_path/data/{file.parent.name}/{file.stem} 0 25 0" for file in files]
    (root / f"{name}.txt").write_bytes(ending.join([*lines, *extra]).encode())


def read_all_clips(clips):
    return [clip for clip, _ in map_valid_clips(clips, lambda clip: list(clip.iter_readings()), "Reading")]


@pytest.mark.parametrize(("directory", "ending"), [("sensor", "\n"), ("mpu", "\r\n"), ("Sensor", "\n\n")])
def test_release_layout_and_split_files_are_read(release, directory, ending):
    write_split_file(release, "train", "0[12]", ending)
    write_split_file(release, "test", "04", ending)
    (release / "sensor").rename(release / directory)
    dataset = open_dataset(release)
    assert dataset.labels == ("walking", "running", "read_book")
    assert {name: {clip.subject for clip in clips} for name, clips in dataset.splits.items()} == {
        "train": {"p0", "p1"},
        "val": set(),
        "test": {"p3"},
    }
    assert dataset.get_modalities() == ("acc", "gyro")


@pytest.mark.parametrize("counts_per_g", [8192, 16384])
def test_accelerometer_scale_is_inferred_from_gravity(tmp_path, counts_per_g):
    write_counts(tmp_path / "sensor" / "1_a" / "one.csv", SAMPLES, counts_per_g)
    assert open_dataset(tmp_path).clips[0].read_samples().values == pytest.approx(SAMPLES.values[::2], abs=1e-3)


@pytest.mark.parametrize(("by", "has_subjects"), [(None, True), (None, False), ("day", True), ("subject", True)])
def test_splits_and_folds_are_grouped_by_subject_or_day(release, by, has_subjects):
    if not has_subjects:
        (release / "subjects.csv").unlink()
    dataset = open_dataset(release, by)
    train, test = ({clip.recorded_at.day for clip in dataset.get_split(name)} for name in ("train", "test"))
    assert (len(train), len(test), train & test) == (3, 1, set())
    assert (
        len(
            {
                (clip.recorded_at.day, fold)
                for clip, fold in zip(dataset.clips, assign_folds(dataset.clips, by), strict=True)
            }
        )
        == 4
    )


def test_parts_of_one_recording_stay_in_one_split(tmp_path):
    for label in ("Tea", "2 coffee"):
        for person in "abcd":
            for part in range(3):
                write_log(tmp_path / label / f"{person}_{part:02d}.csv", SAMPLES)
    dataset = open_dataset(tmp_path)
    assert set(dataset.labels) == {"Tea", "coffee"}
    assert len(dataset.get_split("test")) == 6 and len({clip.name[0] for clip in dataset.get_split("test")}) == 1
    with pytest.raises(InputError, match=r"subjects\.csv"):
        open_dataset(tmp_path, "subject")


def test_images_are_read_in_natural_order(tmp_path):
    (tmp_path / "a" / "clip").mkdir(parents=True)
    for number in (10, 2, 1):
        cv2.imwrite(str(tmp_path / "a" / "clip" / f"{number}.JPG"), np.full((8, 8, 3), (0, 0, 20 * number), np.uint8))
    assert [round(frame.rgb[0, 0, 0] / 20) for frame in open_dataset(tmp_path).clips[0].iter_readings()] == [1, 2, 10]


def test_empty_class_directory_raises(release):
    (release / "sensor" / "4_dancing").mkdir()
    with pytest.raises(InputError, match="4_dancing: this class is empty"):
        open_dataset(release)


def test_split_line_without_a_clip_is_logged_and_skipped(release, caplog):
    write_split_file(release, "train", "01", extra=["yourdataset_path/data/1_walking/ghost 0 25 0"])
    assert len(open_dataset(release).training_clips) == 6
    assert "train.txt, line 7: there is no clip 1_walking/ghost" in caplog.text


def test_clip_in_two_splits_raises(release):
    write_split_file(release, "train", "0[12]")
    write_split_file(release, "test", "02")
    with pytest.raises(InputError, match="listed in two split files"):
        open_dataset(release)


@pytest.mark.parametrize(
    "corrupt_text", [lambda text: text[:100], lambda text: "", lambda text: text + "1,2,nan,4,5,6\n"]
)
def test_one_invalid_clip_is_logged_and_skipped(release, caplog, corrupt_text):
    write_split_file(release, "train", "0[123]")
    invalid_path = sorted(release.glob("sensor/*/*.csv"))[0]
    invalid_path.write_text(corrupt_text(invalid_path.read_text()))
    assert len(read_all_clips(open_dataset(release).training_clips)) == 17
    assert invalid_path.name in caplog.text


def test_too_many_invalid_clips_raise(release):
    for invalid_path in release.glob("sensor/[12]_*/*.csv"):
        invalid_path.write_text("")
    with pytest.raises(InputError, match="clips cannot be used"):
        read_all_clips(open_dataset(release).clips)


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {}), ("b.mp4", {"movflags": "faststart"}), ("c.avi", {}), ("d.mkv", {})]
)
def test_truncated_video_raises(tmp_path, name, options):
    complete_path = write_video(tmp_path / name, SimulatedWearer().simulate_activity("walking", 3)[1], **options)
    assert [frame.t_ns for frame in read_frames(complete_path)] == list(range(0, 3_000_000_000, 40_000_000))
    truncated_path = shutil.copy(complete_path, tmp_path / f"cut-{name}")
    truncated_path.write_bytes(complete_path.read_bytes()[: complete_path.stat().st_size // 2])
    with pytest.raises(InputError, match=f"cut-{name}.*truncated"):
        list(read_frames(truncated_path))


def test_unknown_video_codec_raises(tmp_path):
    video = write_video(tmp_path / "a.avi", SimulatedWearer().simulate_activity("walking", 1)[1])
    video.write_bytes(video.read_bytes().replace(b"FMP4", b"QZQZ"))
    with pytest.raises(InputError, match=r"a\.avi.*no decoder"):
        list(read_frames(video))


def test_clip_missing_from_subjects_csv_raises(release):
    *rows, last = (release / "subjects.csv").read_text().splitlines()
    (release / "subjects.csv").write_text("\n".join(rows))
    with pytest.raises(InputError, match=f"does not say who recorded {last.split(',')[0]} .it lacks 1 of"):
        open_dataset(release)
