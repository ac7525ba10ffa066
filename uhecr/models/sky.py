"""The network of arXiv:2505.21042, section 3: a Nyströmformer that conditions a flow."""

from typing import Any

import numpy as np
import torch
import xarray as xr
from scipy.stats import norm, qmc
from torch import Tensor, distributed, nn
from torch.nn import functional

from uhecr._arrays import Array, as_array, count
from uhecr.data.feeding import accelerated, batches, evaluating, to_model
from uhecr.data.particles import ParticleSets
from uhecr.data.skies import as_skies, posterior_dataset
from uhecr.nn.flows import PosteriorFlow
from uhecr.nn.summaries import AttentionSummary, BinnedSummary, MeanSummary, Residual
from uhecr.nn.waves import ParticleEmbedding
from uhecr.simulate.skies import family_of

Batch = dict[str, Tensor]
_DIRECTIONS = {
    "sky": ["direction"],
    "local": ["local_direction"],
    "both": ["direction", "local_direction"],
}
_CONTEXT, _HEAD_BLOCKS = 128, 3
_DRAWS = 512
_REFERENCE_SKY = 2**41  # its place in the sequence, beyond test and training skies
_MEAN_WIDTH = 3  # times the tokens' width, which gives that baseline the attention's cost


class SkyNetwork(nn.Module):
    """The posterior of a scenario's coefficients, and of its signal fraction if that is drawn.

    The network sees measured quantities only, and never which particles are signal. Particles are
    sorted by longitude, so a sky's result depends on neither their order, nor padding,
    nor other skies. The Nyströmformer with eight heads and the flow are the paper's; all sizes and
    details are our choice.

    Parameters
    ----------
    scenario : SkyScenario or Dataset
        Or skies from any simulator, with their true ``coefficients``.
    depth : int
        Attention layers.
    width, heads, landmarks : int
        On a CPU one layer trains fastest at a width that is a multiple of 64.
    directions : str
        ``"sky"`` for Galactic directions, ``"local"`` for zenith and azimuth, or ``"both"``. Local
        angles fix only the declination, and need a scenario ``with_local_angles``.
    summary : str
        ``"attention"``, or a baseline without it: ``"mean"`` or ``"binned"``.
    noise : float
        See :class:`uhecr.nn.AttentionSummary`.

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
        depth: int = 1,
        width: int = 128,
        heads: int = 8,
        landmarks: int = 2,
        directions: str = "sky",
        summary: str = "attention",
        noise: float = 0.025,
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
        if summary == "attention":
            embedding = ParticleEmbedding(vectors, scalars, width)
            self.summary = AttentionSummary(embedding, depth, heads, landmarks, noise)
            # Where the loss does not hold the attention in place, decay keeps it from wandering.
            last = f"summary.layers.{depth - 1}.to_qkv.weight"
            self.optimizer_settings = {last: {"weight_decay": 1.0}}
        elif summary == "mean":
            self.summary = MeanSummary(ParticleEmbedding(vectors, scalars, _MEAN_WIDTH * width))
        elif summary == "binned":
            self.summary = BinnedSummary(3 * vectors + scalars)
        else:
            raise ValueError(f"summary must be 'attention', 'mean' or 'binned', got {summary!r}")
        self.head = nn.Sequential(
            nn.Linear(self.summary.size, _CONTEXT),
            *(Residual(_CONTEXT) for _ in range(_HEAD_BLOCKS)),
        )
        self.flow = PosteriorFlow(self.scenario.n_parameters, _CONTEXT)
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

    def _summarise(self, batch: Batch) -> Tensor:
        columns = [batch[name] for name in self.inputs if name.endswith("direction")]
        columns.append((batch["energy"][..., None] / self.scenario.threshold).log() / 0.3 - 1)
        if "xmax" in self.inputs:
            columns.append((batch["xmax"][..., None] - 775) / 45)
        return self.summary(torch.cat(columns, dim=-1), batch["mask"])

    def prepare(self, source: Any) -> None:
        """Keep the measured inputs of one training sky, as the reference of :meth:`context`."""
        if isinstance(source, xr.Dataset):
            self.scenario.require_match(sky := source.isel(sky=[0]))
        else:
            zeros = np.zeros_like(source.prior_width)
            sky = source.sample(1, start=_REFERENCE_SKY, coefficients=zeros)
        self._reference = self.examples(sky)[0]

    def context(self, batch: Batch) -> Tensor:
        """Return the vector (sky, feature) that conditions the flow."""
        summary, centre = self._summarise(batch), self.centre
        if self.training:
            # Skies differ by a percent of their summary, far less than one step of the weights
            # moves it. Subtracting one fixed sky's summary removes that drift, and unlike batch
            # normalisation ties no sky to the others.
            if self._reference is None:
                self.prepare(self.scenario)
            centre = self._summarise(to_model(self._reference, self))[0]
            summary = getattr(self.summary, "noisy", nn.Identity())(summary)
            with torch.no_grad():
                sums = functional.pad((summary - centre).square(), (0, 1), value=1).sum(dim=0)
                if distributed.is_available() and distributed.is_initialized():
                    distributed.all_reduce(sums)
                if (squares := sums[:-1] / sums[-1]).isfinite().all():
                    self.centre.copy_(centre)
                    self.variance.lerp_(squares, 0.05 if self.variance.any() else 1.0)
        scale = torch.where(self.variance > 0, self.variance + 1e-10, 1).sqrt()
        return self.head((summary - centre) / scale)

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
        """Return minus the log posterior density of each sky's truth, for each parameter."""
        if "y" not in batch:
            raise ValueError(f"the loss needs skies with their true {self.targets}")
        return -self.flow.log_prob(batch["y"][:, None], self.context(batch))[:, 0] / len(
            self.targets
        )

    def _contexts(self, skies: xr.Dataset, batch_size: int | None = None) -> Tensor:
        self.scenario.require_match(skies)
        with accelerated(self), evaluating(self), torch.no_grad():
            contexts = [self.context(batch) for batch in batches(self, skies, batch_size)]
        return torch.cat(contexts).to(self.centre.device)

    def sample(
        self, skies: xr.Dataset, draws: int = _DRAWS, seed: int = 0, batch_size: int | None = None
    ) -> xr.Dataset:
        """Draw from each sky's posterior.

        All skies share one set of quasi-random numbers, so a sky's draws do not depend on the
        others.

        Returns
        -------
        Dataset
            ``coefficients`` (sky, coefficient, draw), ``signal_fraction`` (sky, draw) if that is
            inferred, and ``in_range``: whether the sky matches the scenario. A list without true
            coefficients that does not is refused.
        """
        skies, size = as_skies(skies), len(self.targets)
        uniform = qmc.Sobol(size, rng=seed).random_base2(
            int(np.ceil(np.log2(count("draws", draws))))
        )[:draws]
        contexts, noise = self._contexts(skies, batch_size), norm.ppf(uniform.clip(1e-9, 1 - 1e-9))
        with evaluating(self), torch.no_grad():
            parts = [
                self.flow.transform(c.new_tensor(noise).repeat(len(c), 1, 1), c)
                for c in contexts.split(32)
            ]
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
