"""Finding a hexagonal or a square lattice in surveyed positions."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from uhecr._arrays import Array, as_array, finite
from uhecr.geometry.lattices import SNAP_TOLERANCE, HexGrid, SquareGrid


class Lattice(NamedTuple):
    """An endless lattice, with six or four neighbours to a site."""

    neighbours: int
    spacing: float
    orientation: float
    """Of the rows, in degrees anticlockwise from east; the smallest such angle."""

    @property
    def _axes(self) -> np.ndarray:
        angles = np.radians(self.orientation + np.array([0, 360 / self.neighbours]))
        return self.spacing * np.stack([np.cos(angles), np.sin(angles)], axis=-1)

    def sites(self, offsets: Array) -> np.ndarray:
        """Return the integer coordinates (..., 2) of the sites at ``offsets`` (..., 2) from one."""
        return np.rint(as_array(offsets) @ np.linalg.inv(self._axes)).astype(int)

    def positions(self, sites: Array) -> np.ndarray:
        """Undo :meth:`sites`."""
        return as_array(sites) @ self._axes

    def ring(self, sites: np.ndarray) -> np.ndarray:
        """Return on which hexagon or square around the origin each site lies."""
        ring = abs(sites).max(axis=-1)
        return np.maximum(ring, abs(sites.sum(axis=-1))) if self.neighbours == 6 else ring

    def window(self, rings: int) -> HexGrid | SquareGrid:
        """Return the sites within some rings of the origin."""
        if self.neighbours == 6:
            return HexGrid(rings, self.spacing, self.orientation)
        return SquareGrid(2 * rings + 1, self.spacing, self.orientation)


def find_lattice(positions: Array, group: Array = None) -> Lattice | None:
    """Return the lattice on which all positions lie within 4/15 of a spacing, if there is one.

    Parameters
    ----------
    positions : array (sensor, 2)
    group : array (sensor,) of int, optional
        Only positions with the same label are compared, such as the hits of one event.

    Examples
    --------
    >>> find_lattice([[0, 0], [1200, 0], [0, 1200], [1200, 1200], [2400, 0]])
    Lattice(neighbours=4, spacing=1200.0, orientation=0.0)
    """
    positions = finite("positions", positions)
    labels = np.zeros(len(positions), int) if group is None else as_array(group, None)
    _, first, group = np.unique(labels, return_index=True, return_inverse=True)
    offsets = positions - positions[first][group]
    apart = 4 * abs(offsets).max() + 1
    points = np.column_stack([offsets, apart * group])
    distance, nearest = KDTree(points).query(points, k=[2, 3], distance_upper_bound=0.9 * apart)
    if not np.isfinite(distance).any():
        return None
    typical = np.median(distance[np.isfinite(distance[:, 0]), 0])
    near = (distance > 0.75 * typical) & (distance < 1.3 * typical)
    if not near.any():
        return None
    steps = (offsets[nearest[near]] - offsets[np.nonzero(near)[0]]) @ [1, 1j]
    for neighbours in (6, 4):
        alignment = np.mean((steps / abs(steps)) ** neighbours)
        guess = abs(steps).mean() * np.exp(1j * np.angle(alignment) / neighbours)
        if abs(alignment) > 0.6 and (lattice := _refined(neighbours, guess, offsets, group)):
            return lattice
    return None


def _refined(
    neighbours: int, axis: complex, offsets: np.ndarray, group: np.ndarray
) -> Lattice | None:
    """Fit ever further sensors by least squares, and return the lattice if all lie on it."""

    def centred(values: np.ndarray, used: np.ndarray) -> np.ndarray:
        sums = np.bincount(group, values.real * used) + 1j * np.bincount(group, values.imag * used)
        return values - (sums / np.bincount(group, used))[group]

    points, unit, origin = offsets @ [1, 1j], np.exp([0, 2j * np.pi / neighbours]), 0
    for doubling in range(1, 3 + int(np.log2(1 + abs(points).max() / abs(axis)))):
        moved = points - origin
        lattice = Lattice(neighbours, abs(axis), np.degrees(np.angle(axis)))
        sites = lattice.sites(np.stack([moved.real, moved.imag], axis=-1)) @ unit
        used = abs(sites) <= 2**doubling
        design, target = centred(sites, used), centred(points, used)
        if power := np.vdot(design[used], design[used]):
            axis = np.vdot(design[used], target[used]) / power
        origin = points - target + axis * (design - sites)
    miss = abs(target - axis * design) / abs(axis)
    distinct = len(np.unique(sites.round(3) + 4 * (1 + abs(sites).max()) * group)) == len(sites)
    # A few scattered points lie near some lattice by chance, but not this near on average.
    if not distinct or miss.max() > SNAP_TOLERANCE or miss.mean() > 0.08:
        return None
    sector = 360 / neighbours
    turn = sector / 2 + 1 - (sector / 2 + 1 - np.degrees(np.angle(axis))) % sector
    return Lattice(neighbours, float(f"{abs(axis):.6g}"), round(float(turn), 3) + 0.0)
