"""Readers of event lists and source catalogues."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from uhecr._files import PathLike
from uhecr.data.schema import described
from uhecr.data.tables import Column, read_columns
from uhecr.data.units import SPELLINGS, could_be_radians, factor, spelled
from uhecr.geometry.directions import equatorial_to_galactic, galactic_to_equatorial
from uhecr.physics.catalogues import make_catalogue

_DIRECTIONS = {
    "ra": "ra raj2000 ra2000 raicrs alpha rightascension",
    "dec": "dec de dej2000 decj2000 dec2000 deicrs decl delta declination",
    "l": "l glon gall gl lii lgal gallon galacticlongitude",
    "b": "b glat galb gb bii bgal gallat galacticlatitude",
    "longitude": "lon long longitude",
    "latitude": "lat latitude",
}
_EVENTS = {
    "energy": "e energy sdenergy esd",
    "log_energy": "lge",
    **_DIRECTIONS,
    "xmax": "xmax",
    "zenith": "zenith zen th theta sdtheta",
    "azimuth": "azimuth ph phi sdphi",
    "unix_time": "utc utctime unixtime",
}
_SOURCES = {
    "name": "name source sourcename object counterpartname",
    **_DIRECTIONS,
    "distance": "d dl dist distance",
    "flux": "f flux weight",
}
_PAIRS = {("ra", "dec"): "equatorial", ("l", "b"): "galactic", ("longitude", "latitude"): None}
_ENERGY_RANGE = (0.01, 1000.0)  # EeV


def read_events(
    path: PathLike,
    *,
    energy_unit: str | None = None,
    angle_unit: str | None = None,
    frame: str | None = None,
    columns: Mapping[str, str] | None = None,
    names: Sequence[str] | None = None,
) -> xr.Dataset:
    """Read a list of arrival directions and energies: text, ECSV or FITS.

    Columns are known by their usual names in any letter case, and may state a unit, as in
    ``E [EeV]``. Without one, energies are read as EeV, ``lgE`` as lg(E/eV) and angles as degrees,
    unless the values would also fit another unit: then the unit is asked for.

    Parameters
    ----------
    energy_unit : str, optional
        eV, GeV, TeV, PeV or EeV, for a column that states none.
    angle_unit : str, optional
        deg, rad, or hour (right ascension in hours and the other angles in degrees).
    frame : str, optional
        ``"equatorial"`` or ``"galactic"``, for columns named longitude and latitude.
    columns : dict, optional
        The file's name for a quantity, such as ``{"energy": "E_corrected"}``.
    names : sequence of str, optional
        The header of a text file that has none.

    Returns
    -------
    Dataset
        Along ``particle``: ``l``, ``b``, ``ra``, ``dec`` and ``energy``, and where the file has
        them ``xmax``, ``zenith``, ``azimuth`` and ``unix_time``.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
    ...     print("RA;Dec;E [PeV]\\n201,4;-43,0;52000", file=file, flush=True)
    ...     events = read_events(file.name)
    >>> round(events.l.item(), 1), events.energy.item()
    (309.5, 52.0)
    """

    def is_complete(found: Any) -> bool:
        return _has_direction(found) and not found.isdisjoint({"energy", "log_energy"})

    table = read_columns(path, _EVENTS, is_complete, columns, names)
    logarithmic = "energy" not in table or "log_energy" in (columns or {})
    energy = _energy(table["log_energy" if logarithmic else "energy"], logarithmic, energy_unit)
    values = _directions(table, angle_unit, frame) | {"energy": energy}
    if "xmax" in table:
        values["xmax"] = table["xmax"].numbers(optional=True)
    values |= _local_angles(table, angle_unit)
    limits = {"xmax": (200, 2500), "zenith": (0, 90), "azimuth": (-360, 360)}
    for name, (low, high) in limits.items():
        if column := table.get(name):
            valid = ~((values[name] < low) | (values[name] > high))
            column.refuse_unless(valid, f"{name} from {low} to {high} {described(name)['units']}")
    # "UTC" may as well hold clock times, which are then left out.
    if (column := table.get("unix_time")) and column.cells.astype(str).str.match(r"\d{9}").all():
        values["unix_time"] = column.numbers()
    variables = {name: ("particle", value, described(name)) for name, value in values.items()}
    return xr.Dataset(variables, attrs={"kind": "skies"})


def read_catalogue(
    path: PathLike,
    *,
    angle_unit: str | None = None,
    frame: str | None = None,
    columns: Mapping[str, str] | None = None,
    names: Sequence[str] | None = None,
) -> xr.Dataset:
    """Read sources with a direction, a ``distance`` (in Mpc unless stated), ``flux`` and ``name``.

    Formats and options are those of :func:`read_events`. Sources without names are numbered.
    """

    def is_complete(found: Any) -> bool:
        return _has_direction(found) and found >= {"distance", "flux"}

    table = read_columns(path, _SOURCES, is_complete, columns, names)
    direction, sizes = _directions(table, angle_unit, frame), {}
    for name in ("distance", "flux"):
        sizes[name] = table[name].numbers()
        table[name].refuse_unless(sizes[name] > 0, f"a positive {name}")
    distance = sizes["distance"] * _factor(table["distance"], "Mpc", "Mpc")
    labels = table["name"].cells if "name" in table else range(1, len(distance) + 1)
    labels = [" ".join(str(label).split()) for label in labels]
    return make_catalogue(labels, direction["l"], direction["b"], distance, sizes["flux"])


def _has_direction(found: Any) -> bool:
    return any(found >= set(pair) for pair in _PAIRS)


def _factor(column: Column, ours: str, default: str) -> float:
    unit = column.unit or default
    if unit.lower() not in SPELLINGS:  # without its letter case, a prefix could mislead
        raise ValueError(f"column {column.name!r} has the unknown unit {unit!r}; use {ours}")
    return factor(unit, ours, f"column {column.name!r}")


def _other_angles(unit: str) -> str:
    """Return the unit of the angles beside a longitude in ``unit``, which may be hours."""
    return "deg" if spelled(unit) == "hourangle" else unit


def _local_angles(table: dict[str, Column], unit: str | None) -> dict[str, np.ndarray]:
    columns = {name: table[name] for name in ("zenith", "azimuth") if name in table}
    angles = {name: column.numbers(optional=True) for name, column in columns.items()}
    unstated = [name for name, column in columns.items() if not (unit or column.unit)]
    if unstated and could_be_radians(np.concatenate([angles[name] for name in unstated])):
        name = columns[unstated[0]].name
        raise ValueError(
            f"column {name!r} could hold degrees or radians; state which in its name, as in "
            f"'{name} [rad]', or pass angle_unit for all angles without a unit"
        )
    default = _other_angles(unit or "deg")
    return {name: angles[name] * _factor(columns[name], "deg", default) for name in columns}


def _energy(column: Column, logarithmic: bool, unit: str | None) -> np.ndarray:
    values, (low, high) = column.numbers(), _ENERGY_RANGE
    if unit and column.unit and unit.lower() != column.unit:
        raise ValueError(f"energy_unit is {unit}, but column {column.name!r} states {column.unit}")
    if (
        not (unit or column.unit or logarithmic)
        and len(values)
        and (abs(values - 19.5) < 1.5).all()
    ):
        raise ValueError(
            f"column {column.name!r} could hold EeV or lg(E/eV); pass energy_unit='EeV', or "
            f"columns={{'log_energy': {column.name!r}}}"
        )
    values = 10 ** values.clip(-99, 99) if logarithmic else values
    energy = values * _factor(column, "EeV", unit or ("eV" if logarithmic else "EeV"))
    hint = "" if unit or column.unit else " (for another unit, pass energy_unit)"
    column.refuse_unless((energy >= low) & (energy <= high), f"{low:g} to {high:g} EeV{hint}")
    return energy


def _directions(
    table: dict[str, Column], unit: str | None, frame: str | None
) -> dict[str, np.ndarray]:
    if frame not in (None, "equatorial", "galactic"):
        raise ValueError(f"frame must be 'equatorial' or 'galactic', got {frame!r}")
    pairs = [
        p for p in _PAIRS if table.keys() >= set(p) and (not frame or _PAIRS[p] in (frame, None))
    ]
    if not pairs:
        raise ValueError(f"frame is {frame!r}, but the table's columns name the other frame")
    longitude, latitude = (table[name] for name in pairs[0])
    if (frame := _PAIRS[pairs[0]] or frame) is None:
        raise ValueError(
            f"columns {longitude.name!r} and {latitude.name!r} do not tell their frame; pass "
            "frame='equatorial' or frame='galactic'"
        )
    lon, lat = longitude.numbers(), latitude.numbers()
    if not (unit or longitude.unit):
        if abs(lon).max() <= 6.2832 and abs(lat).max() <= 1.5708:
            raise ValueError(
                "the angles could be degrees or radians; pass angle_unit='deg' or 'rad'"
            )
        if frame == "equatorial" and len(lon) > 2 and lon.min() >= 0 and lon.max() <= 24:
            raise ValueError(
                f"column {longitude.name!r} could hold degrees or hours; pass angle_unit='deg' or "
                "'hour'"
            )
    default = unit or longitude.unit or "deg"
    lon = lon * _factor(longitude, "deg", default)
    lat = lat * _factor(latitude, "deg", _other_angles(default))
    longitude.refuse_unless(abs(lon) <= 360.01, "a longitude within ±360°")
    latitude.refuse_unless(abs(lat) <= 90.001, "a latitude within ±90°")
    given = lon % 360, lat.clip(-90, 90)
    if frame == "galactic":
        angles = *given, *galactic_to_equatorial(*given)
    else:
        angles = *equatorial_to_galactic(*given), *given
    return dict(zip(("l", "b", "ra", "dec"), angles, strict=True))
