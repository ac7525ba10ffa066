"""Estimates with their intervals, and statistics against their nulls."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from uhecr.plot.canvas import axes_or_new, label, literal


def _series(result: xr.Dataset, by: str | None) -> list[tuple[str | None, xr.Dataset]]:
    if by is None:
        return [(None, result)]
    return [(literal(name), result.isel({by: k})) for k, name in enumerate(result[by].values)]


def _legend_above(ax: Axes) -> None:
    ax.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=3,
        fontsize="small",
        columnspacing=0.8,
        handlelength=1.2,
        borderaxespad=0,
    )


def intervals(result: xr.Dataset, name: str, by: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw ``name`` with its interval, one row for each entry of its dimension.

    ``by`` names a second dimension, which is shown by colour.
    """
    ax, series = axes_or_new(ax), _series(result, by)
    (along,) = series[0][1][name].dims
    rows = np.arange(result.sizes[along])
    for k, (legend, part) in enumerate(series):
        y = rows + 0.6 * (k - (len(series) - 1) / 2) / len(series)
        ax.hlines(y, part[f"{name}_low"], part[f"{name}_high"], f"C{k}")
        ax.plot(part[name], y, "o", color=f"C{k}", ms=4, label=legend)
    ax.set_yticks(rows, [literal(entry) for entry in result[along].values])
    ax.set(xlabel=label(result[name]), ylim=(len(rows) - 0.5, -0.5))
    ax.grid(axis="x", color="0.92")
    if by:
        _legend_above(ax)
    return ax


def curves(
    result: xr.Dataset,
    x: str,
    name: str,
    by: str | None = None,
    ax: Axes | None = None,
    **line: Any,
) -> Axes:
    """Draw ``name`` against ``x`` within its interval, one curve for each entry of ``by``."""
    ax = axes_or_new(ax)
    for legend, part in _series(result, by):
        style: dict[str, Any] = {"label": legend} | line
        (drawn,) = ax.plot(part[x], part[name], **style)
        if f"{name}_low" in part:
            ends = part[f"{name}_low"], part[f"{name}_high"]
            ax.fill_between(part[x], *ends, color=drawn.get_color(), alpha=0.2, lw=0)
    ax.set(xlabel=label(result[x]), ylabel=label(result[name]))
    if by:
        _legend_above(ax)
    return ax


def null_test(test: xr.Dataset, name: str = "score", ax: Axes | None = None) -> Axes:
    """Draw a test's ``null`` distribution, and the observed ``name`` with its interval."""
    ax = axes_or_new(ax)
    ax.hist(test["null"].dropna(test["null"].dims[0]), bins=40, color="0.7", label="Null")
    ax.axvspan(float(test[f"{name}_low"]), float(test[f"{name}_high"]), alpha=0.2, lw=0)
    ax.axvline(float(test[name]), label=f"Observed, p = {float(test['p_value']):.2g}")
    ax.set(xlabel=label(test[name]), ylabel="Draws")
    _legend_above(ax)
    return ax


def pulls(residuals: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Draw the pulls of :func:`uhecr.interpret.residuals` against a unit Gaussian."""
    ax, edges = axes_or_new(ax), np.linspace(-5, 5, 41)
    for name, part in _series(residuals, "target"):
        ax.hist(part["pull"].clip(-5, 5), list(edges), density=True, histtype="step", label=name)
    x = np.linspace(-4, 4, 200)
    ax.plot(x, np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi), "k:", label="unit Gaussian")
    ax.set(xlabel="(Prediction − truth) / uncertainty", ylabel="Density", yscale="log")
    ax.legend(loc="lower center", fontsize="small")
    return ax


def agreement(prediction: xr.Dataset, truth: xr.Dataset, name: str, ax: Axes | None = None) -> Axes:
    """Draw predicted against reference values; events outside the trained range are hollow."""
    ax = axes_or_new(ax)
    inside = prediction.get("in_range", xr.ones_like(truth[name], bool)).values
    known = np.isfinite(truth[name].values)
    for chosen, colour, legend in ((inside, "C0", "in"), (~inside, "0.5", "outside")):
        if (events := np.flatnonzero(chosen & known)).size:
            x, y = truth.isel(event=events), prediction.isel(event=events)
            ax.errorbar(
                x[name],
                y[name],
                y[f"{name}_error"] * (legend == "in"),  # beyond the range it means nothing
                x.get(f"{name}_error"),
                fmt="o",
                color=colour,
                mfc=colour if legend == "in" else "white",
                ms=3.5,
                lw=0.6,
                label=f"{legend} the trained range",
            )
    ends = [float(truth[name].min()), float(truth[name].max())]
    ax.plot(ends, ends, "k:", lw=1)
    ax.set(xlabel=f"Reference: {label(truth[name])}", ylabel=f"Predicted: {label(truth[name])}")
    ax.margins(y=0.2)
    ax.legend(fontsize="small", loc="upper left")
    return ax
