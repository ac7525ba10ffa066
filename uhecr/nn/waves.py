"""Sine features of particles, and products with them that never hold them in memory."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from uhecr._simd import kernel, sincos32
from uhecr._tiles import COLUMNS, aligned, multiply

# The waves are stored at a third of unit size, so that the optimizer moves them faster.
_DIRECTION_FREQUENCY, _OTHER_FREQUENCY, _START = 6.0, 1.5, 1 / 3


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

    def forward(self, particles: Tensor) -> Tensor:
        """Return tokens (sky, particle, width)."""
        return functional.linear(particles, self.waves * self.frequency, self.phases).sin()

    def implicit(self, particles: Tensor) -> "Tensor | ImplicitTokens":
        """Return the tokens, if that is faster as an object that only matrices can multiply."""
        plain = particles.is_cpu and particles.dtype == torch.float32
        # Attributions need the gradient by the particles, and attention capture the tokens.
        watched = particles.requires_grad or torch.overrides.has_torch_function([particles])
        fits = particles.shape[1] >= COLUMNS and len(self.waves) % COLUMNS == 0
        if plain and fits and not watched:
            waves = torch.cat([(self.waves * self.frequency).T, self.phases[None]])
            return ImplicitTokens(functional.pad(particles, (0, 1), value=1), waves)
        return self(particles)


class ImplicitTokens:
    """Tokens x (sky, particle, width) that support ``matrix @ x`` and ``matrix @ x.mT``.

    On a CPU, computing the sines anew for each product is three times as fast as storing them.
    """

    def __init__(self, particles: Tensor, waves: Tensor, transposed: bool = False) -> None:
        self._particles, self._waves, self._transposed = particles, waves, transposed
        self.shape = (*particles.shape[:2], waves.shape[1])
        self.dtype, self.device = particles.dtype, particles.device

    @property
    def mT(self) -> "ImplicitTokens":
        """The tokens with the last two axes exchanged."""
        return ImplicitTokens(self._particles, self._waves, not self._transposed)

    def __rmatmul__(self, matrix: Tensor) -> Tensor:
        return _Product.apply(matrix, self._waves, self._particles, self._transposed)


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
        return by_matrix if ctx.needs_input_grad[0] else None, by_waves.sum(dim=0), None, None


def _project(waves: Tensor, particles: Tensor, probes: Tensor) -> Tensor:
    """Return ``probes @ tokens.mT``."""
    product = probes.new_empty(*probes.shape[:2], particles.shape[1])
    _for_each_sky(_project_sky, waves, particles, probes, product)
    return product


def _gather(
    waves: Tensor, particles: Tensor, weights: Tensor, probes: Tensor
) -> tuple[Tensor, Tensor]:
    """Return ``weights @ tokens``, and the gradient of its scalar product with any ``probes``."""
    product = weights.new_zeros(*weights.shape[:2], waves.shape[1])
    gradient = waves.new_zeros(len(weights), *waves.shape)
    _for_each_sky(_gather_sky, waves, particles, weights, probes, product, gradient)
    return product, gradient


def _for_each_sky(function: Callable[..., None], *tensors: Tensor) -> None:
    waves, *arrays = (tensor.detach().contiguous().numpy() for tensor in tensors)

    def work(skies: np.ndarray) -> None:
        for sky in skies:
            function(waves, *(array[sky] for array in arrays))

    first, *rest = np.array_split(np.arange(len(arrays[0])), torch.get_num_threads())
    with ThreadPoolExecutor(max(1, len(rest))) as pool:
        others = pool.map(work, rest)
        work(first)
        list(others)


@kernel()
def _project_sky(
    waves: np.ndarray, particles: np.ndarray, probes: np.ndarray, product: np.ndarray
) -> None:
    x, tokens = aligned(len(waves), COLUMNS), aligned(waves.shape[1], COLUMNS)
    flat = tokens.ravel()
    for start in range(0, len(particles), COLUMNS):
        start = min(start, len(particles) - COLUMNS)
        for i in range(COLUMNS):
            for k in range(len(waves)):
                x[k, i] = particles[start + i, k]
        multiply(waves.T, x, tokens, False)
        for i in range(len(flat)):
            flat[i] = sincos32(flat[i])[0]
        multiply(probes, tokens, product[:, start : start + COLUMNS], False)


@kernel()
def _gather_sky(
    waves: np.ndarray,
    particles: np.ndarray,
    weights: np.ndarray,
    probes: np.ndarray,
    product: np.ndarray,
    gradient: np.ndarray,
) -> None:
    tokens, slopes = aligned(COLUMNS, waves.shape[1]), aligned(COLUMNS, waves.shape[1])
    flat, flat_slopes = tokens.ravel(), slopes.ravel()
    for start in range(0, len(particles), COLUMNS):
        x, some = particles[start : start + COLUMNS], weights[:, start : start + COLUMNS]
        size = len(x) * waves.shape[1]
        multiply(x, waves, tokens, False)
        if len(probes):
            multiply(some.T, probes, slopes, False)
            for i in range(size):
                flat[i], cosine = sincos32(flat[i])
                flat_slopes[i] *= cosine
            multiply(x.T, slopes, gradient, True)
        else:
            for i in range(size):
                flat[i] = sincos32(flat[i])[0]
        multiply(some, tokens, product, True)
