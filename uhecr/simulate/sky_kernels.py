"""The signal's density over pixels and rigidities, in numba.

A *cell* is a pixel at one rigidity. ``cells`` (rigidity, 6, pixel) holds the direction in which
the base field deflects it (3), the angle, and the turbulent Fisher distribution's concentration
and height. ``pixels`` (3, pixel) are the arrival directions. ``turn`` (3, pixel) is the cosine
and the sine of the rotation ψ, and the stretch.
"""

from typing import Any

import numpy as np

from uhecr._simd import exp32, inline, kernel, sincos

DENSITY, BY_ROTATION, BY_LOG_SCALE = range(3)
_BLOCK = 256  # neighbouring pixels, which are skipped together if all are far from a source
# A block's quantities lie at fixed offsets in one array, which lets the compiler vectorise freely.
_ROWS = 8
_X, _Y, _Z, _DX, _DY, _DZ, _KAPPA, _TERM = range(0, _ROWS * _BLOCK, _BLOCK)
_NEGLIGIBLE = np.float32(-14)  # e⁻¹⁴ is 8e-7 of a source's peak


@inline
def fisher_exponent(x: Any, y: Any, z: Any, source: Any, concentration: Any) -> Any:
    """Return κ (cos − 1) through the chord, which keeps float32 accurate for a large κ."""
    dx, dy, dz = x - source[0], y - source[1], z - source[2]
    return np.float32(-0.5) * concentration * (dx * dx + dy * dy + dz * dz)


@kernel()
def images(cell: np.ndarray, pixels: np.ndarray, turn: np.ndarray, what: int) -> np.ndarray:
    """Return the extragalactic directions (3, pixel) at one rigidity, or their derivative."""
    n = pixels.shape[1]
    # Components along the arrival direction and along the rotated deflection.
    radial, sideways = np.empty(n, np.float32), np.empty(n, np.float32)
    for p in range(n):
        angle = cell[3, p] * turn[2, p]
        sin, cos = sincos(angle)
        radial[p] = cos if what == DENSITY else -angle * sin if what == BY_LOG_SCALE else 0.0
        sideways[p] = angle * cos if what == BY_LOG_SCALE else sin
    along, across = (-turn[1], turn[0]) if what == BY_ROTATION else (turn[0], turn[1])
    result = np.empty((3, n), np.float32)
    for i in range(3):
        j, k, component = (i + 1) % 3, (i + 2) % 3, result[i]
        for p in range(n):
            cross = pixels[j, p] * cell[k, p] - pixels[k, p] * cell[j, p]
            rotated = along[p] * cell[i, p] + across[p] * cross
            component[p] = radial[p] * pixels[i, p] + sideways[p] * rotated
    return result


@inline
def _copy(target: np.ndarray, source: np.ndarray, size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@kernel()
def _sum_sources(
    block: np.ndarray, sources: np.ndarray, weights: np.ndarray, what: int, sums: np.ndarray
) -> None:
    sums[:] = 0
    for s in range(len(sources)):
        source, near = (sources[s, 0], sources[s, 1], sources[s, 2]), np.int32(0)
        for i in range(_BLOCK):
            exponent = fisher_exponent(
                block[_X + i], block[_Y + i], block[_Z + i], source, block[_KAPPA + i]
            )
            block[_TERM + i], near = (
                exponent,
                np.int32(near | np.float32(_NEGLIGIBLE - exponent).view(np.int32)),
            )
        if near >= 0:  # no sign bit was set
            continue
        for i in range(_BLOCK):
            block[_TERM + i] = exp32(block[_TERM + i])
        if what != DENSITY:
            for i in range(_BLOCK):
                along = (
                    source[0] * block[_DX + i]
                    + source[1] * block[_DY + i]
                    + source[2] * block[_DZ + i]
                )
                block[_TERM + i] *= block[_KAPPA + i] * along
        for row in range(len(weights)):
            weight = weights[row, s]
            if weight > 0:
                for i in range(_BLOCK):
                    sums[row, i] += weight * block[_TERM + i]


@kernel()
def tabulate(
    cells: np.ndarray,
    pixels: np.ndarray,
    turn: np.ndarray,
    sources: np.ndarray,
    weights: np.ndarray,
    what: int,
) -> np.ndarray:
    """Sum the sources' Fisher distributions with ``weights`` (rigidity, row, source).

    The result has shape (rigidity, row, pixel). ``what`` chooses the sum or its derivative by a
    pixel's own rotation or log scale.
    """
    rows, n = weights.shape[1], pixels.shape[1]
    table = np.empty((len(cells), rows, n), np.float32)
    block, sums = np.zeros(_ROWS * _BLOCK, np.float32), np.empty((rows, _BLOCK), np.float32)
    for k in range(len(cells)):
        image = slope = images(cells[k], pixels, turn, DENSITY)
        if what != DENSITY:
            slope = images(cells[k], pixels, turn, what)
        for start in range(0, n, _BLOCK):
            size = min(_BLOCK, n - start)
            _copy(block[_KAPPA:], cells[k, 4, start:], size)
            for axis in range(3):
                _copy(block[_X + axis * _BLOCK :], image[axis, start:], size)
                if what != DENSITY:
                    _copy(block[_DX + axis * _BLOCK :], slope[axis, start:], size)
            _sum_sources(block, sources, weights[k], what, sums)
            for row in range(rows):
                out, height = table[k, row, start:], cells[k, 5, start:]
                for i in range(size):
                    out[i] = sums[row, i] * height[i]
    return table
