"""Axes, labels and the look that the figures share."""

from contextlib import AbstractContextManager
from typing import Any

import matplotlib as mpl
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#555555", "#F0E442")
"""Okabe and Ito's palette, which colour-blind readers can tell apart."""

_STYLE: Any = {
    "axes.prop_cycle": mpl.rcsetup.cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
}


def style() -> AbstractContextManager[None]:
    """Return a context in which figures take the look of the reports."""
    return mpl.rc_context(_STYLE)


def panels(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (3.6, 2.9), **options: Any
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its axes, row by row; ``size`` is that of one panel, in inches."""
    from matplotlib import pyplot

    figsize = (size[0] * columns, size[1] * rows)
    figure, axes = pyplot.subplots(
        rows, columns, figsize=figsize, layout="constrained", squeeze=False, **options
    )
    return figure, list(axes.flat)


def axes_or_new(ax: Axes | None) -> Axes:
    """Return ``ax``, or the axes of a new figure."""
    return panels(size=(4.6, 3.5))[1][0] if ax is None else ax


def literal(text: Any) -> str:
    """Keep Matplotlib from reading a user's text as mathematics."""
    return str(text).replace("$", r"\$")


def label(values: xr.DataArray) -> str:
    """Return an axis label from a variable's name and units."""
    name = values.attrs.get("long_name") or str(values.name or "").replace("_", " ").capitalize()
    units = values.attrs.get("units", "1").replace("cm2", "cm²").replace("deg", "°")
    return literal(name if units == "1" else f"{name} [{units}]")
