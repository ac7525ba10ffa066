"""Putting a user's readings on a grid of sensors."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from uhecr._arrays import Array, count
from uhecr.data.schema import Status, described
from uhecr.data.showers import Hits, assemble_showers, hottest_hits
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
    event, hit = readings.event, ~np.isnan(readings.signal)
    if not hit.any():
        raise ValueError("no sensor has a positive signal in any event")
    hottest = hottest_hits(event, readings.signal, events)
    grid, origin, lattice = _frame(readings, hottest, sensors, centre, rings)
    if "position" not in units.stated and len(grid) > 1 and not 5 < grid.spacing < 20_000:
        raise ValueError(
            f"the sensors would be {grid.spacing:g} m apart; state the unit of position"
        )
    relative = readings.position - origin[event]
    sensor = _sensor_at(grid, relative, lattice)
    inside = sensor >= 0
    sites, repeats = np.unique((event * len(grid) + sensor)[inside], return_counts=True)
    if (repeats > 1).any():
        number, twice = divmod(sites[repeats.argmax()], len(grid))
        x, y = grid.positions[twice] + origin[number, :2]
        raise ValueError(f"event {number} has two readings of the sensor near ({x:g}, {y:g}) m")
    status = np.full((events, len(grid)), Status.SILENT, np.int8)
    if sensors is not None and lattice is not None:
        status[~_occupied(grid, origin, sensors, lattice)] = Status.UNKNOWN
    status[event[inside & ~hit], sensor[inside & ~hit]] = Status.DEAD

    start = np.where(hottest >= 0, readings.time[hottest], 0)
    time = np.subtract(readings.time[hit], start[event[hit]], dtype=_signed(start))
    columns = (
        readings.signal[hit],
        readings.saturated[hit],
        np.zeros(hit.sum()),
        readings.trace[hit],
    )
    hits = Hits(event[hit], sensor[hit], time * units.factor["time"], *columns)
    offsets = (relative - np.pad(grid.positions, ((0, 0), (0, 1)))[sensor])[hit]
    surveyed = {f"offset_{axis}": offsets[:, k] for k, axis in enumerate("xyz")}
    frame = {"centre_x": origin[:, 0], "centre_y": origin[:, 1]}
    frame["time_origin"] = start * units.factor["time"]
    showers = assemble_showers(grid, hits, status, frame, surveyed)
    return _with_targets(showers, units.convert(targets))


def _frame(
    readings: Readings,
    hottest: np.ndarray,
    sensors: np.ndarray | None,
    centre: bool | None,
    rings: int | None,
) -> tuple[SensorLayout, np.ndarray, Lattice | None]:
    """Return the grid, its origin (event, 3) among the given positions, and any lattice."""
    event, position, hit = readings.event, readings.position, ~np.isnan(readings.signal)
    lattice, is_table = None, sensors is None
    if is_table and centre is not False:  # its positions may be relative to each event
        some = event <= np.quantile(event, min(1, _SURVEYED_HITS / len(event)))
        lattice = find_lattice(position[some, :2], event[some])
    if sensors is None:
        sensors = position[np.unique(position[:, :2] @ [1, 1j], return_index=True)[1]]
    if lattice is None:
        _require_few(len(sensors), "these are the distinct positions")
        layout = SensorLayout(*sensors[:, :2].T)
        if (lattice := find_lattice(layout.positions)) is None:
            if centre or rings is not None:
                raise ValueError("centre and rings need a lattice, but the sensors are not on one")
            return layout, np.zeros((len(hottest), 3)), None
    if centre or (centre is None and is_table):
        origin = np.where(hottest[:, None] >= 0, position[hottest], position[0])
        return _window(lattice, (position - origin[event])[hit, :2], 1, rings), origin, lattice
    grid, middle = _fixed_window(lattice, sensors, position[hit], rings)
    return grid, np.tile(middle, (len(hottest), 1)), lattice


def _occupied(
    grid: SensorLayout, origin: np.ndarray, sensors: np.ndarray, lattice: Lattice
) -> np.ndarray:
    """Tell which sites (event, sensor) of the grid hold one of the array's sensors."""
    origins, which = np.unique(origin, axis=0, return_inverse=True)
    occupied = np.zeros((len(origins), len(grid) + 1), bool)
    for row, middle in zip(occupied, origins, strict=True):
        row[_sensor_at(grid, sensors - middle, lattice)] = True
    return occupied[which, :-1]


def _signed(values: np.ndarray) -> type:
    return np.int64 if values.dtype.kind in "iu" else float


def _require_few(sensors: int, advice: str) -> None:
    if sensors > MAX_SENSORS:
        raise ValueError(
            f"the grid would have {sensors:,} sensors, of at most {MAX_SENSORS:,}; {advice}"
        )


def _window(lattice: Lattice, offsets: np.ndarray, least: int, rings: int | None) -> SensorLayout:
    needed = max(least, int(lattice.ring(lattice.sites(offsets)).max()))
    rings = needed if rings is None else count("rings", rings)
    first_ring = 6 if lattice.neighbours == 6 else 8
    _require_few(1 + first_ring * rings * (rings + 1) // 2, "pass centre=True or fewer rings")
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
