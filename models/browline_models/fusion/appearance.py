"""Appearance encoders: a pretrained backbone, or random filters that need no pretrained weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from browline_models.backbones import ImageNormaliser, create_timm_backbone
from browline_models.stored_keys import create_alias


class Backbone(nn.Module):
    """Pools features with centred Gaussian weights, since the wearer's hands are usually near the image centre."""

    normaliser: ImageNormaliser = create_alias("normalised")
    spatial_weights: Tensor | None = create_alias("focus")

    def __init__(self, name: str, size: int, *, pretrained: bool = True) -> None:
        super().__init__()
        self.network = create_timm_backbone(name, pretrained=pretrained).eval()
        self.add_module(
            "normalised", ImageNormaliser(self.network.pretrained_cfg["mean"], self.network.pretrained_cfg["std"])
        )
        with torch.no_grad():
            shape = self.network.forward_features(torch.zeros(1, 3, size, size)).shape
        spatial_weights = None
        if len(shape) == 4 and shape[1] == self.network.num_features:
            gaussian = torch.exp(-0.5 * ((torch.arange(shape[2]) + 0.5) / shape[2] - 0.5) ** 2 / 0.3**2)
            spatial_weights = torch.outer(gaussian, gaussian) / gaussian.mean() ** 2
        self.register_buffer("focus", spatial_weights)

    def forward(self, frames: Tensor) -> Tensor:
        features = self.network.forward_features(self.normaliser(frames))
        pooled: Tensor = self.network.forward_head(
            features if self.spatial_weights is None else features * self.spatial_weights, True
        )
        return pooled


class RandomFilterEncoder(nn.Module):
    """Colour and texture responses of random filters, averaged over the upper and lower halves of the image."""

    FILTER_COUNT = 48

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self.filters = nn.Conv2d(3, self.FILTER_COUNT, 4, stride=2)
        weight = torch.randn(self.FILTER_COUNT, 3, 4, 4, generator=generator)
        colour_filter_count = self.FILTER_COUNT // 2
        weight[:colour_filter_count] = weight[:colour_filter_count, :, :1, :1] / 16
        # Zero-sum filters on log intensity are invariant to illumination gain and exposure.
        weight -= weight.mean((1, 2, 3), keepdim=True)
        weight[:colour_filter_count] *= 4
        weight[colour_filter_count:] = (
            weight[colour_filter_count:] - weight[colour_filter_count:].mean((2, 3), keepdim=True)
        ) / 2
        self.filters.weight.data = weight
        self.filters.bias = nn.Parameter(-0.5 * torch.rand(self.FILTER_COUNT, generator=generator))

    def forward(self, frames: Tensor) -> Tensor:
        responses = functional.relu(self.filters(torch.log(frames.permute(0, 3, 1, 2).float() + 16)))
        middle = responses.shape[2] // 2
        return torch.cat([responses[:, :, :middle].mean((2, 3)), responses[:, :, middle:].mean((2, 3))], 1)


class SignedRootPool(nn.Module):
    def forward(self, features: Tensor, mask: Tensor) -> tuple[Tensor]:
        # The signed square root shortens the tails of rectified features, which suits the Gaussian classifier.
        roots = torch.sign(features) * torch.sqrt(features.abs())
        return ((mask[:, None] @ roots)[:, 0] / mask.sum(1, keepdim=True).clamp(min=1),)
