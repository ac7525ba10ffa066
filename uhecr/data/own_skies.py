"""Skies of any simulator, from arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from uhecr._arrays import Array, as_array, finite, require
from uhecr.data.schema import described
from uhecr.data.units import Units
from uhecr.geometry.directions import equatorial_to_galactic


def make_skies(
    energy: Array,
    l: Array = None,
    b: Array = None,
    *,
    ra: Array = None,
    dec: Array = None,
    xmax: Array = None,
    zenith: Array = None,
    azimuth: Array = None,
    is_signal: Array = None,
    coefficients: Array = None,
    names: Sequence[str] | None = None,
    units: Mapping[str, str] | None = None,
) -> xr.Dataset:
    """Build skies from arrays (sky, particle), or from lists of arrays of unequal length.

    Parameters
    ----------
    energy : array
        NaN marks padding.
    l, b, ra, dec : array
        Directions, either Galactic or equatorial.
    is_signal : array of bool, optional
        For judging attention; no network is given it.
    coefficients : array (sky, coefficient), optional
        The true parameters of each sky, of any kind, which a network can learn to infer.
    names : sequence of str, optional
        Of the coefficients.
    units : dict, optional
        For ``energy``, ``angle`` and ``depth``, if they are not EeV, deg and g/cm2.

    Examples
    --------
    >>> skies = make_skies([[40, 60], [35]], l=[[10, 200], [30]], b=[[0, 45], [-5]])
    >>> skies.energy.values
    array([[40., 60.],
           [35., nan]], dtype=float32)
    """
    given = {"energy": energy, "l": l, "b": b, "ra": ra, "dec": dec, "xmax": xmax}
    given |= {"zenith": zenith, "azimuth": azimuth, "is_signal": is_signal}
    arrays = {name: _padded(values) for name, values in given.items() if values is not None}
    if arrays.keys() & {"l", "b", "ra", "dec"} not in ({"l", "b"}, {"ra", "dec"}):
        raise ValueError("skies need their directions either as l and b, or as ra and dec")
    real = ~np.isnan(arrays["energy"])
    if real.ndim != 2 or not real.any():
        raise ValueError(f"energy needs the shape (sky, particle) and a value, got {real.shape}")
    for name, values in arrays.items():
        if values.shape != real.shape:
            raise ValueError(
                f"{name} must have the energy's shape {real.shape}, got {values.shape}"
            )
        require(name, values, np.isfinite(values) | ~real, "finite for every particle")
    arrays = Units(units).convert({n: np.where(real, v, np.nan) for n, v in arrays.items()})
    if "ra" in arrays:
        angles = equatorial_to_galactic(*(np.nan_to_num(arrays.pop(n)) for n in ("ra", "dec")))
        arrays["l"], arrays["b"] = np.where(real, angles, np.nan)
    arrays["l"] = arrays["l"] % 360
    if "is_signal" in arrays:
        labels = np.nan_to_num(arrays["is_signal"])
        require("is_signal", labels, np.isin(labels, (0, 1)), "True or False")
        arrays["is_signal"] = labels
    variables: dict[str, Any] = {
        name: (
            ("sky", "particle"),
            v.astype(bool if name == "is_signal" else "f4"),
            described(name),
        )
        for name, v in arrays.items()
    }
    coords: dict[str, Any] = {"sky": np.arange(len(real))}
    if coefficients is not None:
        truth = np.atleast_1d(finite("coefficients", coefficients))
        if len(truth) != len(real) or truth.ndim > 2:
            raise ValueError(
                f"coefficients need one row for each of {len(real)} skies, got {truth.shape}"
            )
        variables["coefficients"] = (("sky", "coefficient"), truth.reshape(len(real), -1))
        numbered = [f"coefficient_{k}" for k in range(truth.size // len(real))]
        coords["coefficient"] = numbered if names is None else [str(name) for name in names]
        if len(set(coords["coefficient"])) != len(numbered):
            raise ValueError(f"names must be {len(numbered)} different names, got {names}")
    return xr.Dataset(variables, coords, {"kind": "skies"})


def _padded(values: Array) -> np.ndarray:
    if not isinstance(values, list | tuple) or not values or not np.ndim(values[0]):
        return np.atleast_2d(as_array(values))
    table = np.full((len(values), max(map(len, values))), np.nan)
    for row, sky in zip(table, values, strict=True):
        row[: len(sky)] = as_array(sky)
    return table
