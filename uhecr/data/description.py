"""Datasets in a few lines of text."""

import xarray as xr

from uhecr.data.schema import Status
from uhecr.geometry.lattices import as_layout

_SAMPLE = 10_000


def describe(dataset: xr.Dataset) -> str:
    """Return a dataset's sizes, grid, variables and origin, and what its grid leaves out."""
    lines = {"Sizes": ", ".join(f"{name} {size:,}" for name, size in dataset.sizes.items())}
    if {"status", "x", "y"} <= set(dataset.variables) and "event" in dataset.dims:
        status = dataset["status"].isel(event=slice(_SAMPLE))
        counts = {s.name.lower(): float((status == s).sum("sensor").mean()) for s in Status}
        lines["Grid"] = repr(as_layout(dataset))
        lines["Sensors of an event"] = ", ".join(f"{n:.1f} {name}" for name, n in counts.items())
    if "sensors_outside_grid" in dataset:
        lines["Triggered sensors outside the grid"] = (
            f"{int(dataset['sensors_outside_grid'].sum()):,}"
        )
    units = {name: variable.attrs.get("units", "1") for name, variable in dataset.items()}
    units = dict(sorted(units.items(), key=str))
    lines["Variables"] = ", ".join(f"{n}" + f" [{u}]" * (u != "1") for n, u in units.items())
    lines |= {str(name).capitalize(): str(value) for name, value in dataset.attrs.items()}
    return "\n".join(f"{name}: {text}" for name, text in lines.items() if text)
