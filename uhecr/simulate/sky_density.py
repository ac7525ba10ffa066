"""The probability density of a sky's particles, which the sampler and the likelihood share.

It is discrete in the true quantities, so that marginalising them is an exact sum: directions are
HEALPix centres, rigidities form a ladder of 20% steps, and energies one of half the resolution.
The measurement errors make the measured quantities continuous.
"""

import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from uhecr.geometry.directions import galactic_matrix, to_vectors
from uhecr.geometry.harmonics import real_harmonics
from uhecr.geometry.healpix import pixel_centres, pixel_of
from uhecr.physics import spectra
from uhecr.physics.backtracking import turbulent_width
from uhecr.physics.deflections import deflection_table
from uhecr.physics.xmax import gumbel_parameters, xmax_density
from uhecr.simulate import sky_draws, sky_kernels
from uhecr.simulate.sky_settings import SkySettings

HIGHEST_ENERGY = 600.0  # EeV
DEPTHS = np.arange(400.0, 1400.0, 2.0)  # g/cm², where the density of Xmax is tabulated
_RUNG = np.log(1.2)
# In EV for each EeV of the threshold. The 0.2% of signal beyond either end share the last rung.
_RIGIDITY_RANGE = np.array([0.065, 0.8])
_ACCEPTANCE_BINS = 2**15


def base_deflections(arrival: np.ndarray, l_out: np.ndarray, b_out: np.ndarray) -> np.ndarray:
    """Return the direction (3) and the angle of deflections, (..., 4, ray); NaN if trapped."""
    source = to_vectors(np.nan_to_num(l_out), np.nan_to_num(b_out))
    cos = (source * arrival).sum(axis=-1, keepdims=True)
    tangent = source - cos * arrival
    sin = np.linalg.norm(tangent, axis=-1, keepdims=True)
    angle = np.where(np.isnan(l_out)[..., None], np.nan, np.arctan2(sin, cos))
    rows = np.concatenate([tangent / np.maximum(sin, 1e-30), angle], axis=-1)
    return rows.swapaxes(-1, -2).astype(np.float32, "C")


def _fisher(kappa: np.ndarray) -> np.ndarray:
    """Return concentration and height of Fisher distributions, stacked along axis 1."""
    return np.stack([kappa, kappa / (-2 * np.pi * np.expm1(-2 * kappa))], axis=1)


def turn(coefficients: np.ndarray, harmonics: np.ndarray) -> np.ndarray:
    """Return cos ψ, sin ψ and the stretch, shape (3, ray), from harmonics (term, ray)."""
    rotation, log_scale = (coefficients.reshape(2, -1) @ harmonics).astype(np.float32)
    return np.stack([np.cos(rotation), np.sin(rotation), np.exp(log_scale)])


class EnergyLadder:
    """True energies, their rigidities' rungs, and how signal and background populate them.

    Attributes
    ----------
    rung : ndarray (nucleus, energy)
    weights : ndarray (rigidity, nucleus, source)
        Flux that is measured above the threshold.
    signal : ndarray (nucleus, energy)
        Spectrum within each rung, which is that of all sources together.
    background : ndarray (nucleus, energy)
    passing : ndarray (energy,)
        Chance to be measured above the threshold. Times it, ``signal`` sums to one over each rung
        and ``background`` over everything.
    """

    def __init__(self, settings: SkySettings) -> None:
        self.settings = settings
        self.width, self.lowest = settings.energy_resolution, np.log(settings.threshold)
        self.log_energy = np.arange(
            self.lowest - 4 * self.width, np.log(HIGHEST_ENERGY), self.width / 2
        )
        self.passing = ndtr((self.log_energy - self.lowest) / self.width)
        energy = np.exp(self.log_energy)
        rigidity = np.clip(
            energy / np.c_[list(spectra.CHARGES)], *_RIGIDITY_RANGE * settings.threshold
        )
        rung = np.rint(np.log(rigidity / 10) / _RUNG).astype(int)
        self.rigidity = 10 * np.exp(_RUNG * np.arange(rung.min(), rung.max() + 1))
        self.rung = rung - rung.min()
        self.on_rung = self.rung == np.arange(len(self.rigidity))[:, None, None]

        sources = settings.sources
        flux = spectra.arrival_spectrum(energy, sources["distance"]) * energy
        flux *= sources["flux"].values[:, None, None]
        weights = np.einsum("kze,sze,e->kzs", self.on_rung, flux, self.passing)
        per_rung = np.take_along_axis(weights.sum(axis=-1).T, self.rung, axis=1)
        self.signal = flux.sum(axis=0) / np.maximum(per_rung, 1e-300)
        weights /= weights.sum()
        self.weights = np.ascontiguousarray(np.where(weights > 1e-12, weights, 0), np.float32)
        background = (
            spectra.background_composition(energy).T * spectra.auger_spectrum(energy) * energy
        )
        self.background = background / (background @ self.passing).sum()
        gumbel = gumbel_parameters(energy, np.c_[list(spectra.MASSES)], settings.hadronic_model)
        self.gumbel = np.reshape(gumbel, (3, -1))

    @cached_property
    def xmax_table(self) -> np.ndarray:
        """Density of the measured Xmax, shape (depth, nucleus, energy)."""
        model, resolution = self.settings.hadronic_model, self.settings.xmax_resolution
        masses = np.c_[list(spectra.MASSES)]
        return xmax_density(
            DEPTHS[:, None, None], np.exp(self.log_energy), masses, model, resolution
        )


class Proposals(NamedTuple):
    """The density as alias tables for the sampler; none depends on the coefficients."""

    cells: np.ndarray
    """Shape (rigidity × pixel, 5), so that one cell's numbers lie together."""
    by_cell: np.ndarray
    by_origin: np.ndarray
    """Nucleus × source, for each rigidity."""
    by_energy: np.ndarray
    """Nucleus × energy. Row 3 k + z is signal of nucleus z on rung k, and the last background."""
    by_height: np.ndarray


class SkyDensity:
    """The tables from which the signal's density follows for any coefficients.

    Attributes
    ----------
    blur : float
        Width in rad, along each axis, of a measured direction around its pixel's centre.
    exposure : ndarray (pixel,)
        Mean exposure over that blur. Only pixels that have some are kept.
    """

    def __init__(self, settings: SkySettings) -> None:
        self.energies = EnergyLadder(settings)
        site, nside = settings.observatory, settings.nside
        # The pixel's own extent adds to the measurement error.
        self.blur = np.sqrt(np.radians(settings.angular_resolution) ** 2 + np.pi / 36 / nside**2)
        heights = (np.arange(_ACCEPTANCE_BINS) + 0.5) / _ACCEPTANCE_BINS * 2 - 1
        acceptance = site.exposure(np.degrees(np.arcsin(heights)))
        self.acceptance = acceptance / acceptance.max()

        l, b = pixel_centres(nside)
        vectors = to_vectors(l, b)
        pulls = np.linspace(-4, 4, 81)
        dec = np.arcsin(vectors @ galactic_matrix()[:, 2])[:, None] + self.blur * pulls
        profile = np.exp(-(pulls**2) / 2)
        exposure = site.exposure(np.degrees(np.arcsin(np.sin(dec)))) @ profile / profile.sum()
        in_patches = np.argsort(pixel_of(256, l, b, "NESTED"))
        self.seen = in_patches[exposure[in_patches] > 1e-4 * exposure.max()]
        self.exposure, self.l, self.b = exposure[self.seen], l[self.seen], b[self.seen]
        self.pixels = np.ascontiguousarray(vectors[self.seen].T, np.float32)
        self.harmonics = real_harmonics(settings.degree, self.l, self.b).T.copy()
        self.sources = to_vectors(settings.sources["l"], settings.sources["b"]).astype(np.float32)
        self.cells = self._cells(settings)

    def _cells(self, settings: SkySettings) -> np.ndarray:
        rigidity = self.energies.rigidity
        ends = np.tile([[self.l], [self.b]], (len(rigidity), 1))
        if settings.field is not None:
            table = deflection_table(settings.field, rigidity, settings.nside).isel(pixel=self.seen)
            ends = np.stack([table["l_out"], table["b_out"]])
        kappa = 2 / np.radians(turbulent_width(self.b, rigidity[:, None])) ** 2
        kappa[np.isnan(ends[0])] = 1e-6  # a trapped ray could come from anywhere
        fisher = _fisher(kappa)
        deflections = np.nan_to_num(base_deflections(to_vectors(self.l, self.b), *ends))
        return np.ascontiguousarray(np.concatenate([deflections, fisher], axis=1), np.float32)

    @cached_property
    def proposals(self) -> Proposals:
        """The sampler's tables, built on first use."""
        ladder = self.energies
        origins = ladder.weights.reshape(len(self.cells), -1)
        peaks = origins.sum(axis=1, keepdims=True) * self.cells[:, 5] * self.exposure
        nuclei = np.eye(len(spectra.CHARGES))
        signal = np.einsum("kze,ze,zy->kzye", ladder.on_rung, ladder.signal, nuclei)
        groups = np.concatenate([signal.reshape(-1, *ladder.signal.shape), ladder.background[None]])
        energies = (groups * ladder.passing).reshape(len(groups), -1)
        tables = peaks.reshape(1, -1), origins, energies, self.acceptance[None]
        return Proposals(
            self.cells[:, :5].transpose(0, 2, 1).reshape(-1, 5).copy(),
            *(sky_draws.alias_tables(np.ascontiguousarray(table, float)) for table in tables),
        )

    def widened(self, factor: float) -> "SkyDensity":
        """Return a copy whose turbulent widths are ``factor`` times as large."""
        wide = copy.copy(self)
        wide.cells = self.cells.copy()
        wide.cells[:, 4:] = _fisher(self.cells[:, 4] / factor**2)
        return wide

    def table(self, coefficients: np.ndarray, what: int = sky_kernels.DENSITY) -> np.ndarray:
        """Return the signal flux (rigidity, nucleus, pixel) before exposure, or its derivative."""
        turned, weights = turn(coefficients, self.harmonics), self.energies.weights
        return sky_kernels.tabulate(self.cells, self.pixels, turned, self.sources, weights, what)

    def total(self, table: np.ndarray) -> np.ndarray:
        """Return each pixel's part of the observed flux."""
        return table.sum(axis=(0, 1)) * self.exposure

    def mean_table(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the table over its observed total, averaged over the rows of ``coefficients``."""
        tables = map(self.table, coefficients)
        return np.asarray(sum(t / float(len(coefficients) * self.total(t).sum()) for t in tables))
