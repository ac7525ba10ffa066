"""The classical searches for anisotropy in a list of arrival directions."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.optimize import minimize
from scipy.special import i0e
from scipy.stats import binom

from uhecr._arrays import Array, finite
from uhecr.geometry.directions import angular_distance, galactic_to_equatorial, to_vectors
from uhecr.physics.catalogues import catalogue
from uhecr.physics.observatories import observatory
from uhecr.physics.spectra import attenuation
from uhecr.stats.counting import li_ma

# Midpoints in declination, and the solid angle of each ring.
_DEC = np.arange(-89.975, 90, 0.05)
_RING = 2 * np.pi * np.cos(np.radians(_DEC)) * np.radians(0.05)
_FRACTIONS, _WIDTHS = (0.0, 1.0), (3.0, 40.0)


def cap_excess(
    l: Array, b: Array, centre: tuple[float, float], radius: float, site: Any = "auger"
) -> xr.Dataset:
    """Count the events within ``radius`` of a Galactic direction ``centre``, against isotropy.

    Returns
    -------
    Dataset
        ``observed``, ``expected``, the Li–Ma ``significance`` and the binomial ``p_value``. Both
        are local: they hold only for a cap that was chosen before looking at the data.
    """
    if not 0 < radius < 180:
        raise ValueError(f"radius must lie between 0° and 180°, got {radius}")
    inside = angular_distance(l, b, *centre) <= radius
    dec, ring = np.radians(galactic_to_equatorial(*centre)[1]), np.radians(_DEC)
    reach = (np.cos(np.radians(radius)) - np.sin(dec) * np.sin(ring)) / (np.cos(dec) * np.cos(ring))
    share = (observatory(site).exposure(_DEC) * _RING) @ np.arccos(np.clip(reach, -1, 1)) / np.pi
    if not 0 < share < 1:
        raise ValueError(f"the cap must hold a part of the exposure, but holds {share:.0%} of it")
    on, total = int(inside.sum()), inside.size
    return xr.Dataset(
        {
            "observed": on,
            "expected": total * share,
            "significance": li_ma(on, total - on, share / (1 - share)),
            "p_value": binom.sf(on - 1, total, share),
        }
    )


def catalogue_fit(l: Array, b: Array, sources: Any = "agn", site: Any = "auger") -> xr.Dataset:
    r"""Fit Auger's model of sources blurred by one angle, without coherent deflection.

    It maximises :math:`TS = 2\sum_i \ln(1 - f + f\,G(n_i)/\bar G)` over the signal fraction f and
    the width Θ (3° to 40°). G sums Fisher distributions of concentration :math:`1/(2 - 2\cos Θ)`,
    weighted by flux and by the survival above 40 EeV; :math:`\bar G` is its mean over the exposure.

    Returns
    -------
    Dataset
        ``fraction`` and ``width`` with 95% profile-likelihood intervals, ``test_statistic``, its
        ``surface`` over a grid of both, and a local ``p_value`` from χ² with two degrees of
        freedom.
    """
    sources = catalogue(sources)
    weight = sources["flux"].values * attenuation(sources["distance"]).survival_40
    events = to_vectors(finite("l", l).ravel(), finite("b", b).ravel())
    cosine = events @ to_vectors(sources["l"], sources["b"]).T
    dec, ring = np.radians(galactic_to_equatorial(sources["l"], sources["b"])[1]), np.radians(_DEC)
    across, exposure = np.outer(np.cos(ring), np.cos(dec)), observatory(site).exposure(_DEC) * _RING

    def statistic(fraction: Array, width: float) -> np.ndarray:
        kappa = 1 / (2 - 2 * np.cos(np.radians(width)))
        around_rings = np.exp(kappa * (np.cos(ring[:, None] - dec) - 1)) * i0e(kappa * across)
        contrast = np.exp(kappa * (cosine - 1)) @ weight / (exposure @ around_rings @ weight)
        mixture = 1 + np.multiply.outer(fraction, contrast - 1)
        return 2 * np.log(np.maximum(mixture, 1e-300)).sum(axis=-1)

    grids = {"fraction": np.linspace(*_FRACTIONS, 201) ** 2, "width": np.linspace(*_WIDTHS, 75)}
    surface = np.stack([statistic(grids["fraction"], width) for width in grids["width"]], axis=-1)
    cell = np.unravel_index(surface.argmax(), surface.shape)
    start = [grid[k] for grid, k in zip(grids.values(), cell, strict=True)]
    best = minimize(
        lambda x: -statistic(*x), start, method="Nelder-Mead", bounds=[_FRACTIONS, _WIDTHS]
    )
    variables: dict[str, Any] = {
        "test_statistic": -best.fun,
        "p_value": np.exp(best.fun / 2),
        "surface": (("trial_fraction", "trial_width"), surface),
    }
    for axis, (name, grid) in enumerate(grids.items()):
        allowed = np.append(grid[surface.max(axis=1 - axis) > -best.fun - 3.84], best.x[axis])
        variables |= {
            name: best.x[axis],
            f"{name}_low": allowed.min(),
            f"{name}_high": allowed.max(),
        }
    return xr.Dataset(variables, {f"trial_{name}": grid for name, grid in grids.items()})
