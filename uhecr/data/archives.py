"""Readers of a user's own showers and skies: NumPy archives, HDF5 files and tables of hits."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from uhecr._files import PathLike
from uhecr.data.own_showers import make_showers, showers_from_hits
from uhecr.data.own_skies import make_skies
from uhecr.data.tables import Column, read_columns
from uhecr.data.units import spelled

ARCHIVE_SUFFIXES = (".npz", ".h5", ".hdf5", ".hdf")
MAX_ARCHIVE_BYTES = 2**33
"""Most that the arrays of an archive may hold, unpacked: 8 GiB, and for HDF5 16 times as much."""

_SHOWERS = {
    "event": "event eventid eventnumber evt",
    "positions": "positions position pos",
    "x": "x east",
    "y": "y north",
    "z": "z up",
    "signal": "signal signals charge",
    "time": "time times t",
    "trace": "trace traces",
    "saturated": "saturated sat",
    "energy": "energy e",
    "xmax": "xmax",
    "zenith": "zenith",
    "azimuth": "azimuth",
}
_TARGETS = ("energy", "xmax", "zenith", "azimuth")
_KINDS = {"x": "position", "y": "position", "z": "position", "time": "time", "energy": "energy"}
_KINDS |= {"zenith": "angle", "azimuth": "angle", "xmax": "depth"}
_SKIES = {name: name for name in ("ra", "dec", "xmax", "zenith", "azimuth", "names")} | {
    "energy": "energy e",
    "l": "l glon",
    "b": "b glat",
    "is_signal": "issignal",
    "coefficients": "coefficients parameters",
}


def read_showers(
    path: PathLike, *, columns: Mapping[str, str] | None = None, **options: Any
) -> xr.Dataset:
    """Read showers from an ``.npz`` or HDF5 file, or from a table of hits.

    The file holds the arguments of :func:`make_showers` under their names, in any letter case;
    ``x``, ``y`` and ``z`` may stand for ``positions``. With ``event`` it holds those of
    :func:`showers_from_hits`, and a table's traces are the columns ``trace_0``, ``trace_1`` and so
    on. Whatever else has one value for each event becomes a target.

    Parameters
    ----------
    columns : dict, optional
        The file's name for a quantity, such as ``{"signal": "charge_vem"}``.
    **options
        Such as ``units``, ``layout``, ``spacing``, ``centre`` and ``rings``.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() in ARCHIVE_SUFFIXES:
        with _arrays(path, _SHOWERS, columns) as arrays:
            return _showers(path, arrays, options)

    def is_complete(found: Any) -> bool:
        return found >= {"event", "x", "y", "signal"}

    table = read_columns(path, _SHOWERS, is_complete, columns, others=True)
    units = dict(options.get("units") or {})
    for name, column in table.items():
        if name in _KINDS and column.unit:
            unit = spelled(column.unit)
            if spelled(str(units.setdefault(_KINDS[name], unit))) != unit:
                raise ValueError(f"column {column.name!r} states {unit}, not {units[_KINDS[name]]}")
    arrays = {name: _cells(name, column) for name, column in table.items()}
    numbered = {int(m[1]): n for n in arrays if (m := re.fullmatch(r"(?i)trace[ _]?(\d+)", n))}
    if numbered:
        arrays["trace"] = np.stack([arrays.pop(numbered[k]) for k in sorted(numbered)], axis=-1)
    return _showers(path, arrays, options | {"units": units})


def _cells(name: str, column: Column) -> np.ndarray:
    if name == "event":
        labels = column.cells.astype(str).str.strip()
        column.refuse_unless((labels != "").to_numpy(), "the event's number or name")
        return labels.to_numpy(object)
    if name == "saturated":
        words = column.cells.astype(str).str.strip().str.lower()
        column.cells = words.replace({"true": "1", "yes": "1", "false": "0", "no": "0"})
    if name in _SHOWERS or column.cells.astype(str).str.match(r"\s*[-+−]?[.,]?\d").any():
        values = column.numbers(optional=name not in ("x", "y", "z"))
        if name in ("signal", "energy"):
            column.refuse_unless(~(values < 0), f"no negative {name}")
        return values
    return column.cells.to_numpy(object)


def _showers(path: Path, arrays: dict[str, Any], options: dict[str, Any]) -> xr.Dataset:
    given = {k: arrays.pop(k) for k in _SHOWERS if k in arrays and k not in _TARGETS}
    if axes := [np.asarray(given.pop(axis)) for axis in "xyz" if axis in given]:
        if len(axes) < 2 or "positions" in given or len({axis.shape for axis in axes}) > 1:
            raise ValueError(f"{path} needs either positions, or x and y of one shape")
        given["positions"] = np.stack(axes, axis=-1)
    if (readings := given.get("signal", given.get("trace"))) is None:
        raise ValueError(f"{path} has no signal or trace, only {list(arrays)}; name it in columns")
    if readings.ndim - ("signal" not in given) == 1 and "event" in given:
        event = pd.factorize(np.asarray(given["event"]))[0]

        def is_target(values: np.ndarray) -> bool:
            if values.shape != event.shape:
                return values.shape == (event.max() + 1,)
            return pd.Series(values).groupby(event).nunique(dropna=False).max() == 1

        if "positions" not in given or options.get("layout"):
            raise ValueError(f"{path} lists hits, which need their positions and no layout")
        targets = {
            k: v[:] for k, v in arrays.items() if k in _TARGETS or (v.ndim == 1 and is_target(v[:]))
        }
        showers = showers_from_hits(**given, targets=targets, **options)
    else:
        labels = given.pop("event", None)
        targets = {
            k: v[:] for k, v in arrays.items() if k in _TARGETS or v.shape == readings.shape[:1]
        }
        showers = make_showers(**given, targets=targets, **options)
        showers = showers if labels is None else showers.assign_coords(name=("event", labels[:]))
    _warn_of_unused(path, [name for name in arrays if name not in targets])
    return showers


def read_skies(
    path: PathLike,
    *,
    columns: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
) -> xr.Dataset:
    """Read an ``.npz`` or HDF5 file that holds the arguments of :func:`make_skies` by name.

    ``columns`` gives the file's name for a quantity, where that differs.
    """
    with _arrays(path := Path(path).expanduser(), _SKIES, columns) as arrays:
        if "energy" not in arrays:
            raise ValueError(f"{path} has no energy, only {list(arrays)}; name it in columns")
        _warn_of_unused(path, [name for name in arrays if name not in _SKIES])
        return make_skies(**{k: v[:] for k, v in arrays.items() if k in _SKIES}, units=units)


def _warn_of_unused(path: Path, names: Sequence[str]) -> None:
    if names:
        warnings.warn(
            f"{path}: {', '.join(names)} fit no part of the schema: left out", stacklevel=4
        )


@contextmanager
def _arrays(
    path: Path, aliases: Mapping[str, str], columns: Mapping[str, str] | None
) -> Iterator[dict[str, Any]]:
    """Yield a file's arrays by their quantity, or by their own name if they have none."""
    chosen = {name: key for key, name in (columns or {}).items()}
    with (_numpy_arrays if path.suffix.lower() == ".npz" else _hdf5_arrays)(path) as stored:
        if missing := set(chosen) - set(stored):
            raise ValueError(f"{path} has no array {sorted(missing)}, only {list(stored)}")
        names: dict[str, str] = {}
        for name in stored:
            short = name.rsplit("/", 1)[-1]
            spelling = re.sub(r"[\W_]", "", short.lower())
            known = (
                k for k, v in aliases.items() if spelling in v.split() and k not in chosen.values()
            )
            key = chosen.get(name) or next(
                known, f"{short}_" if short in chosen.values() else short
            )
            if names.setdefault(key, name) != name:
                both = f"{names[key]!r} and {name!r}"
                raise ValueError(f"{path}: both {both} could be {key}; choose one in columns")
        yield {key: stored[name] for key, name in names.items()}


def _require_small(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"{path} unpacks to {size:,} bytes; such a file may hold {limit:,}")


@contextmanager
def _numpy_arrays(path: Path) -> Iterator[dict[str, Any]]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        _require_small(path, size, MAX_ARCHIVE_BYTES)
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: np.asarray(values) for name, values in archive.items()}
    except (zipfile.BadZipFile, EOFError, MemoryError, zlib.error) as error:
        raise ValueError(f"{path} is no complete NumPy archive: {error}") from error
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise ValueError(
            f"{path} holds Python objects, whose loading could run code; save arrays"
        ) from error
    yield arrays


@contextmanager
def _hdf5_arrays(path: Path) -> Iterator[dict[str, Any]]:
    import h5py

    if path.is_file() and not h5py.is_hdf5(path):
        raise ValueError(f"{path} is not an HDF5 file")
    with h5py.File(path) as file:
        names: list[str] = []
        file.visit(names.append)
        found = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}
        _require_small(
            path,
            sum(d.size * d.dtype.itemsize for d in found.values() if d.shape),
            16 * MAX_ARCHIVE_BYTES,
        )
        arrays: dict[str, Any] = {}
        for name, stored in found.items():
            if stored.dtype.names:  # a table
                arrays |= {f"{name}/{field}": stored[field] for field in stored.dtype.names}
            else:
                arrays[name] = (
                    np.asarray(stored.asstr()[()])
                    if h5py.check_string_dtype(stored.dtype)
                    else stored
                )
        yield arrays
