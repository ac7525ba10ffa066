"""The names and units that datasets share."""

import hashlib
from enum import IntEnum
from typing import Any

import xarray as xr


class Status(IntEnum):
    """State of a sensor in one event."""

    SILENT = 0
    """Working, and not part of the shower."""
    TRIGGERED = 1
    DEAD = 2
    UNKNOWN = 3
    """Not listed in the event's file."""


TARGETS = ("xmax", "muon_number", "energy")
_DEPTH = "g/cm2"
_DESCRIPTIONS = {
    "energy": ("Energy", "EeV"),
    "zenith": ("Zenith angle", "deg"),
    "azimuth": ("Azimuth, anticlockwise from east", "deg"),
    "xmax": ("Xmax", _DEPTH),
    "xmax_error": ("Uncertainty of the fluorescence Xmax", _DEPTH),
    "muon_number": ("Muon number", "1"),
    "mass": ("Mass number", "1"),
    "s1000": ("Signal at 1000 m", "VEM"),
    "core_x": ("Core, east of the central sensor", "m"),
    "core_y": ("Core, north of the central sensor", "m"),
    "core_time": ("Arrival of the front at the core", "ns"),
    "centre_x": ("Central sensor, east of the origin of the given positions", "m"),
    "centre_y": ("Central sensor, north of that origin", "m"),
    "time_origin": ("Given start time of the hottest sensor", "ns"),
    "status": ("0 silent, 1 triggered, 2 dead, 3 unknown", "1"),
    "time": ("Start time", "ns"),
    "signal": ("Signal", "VEM"),
    "saturated": ("Trace is clipped", "1"),
    "trace": ("Trace", "VEM-peak"),
    "offset_x": ("Surveyed position, east of the lattice site", "m"),
    "offset_y": ("Surveyed position, north of the lattice site", "m"),
    "offset_z": ("Surveyed height above the central sensor", "m"),
    "sensors_outside_grid": ("Triggered sensors that have no place on the grid", "1"),
    "signal_outside_grid": ("Signal of sensors that have no place on the grid", "VEM"),
    "signal_outside_trace": ("Signal that arrives after the traces end", "VEM"),
    "l": ("Galactic longitude", "deg"),
    "b": ("Galactic latitude", "deg"),
    "ra": ("Right ascension", "deg"),
    "dec": ("Declination", "deg"),
    "unix_time": ("Time of arrival", "s"),
    "charge": ("Charge number", "1"),
}


def described(name: str) -> dict[str, Any]:
    """Return the ``long_name`` and ``units`` of a variable; nothing for one outside the schemas."""
    return dict(zip(("long_name", "units"), _DESCRIPTIONS.get(name, ()), strict=False))


def example_dimension(dataset: xr.Dataset) -> str:
    """Return the dimension that counts a dataset's examples: ``event`` or ``sky``."""
    for name in ("event", "sky"):
        if name in dataset.dims:
            return name
    raise ValueError(
        f"the dataset needs a dimension 'event' or 'sky', but has {tuple(dataset.dims)}; "
        "to select one example and keep its dimension, use a list: isel(event=[0])"
    )


def require_variables(dataset: xr.Dataset, names: Any, purpose: str) -> None:
    """Raise an error that names the variables that ``dataset`` lacks for ``purpose``."""
    if missing := [name for name in names if name not in dataset.variables]:
        raise ValueError(
            f"{purpose} needs the variables {missing}, but the dataset has only "
            f"{list(dataset.data_vars)}"
        )


def default_targets(showers: xr.Dataset) -> list[str]:
    """Return Xmax, muon number and energy where showers have them, and else their own targets.

    Azimuth and core are left out, since they turn with the shower.
    """
    usual = [name for name in TARGETS if name in showers]
    own = [name for name in showers.attrs.get("targets", ()) if name in showers]
    return usual or [n for n in own if n not in ("azimuth", "core_x", "core_y", "core_time")]


def fingerprint(dataset: xr.Dataset) -> str:
    """Return a hash of a dataset's sizes and of a sample of its numbers, to recognise it by."""
    dimension = example_dimension(dataset)
    sample = dataset.isel({dimension: slice(None, None, max(1, dataset.sizes[dimension] // 16))})
    content = hashlib.sha256(str(sorted(dataset.sizes.items())).encode())
    for name in sorted(sample.data_vars, key=str):
        if sample[name].dtype.kind in "fiub":
            content.update(sample[name].values.tobytes())
    return content.hexdigest()
