import shutil
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from browline.datasets.dataset import open_dataset
from browline_host.masks.distillation import MaskExample, compute_iou
from browline_host.masks.objects import PAPER_TABLE, colour_mask
from browline_host.masks.store import MaskConfig, MaskStore
from browline_host.training.i3d import compute_flow
from browline_host.training.subsampling import Subsampling, compute_sampling_weights
from tests.support.mask_clips import draw_labelled_scene, draw_scene, invoke_json, write_clips


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BROWLINE_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def clips(tmp_path):
    return write_clips(tmp_path / "clips", draw_labelled_scene, people=2, clips=1, frames=6)


@pytest.fixture
def fpv_o(tmp_path):
    """Return a data set in FPV-O's layout. In each 1 s clip, a texture moves right by 25 pixels."""
    texture = cv2.resize(np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8), (96, 64))
    for name, fps in {"Chat/10_22_chat.MP4": 25, "Chat/11_3_chat.MP4": 120, "Walk/10_4_walk.MP4": 30}.items():
        (tmp_path / "fpv-o" / name).parent.mkdir(parents=True, exist_ok=True)
        with av.open(tmp_path / "fpv-o" / name, "w", format="mp4") as container:
            stream = container.add_stream("mpeg4", fps, width=64, height=64, bit_rate=2_000_000)
            for index in range(fps):
                shifted = cv2.warpAffine(texture, np.float32([[1, 0, 25 * index / fps - 28], [0, 1, 0]]), (64, 64))
                container.mux(stream.encode(av.VideoFrame.from_ndarray(shifted)))
            container.mux(stream.encode())
    image_directory = tmp_path / "fpv-o/Walk/12_1_walk.MP4"
    image_directory.mkdir()
    for index in range(11):
        cv2.imwrite(str(image_directory / f"{index}.jpg"), texture)
    (tmp_path / "fpv-o/train.txt").write_text("Chat/10_22_chat.MP4 1\nWalk/10_4_walk.MP4 2\n")
    (tmp_path / "fpv-o/test.txt").write_text("Chat/11_3_chat.MP4 1\nWalk/12_1_walk.MP4 2\n")
    return open_dataset(tmp_path / "fpv-o")


def test_fpv_o_layout_is_read_without_conversion(fpv_o):
    assert fpv_o.labels == ("Chat", "Walk")
    assert [(clip.label, clip.subject) for clip in fpv_o.splits["train"]] == [("Chat", "10"), ("Walk", "10")]
    assert [(clip.label, clip.subject) for clip in fpv_o.splits["test"]] == [("Chat", "11"), ("Walk", "12")]
    assert invoke_json("masks", fpv_o.root)["frames"] == 25 + 30 + 40 + 11


def test_frames_are_evenly_spaced_from_different_starts(fpv_o):
    fast, short = fpv_o.splits["test"]
    index_sets = Subsampling(start_count=5).sample_indices(fast)
    assert sorted(index_sets) == [list(range(start, 120, 3)) for start in range(3)]
    assert Subsampling().sample_indices(fast) == index_sets[:1]
    assert Subsampling(start_count=5).sample_indices(short) == [list(range(11))]
    assert len({Subsampling(2).sample_indices(clip)[0][0] for clip in fpv_o.clips}) > 1


def test_flow_is_the_same_at_any_frame_rate(fpv_o):
    for clip in fpv_o.splits["train"][0], fpv_o.splits["test"][0]:
        pixels = np.median(compute_flow(clip, [3, 10], 64), (0, 1, 2)) * 5
        assert pixels == pytest.approx([1, 0], abs=0.12)


def test_sampling_weights_balance_classes(fpv_o):
    assert compute_sampling_weights(fpv_o.clips[:3]) == [0.5, 1, 0.5]


def test_masks_are_generated_once_for_sampled_frames_only(clips, tmp_path):
    first = invoke_json("masks", clips, "--frames", 2, "--sheet", tmp_path / "sheet.jpg")
    mask_paths = sorted(Path(first["folder"]).rglob("*.png"))
    assert first["newly_painted"] == len(mask_paths) == 12
    assert first["frames_with"]["sink"] == 4
    assert cv2.imread(str(tmp_path / "sheet.jpg")).shape[1] > 6 * 192
    invoke_json("masks", clips, "--frames", 2, "--sheet", tmp_path / "sheet.jpg")  # replaces its own sheet

    mask_paths[0].unlink()
    mask_paths[1].write_bytes(mask_paths[1].read_bytes()[:40])
    mask_paths[2].write_bytes(b"")
    copied_root = shutil.copytree(clips, tmp_path / "moved")
    assert invoke_json("masks", copied_root, "--frames", 2)["newly_painted"] == 3


def test_edited_clip_gets_new_masks_and_empty_masks_are_counted(clips):
    invoke_json("masks", clips)
    cv2.imwrite(str(clips / "washing/0_0_washing/1.png"), draw_scene(np.random.default_rng(0)))
    second = invoke_json("masks", clips)
    assert (second["newly_painted"], second["black"]) == (6, 1)


def test_custom_table_is_used(clips, tmp_path):
    (tmp_path / "own.csv").write_text("cup, sink, 9, 8, 7")
    assert invoke_json("masks", clips, "--objects", tmp_path / "own.csv")["frames_with"] == {"cup, sink": 24}
    assert not MaskStore(MaskConfig.with_defaults(None, None)).list_masked_frames(open_dataset(clips).clips[0])
    (tmp_path / "own.csv").write_text("cupp, 9, 8, 7")
    assert "names are: cup" in invoke_json("masks", clips, "--objects", tmp_path / "own.csv", exit_code=2)


@pytest.mark.parametrize("masks", ["small", "teacher"])
def test_training_rejects_missing_masks_and_masks_of_another_table(clips, tmp_path, masks):
    train_arguments = "train", clips, "-o", tmp_path / "run", "--arch", "segcodenet", "--masks", masks
    assert "browline masks" in invoke_json(*train_arguments, exit_code=2)
    (tmp_path / "own.csv").write_text("cup, 9, 8, 7")
    invoke_json("masks", clips, "--objects", tmp_path / "own.csv")
    assert "another table" in invoke_json(*train_arguments, exit_code=2)


def test_iou_matches_hand_calculation():
    teacher_mask, student_mask = np.uint8([[1, 1, 1, 0, 3, 0]]), np.uint8([[0, 1, 1, 1, 1, 2]])
    scores = compute_iou(
        lambda _: colour_mask(student_mask, PAPER_TABLE)[None], [MaskExample(teacher_mask, teacher_mask)], PAPER_TABLE
    )
    assert scores == ({"person": 2 / 5, "bottle, cup, wine glass": 0}, 1 / 5, 3 / 6)
