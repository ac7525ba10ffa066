"""Showers of any detector, from arrays or from a table of hits."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from uhecr._arrays import Array, as_array, finite, positive, require
from uhecr._progress import track
from uhecr.data.placement import Readings, place
from uhecr.data.units import Units

_BLOCK_VALUES = 2**23  # of the traces, read at a time


def make_showers(
    signal: Array = None,
    time: Array = None,
    trace: Array = None,
    positions: Array = None,
    *,
    targets: Mapping[str, Array] | None = None,
    saturated: Array = None,
    layout: str | None = None,
    spacing: float | None = None,
    units: Mapping[str, str] | None = None,
    centre: bool = False,
    rings: int | None = None,
) -> xr.Dataset:
    """Build showers from arrays that hold every sensor of every event.

    A sensor with a positive signal has triggered. NaN in its signal or trace marks it as dead.
    Sensors on a hexagonal or square lattice are put on a grid with that lattice's symmetries,
    whose sites without a sensor have the status *unknown*. Others keep their positions and order.

    Parameters
    ----------
    signal, time, saturated : array (event, sensor) or (event, row, column), optional
        The signal is by default the sum of the trace. Times may have any origin.
    trace : array of the same shape and a last axis of bins, optional
        It is read in blocks, so it may be a memory map or an HDF5 dataset.
    positions : array (sensor, 2 or 3) or (row, column, 2 or 3)
        East, north and up.
    targets : dict of array (event,)
        Names of the schema, such as ``energy`` and ``xmax``, take its units.
    layout, spacing
        In place of positions, for cut-outs whose rows run east and follow each other northwards.
        ``"axial"`` shifts each row half a spacing further east, ``"offset"`` shifts the odd rows
        east, ``"offset-even"`` the even ones, and ``"square"`` none.
    units : dict, optional
        For ``position``, ``time``, ``energy``, ``angle`` and ``depth``, if they are not m, ns,
        EeV, deg and g/cm2. Signals may have any unit.
    centre : bool
        Move each event so that its hottest sensor is the grid's centre.
    rings : int, optional
        Of the grid. By default it holds every triggered sensor; what a smaller one leaves out is
        counted in ``sensors_outside_grid`` and ``signal_outside_grid``.

    Examples
    --------
    >>> signal = np.zeros((2, 13, 13))
    >>> signal[:, 6, 6:8] = 50
    >>> showers = make_showers(signal, layout="axial", spacing=1.5, units={"position": "km"})
    >>> showers.sizes["sensor"], float(showers.x[1])
    (127, 1500.0)
    """
    if signal is None and trace is None:
        raise ValueError("showers need a signal or a trace")
    given = {"signal": signal, "time": time, "saturated": saturated, "trace": trace}
    arrays = {
        k: v if hasattr(v, "shape") else np.asarray(v) for k, v in given.items() if v is not None
    }
    shape = tuple(arrays["signal"].shape if "signal" in arrays else arrays["trace"].shape[:-1])
    bins = arrays["trace"].shape[-1] if "trace" in arrays else 0
    if len(shape) not in (2, 3) or 0 in shape:
        raise ValueError(
            f"readings need the shape (event, sensor) or (event, row, column), got {shape}"
        )
    for name, values in arrays.items():
        if tuple(values.shape) != (wanted := (*shape, bins) if name == "trace" else shape):
            raise ValueError(f"{name} must have the shape {wanted}, got {tuple(values.shape)}")
    scale = Units(units)
    sensors = _positions(positions, layout, spacing, shape[1:]) * scale.factor["position"]
    step, parts = max(1, _BLOCK_VALUES // (len(sensors) * max(bins, 1))), []
    for start in track(range(0, shape[0], step), "Reading"):
        block = {name: as_array(v[start : start + step], None) for name, v in arrays.items()}
        rows = len(next(iter(block.values()))) * len(sensors)
        event, sensor = np.divmod(start * len(sensors) + np.arange(rows), len(sensors))
        flat = {k: v.reshape((rows, bins) if k == "trace" else rows) for k, v in block.items()}
        parts.append(_readings(event, sensors[sensor], **flat))
    readings = Readings(*map(np.concatenate, zip(*parts, strict=True)))
    return place(readings, shape[0], sensors, targets or {}, scale, centre, rings)


def showers_from_hits(
    event: Array,
    positions: Array,
    signal: Array = None,
    time: Array = None,
    trace: Array = None,
    *,
    targets: Mapping[str, Array] | None = None,
    saturated: Array = None,
    units: Mapping[str, str] | None = None,
    centre: bool | None = None,
    rings: int | None = None,
) -> xr.Dataset:
    """Build showers from a table with one row for each sensor that an event hit.

    Arguments are those of :func:`make_showers`, with one entry for each row, in any order.

    Parameters
    ----------
    event : array (hit,)
        Numbers or names, which become the coordinate ``name`` in their order of appearance.
    targets : dict of array (hit,) or (event,)
    centre : bool, optional
        By default events on a lattice are centred on their hottest sensor.

    Examples
    --------
    >>> corners = [[0, 0], [1200, 0], [0, 1200], [6000, 6000], [4800, 6000]]
    >>> showers = showers_from_hits([7, 7, 7, 9, 9], corners, signal=[9, 2, 3, 5, 4])
    >>> showers.signal.values[1].reshape(3, 3)
    array([[0., 0., 0.],
           [4., 5., 0.],
           [0., 0., 0.]], dtype=float32)
    """
    number, names = pd.factorize(as_array(event, None))
    require("event", as_array(event, None), number >= 0, "given in every row")
    if not len(number) or (signal is None and trace is None):
        raise ValueError("showers need at least one hit, with a signal or a trace")
    given = {"signal": signal, "time": time, "saturated": saturated, "trace": trace}
    arrays = {name: as_array(values, None) for name, values in given.items() if values is not None}
    for name, values in arrays.items():
        if values.shape[:1] != number.shape or values.ndim != 1 + (name == "trace"):
            raise ValueError(
                f"{name} needs one entry for each of {len(number)} hits, got {values.shape}"
            )
    scale, first, per_event = Units(units), np.unique(number, return_index=True)[1], {}
    for name, values in (targets or {}).items():
        per_event[name] = values = as_array(values, None)
        if values.shape == number.shape:
            per_event[name], repeated = values[first], values[first][number]
            same = (values == repeated) | (pd.isna(values) & pd.isna(repeated))
            require(f"the target {name}", values, same, "the same in all rows of an event")
    places = _positions(positions, None, None, number.shape) * scale.factor["position"]
    readings = _readings(number, places, **arrays)
    showers = place(readings, len(names), None, per_event, scale, centre, rings)
    return showers.assign_coords(name=("event", np.asarray(names)))


def _positions(
    positions: Array, layout: str | None, spacing: Any, shape: tuple[int, ...]
) -> np.ndarray:
    """Return positions (sensor, 3), in the user's unit."""
    if (positions is None) == (layout is None) or (layout is None) != (spacing is None):
        raise ValueError("give either the sensors' positions, or a layout with its spacing")
    if layout is not None:
        if len(shape) != 2:
            raise ValueError("a layout needs readings of the shape (event, row, column)")
        row, column = np.indices(shape)
        shifts = {"axial": row, "offset": row % 2, "offset-even": 1 - row % 2, "square": 0 * row}
        if layout not in shifts:
            raise ValueError(f"layout must be one of {list(shifts)}, got {layout!r}")
        height = 1 if layout == "square" else np.sqrt(3) / 2
        positions = np.stack([column + shifts[layout] / 2, height * row], axis=-1)
        positions = (positions - positions[shape[0] // 2, shape[1] // 2]) * positive(
            "spacing", spacing
        )
    values = finite("positions", getattr(positions, "positions", positions))
    if values.shape[:-1] not in (shape, (np.prod(shape),)) or values.shape[-1] not in (2, 3):
        raise ValueError(
            f"positions must have the shape {(*shape, 2)} or {(*shape, 3)}, got {values.shape}"
        )
    return np.pad(values.reshape(-1, values.shape[-1]), ((0, 0), (0, 3 - values.shape[-1])))


def _readings(
    event: np.ndarray,
    position: np.ndarray,
    signal: Array = None,
    time: Array = None,
    saturated: Array = None,
    trace: Array = None,
) -> Readings:
    """Check the readings, and keep those of triggered and of dead sensors."""
    trace = np.empty((len(event), 0), np.float32) if trace is None else as_array(trace, np.float32)
    charge = trace.sum(axis=1)
    signal = np.maximum(charge, 0) if signal is None else as_array(signal)
    time = np.zeros(len(event)) if time is None else as_array(time, None)
    saturated = np.zeros(len(event), bool) if saturated is None else as_array(saturated) > 0
    dead = np.isnan(signal) | np.isnan(charge)
    faults = {
        "a negative signal": signal < 0,
        "an infinite signal or trace": np.isinf(signal) | np.isinf(charge),
        "a signal but no finite time": (signal > 0) & ~np.isfinite(time),
    }
    for fault, found in faults.items():
        if len(rows := np.flatnonzero(found & ~dead)):
            x, y = position[rows[0], :2]
            raise ValueError(
                f"in event {event[rows[0]]}, the sensor at ({x:g}, {y:g}) m has {fault}"
            )
    kept = dead | (signal > 0)
    columns = event, position, np.where(dead, np.nan, signal), time, saturated, trace
    return Readings(*(column[kept] for column in columns))
