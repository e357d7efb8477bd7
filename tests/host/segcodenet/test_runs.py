import shutil
import zipfile
from pathlib import Path
from unittest import mock

import msgspec
import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner

from browline.cli.main import main
from browline.datasets.dataset import open_dataset
from browline.evaluation.metrics import compute_mcnemar_p
from browline.inference.networks import load_onnx_graph
from browline_export.training_run import load_run
from browline_host.masks import distillation
from browline_host.training.checkpoints import load_checkpoint
from browline_host.training.frames import read_frame_times
from browline_host.training.segcodenet.run import load_streams
from browline_models.segcodenet.assembly import SegCodeNetConfig, restore_segcodenet
from tests.support.mask_clips import TINY_BACKBONE, draw_labelled_scene, draw_scene, invoke_json, write_clips
from tests.support.videos import write_video

TINY_FLAGS = "--backbone", TINY_BACKBONE, "--size", 32, "--hidden", 16, "--batch-size", 8


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    root = write_clips(tmp_path_factory.mktemp("clips"), draw_labelled_scene)
    shutil.rmtree(root / "typing/0_0_typing")
    shutil.copytree(root / "typing/0_1_typing", root / "typing/0_0_typing", ignore=shutil.ignore_patterns("[23].png"))
    invoke_json("masks", root)
    return root


@pytest.fixture(scope="module")
def run(clips, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    schedule = "--epochs", 15, "--fine-tune-epochs", 0, "--mask-epochs", 20, "--learning-rate", 0.03
    invoke_json("train", clips, "-o", directory, "--arch", "segcodenet", *TINY_FLAGS, *schedule)
    return directory


@pytest.fixture(scope="module")
def model(run, tmp_path_factory):
    return Path(invoke_json("export", run, "-o", tmp_path_factory.mktemp("model") / "model.brow")["model"])


def test_student_masks_overlap_teacher_masks(clips, run):
    scores = invoke_json("masks", clips, "--compare", run)
    assert scores["frames"] == 18
    assert scores["mean_iou"] > 0.5


def test_run_and_model_need_no_stored_masks(clips, run, model, tmp_path, monkeypatch):
    monkeypatch.setenv("BROWLINE_CACHE", str(tmp_path))
    assert invoke_json("eval", run, clips)["accuracy"] > 0.8
    assert invoke_json("eval", model, clips)["accuracy"] > 0.8


def test_exported_masks_match_training_masks(clips, run, model):
    with zipfile.ZipFile(model) as archive:
        graph = onnx.load_from_string(archive.read(next(name for name in archive.namelist() if "streams" in name)))
    (mask_output,) = (node.output[0] for node in graph.graph.node if "painting.colours" in node.input)
    graph.graph.output.append(onnx.ValueInfoProto(name=mask_output))
    streams, clip = load_streams(run, load_run(run)[0]), open_dataset(clips).get_split("test")[0]
    device_masks = load_onnx_graph(graph.SerializeToString())({"steps": streams.load_images(clip, range(3), "rgb")})[1]
    assert device_masks.any()
    assert np.mean(device_masks == streams.load_images(clip, range(3), "mask")) > 0.995


def test_the_model_can_be_flashed_and_taught(model, tmp_path):
    demonstration = write_clips(tmp_path, lambda rng, _: draw_scene(rng) + 90, people=1, clips=1, frames=300)
    invoke_json("flash", model)
    invoke_json("teach", "looking around", "--camera", demonstration / "typing/0_0_typing")
    assert "looking around" in invoke_json("classes")["classes"]


def test_backbones_are_frozen_and_then_fine_tuned(clips, tmp_path):
    invoke_json(
        "train", clips, "-o", tmp_path, "--arch", "segcodenet", "--masks", "teacher", *TINY_FLAGS, "--epochs", 1
    )
    stages = {path.stem: load_checkpoint(path).weights for path in (tmp_path / "checkpoints").iterdir()}
    assert stages.keys() == {"rgb-frozen", "rgb-fine-tuned", "mask-frozen", "mask-fine-tuned", "together"}
    stem = "extractors.mask.network.conv1.0.weight"
    assert stem not in stages["mask-frozen"]
    assert not torch.equal(stages["mask-fine-tuned"][stem], stages["together"][stem])
    frozen, fine_tuned = (load_checkpoint(tmp_path / f"checkpoints/rgb-{name}.pt") for name in ("frozen", "fine-tuned"))
    assert fine_tuned.scores[:-1] == [max(frozen.scores)]
    assert "--masks small" in invoke_json("export", tmp_path, "-o", tmp_path / "model.brow", exit_code=2)

    without_masks = write_clips(tmp_path / "other", draw_labelled_scene, people=1, seed=9)
    assert "has no mask" in invoke_json("eval", tmp_path, without_masks, exit_code=2)


def test_unlabelled_videos_add_frames_to_the_distillation(clips, tmp_path):
    rng, video_directory = np.random.default_rng(0), tmp_path / "videos"
    video_directory.mkdir()
    flags = "--unlabelled", video_directory
    schedule = "--epochs", 1, "--fine-tune-epochs", 0, "--mask-epochs", 1
    train_arguments = "train", clips, "-o", tmp_path / "run", "--arch", "segcodenet", *TINY_FLAGS, *schedule, *flags
    assert "no video files" in invoke_json(*train_arguments, exit_code=2)
    write_video(video_directory / "day/a.mp4", [draw_scene(rng) for _ in range(7)])
    assert "the clip has no masks" in invoke_json(*train_arguments, exit_code=2)
    assert "no effect with --masks none" in invoke_json(*train_arguments, "--masks", "none", exit_code=2)
    assert invoke_json("masks", clips, *flags)["newly_painted"] == 7

    with mock.patch.object(distillation, "train_student", wraps=distillation.train_student) as train_student_spy:
        invoke_json(*train_arguments)
    held_out = load_run(tmp_path / "run")[0].held_out
    training_clips = [clip for clip in open_dataset(clips).training_clips if clip.name not in held_out]
    labelled_frame_count = sum(len(read_frame_times(clip)) for clip in training_clips)
    assert len(train_student_spy.call_args.args[2]) == labelled_frame_count + 7
    write_video(video_directory / "b.mp4", [draw_scene(rng)])
    assert "other settings" in invoke_json(*train_arguments, exit_code=2)


def test_run_with_subtract_clip_mean_is_exported_with_parity(clips, tmp_path):
    flags = "--masks", "none", "--subtract-clip-mean", "--epochs", 2, "--fine-tune-epochs", 0
    train_arguments = "train", clips, "-o", tmp_path / "run", "--arch", "segcodenet", *TINY_FLAGS, *flags
    assert "2 or more frames" in invoke_json(*train_arguments, "--frames", 1, exit_code=2)
    invoke_json(*train_arguments)
    assert invoke_json("export", tmp_path / "run", "-o", tmp_path / "model.brow")["int8_accuracy"] > 0.8

    with zipfile.ZipFile(tmp_path / "model.brow") as archive:
        run_graph = load_onnx_graph(archive.read(next(name for name in archive.namelist() if "clip" in name)))
    run, weights = load_run(tmp_path / "run")
    config = msgspec.convert(run.config, SegCodeNetConfig)
    network = restore_segcodenet(config, weights)
    torch.manual_seed(0)
    features, valid = torch.rand(1, config.step_count, network.widths["rgb"]), torch.ones(1, config.step_count)
    valid[:, 0] = 0
    expected = network.classifier({"rgb": features}, valid).embedding.detach()
    for offset in (0, 5):
        embedding = run_graph({"streams": features.numpy() + offset, "streams_mask": valid.numpy()})[0]
        np.testing.assert_allclose(embedding, expected, atol=1e-4)


def test_i3d_is_scored_and_not_exported(clips, tmp_path):
    train_arguments = (
        "train",
        clips,
        "-o",
        tmp_path / "run",
        "--arch",
        "i3d",
        "--size",
        32,
        "--frames",
        2,
        "--epochs",
        1,
    )
    torch.save({"other": torch.zeros(1)}, tmp_path / "other.pt")
    assert "does not contain I3D weights" in invoke_json(
        *train_arguments, "--weights", tmp_path / "other.pt", exit_code=2
    )
    trained = CliRunner().invoke(main, [*map(str, train_arguments), "--weights", "none", "--batch-size", "24"])
    assert "Next: browline eval" in trained.stdout
    assert invoke_json("eval", tmp_path / "run", clips)["clips"] == 6
    assert "cannot be exported" in invoke_json("export", tmp_path / "run", "-o", tmp_path / "m.brow", exit_code=2)


def test_tables_reuse_runs(clips, tmp_path):
    flags = clips, "-o", tmp_path, *TINY_FLAGS, "--epochs", 1, "--fine-tune-epochs", 0, "--frames", 2
    tables, pages = {}, {}
    for number in (2, 3, 4, 5):
        tables[number] = invoke_json(
            "reproduce", f"segcodenet-table{number}", *flags, *["--weights", "none"] * (number == 5)
        )
        pages[number] = (tmp_path / "report.html").read_text()
    compared = {number: [run["network"] for run in table["runs"][1:]] for number, table in tables.items()}
    assert compared == {2: ["one stream"], 3: ["no gates"], 4: ["no frame attention"], 5: ["one stream", "I3D"]}
    assert len({table["runs"][0]["cpu_s"] for table in tables.values()}) == 1
    assert tables[3]["gates"]["washing"].keys() == {"rgb", "mask"}
    assert len(tables[4]["attention"]["weights"]) == 2
    assert all(f"Figure {figure}" in pages[number] for number, figure in {2: 5, 3: 7, 4: 8}.items())
    assert "other settings" in invoke_json("reproduce", "segcodenet-table2", *flags, "--seed", 1, exit_code=2)


def test_mcnemar_counts_only_the_clips_on_which_two_differ():
    first, second = [True] * 9 + [False] + [True] * 50, [False] * 9 + [True] + [True] * 50
    assert compute_mcnemar_p(first, second) == compute_mcnemar_p(second, first) == 2 * (1 + 10) / 1024
    assert compute_mcnemar_p(first, first) == 1
