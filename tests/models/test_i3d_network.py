import pytest
import torch
import torchvision
from torch import nn

from browline_models.i3d import InflatedInception, inflate_layer


def create_inception():
    return torchvision.models.GoogLeNet(aux_logits=False, init_weights=False).eval()


@torch.no_grad()
def test_inflated_block_on_static_video_matches_2d_block_on_image():
    block, image = create_inception().inception3a, torch.rand(1, 192, 4, 4)
    expected = block(image)
    actual = inflate_layer(block).eval()(image[:, :, None].repeat(1, 1, 3, 1, 1))
    torch.testing.assert_close(actual[:, :, 1], expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("frames", [1, 9])
@torch.no_grad()
def test_flow_of_any_length_gives_logits(frames):
    assert InflatedInception(create_inception(), 2, 5).eval()(torch.rand(1, 2, frames, 33, 33)).shape == (1, 5)


def test_kinetics_weights_load_into_every_layer():
    """The names and shapes come from the I3D paper, independently of the implementation."""
    weights = {"logits.conv3d.weight": torch.zeros(400, 1024, 1, 1, 1)}

    def add_unit(name, inputs, outputs, kernel_size):
        weights[f"{name}.conv3d.weight"] = torch.tensor(float(len(weights))).expand(
            outputs, inputs, kernel_size, kernel_size, kernel_size
        )
        weights.update({f"{name}.bn.{part}": torch.ones(outputs) for part in ("weight", "bias")})
        weights.update({f"{name}.bn.running_{part}": torch.ones(outputs) for part in ("mean", "var")})

    add_unit("Conv3d_1a_7x7", 3, 64, 7)
    add_unit("Conv3d_2b_1x1", 64, 64, 1)
    add_unit("Conv3d_2c_3x3", 64, 192, 3)
    inputs = 192
    for name, (b0, b1a, b1b, b2a, b2b, b3b) in {
        "3b": (64, 96, 128, 16, 32, 32),
        "3c": (128, 128, 192, 32, 96, 64),
        "4b": (192, 96, 208, 16, 48, 64),
        "4c": (160, 112, 224, 24, 64, 64),
        "4d": (128, 128, 256, 24, 64, 64),
        "4e": (112, 144, 288, 32, 64, 64),
        "4f": (256, 160, 320, 32, 128, 128),
        "5b": (256, 160, 320, 32, 128, 128),
        "5c": (384, 192, 384, 48, 128, 128),
    }.items():
        for branch, outputs in {"b0": b0, "b1a": b1a, "b2a": b2a, "b3b": b3b}.items():
            add_unit(f"Mixed_{name}.{branch}", inputs, outputs, 1)
        add_unit(f"Mixed_{name}.b1b", b1a, b1b, 3)
        add_unit(f"Mixed_{name}.b2b", b2a, b2b, 3)
        inputs = b0 + b1b + b2b + b3b

    network = InflatedInception(create_inception(), 3, 5)
    network.load_kinetics_weights(weights)
    assert torch.equal(network.layers.inception4e.branch3[1].conv.weight, weights["Mixed_4f.b2b.conv3d.weight"])
    assert all(layer.weight.min() >= 1 for layer in network.modules() if isinstance(layer, nn.Conv3d))
