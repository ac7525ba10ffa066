"""Catalogues of candidate sources."""

from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from uhecr._arrays import Array, as_array, positive
from uhecr.geometry.directions import equatorial_to_galactic, to_vectors

CATALOGUES = ("agn", "starburst")
_COLUMNS = ("name", "l", "b", "distance", "flux")


def make_catalogue(name: Array, l: Array, b: Array, distance: Array, flux: Array) -> xr.Dataset:
    """Return a catalogue along ``source``.

    Directions are in degrees and distances in Mpc. Fluxes are in any one unit, and already hold
    the factor 1/distance².

    Examples
    --------
    >>> make_catalogue(["Cen A"], l=309.5, b=19.4, distance=3.7, flux=1).sizes["source"]
    1
    """
    to_vectors(l, b)
    columns = {
        "l": (as_array(l) % 360, {"units": "deg"}),
        "b": (as_array(b), {"units": "deg"}),
        "distance": (positive("distance", distance), {"units": "Mpc"}),
        "flux": (positive("flux", flux), {}),
    }
    variables = {key: ("source", np.atleast_1d(v), attrs) for key, (v, attrs) in columns.items()}
    return xr.Dataset(variables, {"name": ("source", np.atleast_1d(as_array(name, object)))})


def catalogue(sources: Any = "agn") -> xr.Dataset:
    """Return a built-in catalogue, or check one's own.

    Parameters
    ----------
    sources : str, Dataset or dict
        ``"agn"``: 26 γ-ray AGNs from Fermi-LAT's 3FHL catalogue; the choice of members and their
        distances are unverified. ``"starburst"``: the 44 galaxies of Lunardini et al. (2019) with
        Circinus. Or the arguments of :func:`make_catalogue`, by name.

    Examples
    --------
    >>> first = catalogue("agn").isel(source=0)
    >>> first.name.item(), round(float(first.l), 1), round(float(first.b), 1)
    ('Cen A', 309.5, 19.4)
    """
    if not isinstance(sources, str):
        if missing := [column for column in _COLUMNS if column not in sources]:
            raise ValueError(f"a catalogue needs {', '.join(_COLUMNS)}; this one lacks {missing}")
        return make_catalogue(*(sources[column] for column in _COLUMNS))
    if sources not in CATALOGUES:
        raise ValueError(f"catalogue must be one of {CATALOGUES} or a Dataset, got {sources!r}")
    with files("uhecr.physics").joinpath("tables", f"{sources}.csv").open("rb") as file:
        table = pd.read_csv(file, comment="#")
    l, b = equatorial_to_galactic(table["ra"], table["dec"])
    return make_catalogue(table["name"], l, b, table["distance"], table["flux"])
