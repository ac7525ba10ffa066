"""What each sensor contributes: its reading, and its place."""

import torch
from torch import Tensor, nn


class TraceEncoder(nn.Module):
    r"""Reduce one sensor's trace, signal, time and saturation to ``width`` latent values.

    A two-layer perceptron, shared by all sensors, reads the trace as :math:`\ln(1 + S_k)` and as
    its cumulative share of the charge. The second shows the shape whatever the size.

    Examples
    --------
    >>> TraceEncoder(bins=120, width=130)(torch.ones(5, 3), torch.ones(5, 120)).shape
    torch.Size([5, 130])
    """

    def __init__(self, bins: int, width: int = 130) -> None:
        super().__init__()
        # The cumulative charge is smooth, so every fourth bin is enough.
        self.shape = nn.Linear(bins + len(range(0, bins, 4)), width)
        self.summary = nn.Linear(4, width, bias=False)
        self.output = nn.Sequential(nn.SiLU(), nn.Linear(width, width))

    def forward(self, x: Tensor, trace: Tensor) -> Tensor:
        """Encode ``x`` (node, 3) and ``trace`` (node, bin), in physical units."""
        signal, time, saturated = x.unbind(dim=-1)
        trace = trace.clamp(min=0)
        charge = trace.cumsum(dim=-1)
        share = charge[:, ::4] / (charge[:, -1:] + 1)
        shape = torch.cat([trace.log1p() / 2, 2 * share - 1], dim=-1)
        time = time / 3000
        summary = torch.stack([signal.log1p() / 2 - 1.7, time, time.abs(), saturated], dim=-1)
        return self.output(self.shape(shape) + self.summary(summary))


class PositionalEncoding(nn.Module):
    """Add to each token a trainable vector of its sensor, with no tie between sensors.

    The vectors start as Gaussian noise of width ``start``. A large start never decays, and hides
    what is learned; an exactly zero one has no direction to compare.
    """

    def __init__(self, sensors: int, width: int, start: float = 1e-4) -> None:
        super().__init__()
        self.weight = nn.Parameter(start * torch.randn(sensors, width))

    def forward(self, tokens: Tensor, sensor: Tensor) -> Tensor:
        """Return ``tokens`` (node, width) plus the encodings of ``sensor`` (node,)."""
        return tokens + self.weight.index_select(0, sensor)
