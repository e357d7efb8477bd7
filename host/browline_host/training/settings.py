"""The user's options for a training run. None selects the architecture's default."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from browline.logs import LogHints

if TYPE_CHECKING:  # `--help` loads this module, and must not import NumPy
    from browline.datasets.splits import SplitBy
    from browline.inference.layout import Modality
    from browline_models.segcodenet.assembly import MaskSource, ObjectTable


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """The field names are the keys of settings.json and the parameter names of the CLI options."""

    arch: str = "fusion"
    modalities: "tuple[Modality, ...] | None" = None
    backbone: str | None = None
    size: int | None = None
    window_s: float | None = None
    seed: int = 0
    split_by: "SplitBy | None" = None
    hints: LogHints = field(default_factory=LogHints)
    credit: str | None = None
    groups: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """The name and the members of each group."""
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    imu_learning_rate: float | None = None
    decay_at: tuple[int, ...] | None = None
    trained_blocks: int | None = None
    frozen_batch_norm: bool | None = None
    mixed_precision: bool | None = None
    frames: int | None = None
    starts: int | None = None
    masks: "MaskSource | None" = None
    segmenter: str | None = None
    objects: "ObjectTable | None" = None
    mask_epochs: int | None = None
    unlabelled: tuple[Path, ...] = ()
    fine_tune_epochs: int | None = None
    hidden: int | None = None
    stream_attention: bool = True
    frame_attention: bool = True
    subtract_clip_mean: bool = False
    weights: tuple[str, ...] = ()

    def get_overrides(self) -> dict[str, object]:
        """Return the settings that differ from their defaults."""
        defaults = vars(TrainSettings())
        return {name: value for name, value in vars(self).items() if value != defaults[name]}


COMMON_SETTINGS = frozenset(
    {"arch", "modalities", "backbone", "size", "window_s", "seed", "split_by", "hints", "credit", "groups"}
)
"""The settings that every architecture accepts. Each lists its other settings in `SUPPORTED_SETTINGS`."""
