import json
from itertools import count

import pytest
import torch

from browline.datasets.dataset import open_dataset
from browline.errors import InputError
from browline_host.continual import end_to_end
from browline_host.continual.protocol import ContinualExperiment, run_experiment
from browline_host.continual.results import run_resumably
from browline_host.training import trainer
from browline_host.training.datasets import open_benchmark_dataset
from browline_host.training.settings import TrainSettings
from tests.support.cli import run_cli_json
from tests.support.release_clips import LABELS, make_tiny_settings, write_release

SIX_LABELS = (*LABELS, "chat", "fall")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return open_dataset(write_release(tmp_path_factory.mktemp("release"), SIX_LABELS, train=4, video=False))


def make_experiment(dataset, method, step=2, memory=6, settings=None):
    return ContinualExperiment(
        dataset, settings or make_tiny_settings("acc", epochs=2, batch_size=8), method, SIX_LABELS, step, memory
    )


def train_steps(experiment, directory, steps=2):
    learner = experiment.learner_class(experiment, directory)
    for classes in experiment.steps[:steps]:
        learner.learn_classes(classes, [clip for clip in experiment.dataset.splits["train"] if clip.label in classes])
    return learner


def test_replay_is_more_accurate_than_fine_tuning(dataset, tmp_path):
    settings = make_tiny_settings("acc", epochs=20, batch_size=8, imu_learning_rate=0.0003)
    fine_tuned, icarl, joint = (
        run_experiment(make_experiment(dataset, method, settings=settings), tmp_path / method)
        for method in ("finetune", "icarl", "joint")
    )
    assert fine_tuned["steps"][0]["accuracy"] == 1
    assert min(icarl["accuracy"], joint["accuracy"]) >= fine_tuned["accuracy"] + 0.25
    assert [len(step["accuracy_by_step"]) for step in icarl["steps"]] == [1, 2, 3]


def test_replay_clip_count_matches_each_method(dataset, tmp_path):
    replay_counts = {
        method: [
            len(train_steps(make_experiment(dataset, method), tmp_path / method, steps).get_replay_clips())
            for steps in (1, 2)
        ]
        for method in ("finetune", "icarl", "joint")
    }
    assert replay_counts == {"finetune": [0, 0], "icarl": [2 * 3, 4 * 1], "joint": [8, 16]}


def test_losses_include_their_regularisation_terms(dataset, tmp_path):
    """All methods train the same first step, so their losses on a second-step batch differ only by their own terms."""
    losses = {}
    for method in ("finetune", "ewc", "lwf", "joint", "icarl"):
        learner = train_steps(make_experiment(dataset, method), tmp_path, steps=1)
        recipe = learner.recipe
        recipe.add_classes(SIX_LABELS[2:4])
        batch = next(recipe.trainer.iter_batches(recipe.make_examples(dataset.splits["train"][8:16]), 8))
        with torch.no_grad():
            old_logits = recipe.network(batch)[:, :2]
            recipe.network.classifier.bias[0] += 3
            distilled = end_to_end.compute_distillation_loss(recipe.network(batch), old_logits).item()
            losses[method] = learner.compute_loss(recipe.network, batch).item()
        if method == "ewc":
            penalty = 1000 / 2 * learner._anchor.fisher["classifier.bias"][0].item() * 3**2
    assert penalty > 0
    assert losses["ewc"] - losses["finetune"] == pytest.approx(penalty, rel=1e-3)
    assert losses["lwf"] - losses["finetune"] == pytest.approx(distilled, rel=1e-3)
    assert losses["icarl"] - losses["joint"] == pytest.approx(distilled, rel=1e-3)


@pytest.mark.parametrize("method", ["ewc", "icarl"])
def test_experiment_interrupted_in_second_step_resumes_to_same_weights(dataset, tmp_path, monkeypatch, method):
    uninterrupted = train_steps(make_experiment(dataset, method), tmp_path / "uninterrupted", 3).recipe.network
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_S", 0)
    learner, calls = make_experiment(dataset, method).learner_class, count()
    loss = learner.compute_loss

    def interrupt_once(*arguments):
        if next(calls) == 1:
            raise KeyboardInterrupt
        return loss(*arguments)

    monkeypatch.setattr(learner, "compute_loss", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        run_resumably(make_experiment(dataset, method), tmp_path / "stopped")
    resumed = train_steps(make_experiment(dataset, method), tmp_path / "stopped", 3).recipe
    assert resumed.trainer.resumed_cpu_s > 0
    assert all(map(torch.equal, uninterrupted.parameters(), resumed.network.parameters()))
    with pytest.raises(InputError, match="classes_per_step was 2, not 3"):
        run_resumably(make_experiment(dataset, method, step=3), tmp_path / "stopped")


@pytest.mark.parametrize(
    ("method", "parameters", "message"),
    [
        ("icarl", {"step": 7}, "two steps of 6 classes"),
        ("icarl", {"memory": 5}, "cannot hold an exemplar of each"),
        ("lwf", {"step": 1}, "learns nothing"),
        ("ewc", {"settings": TrainSettings()}, "Use --arch tbn"),
        ("exemplars", {"settings": TrainSettings(epochs=3)}, "does not support --epochs"),
    ],
)
def test_invalid_experiment_is_rejected_before_training(dataset, method, parameters, message):
    with pytest.raises(InputError, match=message):
        make_experiment(dataset, method, **parameters)


def test_validation_excludes_the_test_split(dataset):
    benchmark = open_benchmark_dataset(dataset.root, TrainSettings(), validate=True)
    assert benchmark.splits["test"]
    assert sorted(clip.name for clip in benchmark.clips) == sorted(clip.name for clip in dataset.training_clips)


def test_command_uses_class_order_and_reports_a_shorter_last_step(dataset, tmp_path):
    (tmp_path / "order.txt").write_text("\n".join(reversed(SIX_LABELS)))
    flags = ["--method", "lwf", "--classes-per-step", 4, "--class-order", tmp_path / "order.txt", "--epochs", 1]
    result = run_cli_json("continual", dataset.root, *flags, "--report", tmp_path / "report")
    first, last = result["steps"]
    assert (first["classes"], last["classes"]) == (list(SIX_LABELS[:1:-1]), ["reading", "walking"])
    assert result["accuracy"] == pytest.approx(sum(last["accuracy_by_step"]) / 2)
    assert result["forgetting"] == pytest.approx(first["accuracy"] - last["accuracy_by_step"][0])
    assert json.loads((tmp_path / "report" / "report.json").read_text()) == result
    assert "data:image/png" in (tmp_path / "report" / "report.html").read_text()
