"""Nyström layers that each look where the one before expects the information to be."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from uhecr.nn.summaries import CONTEXT, HEAD_SIZE, pooling_layer, running_scale, to_context
from uhecr.nn.waves import ParticleEmbedding

_HALVINGS = 9
_REFERENCE = 2 * 2**_HALVINGS
# How fast a context may move the queries, and the waves.
_QUERY_PACE, _WAVE_PACE = 0.3, 1 / 36


def representatives(particles: Tensor, scales: Tensor) -> Tensor:
    """Return 1,024 points over which smooth functions have nearly the mean that they have here.

    The ``particles`` (particle, feature) are halved nine times, each part along its widest
    feature in units of 1 / ``scales``. Each part gives one of its members, and that member's
    mirror image in the part's centre.
    """
    parts = particles[torch.arange(len(particles) + -len(particles) % _REFERENCE) % len(particles)]
    parts = parts[None]
    for _ in range(_HALVINGS):
        widest = (parts * scales).var(dim=1).argmax(dim=-1)
        order = parts.take_along_dim(widest[:, None, None], dim=2).argsort(dim=1, stable=True)
        parts = parts.take_along_dim(order, dim=1).unflatten(1, (2, -1)).flatten(0, 1)
    picks = torch.randint(parts.shape[1], (len(parts),), generator=torch.Generator().manual_seed(0))
    members = parts[torch.arange(len(parts)), picks]
    return torch.stack([members, 2 * parts.mean(dim=1) - members], dim=1).flatten(0, 1)


class _Steering(nn.Module):
    """What lies between two layers: a context, and from it the next one's queries and waves."""

    variance: Tensor

    def __init__(self, heads: int, features: int, width: int) -> None:
        super().__init__()
        self.heads, self.width, size = heads, width, heads * HEAD_SIZE
        self.register_buffer("variance", torch.zeros(size))
        self.to_context = to_context(size)
        self.to_shift = nn.Linear(CONTEXT, size, bias=False)
        self.to_change = nn.Linear(CONTEXT, (features + 1) * width, bias=False)
        self.to_shift.weight.data *= 0.1
        nn.init.zeros_(self.to_change.weight)

    def forward(self, excess: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        context = self.to_context(excess / running_scale(excess, self.variance, self.training))
        normal = functional.layer_norm(context, (CONTEXT,))
        shift = _QUERY_PACE * self.to_shift(normal).unflatten(1, (self.heads, -1))
        return context, shift, _WAVE_PACE * self.to_change(normal).unflatten(1, (-1, self.width))


class SteeredSummary(nn.Module):
    """Nyström layers that each pool the particles, and of which each steers the next.

    A layer's pooled values become a context, from which the parameters can be guessed. It shifts
    the next layer's queries and bends the waves of its tokens, so attention can follow an image
    that the field has moved. How it does so is learned.

    Moving the attention changes the pooled values far more than skies differ. So each layer also
    pools a fixed ``reference`` that stands for the average sky, and passes on the difference.
    """

    reference: Tensor

    def __init__(
        self, directions: int, scalars: int, width: int, depth: int, heads: int, landmarks: int
    ) -> None:
        super().__init__()
        self.size, features = heads * HEAD_SIZE, 3 * directions + scalars
        self.register_buffer("reference", torch.zeros(_REFERENCE, features))
        widths = [-(-width // 2)] * (depth - 1) + [width]  # a guess needs less detail
        self.embeddings = nn.ModuleList(ParticleEmbedding(directions, scalars, w) for w in widths)
        self.layers = nn.ModuleList(pooling_layer(w, heads, landmarks) for w in widths)
        self.steerings = nn.ModuleList(_Steering(heads, features, w) for w in widths[1:])

    def prepare(self, particles: Tensor) -> None:
        """Make the reference from unlabelled ``particles`` (particle, feature) of many skies."""
        scales = self.embeddings[0].get_buffer("frequency")
        self.reference.copy_(representatives(particles.cpu(), scales.cpu()))

    def forward(self, particles: Tensor, mask: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the last layer's summary (sky, size), and the contexts of those before."""
        excess, contexts = self._pool(0, particles, mask), []
        for layer, steering in enumerate(self.steerings, start=1):
            context, *steer = steering(excess)
            excess = self._pool(layer, particles, mask, *steer)
            contexts.append(context)
        return excess, contexts

    def _pool(
        self,
        layer: int,
        particles: Tensor,
        mask: Tensor,
        shift: Tensor | None = None,
        change: Tensor | None = None,
    ) -> Tensor:
        embed = cast(ParticleEmbedding, self.embeddings[layer]).implicit
        tokens, reference = embed(particles, change), embed(self.reference[None], change)
        return self.layers[layer](tokens, mask, pooled=True, query_shift=shift, reference=reference)
