"""I3D (Carreira and Zisserman, 2017): an Inception-V1 inflated in time, once for RGB and once for optical flow."""

import re
from collections.abc import Mapping
from typing import Any, cast

from torch import Tensor, nn

FEATURE_WIDTH = 1024
CHANNELS = {"rgb": 3, "flow": 2}

# Maps the layer names of the Kinetics checkpoints to torchvision's.
_KINETICS_LAYERS = {"Conv3d_1a_7x7": "conv1", "Conv3d_2b_1x1": "conv2", "Conv3d_2c_3x3": "conv3"}
_KINETICS_BRANCHES = {
    "b0": "branch1",
    "b1a": "branch2.0",
    "b1b": "branch2.1",
    "b2a": "branch3.0",
    "b2b": "branch3.1",
    "b3b": "branch4.1",
}
_SPATIAL_POOLS = ("maxpool1", "maxpool2")


class InflatedInception(nn.Module):
    """Maps [clips, channels, frames, height, width], in the range -1 to 1, to logits."""

    def __init__(self, inception: Any, channels: int, class_count: int) -> None:
        """`inception` is torchvision's GoogLeNet, which also expects inputs from -1 to 1. It is modified in place."""
        super().__init__()
        stem = inception.conv1.conv
        if channels != stem.in_channels:
            stem.weight = nn.Parameter(stem.weight.sum(1, keepdim=True).repeat(1, channels, 1, 1) / channels)
        self.layers = nn.Sequential()
        for name, layer in inception.named_children():
            if name.startswith(("conv", "maxpool", "inception")):
                self.layers.add_module(name, inflate_layer(layer, is_temporal=name not in _SPATIAL_POOLS))
        self.classify = nn.Sequential(nn.Dropout(0.5), nn.Linear(FEATURE_WIDTH, class_count))

    def forward(self, clips: Tensor) -> Tensor:
        return cast(Tensor, self.classify(self.layers(clips).mean((2, 3, 4))))

    def load_kinetics_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Load `weights` from the PyTorch port of DeepMind's checkpoints (`rgb_imagenet.pt`, `flow_imagenet.pt`)."""
        renamed = {_translate_key(name): tensor for name, tensor in weights.items() if "logits" not in name}
        self.layers.load_state_dict(renamed)


def inflate_layer(layer: nn.Module, *, is_temporal: bool = True) -> nn.Module:
    """Repeat each N x N filter N times along time and divide it by N, so a static video gives the 2D response."""
    if isinstance(layer, nn.Conv2d):
        outputs, inputs, kernel_size, _ = layer.weight.shape
        convolution = nn.Conv3d(inputs, outputs, kernel_size, layer.stride[0], kernel_size // 2, bias=False)
        convolution.weight = nn.Parameter(
            layer.weight.detach()[:, :, None].repeat(1, 1, kernel_size, 1, 1) / kernel_size
        )
        return convolution
    if isinstance(layer, nn.BatchNorm2d):
        norm = nn.BatchNorm3d(layer.num_features, layer.eps)
        norm.load_state_dict(layer.state_dict())
        return norm
    if isinstance(layer, nn.MaxPool2d):
        return _SamePool(layer.kernel_size, layer.stride, is_temporal)
    for name, child in layer.named_children():
        setattr(layer, name, inflate_layer(child))
    return layer


class _SamePool(nn.Module):
    """Max pooling with TensorFlow's SAME padding, which accepts a clip of a single frame."""

    def __init__(self, kernel_size: Any, stride: Any, is_temporal: bool) -> None:
        super().__init__()
        self.kernel_sizes, self.strides = (
            (value if is_temporal else 1, value, value) for value in (kernel_size, stride)
        )

    def forward(self, maps: Tensor) -> Tensor:
        padding: list[int] = []
        for length, kernel_size, stride in zip(maps.shape[2:], self.kernel_sizes, self.strides, strict=True):
            pad_size = max(kernel_size - (length % stride or stride), 0)
            padding = [pad_size // 2, pad_size - pad_size // 2, *padding]
        # The input comes from a ReLU, so zero padding does not change the maximum.
        return nn.functional.max_pool3d(nn.functional.pad(maps, padding), self.kernel_sizes, self.strides)


def _translate_key(kinetics_key: str) -> str:
    layer, *suffix_parts = kinetics_key.removeprefix("module.").replace(".conv3d.", ".conv.").split(".")
    if match := re.fullmatch(r"Mixed_(\d)([b-f])", layer):
        layer = f"inception{match[1]}{chr(ord(match[2]) - 1)}"
    return ".".join(
        [_KINETICS_LAYERS.get(layer, layer), *(_KINETICS_BRANCHES.get(part, part) for part in suffix_parts)]
    )


def get_export_error(config: Mapping[str, Any]) -> str:
    return (
        "I3D is a comparison baseline and cannot be exported. Its 3D convolutions cannot reuse per-frame features, "
        "so each decision would process the full window, and TV-L1 flow alone is slower than real time. "
        "Score the run with `browline eval RUN DATASET`; for the device, train the default or --arch segcodenet."
    )
