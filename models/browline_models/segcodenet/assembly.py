"""Builds SegCodeNet and its deployable modules."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import msgspec
import torch
from msgspec import Struct, field
from torch import Tensor, nn

from browline.inference.layout import EncoderSpec, ModelLayout, WindowSpec
from browline_models.backbones import format_backbone_credit
from browline_models.deployable import Deployable
from browline_models.fusion.appearance import SignedRootPool
from browline_models.segcodenet.network import HIDDEN_SIZE, MASK, RGB, Extractor, SequenceClassifier
from browline_models.segcodenet.student import STUDENT_BACKBONE, MaskRenderer
from browline_models.stored_keys import create_alias

MaskSource: TypeAlias = Literal["small", "teacher", "none"]

DEFAULT_BACKBONE = "resnext50_32x4d.a1h_in1k"


class ObjectGroup(Struct, frozen=True):
    """Object classes that have the same mask colour."""

    objects: tuple[str, ...] = field(name="objects")
    colour: tuple[int, int, int] = field(name="colour")


ObjectTable: TypeAlias = tuple[ObjectGroup, ...]


def get_palette(table: ObjectTable) -> tuple[tuple[int, int, int], ...]:
    """Return the colour of each mask value: 0 is the black background, and k is group k - 1 of `table`."""
    return ((0, 0, 0), *(group.colour for group in table))


class SegCodeNetConfig(Struct, frozen=True, kw_only=True):
    class_count: int = field(name="classes")
    backbone: str = field(name="backbone", default=DEFAULT_BACKBONE)
    size: int = field(name="size", default=224)
    hidden_size: int = field(name="hidden", default=HIDDEN_SIZE)
    stream_attention: bool = field(name="stream_attention", default=True)
    frame_attention: bool = field(name="frame_attention", default=True)
    subtract_clip_mean: bool = field(name="subtract_clip_mean", default=False)
    masks: MaskSource = field(name="masks", default="small")
    """The source of the masks: the distilled student, the teacher segmenter, or none (RGB stream only)."""
    segmenter: str = field(name="segmenter")
    table: ObjectTable = field(name="table")
    frame_count: int = field(name="frames")
    """The number of frames sampled from a clip on the host."""
    start_count: int = field(name="starts")
    window_s: float = field(name="window_s")
    step_count: int = field(name="steps")
    """The number of frames in a window on the device."""

    @property
    def streams(self) -> tuple[str, ...]:
        return (RGB,) if self.masks == "none" else (RGB, MASK)

    def build_layout(self) -> ModelLayout:
        encoder = EncoderSpec("streams", "frames", self.step_count / self.window_s, self.step_count, size=self.size)
        window = WindowSpec("clip", (encoder.name,), ("sequence", *self.streams))
        return ModelLayout(("rgb",), self.window_s, (encoder,), (window,))


class SegCodeNet(nn.Module):
    mask_renderer: MaskRenderer | None = create_alias("painting")

    def __init__(self, config: SegCodeNetConfig, *, pretrained: bool = True) -> None:
        super().__init__()
        extractors = {stream: Extractor(config.backbone, pretrained=pretrained) for stream in config.streams}
        self.widths = {stream: extractor.width for stream, extractor in extractors.items()}
        self.extractors = nn.ModuleDict(extractors)
        self.classifier = SequenceClassifier(
            self.widths,
            config.class_count,
            config.hidden_size,
            stream_attention=config.stream_attention,
            frame_attention=config.frame_attention,
            subtract_clip_mean=config.subtract_clip_mean,
        )
        has_weights = pretrained and not config.backbone.endswith(":random")
        self.add_module(
            "painting",
            MaskRenderer(get_palette(config.table), pretrained=has_weights) if config.masks == "small" else None,
        )


def restore_segcodenet(config: SegCodeNetConfig, weights: Mapping[str, Tensor]) -> SegCodeNet:
    network = SegCodeNet(config, pretrained=False)
    network.load_state_dict(weights)
    return network.eval()


class FrameEncoder(nn.Module):
    """Renders each frame's mask and concatenates the features of both streams."""

    mask_renderer: MaskRenderer | None = create_alias("painting")

    def __init__(self, network: SegCodeNet) -> None:
        super().__init__()
        self.extractors = network.extractors
        self.add_module("painting", network.mask_renderer)

    def forward(self, frames: Tensor) -> Tensor:
        features: Tensor = self.extractors[RGB](frames)
        if self.mask_renderer is None:
            return features
        return torch.cat([features, self.extractors[MASK](self.mask_renderer(frames))], 1)


class ClipEmbeddings(nn.Module):
    """Outputs the classifier's embedding and each stream's pooled features.

    The pooled features retain information that training discards and that teaching new classes needs.
    """

    def __init__(self, network: SegCodeNet) -> None:
        super().__init__()
        self.classifier, self.widths, self.pool = network.classifier, network.widths, SignedRootPool()

    def forward(self, features: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        streams = dict(zip(self.widths, torch.split(features, list(self.widths.values()), 2), strict=True))
        return self.classifier(streams, mask).embedding, *(self.pool(stream, mask)[0] for stream in streams.values())


def get_export_error(config: Mapping[str, Any]) -> str | None:
    network_config = msgspec.convert(config, SegCodeNetConfig)
    if network_config.masks != "teacher":
        return None
    return (
        f"this run was trained on the masks of {network_config.segmenter}, which is too large for the board. "
        "Train again with --masks small, so that the classifier is trained on the masks that the device computes."
    )


def restore_deployable(config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> Deployable:
    network_config = msgspec.convert(config, SegCodeNetConfig)
    network = restore_segcodenet(network_config, weights)
    backbones = [network_config.backbone, *([STUDENT_BACKBONE] if network.mask_renderer else [])]
    return Deployable(
        network_config.build_layout(),
        {"streams": FrameEncoder(network), "clip": ClipEmbeddings(network)},
        tuple(map(format_backbone_credit, dict.fromkeys(backbones))),
    )
