"""Ways to reduce a set of particles (sky, particle, feature) to one vector for each sky.

The first three features are a unit vector, and the others are scaled to about unit spread.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from uhecr.geometry.directions import to_angles
from uhecr.geometry.healpix import pixel_of
from uhecr.nn.nystrom import NystromAttention

_DIRECTION_FREQUENCY, _OTHER_FREQUENCY = 3.0, 0.5


class ParticleEmbedding(nn.Module):
    """Trainable sine features of each particle, which resolve tens of degrees from the start."""

    frequency: Tensor

    def __init__(self, directions: int, scalars: int, width: int) -> None:
        super().__init__()
        frequency = [_DIRECTION_FREQUENCY] * 3 * directions + [_OTHER_FREQUENCY] * scalars
        self.register_buffer("frequency", torch.tensor(frequency), persistent=False)
        self.waves = nn.Parameter(torch.randn(width, len(frequency)))
        self.phases = nn.Parameter(2 * math.pi * torch.rand(width))
        self.mix = nn.Linear(width, width)

    def forward(self, particles: Tensor) -> Tensor:
        """Return tokens (sky, particle, width)."""
        waves = functional.linear(particles, self.waves * self.frequency, self.phases).sin()
        return functional.silu(self.mix(waves))


class AttentionSummary(nn.Module):
    """A Nyströmformer whose last layer is averaged over the particles.

    That layer has no residual path, so all that leaves it has passed through its attention. In
    training, noise is added to the pooled values in proportion to the value weights. A head can
    then raise its signal over the noise only by attending to the particles that inform it.
    """

    def __init__(
        self, embedding: nn.Module, width: int, depth: int, heads: int, landmarks: int, noise: float
    ) -> None:
        super().__init__()
        self.embedding, self.noise = embedding, noise
        self.size = width
        self.layers = nn.ModuleList(
            NystromAttention(width, 8, heads, landmarks, residual=False) for _ in range(depth)
        )
        with torch.no_grad():  # sharper at the start, so that the heads differ
            self.layers[-1].get_parameter("to_qkv.weight")[: 16 * heads] *= 2
        self.perceptrons = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(depth - 1)
        )

    def forward(self, particles: Tensor, mask: Tensor) -> Tensor:
        """Return the summary (sky, size)."""
        tokens = self.embedding(particles)

        def normalised(tokens: Tensor) -> Tensor:
            return functional.layer_norm(tokens, tokens.shape[-1:])

        *early, last = self.layers
        for layer, perceptron in zip(early, self.perceptrons, strict=True):
            tokens = tokens + layer(normalised(tokens), mask)
            tokens = tokens + perceptron(normalised(tokens))
        pooled = last(normalised(tokens), mask, pooled=True)
        if self.training:
            scale = self.noise * last.get_parameter("to_qkv.weight").chunk(3)[2].norm(dim=-1)
            noise = scale * torch.randn(len(pooled), len(scale), device=scale.device)
            pooled = pooled + functional.linear(noise, last.get_parameter("to_out.0.weight"))
        return pooled


class MeanSummary(nn.Module):
    """The mean of a perceptron over the particles: a baseline without attention."""

    def __init__(self, embedding: nn.Module, width: int) -> None:
        super().__init__()
        self.size = 2 * width
        self.network = nn.Sequential(embedding, nn.Linear(width, self.size), nn.SiLU())

    def forward(self, particles: Tensor, mask: Tensor) -> Tensor:
        """Return the summary (sky, size)."""
        shares = mask.to(particles.dtype) / mask.sum(dim=1, keepdim=True).clamp(min=1)
        return (shares[:, None] @ self.network(particles))[:, 0]


class BinnedSummary(nn.Module):
    """Counts in HEALPix pixels, and the sums of the other features there: a classical baseline."""

    def __init__(self, features: int, nside: int = 8, size: int = 64) -> None:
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
