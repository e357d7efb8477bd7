"""Binds a frame and 24 IMU samples in each of eight windows, fuses them, and averages the windows."""

from collections.abc import Mapping

import torch
from msgspec import Struct, field
from torch import Tensor, nn

from browline.inference.layout import Modality
from browline_models.stored_keys import create_alias
from browline_models.tbn import imu_branch
from browline_models.tbn.rgb_branch import GOOGLENET, RgbBranch

WINDOW_COUNT = 8
FUSED_WIDTH = 512
DROPOUT = 0.5
_CHANNELS = {"acc": slice(0, 3), "gyro": slice(3, 6)}


class TbnConfig(Struct, frozen=True):
    modalities: tuple[Modality, ...] = field(name="modalities")
    window_s: float = field(name="window_s")
    """The duration that the eight binding windows cover."""
    backbone: str = field(name="backbone", default=GOOGLENET)
    size: int = field(name="size", default=224)
    trained_blocks: int | None = field(name="trained_blocks", default=None)

    @property
    def has_imu(self) -> bool:
        return self.modalities != ("rgb",)


class Tbn(nn.Module):
    """The temporal binding network.

    A batch has `frames` [batch, WINDOW_COUNT, size, size, 3] or their cached `frozen_features`; `imu` [batch, steps,
    6] with `imu_mask`; and `positions` [batch, WINDOW_COUNT], the centre of each binding window from 0 to 1.
    """

    rgb_branch: RgbBranch | None = create_alias("sight")
    imu_branches: nn.ModuleDict = create_alias("inertia")

    def __init__(self, config: TbnConfig, class_count: int, *, pretrained: bool = True) -> None:
        super().__init__()
        self.config = config
        self.add_module(
            "sight",
            RgbBranch(config.backbone, config.size, config.trained_blocks, pretrained=pretrained)
            if "rgb" in config.modalities
            else None,
        )
        self.binding = imu_branch.WindowSlicer()
        self.add_module(
            "inertia",
            nn.ModuleDict({name: imu_branch.DeepConvLstm() for name in _CHANNELS if name in config.modalities}),
        )
        self.dropout = nn.Dropout(DROPOUT)
        self.fusion = nn.Linear(
            (self.rgb_branch.width if self.rgb_branch else 0) + imu_branch.WIDTH * len(self.imu_branches), FUSED_WIDTH
        )
        self.classifier = nn.Linear(FUSED_WIDTH, class_count)

    def add_classes(self, count: int) -> None:
        previous = self.classifier
        self.classifier = nn.Linear(FUSED_WIDTH, previous.out_features + count).to(previous.weight.device)
        with torch.no_grad():
            self.classifier.weight[: previous.out_features] = previous.weight
            self.classifier.bias[: previous.out_features] = previous.bias

    def encode_imu(self, samples: Tensor, mask: Tensor, positions: Tensor) -> Tensor:
        """Return the IMU features, [batch * WINDOW_COUNT, width]."""
        windows = self.binding(samples, mask, positions)
        return torch.cat([branch(windows[:, _CHANNELS[name]]) for name, branch in self.imu_branches.items()], 1)

    def fuse_windows(self, features: Tensor) -> Tensor:
        """Fuse each window's concatenated `features` and average over the windows, giving [batch, FUSED_WIDTH]."""
        windows: Tensor = self.dropout(self.fusion(self.dropout(features)).relu())
        return windows.reshape(-1, WINDOW_COUNT, FUSED_WIDTH).mean(1)

    def embed(self, batch: Mapping[str, Tensor]) -> Tensor:
        features = []
        if self.rgb_branch is not None and "frozen_features" in batch:
            frozen_features = batch["frozen_features"].flatten(0, 1).float()
            memory_format = torch.channels_last if frozen_features.dim() == 4 else torch.contiguous_format
            features.append(
                self.rgb_branch.standardiser(
                    self.rgb_branch.trainable(frozen_features.contiguous(memory_format=memory_format))
                )
            )
        elif self.rgb_branch is not None:
            features.append(self.rgb_branch.standardiser(self.rgb_branch(batch["frames"].flatten(0, 1))))
        if self.imu_branches:
            features.append(self.encode_imu(batch["imu"], batch["imu_mask"], batch["positions"]))
        return self.fuse_windows(torch.cat(features, 1))

    def forward(self, batch: Mapping[str, Tensor]) -> Tensor:
        logits: Tensor = self.classifier(self.embed(batch))
        return logits


def restore_tbn(config: TbnConfig, weights: Mapping[str, Tensor]) -> Tbn:
    network = Tbn(config, len(weights["classifier.bias"]), pretrained=False)
    network.load_state_dict(weights)
    return network.eval()
