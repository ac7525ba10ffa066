"""Putting a user's readings on a grid of sensors."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from uhecr._arrays import Array, count
from uhecr.data.schema import Status, described
from uhecr.data.showers import Hits, assemble_showers
from uhecr.data.units import Units
from uhecr.geometry.lattices import SquareGrid
from uhecr.geometry.layout import SensorLayout
from uhecr.geometry.survey import Lattice, find_lattice

MAX_SENSORS = 10_000
"""Most sensors of an imported grid."""

_SURVEYED_HITS = 50_000  # are enough to find a lattice
_SHIFTED = {"core_x": "centre_x", "core_y": "centre_y", "core_time": "time_origin"}


class Readings(NamedTuple):
    """Triggered and dead sensors of many events, one entry for each."""

    event: np.ndarray
    position: np.ndarray
    """Shape (reading, 3), in m."""
    signal: np.ndarray
    """NaN for a dead sensor."""
    time: np.ndarray
    """In the user's unit and type, since large integers would lose digits as floats."""
    saturated: np.ndarray
    trace: np.ndarray


def place(
    readings: Readings,
    events: int,
    sensors: np.ndarray | None,
    targets: Mapping[str, Array],
    units: Units,
    centre: bool | None,
    rings: int | None,
) -> xr.Dataset:
    """Return showers in the schema. ``sensors`` (sensor, 3) are all of the array, if known."""
    event, position, signal = readings[:3]
    hit = ~np.isnan(signal)
    if not hit.any():
        raise ValueError("no sensor has a positive signal in any event")
    by_signal = np.argsort(-signal, kind="stable")[: hit.sum()]
    seen, first = np.unique(event[by_signal], return_index=True)
    hottest = np.full(events, -1)
    hottest[seen] = by_signal[first]

    lattice = None
    if sensors is None and centre is not False:
        some = event <= np.quantile(event, min(1, _SURVEYED_HITS / len(event)))
        lattice = find_lattice(position[some, :2], event[some])
    known = sensors is not None
    if lattice is None:
        sensors = sensors if known else position[np.unique(position[:, :2] @ [1, 1j], True)[1]]
        assert sensors is not None
        _require_few(len(sensors), known)
        lattice = find_lattice(SensorLayout(*sensors[:, :2].T).positions)
    if lattice is None:
        if centre or rings is not None:
            raise ValueError("centre and rings need a lattice, but the sensors are not on one")
        assert sensors is not None
        grid, origin = SensorLayout(*sensors[:, :2].T), np.zeros((events, 3))
    elif centre or (centre is None and not known):
        origin = np.where(hottest[:, None] >= 0, position[hottest], position.mean(axis=0))
        grid = _window(lattice, (position - origin[event])[hit, :2], 1, rings)
    else:
        assert sensors is not None
        grid, middle = _fixed_window(lattice, sensors, position[hit], rings)
        origin = np.tile(middle, (events, 1))
    if "position" not in units.stated and len(grid) > 1 and not 5 < grid.spacing < 20_000:
        raise ValueError(
            f"the sensors would be {grid.spacing:g} m apart; state the unit of position"
        )

    relative = position - origin[event]
    sensor = _sensor_at(grid, relative, lattice)
    inside = sensor >= 0
    sites, repeats = np.unique((event * len(grid) + sensor)[inside], return_counts=True)
    if (repeats > 1).any():
        number, twice = divmod(sites[repeats.argmax()], len(grid))
        x, y = grid.positions[twice] + origin[number, :2]
        raise ValueError(f"event {number} has two readings of the sensor near ({x:g}, {y:g}) m")
    status = np.full((events, len(grid)), Status.SILENT, np.int8)
    if known and lattice:
        assert sensors is not None
        middles, which = np.unique(origin, axis=0, return_inverse=True)
        exists = np.zeros((len(middles), len(grid) + 1), bool)
        for row, middle in zip(exists, middles, strict=True):
            row[_sensor_at(grid, sensors - middle, lattice)] = True
        status[~exists[which, :-1]] = Status.UNKNOWN
    status[event[inside & ~hit], sensor[inside & ~hit]] = Status.DEAD

    start = np.where(hottest >= 0, readings.time[hottest], 0)
    time = np.subtract(readings.time[hit], start[event[hit]], dtype=_signed(start))
    columns = signal[hit], readings.saturated[hit], np.zeros(hit.sum()), readings.trace[hit]
    hits = Hits(event[hit], sensor[hit], time * units.factor["time"], *columns)
    offsets = (relative - np.pad(grid.positions, ((0, 0), (0, 1)))[sensor])[hit]
    surveyed = {f"offset_{axis}": offsets[:, k] for k, axis in enumerate("xyz")}
    frame = {"centre_x": origin[:, 0], "centre_y": origin[:, 1]}
    frame["time_origin"] = start * units.factor["time"]
    showers = assemble_showers(grid, hits, status, frame, surveyed)
    return _with_targets(showers, units.convert(targets))


def _signed(values: np.ndarray) -> type:
    return np.int64 if values.dtype.kind in "iu" else float


def _require_few(sensors: int, known: bool = True) -> None:
    if sensors > MAX_SENSORS:
        advice = "pass centre=True or fewer rings" if known else "the hits lie on no lattice"
        raise ValueError(
            f"the grid would have {sensors:,} sensors, of at most {MAX_SENSORS:,}; {advice}"
        )


def _window(lattice: Lattice, offsets: np.ndarray, least: int, rings: int | None) -> SensorLayout:
    needed = max(least, int(lattice.ring(lattice.sites(offsets)).max()))
    rings = needed if rings is None else count("rings", rings)
    _require_few(
        1 + lattice.neighbours * rings * (rings + 1) // (2 if lattice.neighbours == 6 else 1)
    )
    return lattice.window(rings)


def _fixed_window(
    lattice: Lattice, sensors: np.ndarray, hits: np.ndarray, rings: int | None
) -> tuple[SensorLayout, np.ndarray]:
    """Return the grid for events that are not moved, and where its centre lies."""
    middle = sensors[np.linalg.norm((sensors - sensors.mean(axis=0))[:, :2], axis=1).argmin()]
    sites = lattice.sites((sensors - middle)[:, :2])
    residual = (sensors - middle)[:, :2] - lattice.positions(sites)
    origin = middle + np.append(residual.mean(axis=0), 0)
    side = np.ptp(sites, axis=0) + 1
    if lattice.neighbours == 4 and rings is None and side[0] == side[1]:  # may have no central site
        shift = lattice.positions((sites.min(axis=0) + sites.max(axis=0)) / 2)
        return SquareGrid(int(side[0]), *lattice[1:]), origin + np.append(shift, 0)
    # Rings that hold at least half of their sensors belong to the grid, even if never hit.
    filled = np.bincount(lattice.ring(sites))[1:]
    whole = (6 if lattice.neighbours == 6 else 8) * np.arange(1, len(filled) + 1)
    least = int(np.flatnonzero(2 * filled > whole).max(initial=0)) + 1
    return _window(lattice, (hits - origin)[:, :2], least, rings), origin


def _sensor_at(grid: SensorLayout, positions: np.ndarray, lattice: Lattice | None) -> np.ndarray:
    """Return the grid's sensor at each position, and -1 where it has none."""
    reach = np.inf if lattice is None else lattice.spacing / 2
    sensor = KDTree(grid.positions).query(positions[:, :2], distance_upper_bound=reach)[1]
    return np.where(sensor < len(grid), sensor, -1)


def _with_targets(showers: xr.Dataset, targets: dict[str, np.ndarray]) -> xr.Dataset:
    for name, values in targets.items():
        if name in showers.variables or name in ("trace", "bin", "hit", "name", "trace_row"):
            raise ValueError(f"the schema needs the name {name!r} itself; rename that target")
        if values.shape != (showers.sizes["event"],):
            raise ValueError(
                f"the target {name} needs one value for each of {showers.sizes['event']} events, "
                f"got the shape {values.shape}"
            )
        if name in _SHIFTED:
            values = values - showers[_SHIFTED[name]].values
        showers[name] = ("event", values, described(name))
    for name in ("signal", "trace", "signal_outside_grid", "signal_outside_trace"):
        if name in showers:  # the user's own unit
            del showers[name].attrs["units"]
    numeric = [name for name, values in targets.items() if values.dtype.kind in "fiub"]
    return showers.assign_attrs(targets=numeric)
