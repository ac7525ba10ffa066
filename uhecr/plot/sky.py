"""Maps of the sky, with longitude 0 in the centre and increasing to the left."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from uhecr._arrays import Array, as_array
from uhecr.geometry.directions import to_angles, to_vectors
from uhecr.geometry.healpix import pixel_centres, pixel_of
from uhecr.plot.canvas import label, literal, panels

_OUTLINE = [patheffects.withStroke(linewidth=1.5, foreground="white")]


def sky_panels(rows: int = 1, columns: int = 1, width: float = 6.5) -> tuple[Figure, list[Axes]]:
    """Return a figure of Mollweide axes, each ``width`` inches wide."""
    return panels(rows, columns, (width, 0.62 * width), subplot_kw={"projection": "mollweide"})


def to_plane(longitude: Array, latitude: Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the x and y at which to draw directions on a sky map's axes.

    Examples
    --------
    >>> np.degrees(to_plane(90, 30)).round()
    array([-90.,  30.])
    """
    return np.radians((180 - as_array(longitude)) % 360 - 180), np.radians(as_array(latitude))


def _sky_axes(ax: Axes | None) -> Axes:
    """Return Mollweide axes; plain ones give their place to such."""
    if ax is None:
        ax = sky_panels()[1][0]
    elif ax.name != "mollweide":
        figure, place = ax.figure, ax.get_subplotspec()
        if place is None:
            raise ValueError("ax must be a subplot, or have the Mollweide projection")
        ax.remove()
        ax = figure.add_subplot(place, projection="mollweide")
    longitudes, latitudes = [120, 60, 0, 300, 240], [-60, -30, 0, 30, 60]
    ax.set_xticks(to_plane(longitudes, 0)[0], [f"{v}°" for v in longitudes], path_effects=_OUTLINE)
    ax.set_yticks(np.radians(latitudes))
    ax.tick_params(labelsize="x-small", labelcolor="0.25")
    ax.grid(True, color="0.6", lw=0.3)
    return ax


def _colorbar(drawn: Any, ax: Axes, text: str) -> None:
    ax.figure.colorbar(drawn, ax=ax, label=text, location="bottom", shrink=0.6, aspect=35, pad=0.04)


def healpix_map(
    values: xr.DataArray, ax: Axes | None = None, colorbar: bool = True, **options: Any
) -> Axes:
    """Draw a map along ``pixel``, in the ordering that it carries; empty pixels are grey.

    ``options`` go to Matplotlib's ``pcolormesh``, such as ``norm="log"``.
    """
    if values.dims != ("pixel",) or "ordering" not in values.coords:
        raise ValueError(
            "a map needs the one dimension 'pixel' and a coordinate 'ordering', got "
            f"{values.dims}; select with .isel(...)"
        )
    ax = _sky_axes(ax)
    x, y = np.linspace(-180, 180, 601), np.linspace(-90, 90, 301)
    centres = np.meshgrid(-(x[1:] + x[:-1]) / 2, (y[1:] + y[:-1]) / 2)
    pixel = pixel_of(int(values["nside"]), centres[0], centres[1], values["ordering"].item())
    ax.set_facecolor("0.85")
    drawn = ax.pcolormesh(
        np.radians(x), np.radians(y), values.values[pixel], rasterized=True, **options
    )
    ax.set_axisbelow(False)
    if colorbar:
        _colorbar(drawn, ax, label(values))
    return ax


def mark_sources(
    sources: xr.Dataset, ax: Axes | None = None, names: int = 0, **options: Any
) -> Axes:
    """Mark sources with stars, and name the first ``names``; the map must be in Galactic angles."""
    ax = _sky_axes(ax)
    x, y = to_plane(sources["l"], sources["b"])
    style = {"marker": "*", "s": 70, "color": "white", "edgecolors": "black", "linewidths": 0.6}
    ax.scatter(x, y, **style | {"zorder": 4} | options)  # type: ignore[arg-type]
    for k in range(min(names, len(x))):
        name = literal(sources["name"].values[k])
        offset: dict[str, Any] = {"xytext": (4, 4), "textcoords": "offset points"}
        ax.annotate(
            name, (x[k], y[k]), fontsize="x-small", path_effects=_OUTLINE, zorder=5, **offset
        )
    return ax


def particles(
    sky: xr.Dataset,
    values: Array = None,
    ax: Axes | None = None,
    colorbar: bool = True,
    **options: Any,
) -> Axes:
    """Draw one sky's particles, as in the paper's Fig. 5.

    They are coloured by ``values`` (particle,), the largest on top. Without values they are
    coloured by energy, and those known to be background are grey.
    """
    if sky["l"].dims != ("particle",):
        raise ValueError(f"one sky is needed, got dimensions {sky['l'].dims}; use .isel(sky=k)")
    ax = _sky_axes(ax)
    x, y = to_plane(sky["l"], sky["b"])
    shown = np.isfinite(x)
    if values is None:
        values, options = sky["energy"], {"norm": "log", "cmap": "plasma"} | options
        if "is_signal" in sky:
            ax.scatter(x, y, s=3, color="0.75", linewidths=0, rasterized=True)
            shown = sky["is_signal"].values
    colours = as_array(values)
    order = np.flatnonzero(shown)[np.argsort(abs(colours[shown]))]
    style: dict[str, Any] = {"s": 9, "linewidths": 0, "rasterized": True} | options
    drawn = ax.scatter(x[order], y[order], c=colours[order], **style)
    if colorbar and len(order):
        bar_label = label(values) if isinstance(values, xr.DataArray) else ""
        _colorbar(drawn, ax, bar_label)
    return ax


def deflection_arrows(
    l: Array, b: Array, l_out: Array, b_out: Array, ax: Axes | None = None, **line: Any
) -> Axes:
    """Draw a great circle from each arrival direction (a dot) to its extragalactic direction."""
    ax = _sky_axes(ax)
    l, b, l_out, b_out = (as_array(angle).ravel() for angle in (l, b, l_out, b_out))
    known = np.isfinite(l_out)
    share = np.linspace(0, 1, 24)[:, None, None]
    arcs = (1 - share) * to_vectors(l[known], b[known]) + share * to_vectors(
        l_out[known], b_out[known]
    )
    x, y = to_plane(*to_angles(arcs))
    style: dict[str, Any] = {"color": "white", "lw": 0.7} | line
    ax.plot(x[0], y[0], "o", ms=2, color=style["color"])
    x[1:][abs(np.diff(x, axis=0)) > np.pi] = np.nan  # lift the pen at the map's edge
    ax.plot(
        *(np.pad(v, ((0, 1), (0, 0)), constant_values=np.nan).T.ravel() for v in (x, y)), **style
    )
    return ax


def deflection_map(table: xr.Dataset, ax: Axes | None = None, **options: Any) -> Axes:
    """Draw one rigidity of :func:`uhecr.physics.deflection_table`: angles, and some directions."""
    table = table.squeeze()
    ax = healpix_map(table["deflection"], ax, **options)
    some = table.isel(
        pixel=pixel_of(int(table["nside"]), *pixel_centres(3), table["ordering"].item())
    )
    ax.set_title(literal(f"{table.attrs.get('field', 'Field')} at {float(table['rigidity']):g} EV"))
    return deflection_arrows(some["l"], some["b"], some["l_out"], some["b_out"], ax)
