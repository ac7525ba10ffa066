"""The shower schema: building it from lists of sensors, and moving it by a symmetry."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from uhecr.data.packed import unpack
from uhecr.data.schema import Status, described
from uhecr.geometry.lattices import as_layout
from uhecr.geometry.layout import SensorLayout


class Hits(NamedTuple):
    """Triggered sensors of many events, one entry for each."""

    event: np.ndarray
    sensor: np.ndarray
    """Index on the grid, or -1 beyond it."""
    time: np.ndarray
    """In ns after the hottest sensor."""
    signal: np.ndarray
    saturated: np.ndarray
    late_signal: np.ndarray
    """The part of the signal that arrives after the trace ends."""
    trace: np.ndarray
    """Shape (hit, bin); with no bins the showers have no traces."""


def hottest_hits(event: np.ndarray, signal: np.ndarray, events: int) -> np.ndarray:
    """Return each event's hit with the largest signal, or -1; NaN signals do not count."""
    by_signal = np.argsort(-signal, kind="stable")[: np.isfinite(signal).sum()]
    seen, first = np.unique(event[by_signal], return_index=True)
    hottest = np.full(events, -1)
    hottest[seen] = by_signal[first]
    return hottest


def assemble_showers(
    grid: SensorLayout,
    hits: Hits,
    status: np.ndarray,
    events: Mapping[str, np.ndarray],
    per_hit: Mapping[str, np.ndarray] | None = None,
) -> xr.Dataset:
    """Place ``hits`` on ``grid`` and count what finds no place.

    ``status`` (event, sensor) is the state of sensors without a hit; ``events`` and ``per_hit``
    are further variables. Of two hits on one site the larger stays.
    """
    sensor = hits.sensor
    by_signal = np.flatnonzero(sensor >= 0)
    by_signal = by_signal[np.argsort(-hits.signal[by_signal], kind="stable")]
    sites, first = np.unique((hits.event * len(grid) + sensor)[by_signal], return_index=True)
    placed = np.zeros(len(sensor), bool)
    placed[by_signal[first]] = True
    rows = np.full(status.shape, -1, np.int32)
    rows.flat[sites] = by_signal[first]

    def on_grid(values: np.ndarray, empty: float, dtype: type = np.float32) -> np.ndarray:
        return np.append(values, empty).astype(dtype)[rows]

    def per_event(values: np.ndarray) -> np.ndarray:
        return np.bincount(hits.event, values, minlength=len(status)).astype(float)

    arrays = {
        **events,
        "sensors_outside_grid": per_event(~placed).astype(np.int32),
        "signal_outside_grid": per_event(hits.signal * ~placed),
        "signal_outside_trace": per_event(hits.late_signal * placed),
        "status": np.where(rows >= 0, Status.TRIGGERED, status).astype(np.int8),
        "time": on_grid(hits.time, np.nan),
        "signal": on_grid(hits.signal, 0),
        "saturated": on_grid(hits.saturated, False, bool),
        **{name: on_grid(values, 0) for name, values in (per_hit or {}).items()},
    }
    dims = ("event", "sensor")
    variables = {
        name: xr.Variable(dims[: a.ndim], a, described(name)) for name, a in arrays.items()
    }
    if hits.trace.shape[1]:
        packed = xr.Variable(("hit", "bin"), hits.trace, described("trace"))
        variables["trace"] = unpack(xr.Variable(dims, rows), packed)
    coordinates = {"event": np.arange(len(status)), **grid.coordinates()}
    return xr.Dataset(variables, coordinates, {"kind": "showers"})


def sensor_positions(showers: xr.Dataset) -> np.ndarray:
    """Return positions (event, sensor, 3) in m: surveyed where known, else on the flat lattice."""
    position = np.zeros((showers.sizes["event"], showers.sizes["sensor"], 3))
    position[..., :2] = as_layout(showers).positions
    for k, axis in enumerate("xyz"):
        if f"offset_{axis}" in showers:
            position[..., k] += np.nan_to_num(showers[f"offset_{axis}"].values)
    return position


def transform_showers(showers: xr.Dataset, symmetry: int) -> xr.Dataset:
    """Return the showers as they would be if turned or mirrored by one of the grid's symmetries.

    Readings move to other sensors; azimuth, core and surveyed offsets move with them.

    Parameters
    ----------
    symmetry : int
        Index into the ``matrices`` and ``permutations`` of the showers' layout.

    Examples
    --------
    >>> from uhecr import simulate
    >>> showers = simulate.showers(1, azimuth_range=(10, 10))
    >>> transform_showers(showers, 1).azimuth.values.round()
    array([70.])
    """
    layout = as_layout(showers)
    matrix = layout.matrices[symmetry]
    fixed = {name: c.variable for name, c in showers.coords.items() if c.dims == ("sensor",)}
    moved = showers.isel(sensor=np.argsort(layout.permutations[symmetry])).assign_coords(fixed)
    for names in (("core_x", "core_y"), ("offset_x", "offset_y")):
        if all(name in moved for name in names):
            turned = np.tensordot(matrix, [moved[name].values for name in names], 1)
            for name, values in zip(names, turned, strict=True):
                moved[name] = moved[name].copy(data=values)
    if "azimuth" in moved:
        angle = np.radians(moved["azimuth"].values)
        x, y = matrix @ np.array([np.cos(angle), np.sin(angle)])
        moved["azimuth"] = moved["azimuth"].copy(data=np.degrees(np.arctan2(y, x)) % 360)
    return moved
