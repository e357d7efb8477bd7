"""Training runs of format version 1 still open.

The fusion sample is complete. The other samples keep each tensor's name, shape and type, with every value set to 1.
"""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from browline_export.training_run import load_run
from browline_host.training.checkpoints import load_checkpoint
from browline_host.training.i3d import I3dConfig
from browline_models.architectures import build_deployable
from browline_models.fusion.assembly import FusionConfig
from browline_models.segcodenet.assembly import SegCodeNetConfig
from browline_models.tbn.network import TbnConfig
from tests.support.mask_clips import draw_labelled_scene, invoke_json, write_clips
from tests.support.synthetic_data import write_wearer_dataset

RUNS = Path(__file__).parents[1] / "samples/runs-v1"
CONFIG_TYPES = {"fusion": FusionConfig, "tbn": TbnConfig, "segcodenet": SegCodeNetConfig, "i3d": I3dConfig}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_wearer_dataset(tmp_path_factory.mktemp("clips"), people=3)


@pytest.mark.parametrize("architecture", CONFIG_TYPES)
def test_run_json_keeps_every_key_and_value(architecture):
    expected = json.loads((RUNS / architecture / "run.json").read_text())
    run, _ = load_run(RUNS / architecture)
    config = json.loads(msgspec.json.encode(msgspec.convert(run.config, CONFIG_TYPES[architecture])))
    assert expected.items() <= json.loads(msgspec.json.encode(run)).items()
    assert expected["config"].items() <= config.items()


@pytest.mark.parametrize("architecture", ["tbn", "segcodenet"])
def test_weights_load_under_their_stored_names(architecture):
    run, weights = load_run(RUNS / architecture)
    modules = build_deployable(architecture, run.config, weights).modules.values()
    parameters = [parameter for module in modules for parameter in module.parameters()]
    assert parameters and all((parameter == 1).all() for parameter in parameters)


def test_i3d_run_can_be_evaluated(tmp_path):
    assert (
        invoke_json("eval", RUNS / "i3d", write_clips(tmp_path, draw_labelled_scene, people=2, clips=1))["clips"] == 3
    )


def test_checkpoint_keeps_its_fields():
    checkpoint = load_checkpoint(RUNS / "tbn/checkpoints/tbn.pt")
    assert (checkpoint.epoch, checkpoint.next_batch, round(checkpoint.cpu_s, 3)) == (1, 0, 0.533)
    assert checkpoint.weights.keys() == load_run(RUNS / "tbn")[1].keys()


def test_fusion_run_can_be_evaluated_and_exported(dataset, tmp_path):
    run_directory = shutil.copytree(RUNS / "fusion", tmp_path / "run")
    record = json.loads((run_directory / "run.json").read_text())
    (run_directory / "run.json").write_text(json.dumps(record | {"dataset": str(dataset)}))
    assert invoke_json("eval", run_directory, dataset)["accuracy"] == 1
    assert invoke_json("export", run_directory, "-o", tmp_path / "model.brow")["int8_accuracy"] > 0.8


def test_same_options_give_the_stored_settings_so_that_a_run_resumes(dataset, tmp_path):
    options = ["--arch", "tbn", "--backbone", "test_resnet:random", "--size", 32, "--epochs", 1]
    invoke_json("train", dataset, "-o", tmp_path, *options)
    actual, expected = (json.loads((path / "settings.json").read_text()) for path in (tmp_path, RUNS / "tbn"))
    assert actual | {"clips": None} == expected | {"clips": None}  # the digest covers the video encoder's file sizes
