"""Directions on the sky, as angles in degrees and as unit vectors."""

from functools import cache

import numpy as np

from uhecr._arrays import Array, as_array, finite, require


def to_vectors(longitude: Array, latitude: Array, dtype: type = float) -> np.ndarray:
    """Return unit vectors (..., 3); x points to longitude 0 and z to the north pole.

    Examples
    --------
    >>> to_vectors(90, 0).round(9)
    array([0., 1., 0.])
    """
    longitude, latitude = finite("longitude", longitude, dtype), finite("latitude", latitude, dtype)
    require("latitude", latitude, abs(latitude) <= 90, "within ±90°")
    phi, theta = np.broadcast_arrays(np.radians(longitude), np.radians(latitude))
    radius = np.cos(theta)
    return np.stack([radius * np.cos(phi), radius * np.sin(phi), np.sin(theta)], axis=-1)


def to_angles(vectors: Array) -> tuple[np.ndarray, np.ndarray]:
    """Return longitude, from 0 to 360°, and latitude of vectors (..., 3) of any length."""
    x, y, z = np.moveaxis(as_array(vectors), -1, 0)
    longitude = np.degrees(np.arctan2(y, x))
    return longitude + 360 * (longitude < 0), np.degrees(np.arctan2(z, np.sqrt(x * x + y * y)))


def angular_distance(l1: Array, b1: Array, l2: Array, b2: Array) -> np.ndarray:
    """Return the angle in degrees between directions, accurate also when it is tiny.

    Examples
    --------
    >>> float(angular_distance(359, 0, 2, 0).round(9))
    3.0
    """
    u, v = to_vectors(l1, b1), to_vectors(l2, b2)
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(u, v), axis=-1), (u * v).sum(axis=-1)))


@cache
def galactic_matrix() -> np.ndarray:
    """Return the rotation that takes ICRS vectors to Galactic ones."""
    import erfa

    longitude, latitude = erfa.icrs2g(np.radians([0, 90, 0]), np.radians([0, 0, 90]))
    return to_vectors(np.degrees(longitude), np.degrees(latitude)).T


def equatorial_to_galactic(ra: Array, dec: Array) -> tuple[np.ndarray, np.ndarray]:
    """Return l and b for ICRS (J2000) right ascension and declination.

    Examples
    --------
    >>> np.round(equatorial_to_galactic(295.6, -31.0), 3)
    array([  8.935, -23.771])
    """
    return to_angles(to_vectors(ra, dec) @ galactic_matrix().T)


def galactic_to_equatorial(l: Array, b: Array) -> tuple[np.ndarray, np.ndarray]:
    """Return ICRS right ascension and declination for l and b."""
    return to_angles(to_vectors(l, b) @ galactic_matrix())
