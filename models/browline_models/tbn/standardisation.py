"""Standardises each channel to mean 0 and standard deviation 1, with statistics computed before training."""

import torch
from torch import Tensor, nn

MIN_DEVIATION = 1e-3


class Standardiser(nn.Module):
    """Acts as the identity until `fit` is called."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channel_count))
        self.register_buffer("deviation", torch.ones(channel_count))

    def fit(self, rows: Tensor, *, shared_scale: bool = False) -> None:
        """With `shared_scale`, all channels have one deviation, so low-variance channels are not amplified."""
        variance = rows.var(0, correction=0)
        self.mean.copy_(rows.mean(0))
        self.deviation.copy_((variance.mean() if shared_scale else variance).sqrt().clamp(min=MIN_DEVIATION))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.deviation
