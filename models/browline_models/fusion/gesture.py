"""Order-sensitive movement features, for raw IMU axes and for optical flow channels."""

import torch
from torch import Tensor, nn

from browline_models.stored_keys import create_alias

FILTER_COUNT = 96
TAP_COUNT = 9
DILATIONS = (1, 2)
RECEPTIVE_FIELD = (TAP_COUNT - 1) * max(DILATIONS) + 1
PHASE_COUNT = 4


def asinh(values: Tensor) -> Tensor:
    """Compute asinh from elementary operators, since not every ONNX exporter supports `torch.asinh`."""
    return torch.sign(values) * torch.log(values.abs() + torch.sqrt(values * values + 1))


class FilterBank(nn.Module):
    """Random causal filters, each on one to three channels. The last output feature is the movement energy."""

    input_gains: Tensor = create_alias("before")
    output_gains: Tensor = create_alias("after")
    energy_weights: Tensor = create_alias("moving")

    def __init__(
        self,
        input_gains: list[float],
        output_gains: list[float],
        energy_weights: list[float],
        generator: torch.Generator,
    ) -> None:
        """Channel c is compressed to `output_gains[c] * asinh(input_gains[c] * x)`.

        This lets int8 resolve both small and large amplitudes. `energy_weights` weights the channels in the movement
        energy.
        """
        super().__init__()
        for name, values in {"before": input_gains, "after": output_gains, "moving": energy_weights}.items():
            self.register_buffer(name, torch.tensor(values)[:, None])
        channels = torch.tensor(output_gains).nonzero()[:, 0]
        self.filters = nn.Conv1d(len(input_gains), FILTER_COUNT, RECEPTIVE_FIELD)
        weight = torch.zeros(FILTER_COUNT, len(input_gains), RECEPTIVE_FIELD)
        for index in range(FILTER_COUNT):
            variant, dilation = index // len(DILATIONS), DILATIONS[index % len(DILATIONS)]
            selected_channels = channels[torch.randperm(len(channels), generator=generator)[: 1 + variant % 3]]
            taps = torch.randn(len(selected_channels), TAP_COUNT, generator=generator)
            if variant % 2:
                taps -= taps.mean(1, keepdim=True)  # half of the filters are zero-mean (high-pass)
            weight[index, selected_channels, RECEPTIVE_FIELD - 1 - (TAP_COUNT - 1) * dilation :: dilation] = (
                taps / taps.norm()
            )
        self.filters.weight.data = weight
        self.filters.bias = nn.Parameter(0.3 * torch.randn(FILTER_COUNT, generator=generator))

    def forward(self, steps: Tensor) -> Tensor:
        channels = asinh(steps.transpose(1, 2) * self.input_gains) * self.output_gains
        responses = self.filters(channels)
        aligned_channels = channels[:, :, RECEPTIVE_FIELD - 1 :]
        energy = torch.sqrt((aligned_channels * aligned_channels * self.energy_weights).sum(1, keepdim=True))
        relu_count = FILTER_COUNT // 2
        return torch.cat(
            [torch.relu(responses[:, :relu_count]), torch.tanh(2 * responses[:, relu_count:]), energy], 1
        ).transpose(1, 2)


class PhasePool(nn.Module):
    """Averages features over four phases that each contain a quarter of the window's movement energy.

    The result is invariant to a gesture's position and speed in the window, but not to time reversal.
    """

    centres: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centres", ((torch.arange(PHASE_COUNT) + 0.5) / PHASE_COUNT)[:, None])

    def forward(self, features: Tensor, mask: Tensor) -> tuple[Tensor]:
        mask = mask[:, None]
        energy = features[:, None, :, FILTER_COUNT]
        mean_energy = energy.sum(2, keepdim=True) / mask.sum(2, keepdim=True).clamp(min=1)
        energy_fraction = (energy + 0.2 * mean_energy + 1e-4) * mask
        energy_fraction = energy_fraction / (energy_fraction.sum(2, keepdim=True) + 1e-9)
        phase_offsets = (energy_fraction.cumsum(2) - energy_fraction / 2 - self.centres) * (2 * PHASE_COUNT)
        weights = torch.exp(-0.5 * phase_offsets * phase_offsets) * energy_fraction
        pooled = weights @ features / (weights.sum(2, keepdim=True) + 1e-9)
        relu_count = FILTER_COUNT // 2
        return (
            torch.cat([torch.sqrt(pooled[:, :, :relu_count] + 1e-3), pooled[:, :, relu_count:FILTER_COUNT]], 2).flatten(
                1
            ),
        )
