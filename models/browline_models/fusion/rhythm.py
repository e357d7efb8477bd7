"""Spectral and amplitude features of head movement that are invariant to the sensor's mounting.

Samples are rotated into the head frame: up opposes gravity, and the lateral axis is the principal axis of horizontal
rotation. This leaves left and right ambiguous, so every feature is mirror-invariant.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

from browline.samples import GRAVITY_M_S2, RATE_HZ
from browline_models.fusion.gesture import asinh
from browline_models.stored_keys import create_alias

POWER_BANDS_HZ = (0, 0.2, 0.4, 0.7, 1.1, 1.6, 2.2, 3, 4, 5.5, 8, 13)
COHERENCE_BANDS_HZ = (0, 0.5, 1.3, 3, 13)
LAGS = (1, 2, 4, 7, 11, 16, 24, 36, 54)
AMPLITUDE_LEVELS = (0.02, 0.05, 0.12, 0.3, 0.8, 2.0)
ANGULAR_RATE_GAIN = 5  # scales rad/s to a magnitude similar to m/s2
# Rows of the head-frame signals: vertical, forward and lateral acceleration; angular rate about the vertical, lateral
# and forward axes; pitch and yaw; vertical velocity and height. Rows of equal parity change sign together under
# mirroring.
PARITY = torch.tensor([0, 1, 1, 0, 1, 1, 1, 1, 0, 0])
MEASURED_ROW_COUNT = 6
FORWARD_ROWS = [1, 4, 6]  # rows whose sign depends on the forward direction


def _compute_cross_product(a: Tensor, b: Tensor) -> Tensor:
    return a[:, [1, 2, 0]] * b[:, [2, 0, 1]] - a[:, [2, 0, 1]] * b[:, [1, 2, 0]]


def _compute_dot_product(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)


def _normalise_vectors(vectors: Tensor) -> Tensor:
    return vectors / torch.sqrt(_compute_dot_product(vectors, vectors) + 1e-12)


class MovingAverage(nn.Module):
    """A weighted moving average over the valid steps of [batch, rows, steps]. Missing steps must be zero."""

    kernel: Tensor

    def __init__(self, step_count: int, width: float, power: int = 2) -> None:
        super().__init__()
        distances = (torch.arange(step_count)[:, None] - torch.arange(step_count)).abs() / width
        kernel = torch.exp(-(distances**power) / power)
        self.register_buffer("kernel", kernel * (kernel > 1e-4))  # denormal numbers are slow

    def forward(self, rows: Tensor, mask: Tensor) -> Tensor:
        sums = torch.cat([rows, mask], 1) @ self.kernel
        return sums[:, :-1] * (mask / (sums[:, -1:] + 1e-6))


class HeadFrameTransform(nn.Module):
    """Converts [batch, 6, steps] in the sensor frame to the ten head-frame signals of `PARITY`."""

    fixed_direction: Tensor = create_alias("arbitrary")
    short_average: MovingAverage = create_alias("brief")
    slow_average: MovingAverage = create_alias("slow")

    def __init__(self, step_count: int, has_acc: bool, has_gyro: bool) -> None:
        super().__init__()
        self.has_acc, self.has_gyro = has_acc, has_gyro
        self.add_module("brief", MovingAverage(step_count, 5))
        self.add_module("slow", MovingAverage(step_count, RATE_HZ, power=1))
        self.register_buffer("arbitrary", torch.tensor([[0.53], [0.62], [0.58]]))

    def forward(self, samples: Tensor, mask: Tensor, mean_weights: Tensor) -> Tensor:
        accel = samples[:, :3] if self.has_acc else self.fixed_direction * GRAVITY_M_S2 * mask
        angular_rate = (
            samples[:, 3:]
            if self.has_gyro
            else _compute_cross_product(accel, accel.roll(1, 2)) * (RATE_HZ / GRAVITY_M_S2**2)
        )
        local_means = self.short_average(
            torch.cat([accel, angular_rate, _compute_dot_product(angular_rate, angular_rate)], 1), mask
        )
        # Estimate the gyro bias as the mean rate weighted by inverse squared local variance, so no calibration is
        # needed.
        local_variance = (
            local_means[:, 6:] - _compute_dot_product(local_means[:, 3:6], local_means[:, 3:6])
        ).abs() + 1e-4
        bias_weights = mask / (local_variance * local_variance)
        angular_rate = (
            angular_rate - angular_rate @ bias_weights.transpose(1, 2) / (bias_weights.sum(2, keepdim=True) + 1e-9)
        ) * mask

        # Complementary filter: the gyro gives the change of the gravity vector, the accelerometer its mean direction.
        gravity_change = _compute_cross_product(local_means[:, :3], angular_rate).cumsum(2) * (mask / RATE_HZ)
        up = _normalise_vectors(gravity_change + self.slow_average(accel - gravity_change, mask))
        vertical_accel, yaw_rate = _compute_dot_product(accel, up), _compute_dot_product(angular_rate, up)
        horizontal_accel, horizontal_rate = accel - vertical_accel * up, angular_rate - yaw_rate * up

        mean_up = _normalise_vectors(up @ mean_weights)
        scatter = horizontal_rate @ horizontal_rate.transpose(1, 2)
        for _ in range(2):  # power iteration for the leading eigenvector: two fourth powers
            scatter = scatter / (scatter.abs().sum((1, 2), keepdim=True) + 1e-12)
            scatter = scatter @ scatter
            scatter = scatter @ scatter
        forward = _normalise_vectors(
            _compute_cross_product(mean_up, _normalise_vectors(scatter @ self.fixed_direction))
        )
        axes = torch.cat([forward, _compute_cross_product(forward, mean_up)], 2).transpose(1, 2)

        centred_signals = torch.cat(
            [vertical_accel, axes[:, :1] @ up * 10, yaw_rate.cumsum(2) * (ANGULAR_RATE_GAIN / RATE_HZ)], 1
        )
        centred_signals = (centred_signals - centred_signals @ mean_weights) * mask
        velocity = self._integrate_rate(centred_signals[:, :1], mask)
        head_rates = torch.cat([yaw_rate, (axes @ horizontal_rate).flip(1)], 1) * ANGULAR_RATE_GAIN
        return torch.cat(
            [
                centred_signals[:, :1],
                axes @ horizontal_accel,
                head_rates,
                centred_signals[:, 1:],
                velocity,
                self._integrate_rate(velocity, mask),
            ],
            1,
        )

    def _integrate_rate(self, rate: Tensor, mask: Tensor) -> Tensor:
        integral = rate.cumsum(2) * (mask * (2 / RATE_HZ))
        return integral - self.slow_average.forward(integral, mask)


class Spectrum(nn.Module):
    """Band powers, cross-spectral coherence and autocorrelation of the signals."""

    fourier: Tensor
    bands: Tensor
    coarse_bands: Tensor
    lags: Tensor
    pairs: Tensor

    def __init__(self, step_count: int) -> None:
        super().__init__()
        frequencies_hz = torch.fft.rfftfreq(step_count, 1 / RATE_HZ)
        # Reduce the phase in integers, so that the table has few distinct values and compresses well.
        angle = (
            torch.outer(torch.arange(step_count), torch.arange(len(frequencies_hz)))
            % step_count
            * (2 * torch.pi / step_count)
        )
        self.register_buffer("fourier", torch.cat([angle.cos(), angle.sin()], 1))
        for name, edges in {"bands": POWER_BANDS_HZ, "coarse_bands": COHERENCE_BANDS_HZ}.items():
            self.register_buffer(
                name, torch.stack([(frequencies_hz >= a) & (frequencies_hz < b) for a, b in pairwise(edges)], 1).float()
            )
        self.register_buffer("lags", angle[[lag for lag in LAGS if lag < step_count / 2]].cos().T.contiguous())
        pairs = torch.triu_indices(MEASURED_ROW_COUNT, MEASURED_ROW_COUNT, 1)
        is_same_parity = PARITY[pairs[0]] == PARITY[pairs[1]]
        self.same_parity_count = int(is_same_parity.sum())
        self.register_buffer("pairs", torch.cat([pairs[:, is_same_parity], pairs[:, ~is_same_parity]], 1))

    def forward(self, tapered: Tensor) -> list[Tensor]:
        real, imaginary = (tapered @ self.fourier).chunk(2, 2)
        power = real * real + imaginary * imaginary
        a, b = self.pairs
        band_amplitudes = torch.sqrt(power @ self.coarse_bands + 1e-5)
        scale = band_amplitudes[:, a] * band_amplitudes[:, b]
        in_phase = (real[:, a] * real[:, b] + imaginary[:, a] * imaginary[:, b]) @ self.coarse_bands / scale
        quadrature = (imaginary[:, a] * real[:, b] - real[:, a] * imaginary[:, b]) @ self.coarse_bands / scale
        return [
            0.5 * torch.log(power @ self.bands + 1e-5),
            in_phase[:, : self.same_parity_count],
            quadrature[:, : self.same_parity_count],
            torch.sqrt(in_phase * in_phase + quadrature * quadrature),
            power @ self.lags / (power.sum(2, keepdim=True) + 1e-4),
        ]


class RhythmFeatures(nn.Module):
    levels: Tensor
    noise_filter: MovingAverage = create_alias("quick")
    pairs: Tensor
    even: Tensor
    odd: Tensor

    def __init__(self, step_count: int, has_acc: bool, has_gyro: bool) -> None:
        super().__init__()
        self.axes = HeadFrameTransform(step_count, has_acc, has_gyro)
        self.spectrum = Spectrum(step_count)
        self.add_module("quick", MovingAverage(step_count, 2))
        self.register_buffer("levels", torch.tensor(AMPLITUDE_LEVELS).log()[:, None])
        first, second = torch.triu_indices(MEASURED_ROW_COUNT, MEASURED_ROW_COUNT, 1)
        self.register_buffer("pairs", first * MEASURED_ROW_COUNT + second)
        self.register_buffer("even", (PARITY == 0).nonzero()[:, 0])
        self.register_buffer("odd", PARITY.nonzero()[:, 0])

    def forward(self, samples: Tensor, mask: Tensor) -> tuple[Tensor]:
        mask = mask[:, None]
        step_weights = mask / mask.sum(2, keepdim=True).clamp(min=1)
        mean_weights = step_weights.transpose(1, 2)  # `rows @ mean` averages over the valid steps
        signals = self.axes(samples.transpose(1, 2), mask, mean_weights)
        measured = signals[:, :MEASURED_ROW_COUNT]
        coverage = mask @ self.axes.short_average.kernel
        taper = torch.relu(coverage * (2 / self.axes.short_average.kernel.sum(0).max()) - 1)

        smoothed, energy = self.axes.short_average(torch.cat([measured, measured * measured], 1), mask).chunk(2, 1)
        magnitude = torch.cat([signals, measured - self.noise_filter(measured, mask), smoothed], 1).abs() + 0.004
        log_magnitude = torch.log(magnitude)
        deviation = torch.sqrt((magnitude * magnitude) @ mean_weights)
        features = [
            *self.spectrum(measured * (taper * torch.sqrt(step_weights))),
            torch.log(torch.cat([magnitude @ mean_weights, deviation, magnitude.amax(2, keepdim=True)], 2)),
            *self._compute_moments(log_magnitude, mean_weights)[:2],
            torch.sigmoid(3 * (log_magnitude[:, :MEASURED_ROW_COUNT, None] - self.levels)).flatten(1, 2) @ mean_weights,
            *self._compute_skewness(signals / deviation[:, : len(PARITY)], step_weights),
            *self._compute_envelope_features(0.5 * torch.log(energy + 1e-4), mask, mean_weights),
        ]
        return (torch.cat([feature.flatten(1) for feature in features], 1),)

    @staticmethod
    def _compute_moments(rows: Tensor, mean_weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        row_means = rows @ mean_weights
        centred = rows - row_means
        return row_means, torch.sqrt((centred * centred) @ mean_weights + 1e-6), centred

    def _compute_skewness(self, standardised: Tensor, step_weights: Tensor) -> list[Tensor]:
        """Third-order moments, which distinguish a downward movement from an upward one."""
        weighted = standardised * step_weights
        third_moments = asinh(weighted @ (standardised * standardised).transpose(1, 2))
        second_moments = weighted @ standardised.transpose(1, 2)
        # The sensor is in front of the neck, so pitch acceleration correlates with vertical acceleration. The sign of
        # the correlation gives the forward direction.
        pitch_accel = standardised[:, 4:5] - standardised[:, 4:5].roll(1, 2)
        forward_evidence = (weighted[:, :1] * pitch_accel).sum(2, keepdim=True) / torch.sqrt(
            (step_weights * pitch_accel * pitch_accel).sum(2, keepdim=True) + 1e-6
        )
        signed = torch.tanh(10 * forward_evidence) * torch.cat(
            [third_moments[:, FORWARD_ROWS], second_moments[:, FORWARD_ROWS][:, :, self.even]], 2
        )
        return [
            third_moments[:, self.even],
            third_moments[:, self.odd, self.odd].abs(),
            second_moments[:, 6, [1, 2, 4, 5]],
            signed,
        ]

    def _compute_envelope_features(self, log_envelope: Tensor, mask: Tensor, mean_weights: Tensor) -> list[Tensor]:
        """Statistics of `log_envelope` over time, and its correlation between signals."""
        row_means, row_stds, centred = self._compute_moments(log_envelope, mean_weights)
        standardised = centred / (row_stds + 1e-3)
        correlations = (standardised @ (standardised.transpose(1, 2) * mean_weights)).flatten(1)[:, self.pairs]
        return [row_means, row_stds, correlations, (log_envelope + 99 * (1 - mask)).amin(2), log_envelope.amax(2)]
