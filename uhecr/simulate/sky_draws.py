"""Random draws from a sky's density, in numba. Arrays are those of ``sky_kernels``."""

import math

import numpy as np

from uhecr._simd import atan2, inline, kernel, sincos
from uhecr.simulate.sky_kernels import DENSITY, fisher_exponent, images

_TRIALS = 1024  # proposals that are judged together
MOST_TRIALS = 10**6
"""For each signal particle. The default sky needs about 60."""
UNSEEN_SOURCES = "the site sees next to no signal from the catalogue's sources"


@kernel()
def alias_tables(weights: np.ndarray) -> np.ndarray:
    """Return Walker's table for each row of ``weights``, from which a draw takes constant time.

    An entry's integer part is the column's alias, and its fraction the chance to keep the column.
    """
    rows, n = weights.shape
    tables, queue = np.empty((rows, n)), np.empty(n, np.int64)
    for row in range(rows):
        share = weights[row] * (n / max(weights[row].sum(), 1e-300))
        tables[row] = np.arange(n)
        small, large = 0, n  # the queue's front holds columns below the mean, its back the others
        for k in range(n):
            if share[k] < 1:
                queue[small], small = k, small + 1
            else:
                queue[large - 1], large = k, large - 1
        for place in range(n):
            if place == large or large == n:
                break
            poor, rich = queue[place], queue[large]
            tables[row, poor] = rich + min(max(share[poor], 0.0), 1 - 1e-9)
            share[rich] -= 1 - share[poor]
            large += share[rich] < 1
    return tables


@inline
def _column(tables: np.ndarray, row: int, uniform: float) -> int:
    position = uniform * tables.shape[1]
    column = np.int64(position)
    entry = tables[row, column]
    alias = np.int64(entry)
    # Without a branch, which random numbers would mispredict.
    return alias + (column - alias) * (position - column < entry - alias)


@kernel()
def draw_columns(tables: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one column from each of the named ``rows`` of alias tables."""
    uniform, columns = rng.random(len(rows)), np.empty(len(rows), np.int64)
    for i in range(len(rows)):
        columns[i] = _column(tables, rows[i], uniform[i])
    return columns


@kernel()
def draw_origins(
    n: int,
    cells: np.ndarray,
    pixels: np.ndarray,
    turn: np.ndarray,
    sources: np.ndarray,
    by_cell: np.ndarray,
    by_origin: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw the rigidity, pixel, nucleus and source (4, n) of observed signal particles.

    A proposal is a cell, as if a source lay right at its image, and then a nucleus and a source.
    It is kept with the chance that is left of the Fisher distribution at that source. ``cells``
    has shape (cell, 5). The result is shorter than n if too few are kept.
    """
    origins, found = np.empty((4, n), np.int64), 0
    cell = np.empty((5, _TRIALS), np.float32)
    arrival, turned = np.empty((3, _TRIALS), np.float32), np.empty((3, _TRIALS), np.float32)
    rung, pixel = np.empty(_TRIALS, np.int64), np.empty(_TRIALS, np.int64)
    first_row, size = np.zeros(_TRIALS, np.int64), np.uint32(pixels.shape[1])
    for trials in range(0, MOST_TRIALS * n, _TRIALS):
        if found == n or trials > MOST_TRIALS * (found + 10):
            break
        drawn = draw_columns(by_cell, first_row, rng)
        for i in range(_TRIALS):
            for row in range(5):
                cell[row, i] = cells[drawn[i], row]
        for i in range(_TRIALS):
            rung[i] = np.uint32(drawn[i]) // size
            pixel[i] = drawn[i] - rung[i] * size
            for row in range(3):
                arrival[row, i], turned[row, i] = pixels[row, pixel[i]], turn[row, pixel[i]]
        image, origin = images(cell, arrival, turned, DENSITY), draw_columns(by_origin, rung, rng)
        for i in range(_TRIALS):
            nucleus, s = divmod(np.uint32(origin[i]), np.uint32(len(sources)))
            source = sources[s, 0], sources[s, 1], sources[s, 2]
            exponent = fisher_exponent(image[0, i], image[1, i], image[2, i], source, cell[4, i])
            if exponent > -14 and found < n and exponent > -rng.standard_exponential():
                origins[0, found], origins[1, found] = rung[i], pixel[i]
                origins[2, found], origins[3, found] = nucleus, s
                found += 1
    return origins[:, :found]


@kernel()
def draw_isotropic(n: int, by_height: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw equatorial unit vectors (3, n), with an alias table of sin(declination) in even bins."""
    bins, uniform = draw_columns(by_height, np.zeros(n, np.int64), rng), rng.random((2, n))
    result = np.empty((3, n))
    for i in range(n):
        height = (bins[i] + uniform[0, i]) * (2 / by_height.shape[1]) - 1
        (sin, cos), radius = sincos(2 * math.pi * uniform[1, i]), math.sqrt(1 - height**2)
        result[0, i], result[1, i], result[2, i] = radius * cos, radius * sin, height
    return result


@kernel()
def draw_around(
    centres: np.ndarray, width: float, acceptance: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw equatorial unit vectors from a Gaussian around each centre, times the exposure."""
    result = np.empty_like(centres)
    for i in range(len(centres)):
        while True:
            x = centres[i, 0] + width * rng.standard_normal()
            y = centres[i, 1] + width * rng.standard_normal()
            z = centres[i, 2] + width * rng.standard_normal()
            norm = math.sqrt(x * x + y * y + z * z)
            if rng.random() < acceptance[int((z / norm + 1) / 2.000001 * len(acceptance))]:
                result[i, 0], result[i, 1], result[i, 2] = x / norm, y / norm, z / norm
                break
    return result


@kernel()
def angles(vectors: np.ndarray) -> np.ndarray:
    """Return longitude and latitude (2, n) of unit vectors (3, n), ten times as fast as NumPy."""
    result = np.empty((2, vectors.shape[1]))
    for i in range(vectors.shape[1]):
        x, y, z = vectors[0, i], vectors[1, i], vectors[2, i]
        result[0, i] = math.degrees(math.pi + atan2(-y, -x))
        result[1, i] = math.degrees(atan2(z, math.sqrt(x * x + y * y)))
    return result
