"""Depth of the shower maximum and muon number.

The generalised Gumbel form is that of De Domenico et al., JCAP 07 (2013) 050, with the
coefficients tabulated in astrotools (RWTH Aachen).
"""

import numpy as np
from scipy.special import digamma, gammaln, polygamma

from uhecr._arrays import Array, as_array, positive

# Rows: mu0, mu1, mu2, sigma0, sigma1, lambda0, lambda1. Columns: 1, ln A, ln² A.
_GUMBEL = {
    "EPOS-LHC": (
        (775.457, -10.399, -1.753),
        (58.531, -0.828, 0.231),
        (-1.408, 0.226, -0.100),
        (32.263, 3.943, -0.864),
        (1.276, -1.813, 0.232),
        (0.641, 0.220, 0.171),
        (0.073, 0.035, -0.013),
    ),
    "Sibyll2.3d": (
        (785.852, -15.599, -1.069),
        (60.593, -0.786, 0.201),
        (-0.689, -0.295, 0.040),
        (41.035, -2.173, -0.306),
        (-0.309, -1.165, 0.225),
        (0.799, 0.235, 0.009),
        (0.063, -0.001, 0.000),
    ),
    "QGSJetII-04": (
        (758.650, -12.357, -1.245),
        (56.594, -1.012, 0.229),
        (-0.535, -0.173, -0.019),
        (35.423, 6.759, -1.462),
        (-0.796, 0.202, -0.014),
        (0.672, 0.374, 0.075),
        (0.030, 0.047, -0.001),
    ),
}
HADRONIC_MODELS = tuple(_GUMBEL)


def gumbel_parameters(
    energy: Array, mass: Array, hadronic_model: str = "EPOS-LHC"
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return location μ and scale σ (g/cm²) and shape λ, for energy in EeV and mass number."""
    if hadronic_model not in _GUMBEL:
        raise ValueError(f"hadronic_model must be one of {HADRONIC_MODELS}, got {hadronic_model!r}")
    decades = np.log10(positive("energy", energy) / 10)
    log_mass = np.log(positive("mass", mass))
    mu0, mu1, mu2, sigma0, sigma1, shape0, shape1 = (
        a + b * log_mass + c * log_mass**2 for a, b, c in _GUMBEL[hadronic_model]
    )
    mu = mu0 + decades * (mu1 + decades * mu2)
    return mu, sigma0 + sigma1 * decades, shape0 + shape1 * decades


def xmax_density(
    xmax: Array,
    energy: Array,
    mass: Array,
    hadronic_model: str = "EPOS-LHC",
    resolution: float = 0.0,
) -> np.ndarray:
    r"""Return the density of Xmax per g/cm², as measured with a Gaussian ``resolution``.

    The true Xmax has the density

    .. math:: p(X) = \frac{\lambda^\lambda}{\sigma\,\Gamma(\lambda)}
        e^{-\lambda (v + e^{-v})}, \qquad v = (X - \mu)/\sigma
    """
    mu, sigma, shape = gumbel_parameters(energy, mass, hadronic_model)
    offset, peak = as_array(xmax) - mu, np.exp(shape * np.log(shape) - gammaln(shape)) / sigma

    def true_density(error: float) -> np.ndarray:
        v = np.maximum((offset - error) / sigma, -50)
        return peak * np.exp(-shape * (v + np.exp(-v)))

    if not resolution:
        return true_density(0)
    # The trapezoidal rule converges fast on smooth functions; steps stay below both widths.
    pulls = np.linspace(-6, 6, 2 * int(max(12, resolution * 0.75)) + 1)
    weights = np.exp(-(pulls**2) / 2) / np.exp(-(pulls**2) / 2).sum()
    terms = (w * true_density(resolution * pull) for w, pull in zip(weights, pulls, strict=True))
    return np.asarray(sum(terms))


def xmax_moments(
    energy: Array, mass: Array, hadronic_model: str = "EPOS-LHC"
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation of the true Xmax, in g/cm².

    Examples
    --------
    >>> np.round(xmax_moments(energy=10, mass=1), 1)
    array([806.3,  58.3])
    """
    mu, sigma, shape = gumbel_parameters(energy, mass, hadronic_model)
    return mu + sigma * (np.log(shape) - digamma(shape)), sigma * np.sqrt(polygamma(1, shape))


def sample_xmax(
    energy: Array, mass: Array, rng: np.random.Generator, hadronic_model: str = "EPOS-LHC"
) -> np.ndarray:
    """Draw one true Xmax, in g/cm², for each energy and mass."""
    return sample_gumbel(*gumbel_parameters(energy, mass, hadronic_model), rng)


def sample_gumbel(
    mu: np.ndarray, sigma: np.ndarray, shape: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw from the distribution with these :func:`gumbel_parameters`."""
    return mu - sigma * np.log(rng.standard_gamma(shape) / shape)


def sample_muon_number(energy: Array, mass: Array, rng: np.random.Generator) -> np.ndarray:
    r"""Draw muon numbers relative to a 10 EeV proton.

    They are log-normal around :math:`A^{0.07} (E/10)^{0.93}`, of width :math:`0.03 + 0.13/\sqrt A`.
    """
    energy, mass = np.broadcast_arrays(positive("energy", energy), positive("mass", mass))
    return mass**0.07 * (energy / 10) ** 0.93 * rng.lognormal(0, 0.03 + 0.13 / np.sqrt(mass))
