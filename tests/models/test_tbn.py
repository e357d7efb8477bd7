import msgspec
import numpy as np
import pytest
import torch

from browline.errors import InputError
from browline.inference.networks import Networks
from browline_export.convert.to_onnx import export_float_graphs
from browline_models.tbn.deployment import restore_deployable
from browline_models.tbn.imu_branch import DeepConvLstm, WindowSlicer, compute_signals
from browline_models.tbn.network import Tbn, TbnConfig
from browline_models.tbn.rgb_branch import RgbBranch
from tests.support.release_clips import TINY_BACKBONE

CENTRES = (torch.arange(8)[None] + 0.5) / 8


def test_angle_is_trapezoidal_integral_of_mean_centred_gyro():
    samples = torch.zeros(1, 5, 6)
    samples[0, :, 3] = torch.tensor([35, 60, 10, -65, 999])  # the mean of the first four is 10; the last is padding
    angle = compute_signals(samples, torch.tensor([[1.0, 1, 1, 1, 0]]))[0, :4, 3]
    assert angle.tolist() == pytest.approx([0, 1.5, 2.5, 1.0])


def test_window_has_24_centred_samples_with_edge_padding():
    samples = torch.arange(80.0)[None, :, None].expand(1, 80, 6)
    windows = WindowSlicer()(samples, torch.ones(1, 80), CENTRES)[:, 0]
    assert windows[3].tolist() == list(range(35 - 12, 35 + 12))
    assert windows[0].tolist() == [0] * 7 + list(range(17))
    assert windows[7].tolist() == [*range(63, 80), *[79] * 7]


def test_the_branches_have_the_papers_sizes():
    branch = DeepConvLstm()
    assert branch(torch.zeros(2, 3, 24)).shape == (2, 1024)
    convolutions, lstm = 64 * (3 * 5 + 1) + 3 * 64 * (64 * 5 + 1), 4 * 128 * ((64 + 128 + 2) + (128 + 128 + 2))
    assert sum(parameter.numel() for parameter in branch.parameters()) == convolutions + lstm
    network = Tbn(TbnConfig(("rgb", "acc", "gyro"), 2, "googlenet:random", 64, trained_blocks=2), 32)
    assert network.fusion.weight.shape == (512, 3 * 1024)
    assert [type(block).__name__ for block in network.rgb_branch.trainable][:2] == ["Inception", "Inception"]


def test_splitting_backbone_changes_trainable_parameters_but_not_output():
    frames, outputs, trainable_counts = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8), [], []
    for trained_blocks in (None, 2, 1, 0):
        torch.manual_seed(0)
        rgb_branch = RgbBranch(TINY_BACKBONE, 32, trained_blocks)
        outputs.append(rgb_branch(frames))
        trainable_counts.append(
            sum(parameter.numel() for parameter in rgb_branch.parameters() if parameter.requires_grad)
        )
    assert all(torch.allclose(output, outputs[0]) for output in outputs)
    assert trainable_counts[0] > trainable_counts[1] > trainable_counts[2] > trainable_counts[3] == 0


@pytest.mark.parametrize(
    ("name", "size", "blocks", "message"),
    [
        (TINY_BACKBONE, 32, 99, "cannot be split"),
        ("test_vit:random", 160, 1, "cannot be split"),
        ("vit_tiny_patch16_224:random", 32, 0, "32 px"),
    ],
)
def test_backbone_incompatible_with_options_is_rejected(name, size, blocks, message):
    with pytest.raises(InputError, match=message):
        RgbBranch(name, size, blocks)


def test_adding_classes_preserves_old_logits():
    network = Tbn(TbnConfig(("acc",), 2), 2).eval()
    batch = {"imu": torch.randn(1, 50, 6), "imu_mask": torch.ones(1, 50), "positions": CENTRES}
    before = network(batch)
    network.add_classes(3)
    assert network(batch).shape == (1, 5)
    assert torch.allclose(network(batch)[:, :2], before, atol=1e-6)


def test_exported_graphs_match_torch_embedding_on_partial_window():
    torch.manual_seed(0)
    network = Tbn(TbnConfig(("rgb", "acc", "gyro"), 4, TINY_BACKBONE, 32), 3).eval()
    frames, samples = torch.randint(256, (4, 32, 32, 3), dtype=torch.uint8), torch.randn(2, 50, 6)
    batch = {"frames": frames.repeat_interleave(2, 0).expand(2, -1, -1, -1, -1), "positions": CENTRES.expand(2, -1)}
    expected = network.embed(batch | {"imu": samples, "imu_mask": torch.ones(2, 50)}).detach().numpy()

    deployable = restore_deployable(msgspec.to_builtins(network.config), network.state_dict())
    networks, layout = Networks.from_onnx(deployable.layout, export_float_graphs(deployable)), deployable.layout
    frame_features = networks.encode(layout.encoders[0], frames.numpy())
    # On the device, a partial window is padded at its start.
    latest = {"frames": np.stack([frame_features, frame_features]), "imu_samples": samples.numpy()}
    features = {name: np.concatenate([0 * values, values], 1) for name, values in latest.items()}
    masks = {name: values.any(2) for name, values in features.items()}
    np.testing.assert_allclose(networks.fuse(layout.windows[0], features, masks)["bound"], expected, atol=1e-5)
    assert [set(layout.get_embedding_sensors(name)) for name in layout.embedding_names] == [
        {"camera", "imu"},
        {"camera"},
        {"imu"},
    ]
