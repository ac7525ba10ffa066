"""Ways to reduce a set of particles (sky, particle, feature) to one vector for each sky.

The first three features are a unit vector, and the others are scaled to about unit spread.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from uhecr.geometry.directions import to_angles
from uhecr.geometry.healpix import pixel_of
from uhecr.nn.nystrom import NystromAttention
from uhecr.nn.waves import ParticleEmbedding

_HEAD_SIZE = 16


def _normalised(tokens: Tensor) -> Tensor:
    return functional.layer_norm(tokens, tokens.shape[-1:])


class AttentionSummary(nn.Module):
    """A Nyströmformer whose last layer is averaged over the particles.

    That layer has no residual path, so all that leaves it has passed through its attention. In
    training, noise is added to the pooled values in proportion to the value weights. A head can
    then raise its signal over the noise only by attending to the particles that inform it.
    """

    def __init__(
        self, embedding: ParticleEmbedding, depth: int, heads: int, landmarks: int, noise: float
    ) -> None:
        super().__init__()
        self.embedding, self.noise, self.size = embedding, noise, heads * _HEAD_SIZE
        width = len(embedding.waves)
        layers = [
            NystromAttention(width, _HEAD_SIZE, heads, landmarks, residual=False)
            for _ in range(depth)
        ]
        layers[-1].to_out = nn.Identity()  # a linear layer follows anyway
        with torch.no_grad():  # sharper at the start, so that the heads differ
            layers[-1].to_qkv.weight[: 2 * self.size] *= 2
        self.layers = nn.ModuleList(layers)
        self.perceptrons = nn.ModuleList(Residual(width) for _ in range(depth - 1))

    def forward(self, particles: Tensor, mask: Tensor) -> Tensor:
        """Return the summary (sky, size)."""
        *early, last = self.layers
        tokens: Any = self.embedding(particles) if early else self.embedding.implicit(particles)
        for layer, perceptron in zip(early, self.perceptrons, strict=True):
            tokens = _normalised(perceptron(tokens + layer(tokens, mask)))
        return last(tokens, mask, pooled=True)

    def noisy(self, summary: Tensor) -> Tensor:
        """Add the noise of training to a summary."""
        to_value = self.layers[-1].get_parameter("to_qkv.weight").chunk(3)[2]
        return summary + self.noise * to_value.norm(dim=-1) * torch.randn_like(summary)


class Residual(nn.Sequential):
    """A perceptron of two layers that is added to its input."""

    def __init__(self, width: int) -> None:
        norm = nn.LayerNorm(width, elementwise_affine=False)
        super().__init__(norm, nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, input: Tensor) -> Tensor:
        """Return a tensor of the input's shape."""
        return input + super().forward(input)


class MeanSummary(nn.Module):
    """The mean of the particles' tokens: a baseline without attention."""

    def __init__(self, embedding: ParticleEmbedding) -> None:
        super().__init__()
        self.embedding, self.size = embedding, len(embedding.waves)

    def forward(self, particles: Tensor, mask: Tensor) -> Tensor:
        """Return the summary (sky, size)."""
        shares = mask.to(particles.dtype) / mask.sum(dim=1, keepdim=True).clamp(min=1)
        return (shares[:, None] @ self.embedding.implicit(particles))[:, 0]


class BinnedSummary(nn.Module):
    """Counts in HEALPix pixels, and the sums of the other features there: a classical baseline."""

    def __init__(self, features: int, nside: int = 8, size: int = 128) -> None:
        super().__init__()
        self.nside, self.size = nside, size
        self.output = nn.Linear(12 * nside**2 * (features - 2), size, bias=False)
        self.output.weight.data *= 0.1

    def forward(self, particles: Tensor, mask: Tensor) -> Tensor:
        """Return the summary (sky, size)."""
        pixel = torch.from_numpy(pixel_of(self.nside, *to_angles(particles[..., :3]))).to(
            mask.device
        )
        values = functional.pad(particles[..., 3:], (1, 0), value=1) * mask[..., None]
        maps = values.new_zeros(len(values), 12 * self.nside**2, values.shape[-1])
        maps = maps.scatter_add(1, pixel[..., None].expand_as(values), values)
        return self.output(maps.flatten(1) / mask.sum(dim=1, keepdim=True).clamp(min=1))
