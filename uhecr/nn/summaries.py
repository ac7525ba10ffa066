"""Ways to reduce a set of particles (sky, particle, feature) to one vector for each sky.

The first three features are a unit vector, and the others are scaled to about unit spread.
"""

from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from uhecr.geometry.directions import to_angles
from uhecr.geometry.healpix import pixel_of
from uhecr.nn.nystrom import NystromAttention
from uhecr.nn.waves import ParticleEmbedding

HEAD_SIZE, CONTEXT = 16, 128
_BLOCKS = 3


def _normalised(tokens: Tensor) -> Tensor:
    return functional.layer_norm(tokens, tokens.shape[-1:])


def pooling_layer(width: int, heads: int, landmarks: int) -> NystromAttention:
    """Return a layer without residual path, so that all that leaves it has passed its attention."""
    layer = NystromAttention(width, HEAD_SIZE, heads, landmarks, residual=False)
    layer.to_out = nn.Identity()  # a linear layer follows anyway
    with torch.no_grad():  # sharper at the start, so that the heads differ
        layer.to_qkv.weight[: 2 * heads * HEAD_SIZE] *= 2
    return layer


def to_context(size: int) -> nn.Sequential:
    """Return the perceptron that turns a summary into a flow's context."""
    return nn.Sequential(nn.Linear(size, CONTEXT), *(Residual(CONTEXT) for _ in range(_BLOCKS)))


def over_processes(sums: Tensor) -> Tensor:
    """Return ``sums`` added up over the processes of a distributed training, if there is one."""
    if distributed.is_available() and distributed.is_initialized():
        distributed.all_reduce(sums)
    return sums


def running_scale(excess: Tensor, variance: Tensor, training: bool) -> Tensor:
    """Return the typical size of ``excess`` (sky, feature); in training, update ``variance``."""
    if training:
        with torch.no_grad():
            sums = over_processes(functional.pad(excess.square(), (0, 1), value=1).sum(dim=0))
            if (squares := sums[:-1] / sums[-1]).isfinite().all():
                variance.lerp_(squares, 0.05 if variance.any() else 1.0)
    return torch.where(variance > 0, variance + 1e-10, 1).sqrt()


class AttentionSummary(nn.Module):
    """A plain Nyströmformer: each layer updates the tokens, and the last is averaged over them."""

    def __init__(
        self, embedding: ParticleEmbedding, depth: int, heads: int, landmarks: int
    ) -> None:
        super().__init__()
        self.embedding, self.size = embedding, heads * HEAD_SIZE
        width = len(embedding.waves)
        early = [
            NystromAttention(width, HEAD_SIZE, heads, landmarks, residual=False)
            for _ in range(depth - 1)
        ]
        self.layers = nn.ModuleList([*early, pooling_layer(width, heads, landmarks)])
        self.perceptrons = nn.ModuleList(Residual(width) for _ in range(depth - 1))

    def forward(self, particles: Tensor, mask: Tensor) -> Tensor:
        """Return the summary (sky, size)."""
        *early, last = self.layers
        tokens: Any = self.embedding(particles) if early else self.embedding.implicit(particles)
        for layer, perceptron in zip(early, self.perceptrons, strict=True):
            tokens = _normalised(perceptron(tokens + layer(tokens, mask)))
        return last(tokens, mask, pooled=True)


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
