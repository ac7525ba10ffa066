"""Values on a sensor array."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from uhecr.data.schema import Status
from uhecr.geometry.lattices import as_layout
from uhecr.geometry.layout import SensorLayout
from uhecr.physics.reconstruction import BIN_WIDTH
from uhecr.plot.canvas import axes_or_new, label, panels


def _cells(layout: SensorLayout) -> np.ndarray:
    """Return each sensor's outline: the lattice's own cell, or a disc where there is no lattice."""
    source, target = layout.edge_index
    step = (layout.positions[target] - layout.positions[source]) @ [1, 1j]
    sides, turn, radius = 32, 0.0, 0.45
    for order in (4, 6):
        alignment = np.mean((step / abs(step)) ** order) if len(step) else order == 6
        if abs(alignment) > 0.9:
            sides, turn = order, (np.angle(alignment) + np.pi) / order
            radius = 0.5 / np.cos(np.pi / order)
    angle = turn + 2 * np.pi * np.arange(sides) / sides
    corner = radius * layout.spacing * np.stack([np.cos(angle), np.sin(angle)], axis=-1)
    return layout.positions[:, None] + corner


def hex_map(
    values: xr.DataArray, ax: Axes | None = None, colorbar: bool = True, **options: Any
) -> Axes:
    """Draw one value for each sensor, in hexagons, squares or discs as the layout suggests.

    Parameters
    ----------
    values : DataArray (sensor,)
        With coordinates ``x`` and ``y``. NaN is grey. A scalar coordinate ``reference`` is
        outlined in red, and cosines get the fixed range −1 to 1.
    **options
        Passed to Matplotlib's ``PolyCollection``, such as ``cmap``, ``norm`` or ``clim``.
    """
    if values.dims != ("sensor",):
        raise ValueError(
            f"a map needs the one dimension 'sensor', got {values.dims}; select with .isel(...)"
        )
    ax, cells = axes_or_new(ax), _cells(as_layout(values))
    if values.name == "cosine" and "norm" not in options:
        options.setdefault("clim", (-1, 1))
    ax.add_collection(PolyCollection(list(cells), facecolors="0.92", edgecolors="white"))
    coloured = PolyCollection(list(cells), array=values.values, edgecolors="white", linewidths=0.5)
    coloured.set(**options)
    if "reference" in values.coords:
        ax.fill(*cells[int(values["reference"])].T, fill=False, color="red", lw=1.8, zorder=3)
    ax.add_collection(coloured)
    ax.autoscale_view()
    ax.set_aspect("equal")
    ax.set_axis_off()
    if colorbar:
        ax.figure.colorbar(coloured, ax=ax, label=label(values), shrink=0.8)
    return ax


def cosine_panels(cosine: xr.DataArray, references: Any = None) -> Figure:
    """Draw cosine maps for several reference sensors, by default the six of the paper's Fig. 3.

    Those are the centre and two sensors east of it, and three sensors of the row below.
    """
    layout = as_layout(cosine)
    if references is None:
        wanted = [(0, 0), (1, 0), (2, 0), (0.5, -0.87), (1.5, -0.87), (2.5, -0.87)]
        offset = (layout.positions - layout.positions.mean(axis=0)) / layout.spacing
        references = np.linalg.norm(offset - np.add(wanted, 0.01)[:, None], axis=-1).argmin(axis=1)
    figure, axes = panels(-(-len(references) // 3), 3, size=(2.9, 2.4))
    for ax in axes:
        ax.set_axis_off()
    for ax, reference in zip(axes, references, strict=False):
        hex_map(cosine.isel(reference=reference), ax, colorbar=False)
    figure.colorbar(axes[0].collections[-1], ax=axes, label=label(cosine), shrink=0.7)
    return figure


def event_display(event: xr.Dataset, axes: Any = None) -> Figure:
    """Draw one shower, ``showers.isel(event=k)``: signals, start times and the first traces.

    Dead sensors are crossed out. ``axes`` are three axes to draw on.
    """
    axes = panels(1, 3)[1] if axes is None else axes
    triggered = event["status"] == Status.TRIGGERED
    hex_map(event["signal"].where(triggered), axes[0], norm="log" if triggered.any() else None)
    hex_map(event["time"].where(triggered), axes[1], cmap="coolwarm")
    dead = (event["status"] == Status.DEAD).values
    axes[0].plot(event["x"][dead], event["y"][dead], "x", color="0.4")
    strongest = np.argsort(-event["signal"].values)[: min(4, int(triggered.sum()))]
    time = BIN_WIDTH * np.arange(event.sizes["bin"] + 1)
    for sensor in strongest:
        name = f"{float(event['signal'][sensor]):.0f} VEM"
        axes[2].stairs(event["trace"][sensor].values, time, label=name, baseline=None)
    axes[2].set_yscale("symlog", linthresh=1)
    axes[2].set(xlabel="Time from the sensor's start [ns]", ylabel=label(event["trace"]), ylim=0)
    if len(strongest):
        axes[2].legend(ncols=2, fontsize="small", columnspacing=1)
        axes[2].set_ylim(top=30 * max(float(event["trace"].max()), 1))
    return axes[0].figure


def shower_comparison(comparison: xr.Dataset) -> Figure:
    """Draw :func:`uhecr.simulate.compare_showers`: profiles, and their ratio in its tolerance."""
    names = {
        "signal": "Signal / energy [VEM/EeV]",
        "rise_time": "Rise time [ns]",
        "delay": "Delay behind the plane front [ns]",
    }
    figure, axes = panels(2, 3, size=(3.3, 2.3), sharex=True, height_ratios=(2, 1))
    for top, bottom, (quantity, name) in zip(axes, axes[3:], names.items(), strict=False):
        part = comparison.sel(quantity=quantity)
        distance, tolerance = part["distance"], float(part["tolerance"])
        for k, band in enumerate(part["band"].values):
            real, simulated = (part.sel(band=band, origin=o) for o in ("real", "simulated"))
            top.vlines(distance, real["profile_low"], real["profile_high"], f"C{k}")
            top.plot(distance, real["profile"], "o", color=f"C{k}", ms=4, label=band)
            top.plot(distance, simulated["profile"], color=f"C{k}", lw=1)
            bottom.plot(distance, real["ratio"], "o-", color=f"C{k}", ms=3, lw=1)
        bottom.axhspan(1 - tolerance, 1 + tolerance, color="0.92", zorder=0)
        top.set(yscale="log", ylabel=name)
        bottom.set(xlabel="Distance from the axis [m]", ylabel="Simulated / real", ylim=(0.6, 1.4))
    axes[0].legend(title="Points real, lines simulated")
    return figure
