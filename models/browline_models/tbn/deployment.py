"""The deployed network: each frame is encoded once, and the binding windows are sliced at each decision."""

from collections.abc import Mapping
from math import ceil
from typing import Any

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional

from browline.inference.layout import EncoderSpec, ModelLayout, WindowSpec
from browline.samples import RATE_HZ, SensorName
from browline_models.deployable import Deployable
from browline_models.tbn.imu_branch import find_valid_steps, gather_steps
from browline_models.tbn.network import WINDOW_COUNT, Tbn, TbnConfig, restore_tbn


class WindowEmbedder(nn.Module):
    """Computes the fused embedding from `sensors`. Features of an absent sensor are zero, as under dropout."""

    def __init__(self, network: Tbn, sensors: tuple[SensorName, ...]) -> None:
        super().__init__()
        self.network, self._sensors = network, sensors

    def forward(self, *inputs: Tensor) -> tuple[Tensor]:
        positions = (
            torch.ones_like(inputs[1][:, :1])
            * (torch.arange(WINDOW_COUNT, device=inputs[1].device) + 0.5)
            / WINDOW_COUNT
        )
        features = []
        if "camera" in self._sensors and self.network.rgb_branch is not None:
            features.append(
                self.network.rgb_branch.standardiser(
                    gather_steps(inputs[0], find_valid_steps(inputs[1], positions)).flatten(0, 1)
                )
            )
        if "imu" in self._sensors:
            features.append(self.network.encode_imu(inputs[-2], inputs[-1], positions))
        concatenated = torch.cat(features, 1)
        pad_width = self.network.fusion.in_features - int(concatenated.shape[1])
        return (
            self.network.fuse_windows(
                functional.pad(concatenated, (0, pad_width) if "camera" in self._sensors else (pad_width, 0))
            ),
        )


def get_export_error(config: Mapping[str, Any]) -> None:
    """Every TBN run can be exported."""


def restore_deployable(config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> Deployable:
    """Build one embedding from both sensors and one from each, so that decisions continue if a sensor fails."""
    network = restore_tbn(msgspec.convert(config, TbnConfig), weights)
    window_s, size = network.config.window_s, network.config.size
    encoders: dict[SensorName, EncoderSpec] = {}
    modules: dict[str, nn.Module] = {}
    if network.rgb_branch is not None:
        encoders["camera"] = EncoderSpec("frames", "frames", WINDOW_COUNT / window_s, WINDOW_COUNT, size=size)
        modules["frames"] = network.rgb_branch
    if network.config.has_imu:
        encoders["imu"] = EncoderSpec("imu_samples", "imu", RATE_HZ, ceil(window_s * RATE_HZ), has_graph=False)
    sensors_by_embedding: dict[str, tuple[SensorName, ...]] = {
        "bound": ("camera", "imu"),
        "sight": ("camera",),
        "inertia": ("imu",),
    }
    windows = []
    for embedding_name, sensors in sensors_by_embedding.items():
        if encoders.keys() >= set(sensors):
            windows.append(
                WindowSpec(embedding_name, tuple(encoders[sensor].name for sensor in sensors), (embedding_name,))
            )
            modules[embedding_name] = WindowEmbedder(network, sensors).eval()
    layout = ModelLayout(network.config.modalities, window_s, tuple(encoders.values()), tuple(windows))
    return Deployable(layout, modules, (network.rgb_branch.credit,) if network.rgb_branch else ())
