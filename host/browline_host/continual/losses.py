"""The regularisation losses of EWC, LwF and iCaRL, with the constants of the paper's code."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

TEMPERATURE = 2.0
EWC_LAMBDA = 1000.0
MAX_FISHER = 1e-4


def compute_new_class_loss(logits: Tensor, labels: Tensor, old_class_count: int) -> Tensor:
    """Compute cross-entropy over the new classes only, which follow the first `old_class_count` logits."""
    return functional.cross_entropy(logits[:, old_class_count:], labels - old_class_count)


def compute_distillation_loss(logits: Tensor, old_logits: Tensor) -> Tensor:
    """Compute cross-entropy against the temperature-scaled softmax of `old_logits`, over the old classes."""
    student, teacher = logits[:, : old_logits.shape[1]].float(), old_logits.float()
    return functional.cross_entropy(student / TEMPERATURE, (teacher / TEMPERATURE).softmax(1))


def compute_fisher_information(network: nn.Module, losses: Iterable[Tensor]) -> dict[str, Tensor]:
    """Estimate the Fisher diagonal of each trainable parameter as the mean squared gradient of per-example `losses`."""
    trainable = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
    sums, example_count = {name: torch.zeros_like(parameter) for name, parameter in trainable.items()}, 0
    for loss in losses:
        gradients = torch.autograd.grad(loss, list(trainable.values()), materialize_grads=True)
        for total, gradient in zip(sums.values(), gradients, strict=True):
            total.addcmul_(gradient, gradient)
        example_count += 1
    return {name: total / example_count for name, total in sums.items()}


@dataclass(frozen=True)
class EwcAnchor:
    """The parameter values and Fisher weights of the EWC penalty. Classifier rows added later are not penalised."""

    values: Mapping[str, Tensor]
    fisher: Mapping[str, Tensor]

    @classmethod
    def from_network(
        cls, network: nn.Module, fisher: Mapping[str, Tensor], previous: Self | None, previous_weight: float
    ) -> Self:
        """Interpolate `fisher` with the `previous` anchor's, whose weight is the fraction of classes that are old."""
        merged = {name: values.clamp(max=MAX_FISHER) for name, values in fisher.items()}
        for name, old in previous.fisher.items() if previous else ():
            merged[name][: len(old)].lerp_(old, previous_weight)
        return cls({name: network.get_parameter(name).detach().clone() for name in merged}, merged)

    def compute_penalty(self, network: nn.Module) -> Tensor:
        """Compute EWC_LAMBDA / 2 * sum(fisher * (parameter - anchor)^2)."""
        terms = []
        for name, value in self.values.items():
            parameter = network.get_parameter(name)
            anchored_rows = parameter if len(parameter) == len(value) else parameter[: len(value)]
            terms.append(_QuadraticPenalty.apply(anchored_rows, value, self.fisher[name]))
        return EWC_LAMBDA * torch.stack(terms).sum()


class _QuadraticPenalty(torch.autograd.Function):
    """Half the weighted squared distance. Its autograd gradient would cost more than the network's backward pass."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, parameter: Tensor, anchor: Tensor, weight: Tensor) -> Tensor:
        difference = parameter - anchor
        ctx.save_for_backward(weighted_difference := difference * weight)
        return difference.mul_(weighted_difference).sum() / 2

    @staticmethod
    def backward(ctx: object, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.saved_tensors[0] * gradient, None, None  # type: ignore[attr-defined]
