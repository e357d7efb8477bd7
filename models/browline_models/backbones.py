"""Pretrained image backbones and their input normalisation."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import timm
import torch
from torch import Tensor, nn

from browline.errors import InputError


@contextmanager
def translate_download_error(name: str, source: str, hint: str = "") -> Iterator[None]:
    """Raise `InputError` if the block fails to download the weights of `name`. `hint` offers an alternative."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"the weights of {name} could not be fetched from {source} ({error}). "
            f"Check the connection{hint}; weights are downloaded only once."
        ) from error


def create_timm_backbone(name: str, *, pretrained: bool = True) -> Any:
    """Create timm model `name` without its classifier. The suffix `:random` selects random weights and no download."""
    name, random_suffix, _ = name.partition(":random")
    if not timm.is_model(name):
        raise InputError(f"timm has no backbone called {name!r}. `timm.list_models(pretrained=True)` lists them.")
    with translate_download_error(name, "Hugging Face", " and the name"):
        return timm.create_model(name, pretrained=pretrained and not random_suffix, num_classes=0)


def format_backbone_credit(name: str) -> str:
    return f"Backbone: {name}, from timm (huggingface.co/timm), under its own licence."


class ImageNormaliser(nn.Module):
    """Converts uint8 [n, height, width, 3] to float [n, 3, height, width], normalised with `mean` and `std`."""

    gain: Tensor
    offset: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("gain", (1 / 255 / torch.tensor(std))[:, None, None])
        self.register_buffer("offset", (-torch.tensor(mean) / torch.tensor(std))[:, None, None])

    def forward(self, frames: Tensor) -> Tensor:
        # Scale flattened rows: in onnxruntime, broadcasting over three channels takes a third of the inference time.
        _, height, width, _ = map(int, frames.shape)
        gain, offset = (values.flatten().repeat(width) for values in (self.gain, self.offset))
        return (frames.flatten(2).float() * gain + offset).reshape(-1, height, width, 3).permute(0, 3, 1, 2)
