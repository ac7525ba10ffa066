"""What arrives at the Galaxy: the spectrum, its composition, and the attenuation with distance.

The attenuation and the composition summarise a CRPropa 3 library (distributed with astrotools
1.5.0), weighted with the injection of Auger's 2017 combined fit. That injection's spectral index
and cutoff are unverified.
"""

from typing import NamedTuple

import numpy as np

from uhecr._arrays import Array, as_array, positive, require

CHARGES = (2, 7, 14)
"""Helium, nitrogen and silicon, which stand for groups of nuclei."""
MASSES = (4, 14, 28)

_REFERENCE = 26.0  # EeV
_STEEPEST = 3.0
# Distance, survival above 26 EeV, shares of He, N, Si, their mean E − 26, survival above 40 EeV.
_ARRIVAL = np.array(
    [
        (0, 1.000, 0.151, 0.651, 0.198, 7.4, 19.1, 38.3, 1.0),
        (2, 1.018, 0.151, 0.651, 0.198, 7.4, 19.1, 38.3, 0.6713),
        (4, 0.988, 0.158, 0.643, 0.198, 6.1, 17.3, 35.3, 0.4682),
        (10, 0.866, 0.123, 0.662, 0.215, 4.0, 14.6, 30.7, 0.2485),
        (20, 0.726, 0.069, 0.690, 0.241, 2.6, 12.1, 26.4, 0.1570),
        (50, 0.504, 0.014, 0.690, 0.296, 1.5, 9.3, 20.3, 0.0730),
        (80, 0.388, 0.002, 0.672, 0.326, 0.8, 7.9, 16.6, 0.0372),
        (130, 0.260, 0, 0.634, 0.365, 0.3, 6.6, 12.1, 0.0172),
        (200, 0.145, 0, 0.606, 0.393, 0.2, 5.4, 8.4, 0.0057),
        (250, 0.093, 0, 0.599, 0.401, 0.2, 4.7, 6.7, 0.0018),
    ]
)
# Typical energy of the bins 26–32, 32–40, 40–60 and above 60 EeV, and the shares in each.
_UNIFORM_ENERGIES = (28.7, 35.5, 47.0, 73.0)
_UNIFORM_SHARES = ((0.05, 0.02, 0.0, 0.0), (0.72, 0.69, 0.55, 0.30), (0.23, 0.29, 0.45, 0.70))


def auger_spectrum(energy: Array) -> np.ndarray:
    """Return Auger's 2020 fit (arXiv:2008.06486) in km⁻² sr⁻¹ yr⁻¹ eV⁻¹, at energies in EeV.

    Examples
    --------
    >>> f"{auger_spectrum(10):.3e}"
    '5.113e-20'
    """
    energy, indices, sharpness = positive("energy", energy), (3.29, 2.51, 3.05, 5.1), 0.05
    flux = 1.315e-18 * (energy / 10**0.5) ** -indices[0]
    for knee, change in zip((5, 13, 46), np.diff(indices), strict=True):
        flux = flux * (1 + (energy / knee) ** (1 / sharpness)) ** (-change * sharpness)
    return flux


def background_composition(energy: Array) -> np.ndarray:
    """Return the shares (..., 3) of :data:`CHARGES` from uniformly distributed sources."""
    log_energy, knots = np.log(positive("energy", energy)), np.log(_UNIFORM_ENERGIES)
    return np.stack([np.interp(log_energy, knots, shares) for shares in _UNIFORM_SHARES], axis=-1)


class Attenuation(NamedTuple):
    """What arrives from a source at some distance."""

    survival: np.ndarray
    """Particles above 26 EeV for each one injected above 26 EeV, fragments included."""
    shares: np.ndarray
    """Of each of :data:`CHARGES` among those, shape (..., 3)."""
    mean_excess: np.ndarray
    """Mean of E − 26 EeV for each, shape (..., 3)."""
    survival_40: np.ndarray
    """The weight that Auger's catalogue fits above 40 EeV use."""


def attenuation(distance: Array) -> Attenuation:
    """Interpolate the attenuation at distances up to 250 Mpc."""
    distance = as_array(distance)
    require("distance", distance, (distance >= 0) & (distance <= 250), "between 0 and 250 Mpc")

    def column(values: np.ndarray) -> np.ndarray:
        return np.interp(distance, _ARRIVAL[:, 0], values)

    shares = np.stack([column(_ARRIVAL[:, k]) for k in (2, 3, 4)], axis=-1)
    return Attenuation(
        np.exp(column(np.log(_ARRIVAL[:, 1]))),
        shares / shares.sum(axis=-1, keepdims=True),
        np.stack([column(_ARRIVAL[:, k]) for k in (5, 6, 7)], axis=-1),
        np.exp(column(np.log(_ARRIVAL[:, 8]))),
    )


def arrival_spectrum(energy: Array, distance: Array) -> np.ndarray:
    """Return arriving particles per EeV, shape (..., 3, energy), for each injected above 26 EeV.

    Above 26 EeV each nucleus falls exponentially. Below, which is our extrapolation, it continues
    as a power law of half the slope, and no steeper than E⁻³.
    """
    energy, arrival = np.atleast_1d(positive("energy", energy)), attenuation(distance)
    scale = arrival.mean_excess[..., None]
    above = np.exp(-np.maximum(energy - _REFERENCE, 0) / scale)
    below = np.minimum(energy / _REFERENCE, 1) ** -np.minimum(_REFERENCE / scale / 2, _STEEPEST)
    return (arrival.survival[..., None] * arrival.shares)[..., None] * above * below / scale
