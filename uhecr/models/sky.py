"""The network of arXiv:2505.21042, section 3: a Nyströmformer that conditions a flow."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import xarray as xr
from scipy.stats import norm
from torch import Tensor, nn

from uhecr._arrays import Array, as_array, count
from uhecr.data.feeding import accelerated, batches, evaluating, to_model
from uhecr.data.particles import ParticleSets
from uhecr.data.skies import as_skies, posterior_dataset
from uhecr.nn.flows import PosteriorFlow
from uhecr.nn.steering import SteeredSummary
from uhecr.nn.summaries import (
    CONTEXT,
    AttentionSummary,
    BinnedSummary,
    MeanSummary,
    running_scale,
    to_context,
)
from uhecr.nn.waves import ParticleEmbedding
from uhecr.simulate.skies import family_of

Batch = dict[str, Tensor]
_DIRECTIONS = {
    "sky": ["direction"],
    "local": ["local_direction"],
    "both": ["direction", "local_direction"],
}
_DRAWS = 512
_REFERENCE_SKY = 2**41  # its place in the sequence, beyond test and training skies
_REFERENCE_SKIES, _REFERENCE_PARTICLES = 64, 2**18  # at most
_MEAN_WIDTH = 3  # times the tokens' width, which gives that baseline the attention's cost


def _generators(skies: xr.Dataset, seed: int) -> Iterator[np.random.Generator]:
    """Yield for each sky a generator that its particles fix, in any order and with any padding."""
    # Tests of calibration take shared or quasi-random numbers for faults of the posterior.
    energy, b = (skies[name].transpose("sky", ...).values.astype("f4") for name in ("energy", "b"))
    keys = np.sum([energy.view("u4"), b.view("u4")], axis=2, dtype="u8", where=~np.isnan(energy))
    for key in keys.T.tolist():
        yield np.random.default_rng([seed, *key])


class SkyNetwork(nn.Module):
    """The posterior of a scenario's coefficients, and of its signal fraction if that is drawn.

    The network sees measured quantities only, and never which particles are signal. A sky's result
    depends on neither the particles' order, nor padding, nor other skies. The Nyströmformer with
    eight heads and the flow are the paper's; all sizes and details are our choice.

    Parameters
    ----------
    scenario : SkyScenario or Dataset
        Or skies from any simulator, with their true ``coefficients``.
    depth : int
        Attention layers.
    width, heads, landmarks : int
        On a CPU, training is fastest at a width that is a multiple of 128.
    directions : str
        ``"sky"`` for Galactic directions, ``"local"`` for zenith and azimuth, or ``"both"``. Local
        angles fix only the declination, and need a scenario ``with_local_angles``.
    summary : str
        ``"steered"`` for :class:`uhecr.nn.SteeredSummary`, ``"attention"`` for
        :class:`uhecr.nn.AttentionSummary`, or a baseline without attention: ``"mean"`` or
        ``"binned"``.
    noise : float
        In training, the posterior should not move when the last layer's pooled values get noise
        of this size, in units of the value weights. A head can raise its values over that noise
        only by attending to the particles that inform it. With 0, attention may lie anywhere.

    Examples
    --------
    >>> from uhecr import simulate
    >>> scenario = simulate.SkyScenario(n_particles=100)
    >>> SkyNetwork(scenario).sample(scenario.sample(2), draws=16).coefficients.shape
    (2, 8, 16)
    """

    tolerates_bfloat16 = False  # skies differ by a percent of their summaries
    centre: Tensor
    variance: Tensor

    def __init__(
        self,
        scenario: Any,
        depth: int = 2,
        width: int = 128,
        heads: int = 8,
        landmarks: int = 1,
        directions: str = "sky",
        summary: str = "steered",
        noise: float = 0.12,
    ) -> None:
        super().__init__()
        self.scenario = family_of(scenario)
        sizes = {"depth": depth, "width": width, "heads": heads, "landmarks": landmarks}
        self.settings: dict[str, Any] = {name: count(name, size) for name, size in sizes.items()}
        self.settings |= {"directions": directions, "summary": summary, "noise": noise}
        if directions not in _DIRECTIONS or (
            directions != "sky" and not self.scenario.with_local_angles
        ):
            raise ValueError(
                "directions must be 'sky', or with a scenario with_local_angles 'local' or "
                f"'both'; got {directions!r}"
            )
        self.inputs = [*_DIRECTIONS[directions], "energy", *["xmax"] * self.scenario.with_xmax]
        vectors, scalars = len(_DIRECTIONS[directions]), 1 + self.scenario.with_xmax
        self.summary: Any
        if summary == "steered":
            self.summary = SteeredSummary(vectors, scalars, width, depth, heads, landmarks)
        elif summary == "attention":
            embedding = ParticleEmbedding(vectors, scalars, width)
            self.summary = AttentionSummary(embedding, depth, heads, landmarks)
        elif summary == "mean":
            self.summary = MeanSummary(ParticleEmbedding(vectors, scalars, _MEAN_WIDTH * width))
        elif summary == "binned":
            self.summary = BinnedSummary(3 * vectors + scalars)
        else:
            raise ValueError(
                f"summary must be 'steered', 'attention', 'mean' or 'binned', got {summary!r}"
            )
        # Where the loss does not hold the attention in place, decay keeps it from wandering.
        last = f"summary.layers.{depth - 1}.to_qkv.weight"
        self.optimizer_settings = {last: {"weight_decay": 0.7}}
        self.head = to_context(self.summary.size)
        self.flow = PosteriorFlow(self.scenario.n_parameters, CONTEXT)
        self.targets = (
            self.scenario.coefficient_names + ["signal_fraction"] * self.scenario.draws_fraction
        )
        self._reference: Batch | None = None
        self.register_buffer("centre", torch.zeros(self.summary.size))
        self.register_buffer("variance", torch.zeros(self.summary.size))

    def configuration(self) -> dict[str, Any]:
        """Return the constructor's arguments as plain values."""
        return {"scenario": self.scenario.configuration(), **self.settings}

    def examples(self, dataset: xr.Dataset) -> ParticleSets:
        """Return the skies, sorted."""
        skies, truth = as_skies(dataset), None
        known = "coefficients" in skies and (
            "signal_fraction" in skies or not self.scenario.draws_fraction
        )
        if known and skies.sizes["coefficient"] == len(self.scenario.prior_width):
            truth = self.scenario.to_standard(
                skies["coefficients"].transpose("sky", ...), skies.get("signal_fraction")
            )
        return ParticleSets(skies, self.inputs, truth, sort=True)

    def tokens(self, batch: Batch) -> Tensor:
        """Return the particle (sky, token) behind each attention token; -1 for padding."""
        return batch["index"]

    def _particles(self, batch: Batch) -> Tensor:
        columns = [batch[name] for name in self.inputs if name.endswith("direction")]
        columns.append((batch["energy"][..., None] / self.scenario.threshold).log() / 0.3 - 1)
        if "xmax" in self.inputs:
            columns.append((batch["xmax"][..., None] - 775) / 45)
        return torch.cat(columns, dim=-1)

    def prepare(self, source: Any) -> None:
        """Note what a typical sky looks like, from the measured inputs of a few training skies."""
        steered, largest = self.settings["summary"] == "steered", np.max(self.scenario.n_particles)
        n = int(np.clip(_REFERENCE_PARTICLES // largest, 1, _REFERENCE_SKIES)) if steered else 1
        if isinstance(source, xr.Dataset):
            self.scenario.require_match(skies := source.isel(sky=slice(n)))
        else:
            fixed = None if steered else np.zeros_like(source.prior_width)
            skies = source.sample(n, start=_REFERENCE_SKY, coefficients=fixed)
        batch = self.examples(skies)[:]
        self._reference = {name: values[:1].clone() for name, values in batch.items()}
        if steered and not self.summary.reference.any():  # trained weights depend on theirs
            self.summary.prepare(self._particles(batch)[batch["mask"]])

    def _summarise(self, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        """Return each sky's summary less a typical one, and the contexts of any earlier layers."""
        # Skies differ by a percent of their summary, far less than one step of the weights moves
        # it. Subtracting that of a fixed reference removes the drift, and unlike batch
        # normalisation ties no sky to the others.
        if self.training and self._reference is None:
            self.prepare(self.scenario)
        summary, centre = self.summary(self._particles(batch), batch["mask"]), self.centre
        if self.settings["summary"] == "steered":
            return summary
        if self.training:
            reference = to_model(self._reference, self)
            centre = self.summary(self._particles(reference), reference["mask"])[0]
            if centre.isfinite().all():
                self.centre.copy_(centre.detach())
        return summary - centre, []

    def context(self, batch: Batch) -> Tensor:
        """Return the vector (sky, feature) that conditions the flow."""
        excess = self._summarise(batch)[0]
        return self.head(excess / running_scale(excess, self.variance, self.training))

    def forward(self, batch: Batch) -> Tensor:
        """Return the posterior's centre (sky, parameter), in the order of ``targets``."""
        context = self.context(batch)
        normal = self.flow.transform(
            context.new_zeros(len(context), 1, len(self.targets)), context
        )[:, 0]
        family, size = self.scenario, len(self.scenario.prior_width)
        low, high = np.ravel(family.signal_fraction)[[0, -1]].tolist()
        fraction = low + (high - low) * torch.special.ndtr(normal[:, size:])
        mean, width = map(normal.new_tensor, (family.prior_mean, family.prior_width))
        return torch.cat([mean + width * normal[:, :size], fraction], dim=-1)

    def loss(self, batch: Batch) -> Tensor:
        """Return minus the log posterior density of each sky's truth, for each parameter.

        Training averages this over the guesses of all steered layers, and adds the penalty that
        ``noise`` describes.
        """
        if "y" not in batch:
            raise ValueError(f"the loss needs skies with their true {self.targets}")
        excess, early = self._summarise(batch)
        scale = running_scale(excess, self.variance, self.training)
        contexts = [self.head(excess / scale), *early * self.training]
        total = self.flow.loss(batch["y"], contexts)
        if self.training and hasattr(self.summary, "layers"):
            to_value = self.summary.layers[-1].to_qkv.weight.chunk(3)[2]
            noise = self.settings["noise"] * to_value.norm(dim=-1) * torch.randn_like(excess)
            noisy = self.head((excess + noise) / scale)
            total = total + self.flow.displacement(contexts[0], noisy) / 2
        return total / (len(contexts) * len(self.targets))

    def _contexts(self, skies: xr.Dataset, batch_size: int | None = None) -> Tensor:
        self.scenario.require_match(skies)
        with accelerated(self), evaluating(self), torch.no_grad():
            contexts = [self.context(batch) for batch in batches(self, skies, batch_size)]
        return torch.cat(contexts).to(self.centre.device)

    def sample(
        self, skies: xr.Dataset, draws: int = _DRAWS, seed: int = 0, batch_size: int | None = None
    ) -> xr.Dataset:
        """Draw from each sky's posterior.

        The draws are independent. The seed and a sky's own particles fix them, whatever the other
        skies are.

        Returns
        -------
        Dataset
            ``coefficients`` (sky, coefficient, draw), ``signal_fraction`` (sky, draw) if that is
            inferred, and ``in_range``: whether the sky matches the scenario. A list without true
            coefficients that does not is refused.
        """
        skies, shape, parts = as_skies(skies), (count("draws", draws), len(self.targets)), []
        generators = _generators(skies, count("seed", seed, minimum=0))
        contexts = self._contexts(skies, batch_size)
        with evaluating(self), torch.no_grad():
            for context in contexts.split(32):
                noise = np.array([next(generators).standard_normal(shape) for _ in context])
                parts.append(self.flow.transform(context.new_tensor(noise), context))
        coefficients, fraction = self.scenario.from_standard(torch.cat(parts))
        posterior = posterior_dataset(
            coefficients,
            fraction if self.scenario.draws_fraction else None,
            self.scenario.coefficient_names,
        )
        matching = [not causes for causes in self.scenario.mismatches(skies)]
        return posterior.assign(in_range=("sky", matching)).assign_coords(sky=skies["sky"].values)

    def predict(self, dataset: xr.Dataset, batch_size: int | None = None) -> xr.Dataset:
        """Return :meth:`sample` with its defaults."""
        return self.sample(dataset, batch_size=batch_size)

    def log_density(
        self, skies: xr.Dataset, coefficients: Array, signal_fraction: Array = None
    ) -> xr.DataArray:
        """Return the log posterior density in physical units.

        ``coefficients`` has shape (sky, coefficient) or (sky, draw, coefficient), and
        ``signal_fraction``, if that is inferred, the same without the last axis.
        """
        if "coefficient" in getattr(coefficients, "dims", ()):
            coefficients = coefficients.transpose(..., "coefficient")
        if self.scenario.draws_fraction and signal_fraction is None:
            raise ValueError(
                "this network infers the signal fraction, so signal_fraction is needed"
            )
        normal = self.scenario.to_standard(self.scenario.checked(coefficients), signal_fraction)
        contexts = self._contexts(as_skies(skies))
        if normal.ndim > 1 and len(normal) != len(contexts):
            raise ValueError(
                f"coefficients must have one row for each of {len(contexts)} skies, got "
                f"{normal.shape}"
            )
        with evaluating(self), torch.no_grad():
            points = contexts.new_tensor(normal).reshape(len(contexts), -1, normal.shape[-1])
            values = as_array(self.flow.log_prob(points, contexts)).reshape(normal.shape[:-1])
        values = values - np.log(self.scenario.prior_width).sum()
        if self.scenario.draws_fraction:
            low, high = np.ravel(self.scenario.signal_fraction)
            inside = (as_array(signal_fraction) >= low) & (as_array(signal_fraction) <= high)
            values = np.where(
                inside, values - np.log(high - low) - norm.logpdf(normal[..., -1]), -np.inf
            )
        return xr.DataArray(values, dims=("sky", "draw")[: values.ndim], name="log_density")
