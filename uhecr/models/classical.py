"""The classical reconstruction, as the floor for the networks."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
import xarray as xr

from uhecr.data.packed import event_blocks
from uhecr.data.schema import TARGETS, Status, default_targets, described, require_variables
from uhecr.data.showers import sensor_positions
from uhecr.models.shower import LOGARITHMIC, gaussian_predictions
from uhecr.physics import reconstruction


def reconstruct(showers: xr.Dataset) -> xr.Dataset:
    """Fit each shower's direction, core, S1000, energy and rise time at 1000 m.

    See :func:`uhecr.physics.fit_shower`. What the sensors cannot fix is NaN.
    """
    cuts = event_blocks(showers.get("trace", showers["signal"]))
    blocks = [_reconstruct(showers.isel(event=block)) for block in cuts]
    units = {"rise_time": {"long_name": "Rise time at 1000 m", "units": "ns"}}
    variables = {
        name: ("event", np.concatenate([b[name] for b in blocks]), units.get(name, described(name)))
        for name in blocks[0]
    }
    return xr.Dataset(variables, showers["event"].coords)


def _reconstruct(showers: xr.Dataset) -> dict[str, np.ndarray]:
    position, saturated = sensor_positions(showers), showers["saturated"].values
    triggered = showers["status"].values == Status.TRIGGERED
    signal = np.where(triggered, showers["signal"].values, 0)
    fit = reconstruction.fit_shower(position, showers["time"], signal, saturated)
    axis = reconstruction.shower_axis(fit.zenith, fit.azimuth)
    distance = reconstruction.axis_coordinates(position - fit.core[:, None], axis)[1]
    rise = np.full(signal.shape, np.nan)
    if "trace" in showers:
        rise[triggered] = reconstruction.rise_time(showers["trace"].values[triggered])
    return {
        "zenith": fit.zenith,
        "azimuth": fit.azimuth,
        "core_x": fit.core[:, 0],
        "core_y": fit.core[:, 1],
        "s1000": fit.s1000,
        "energy": reconstruction.energy_from_s1000(fit.s1000, fit.zenith),
        "rise_time": reconstruction.rise_time_at_1000(rise, distance, signal, saturated),
    }


class ClassicalReconstruction:
    """Xmax, muon number and energy as cubic polynomials of sec θ, ln S1000 and ln rise time.

    Parameters
    ----------
    showers : Dataset
        Simulated showers on which the polynomials are calibrated by least squares. Their
        residuals give one uncertainty for each target. An event that cannot be fitted is given
        the mean and the spread of these showers.
    targets : sequence of str, optional
        Other per-event variables to predict.
    """

    def __init__(self, showers: xr.Dataset, targets: Sequence[str] | None = None) -> None:
        self.targets = list(targets or default_targets(showers))
        require_variables(showers, self.targets or TARGETS, "the calibration")
        columns = [np.log(showers[n]) if n in LOGARITHMIC else showers[n] for n in self.targets]
        truth, observables = np.stack(columns, axis=-1), self._observables(showers)
        fitted = np.isfinite(observables).all(axis=1) & np.isfinite(truth).all(axis=1)
        if fitted.sum() < 100:
            raise ValueError(f"the calibration needs 100 showers that fit, got {fitted.sum()}")
        self._limits = np.quantile(observables[fitted], [0.001, 0.999], axis=0)
        design = self._design(observables[fitted])
        self._coefficients = np.linalg.lstsq(design, truth[fitted])[0]
        self._residual = (design @ self._coefficients - truth[fitted]).std(axis=0)
        self._mean, self._spread = truth[fitted].mean(axis=0), truth[fitted].std(axis=0)

    @staticmethod
    def _observables(showers: xr.Dataset) -> np.ndarray:
        fit = reconstruct(showers)
        secant = 1 / np.cos(np.radians(fit["zenith"]))
        rise = np.log(fit["rise_time"] / 300) if "trace" in showers else 0 * secant
        return np.stack([secant, np.log(fit["s1000"] / 300), rise], axis=-1)

    def _design(self, observables: np.ndarray) -> np.ndarray:
        terms = np.column_stack([np.ones(len(observables)), observables.clip(*self._limits)])
        return terms[:, list(combinations_with_replacement(range(4), 3))].prod(axis=-1)

    def predict(self, showers: xr.Dataset) -> xr.Dataset:
        """Return each target and ``<target>_error``, like :func:`uhecr.training.predict`."""
        values = self._design(self._observables(showers)) @ self._coefficients
        errors = np.where(np.isnan(values), self._spread, self._residual)
        values = np.where(np.isnan(values), self._mean, values)
        variables = gaussian_predictions(self.targets, values, errors)
        return xr.Dataset(
            {name: ("event", v, attrs) for name, (_, v, attrs) in variables.items()},
            showers["event"].coords,
        )
