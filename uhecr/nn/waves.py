"""Sine features of particles, and products with them that never hold them in memory."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from uhecr._tiles import COLUMNS, FEW_COLUMNS
from uhecr.nn import wave_kernels

# The waves are stored at a third of unit size, so that the optimizer moves them faster.
_DIRECTION_FREQUENCY, _OTHER_FREQUENCY, _START = 6.0, 1.5, 1 / 3
_PHASE_PACE = 6.0


class ParticleEmbedding(nn.Module):
    r"""The tokens :math:`\sin(W x + \varphi)`, whose trainable waves resolve tens of degrees.

    A particle x holds ``directions`` unit vectors, and then ``scalars`` of about unit spread.
    """

    frequency: Tensor

    def __init__(self, directions: int, scalars: int, width: int) -> None:
        super().__init__()
        frequency = [_DIRECTION_FREQUENCY] * 3 * directions + [_OTHER_FREQUENCY] * scalars
        self.register_buffer("frequency", torch.tensor(frequency), persistent=False)
        self.waves = nn.Parameter(_START * torch.randn(width, len(frequency)))
        self.phases = nn.Parameter(2 * math.pi * torch.rand(width))

    def forward(self, particles: Tensor, change: Tensor | None = None) -> Tensor:
        """Return tokens (sky, particle, width).

        ``change`` (sky, feature + 1, width) is added to the waves and the phases, sky by sky.
        """
        return (functional.pad(particles, (0, 1), value=1) @ self._all_waves(change)).sin()

    def implicit(
        self, particles: Tensor, change: Tensor | None = None
    ) -> "Tensor | ImplicitTokens":
        """Return the tokens, if that is faster as an object that only matrices can multiply."""
        plain = particles.is_cpu and particles.dtype == torch.float32
        fits = particles.shape[1] >= COLUMNS and len(self.waves) % FEW_COLUMNS == 0
        if plain and fits and not particles.requires_grad:  # as they do in attributions
            particles, waves = functional.pad(particles, (0, 1), value=1), self._all_waves(change)
            skies = max(len(particles), len(waves))
            return ImplicitTokens(particles.expand(skies, -1, -1), waves.expand(skies, -1, -1))
        return self(particles, change)

    def _all_waves(self, change: Tensor | None) -> Tensor:
        waves = torch.cat([(self.waves * self.frequency).T, self.phases[None]])[None]
        if change is None:
            return waves
        return waves + change * functional.pad(self.frequency, (0, 1), value=_PHASE_PACE)[:, None]


class ImplicitTokens:
    """Tokens x (sky, particle, width) that support ``matrix @ x`` and ``matrix @ x.mT``.

    On a CPU, computing the sines anew for each product is three times as fast as storing them.
    """

    def __init__(self, particles: Tensor, waves: Tensor, transposed: bool = False) -> None:
        self._particles, self._waves, self._transposed = particles, waves, transposed
        self.shape = (*particles.shape[:2], waves.shape[-1])
        self.dtype, self.device = particles.dtype, particles.device

    @property
    def mT(self) -> "ImplicitTokens":
        """The tokens with the last two axes exchanged."""
        return ImplicitTokens(self._particles, self._waves, not self._transposed)

    def __rmatmul__(self, matrix: Tensor) -> Tensor:
        matrix = matrix.expand(self.shape[0], -1, -1)
        return _Product.apply(matrix, self._waves, self._particles, self._transposed)

    def attend(self, probes: Tensor, mask: Tensor | None) -> Tensor:
        """Return ``(probes @ x.mT).softmax(-1) @ x`` over the valid tokens, in one pass."""
        rows = probes.shape[1]
        probes = functional.pad(probes, (0, 0, 0, -rows % FEW_COLUMNS))
        mask = torch.ones(self.shape[:2], dtype=torch.bool) if mask is None else mask
        probes = probes.expand(self.shape[0], -1, -1)
        return _Attention.apply(probes, self._waves, self._particles, mask)[:, :rows]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, waves: Tensor, particles: Tensor, flip: bool) -> Tensor:
        ctx.save_for_backward(matrix, waves, particles)
        ctx.flip = flip
        if flip:
            return _project(waves, particles, matrix)
        return _gather(waves, particles, matrix, matrix[:, :0])[0]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> Any:
        matrix, waves, particles = ctx.saved_tensors
        pair = (upstream, matrix) if ctx.flip else (matrix, upstream)
        by_matrix, by_waves = _gather(waves, particles, *pair)
        if not ctx.flip and ctx.needs_input_grad[0]:
            by_matrix = _project(waves, particles, upstream)
        return by_matrix if ctx.needs_input_grad[0] else None, by_waves, None, None


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, probes: Tensor, waves: Tensor, particles: Tensor, mask: Tensor) -> Tensor:
        means, weights = (
            probes.new_empty(probes.shape),
            probes.new_empty(*mask.shape, len(probes[0])),
        )
        _for_each_sky(wave_kernels.attend, waves, particles, probes, mask, weights, means)
        ctx.save_for_backward(waves, particles, probes, weights, means)
        return means

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> Any:
        *saved, means = ctx.saved_tensors
        overlaps = (upstream * means).sum(dim=-1)
        gradients = upstream.new_zeros(upstream.shape), upstream.new_zeros(saved[0].shape)
        _for_each_sky(wave_kernels.attend_backward, *saved, upstream, overlaps, *gradients)
        return *gradients, None, None


def _project(waves: Tensor, particles: Tensor, probes: Tensor) -> Tensor:
    """Return ``probes @ tokens.mT``."""
    product = probes.new_empty(*probes.shape[:2], particles.shape[1])
    _for_each_sky(wave_kernels.project, waves, particles, probes, product)
    return product


def _gather(
    waves: Tensor, particles: Tensor, weights: Tensor, probes: Tensor
) -> tuple[Tensor, Tensor]:
    """Return ``weights @ tokens``, and the gradient of its scalar product with any ``probes``."""
    product = weights.new_zeros(*weights.shape[:2], waves.shape[-1])
    gradient = waves.new_zeros(waves.shape)
    _for_each_sky(wave_kernels.gather, waves, particles, weights, probes, product, gradient)
    return product, gradient


def _for_each_sky(function: Callable[..., None], *tensors: Tensor) -> None:
    arrays = [tensor.detach().contiguous().numpy() for tensor in tensors]

    def work(skies: np.ndarray) -> None:
        for sky in skies:
            function(*(array[sky] for array in arrays))

    first, *rest = np.array_split(np.arange(len(arrays[0])), torch.get_num_threads())
    with ThreadPoolExecutor(max(1, len(rest))) as pool:
        others = pool.map(work, rest)
        work(first)
        list(others)
