"""Backtracked directions on a HEALPix grid, computed once and cached on disk."""

import os
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs
import xarray as xr

import uhecr
from uhecr._arrays import Array, positive
from uhecr._files import digest, staged_file
from uhecr._progress import track
from uhecr.geometry.directions import to_angles, to_vectors
from uhecr.geometry.healpix import pixel_centres, pixel_coordinates
from uhecr.physics.backtracking import TOLERANCE, trace_rays
from uhecr.physics.fields.base import GalacticField
from uhecr.physics.fields.named import galactic_field

_DAMAGE = OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile


def deflection_table(
    field: GalacticField | str, rigidity: Array, nside: int = 32, ordering: str = "RING"
) -> xr.Dataset:
    """Backtrack the centre of every pixel at each rigidity.

    Tables of built-in fields are kept in the user's cache folder, or in ``UHECR_CACHE``. Any
    number of processes may ask at once, and a damaged file is computed again.

    Returns
    -------
    Dataset
        ``l_out``, ``b_out`` and the ``deflection`` angle (rigidity, pixel) in degrees; NaN for
        trapped rays.
    """
    field, rigidity = galactic_field(field), np.atleast_1d(positive("rigidity", rigidity))
    coords = pixel_coordinates(nside, ordering)
    layers = [_cached(field, r, nside, ordering) for r in track(rigidity.tolist(), "Backtracking")]
    sources, arrival = np.stack(layers), to_vectors(coords["l"][1], coords["b"][1])
    chord = np.linalg.norm(sources - arrival, axis=-1)
    angles = *to_angles(sources), np.degrees(2 * np.arcsin(np.minimum(chord / 2, 1)))
    variables = {
        name: (("rigidity", "pixel"), values, {"units": "deg"})
        for name, values in zip(("l_out", "b_out", "deflection"), angles, strict=True)
    }
    coords["rigidity"] = ("rigidity", rigidity, {"units": "EV"})
    return xr.Dataset(variables, coords, {"field": field.name})


def _cached(field: GalacticField, rigidity: float, nside: int, ordering: str) -> np.ndarray:
    def compute() -> np.ndarray:
        rays = trace_rays(field, *pixel_centres(nside, ordering), rigidity)
        vectors = to_vectors(np.nan_to_num(rays.l), np.nan_to_num(rays.b))
        return np.where(rays.trapped[:, None], np.nan, vectors)

    if not field.built_in:  # nothing tells whether a user's function has changed
        return compute()
    key = digest([uhecr.__version__, field.parameters, TOLERANCE, rigidity, nside, ordering])
    folder = Path(os.environ.get("UHECR_CACHE") or platformdirs.user_cache_dir("uhecr"))
    path = folder / "deflections" / f"{field.name}-{key[:20]}.npz"
    with suppress(*_DAMAGE), path.open("rb") as stored:
        return np.load(stored)["vectors"]
    vectors = compute()
    # A cache that cannot be written only costs time.
    with suppress(OSError), staged_file(path) as stage, stage.open("wb") as file:
        np.savez(file, vectors=vectors)
    return vectors
