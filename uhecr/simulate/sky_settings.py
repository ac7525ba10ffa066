"""The settings of a simulated sky, and the prior of its parameters."""

from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from uhecr._arrays import count, positive
from uhecr.geometry.directions import galactic_to_equatorial
from uhecr.geometry.harmonics import harmonic_orders, real_harmonics
from uhecr.physics.catalogues import catalogue
from uhecr.physics.fields.base import GalacticField
from uhecr.physics.fields.named import galactic_field
from uhecr.physics.observatories import Observatory, observatory
from uhecr.physics.spectra import attenuation
from uhecr.physics.xmax import gumbel_parameters
from uhecr.simulate.sky_family import SkyFamily

_PIXEL_SIZE = np.degrees(np.sqrt(np.pi / 3))  # at nside 1


@dataclass(frozen=True, eq=False)
class SkySettings(SkyFamily):
    """What a :class:`SkyScenario` simulates; each field is one of its keyword arguments."""

    catalogue: Any = "agn"
    """``"agn"``, ``"starburst"``, or one's own, with distances up to 250 Mpc."""
    field: str | GalacticField | None = "JF12"
    """The base field. ``None`` leaves only the turbulent scattering."""
    site: Any = "auger"
    """See :func:`uhecr.physics.observatory`."""
    threshold: float = 26.0
    """On the measured energy, from 20 to 100 EeV."""
    n_particles: int | tuple[int, int] = 4000
    """A number, or the ends of a uniform range. Smaller skies are padded with NaN."""
    signal_fraction: float | tuple[float, float] = 0.1
    """Chance that a particle is signal, or the ends of a uniform prior on it."""
    with_xmax: bool = True
    with_local_angles: bool = False
    """Also draw each particle's zenith angle and azimuth, which add nothing about its origin."""
    degree: int = 1
    """Highest degree of the harmonic fields; there are 2 (degree + 1)² coefficients."""
    rotation_width: float = 0.3
    """Prior width in rad of each rotation term's largest value on the sky."""
    scale_width: float = 0.2
    """The same for the logarithm of the scale."""
    energy_resolution: float = 0.07
    """Width of ln(measured / true), from 0.02 to 0.3."""
    angular_resolution: float = 1.0
    """In degrees along each axis. It must be at least half a pixel, to hide the grid."""
    xmax_resolution: float = 25.0
    hadronic_model: str = "EPOS-LHC"
    nside: int = 32
    """Of the table of deflections."""

    def __post_init__(self) -> None:
        limits = {
            "threshold": (20, 100),
            "n_particles": (1, 10**7),
            "signal_fraction": (0, 1),
            "energy_resolution": (0.02, 0.3),
            "angular_resolution": (0, 5),
            "xmax_resolution": (0, 100),
            "nside": (4, 256),
        }
        for name, (lowest, highest) in limits.items():
            ends = np.ravel(value := getattr(self, name))
            ranged = name in ("n_particles", "signal_fraction") and len(ends) == 2
            if not ((len(ends) == 1 or ranged) and lowest <= ends[0] <= ends[-1] <= highest):
                raise ValueError(f"{name} must lie between {lowest} and {highest}, got {value}")
        for end in np.ravel(self.n_particles):
            count("n_particles", end)
        if self.angular_resolution < (finest := _PIXEL_SIZE / 2 / count("nside", self.nside)):
            raise ValueError(
                f"angular_resolution must be at least {finest:.2f}° at nside {self.nside}, or the "
                f"directions would show the pixels; got {self.angular_resolution}. Raise nside"
            )
        count("degree", self.degree, minimum=0)
        positive("rotation_width and scale_width", [self.rotation_width, self.scale_width])
        gumbel_parameters(10, 1, self.hadronic_model)
        attenuation(self.sources["distance"])
        observatory(self.site)
        if self.field is not None:
            galactic_field(self.field)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the tables, which are quicker to rebuild than to send to another process."""
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @cached_property
    def sources(self) -> xr.Dataset:
        """The catalogue, as a dataset."""
        return catalogue(self.catalogue)

    @property
    def observatory(self) -> Observatory:
        """The site, as an object."""
        return observatory(self.site)

    @cached_property
    def coefficient_names(self) -> list[str]:
        """``rotation_ℓ_m`` for all harmonics, then ``scale_ℓ_m``."""
        orders = harmonic_orders(self.degree)
        return [f"{kind}_{l}_{m}" for kind in ("rotation", "scale") for l, m in orders]

    @cached_property
    def prior_width(self) -> np.ndarray:
        """Standard deviation of each coefficient's Gaussian prior."""
        meridian = real_harmonics(self.degree, 0, np.linspace(-90, 90, 3601))
        peak = abs(meridian).max(axis=0)[
            [l * l + l + abs(m) for l, m in harmonic_orders(self.degree)]
        ]
        return np.concatenate([self.rotation_width / peak, self.scale_width / peak])

    def _unseen(self, l: np.ndarray, b: np.ndarray) -> int:
        site, dec = self.observatory, galactic_to_equatorial(l, b)[1]
        return int((abs(dec - site.latitude) > site.max_zenith + 1).sum())

    def configuration(self) -> dict[str, Any]:
        """Return the settings as plain values; a field of one's own appears by its name only."""
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        if not isinstance(self.catalogue, str):
            values["catalogue"] = {k: v.values.tolist() for k, v in self.sources.variables.items()}
        if isinstance(self.site, Observatory):
            values["site"] = asdict(self.site)
        if isinstance(self.field, GalacticField):
            values["field"] = self.field.name if self.field.built_in else f"user:{self.field.name}"
        return values
