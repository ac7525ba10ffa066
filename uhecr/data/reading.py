"""Reading any of the files that the package knows, by its kind."""

import inspect
from pathlib import Path
from typing import Any

import xarray as xr

import uhecr
from uhecr._files import PathLike
from uhecr.data.archives import ARCHIVE_SUFFIXES
from uhecr.geometry.lattices import HexGrid


def read(path: PathLike, kind: str, **options: Any) -> xr.Dataset:
    """Open a store, or read a file with the reader that its name calls for.

    Parameters
    ----------
    kind : str
        ``"showers"``, from :func:`read_auger_events` (zip, JSON or folder) or :func:`read_showers`;
        or ``"skies"``, from :func:`read_skies` or :func:`read_events`.
    **options
        Of :func:`read_showers` or :func:`read_skies`, or the ``frame`` of a list.
    """
    path = Path(path).expanduser()
    if kind not in ("showers", "skies"):
        raise ValueError(f"kind must be 'showers' or 'skies', got {kind!r}")
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    suffix, data = path.suffix.lower(), uhecr.data
    reader: Any
    if path.is_dir() and (suffix == ".zarr" or kind == "skies" or (path / "zarr.json").exists()):
        reader = data.open
    elif kind == "skies" and suffix not in ARCHIVE_SUFFIXES:
        reader = data.read_events
        options |= {f"{name}_unit": unit for name, unit in options.pop("units", {}).items()}
    elif kind == "skies":
        reader = data.read_skies
    elif path.is_dir() or suffix in (".zip", ".json"):
        reader = data.read_auger_events
        options |= {"grid": HexGrid(options.pop("rings"))} if "rings" in options else {}
    else:
        reader = data.read_showers
    accepted = inspect.signature(reader).parameters
    if unknown := [name for name in options if name not in accepted and "options" not in accepted]:
        raise ValueError(f"{', '.join(unknown)} does not apply to {path}")
    dataset = reader(path, **options)
    if ("sensor" if kind == "showers" else "particle") not in dataset.dims:
        raise ValueError(f"{path} holds no {kind}: its dimensions are {tuple(dataset.dims)}")
    return data.as_skies(dataset)
