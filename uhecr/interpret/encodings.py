"""What positional encodings say about the symmetry of a sensor layout."""

from typing import Any

import numpy as np
import xarray as xr

from uhecr._arrays import Array, finite, ratio
from uhecr.geometry.lattices import as_layout
from uhecr.geometry.layout import SensorLayout
from uhecr.stats.resampling import p_value, percentile_interval, permutations_within

_RESAMPLES = 500


def encodings_on_layout(encodings: Array, sensors: Any) -> tuple[np.ndarray, SensorLayout]:
    """Return encodings (sensor, feature) and their layout, after checking that they agree."""
    layout = as_layout(encodings if sensors is None else sensors)
    if "sensor" in getattr(encodings, "dims", ()):
        encodings = encodings.transpose("sensor", ...)
    values = finite("encodings", encodings)
    if values.ndim == 3 and len(values) == 1:
        values = values[0]
    if values.ndim != 2 or len(values) != len(layout):
        raise ValueError(
            f"encodings must have shape ({len(layout)} sensors, feature), got {values.shape}; "
            "leave out any class token"
        )
    return values, layout


def _cosines(encodings: np.ndarray) -> np.ndarray:
    unit = ratio(encodings, np.linalg.norm(encodings, axis=1, keepdims=True))
    return np.clip(unit @ unit.T, -1, 1)


def cosine_similarity(encodings: Array, sensors: Any = None) -> xr.DataArray:
    r"""Compare sensors by :math:`C_{ij} = e_i \cdot e_j / (|e_i|\,|e_j|)`, the paper's Eq. (1).

    Parameters
    ----------
    encodings : array (sensor, feature)
    sensors : SensorLayout or array (sensor, 2)
        May be left out if ``encodings`` has coordinates ``x`` and ``y``.

    Returns
    -------
    DataArray (reference, sensor)
        Cosines with the sensors' coordinates; NaN where an encoding is zero.

    Examples
    --------
    >>> cosine_similarity([[1, 0], [3, 4]], [[0, 0], [1, 0]]).isel(reference=0).values
    array([1. , 0.6])
    """
    values, layout = encodings_on_layout(encodings, sensors)
    coords = {"reference": np.arange(len(layout)), **layout.coordinates()}
    attrs = {"long_name": "Cosine similarity"}
    return xr.DataArray(_cosines(values), coords, ("reference", "sensor"), "cosine", attrs)


def orbit_test(
    encodings: Array,
    sensors: Any = None,
    permutations: int = 1999,
    level: float = 0.95,
    seed: int = 0,
) -> xr.Dataset:
    """Test whether sensors that the layout's symmetries exchange have similar encodings.

    The score is the mean cosine of pairs within an orbit minus that of pairs between orbits.
    Sensors whose encoding is zero are left out. Intervals come from a Bayesian bootstrap over
    sensors, so they describe this one set of weights and not the spread between trainings.

    Any function of the distance from the centre passes this test, and so can sensor occupancy
    alone. Compare with a run on shuffled labels, and see :func:`encoding_intervention`.

    Returns
    -------
    Dataset
        ``score``, ``within`` (orbit), ``between`` and ``pair_cosine`` (orbit, other_orbit), each
        with ``_low`` and ``_high``; ``p_value`` and its ``null`` scores, from free permutations of
        the sensors; and ``p_value_within_rings``, from permutations within each ring.

    Examples
    --------
    >>> from uhecr.geometry import HexGrid
    >>> grid = HexGrid(rings=2)
    >>> test = orbit_test(np.eye(4)[grid.orbit], grid)
    >>> float(test.score), float(test.p_value)
    (1.0, 0.0005)
    """
    values, layout = encodings_on_layout(encodings, sensors)
    orbits = np.arange(layout.orbit.max() + 1)
    if not layout.has_orbits:
        raise ValueError(f"the test needs two orbits, and a symmetry; {layout} lacks one of them")
    cosine = np.nan_to_num(_cosines(values))
    np.fill_diagonal(cosine, 0)
    defined = values.any(axis=1).astype(float)
    same = np.eye(len(orbits), dtype=bool)

    def means(orbit: np.ndarray, weight: np.ndarray) -> dict[str, np.ndarray]:
        members = (orbit[:, None] == orbits) * weight[:, None]
        sums, sizes = members.T @ cosine @ members, members.sum(axis=0)
        pairs = np.outer(sizes, sizes) - np.diag((members**2).sum(axis=0))
        between = ratio(sums[~same].sum(), pairs[~same].sum())
        return {
            "score": ratio(sums.trace(), pairs.trace()) - between,
            "within": ratio(sums.diagonal(), pairs.diagonal()),
            "between": between,
            "pair_cosine": ratio(sums, pairs),
        }

    rng = np.random.default_rng(seed)

    def null_scores(groups: np.ndarray) -> np.ndarray:
        shuffles = permutations_within(groups, permutations, rng)
        return np.array([means(layout.orbit[shuffle], defined)["score"] for shuffle in shuffles])

    observed = means(layout.orbit, defined)
    weights = defined * rng.standard_exponential((_RESAMPLES, len(layout)))
    resampled = [means(layout.orbit, weight) for weight in weights]
    variables: dict[str, Any] = {}
    for name, value in observed.items():
        estimate = percentile_interval(value, [draw[name] for draw in resampled], level)
        variables |= estimate.variables(name, ("orbit", "other_orbit")[: value.ndim])
    null = null_scores(np.zeros(len(layout)))
    variables |= {
        "p_value": p_value(observed["score"], null),
        "null": ("permutation", null),
        "p_value_within_rings": p_value(observed["score"], null_scores(layout.ring)),
    }
    size = np.bincount(layout.orbit)
    coords = {
        "orbit": orbits,
        "other_orbit": orbits,
        "radius": ("orbit", np.bincount(layout.orbit, layout.radius) / size, {"units": "m"}),
        "sensors": ("orbit", size),
    }
    return xr.Dataset(variables, coords, {"level": level})


def axis_test(
    encodings: Array,
    sensors: Any = None,
    axis: float = 90.0,
    order: int = 2,
    rings: int = 2,
    permutations: int = 1999,
    level: float = 0.95,
    seed: int = 0,
) -> xr.Dataset:
    r"""Test whether encodings single out an axis, such as that of the geomagnetic field.

    The deviations of the encodings from their orbit's mean are projected, orbit by orbit, on
    :math:`\cos m(\varphi - \mathrm{axis})`, which is even about the axis, and on the sine, which
    is odd. A distortion that has the axis as its mirror line feeds only the first.

    Parameters
    ----------
    axis : float
        In degrees anticlockwise from east.
    order : int
        m: 1 for a shift along the axis, 2 for a stretch along or across it.
    rings : int
        How many of the inner rings take part; outer sensors are seldom hit, and mostly noise.

    Returns
    -------
    Dataset
        ``even`` and ``odd``, as shares of the deviations' sum of squares, with intervals from a
        bootstrap over features; and the ``p_value`` and ``null`` of ``even`` under permutations
        within orbits.
    """
    values, layout = encodings_on_layout(encodings, sensors)
    inner = layout.ring <= rings
    values, orbit = values[inner], layout.orbit[inner]
    members = (orbit == np.unique(orbit)[:, None]).astype(float)
    deviation = values - members.T @ (members @ values / members.sum(axis=1, keepdims=True))
    phase = order * np.radians(layout.azimuth[inner] - axis)
    patterns = np.stack([np.cos(phase) * members, np.sin(phase) * members]).round(12)
    patterns = np.nan_to_num(ratio(patterns, np.linalg.norm(patterns, axis=-1, keepdims=True)))
    power, total = ((patterns @ deviation) ** 2).sum(axis=1), (deviation**2).sum(axis=0)

    rng = np.random.default_rng(seed)
    weights = rng.standard_exponential((_RESAMPLES, len(total)))
    shuffled = patterns[0] @ deviation[permutations_within(orbit, permutations, rng)]
    null = ratio((shuffled**2).sum(axis=(1, 2)), total.sum())
    variables: dict[str, Any] = {"null": ("permutation", null)}
    for name, part in zip(("even", "odd"), power, strict=True):
        share, resampled = ratio(part.sum(), total.sum()), ratio(weights @ part, weights @ total)
        variables |= percentile_interval(share, resampled, level).variables(name)
    variables["p_value"] = p_value(variables["even"][1], null)
    return xr.Dataset(variables, attrs={"axis": axis, "order": order, "level": level})
