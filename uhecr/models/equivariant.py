"""A network with every rotation about the vertical built in."""

from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from uhecr.models.shower import ShowerModel
from uhecr.nn.messages import EquivariantMessages


class EquivariantNet(ShowerModel):
    """e3nn messages between neighbouring sensors.

    The network is equivariant under O(3), and is given the vertical as a vector. That leaves its
    predictions invariant under any rotation about the vertical and any vertical mirror, but not
    under a tilt.

    Parameters
    ----------
    grid : SensorLayout
    vectors : int
        Vector features of a sensor.
    layers : int
        Rounds of messages.
    **shared
        Arguments of :class:`ShowerModel`.

    Examples
    --------
    >>> from uhecr import data, simulate
    >>> showers = simulate.showers(4)
    >>> EquivariantNet(showers)(data.ShowerGraphs(showers)[:]).shape
    torch.Size([4, 3])
    """

    def __init__(self, grid: Any, vectors: int = 8, layers: int = 2, **shared: Any) -> None:
        super().__init__(grid, **shared)
        self.settings = {"vectors": vectors, "layers": layers}
        self.upward = nn.Linear(self.width, vectors)
        self.rounds = nn.ModuleList(
            EquivariantMessages(self.width, vectors, edge_features=3) for _ in range(layers)
        )

    def mix(self, latent: Tensor, graphs: Data) -> Tensor:
        """Pass messages that depend on each edge's length, time step and signal ratio."""
        (source, target), latent = graphs.edge_index, latent.to(graphs.x.dtype)
        offset = ((graphs.pos[target] - graphs.pos[source]) / self.grid.spacing).to(latent.dtype)
        reading = self.encoder.scaled(graphs.x)
        change = reading.index_select(0, target) - reading.index_select(0, source)
        edge = torch.cat([offset.norm(dim=-1, keepdim=True), change], dim=-1)
        vectors = self.upward(latent)[..., None] * latent.new_tensor([0, 0, 1])
        with torch.autocast(latent.device.type, enabled=False):  # e3nn takes no mixed types
            for messages in self.rounds:
                latent, vectors = messages(latent, vectors, graphs.edge_index, offset, edge)
        return latent
