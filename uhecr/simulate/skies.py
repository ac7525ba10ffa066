"""Simulated skies: particles from a catalogue, deflected by a modified Galactic field."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtri

from uhecr._arrays import Array, count, finite, positive
from uhecr._files import to_json
from uhecr._progress import track
from uhecr.data.schema import described
from uhecr.geometry.directions import galactic_matrix, to_angles, to_vectors
from uhecr.geometry.harmonics import real_harmonics
from uhecr.physics.backtracking import trace_rays
from uhecr.physics.spectra import CHARGES
from uhecr.physics.xmax import sample_gumbel
from uhecr.simulate import sky_kernels
from uhecr.simulate.sky_density import SkyDensity, base_deflections, turn
from uhecr.simulate.sky_settings import SkySettings

# Each variable's type, and its value for padding.
_PARTICLE_VARIABLES = {
    "l": (np.float32, np.nan),
    "b": (np.float32, np.nan),
    "energy": (np.float32, np.nan),
    "xmax": (np.float32, np.nan),
    "zenith": (np.float32, np.nan),
    "azimuth": (np.float32, np.nan),
    "charge": (np.int8, 0),
    "is_signal": (bool, False),
    "source": (np.int32, -1),
}
_PART_PARTICLES = 1_000_000


class SkyScenario(SkySettings):
    r"""A family of skies, by default that of arXiv:2505.21042, section 3.

    The base field's deflection of a particle that arrives from n is rotated about n by
    :math:`\psi(n) = \sum a_{\ell m} Y_{\ell m}(n)`, and stretched by :math:`\exp\sum b_{\ell m}
    Y_{\ell m}(n)`. Signal arrives in proportion to the exposure, and to each source's Fisher
    distribution of turbulent width at the direction so found. Background is isotropic. This
    parametrisation is ours, since the paper gives none.

    The keyword arguments are the fields of :class:`SkySettings`.

    Examples
    --------
    >>> skies = SkyScenario(n_particles=100).sample(3, seed=0)
    >>> dict(skies.sizes)
    {'sky': 3, 'particle': 100, 'coefficient': 8}
    """

    @cached_property
    def density(self) -> SkyDensity:
        """The tables behind sampler and likelihood, built on first use."""
        return SkyDensity(self)

    @cached_property
    def prior_table(self) -> np.ndarray:
        """The signal's normalised table, averaged over 1,000 draws from the prior."""
        normal = np.random.default_rng(0).standard_normal((500, self.n_parameters))
        return self.density.mean_table(self.from_standard(np.concatenate([normal, -normal]))[0])

    def sample(
        self, n: int, seed: int = 0, *, start: int = 0, coefficients: Array = None
    ) -> xr.Dataset:
        """Draw skies ``start`` to ``start + n`` of the endless sequence of this seed.

        Parameters
        ----------
        coefficients : array (coefficient,) or (sky, coefficient), optional
            To use in place of draws from the prior.

        Returns
        -------
        Dataset
            Along (sky, particle) the measured ``l``, ``b``, ``energy`` and ``xmax``, and the true
            ``charge``, ``is_signal`` and ``source`` (a row of the catalogue, or -1). For each sky
            its ``coefficients`` and ``signal_fraction``. Particles are in random order.
        """
        numbers = range(count("start", start, 0), start + count("n", n))
        shape, sizes = (n, int(np.max(self.n_particles))), np.ravel(self.n_particles)
        arrays = {
            name: np.full(shape, fill, kind) for name, (kind, fill) in _PARTICLE_VARIABLES.items()
        }
        if not self.with_xmax:
            del arrays["xmax"]
        if not self.with_local_angles:
            del arrays["zenith"], arrays["azimuth"]
        truth, fractions = np.empty((n, len(self.prior_width))), np.empty(n)
        given = (
            None
            if coefficients is None
            else np.broadcast_to(self.checked(coefficients), truth.shape)
        )
        for row, number in enumerate(track(numbers, "Simulating skies") if n > 99 else numbers):
            rng = np.random.default_rng([count("seed", seed, 0), number])
            truth[row], fractions[row] = self.from_standard(rng.standard_normal(self.n_parameters))
            if given is not None:
                truth[row] = given[row]
            is_signal = rng.random(rng.integers(sizes[0], sizes[-1] + 1)) < fractions[row]
            for name, values in self._draw(truth[row], is_signal, rng).items():
                arrays[name][row, : len(is_signal)] = values
        variables: dict[str, Any] = {
            name: (("sky", "particle"), values, described(name)) for name, values in arrays.items()
        }
        variables |= {
            "coefficients": (("sky", "coefficient"), truth),
            "signal_fraction": ("sky", fractions),
        }
        coords = {"sky": np.array(numbers), "coefficient": self.coefficient_names}
        attrs = {"kind": "skies", "seed": seed, "configuration": to_json(self.configuration())}
        return xr.Dataset(variables, coords, attrs)

    def parts(self, n: int, seed: int = 0) -> Iterator[xr.Dataset]:
        """Yield ``sample(n, seed)`` in parts, for :func:`uhecr.data.write` to stream to a store."""
        step = max(1, _PART_PARTICLES // int(np.max(self.n_particles)))
        for start in range(0, count("n", n), step):
            yield self.sample(min(step, n - start), seed, start=start)

    def checked(self, coefficients: Array) -> np.ndarray:
        """Return ``coefficients`` as an array, if they are as many as this scenario has."""
        values = finite("coefficients", coefficients)
        if values.shape[-1:] != self.prior_width.shape:
            raise ValueError(
                f"degree {self.degree} has {len(self.prior_width)} coefficients, got shape "
                f"{values.shape}"
            )
        return values

    @cached_property
    def _energy_quantiles(self) -> np.ndarray:
        """Cumulative chances of (nucleus, energy) for each group of particles.

        Group 3 k + z is signal of nucleus z on rung k, and the last group is background.
        """
        ladder = self.density.energies
        signal = np.einsum("kze,ze,zy->kzye", ladder.on_rung, ladder.signal, np.eye(len(CHARGES)))
        groups = np.concatenate([signal.reshape(-1, *ladder.signal.shape), ladder.background[None]])
        cumulative = (groups * ladder.passing).reshape(len(groups), -1).cumsum(axis=1)
        return cumulative / np.maximum(cumulative[:, -1:], 1e-300)

    def _draw(
        self, coefficients: np.ndarray, is_signal: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        sky, ladder, n = self.density, self.density.energies, len(is_signal)
        quantiles, signal = self._energy_quantiles, np.flatnonzero(is_signal)
        source, group = np.full(n, -1), np.full(n, len(quantiles) - 1)
        directions = sky_kernels.draw_isotropic(n, sky.acceptance, rng)
        if len(signal):
            turned = turn(coefficients, sky.harmonics)
            rung, pixel, nucleus, source[signal] = sky_kernels.draw_origins(
                len(signal),
                sky.cells,
                sky.pixels,
                turned,
                sky.sources,
                ladder.weights,
                sky.exposure,
                rng,
            )
            group[signal] = len(CHARGES) * rung + nucleus
            centres = sky.pixels[:, pixel].T @ galactic_matrix()
            directions[signal] = sky_kernels.draw_around(centres, sky.blur, sky.acceptance, rng)
        l, b = sky_kernels.angles(galactic_matrix() @ directions.T)

        drawn = sky_kernels.draw_rows(quantiles, group, rng)
        nucleus, step = np.divmod(drawn, len(ladder.passing))
        error = -ndtri((1 - rng.random(n)) * ladder.passing[step])  # keeps it above the threshold
        energy = np.exp(ladder.log_energy[step] + ladder.width * error)
        particles = {"l": l, "b": b, "energy": energy, "is_signal": is_signal, "source": source}
        if self.with_xmax:
            mu, sigma, shape = ladder.gumbel.take(drawn, axis=1)
            xmax = sample_gumbel(mu, sigma, shape, rng)
            particles["xmax"] = xmax + self.xmax_resolution * rng.standard_normal(n)
        if self.with_local_angles:
            dec = to_angles(directions)[1]
            particles["zenith"], particles["azimuth"] = self.observatory.draw_local_angles(dec, rng)
        return particles | {"charge": np.take(CHARGES, nucleus)}

    def backtrack(
        self, l: Array, b: Array, rigidity: Array, coefficients: Array
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the extragalactic directions of arrival directions in the modified field.

        The rays are traced directly, and not looked up. Coefficients of shape (..., coefficient)
        put their leading axes in front of the result's.
        """
        l, b, rigidity = np.broadcast_arrays(
            finite("l", l), finite("b", b), positive("rigidity", rigidity)
        )
        arrival, values = to_vectors(l, b).reshape(-1, 3), self.checked(coefficients)
        rays = None if self.field is None else trace_rays(self.field, l, b, rigidity)
        ends = (l, b) if rays is None else (rays.l, rays.b)
        cell = base_deflections(arrival, ends[0].ravel(), ends[1].ravel())
        harmonics, pixels = (
            real_harmonics(self.degree, l.ravel(), b.ravel()).T,
            arrival.T.astype(np.float32, "C"),
        )
        images = [
            sky_kernels.images(cell, pixels, turn(row, harmonics), sky_kernels.DENSITY).T
            for row in values.reshape(-1, values.shape[-1])
        ]
        return to_angles(np.reshape(images, (*values.shape[:-1], *l.shape, 3)))
