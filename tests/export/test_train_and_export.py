"""Train, export, evaluate and run, on clips of the simulated wearer."""

import shutil

import numpy as np
import onnx
import pytest

from browline.datasets.dataset import open_dataset
from browline.errors import CheckFailedError, InputError
from browline.evaluation.evaluate import evaluate_model
from browline.model.archive import DEFAULT_MODEL_PATH, extract_graphs, load_model, read_members
from browline.pipeline.fuse import Embedder
from browline.pipeline.options import PROCESS_ALL_FRAMES
from browline_export.convert import export_run as exporting
from browline_export.convert.default_model import export_default_model
from browline_export.convert.parity import check_parity
from browline_export.features.embedding import ClipEmbedder
from browline_host.training.architectures import evaluate_run, train_run
from browline_host.training.settings import TrainSettings
from tests.support.cli import collect_decisions, run_cli, run_cli_json
from tests.support.synthetic_data import write_video_and_log, write_wearer_dataset

TINY_OPTIONS = ["--backbone", "mobilenetv2_035:random", "--size", "64"]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_wearer_dataset(tmp_path_factory.mktemp("set"))


@pytest.fixture(scope="module")
def run(dataset, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("runs") / "run"
    assert run_cli_json("train", dataset, "-o", run_directory, *TINY_OPTIONS)["modalities"] == ["rgb", "acc", "gyro"]
    return run_directory


@pytest.fixture(scope="module")
def model(run):
    scores = run_cli_json("export", run, "-o", run.with_suffix(".brow"))
    assert min(scores["float_accuracy"], scores["int8_accuracy"]) > 0.9
    return run.with_suffix(".brow")


def test_model_recognises_a_held_out_person(model, run, dataset, tmp_path):
    scores = run_cli_json("eval", model, dataset, "--report", tmp_path)
    assert (scores["accuracy"], scores["macro_f1"], scores["clips"]) == (1, 1, 6)
    assert "Confusion matrix" in (tmp_path / "report.html").read_text()
    assert evaluate_run(run, dataset, "test", None, TrainSettings().hints).accuracy == 1


@pytest.mark.parametrize(
    ("flags", "sensors"), [(slice(4), ["camera", "imu"]), (slice(2), ["camera"]), (slice(2, 4), ["imu"])]
)
def test_either_sensor_alone_gives_decisions(model, tmp_path, flags, sensors):
    lines = collect_decisions("--model", model, "--fast", *write_video_and_log(tmp_path, "read_book", 8, seed=9)[flags])
    assert all(line["sensors"] == sensors for line in lines)
    assert {line["activity"] for line in lines} - {None} == {"read_book"}


def test_every_encoder_is_int8_in_a_form_that_old_runtimes_load(model):
    _, manifest, members = read_members(model)
    for name, content in extract_graphs(members, manifest.layout).items():
        graph = onnx.load_from_string(content)
        assert (graph.ir_version, [(opset.domain, opset.version) for opset in graph.opset_import]) == (8, [("", 17)])
        producers = {output: node.op_type for node in graph.graph.node for output in node.output}
        convolutions = [node for node in graph.graph.node if node.op_type == "Conv"]
        assert bool(convolutions) == (name not in manifest.layout.embedding_names)
        assert all(producers.get(tensor) == "DequantizeLinear" for node in convolutions for tensor in node.input[:2])


def test_training_embeds_a_clip_as_the_device_does(model, dataset):
    loaded, clip = load_model(model), open_dataset(dataset).clips[0]
    (batch,) = ClipEmbedder(loaded.networks, loaded.checksum, seed=0).embed_clip(clip)
    (streamed,) = Embedder(loaded.networks, options=PROCESS_ALL_FRAMES).embed_readings(clip.iter_readings())
    for name, embedding in streamed.embeddings.items():
        # The cache keeps frames as JPEG.
        assert np.linalg.norm(batch[name][-1] - embedding) <= (0.2 if name == "sight" else 1e-4) * np.linalg.norm(
            embedding
        )


@pytest.mark.parametrize("modalities", [("acc",), ("gyro",), ("rgb",), ("rgb", "gyro")])
def test_any_subset_of_the_sensors_can_be_trained(dataset, tmp_path, modalities):
    train_run(dataset, tmp_path / "run", TrainSettings(modalities=modalities, backbone="sketch"))
    exporting.export_run(tmp_path / "run", tmp_path / "model.brow")
    loaded = load_model(tmp_path / "model.brow")
    assert loaded.layout.modalities == modalities
    assert evaluate_model(loaded, open_dataset(dataset).get_split("test")).accuracy > 0.8


def test_same_seed_gives_a_byte_identical_model(dataset, tmp_path):
    for name, seed in {"a": 1, "b": 1, "c": 2}.items():
        train_run(dataset, tmp_path / name, TrainSettings(modalities=("acc", "gyro"), seed=seed))
    first, repeated, reseeded = ((tmp_path / name / "float.brow").read_bytes() for name in "abc")
    assert first == repeated != reseeded


def test_a_truncated_clip_is_reported_and_a_missing_sensor_is_refused(dataset, tmp_path, caplog):
    copy = shutil.copytree(dataset, tmp_path / "set")
    truncated_path = open_dataset(copy).training_clips[0].video
    truncated_path.write_bytes(truncated_path.read_bytes()[:2000])
    assert train_run(copy, tmp_path / "run", TrainSettings(backbone="sketch")).accuracy > 0.9
    assert f"{truncated_path}: this video is truncated" in caplog.text
    shutil.rmtree(copy / "video")
    with pytest.raises(InputError, match="no rgb data"):
        train_run(copy, tmp_path / "other", TrainSettings(modalities=("rgb",)))


def test_failed_parity_check_writes_no_model(dataset, tmp_path, monkeypatch):
    train_run(dataset, tmp_path / "run", TrainSettings(modalities=("rgb",), backbone="sketch"))

    def round_weights_to_zero(content):
        model = onnx.load_from_string(content)
        weight_names = {node.input[1] for node in model.graph.node if node.op_type == "Conv"}
        for tensor in model.graph.initializer:
            if tensor.name in weight_names:
                tensor.CopyFrom(onnx.numpy_helper.from_array(0 * onnx.numpy_helper.to_array(tensor), tensor.name))
        return model.SerializeToString()

    monkeypatch.setattr(
        exporting,
        "quantise_graphs",
        lambda layout, graphs, signals: {name: round_weights_to_zero(content) for name, content in graphs.items()},
    )
    with pytest.raises(CheckFailedError, match="int8 loses"):
        exporting.export_run(tmp_path / "run", tmp_path / "model.brow")
    assert not list(tmp_path.glob("*.brow*"))


@pytest.mark.parametrize(
    ("clips", "lost", "gained", "should_pass"),
    [(30, 2, 0, True), (1000, 25, 0, True), (1000, 40, 0, False), (1000, 80, 50, True)],
)
def test_parity_allows_two_points_beyond_noise(clips, lost, gained, should_pass):
    before = {clip: clip >= gained for clip in range(clips)}
    after = {clip: clip < clips - lost for clip in range(clips)}
    try:
        check_parity(before, after)
    except CheckFailedError:
        assert not should_pass
    else:
        assert should_pass


def test_default_model_with_a_backbone_needs_no_data_set(default_model, tmp_path):
    export_default_model(DEFAULT_MODEL_PATH, "mobilenetv2_035:random", tmp_path / "starter.brow")
    exported = load_model(tmp_path / "starter.brow")
    exported.run_self_test()
    assert exported.classifier.labels == default_model.classifier.labels
    assert len(exported.self_test_reference["sight"]) == 1280


def test_bench_measures_all_three_loops_in_one_run(model):
    timings = run_cli_json("bench", "--model", model, "--seconds", 3)
    assert (
        timings["simulated"] and min(timings["cpu_ms_per_s"], timings["plain_ms_per_s"], timings["paper_ms_per_s"]) > 0
    )


def test_export_rejects_a_directory_without_a_run(tmp_path):
    assert "not a finished training run" in run_cli("export", tmp_path, "-o", tmp_path / "x.brow", exit_code=2).stderr
