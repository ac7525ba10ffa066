"""The form that every field takes, built in or a user's own."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, types

from uhecr._arrays import Array, finite
from uhecr._simd import inline

Points = np.ndarray
"""Shape (3, n), so that a loop over the points reads memory in order."""

SIGNATURE = types.void(types.float64[:, ::1], types.float64[::1], types.float64[:, ::1])
"""A field is a loop ``(points, parameters, field)`` that adds to ``field``."""


@inline
def cylindrical(points: Points, i: int) -> tuple[float, float, float, float]:
    """Return r, cos φ, sin φ and z of one point; on the axis φ is 0."""
    x, y = points[0, i], points[1, i]
    x = 1e-12 if (x == 0) & (y == 0) else x
    r = math.sqrt(x * x + y * y)
    return r, x / r, y / r, points[2, i]


@inline
def add(field: Points, i: int, cos: float, sin: float, br: float, bphi: float, bz: float) -> None:
    """Add a vector given in cylindrical components to one point's field."""
    field[0, i] += br * cos - bphi * sin
    field[1, i] += br * sin + bphi * cos
    field[2, i] += bz


class GalacticField:
    """A magnetic field that can be evaluated, ``field(xyz)``, and tracked through.

    Positions are galactocentric, with the observer at (−8.5, 0, 0) kpc and +z to the north.
    Get one from :func:`galactic_field` or :meth:`from_function`.
    """

    def __init__(
        self, name: str, loop: Any, parameters: Array = (), built_in: bool = False
    ) -> None:
        self.name, self.loop, self.built_in = name, loop, built_in
        self.parameters = np.array(parameters, dtype=float)

    @classmethod
    def from_function(
        cls, function: Callable[..., Any], name: str | None = None
    ) -> "GalacticField":
        """Compile ``function(x, y, z) -> (bx, by, bz)``, in kpc and µG, with numba.

        Examples
        --------
        >>> uniform = GalacticField.from_function(lambda x, y, z: (0.0, 0.0, 2.0))
        >>> uniform([1.0, 2.0, 3.0])
        array([0., 0., 2.])
        """
        compiled = inline(getattr(function, "py_func", function))

        @njit(SIGNATURE, nogil=True, error_model="numpy")
        def loop(points: Points, parameters: np.ndarray, field: Points) -> None:
            for i in range(points.shape[1]):
                bx, by, bz = compiled(points[0, i], points[1, i], points[2, i])
                field[0, i] += bx
                field[1, i] += by
                field[2, i] += bz

        return cls(name or function.__name__, loop)

    def __repr__(self) -> str:
        return f"GalacticField({self.name!r})"

    def __call__(self, xyz: Array) -> np.ndarray:
        """Return the field (..., 3) in µG at positions (..., 3) in kpc."""
        xyz = finite("xyz", xyz)
        if xyz.shape[-1:] != (3,):
            raise ValueError(f"xyz must have shape (..., 3), got {xyz.shape}")
        points = np.array(xyz.reshape(-1, 3).T, order="C")
        field = np.zeros_like(points)
        self.loop(points, self.parameters, field)
        return field.T.reshape(xyz.shape)
