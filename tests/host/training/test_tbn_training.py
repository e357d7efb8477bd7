import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from browline.datasets.clip import Clip
from browline.datasets.dataset import open_dataset
from browline.errors import InputError
from browline.logs import LogHints
from browline_export.training_run import load_run
from browline_host.training.architectures import evaluate_run, train_run
from browline_host.training.run_directory import lock_run_directory
from browline_host.training.settings import TrainSettings
from browline_host.training.tbn.recipe import TbnRecipe
from browline_host.training.tbn.sampling import Sampler
from browline_models.tbn.network import TbnConfig
from tests.support.cli import collect_decisions, run_cli, run_cli_json
from tests.support.release_clips import LABELS, TINY_BACKBONE, make_tiny_settings, write_release
from tests.support.videos import write_video


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return write_release(tmp_path_factory.mktemp("release"))


def test_defaults_match_the_paper(release, tmp_path):
    dataset = open_dataset(release)
    recipe = TbnRecipe(dataset, TrainSettings(arch="tbn", backbone=TINY_BACKBONE), tmp_path, LABELS)
    assert (recipe.schedule.epochs, recipe.schedule.decay_at, recipe.schedule.batch_size) == (50, (10, 20), 8)
    sgd, rmsprop = recipe._create_optimisers()
    assert (type(sgd), sgd.defaults["lr"], sgd.defaults["momentum"]) == (torch.optim.SGD, 0.001, 0.9)
    assert (type(rmsprop), rmsprop.defaults["lr"]) == (torch.optim.RMSprop, 0.001)
    assert set(rmsprop.param_groups[0]["params"]) == set(recipe.network.imu_branches.parameters())
    assert set(sgd.param_groups[0]["params"]) == set(recipe.network.parameters()) - set(
        rmsprop.param_groups[0]["params"]
    )
    assert TbnRecipe(dataset, make_tiny_settings("acc"), tmp_path, LABELS).schedule.batch_size == 32


@pytest.mark.parametrize("seed", [None, 1, 2])
@pytest.mark.parametrize("window_s", [4, 2])
def test_each_frame_is_bound_to_simultaneous_imu_samples(tmp_path, seed, window_s):
    """Both sensors encode the time in their values. The log starts 1 s before the video, which has twice its rate."""
    video = write_video(
        tmp_path / "a.mp4", [np.full((32, 32, 3), 20 + k, np.uint8) for k in range(200)], rate=50, crf="0"
    )
    rows = "\n".join(f"{k / 25},{k / 25},0,9.8,0,0,0" for k in range(-25, 125))
    (tmp_path / "a.csv").write_text("time (s),ax (m/s2),ay (m/s2),az (m/s2),gx (rad/s),gy (rad/s),gz (rad/s)\n" + rows)
    clip, sampler = Clip("a", "a", video, tmp_path / "a.csv"), Sampler(TbnConfig(("rgb", "acc"), window_s, size=32))
    example = sampler.sample(clip, sampler.prepare(clip), seed and np.random.default_rng(seed))
    imu_times_s = example["imu"][(example["positions"] * example["imu_mask"].sum()).astype(int), 0]
    np.testing.assert_allclose((example["frames"].mean((1, 2, 3)) - 20) / 50, imu_times_s, atol=0.06)
    assert (example["positions"] * 8).astype(int).tolist() == list(range(8))
    assert np.ptp(imu_times_s) > 0.7 * window_s


def test_cached_frozen_features_give_the_same_logits(release, tmp_path):
    dataset, logits = open_dataset(release), []
    for trained_blocks in (None, 1):
        recipe = TbnRecipe(dataset, make_tiny_settings("rgb", "gyro", trained_blocks=trained_blocks), tmp_path, LABELS)
        logits.append(recipe.infer(recipe.network, recipe.prepare_clips(dataset.splits["test"])))
    torch.testing.assert_close(*logits, atol=1e-3, rtol=0)


def test_exported_model_runs_on_either_sensor_and_learns_a_new_class(release, tmp_path):
    run, model = tmp_path / "run", tmp_path / "tbn.brow"
    train_run(
        release,
        run,
        make_tiny_settings("rgb", "acc", "gyro", epochs=8, trained_blocks=1, learning_rate=0.01, mixed_precision=True),
    )
    assert evaluate_run(run, release, "test", None, LogHints()).accuracy >= 7 / 8
    assert run_cli_json("export", run, "-o", model)["int8_accuracy"] >= 7 / 8
    assert run_cli_json("eval", model, release)["accuracy"] >= 7 / 8

    # At the default contrast, the frames are as uniform as those of a covered lens.
    new_release = write_release(tmp_path / "new", [*LABELS, "waving"], train=1, test=1, rows=300, contrast=25)
    new_clips = open_dataset(new_release).clips
    demonstration, test_clip = (clip for clip in new_clips if clip.label == "waving")
    units = ["--rate", 25, "--accel-unit", 8192, "--gyro-unit", 16.4, "--columns", "ax,ay,az,gx,gy,gz"]
    run_cli("teach", "waving", "--model", model, "--camera", demonstration.video, "--imu", demonstration.imu, *units)
    for sources, sensors in [(["--camera", test_clip.video], ["camera"]), (["--imu", test_clip.imu, *units], ["imu"])]:
        assert {tuple(line["sensors"]) for line in collect_decisions("--model", model, "--fast", *sources)} == {
            tuple(sensors)
        }
    decisions = collect_decisions(
        "--model", model, "--fast", "--camera", test_clip.video, "--imu", test_clip.imu, *units
    )
    assert np.mean([line["activity"] == "waving" for line in decisions]) > 0.7


def test_two_torchrun_processes_match_one_process_with_double_batch_size(release, tmp_path):
    """Dropout is disabled, since each process samples its own mask.

    The second batch has 5 clips, in shards of 3 and 2.
    """
    script = tmp_path / "without_dropout.py"
    script.write_text(
        "from browline.cli.main import main\nfrom browline_models.tbn import network\nnetwork.DROPOUT = 0\nmain()\n"
    )
    shutil.copytree(release, data_directory := tmp_path / "data")
    (data_directory / "train.txt").write_text("\n".join((data_directory / "train.txt").read_text().splitlines()[1:]))
    flags = ["train", data_directory, "--arch", "tbn", "--backbone", TINY_BACKBONE, "--size", 32, "--frozen-batch-norm"]
    flags += ["--epochs", 1, "--learning-rate", 0.1, "--imu-learning-rate", 1e-5, "--json"]
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
    ]
    torchrun += ["--local-addr=127.0.0.1"]
    weights = {}
    for name, launcher, batch in [("one", [], 10), ("two", torchrun, 5), ("small", [], 5)]:
        command = [sys.executable, *launcher, script, *flags, "--batch-size", batch, "-o", tmp_path / name]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
        process = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, env=environment)
        assert process.returncode == 0, process.stderr
        assert json.loads(process.stdout)["classes"] == list(LABELS)
        weights[name] = torch.cat([values.flatten().float() for values in load_run(tmp_path / name)[1].values()])
    distances = {name: float((weights[name] - weights["one"]).norm()) for name in ("two", "small")}
    assert distances["two"] < 1e-3 * distances["small"]


def test_damaged_clip_is_skipped_and_logged(release, tmp_path, caplog):
    shutil.copytree(release, tmp_path / "data")
    damaged = open_dataset(tmp_path / "data").splits["train"][0].video
    damaged.write_bytes(damaged.read_bytes()[:300])
    train_run(tmp_path / "data", tmp_path / "run", make_tiny_settings("rgb"))
    assert damaged.name in caplog.text


def test_run_directory_is_reused_only_with_same_settings_and_clips(release, tmp_path):
    shutil.copytree(release, data_directory := tmp_path / "data")
    run, settings = tmp_path / "run", make_tiny_settings("acc")
    with pytest.raises(InputError, match="no backbone called"):
        train_run(data_directory, run, make_tiny_settings("rgb", backbone="resnet-typo"))
    first = train_run(data_directory, run, settings).weights  # the rejected attempt does not block this run
    assert all(map(torch.equal, first.values(), train_run(release, run, settings).weights.values()))
    with pytest.raises(InputError, match="epochs was 1, not 2"):
        train_run(data_directory, run, replace(settings, epochs=2))
    (data_directory / "train.txt").write_text("\n".join((data_directory / "train.txt").read_text().splitlines()[1:]))
    with pytest.raises(InputError, match="clips was"):
        train_run(data_directory, run, settings)
    assert all(map(torch.equal, first.values(), load_run(run)[1].values()))


def test_locked_or_non_empty_directory_is_rejected(release, tmp_path):
    with (
        lock_run_directory(tmp_path / "busy", {"clips": "1 clips, 0123456789ab", "processes": 1}),
        pytest.raises(InputError, match="another run"),
    ):
        train_run(release, tmp_path / "busy", make_tiny_settings("acc"))
    with pytest.raises(InputError, match="not empty"):
        train_run(release, release, make_tiny_settings("acc"))


def test_unsupported_option_is_rejected(release, tmp_path):
    with pytest.raises(InputError, match="fusion does not support --epochs"):
        train_run(release, tmp_path / "run", TrainSettings(epochs=3))
