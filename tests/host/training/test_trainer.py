from itertools import count

import numpy as np
import pytest
import torch
from torch import nn

from browline.errors import CheckFailedError, InputError
from browline_host.training import trainer
from browline_host.training.trainer import ExampleSet, Stage, Trainer, cross_entropy, make_step_schedule


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body, self.output_layer = (
            nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(0.5)),
            nn.Linear(8, 2),
        )

    def forward(self, batch):
        return self.output_layer(self.body(batch["x"]))


def load_example(item, rng):
    return {"x": np.float32([item % 2, 1]) + np.float32(rng.normal(0, 0.1, 2) if rng else 0), "label": item % 2}


def fit_network(directory, loss=cross_entropy, examples=None, mixed=False, **stage):
    network = Network()

    def create_optimisers():
        return [
            torch.optim.SGD(network.body.parameters(), 0.1, 0.9),
            torch.optim.RMSprop(network.output_layer.parameters()),
        ]

    stage = {
        "name": "a",
        "epochs": 4,
        "batch_size": 4,
        "create_optimisers": create_optimisers,
        "rate_schedule": make_step_schedule(2),
    } | stage
    Trainer(directory, 0, mixed).fit(
        network, examples or ExampleSet(range(13), load_example), Stage(loss=loss, **stage)
    )
    return network


def has_same_state(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


@pytest.mark.parametrize("stop_at", [0, 1, 3, 7, 11])
def test_a_run_stopped_at_any_batch_resumes_to_the_same_weights(tmp_path, monkeypatch, stop_at):
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_S", 0)
    calls = count()

    def interrupt_once(network, batch):
        if next(calls) == stop_at:
            raise KeyboardInterrupt
        return cross_entropy(network, batch)

    with pytest.raises(KeyboardInterrupt):
        fit_network(tmp_path / "stopped", interrupt_once)
    resumed = fit_network(tmp_path / "stopped", interrupt_once)
    assert next(calls) == 4 * 3 + 1  # only the batch that was interrupted ran twice
    assert has_same_state(resumed, fit_network(tmp_path / "uninterrupted"))
    assert not has_same_state(resumed, Network())


def test_finished_stage_loads_weights_without_training(tmp_path):
    assert has_same_state(fit_network(tmp_path), fit_network(tmp_path, loss=None))


@pytest.mark.parametrize(("scores", "keeps_initial"), [([0.9, 0.5, 0.8], True), ([0.6, 0.5, 0.8], False)])
def test_initial_weights_are_kept_if_no_epoch_scores_higher(tmp_path, scores, keeps_initial):
    network = fit_network(tmp_path, epochs=2, compute_score=iter(scores).__next__, scores_initial_weights=True)
    assert has_same_state(network, Network()) == keeps_initial


def test_damaged_checkpoint_error_names_the_file(tmp_path):
    fit_network(tmp_path)
    path = tmp_path / "checkpoints" / "a.pt"
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match=r"a\.pt: this checkpoint is damaged"):
        fit_network(tmp_path)


def test_step_schedule_and_gradient_clipping_are_applied(tmp_path):
    network = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(network.weight)
    stage = Stage(
        name="a",
        epochs=4,
        batch_size=1,
        create_optimisers=lambda: [torch.optim.SGD(network.parameters(), 1)],
        rate_schedule=make_step_schedule(1, 3),
        loss=lambda network, batch: -50 * network.weight.sum(),
        max_gradient_norm=20,
    )
    Trainer(tmp_path, 0).fit(network, ExampleSet([0], load_example), stage)
    assert network.weight.item() == pytest.approx(20 * (1 + 0.1 + 0.1 + 0.01))


def test_modules_without_optimiser_are_frozen(tmp_path):
    network = Network()
    stage = Stage(
        name="a",
        epochs=1,
        batch_size=4,
        create_optimisers=lambda: [torch.optim.SGD(network.output_layer.parameters(), 1)],
    )
    Trainer(tmp_path, 0).fit(network, ExampleSet(range(8), load_example), stage)
    assert has_same_state(network.body, Network().body)
    assert not has_same_state(network.output_layer, Network().output_layer)
    assert all(parameter.requires_grad for parameter in network.parameters())


def test_a_scored_stage_ends_with_its_best_epoch(tmp_path):
    scores = iter([0.1, 0.9, 0.5, 0.2])
    assert has_same_state(
        fit_network(tmp_path / "scored", compute_score=lambda: next(scores)), fit_network(tmp_path / "short", epochs=2)
    )


def test_weights_set_sampling_frequency(tmp_path):
    sampled_items = []
    examples = ExampleSet(
        range(100), lambda item, rng: sampled_items.append(item) or load_example(item, rng), [99] + [1] * 99
    )
    fit_network(tmp_path, examples=examples, batch_size=50)
    assert sampled_items.count(0) / len(sampled_items) == pytest.approx(0.5, abs=0.08)


def test_mixed_precision_computes_in_half_and_still_learns(tmp_path):
    dtypes = set()

    def record_dtype(network, batch):
        dtypes.add(network(batch).dtype)
        return cross_entropy(network, batch)

    network = fit_network(tmp_path, record_dtype, mixed=True)
    assert dtypes <= {torch.bfloat16, torch.float16}
    assert Trainer(tmp_path, 0).infer(network, ExampleSet(range(4), load_example), 3).argmax(1).tolist() == [0, 1, 0, 1]


def test_divergence_raises_an_error(tmp_path):
    with pytest.raises(CheckFailedError, match="diverged"):
        fit_network(tmp_path, lambda network, batch: cross_entropy(network, batch) * float("nan"))
