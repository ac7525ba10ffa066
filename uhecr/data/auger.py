"""Reader of the Pierre Auger Observatory's JSON event files."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from uhecr._arrays import count, finite, positive, ratio
from uhecr._files import PathLike
from uhecr.data.schema import Status
from uhecr.data.showers import Hits, assemble_showers
from uhecr.geometry.lattices import HexGrid

MAX_EVENT_BYTES = 64 * 2**20
"""Largest event file that is read; those of the public catalogue stay under 5 MB."""
MAX_ZIP_BYTES = 2**35
"""Most that a zip archive of events may hold, unpacked."""

_SELECTED = 1  # 0 marks a rejected station and 2 a silent one, with a dummy signal
_EARTH_RADIUS = 6_371_000.0
_REFERENCE_ALTITUDE = 1400.0


class _Event(NamedTuple):
    labels: dict[str, float]
    hits: Hits
    offsets: np.ndarray
    status: np.ndarray


def read_auger_events(
    path: PathLike,
    grid: HexGrid | None = None,
    bins: int = 120,
    station_map: PathLike | None = None,
) -> xr.Dataset:
    """Read Auger events into the schema of the simulated showers.

    Each event is centred on its hottest station. A trace is the mean over the working PMTs,
    from the station's own start bin. ``energy``, ``zenith``, ``azimuth``, ``s1000`` and the core
    are Auger's reconstruction; ``xmax`` is the weighted mean over fluorescence telescopes, and
    NaN without one. ``sensors_outside_grid``, ``signal_outside_grid`` and
    ``signal_outside_trace`` count what the window leaves out.

    Parameters
    ----------
    path : path
        A zip archive, a folder or one JSON file. Events are sorted and labelled by file name.
    grid : HexGrid, optional
        Four rings at 1500 m by default.
    bins : int
        Length of the traces, in bins of 25 ns.
    station_map : path, optional
        Auger's ``sdMap.csv``. It restores the heights that most files omit, which are otherwise
        NaN in ``offset_z``.
    """
    grid, bins = HexGrid() if grid is None else grid, count("bins", bins)
    altitude = pd.read_csv(station_map, index_col="id")["altitude"] if station_map else {}
    names: list[str] = []
    events: list[_Event] = []
    for name, content in _files(Path(path).expanduser()):
        try:
            events.append(_parse(json.loads(content), len(events), grid, bins, altitude))
        except KeyError as error:
            raise ValueError(f"{name} is not an Auger event: it has no field {error}") from error
        except (ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"{name} cannot be read as an Auger event: {error}") from error
        names.append(Path(name).stem)
    if not events:
        raise ValueError(f"{path} holds no .json event file")
    offsets = np.concatenate([event.offsets for event in events])
    showers = assemble_showers(
        grid,
        Hits(*map(np.concatenate, zip(*(event.hits for event in events), strict=True))),
        np.stack([event.status for event in events]),
        {key: np.array([event.labels[key] for event in events]) for key in events[0].labels},
        {f"offset_{axis}": offsets[:, k] for k, axis in enumerate("xyz")},
    )
    source = "Pierre Auger Collaboration, Open Data, CC BY-SA 4.0"
    return showers.assign_coords(name=("event", names)).assign_attrs(source=source)


def _files(path: Path) -> Iterator[tuple[str, bytes]]:
    def is_event(name: str) -> bool:  # "._x.json" is macOS's shadow of x.json
        return name.lower().endswith(".json") and not Path(name).name.startswith(".")

    def require_small(name: str, size: int) -> None:
        if size > MAX_EVENT_BYTES:
            raise ValueError(f"{name} has {size:,} bytes; an event may have {MAX_EVENT_BYTES:,}")

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            members = [info for info in archive.infolist() if is_event(info.filename)]
            if (size := sum(info.file_size for info in members)) > MAX_ZIP_BYTES:
                raise ValueError(f"{path} unpacks to {size:,} bytes; it may hold {MAX_ZIP_BYTES:,}")
            for info in members:
                require_small(info.filename, info.file_size)
            for info in sorted(members, key=lambda info: Path(info.filename).name):
                yield info.filename, archive.read(info)
        return
    files = [file for file in path.rglob("*") if is_event(file.name)] if path.is_dir() else [path]
    for file in sorted(files, key=lambda file: file.name):
        require_small(str(file), file.stat().st_size)
        yield str(file), file.read_bytes()


def _parse(event: dict[str, Any], index: int, grid: HexGrid, bins: int, altitude: Any) -> _Event:
    fit, stations = event["sdrec"], event["stations"]
    selected = [station for station in stations if int(station["isSelected"]) == _SELECTED]
    others = [station for station in stations if int(station["isSelected"]) != _SELECTED]
    if not selected:
        raise ValueError("it has no selected station")
    # Times reach 1e9 ns, so they stay in float64 until the hottest station's is subtracted.
    x, y, time, signal = (
        finite(f"station field {key!r}", [station[key] for station in selected])
        for key in ("x", "y", "t", "signal")
    )
    z = np.array([_height(station, altitude) for station in selected])
    hottest = signal.argmax()
    q, r = grid.snap(x - x[hottest], y - y[hottest])
    site_x, site_y = grid.position(q, r)
    offsets = np.stack([x - x[hottest] - site_x, y - y[hottest] - site_y, z - z[hottest]], axis=-1)
    traces, late = map(np.array, zip(*(_trace(station, bins) for station in selected), strict=True))
    saturated = np.array([int(station["sat"]) > 0 for station in selected])
    events = np.full(len(q), index)
    hits = Hits(
        events, grid.index(q, r), time - time[hottest], signal, saturated, late * signal, traces
    )

    status = np.full(len(grid), Status.UNKNOWN)
    other_x, other_y = (np.array([station[key] for station in others]) for key in "xy")
    quiet = grid.index(*grid.snap(other_x - x[hottest], other_y - y[hottest], tolerance=np.inf))
    status[quiet[quiet >= 0]] = Status.SILENT

    def optional(key: str) -> float:
        return np.nan if fit.get(key) is None else float(fit[key])

    labels = {
        "energy": float(positive("energy", fit["energy"])),
        "zenith": float(finite("theta", fit["theta"])),
        "azimuth": float(finite("phi", fit["phi"])) % 360,
        "s1000": optional("s1000"),
        "core_x": optional("x") - x[hottest],
        "core_y": optional("y") - y[hottest],
        "core_time": optional("t0") - time[hottest],
        **_fluorescence(event.get("fdrec") or []),
    }
    return _Event(labels, hits, offsets, status)


def _height(station: dict[str, Any], altitude: Any) -> float:
    if station.get("z") is not None:
        return station["z"]
    sag = (station["x"] ** 2 + station["y"] ** 2) / (2 * _EARTH_RADIUS)
    return altitude.get(station["id"], np.nan) - _REFERENCE_ALTITUDE - sag


def _trace(station: dict[str, Any], bins: int) -> tuple[np.ndarray, float]:
    """Return the trace, and the share of the signal window's charge that comes after it."""
    pmts = [station[key] for key in ("pmt1", "pmt2", "pmt3") if station.get(key)]
    if not pmts:
        raise ValueError(f"selected station {station['id']} has no working PMT")
    start = count("signalStartBin", int(station["signalStartBin"]), minimum=0)
    whole = finite(f"the trace of station {station['id']}", pmts).mean(axis=0)[start:]
    window = whole[: int(station["signalStopBin"]) - start]
    late = np.nan_to_num(np.clip(ratio(window[bins:].sum(), window.sum()), 0, 1))
    return np.pad(whole[:bins], (0, max(0, bins - len(whole)))).astype(np.float32), float(late)


def _fluorescence(eyes: list[dict[str, Any]]) -> dict[str, float]:
    measured = [(eye["xmax"], eye["dxmax"]) for eye in eyes if eye.get("xmax") and eye.get("dxmax")]
    if not measured:
        return {"xmax": np.nan, "xmax_error": np.nan}
    xmax, error = np.array(measured).T
    return {
        "xmax": np.average(xmax, weights=error**-2.0),
        "xmax_error": (error**-2.0).sum() ** -0.5,
    }
