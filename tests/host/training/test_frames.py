import cv2
import numpy as np
import pytest

from browline.datasets.clip import Clip
from browline.errors import InputError
from browline_host.training import frames
from browline_host.training.frames import read_frame_times, read_frames
from browline_host.training.store import ArrayStore
from tests.support.release_clips import generate_frames
from tests.support.videos import write_video

FRAMES = generate_frames(1, 60, np.random.default_rng(0), (48, 64))
FRAME_INDICES = [59, 0, 13, 13, 14, 31, 58, 9, 10]


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("b-frames.mp4", "libx264", {"g": "10", "bf": "3", "x264-params": "b-adapt=0:scenecut=0"}),
        ("open-groups.mp4", "libx264", {"g": "12", "bf": "3", "x264-params": "b-adapt=0:open-gop=1"}),
        ("one-group.mkv", "libx264", {"g": "250"}),
        ("old.avi", "mpeg4", {"g": "12", "bf": "2"}),
        ("stream.mpg", "mpeg2video", {"g": "12", "bf": "2"}),
    ],
)
def test_sampled_frames_match_sequential_decoding(tmp_path, name, codec, options):
    clip = Clip("a", "a", write_video(tmp_path / name, FRAMES, codec, **options))
    all_frames = [frame.rgb for frame in clip.iter_frames()]
    assert len(read_frame_times(clip)) == len(all_frames) == 60
    np.testing.assert_array_equal(read_frames(clip, FRAME_INDICES), [all_frames[index] for index in FRAME_INDICES])


def test_frames_far_from_the_sampled_ones_are_not_decoded(tmp_path, monkeypatch):
    """The middle of the file is overwritten after indexing, so only a reader that seeks past it succeeds."""
    path = write_video(tmp_path / "a.mp4", FRAMES, g="10", crf="5")
    clip = Clip("a", "a", path)
    index, expected = frames._load_index(clip), read_frames(clip, [2, 57])
    content = bytearray(path.read_bytes())
    content[len(content) * 2 // 5 : len(content) * 3 // 5] = bytes(len(content) * 3 // 5 - len(content) * 2 // 5)
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        read_frame_times(clip)
    monkeypatch.setattr(frames, "_load_index", lambda clip: index)
    np.testing.assert_array_equal(read_frames(clip, [2, 57]), expected)


def test_image_directory_is_read_in_numeric_order_and_damaged_image_fails_early(tmp_path):
    for index, frame in enumerate(FRAMES[:12]):
        cv2.imwrite(str(tmp_path / f"{index}.png"), frame[..., ::-1])
    clip = Clip("a", "a", tmp_path)
    np.testing.assert_array_equal(read_frames(clip, [10, 2]), [FRAMES[10], FRAMES[2]])
    (tmp_path / "5.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"5\.png"):
        read_frame_times(clip)


def test_array_store_round_trips_arrays():
    store, arrays = ArrayStore(), {"a": np.arange(12, dtype=np.float16).reshape(3, 4).T, "b": np.array([True, False])}
    store["first"], store["second"] = {"a": np.ones(3)}, arrays
    np.testing.assert_equal(store["second"], arrays)
    assert "first" in store
    assert "third" not in store
