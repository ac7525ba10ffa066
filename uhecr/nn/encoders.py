"""What each sensor contributes: its reading, and its place."""

import math

import torch
from torch import Tensor, nn

_DURATIONS = 4
_CLIPPED_SIGNAL = 2000.0  # VEM; about where a tank saturates


_TYPICAL = (20.0, 3200.0, 60.0)  # median signal, time and sum of the trace, in Auger's units


class TraceEncoder(nn.Module):
    r"""Reduce one sensor's trace, signal, time and saturation to ``width`` latent values.

    A two-layer perceptron, shared by all sensors, reads the trace as :math:`\ln(1 + S_k)`, and
    through four durations :math:`\ln \sum_k (1 - C_k)^p` with p = 1, 2, 4, 8. Here :math:`C_k` is
    the share of the charge up to bin k, so the sum is the mean wait for the first of p particles:
    a smooth relative of the rise time. With zero ``bins`` there is no trace.

    A saturated sensor contributes only its time and the fact that it saturated. Its trace and
    signal depend on the electronics and on the first 600 m around the axis, where simulations
    and real detectors differ most.

    Examples
    --------
    >>> TraceEncoder(bins=120, width=130)(torch.ones(5, 3), torch.ones(5, 120)).shape
    torch.Size([5, 130])
    """

    units: Tensor

    def __init__(self, bins: int, width: int = 130) -> None:
        super().__init__()
        self.shape = nn.Linear(bins, width) if bins else None
        self.summary = nn.Linear(4 + _DURATIONS * bool(bins), width, bias=not bins)
        self.output = nn.Sequential(nn.SiLU(), nn.Linear(width, width))
        self.register_buffer("units", torch.ones(3))

    def adapt(self, x: Tensor, trace: Tensor) -> None:
        """Choose units of signal, time and trace in which these readings resemble Auger's.

        They are powers of 8, so data that already do so stay as they are.
        """
        for k, values in enumerate((x[:, 0], x[:, 1].abs(), trace.sum(dim=1))):
            if (values > 0).any():
                self.units[k] = 8 ** round(math.log(values[values > 0].median() / _TYPICAL[k], 8))

    def scaled(self, x: Tensor) -> Tensor:
        """Return log signal and time (node, 2) at about unit spread, from a graph's ``x``."""
        signal, time = (x[:, :2] / self.units[:2]).unbind(dim=-1)
        size = signal.log1p() * (1 - x[:, 2]) + math.log1p(_CLIPPED_SIGNAL) * x[:, 2]
        return torch.stack([size / 1.5 - 2.3, time / 3000], dim=-1)

    def forward(self, x: Tensor, trace: Tensor) -> Tensor:
        """Encode ``x`` (node, 3) and ``trace`` (node, bin), in physical units."""
        (signal, time), saturated = self.scaled(x).unbind(dim=-1), x[:, 2]
        summary, shape = [signal, time, time.abs(), saturated], 0
        if self.shape is not None:
            # Masking after the logarithm and the ratio keeps the path of an attribution smooth.
            trace, usable = trace.clamp(min=0) / self.units[2], 1 - saturated[:, None]
            charge = trace.cumsum(dim=-1)
            to_come = 1 - charge * (usable / (charge[:, -1:] + 0.1))
            for order in range(_DURATIONS):  # the constants centre each duration
                summary.append(1.5 * to_come.sum(dim=-1).log1p() - 4.5 + 0.75 * order)
                to_come = to_come.square() + 1e-6  # the floor avoids slow subnormal numbers
            shape = self.shape(trace.log1p() * (usable / 5))
        with torch.autocast(x.device.type, enabled=False):  # times need more digits than bfloat16's
            hidden = self.summary(torch.stack(summary, dim=-1))
        return self.output(hidden + shape)


class PositionalEncoding(nn.Module):
    """Add to each token a trainable vector of its sensor, with no tie between sensors.

    The vectors start as Gaussian noise of width ``start``. A large start never decays, and hides
    what is learned; an exactly zero one has no direction to compare.

    Training keeps their mean over all sensors at zero. A vector common to all is only a bias, which
    the encoder already has, yet it would raise every cosine between them.
    """

    def __init__(self, sensors: int, width: int, start: float = 1e-4) -> None:
        super().__init__()
        self.weight = nn.Parameter(start * torch.randn(sensors, width))

    def forward(self, tokens: Tensor, sensor: Tensor) -> Tensor:
        """Return ``tokens`` (node, width) plus the encodings of ``sensor`` (node,)."""
        weight: Tensor = self.weight
        if self.training:
            weight.detach().sub_(weight.detach().mean(dim=0))
            weight = weight - weight.mean(dim=0)  # changes no value, only the gradient
        return tokens + weight.index_select(0, sensor)
