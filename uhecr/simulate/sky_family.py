"""What a network must know of the skies that it learns from, whoever simulated them."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from uhecr._arrays import Array, as_array, finite
from uhecr.data.schema import require_variables
from uhecr.data.skies import as_skies


class SkyFamily:
    """Base of :class:`SkyScenario` and :class:`ImportedSkies`: the prior, and what a sky holds."""

    coefficient_names: Any
    prior_mean: Any = 0.0
    prior_width: Any
    signal_fraction: Any = 0.0
    n_particles: Any
    threshold: Any
    with_xmax: Any

    @property
    def draws_fraction(self) -> bool:
        """Whether the signal fraction varies between skies, and so is a parameter."""
        return bool(np.ptp(self.signal_fraction) > 0)

    @property
    def n_parameters(self) -> int:
        """The number of coefficients, and one more if the signal fraction is drawn."""
        return len(self.coefficient_names) + self.draws_fraction

    @property
    def parameter_widths(self) -> np.ndarray:
        """The standard deviation of each parameter's prior."""
        fraction = [np.ptp(self.signal_fraction) / 12**0.5] * self.draws_fraction
        return np.append(self.prior_width, fraction)

    def checked(self, coefficients: Array) -> np.ndarray:
        """Return ``coefficients`` as an array, if they are as many as these skies have."""
        values = finite("coefficients", coefficients)
        if values.shape[-1:] != (size := len(self.prior_width),):
            raise ValueError(f"these skies have {size} coefficients, got shape {values.shape}")
        return values

    def from_standard(self, normal: Array) -> tuple[np.ndarray, np.ndarray]:
        """Map unit Gaussians (..., parameter) to the prior's coefficients and fraction."""
        normal, ends = as_array(normal), np.ravel(self.signal_fraction)
        fraction = ends[0] + (ends[-1] - ends[0]) * ndtr(normal[..., -1])
        return normal[..., : len(self.prior_width)] * self.prior_width + self.prior_mean, fraction

    def to_standard(self, coefficients: Array, signal_fraction: Array = None) -> np.ndarray:
        """Undo :meth:`from_standard`."""
        normal = (as_array(coefficients) - self.prior_mean) / self.prior_width
        if not self.draws_fraction:
            return normal
        low, high = np.ravel(self.signal_fraction)
        last = ndtri(np.clip((as_array(signal_fraction) - low) / (high - low), 1e-9, 1 - 1e-9))
        return np.concatenate([normal, last[..., None]], axis=-1)

    def _unseen(self, l: np.ndarray, b: np.ndarray) -> int:
        """Count the directions from which no particle can be recorded."""
        return 0

    def mismatches(self, skies: xr.Dataset) -> list[list[str]]:
        """Return, for each sky, in words, how it differs from the skies of this family."""
        sizes, found, skies = np.ravel(self.n_particles), [], as_skies(skies)
        for block in _blocks(skies[["l", "b", "energy"]]):
            for l, b, energy in zip(*(block[name].values for name in block), strict=True):
                real, causes = ~np.isnan(energy), []
                if not 0.9 * sizes[0] <= (n := int(real.sum())) <= 1.1 * sizes[-1]:
                    causes.append(f"it has {n} particles, and the scenario {self.n_particles}")
                # Of n particles on a steep spectrum, the lowest lies within about 1/(3n) of the
                # threshold.
                lowest = energy[real].min(initial=np.inf)
                if n and not self._starts_alike(lowest / self.threshold, n):
                    causes.append(
                        f"its energies start at {lowest:.1f} EeV, and the scenario's at "
                        f"{self.threshold:g}"
                    )
                if unseen := self._unseen(l[real], b[real]):
                    causes.append(f"{unseen} of its particles lie outside the site's field of view")
                found.append(causes)
        return found

    def _starts_alike(self, ratio: float, particles: int) -> bool:
        return 0.9999 < ratio < 1.01 + 10 / particles

    def require_match(self, skies: xr.Dataset) -> None:
        """Refuse an observed list that differs from this family, and name the differences.

        Simulated skies, which carry their ``coefficients``, may differ on purpose.
        """
        causes = []
        if self.with_xmax and "xmax" not in skies:
            causes.append("it has no Xmax, which the scenario has")
        if "coefficients" not in skies:
            causes += next(filter(None, self.mismatches(skies)), [])
        if causes:
            raise ValueError(f"the list does not match the scenario: {'; '.join(causes)}")


def _blocks(skies: xr.Dataset) -> Any:
    step = max(1, 2**20 // skies.sizes["particle"])
    for start in range(0, skies.sizes["sky"], step):
        yield skies.isel(sky=slice(start, start + step)).transpose("sky", "particle", ...)


@dataclass(frozen=True)
class ImportedSkies(SkyFamily):
    """Skies from another simulator, known only by their ranges. They have no exact likelihood."""

    coefficient_names: list[str]
    prior_mean: list[float] = ()  # type: ignore[assignment]
    prior_width: list[float] = ()  # type: ignore[assignment]
    n_particles: tuple[int, int] = (1, 1)
    lowest_energies: tuple[float, float] = (1.0, 1.0)
    """The range of the skies' lowest energies."""
    with_xmax: bool = False
    with_local_angles: bool = False

    @classmethod
    def of(cls, skies: xr.Dataset) -> "ImportedSkies":
        """Describe skies that carry their true ``coefficients``."""
        require_variables(skies := as_skies(skies), ["coefficients", "energy"], "a sky network")
        truth = skies["coefficients"].transpose("sky", ...).values
        if fixed := skies["coefficient"].values[np.ptp(truth, axis=0) == 0].tolist():
            raise ValueError(f"the coefficients {fixed} do not vary, so nothing can be learned")
        energies = (block["energy"] for block in _blocks(skies[["energy"]]))
        sizes, lowest = np.hstack([[e.count("particle"), e.min("particle")] for e in energies])
        return cls(
            [str(name) for name in skies["coefficient"].values],
            truth.mean(axis=0).tolist(),
            truth.std(axis=0).tolist(),
            (int(sizes.min()), int(sizes.max())),
            (float(np.nanmin(lowest)), float(np.nanmax(lowest))),
            "xmax" in skies,
            "zenith" in skies and "azimuth" in skies,
        )

    @property
    def threshold(self) -> float:
        """The lowest energy, in EeV."""
        return self.lowest_energies[0]

    def _starts_alike(self, ratio: float, particles: int) -> bool:
        return 0.99 < ratio < 1.01 * self.lowest_energies[1] / self.threshold

    def configuration(self) -> dict[str, Any]:
        """Return the fields as plain values."""
        return asdict(self)
