"""What the shower networks share: inputs, encoder, pooling, uncertainties and range flags."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import global_add_pool

from uhecr._arrays import as_array, count, require
from uhecr.data.feeding import model_outputs
from uhecr.data.graphs import ShowerGraphs
from uhecr.data.schema import TARGETS, default_targets, described, require_variables
from uhecr.geometry.lattices import as_layout
from uhecr.models.trained_range import TrainedRange
from uhecr.nn.encoders import TraceEncoder

LOGARITHMIC = ("muon_number", "energy")


def graph_membership(graphs: Data) -> tuple[Tensor, int]:
    """Return each node's event and the number of events, for a batch or a single graph."""
    if graphs.batch is None:
        return torch.zeros_like(graphs.sensor), 1
    return graphs.batch, len(graphs.ptr) - 1


def _in_round_numbers(graphs: Data) -> Data:
    """Add events of one quiet sensor, since a CPU compiles its bfloat16 products for each size."""
    (event, events), extra = graph_membership(graphs), -len(graphs.x) % 64
    nodes = {name: graphs[name] for name in ("x", "trace", "sensor", "pos")}
    padded = {k: torch.cat([v, v.new_zeros(extra, *v.shape[1:])]) for k, v in nodes.items()}
    batch = torch.cat([event, events + torch.arange(extra).to(event)])
    ptr = torch.searchsorted(batch, torch.arange(events + extra + 1).to(event))
    return Data(edge_index=graphs.edge_index, batch=batch, ptr=ptr, **padded)


def gaussian_predictions(
    targets: Sequence[str], mean: np.ndarray, width: np.ndarray
) -> dict[str, Any]:
    """Name the columns of Gaussians (event, target), and undo the logarithm where one was taken."""
    result = {}
    for name, value, error in zip(targets, mean.T, width.T, strict=True):
        attrs = described(name) | {"distribution": "normal"}
        if name in LOGARITHMIC:
            value, error, attrs["distribution"] = np.exp(value), np.exp(value) * error, "lognormal"
        result[name] = ((), value, attrs)
        result[f"{name}_error"] = ((), error, attrs | {"long_name": f"Uncertainty of {name}"})
    return result


class ShowerModel(nn.Module):
    """Base of the shower networks; a subclass supplies :meth:`mix`.

    Every triggered sensor passes through the same :class:`~uhecr.nn.TraceEncoder`. The mixed
    latent values are summed over the event, and a perceptron gives a Gaussian for each target.
    Energy and muon number are Gaussian in their logarithm.

    Parameters
    ----------
    grid : SensorLayout or Dataset
        Data on other positions are refused. Showers also give the defaults of the next two.
    targets : sequence of str
        Per-event variables to predict; by default Xmax, muon number and energy.
    bins : int
        Length of the traces, 120 by default. With zero, traces are not used.
    width : int
        Latent values of a sensor.
    """

    centre: Tensor
    scale: Tensor

    def __init__(
        self,
        grid: Any,
        targets: Sequence[str] | None = None,
        bins: int | None = None,
        width: int = 130,
    ) -> None:
        super().__init__()
        given = isinstance(grid, xr.Dataset)
        targets = (default_targets(grid) if given else TARGETS) if targets is None else targets
        bins = (grid.sizes.get("bin", 0) if given else 120) if bins is None else bins
        if isinstance(targets, str) or not targets:
            raise ValueError(f"targets must list per-event variables to predict, got {targets!r}")
        self.grid, self.targets = as_layout(grid), tuple(targets)
        self.bins, self.width = count("bins", bins, minimum=0), count("width", width)
        self.settings: dict[str, Any] = {}
        self.encoder = TraceEncoder(bins, width)
        self.head = nn.Sequential(
            nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 2 * len(targets))
        )
        self.trained_range = TrainedRange()
        self.register_buffer("centre", torch.zeros(len(targets)))
        self.register_buffer("scale", torch.ones(len(targets)))

    def configuration(self) -> dict[str, Any]:
        """Return the constructor's arguments as plain values."""
        shared = {"targets": self.targets, "bins": self.bins, "width": self.width}
        return {"grid": self.grid.configuration(), **shared, **self.settings}

    def mix(self, latent: Tensor, graphs: Data) -> Tensor:
        """Let the sensors' latent values (node, width) inform each other."""
        raise NotImplementedError

    def gaussians(self, graphs: Data) -> tuple[Tensor, Tensor]:
        """Return mean and log width (event, target), in units of the targets' spread."""
        events = graph_membership(graphs)[1]
        graphs = _in_round_numbers(graphs) if torch.is_autocast_enabled("cpu") else graphs
        latent = self.mix(self.encoder(graphs.x, graphs.trace), graphs)
        # A sum keeps the multiplicity, and is zero for an event without sensors.
        pooled = global_add_pool(latent.to(graphs.x.dtype), *graph_membership(graphs)) / 16
        with torch.autocast(pooled.device.type, enabled=False):
            mean, log_width = self.head(pooled[:events]).chunk(2, dim=-1)
        return mean, 5 * torch.tanh(log_width / 5)

    def forward(self, graphs: Data) -> Tensor:
        """Return the predictions (event, target) in physical units."""
        mean = self.centre + self.scale * self.gaussians(graphs)[0]
        columns = zip(self.targets, mean.unbind(dim=-1), strict=True)
        return torch.stack([c.exp() if name in LOGARITHMIC else c for name, c in columns], dim=-1)

    def _linearised(self, y: Tensor) -> Tensor:
        columns = zip(self.targets, y.unbind(dim=-1), strict=True)
        return torch.stack([c.log() if name in LOGARITHMIC else c for name, c in columns], dim=-1)

    def examples(self, dataset: xr.Dataset) -> ShowerGraphs:
        """Return the showers as graphs, if they lie on this model's grid."""
        layout = as_layout(dataset)
        if not self.grid.matches(layout):
            raise ValueError(
                f"the showers lie on {layout}, but the model was built for {self.grid}"
            )
        if self.bins not in (0, found := dataset.sizes.get("bin", 0)):
            raise ValueError(
                f"the traces have {found} bins, but the model takes {self.bins}; build it from "
                "the showers, or with bins="
            )
        unused = [] if self.bins else ["trace"]
        return ShowerGraphs(dataset.drop_vars(unused, errors="ignore"), self.targets)

    def prepare(self, dataset: xr.Dataset) -> None:
        """Fix the scales at the first training, and widen the trained range at each."""
        require_variables(dataset, self.targets, "training")
        sample = self.examples(dataset.isel(event=slice(1024)))[:]
        for name in self.targets:
            values = dataset[name].values
            require(f"the target {name}", values, np.isfinite(values), "known for every event")
            if name in LOGARITHMIC:
                require(f"the target {name}", values, values > 0, "positive")
        if self.trained_range.is_empty:
            self.encoder.adapt(sample.x, sample.trace)
            columns = np.stack(
                [dataset[name].values for name in self.targets], axis=-1, dtype=float
            )
            y = self._linearised(torch.from_numpy(columns))
            spread = y.std(dim=0, correction=0)
            self.centre.copy_(y.mean(dim=0))
            self.scale.copy_(torch.where(spread > 1e-9 * y.abs().mean(dim=0), spread, 1))
        self.trained_range.include(dataset)

    def loss(self, graphs: Data) -> Tensor:
        """Return each event's Gaussian negative log-likelihood, averaged over known targets."""
        mean, log_width = self.gaussians(graphs)
        truth = (self._linearised(graphs.y) - self.centre) / self.scale
        known = truth.isfinite()
        terms = 0.5 * ((truth.nan_to_num() - mean) * (-log_width).exp()) ** 2 + log_width
        return (terms * known).sum(dim=-1) / known.sum(dim=-1)

    def predictions(self, graphs: Data) -> dict[str, Any]:
        """Return each target, and its standard uncertainty as ``<target>_error``."""
        mean, log_width = self.gaussians(graphs)
        mean, width = self.centre + self.scale * mean, self.scale * log_width.exp()
        return gaussian_predictions(self.targets, as_array(mean), as_array(width))

    def predict(self, dataset: xr.Dataset, batch_size: int | None = None) -> xr.Dataset:
        """Return the :meth:`predictions` with ``in_range``, and the cause where an event is not."""
        return model_outputs(self, dataset, batch_size).assign(self.trained_range.flags(dataset))
