"""Products with one sky's tokens ``sin(particles @ waves)``, a few particles at a time."""

import numpy as np

from uhecr._simd import exp32, kernel, sincos32
from uhecr._tiles import COLUMNS, aligned, multiply

_BLOCK = 32  # particles whose tokens stay in the first cache
_LOWEST = np.float32(-1e30)
_HEADROOM = np.float32(10)  # above the highest logit so far, so that sums are seldom rescaled


@kernel()
def project(
    waves: np.ndarray, particles: np.ndarray, probes: np.ndarray, product: np.ndarray
) -> None:
    """Write ``probes @ tokens.T`` to ``product``."""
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
def gather(
    waves: np.ndarray,
    particles: np.ndarray,
    weights: np.ndarray,
    probes: np.ndarray,
    product: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Add ``weights @ tokens`` to ``product``, and with ``probes`` its gradient by the waves."""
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


@kernel()
def _transposed(matrix: np.ndarray) -> np.ndarray:
    result = aligned(matrix.shape[1], len(matrix))
    for i, k in np.ndindex(matrix.shape):  # an assignment of slices takes seconds to compile
        result[k, i] = matrix[i, k]
    return result


@kernel()
def attend(
    waves: np.ndarray,
    particles: np.ndarray,
    probes: np.ndarray,
    mask: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
) -> None:
    """Write the softmax ``weights`` (particle, probe) of ``tokens @ probes.T``, and the means."""
    rows, width = probes.shape
    tokens, across, sums = aligned(_BLOCK, width), _transposed(probes), aligned(rows, width)
    # Numbers of each probe are repeated for each particle of a block, so that loops are flat.
    powers, ceilings = aligned(_BLOCK, rows), np.full(_BLOCK * rows, _LOWEST, np.float32)
    flat, flat_powers = tokens.ravel(), powers.ravel()
    sums.fill(0)
    for start in range(0, len(particles), _BLOCK):
        x, logits = particles[start : start + _BLOCK], weights[start : start + _BLOCK]
        flat_logits, exceeded = logits.ravel(), False
        multiply(x, waves, tokens, False)
        for i in range(len(x) * width):
            flat[i] = sincos32(flat[i])[0]
        multiply(tokens[: len(x)], across, logits, False)
        for i in range(len(x)):
            if not mask[start + i]:
                logits[i].fill(_LOWEST)
        for i in range(len(flat_logits)):
            exceeded |= flat_logits[i] > ceilings[i]
        for row in range(rows * exceeded):
            ceiling = ceilings[row]
            for i in range(len(x)):
                ceiling = max(ceiling, logits[i, row] + _HEADROOM)
            factor = exp32(ceilings[row] - ceiling)
            for k in range(width):
                sums[row, k] *= factor
            ceilings[row::rows].fill(ceiling)
        for i in range(len(flat_logits)):
            flat_powers[i] = exp32(flat_logits[i] - ceilings[i])
        multiply(powers[: len(x)].T, tokens, sums, True)

    powers.fill(0)
    for start in range(0, len(particles), _BLOCK):
        some = weights[start : start + _BLOCK].ravel()
        for i in range(len(some)):
            some[i] = exp32(some[i] - ceilings[i])
            flat_powers[i] += some[i]
    for row in range(rows):
        total = np.float32(0)
        for i in range(_BLOCK):
            total += powers[i, row]
        flat_powers[row::rows].fill(1 / total)
        for k in range(width):
            means[row, k] = sums[row, k] * flat_powers[row]
    for start in range(0, len(particles), _BLOCK):
        some = weights[start : start + _BLOCK].ravel()
        for i in range(len(some)):
            some[i] *= flat_powers[i]


@kernel()
def attend_backward(
    waves: np.ndarray,
    particles: np.ndarray,
    probes: np.ndarray,
    weights: np.ndarray,
    by_means: np.ndarray,
    overlaps: np.ndarray,
    by_probes: np.ndarray,
    by_waves: np.ndarray,
) -> None:
    """From the gradient by the means of :func:`attend`, add those by the probes and the waves.

    ``overlaps`` are the scalar products of the means with that gradient.
    """
    rows, width = probes.shape
    tokens, cosines, slopes = aligned(_BLOCK, width), aligned(_BLOCK, width), aligned(_BLOCK, width)
    across, by_logits, offsets = _transposed(by_means), aligned(_BLOCK, rows), aligned(_BLOCK, rows)
    flat, flat_cosines, flat_slopes = tokens.ravel(), cosines.ravel(), slopes.ravel()
    flat_by_logits, flat_offsets = by_logits.ravel(), offsets.ravel()
    for row in range(rows):
        flat_offsets[row::rows].fill(overlaps[row])
    for start in range(0, len(particles), _BLOCK):
        x, some = particles[start : start + _BLOCK], weights[start : start + _BLOCK]
        n, flat_weights = len(x), some.ravel()
        multiply(x, waves, tokens, False)
        for i in range(n * width):
            flat[i], flat_cosines[i] = sincos32(flat[i])
        multiply(tokens[:n], across, by_logits, False)
        for i in range(n * rows):
            flat_by_logits[i] = flat_weights[i] * (flat_by_logits[i] - flat_offsets[i])
        multiply(by_logits[:n].T, tokens, by_probes, True)
        multiply(some, by_means, slopes, False)
        multiply(by_logits[:n], probes, slopes, True)
        for i in range(n * width):
            flat_slopes[i] *= flat_cosines[i]
        multiply(x.T, slopes, by_waves, True)
