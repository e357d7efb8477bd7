"""The IMU branches: acceleration and angle, sliced into binding windows, with a DeepConvLSTM for each."""

import torch
from torch import Tensor, nn

from browline.samples import RATE_HZ
from browline_models.stored_keys import create_alias
from browline_models.tbn.standardisation import Standardiser

WINDOW_SAMPLES = 24
KERNEL_SIZE, CONVOLUTION_COUNT, FILTER_COUNT, HIDDEN_SIZE = 5, 4, 64, 128
WIDTH = (WINDOW_SAMPLES - CONVOLUTION_COUNT * (KERNEL_SIZE - 1)) * HIDDEN_SIZE


def compute_signals(samples: Tensor, mask: Tensor) -> Tensor:
    """Return [batch, steps, 6]: acceleration, and angle as the trapezoidal integral of the mean-centred gyro."""
    is_valid = mask[..., None]
    angular_rate = samples[..., 3:]
    angular_rate = angular_rate - (angular_rate * is_valid).sum(1, keepdim=True) / is_valid.sum(1, keepdim=True).clamp(
        min=1
    )
    trapezoids = (angular_rate[:, 1:] + angular_rate[:, :-1]) * is_valid[:, 1:] * is_valid[:, :-1] / (2 * RATE_HZ)
    angle = torch.cat([torch.zeros_like(angular_rate[:, :1]), trapezoids.cumsum(1)], 1)
    return torch.cat([samples[..., :3], angle], 2)


def find_valid_steps(mask: Tensor, fractions: Tensor) -> Tensor:
    """Return the index of the valid step at each of `fractions` (0 to 1) of the valid steps, as [batch, n]."""
    ranks = mask.cumsum(1)
    target_ranks = torch.minimum((fractions * ranks[:, -1:]).floor(), ranks[:, -1:] - 1)
    return (ranks[:, None] <= target_ranks[..., None]).sum(2)


def gather_steps(values: Tensor, steps: Tensor) -> Tensor:
    """Select `steps` [batch, n] from `values` [batch, steps, width]."""
    return values.gather(1, steps[..., None].expand(-1, -1, values.shape[2]))


class WindowSlicer(nn.Module):
    """Slices the standardised signals into windows centred on `positions`, repeating the edge samples as padding."""

    standardiser: Standardiser = create_alias("standard")

    def __init__(self) -> None:
        super().__init__()
        self.add_module("standard", Standardiser(6))

    def fit_standardiser(self, samples: Tensor, mask: Tensor) -> None:
        self.standardiser.fit(compute_signals(samples, mask)[mask > 0])

    def forward(self, samples: Tensor, mask: Tensor, positions: Tensor) -> Tensor:
        """Return [batch * positions, 6, WINDOW_SAMPLES]."""
        standardised = self.standardiser(compute_signals(samples, mask)) * mask[..., None]
        first, last = (find_valid_steps(mask, torch.full_like(positions[:, :1], fraction)) for fraction in (0, 1))
        offsets = torch.arange(WINDOW_SAMPLES, device=samples.device) - WINDOW_SAMPLES // 2
        steps = (find_valid_steps(mask, positions)[..., None] + offsets).flatten(1)
        windows = gather_steps(standardised, torch.minimum(torch.maximum(steps, first), last))
        return windows.reshape(-1, WINDOW_SAMPLES, 6).transpose(1, 2)


class DeepConvLstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.Sequential()
        for channels in (3, *[FILTER_COUNT] * (CONVOLUTION_COUNT - 1)):
            convolution = nn.Conv1d(channels, FILTER_COUNT, KERNEL_SIZE)
            # With torch's default initialisation, activations vanish over four layers without normalisation.
            nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
            self.convolutions.extend([convolution, nn.ReLU()])
        self.lstm = nn.LSTM(FILTER_COUNT, HIDDEN_SIZE, num_layers=2, batch_first=True)

    def forward(self, windows: Tensor) -> Tensor:
        """Map [n, 3, WINDOW_SAMPLES] to [n, WIDTH]."""
        outputs: Tensor = self.lstm(self.convolutions(windows).transpose(1, 2))[0]
        return outputs.flatten(1)
