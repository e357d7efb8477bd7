"""The RGB branch: an ImageNet backbone, split into a frozen part with cacheable outputs and a trainable part."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, cast

import torch
from torch import Tensor, nn
from torchvision import models

from browline.errors import InputError
from browline_models.backbones import (
    ImageNormaliser,
    create_timm_backbone,
    format_backbone_credit,
    translate_download_error,
)
from browline_models.stored_keys import create_alias
from browline_models.tbn.standardisation import Standardiser

GOOGLENET = "googlenet"


class RgbBranch(nn.Module):
    trainable: nn.Sequential = create_alias("learning")
    standardiser: Standardiser = create_alias("standard")
    """Fitted only if the backbone is fully frozen: its features then vary so little that dropout noise dominates."""

    def __init__(self, name: str, size: int, trained_blocks: int | None, *, pretrained: bool = True) -> None:
        """The last `trained_blocks` blocks are trainable, or all blocks if it is None."""
        super().__init__()
        is_googlenet = name.partition(":")[0] == GOOGLENET
        network = (
            _create_googlenet(pretrained and name == GOOGLENET)
            if is_googlenet
            else create_timm_backbone(name, pretrained=pretrained)
        )
        scaling = {"mean": (0.5,) * 3, "std": (0.5,) * 3} if is_googlenet else network.pretrained_cfg
        self.credit = (
            "Backbone: GoogLeNet, from torchvision, under its own licence."
            if is_googlenet
            else format_backbone_credit(name)
        )
        layers: list[nn.Module] = [ImageNormaliser(scaling["mean"], scaling["std"]), network.eval()]
        probe = torch.arange(size * size * 3).remainder(251).to(torch.uint8).reshape(1, size, size, 3)
        try:
            with torch.no_grad():
                expected = nn.Sequential(*layers)(probe)
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"{name} does not accept an input of {size} px ({error}). Use another --size.") from error
        self.width = int(expected.shape[1])
        split_index = 0 if trained_blocks is None else len(layers)
        if trained_blocks:
            layers[1:] = _iter_blocks(network)
            weighted_indices = [index for index, layer in enumerate(layers) if any(True for _ in layer.parameters())]
            if trained_blocks >= len(weighted_indices) or not _has_same_output(nn.Sequential(*layers), probe, expected):
                raise InputError(
                    f"{name} cannot be split before its last {trained_blocks} blocks. "
                    "Use a smaller --trained-blocks, or omit it."
                )
            split_index = weighted_indices[-trained_blocks]
        self.frozen = nn.Sequential(*layers[:split_index]).requires_grad_(False)
        self.add_module("learning", nn.Sequential(*layers[split_index:]))
        self.add_module("standard", Standardiser(self.width))
        self.to(memory_format=torch.channels_last)

    def forward(self, frames: Tensor) -> Tensor:
        """Map uint8 [n, size, size, 3] to [n, width]."""
        return cast(Tensor, self.trainable(self.frozen(frames)))


def _create_googlenet(pretrained: bool) -> Any:
    """Create GoogLeNet without its classifier. Its ImageNet weights expect pixel values from -1 to 1."""
    weights = models.GoogLeNet_Weights.IMAGENET1K_V1 if pretrained else None
    with translate_download_error(
        "GoogLeNet", "pytorch.org", ", or use a timm model such as --backbone resnet18.a1_in1k"
    ):
        network = models.googlenet(weights=weights, transform_input=False, init_weights=False, aux_logits=pretrained)
    network.aux_logits, network.aux1, network.aux2 = False, None, None
    network.dropout, network.fc = nn.Identity(), nn.Flatten()
    return network


def _iter_blocks(network: nn.Module) -> Iterator[nn.Module]:
    for child in network.children():
        yield from _iter_blocks(child) if type(child) is nn.Sequential else [child]


def _has_same_output(network: nn.Module, probe: Tensor, expected: Tensor) -> bool:
    """Check that `network` maps `probe` to `expected`. Not every backbone equals its children run in sequence."""
    with suppress(RuntimeError, TypeError, ValueError), torch.no_grad():
        actual = network(probe)
        return bool(actual.shape == expected.shape and torch.allclose(actual, expected))
    return False
