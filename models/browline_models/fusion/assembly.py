"""Builds the default architecture for a set of modalities and a window duration."""

from collections.abc import Mapping
from math import ceil
from typing import Any

import msgspec
import torch
from msgspec import Struct, field
from torch import Tensor, nn

from browline.inference.layout import MOTION_RATE_HZ, EncoderSpec, Modality, ModelLayout, WindowSpec
from browline.samples import RATE_HZ
from browline_models.backbones import format_backbone_credit
from browline_models.deployable import Deployable
from browline_models.fusion.appearance import Backbone, RandomFilterEncoder, SignedRootPool
from browline_models.fusion.gesture import RECEPTIVE_FIELD, FilterBank, PhasePool
from browline_models.fusion.rhythm import RhythmFeatures

DEFAULT_BACKBONE = "mobilenetv2_100.ra_in1k"
SKETCH, SKETCH_SIZE = "sketch", 64
# Appearance changes slowly and the backbone dominates CPU time. Its rate is higher when it is the only encoder.
APPEARANCE_RATE_HZ, APPEARANCE_ONLY_RATE_HZ = 0.2, 1.0
# Brings the `MOTION_CHANNELS` to a similar scale. They are already compressed, so asinh is nearly linear on them.
_MOTION_GAINS = [1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 3, 1, 0.3]


class FusionConfig(Struct, frozen=True):
    modalities: tuple[Modality, ...] = field(name="modalities")
    window_s: float = field(name="window_s")
    backbone: str = field(name="backbone", default=DEFAULT_BACKBONE)
    size: int = field(name="size", default=224)
    has_motion: bool = field(name="has_motion", default=True)
    seed: int = field(name="seed", default=0)


def build_fusion_model(config: FusionConfig, *, pretrained: bool = True) -> Deployable:
    """Build up to four embeddings: `rhythm` and `gesture` from the IMU, `sight` and `motion` from the camera."""
    encoders: list[EncoderSpec] = []
    windows: list[WindowSpec] = []
    modules: dict[str, nn.Module] = {}
    credits: tuple[str, ...] = ()

    def add_embedding(
        embedding_name: str, encoder: EncoderSpec, encoder_module: nn.Module | None, pool: nn.Module
    ) -> None:
        encoders.append(encoder)
        windows.append(WindowSpec(embedding_name, (encoder.name,), (embedding_name,)))
        modules.update(
            {embedding_name: pool} if encoder_module is None else {encoder.name: encoder_module, embedding_name: pool}
        )

    def count_steps(rate_hz: float) -> int:
        return max(ceil(config.window_s * rate_hz), 2)

    def create_generator() -> torch.Generator:
        """Each encoder gets its own generator, so its weights do not depend on which other encoders exist."""
        return torch.Generator().manual_seed(config.seed)

    has_acc, has_gyro = "acc" in config.modalities, "gyro" in config.modalities
    if has_acc or has_gyro:
        imu_spec = EncoderSpec("imu_samples", "imu", RATE_HZ, count_steps(RATE_HZ), has_graph=False)
        add_embedding("rhythm", imu_spec, None, RhythmFeatures(imu_spec.step_count, has_acc, has_gyro))
        filter_bank = FilterBank(
            [1 / 8] * 3 + [1.0] * 3,
            [1.5 * has_acc] * 3 + [1.0 * has_gyro] * 3,
            [0.0] * 3 + [1.0] * 3,
            create_generator(),
        )
        add_embedding(
            "gesture",
            EncoderSpec("imu_filters", "imu", RATE_HZ, imu_spec.step_count, RECEPTIVE_FIELD),
            filter_bank,
            PhasePool(),
        )
    if "rgb" in config.modalities:
        appearance_encoder: nn.Module = RandomFilterEncoder(create_generator())
        if config.backbone != SKETCH:
            appearance_encoder, credits = (
                Backbone(config.backbone, config.size, pretrained=pretrained),
                (format_backbone_credit(config.backbone),),
            )
        rate_hz = APPEARANCE_RATE_HZ if has_acc or has_gyro or config.has_motion else APPEARANCE_ONLY_RATE_HZ
        add_embedding(
            "sight",
            EncoderSpec("frames", "frames", rate_hz, count_steps(rate_hz), size=config.size),
            appearance_encoder,
            SignedRootPool(),
        )
        if config.has_motion:
            energy_weights = [1.0, 1.0] + [0.0] * (len(_MOTION_GAINS) - 2)
            filter_bank = FilterBank(
                [gain / 8 for gain in _MOTION_GAINS], [8.0] * len(energy_weights), energy_weights, create_generator()
            )
            add_embedding(
                "motion",
                EncoderSpec("motion_filters", "motion", MOTION_RATE_HZ, count_steps(MOTION_RATE_HZ), RECEPTIVE_FIELD),
                filter_bank,
                PhasePool(),
            )
    layout = ModelLayout(config.modalities, config.window_s, tuple(encoders), tuple(windows))
    return Deployable(layout, {name: module.eval() for name, module in modules.items()}, credits)


def get_export_error(config: Mapping[str, Any]) -> None:
    """Every fusion run can be exported."""


def restore_deployable(config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> Deployable:
    deployable = build_fusion_model(msgspec.convert(config, FusionConfig), pretrained=False)
    nn.ModuleDict(deployable.modules).load_state_dict(weights)
    return deployable
