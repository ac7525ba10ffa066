"""Many skies at once in torch, for a GPU, from the tables that ``sky_draws`` uses on a CPU."""

import numpy as np
import torch
from torch import Tensor

from uhecr.geometry.directions import galactic_matrix
from uhecr.physics.spectra import CHARGES
from uhecr.simulate.sky_density import SkyDensity
from uhecr.simulate.sky_draws import MOST_TRIALS, UNSEEN_SOURCES

_TRIALS = 2**21  # proposals that are judged together, over all skies


class TensorSampler:
    """Holds a density's tables on a device."""

    def __init__(self, density: SkyDensity, device: torch.device) -> None:
        ladder, self.device, self.blur = density.energies, device, float(density.blur)
        arrays = density.proposals._asdict() | {
            "pixels": density.pixels.T,
            "sources": density.sources,
            "harmonics": density.harmonics,
            "acceptance": density.acceptance,
            "to_galactic": galactic_matrix().T,
            "log_energy": ladder.log_energy,
            "passing": ladder.passing,
            "gumbel": ladder.gumbel.T,
        }
        self.table = {name: torch.tensor(values, device=device) for name, values in arrays.items()}
        self.width, self.xmax_resolution = ladder.width, ladder.settings.xmax_resolution

    def draw(
        self, coefficients: np.ndarray, is_signal: np.ndarray, seed: int
    ) -> dict[str, np.ndarray]:
        """Return the particles (sky, particle) of skies with these coefficients and labels."""
        rng, table = _Random(self.device, seed), self.table
        signal = torch.tensor(is_signal, device=self.device)
        rung, pixel, origin = self._origins(
            torch.tensor(coefficients, device=self.device), signal, rng
        )

        bins = rng.column(table["by_height"], torch.zeros_like(signal, dtype=torch.long))
        height = 2 * (bins + rng.uniform(bins)) / table["by_height"].shape[1] - 1
        ring = torch.polar((1 - height**2).sqrt(), 2 * torch.pi * rng.uniform(bins))
        direction = torch.stack([ring.real, ring.imag, height], dim=-1)
        direction[signal] = self._around(
            table["pixels"][pixel].double() @ table["to_galactic"].T, rng
        )
        x, y, z = (direction @ table["to_galactic"]).unbind(dim=-1)

        source, group = (
            torch.full_like(bins, -1),
            torch.full_like(bins, len(table["by_energy"]) - 1),
        )
        source[signal] = origin % len(table["sources"])
        group[signal] = len(CHARGES) * rung + origin // len(table["sources"])
        drawn = rng.column(table["by_energy"], group)
        step = drawn % len(table["passing"])
        error = -torch.special.ndtri((1 - rng.uniform(step)) * table["passing"][step])
        mu, sigma, shape = table["gumbel"][drawn].unbind(dim=-1)
        gamma = torch._standard_gamma(shape.contiguous(), rng.generator)
        particles = {
            "l": 180 + torch.atan2(-y, -x).rad2deg(),
            "b": z.clamp(-1, 1).asin().rad2deg(),
            "energy": (table["log_energy"][step] + self.width * error).exp(),
            "xmax": mu - sigma * (gamma / shape).log() + self.xmax_resolution * rng.normal(mu),
            "charge": drawn.new_tensor(CHARGES)[drawn // len(table["passing"])],
            "source": source,
        }
        return {name: values.cpu().numpy() for name, values in particles.items()}

    def _origins(self, coefficients: Tensor, signal: Tensor, rng: "_Random") -> Tensor:
        """Return rigidity, pixel and nucleus × source of all signal particles, sky after sky."""
        table, wanted = self.table, signal.sum(dim=1, keepdim=True)
        fields = (coefficients.unflatten(1, (2, -1)) @ table["harmonics"]).float()
        most, found = int(wanted.max()), torch.zeros_like(wanted)
        origins = wanted.new_zeros(3, len(wanted), most + 1)  # the last column takes the surplus
        rows = wanted.new_zeros(len(wanted), max(1, min(_TRIALS // len(wanted), 32 * most)))
        for trials in range(0, MOST_TRIALS * (most + 10), rows.shape[1]):
            if not (short := found < wanted).any() or trials > MOST_TRIALS * (
                found[short].min() + 10
            ):
                break
            cell = rng.column(table["by_cell"], rows)
            rung, pixel = cell // len(table["pixels"]), cell % len(table["pixels"])
            tangent, angle, kappa = table["cells"][cell].split([3, 1, 1], dim=-1)
            rotation, log_scale = (field.gather(1, pixel)[..., None] for field in fields.unbind(1))
            arrival, angle = table["pixels"][pixel], angle * log_scale.exp()
            turned = rotation.cos() * tangent + rotation.sin() * arrival.cross(tangent, dim=-1)
            origin = rng.column(table["by_origin"], rung)
            source = table["sources"][origin % len(table["sources"])]
            chord = angle.cos() * arrival + angle.sin() * turned - source
            kept = rng.uniform(cell) < (-0.5 * kappa * chord**2).sum(dim=-1).exp()
            place = torch.where(kept, found + kept.cumsum(dim=1) - 1, most).clamp(max=most)
            origins.scatter_(2, place.expand(3, -1, -1), torch.stack([rung, pixel, origin]))
            found += kept.sum(dim=1, keepdim=True)
        if (found < wanted).any():
            raise ValueError(UNSEEN_SOURCES)
        return origins[:, torch.arange(most + 1, device=self.device) < wanted]

    def _around(self, centres: Tensor, rng: "_Random") -> Tensor:
        """Blur equatorial unit vectors, and draw again those that the exposure drops."""
        result, acceptance = centres.clone(), self.table["acceptance"]
        left = torch.arange(len(centres), device=self.device)
        while len(left):
            moved = centres[left] + self.blur * rng.normal(centres[left])
            result[left] = moved = moved / moved.norm(dim=-1, keepdim=True)
            bins = ((moved[:, 2] + 1) / 2.000001 * len(acceptance)).long()
            left = left[rng.uniform(bins) >= acceptance[bins]]
        return result


class _Random:
    def __init__(self, device: torch.device, seed: int) -> None:
        self.generator = torch.Generator(device).manual_seed(seed)

    def uniform(self, like: Tensor) -> Tensor:
        return torch.empty_like(like, dtype=torch.float64).uniform_(generator=self.generator)

    def normal(self, like: Tensor) -> Tensor:
        return torch.empty_like(like, dtype=torch.float64).normal_(generator=self.generator)

    def column(self, tables: Tensor, rows: Tensor) -> Tensor:
        """Draw a column from each of the named rows of alias tables."""
        position = self.uniform(rows) * tables.shape[1]
        entry = tables[rows, position.long()]
        return torch.where(position.frac() < entry.frac(), position, entry).long()
