"""Figures of attention and attributions."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from uhecr.physics.reconstruction import BIN_WIDTH
from uhecr.plot.canvas import axes_or_new, label
from uhecr.plot.sky import healpix_map, mark_sources, sky_panels

_DECADES = 3


def _last_layer(result: Any) -> Any:
    return result.isel(layer=-1) if "layer" in result.dims else result


def attention_maps(maps: xr.Dataset, sources: xr.Dataset | None = None, columns: int = 2) -> Figure:
    """Draw :func:`uhecr.interpret.sky_map` for each head of the last layer: the paper's Fig. 6.

    The logarithmic scale is shared and spans at most three decades; all that lies below it,
    negative values too, takes its lowest colour.
    """
    values = _last_layer(maps["attention"])
    values = (
        values.dropna("head", how="all") if "head" in values.dims else values.expand_dims("head")
    )
    top = float(values.max())
    norm = LogNorm(min(max(float(values.min()), top / 10**_DECADES), top / 1.01), top)
    columns = min(columns, values.sizes["head"])
    figure, axes = sky_panels(-(-values.sizes["head"] // columns), columns, width=4.4)
    for ax in axes[values.sizes["head"] :]:
        ax.set_visible(False)
    for k, head in enumerate(values["head"].values):
        shown = values.isel(head=k).clip(min=norm.vmin)
        healpix_map(shown, axes[k], colorbar=False, norm=norm, cmap="magma").set_title(
            f"Head {head}"
        )
        if sources is not None:
            mark_sources(sources, axes[k], s=30)
    bar = figure.colorbar(
        axes[0].collections[0],
        ax=axes,
        label=label(values),
        location="bottom",
        shrink=0.5,
        aspect=40,
        pad=0.02,
    )
    ticks = LogLocator(subs=(1, 2, 5) if top < 100 * float(norm.vmin or top) else (1,))
    bar.ax.xaxis.set_major_locator(ticks)
    bar.ax.xaxis.set_major_formatter("{x:g}")
    bar.ax.xaxis.set_minor_formatter("")
    return figure


def separation(result: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Draw one head of :func:`uhecr.interpret.separation`, as in the paper's Fig. 7."""
    result = _last_layer(result).squeeze([d for d in ("head",) if result.sizes.get(d) == 1])
    if result["signal"].dims != ("sample",):
        raise ValueError(
            f"one head is needed, got dimensions {result['signal'].dims}; use .sel(head=k)"
        )
    ax, names = (
        axes_or_new(ax),
        [name for name in ("signal", "background", "matched") if name in result],
    )
    sums = result[names].dropna("sample")
    edges = list(np.histogram_bin_edges(sums.to_dataarray(), 50))
    for k, name in enumerate(names):
        filled: dict[str, Any] = {"histtype": "step"} if name == "matched" else {"alpha": 0.7}
        ax.hist(
            sums[name],
            edges,
            color=f"C{k}",
            label=name.replace("matched", "matched background"),
            **filled,
        )
    head = f"Head {result['head'].item()}: " if "head" in result.coords else ""
    ax.set(xlabel=label(result["signal"]), ylabel="Samples")
    ax.set_title(f"{head}ratio {float(result['ratio']):.2f}, AUC {float(result['auc']):.2f}")
    ax.margins(y=0.35)
    ax.legend(fontsize="small")
    return ax


def trace_attribution(
    attribution: xr.DataArray, trace: xr.DataArray | None = None, ax: Axes | None = None
) -> Axes:
    """Draw attributions along ``bin``, over the outline of the ``trace`` that they belong to."""
    if attribution.dims != ("bin",):
        raise ValueError(f"one trace is needed, got dimensions {attribution.dims}; use .isel(...)")
    ax, edges = axes_or_new(ax), BIN_WIDTH * np.arange(attribution.size + 1)
    values = attribution.fillna(0).values
    ax.stairs(values.clip(min=0), edges, fill=True, color="#b2182b")
    ax.stairs(values.clip(max=0), edges, fill=True, color="#2166ac")
    if trace is not None and trace.max() > 0:
        outline = trace.values * abs(values).max() / float(trace.max())
        ax.stairs(outline, edges, color="0.4", baseline=None, label="Trace, scaled")
        ax.legend(fontsize="small")
    ax.set(xlabel="Time from the sensor's start [ns]", ylabel=label(attribution))
    return ax
