"""Attention on the sky: the paper's Fig. 6, and what can be said of each head."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
import xarray as xr

from uhecr._arrays import Array, count, ratio, require
from uhecr._progress import track
from uhecr.data.skies import as_skies
from uhecr.geometry.directions import angular_distance
from uhecr.geometry.healpix import pixel_centres, pixel_coordinates, pixel_of
from uhecr.interpret.received import as_attention, attention, like_input, per_token
from uhecr.stats.resampling import p_value, percentile_interval, student_interval

_GROUPS = 50  # of skies, which are the units of the bootstrap
_NULL_SKIES = 100
_PARTICLES_AT_A_TIME = 2**21


def _skies(
    attention: xr.DataArray, l: Array, b: Array, nside: int, ordering: str
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each sky's pixels (particle,) and attention (particle, layer × head)."""
    l, b = per_token("l", l, attention, None), per_token("b", b, attention, None)
    for sky, values in enumerate(attention.values.transpose(1, 3, 0, 2)):
        values = values.reshape(len(values), -1)
        real = ~np.isnan(values).all(axis=1)
        require(
            "l and b",
            l[sky],
            np.isfinite(l[sky] + b[sky]) | ~real,
            f"finite for each particle of sky {sky}",
        )
        yield pixel_of(nside, l[sky, real], b[sky, real], ordering), values[real]


def _averaging(pixel: np.ndarray) -> tuple[np.ndarray, np.ndarray, scipy.sparse.csc_array]:
    """Return the occupied pixels, their counts, and the matrix that averages within each."""
    occupied, row, counts = np.unique(pixel, return_inverse=True, return_counts=True)
    columns = np.arange(len(pixel) + 1)
    return (
        occupied,
        counts,
        scipy.sparse.csc_array((1 / counts[row], row, columns), (len(occupied), len(pixel))),
    )


def sky_map(
    attention: Array,
    l: Array,
    b: Array,
    nside: int = 8,
    ordering: str = "RING",
    frame: str = "galactic",
    level: float = 0.95,
) -> xr.Dataset:
    """Average attention within each occupied pixel of each sky, and then over the skies.

    A sky that has no particle in a pixel takes no part in that pixel's mean.

    Parameters
    ----------
    attention : array
        From :func:`attention`, or a plain array (token), (sample, token), (sample, head, token)
        or (layer, sample, head, token). NaN marks padding.
    l, b : array (sample, token) or (token,)
        Longitude and latitude in degrees.
    frame : str
        What these angles are: ``"galactic"`` or ``"equatorial"``.

    Returns
    -------
    Dataset
        ``attention`` (layer, head, pixel), NaN where empty, with its standard ``error`` and its
        interval over skies; ``null`` (pixel), the map of uniform attention; and the ``count`` of
        particles and of ``skies`` in each pixel. ``nside``, ``ordering`` and ``frame`` are
        coordinates.

    Examples
    --------
    >>> result = sky_map([0.2, 0.4, 0.4], l=[10, 10, 200], b=[0, 0, 50], nside=1)
    >>> result.attention.dropna("pixel").values
    array([0.4, 0.3])
    """
    full = as_attention(attention)
    maps = _mean_map(_skies(full, l, b, nside, ordering), full, nside, ordering, frame, level)
    return like_input(maps, attention)


def attention_map(
    model: Any, skies: xr.Dataset, nside: int = 8, level: float = 0.95, **options: Any
) -> xr.Dataset:
    """Return the :func:`sky_map` of a model's attention, with memory for a few skies only.

    Use it for a store whose attention would not fit. ``options`` are those of :func:`attention`.
    """
    skies = as_skies(skies)
    step = max(1, _PARTICLES_AT_A_TIME // skies.sizes["particle"])
    first = attention(model, skies.isel(sky=[0]), **options).drop_vars("negative_share")

    def each_sky() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in track(range(0, skies.sizes["sky"], step), "Mapping"):
            part = skies.isel(sky=slice(start, start + step)).compute()
            yield from _skies(
                attention(model, part, **options), part["l"], part["b"], nside, "RING"
            )

    return like_input(_mean_map(each_sky(), first, nside, "RING", "galactic", level), first)


def _mean_map(
    each_sky: Iterator[tuple[np.ndarray, np.ndarray]],
    full: xr.DataArray,
    nside: int,
    ordering: str,
    frame: str,
    level: float,
) -> xr.Dataset:
    coords = pixel_coordinates(nside, ordering, frame)
    shape = full.sizes["layer"], full.sizes["head"], len(coords["pixel"])
    sums, squares = np.zeros((2, shape[2], shape[0] * shape[1]))
    particles, skies, null = np.zeros(shape[2], int), np.zeros(shape[2], int), np.zeros(shape[2])
    for pixel, values in each_sky:
        occupied, counts, average = _averaging(pixel)
        means = average @ values
        sums[occupied] += means
        squares[occupied] += means**2
        particles[occupied] += counts
        skies[occupied] += 1
        null[occupied] += 1 / max(len(pixel), 1)
    mean = ratio(sums.T, skies).reshape(shape)
    variance = np.maximum(ratio(squares.T, skies).reshape(shape) - mean**2, 0)
    error, dims = np.sqrt(ratio(variance, skies - 1)), ("layer", "head", "pixel")
    variables = student_interval(mean, error, skies, level).variables(
        "attention", dims, long_name="Relative attention"
    )
    variables |= {
        "error": (dims, error),
        "null": ("pixel", ratio(null, skies)),
        "count": ("pixel", particles),
        "skies": ("pixel", skies),
    }
    return xr.Dataset(variables, coords, {"level": level})


def _shares(sums: np.ndarray, skies: np.ndarray) -> np.ndarray:
    """Return maps (..., row, pixel) that sum to one; negative and empty pixels count as zero."""
    means = np.maximum(sums / np.maximum(skies, 1)[..., None, :], 0)
    return ratio(means, means.sum(axis=-1, keepdims=True))


def _concentration(sums: np.ndarray, skies: np.ndarray) -> np.ndarray:
    shares = _shares(sums, skies)
    entropy = -(shares * np.log(np.maximum(shares, 1e-300))).sum(axis=-1)
    return 1 - np.exp(entropy) / (skies > 0).sum(axis=-1, keepdims=True)


def head_summary(
    attention: Array,
    l: Array,
    b: Array,
    sources: xr.Dataset | None = None,
    nside: int = 8,
    permutations: int = 99,
    level: float = 0.95,
    seed: int = 0,
) -> xr.Dataset:
    """Describe each head's :func:`sky_map`: where it peaks, how narrow it is, and what it shares.

    Intervals are from a bootstrap over skies, and NaN for a single sky.

    Parameters
    ----------
    sources : Dataset, optional
        A catalogue, or any ``l``, ``b`` and ``name``, in the frame of the particles.

    Returns
    -------
    Dataset
        Along (layer, head):

        - ``peak_l``, ``peak_b``: the highest pixel among those occupied in a tenth or more of the
          skies that occupy the fullest;
        - ``concentration``: one minus the effective share of the occupied sky, exp(entropy) over
          its pixels; 0 for a flat map. Its ``p_value`` and ``null`` come from shuffling attention
          among the particles of each of the first 100 skies;
        - ``overlap`` (with ``other_head``): the sum of the smaller of two normalised maps; 1 for
          equal maps and 0 for disjoint ones;
        - ``nearest_source`` and its ``source_distance`` from the peak, in degrees, with the
          ``source_p_value``: the share of particles that lie as near to any source.

    Examples
    --------
    >>> result = head_summary([0.9, 0.05, 0.05], l=[45, 135, 225], b=[42, 42, 42], nside=1)
    >>> float(result.peak_l), round(float(result.concentration), 2)
    (45.0, 0.51)
    """
    full, rng = as_attention(attention), np.random.default_rng(seed)
    layers, samples, heads, _ = full.shape
    centres, groups = np.array(pixel_centres(nside)), min(samples, _GROUPS)
    # Entries from `groups` on hold the first skies: as observed, then shuffled.
    sums = np.zeros(
        (groups + 1 + count("permutations", permutations), centres.shape[1], layers * heads)
    )
    skies, particles = np.zeros(sums.shape[:2]), np.zeros(centres.shape[1])
    for sky, (pixel, values) in enumerate(_skies(full, l, b, nside, "RING")):
        occupied, counts, average = _averaging(pixel)
        particles[occupied] += counts
        entries = [sky % groups, *range(groups, len(sums))] if sky < _NULL_SKIES else [sky % groups]
        for entry in entries:
            shuffled = (
                values.take(rng.permutation(len(values)), axis=0) if entry > groups else values
            )
            sums[entry, occupied] += average @ shuffled
            skies[entry, occupied] += 1
    sums, dims = sums.transpose(0, 2, 1), ("layer", "head")
    tested = _concentration(sums[groups:], skies[groups:]).reshape(-1, layers, heads)
    if sources is not None:
        pixel_l, pixel_b = centres[:, :, None]
        apart = angular_distance(pixel_l, pixel_b, sources["l"].values, sources["b"].values)

    def describe(weights: np.ndarray) -> dict[str, np.ndarray]:
        total, seen = np.tensordot(weights, sums[:groups], 1), weights @ skies[:groups]
        shares = _shares(total, seen).reshape(layers, heads, -1)
        peak = np.nan_to_num(shares * (seen >= seen.max() / 10)).argmax(axis=-1)
        found = {
            "concentration": _concentration(total, seen).reshape(layers, heads),
            "overlap": np.minimum(shares[:, :, None], shares[:, None]).sum(axis=-1),
            "peak": peak,
        }
        return found if sources is None else found | {"source_distance": apart.min(axis=1)[peak]}

    observed = describe(np.ones(groups))
    peak, absent = observed.pop("peak"), np.isnan(observed["concentration"])
    resampled = [
        describe(w) for w in rng.multinomial(groups, np.ones(groups) / groups, 200 * (groups > 1))
    ]
    variables: dict[str, Any] = {
        "peak_l": (dims, np.where(absent, np.nan, centres[0, peak]), {"units": "deg"}),
        "peak_b": (dims, np.where(absent, np.nan, centres[1, peak]), {"units": "deg"}),
        "p_value": (dims, p_value(tested[0], tested[1:])),
        "null": (("permutation", *dims), tested[1:]),
    }
    for name, value in observed.items():
        draws = [draw[name] for draw in resampled] or [value * np.nan]
        estimate = percentile_interval(value, draws, level)
        variables |= estimate.variables(name, (*dims, "other_head")[: value.ndim])
    if sources is not None:
        as_near = apart.min(axis=1) <= observed["source_distance"][..., None]
        variables["nearest_source"] = (dims, sources["name"].values[apart.argmin(axis=1)[peak]])
        variables["source_p_value"] = (dims, as_near @ particles / particles.sum())
    coords = {"other_head": full["head"].values}
    return like_input(xr.Dataset(variables, coords, {"level": level, "nside": nside}), attention)
