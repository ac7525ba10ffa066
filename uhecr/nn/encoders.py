"""What each sensor contributes: its reading, and its place."""

import torch
from torch import Tensor, nn

_DURATIONS = 4
_CLIPPED_SIGNAL = 2000.0  # VEM; about where a tank saturates


def scaled_readings(x: Tensor) -> Tensor:
    """Return log signal and time (node, 2) at about unit spread, from a graph's ``x``."""
    signal, time, saturated = x.unbind(dim=-1)
    clipped = x.new_tensor(_CLIPPED_SIGNAL)
    size = signal.minimum(clipped).log1p().lerp(clipped.log1p(), saturated)
    return torch.stack([size / 1.5 - 2.3, time / 3000], dim=-1)


class TraceEncoder(nn.Module):
    r"""Reduce one sensor's trace, signal, time and saturation to ``width`` latent values.

    A two-layer perceptron, shared by all sensors, reads the trace as :math:`\ln(1 + S_k)`, and
    through four durations :math:`\ln \sum_k (1 - C_k)^p` with p = 1, 2, 4, 8. Here :math:`C_k` is
    the share of the charge up to bin k, so the sum is the mean wait for the first of p particles:
    a smooth relative of the rise time.

    A saturated sensor contributes only its time and the fact that it saturated. Its trace and
    signal depend on the electronics and on the first 600 m around the axis, where simulations
    and real detectors differ most.

    Examples
    --------
    >>> TraceEncoder(bins=120, width=130)(torch.ones(5, 3), torch.ones(5, 120)).shape
    torch.Size([5, 130])
    """

    def __init__(self, bins: int, width: int = 130) -> None:
        super().__init__()
        self.shape = nn.Linear(bins, width)
        self.summary = nn.Linear(4 + _DURATIONS, width, bias=False)
        self.output = nn.Sequential(nn.SiLU(), nn.Linear(width, width))

    def forward(self, x: Tensor, trace: Tensor) -> Tensor:
        """Encode ``x`` (node, 3) and ``trace`` (node, bin), in physical units."""
        (signal, time), saturated = scaled_readings(x).unbind(dim=-1), x[:, 2]
        # Masking after the logarithm and the ratio keeps the path of an attribution smooth.
        trace, usable = trace.clamp(min=0), 1 - saturated[:, None]
        summary = [signal, time, time.abs(), saturated]
        charge = trace.cumsum(dim=-1)
        to_come = 1 - charge * (usable / (charge[:, -1:] + 0.1))
        for order in range(_DURATIONS):  # the constants centre each duration
            summary.append(1.5 * to_come.sum(dim=-1).log1p() - 4.5 + 0.75 * order)
            to_come = to_come.square() + 1e-6  # the floor avoids slow subnormal numbers
        return self.output(
            self.shape(trace.log1p() * (usable / 5)) + self.summary(torch.stack(summary, -1))
        )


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
