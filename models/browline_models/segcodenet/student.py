"""The small segmentation network that is distilled from the teacher segmenter and runs on the device."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from browline_models.backbones import ImageNormaliser, create_timm_backbone
from browline_models.stored_keys import create_alias

STUDENT_BACKBONE = "mobilenetv2_100.ra_in1k"
_STAGE_WIDTHS = {1: 24, 2: 32, 4: 96}  # MobileNetV2's last stages at strides 4, 8 and 16
_PYRAMID_WIDTH = 32


class StudentSegmenter(nn.Module):
    """The first two thirds of MobileNetV2 and a narrow feature pyramid, both of which quantise well."""

    normaliser: ImageNormaliser = create_alias("normalised")
    lateral_convs: nn.ModuleList = create_alias("sides")
    output_convs: nn.ModuleList = create_alias("blends")

    def __init__(self, class_count: int, *, pretrained: bool = True) -> None:
        super().__init__()
        network = create_timm_backbone(STUDENT_BACKBONE, pretrained=pretrained)
        self.add_module("normalised", ImageNormaliser(network.pretrained_cfg["mean"], network.pretrained_cfg["std"]))
        self.stem = nn.Sequential(network.conv_stem, network.bn1)
        self.stages = nn.ModuleList(network.blocks[: max(_STAGE_WIDTHS) + 1])
        self.add_module(
            "sides", nn.ModuleList(_create_conv_block(width, _PYRAMID_WIDTH, 1) for width in _STAGE_WIDTHS.values())
        )
        self.add_module(
            "blends", nn.ModuleList(_create_conv_block(_PYRAMID_WIDTH, _PYRAMID_WIDTH, 3) for _ in _STAGE_WIDTHS)
        )
        self.classify = nn.Conv2d(_PYRAMID_WIDTH, class_count, 1)

    def forward(self, frames: Tensor) -> Tensor:
        """Map uint8 [n, height, width, 3] to logits [n, class_count, height, width]."""
        maps, features = [], self.stem(self.normaliser(frames))
        for index, stage in enumerate(self.stages):
            features = stage(features)
            if index in _STAGE_WIDTHS:
                maps.append(features)
        merged = None
        for features, lateral_conv, output_conv in reversed(
            list(zip(maps, self.lateral_convs, self.output_convs, strict=True))
        ):
            lateral = lateral_conv(features)
            merged = output_conv(lateral if merged is None else lateral + _upsample_maps(merged, lateral.shape[2:]))
        return _upsample_maps(self.classify(merged), frames.shape[1:3])


class MaskRenderer(nn.Module):
    """Maps frames to colour-coded masks, both uint8 [n, height, width, 3]."""

    colours: Tensor
    student: StudentSegmenter = create_alias("painter")

    def __init__(self, colours: Sequence[Sequence[int]], *, pretrained: bool = True) -> None:
        super().__init__()
        self.add_module("painter", StudentSegmenter(len(colours), pretrained=pretrained))
        self.register_buffer("colours", torch.tensor(colours, dtype=torch.uint8))

    def forward(self, frames: Tensor) -> Tensor:
        return self.colours[self.student(frames).argmax(1)]


def _create_conv_block(input_channels: int, output_channels: int, kernel_size: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(input_channels, output_channels, kernel_size, padding=kernel_size // 2, bias=False),
        nn.BatchNorm2d(output_channels),
        nn.ReLU(),
    )


def _upsample_maps(maps: Tensor, shape: torch.Size) -> Tensor:
    upsampled: Tensor = functional.interpolate(maps, [int(size) for size in shape], mode="bilinear")
    return upsampled
