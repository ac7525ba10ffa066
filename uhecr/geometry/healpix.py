"""HEALPix pixels. This is the only module that imports healpy, which is under the GPL."""

from typing import Any

import healpy
import numpy as np

from uhecr._arrays import Array, count
from uhecr.geometry.directions import to_vectors

MAX_NSIDE = 1024


def _is_nested(nside: int, ordering: str) -> bool:
    if ordering not in ("RING", "NESTED"):
        raise ValueError(f"ordering must be 'RING' or 'NESTED', got {ordering!r}")
    if count("nside", nside) > MAX_NSIDE or not healpy.isnsideok(nside, ordering == "NESTED"):
        raise ValueError(
            f"nside must be at most {MAX_NSIDE}, and a power of 2 if NESTED; got {nside}"
        )
    return ordering == "NESTED"


def pixel_centres(nside: int, ordering: str = "RING") -> tuple[np.ndarray, np.ndarray]:
    """Return longitude and latitude in degrees of all 12 nside² pixels."""
    nested = _is_nested(nside, ordering)
    return healpy.pix2ang(nside, np.arange(12 * nside**2), nest=nested, lonlat=True)


def pixel_of(nside: int, longitude: Array, latitude: Array, ordering: str = "RING") -> np.ndarray:
    """Return the pixel that holds each direction; NaN is refused.

    Examples
    --------
    >>> pixel_of(1, [45, 315], [60, -60])
    array([ 0, 11])
    """
    vectors = np.moveaxis(to_vectors(longitude, latitude), -1, 0)
    return healpy.vec2pix(nside, *vectors, nest=_is_nested(nside, ordering))


def pixel_coordinates(
    nside: int, ordering: str = "RING", frame: str = "galactic"
) -> dict[str, Any]:
    """Return the xarray coordinates of a ``pixel`` dimension.

    Frame, ordering and nside are scalar coordinates, which unlike attributes survive arithmetic.
    """
    names = {"galactic": ("l", "b"), "equatorial": ("ra", "dec")}
    if frame not in names:
        raise ValueError(f"frame must be 'galactic' or 'equatorial', got {frame!r}")
    angles = zip(names[frame], pixel_centres(nside, ordering), strict=True)
    centres = {name: ("pixel", values, {"units": "deg"}) for name, values in angles}
    pixels = np.arange(12 * nside**2)
    return {"pixel": pixels, **centres, "nside": nside, "ordering": ordering, "frame": frame}


def write_maps(path: str, maps: np.ndarray, names: list[str], ordering: str, frame: str) -> None:
    """Write maps (map, pixel) as the columns of a FITS file; NaN becomes healpy's UNSEEN."""
    healpy.write_map(
        path,
        np.where(np.isnan(maps), healpy.UNSEEN, maps),
        nest=ordering == "NESTED",
        coord="G" if frame == "galactic" else "C",
        column_names=names,
        dtype=np.float64,
    )
