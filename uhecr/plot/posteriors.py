"""Figures of posteriors and of their calibration."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import binom, gaussian_kde

from uhecr.plot.canvas import axes_or_new, literal, panels
from uhecr.plot.statistics import curves


def _columns(result: xr.Dataset) -> dict[str, np.ndarray]:
    columns = {
        str(name): result["coefficients"].sel(coefficient=name).values
        for name in result["coefficient"].values
    }
    return columns | (
        {"signal_fraction": result["signal_fraction"].values} if "signal_fraction" in result else {}
    )


def corner(posteriors: Mapping[str, xr.Dataset], truth: xr.Dataset | None = None) -> Figure:
    """Draw posteriors of one sky, by name: marginals, and 68% and 95% contours of each pair."""
    samples = {name: _columns(posterior) for name, posterior in posteriors.items()}
    names, true = list(next(iter(samples.values()))), {} if truth is None else _columns(truth)
    pooled = {n: np.concatenate([draws[n] for draws in samples.values()]) for n in names}
    grids = {n: np.linspace(values.min(), values.max(), 40) for n, values in pooled.items()}
    figure, axes = panels(len(names), len(names), size=(1.15, 1.05), sharex="col")
    for k, ax in enumerate(axes):
        y, x = (names[i] for i in divmod(k, len(names)))
        if names.index(x) > names.index(y):
            ax.set_visible(False)
            continue
        for colour, (name, draws) in enumerate(samples.items()):
            if x == y:
                ax.plot(
                    grids[x], gaussian_kde(draws[x])(grids[x]), f"C{colour}", label=literal(name)
                )
                continue
            density, mesh = gaussian_kde([draws[x], draws[y]]), np.meshgrid(grids[x], grids[y])
            levels = np.quantile(density([draws[x], draws[y]]), [0.05, 0.32])
            heights = density(np.reshape(mesh, (2, -1))).reshape(mesh[0].shape)
            ax.contour(*mesh, heights, levels, colors=f"C{colour}", linewidths=[0.5, 1.2])
        if x == y and x in true:
            ax.axvline(float(true[x]), color="k", lw=0.7, label="truth")
        elif x in true and y in true:
            ax.plot(true[x], true[y], "k+")
        ax.set(xlabel=literal(x), ylabel="" if x == y else literal(y))
        ax.locator_params(nbins=3)
        ax.tick_params(labelsize="x-small", left=x != y, labelleft=x != y)
        ax.label_outer()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="upper right", fontsize="large")
    return figure


def rank_histogram(ranks: xr.DataArray, ax: Axes | None = None, bins: int = 10) -> Axes:
    """Draw ranks over skies, with the band that holds 95% of the bins of a calibrated posterior."""
    ax = axes_or_new(ax)
    ax.axhspan(*binom.interval(0.95, ranks.size, 1 / bins), color="0.88")
    ax.hist(ranks.values.ravel(), bins, range=(0, 1), histtype="step", lw=1.5)
    ax.set(xlabel="Rank of the truth", ylabel="Skies", xlim=(0, 1))
    return ax


def coverage(calibration: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Draw expected coverage against credibility, marginal and joint."""
    ax = axes_or_new(ax)
    ax.plot([0, 1], [0, 1], "k:", lw=1)
    curves(calibration, "credibility", "coverage", ax=ax, label="marginal")
    curves(calibration, "credibility", "joint_coverage", ax=ax, label="joint")
    ax.set_ylabel("Share of truths covered")
    ax.legend()
    return ax
