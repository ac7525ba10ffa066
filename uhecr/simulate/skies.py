"""Simulated skies: particles from a catalogue, deflected by a modified Galactic field."""

import json
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtri

from uhecr._arrays import Array, count, finite, positive
from uhecr._files import to_json
from uhecr._progress import track
from uhecr.data.schema import described
from uhecr.geometry.directions import galactic_matrix, galactic_to_equatorial, to_angles, to_vectors
from uhecr.geometry.harmonics import real_harmonics
from uhecr.physics.backtracking import trace_rays
from uhecr.physics.spectra import CHARGES
from uhecr.physics.xmax import sample_gumbel
from uhecr.simulate import sky_draws, sky_kernels
from uhecr.simulate.sky_density import SkyDensity, base_deflections, turn
from uhecr.simulate.sky_family import ImportedSkies
from uhecr.simulate.sky_settings import SkySettings
from uhecr.simulate.sky_tensors import TensorSampler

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
        self,
        n: int,
        seed: int = 0,
        *,
        start: int = 0,
        coefficients: Array = None,
        device: Any = None,
    ) -> xr.Dataset:
        """Draw skies ``start`` to ``start + n`` of the endless sequence of this seed.

        Parameters
        ----------
        coefficients : array (coefficient,) or (sky, coefficient), optional
            To use in place of draws from the prior.
        device : torch.device, optional
            Draw the particles there, all skies at once, as training on a GPU does. They follow the
            same distribution, but depend on the device and on how the sequence is cut.

        Returns
        -------
        Dataset
            Along (sky, particle) the measured ``l``, ``b``, ``energy`` and ``xmax``, and the true
            ``charge``, ``is_signal`` and ``source`` (a row of the catalogue, or -1). For each sky
            its ``coefficients`` and ``signal_fraction``. Particles are in random order.
        """
        numbers = range(count("start", start, 0), start + count("n", n))
        sizes, seed = np.ravel(self.n_particles), count("seed", seed, 0)
        streams = [np.random.default_rng([seed, number]) for number in numbers]
        normal = [rng.standard_normal(self.n_parameters) for rng in streams]
        truth, fractions = self.from_standard(normal)
        if coefficients is not None:
            truth[:] = self.checked(coefficients)
        left_out = ["xmax"] * (not self.with_xmax) + ["zenith", "azimuth"] * (
            not self.with_local_angles
        )
        arrays = {
            name: np.full((n, sizes[-1]), fill, kind)
            for name, (kind, fill) in _PARTICLE_VARIABLES.items()
            if name not in left_out
        }
        lengths = [rng.integers(sizes[0], sizes[-1] + 1) for rng in streams]
        for row, rng, length, fraction in zip(
            arrays["is_signal"], streams, lengths, fractions, strict=True
        ):
            row[:length] = rng.random(length) < fraction
        if device is not None:
            drawn = self._sampler(device).draw(
                truth, arrays["is_signal"], streams[0].integers(2**62).item()
            )
        for k in track(range(n), "Simulating skies") if n > 499 else range(n):
            if device is None:
                particles = self._draw(truth[k], arrays["is_signal"][k, : lengths[k]], streams[k])
            else:
                particles = {name: values[k, : lengths[k]] for name, values in drawn.items()}
            if self.with_local_angles:
                dec = galactic_to_equatorial(particles["l"], particles["b"])[1]
                local = self.observatory.draw_local_angles(dec, streams[k])
                particles["zenith"], particles["azimuth"] = local
            for name in particles.keys() & arrays.keys():
                arrays[name][k, : lengths[k]] = particles[name]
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

    @cached_property
    def _samplers(self) -> dict[Any, TensorSampler]:
        return {}

    def _sampler(self, device: Any) -> TensorSampler:
        if device not in self._samplers:
            self._samplers[device] = TensorSampler(self.density, device)
        return self._samplers[device]

    def _draw(
        self, coefficients: np.ndarray, is_signal: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        sky, ladder, n = self.density, self.density.energies, len(is_signal)
        tables, signal = sky.proposals, np.flatnonzero(is_signal)
        source, group = np.full(n, -1), np.full(n, len(tables.by_energy) - 1)
        directions = sky_draws.draw_isotropic(n, tables.by_height, rng)
        if len(signal):
            turned = turn(coefficients, sky.harmonics)
            choices = sky.sources, tables.by_cell, tables.by_origin
            origins = sky_draws.draw_origins(
                len(signal), tables.cells, sky.pixels, turned, *choices, rng
            )
            if origins.shape[1] < len(signal):
                raise ValueError(sky_draws.UNSEEN_SOURCES)
            rung, pixel, nucleus, source[signal] = origins
            group[signal] = len(CHARGES) * rung + nucleus
            centres = sky.pixels[:, pixel].T @ galactic_matrix()
            directions[:, signal] = sky_draws.draw_around(centres, sky.blur, sky.acceptance, rng).T
        l, b = sky_draws.angles(galactic_matrix() @ directions)
        drawn = sky_draws.draw_columns(tables.by_energy, group, rng)
        nucleus, step = np.divmod(drawn, len(ladder.passing))
        # An error that leaves a particle below the threshold is drawn again, from the tail above.
        error = rng.standard_normal(n)
        lost = np.flatnonzero(ladder.log_energy[step] + ladder.width * error < ladder.lowest)
        error[lost] = -ndtri((1 - rng.random(len(lost))) * ladder.passing[step[lost]])
        energy = np.exp(ladder.log_energy[step] + ladder.width * error)
        particles = {"l": l, "b": b, "energy": energy, "source": source}
        if self.with_xmax:
            mu, sigma, shape = ladder.gumbel.take(drawn, axis=1)
            xmax = sample_gumbel(mu, sigma, shape, rng)
            particles["xmax"] = xmax + self.xmax_resolution * rng.standard_normal(n)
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


def family_of(skies: Any) -> Any:
    """Return the :class:`SkyScenario` that drew some skies, or else their :class:`ImportedSkies`.

    ``skies`` may also be either of the two, or its ``configuration()``.
    """
    if isinstance(skies, xr.Dataset):
        settings = json.loads(skies.attrs.get("configuration", "{}"))
        ours = "rotation_width" in settings and not str(settings["field"]).startswith("user:")
        unmixed = all("configuration" not in part for part in skies.attrs.get("appended", ()))
        if not (ours and unmixed and "coefficients" in skies):
            return ImportedSkies.of(skies)
        skies = settings | {"with_xmax": "xmax" in skies}
    if isinstance(skies, dict):
        return (ImportedSkies if "prior_mean" in skies else SkyScenario)(**skies)
    return skies
