"""The checkpoint of a training stage: its resumable state, or its final weights."""

import pickle
from pathlib import Path
from typing import Any

import torch
from msgspec import Struct, ValidationError, convert, field, structs
from torch import Tensor

from browline import atomic
from browline.errors import InputError

DIRECTORY_NAME = "checkpoints"


class Checkpoint(Struct, forbid_unknown_fields=True):
    weights: dict[str, Tensor] = field(name="weights", default_factory=dict)
    epoch: int = field(name="epoch", default=0)
    next_batch: int = field(name="batch", default=0)
    optimiser_states: list[dict[str, Any]] = field(name="optimisers", default_factory=list)
    """The state of each optimiser, followed by the state of the gradient scaler."""
    scores: list[float] = field(name="scores", default_factory=list)
    best_weights: dict[str, Tensor] | None = field(name="best_weights", default=None)
    cpu_s: float = field(name="cpu_s", default=0.0)

    def save(self, path: Path) -> None:
        with atomic.replace_file(path) as temporary_path:
            torch.save({info.encode_name: getattr(self, info.name) for info in structs.fields(self)}, temporary_path)


def load_checkpoint(path: Path) -> Checkpoint:
    """Return an empty checkpoint if `path` does not exist."""
    if not path.exists():
        return Checkpoint()
    try:
        return convert(torch.load(path, map_location="cpu", weights_only=True), Checkpoint)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, ValidationError, LookupError) as error:
        raise InputError(
            f"{path}: this checkpoint is damaged. Delete it, and repeat the command to retrain its stage."
        ) from error
