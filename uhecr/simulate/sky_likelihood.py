"""The exact likelihood of one sky's parameters, in the measured quantities."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
import torch
import xarray as xr
from scipy.spatial import KDTree

from uhecr._arrays import Array, as_array, require
from uhecr.data.schema import require_variables
from uhecr.geometry.directions import to_vectors
from uhecr.simulate.skies import SkyScenario
from uhecr.simulate.sky_density import DEPTHS, HIGHEST_ENERGY
from uhecr.simulate.sky_kernels import BY_LOG_SCALE, BY_ROTATION

_REACH = 4.5  # widths of a Gaussian error beyond which its density, 4e-5 of the peak, is dropped


class SkyLikelihood:
    r"""The likelihood of a scenario's parameters, given one sky.

    .. math:: \ln L(\theta, f) = \sum_i \ln[1 - f + f\,r_i(\theta)],

    where :math:`r_i` is the signal's density over the background's at the measured direction,
    energy and Xmax of particle i. True direction, energy, charge and source are summed over, with
    the tables that the sampler draws from. ln L is zero for a sky without signal, f = 0.

    Parameters
    ----------
    scenario : SkyScenario
    sky : Dataset
        One sky, ``skies.isel(sky=k)``, or a real list. Padding is ignored.

    Examples
    --------
    >>> scenario = SkyScenario()
    >>> sky = scenario.sample(1, seed=0).isel(sky=0)
    >>> likelihood = SkyLikelihood(scenario, sky)
    >>> bool(likelihood(sky.coefficients) > likelihood(-sky.coefficients))
    True
    """

    def __init__(self, scenario: SkyScenario, sky: xr.Dataset) -> None:
        self.scenario, self._density = scenario, scenario.density
        require_variables(sky, ["l", "b", "energy", *["xmax"] * scenario.with_xmax], "the scenario")
        if sky.sizes.get("sky", 1) != 1:
            raise ValueError(
                f"a likelihood takes one sky, got {sky.sizes['sky']}; use .isel(sky=k)"
            )
        self.present = sky["energy"].notnull().values.ravel()
        measured = {
            name: as_array(sky[name]).ravel()[self.present]
            for name in ("l", "b", "energy", "xmax")
            if name != "xmax" or scenario.with_xmax
        }
        self._by_energy = self._energy_ratios(measured["energy"], measured.get("xmax"))
        self._by_pixel = self._direction_kernel(to_vectors(measured["l"], measured["b"]))

    def _energy_ratios(self, energy: np.ndarray, xmax: np.ndarray | None) -> np.ndarray:
        """Density of energy and Xmax for each rung and nucleus, over the background's."""
        ladder, lowest = self._density.energies, self.scenario.threshold
        inside = (energy >= lowest * (1 - 1e-6)) & (energy < 1.3 * HIGHEST_ENERGY)
        require("energy", energy, inside, f"between the threshold, {lowest:g}, and 780 EeV")
        pull = (np.log(energy)[:, None] - ladder.log_energy) / ladder.width
        response = np.exp(-np.minimum(pull**2, 1000) / 2)[:, None, :]
        if xmax is not None:
            require("xmax", xmax, (xmax > 200) & (xmax < 2500), "between 200 and 2500 g/cm²")
            position = np.interp(xmax, DEPTHS, np.arange(len(DEPTHS)))
            below = np.minimum(position.astype(int), len(DEPTHS) - 2)
            share = (position - below)[:, None, None]
            table = ladder.xmax_table
            response = response * ((1 - share) * table[below] + share * table[below + 1] + 1e-60)
        response = np.broadcast_to(response, (len(energy), *ladder.signal.shape))
        signal = response.transpose(1, 0, 2) @ (ladder.on_rung * ladder.signal).transpose(1, 2, 0)
        background = np.einsum("ize,ze->i", response, ladder.background)
        return (signal.transpose(1, 2, 0).reshape(len(energy), -1) / background[:, None]).astype(
            np.float32
        )

    def _direction_kernel(self, directions: np.ndarray) -> scipy.sparse.csr_array:
        """Density of each measured direction around each pixel; the exposure cancels in r."""
        blur = self._density.blur
        pairs = KDTree(directions).sparse_distance_matrix(
            KDTree(self._density.pixels.T), _REACH * blur, output_type="ndarray"
        )
        values = np.exp(-((pairs["v"] / blur) ** 2) / 2) / (2 * np.pi * blur**2)
        shape = len(directions), len(self._density.exposure)
        return scipy.sparse.csr_array((values.astype(np.float32), (pairs["i"], pairs["j"])), shape)

    def _fold(self, table: np.ndarray) -> np.ndarray:
        """Turn a table (rigidity, nucleus, pixel) into its value at each measured particle."""
        at_direction = self._by_pixel @ table.reshape(-1, table.shape[-1]).T
        return np.einsum("ij,ij->i", at_direction, self._by_energy).astype(float)

    def widened(self, factor: float) -> "SkyLikelihood":
        """Return the likelihood for ``factor`` times the turbulence, which has fewer modes."""
        wide = copy.copy(self)
        wide._density = self._density.widened(factor)
        return wide

    def ratios(self, coefficients: Array) -> np.ndarray:
        """Return r for each particle. Several rows of coefficients give the mean over them."""
        rows = self.scenario.checked(coefficients).reshape(-1, len(self.scenario.prior_width))
        return self._fold(self._density.mean_table(rows))

    def _fraction(self, signal_fraction: Array) -> float:
        if signal_fraction is None and self.scenario.draws_fraction:
            raise ValueError(
                "this scenario draws its signal fraction, so signal_fraction is needed"
            )
        value = (
            np.mean(self.scenario.signal_fraction) if signal_fraction is None else signal_fraction
        )
        if not 0 <= (fraction := float(as_array(value))) <= 1:
            raise ValueError(f"signal_fraction must lie between 0 and 1, got {fraction}")
        return fraction

    def value(self, coefficients: Array, signal_fraction: Array = None) -> float:
        """Return ln L as a number."""
        return float(
            log_likelihoods([self], [coefficients], [self._fraction(signal_fraction)])[0, 0]
        )

    def __call__(self, coefficients: Array, signal_fraction: Array = None) -> torch.Tensor:
        """Return ln L as a tensor that torch can differentiate once, by both arguments."""
        fraction = (
            signal_fraction if torch.is_tensor(signal_fraction) else self._fraction(signal_fraction)
        )
        values = coefficients if torch.is_tensor(coefficients) else as_array(coefficients)
        if np.ndim(values) > 1:
            return torch.stack([self(row, fraction) for row in values])
        return _LogLikelihood.apply(
            self, torch.as_tensor(values), torch.as_tensor(fraction, dtype=torch.float64)
        )

    def scores(self, coefficients: Array, signal_fraction: Array = None) -> np.ndarray:
        """Return each particle's gradient of ln L, shape (particle, coefficient + 1).

        The last column is the derivative by the signal fraction. Over skies from the same
        parameters the scores have zero mean, and their outer product is the Fisher information.
        """
        sky, fraction = self._density, self._fraction(signal_fraction)
        coefficients = self.scenario.checked(coefficients)
        table = sky.table(coefficients)
        total = sky.total(table).sum()
        ratio, slopes = self._fold(table) / total, []
        for what in (BY_ROTATION, BY_LOG_SCALE):
            slope = sky.table(coefficients, what)
            for term, change in zip(sky.harmonics, sky.harmonics @ sky.total(slope), strict=True):
                slopes.append(
                    (self._fold(slope * term.astype(np.float32)) - ratio * change) / total
                )
        columns = np.column_stack([fraction * np.transpose(slopes), ratio - 1])
        return columns / (1 - fraction + fraction * ratio + 1e-300)[:, None]

    def signal_probability(
        self, coefficients: Array = None, signal_fraction: Array = None
    ) -> xr.DataArray:
        """Return each particle's chance to be signal, the best classifier; NaN for padding.

        Without ``coefficients`` the signal's density is averaged over their prior. That is the
        limit for a classifier that sees one particle at a time and does not know the field.
        """
        fraction = self._fraction(signal_fraction)
        ratio = (
            self._fold(self.scenario.prior_table)
            if coefficients is None
            else self.ratios(coefficients)
        )
        probability = np.full(len(self.present), np.nan)
        probability[self.present] = fraction * ratio / (1 - fraction + fraction * ratio + 1e-300)
        return xr.DataArray(probability, dims="particle", name="signal_probability")


class _LogLikelihood(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, likelihood: SkyLikelihood, *parameters: torch.Tensor) -> torch.Tensor:
        ctx.likelihood = likelihood
        ctx.save_for_backward(*parameters)
        return torch.tensor(likelihood.value(*parameters), dtype=torch.float64)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> Any:
        coefficients, fraction = ctx.saved_tensors
        score = upstream * torch.from_numpy(
            ctx.likelihood.scores(coefficients, fraction).sum(axis=0)
        )
        return None, score[:-1].to(coefficients), score[-1].to(fraction)


def log_likelihoods(
    likelihoods: Sequence[SkyLikelihood], coefficients: Array, signal_fractions: Array
) -> np.ndarray:
    """Return ln L (sky, point) of several skies of one scenario, which share each point's table."""
    scenario, columns = likelihoods[0].scenario, []
    for row, fraction in zip(coefficients, signal_fractions, strict=True):
        table = likelihoods[0]._density.mean_table(scenario.checked(row).reshape(1, -1))
        columns.append(
            [
                np.log(1 - fraction + fraction * sky._fold(table) + 1e-300).sum()
                for sky in likelihoods
            ]
        )
    return np.transpose(columns)


def fisher_information(
    scenario: SkyScenario, coefficients: Array, n_skies: int = 20, seed: int = 0
) -> xr.DataArray:
    """Return the information of one sky on the coefficients, at a known signal fraction.

    It is the outer product of the particles' scores, averaged over ``n_skies`` simulated skies.
    """
    skies, products = scenario.sample(n_skies, seed, coefficients=coefficients), []
    for _, sky in skies.groupby("sky"):
        scores = SkyLikelihood(scenario, sky).scores(coefficients, sky["signal_fraction"][0])[
            :, :-1
        ]
        products.append(scores.T @ scores)
    names = scenario.coefficient_names
    coords = {"coefficient": names, "other_coefficient": names}
    return xr.DataArray(np.mean(products, axis=0), coords, list(coords), "fisher_information")
