"""Any arrangement of sensors in a plane, with the symmetries that it happens to have."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from uhecr._arrays import Array, finite

# In units of the spacing. Neighbours stop short of a square's diagonal, √2.
_NEIGHBOUR_REACH = 1.25
_SYMMETRY_TOLERANCE = 0.15


def planar_symmetry(angle: float, mirror: bool = False) -> np.ndarray:
    """Return the matrix that flips y if ``mirror``, then turns anticlockwise by ``angle``."""
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    return np.array([[cos, -sin], [sin, cos]]) @ np.diag([1.0, -1.0 if mirror else 1.0])


class SensorLayout:
    """Sensors at any positions in a plane.

    The symmetries are the rotations and mirrors about the centroid that take every sensor to
    within 15% of a spacing of another: 12 for a hexagon, 8 for a square, and only the identity
    for an irregular layout.

    Parameters
    ----------
    x, y : array (sensor,)
        Positions in m, east and north.

    Examples
    --------
    >>> corners = SensorLayout([0, 1, 0, 1], [0, 0, 1, 1])
    >>> len(corners.permutations), corners.orbit
    (8, array([0, 0, 0, 0]))
    """

    def __init__(self, x: Array, y: Array) -> None:
        self.x, self.y = finite("x", x), finite("y", y)
        if self.x.ndim != 1 or self.x.shape != self.y.shape or not self.x.size:
            raise ValueError(
                f"x and y must be lists of one length, got shapes {self.x.shape} and {self.y.shape}"
            )
        self.positions = np.stack([self.x, self.y], axis=-1)
        self._centred = self.positions - self.positions.mean(axis=0)
        self._tree = KDTree(self._centred)
        if twins := self._tree.query_pairs(0.0):
            raise ValueError("sensors {} and {} have the same position".format(*min(twins)))

    def __len__(self) -> int:
        return len(self.x)

    def __repr__(self) -> str:
        return (
            f"SensorLayout({len(self)} sensors {self.spacing:.4g} m apart, "
            f"{len(self.matrices)} symmetries)"
        )

    @cached_property
    def spacing(self) -> float:
        """Median distance to the nearest sensor, in m."""
        return float(np.median(self._nearest)) if len(self) > 1 else 1.0

    @cached_property
    def _nearest(self) -> np.ndarray:
        return self._tree.query(self._centred, k=2)[0][:, 1]

    @cached_property
    def radius(self) -> np.ndarray:
        """Distance of each sensor from the centroid, in m."""
        return np.hypot(*self._centred.T)

    @cached_property
    def azimuth(self) -> np.ndarray:
        """Direction of each sensor from the centroid, in degrees anticlockwise from east."""
        return np.degrees(np.arctan2(self._centred[:, 1], self._centred[:, 0])) % 360

    @cached_property
    def ring(self) -> np.ndarray:
        """Distance from the centroid in whole spacings."""
        return np.floor(self.radius / self.spacing + 0.5 + 1e-9).astype(int)

    @cached_property
    def edge_index(self) -> np.ndarray:
        """Pairs (source, target) of neighbours in both directions, shape (2, edge).

        Neighbours lie within 1.25 spacings; a remote sensor is joined to its nearest ones.
        """
        reach = _NEIGHBOUR_REACH * np.maximum(self._nearest, self.spacing)
        near = self._tree.query_ball_point(self._centred, reach)
        pairs = [(i, j) for i, others in enumerate(near) for j in others if i != j]
        one_way = np.array(pairs, dtype=np.int64).reshape(-1, 2)
        return np.unique(np.concatenate([one_way, one_way[:, ::-1]]), axis=0).T

    @cached_property
    def matrices(self) -> np.ndarray:
        """The symmetries as matrices, shape (symmetry, 2, 2); rotations first, from 0°."""
        tolerance = _SYMMETRY_TOLERANCE * self.spacing
        anchor = self.radius.argmax()
        images = self.azimuth[self.radius > self.radius[anchor] - tolerance]
        found = []
        for mirror, sign in ((False, -1), (True, 1)):
            for angle in np.sort((images + sign * self.azimuth[anchor]) % 360):
                matrix = planar_symmetry(angle, mirror)
                distance, image = self._tree.query(self._centred @ matrix.T)
                if distance.max() < tolerance and len(set(image)) == len(self):
                    found.append(matrix)
        return np.array(found)

    @cached_property
    def permutations(self) -> np.ndarray:
        """``permutations[g, i]`` is the sensor onto which symmetry ``g`` moves sensor ``i``."""
        return self._tree.query(self._centred @ self.matrices.transpose(0, 2, 1))[1]

    @cached_property
    def orbit(self) -> np.ndarray:
        """Label shared by sensors that the symmetries exchange, counted outwards from 0."""
        first, label = np.unique(self.permutations.min(axis=0), return_inverse=True)
        outwards = np.argsort(np.round(self.radius[first] / self.spacing, 6), kind="stable")
        return np.argsort(outwards)[label]

    @property
    def has_orbits(self) -> bool:
        """Whether there is a symmetry, and more than one orbit, so that orbits can be compared."""
        return bool(0 < self.orbit.max() < len(self) - 1)

    def coordinates(self) -> dict[str, Any]:
        """Return the xarray coordinates of a ``sensor`` dimension on this layout."""
        return {
            "sensor": np.arange(len(self)),
            "x": ("sensor", self.x, {"units": "m", "long_name": "east"}),
            "y": ("sensor", self.y, {"units": "m", "long_name": "north"}),
            "orbit": ("sensor", self.orbit),
        }

    def configuration(self) -> dict[str, Any]:
        """Return the constructor's arguments as plain values."""
        return {"x": self.x.tolist(), "y": self.y.tolist()}

    def matches(self, other: "SensorLayout") -> bool:
        """Tell whether ``other`` has the same sensors in the same order, to 15% of a spacing."""
        if len(other) != len(self):
            return False
        shift = np.hypot(*(self._centred - other._centred).T)
        return bool(shift.max() < _SYMMETRY_TOLERANCE * self.spacing)
