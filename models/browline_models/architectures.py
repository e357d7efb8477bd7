"""The registry of architectures. `--help` loads this module, so it names their modules without importing them."""

import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

from browline.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from browline_models.deployable import Deployable

ARCHITECTURES = {
    "fusion": ("browline_models.fusion.assembly", "browline_host.training.fusion"),
    "tbn": ("browline_models.tbn.deployment", "browline_host.training.tbn.recipe"),
    "segcodenet": ("browline_models.segcodenet.assembly", "browline_host.training.segcodenet.run"),
    "i3d": ("browline_models.i3d", "browline_host.training.i3d"),
}
"""The model module and the training module of each architecture.

The model module defines `get_export_error(config)` and, if it can be exported, `restore_deployable(config, weights)`.
The training module implements `browline_host.training.architectures.TrainingModule`.
"""


def get_export_error(architecture: str, config: Mapping[str, Any]) -> str | None:
    """Return the reason why a run with this `architecture` and `config` cannot be exported, or None."""
    if architecture not in ARCHITECTURES:
        return f"the run's architecture {architecture!r} is unknown to this version. Upgrade Browline."
    return cast(str | None, importlib.import_module(ARCHITECTURES[architecture][0]).get_export_error(config))


def build_deployable(architecture: str, config: Mapping[str, Any], weights: Mapping[str, "Tensor"]) -> "Deployable":
    if reason := get_export_error(architecture, config):
        raise InputError(reason)
    return cast(
        "Deployable", importlib.import_module(ARCHITECTURES[architecture][0]).restore_deployable(config, weights)
    )
