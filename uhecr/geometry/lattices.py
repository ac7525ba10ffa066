"""Hexagonal and square sensor grids."""

from typing import Any

import numpy as np

from uhecr._arrays import Array, as_array, count, finite, positive, require
from uhecr.geometry.layout import SensorLayout, planar_symmetry

SNAP_TOLERANCE = 4 / 15
"""How far a surveyed sensor may lie from its lattice site, in spacings."""

# Axial steps to the six neighbours, anticlockwise from east.
_STEPS = np.array([(1, 0), (0, 1), (-1, 1), (-1, 0), (0, -1), (1, -1)])


def _ring(q: np.ndarray, r: np.ndarray) -> np.ndarray:
    return np.maximum(np.maximum(abs(q), abs(r)), abs(q + r))


class HexGrid(SensorLayout):
    r"""A hexagon of sensors on a triangular lattice, whose rows by default run east–west.

    Axial coordinates give :math:`x = s\,(q + r/2)` and :math:`y = s\,r\sqrt{3}/2`. Sensor 0 is
    the centre; the others follow ring by ring, anticlockwise from east. Symmetry ``g`` turns by
    ``60° * (g % 6)``, after flipping y if ``g >= 6``.

    Parameters
    ----------
    rings : int
        Rings around the central sensor; there are ``1 + 3 * rings * (rings + 1)`` sensors.
    spacing : float
        Distance :math:`s` between neighbours, in m.
    orientation : float
        Turns the whole grid anticlockwise, in degrees.

    Attributes
    ----------
    q, r : ndarray (sensor,)
        Axial coordinates.
    neighbours : ndarray (sensor, 6)
        The neighbour in each direction, anticlockwise from east; -1 beyond the edge.

    Examples
    --------
    >>> grid = HexGrid(rings=2)
    >>> len(grid), np.bincount(grid.orbit)
    (19, array([1, 6, 6, 6]))
    """

    def __init__(self, rings: int = 4, spacing: float = 1500.0, orientation: float = 0.0) -> None:
        self.rings = count("rings", rings, minimum=0)
        self.spacing = float(positive("spacing", spacing))
        self.orientation = float(finite("orientation", orientation))
        self._turn = planar_symmetry(self.orientation)
        sites = [(0, 0)] + [
            ring * _STEPS[side] + step * _STEPS[(side + 2) % 6]
            for ring in range(1, rings + 1)
            for side in range(6)
            for step in range(ring)
        ]
        self.q, self.r = np.array(sites).T
        super().__init__(*self.position(self.q, self.r))
        self.ring = _ring(self.q, self.r)
        self.matrices = np.array(
            [planar_symmetry(60 * g + 2 * self.orientation * (g >= 6), g >= 6) for g in range(12)]
        )
        self._lookup = np.full((2 * rings + 1, 2 * rings + 1), -1)
        self._lookup[self.q, self.r] = np.arange(len(self))
        self.neighbours = self.index(self.q[:, None] + _STEPS[:, 0], self.r[:, None] + _STEPS[:, 1])

    def __repr__(self) -> str:
        return f"HexGrid({', '.join(f'{k}={v}' for k, v in self.configuration().items())})"

    def position(self, q: Array, r: Array) -> tuple[np.ndarray, np.ndarray]:
        """Return x and y in m of lattice sites, inside the grid or beyond it."""
        q, r = as_array(q), as_array(r)
        plain = np.broadcast_arrays(self.spacing * (q + r / 2), self.spacing * np.sqrt(3) / 2 * r)
        x, y = np.tensordot(self._turn, plain, 1)
        return x, y

    def index(self, q: Array, r: Array) -> np.ndarray:
        """Return the sensor at each lattice site, and -1 for sites beyond the grid."""
        q, r = as_array(q, int), as_array(r, int)
        inside = _ring(q, r) <= self.rings
        return np.where(inside, self._lookup[q * inside, r * inside], -1)

    def snap(
        self, x: Array, y: Array, tolerance: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the axial coordinates of the lattice sites nearest to surveyed positions.

        Parameters
        ----------
        x, y : array
            Offsets from the central sensor, in m. They may lie beyond the grid.
        tolerance : float, optional
            Positions further than this from any site are refused. The default is 4/15 of the
            spacing, 400 m for Auger.

        Examples
        --------
        >>> HexGrid().snap([1480.0, -790.0], [25.0, 1290.0])
        (array([ 1, -1]), array([0, 1]))
        """
        x, y = np.broadcast_arrays(finite("x", x), finite("y", y))
        along, across = np.tensordot(self._turn.T, [x, y], 1) / self.spacing
        q, r = along - across / np.sqrt(3), 2 * across / np.sqrt(3)
        cube = np.stack([q, r, -q - r])
        site = np.rint(cube)
        # The three cube coordinates sum to zero, so the one that moved most follows the others.
        worst = abs(site - cube).argmax(axis=0)
        q, r = (np.where(worst == k, site[k] - site.sum(axis=0), site[k]) for k in (0, 1))
        site_x, site_y = self.position(q, r)
        miss = np.hypot(x - site_x, y - site_y)
        limit = self.spacing * SNAP_TOLERANCE if tolerance is None else tolerance
        expected = f"at most {limit:g} m on a lattice of spacing {self.spacing:g} m"
        require("the distance to the nearest site", miss.round(1), miss <= limit, expected)
        return q.astype(int), r.astype(int)

    def coordinates(self) -> dict[str, Any]:
        """Return the xarray coordinates of a ``sensor`` dimension, with ``q`` and ``r``."""
        return super().coordinates() | {"q": ("sensor", self.q), "r": ("sensor", self.r)}

    def configuration(self) -> dict[str, Any]:
        """Return the constructor's arguments as plain values."""
        turned = {"orientation": self.orientation} if self.orientation else {}
        return {"rings": self.rings, "spacing": self.spacing, **turned}


class SquareGrid(SensorLayout):
    """A square of ``side`` × ``side`` sensors, row by row from the top, like image patches.

    ``orientation`` turns it anticlockwise, in degrees.

    Examples
    --------
    >>> SquareGrid(3).orbit
    array([2, 1, 2, 1, 0, 1, 2, 1, 2])
    """

    def __init__(self, side: int, spacing: float = 1.0, orientation: float = 0.0) -> None:
        steps = (np.arange(count("side", side)) - (side - 1) / 2) * positive("spacing", spacing)
        x, y = np.meshgrid(steps, steps[::-1])
        super().__init__(*planar_symmetry(orientation) @ [x.ravel(), y.ravel()])


def as_layout(sensors: Any) -> SensorLayout:
    """Return the layout that ``sensors`` describes.

    It may be a layout, an array of positions with shape (sensor, 2), an xarray object with
    coordinates ``x`` and ``y``, or a layout's ``configuration()``. Positions that are exactly
    those of a :class:`HexGrid` give one.
    """
    if isinstance(sensors, SensorLayout):
        return sensors
    if isinstance(sensors, dict):
        return HexGrid(**sensors) if "rings" in sensors else SensorLayout(**sensors)
    if {"x", "y"} <= set(getattr(sensors, "coords", ())):
        sensors = np.stack([sensors["x"], sensors["y"]], axis=-1)
    if len(np.shape(sensors)) != 2 or np.shape(sensors)[1] != 2:
        raise ValueError(
            "sensor positions are needed: a grid, an array of shape (sensor, 2), or data with "
            f"coordinates x and y; got {type(sensors).__name__} of shape {np.shape(sensors)}"
        )
    layout = SensorLayout(*as_array(sensors).T)
    rings = round((np.sqrt(12 * len(layout) - 3) - 3) / 6)
    first = (layout.positions[1] @ [1, 1j] if len(layout) > 1 else 0) or 1.0
    grid = HexGrid(rings, round(abs(first), 6), round(np.degrees(np.angle(first)), 6))
    same = len(grid) == len(layout) and np.allclose(
        grid.positions, layout.positions, atol=1e-6 * grid.spacing
    )
    return grid if same else layout
