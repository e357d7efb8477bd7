"""Checks each method against its definition, on cases calculated by hand in the comments."""

from math import exp, log

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from browline.teaching.herding import select_by_herding
from browline_host.continual.end_to_end import classify_by_nearest_mean
from browline_host.continual.losses import (
    EwcAnchor,
    compute_distillation_loss,
    compute_fisher_information,
    compute_new_class_loss,
)
from browline_host.continual.protocol import compute_average_accuracy, compute_average_forgetting


def make_linear_layer(*weights):
    network = nn.Linear(1, len(weights), bias=False)
    network.weight.data = torch.tensor(weights)[:, None]
    return network


def test_average_accuracy_and_forgetting_match_definitions():
    accuracies = [[0.8], [0.9, 0.7], [0.5, 0.8, 0.2]]
    assert compute_average_accuracy(accuracies) == pytest.approx((0.5 + 0.8 + 0.2) / 3)
    # The first step peaks after the second step. The second ends above its earlier maximum, which is negative
    # forgetting.
    assert compute_average_forgetting(accuracies) == pytest.approx(((0.9 - 0.5) + (0.7 - 0.8)) / 2)
    assert compute_average_forgetting(accuracies[:1]) is None


def test_metrics_skip_steps_without_test_clips():
    accuracies = [[1.0], [0.5, None], [0.25, None, 0.75]]
    assert (compute_average_accuracy(accuracies), compute_average_forgetting(accuracies)) == (0.5, 0.75)


def test_fisher_information_is_the_mean_of_single_examples_squared_gradients():
    # Both classes have p = 1/2, so the gradients are ±x/2: 1 and -2. Squaring their mean would give 0.25.
    network = make_linear_layer(0.0, 0.0)
    losses = (functional.cross_entropy(network(torch.tensor([x])), torch.tensor(y)) for x, y in [(2.0, 0), (4.0, 1)])
    assert compute_fisher_information(network, losses)["weight"].flatten().tolist() == [2.5, 2.5]


def test_ewc_penalty_and_gradient_match_definition():
    anchor = EwcAnchor.from_network(
        make_linear_layer(1.0, 2.0), {"weight": torch.tensor([[2e-5], [0.5]])}, None, 0
    )  # the 0.5 is capped to 1e-4
    updated = make_linear_layer(4.0, 0.0, 99.0)  # the third class is new, so it is not penalised
    penalty = anchor.compute_penalty(updated)
    penalty.backward()
    assert penalty.item() == pytest.approx(1000 / 2 * (2e-5 * 3**2 + 1e-4 * 2**2))
    assert updated.weight.grad.flatten().tolist() == pytest.approx([1000 * 2e-5 * 3, 1000 * 1e-4 * -2, 0])


def test_previous_fisher_information_is_weighted_by_class_fraction():
    previous_anchor = EwcAnchor.from_network(make_linear_layer(0.0), {"weight": torch.tensor([[8e-5]])}, None, 0)
    anchor = EwcAnchor.from_network(
        make_linear_layer(0.0, 0.0), {"weight": torch.tensor([[4e-5], [2e-5]])}, previous_anchor, 0.75
    )
    assert anchor.fisher["weight"].flatten().tolist() == pytest.approx([7e-5, 2e-5])


def test_distillation_uses_temperature_two_on_old_classes():
    # Halved, the old logits give (3/4, 1/4) and the new ones (1/5, 4/5). The third class is new.
    old, new = torch.tensor([[2 * log(3), 0]]), torch.tensor([[0, 2 * log(4), 7]])
    assert compute_distillation_loss(new, old).item() == pytest.approx(-(3 / 4 * log(1 / 5) + 1 / 4 * log(4 / 5)))


def test_fine_tuning_uses_only_new_class_logits():
    loss = compute_new_class_loss(torch.tensor([[50.0, 50, 1, 0]]), torch.tensor([2]), old_class_count=2)
    assert loss.item() == pytest.approx(-log(exp(1) / (exp(1) + 1)))


def test_herding_approximates_the_class_mean():
    # The mean is 5. Herding selects 6, then 2 (running mean 4, against 6.5 with 7), then 7 (running mean 5).
    assert select_by_herding(np.array([[0.0], [6], [7], [2], [10]]), 3) == [1, 3, 2]


def test_the_nearest_mean_is_not_the_nearest_exemplar():
    def make_unit_vectors(*degrees):
        return torch.tensor([[np.cos(angle), np.sin(angle)] for angle in np.radians(degrees)])

    # The means lie at 0 and 90 degrees. A clip at 50 is nearest to the first class's exemplar at 60.
    assert classify_by_nearest_mean(
        make_unit_vectors(40, 50), [make_unit_vectors(-60, 60), make_unit_vectors(80, 100)]
    ).tolist() == [0, 1]
