"""A network with the lattice's symmetry built in."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Data

from uhecr.geometry.lattices import HexGrid
from uhecr.models.shower import ShowerModel
from uhecr.nn.hexconv import HexConv


class HexConvNet(ShowerModel):
    """Hexagonal group convolutions; exactly invariant under the lattice's symmetries.

    Parameters
    ----------
    grid : HexGrid
    channels : int
        Channels for each orientation of the filters.
    layers : int
        Group convolutions after the lifting one.
    mirrors : bool
        Include the six mirrors; without them only the six rotations hold.
    **shared
        Arguments of :class:`ShowerModel`.

    Examples
    --------
    >>> from uhecr import data, simulate
    >>> showers = simulate.showers(4)
    >>> HexConvNet(showers)(data.ShowerGraphs(showers)[:]).shape
    torch.Size([4, 3])
    """

    tolerates_bfloat16 = True
    neighbours: Tensor

    def __init__(
        self, grid: Any, channels: int = 8, layers: int = 2, mirrors: bool = True, **shared: Any
    ) -> None:
        super().__init__(grid, **shared)
        if not isinstance(self.grid, HexGrid):
            raise ValueError(f"HexConvNet needs a HexGrid, got {self.grid}")
        self.settings = {"channels": channels, "layers": layers, "mirrors": mirrors}
        self.register_buffer("neighbours", torch.as_tensor(self.grid.neighbours), persistent=False)
        self.narrow = nn.Sequential(nn.LayerNorm(self.width), nn.Linear(self.width, 3 * channels))
        self.lift = HexConv(3 * channels, channels, mirrors, lifting=True)
        self.convolutions = nn.ModuleList(
            HexConv(channels, channels, mirrors) for _ in range(layers)
        )
        self.widen = nn.Sequential(
            nn.Linear(self.width + 2 * channels, self.width),
            nn.SiLU(),
            nn.Linear(self.width, self.width),
        )

    def mix(self, latent: Tensor, graphs: Data) -> Tensor:
        """Convolve over triggered sensors, then pool over the filters' orientations."""
        source, target = graphs.edge_index
        side = self.neighbours[graphs.sensor[target]] == graphs.sensor[source, None]
        taps = source.new_full((len(latent), 7), len(latent))
        taps[:, 0] = torch.arange(len(latent), device=taps.device)
        taps[target, 1 + side.int().argmax(dim=1)] = source

        features = self.lift(self.narrow(latent)[:, None], taps)
        for convolution in self.convolutions:
            features = features + convolution(functional.silu(features), taps)
        pooled = [features.mean(dim=1), features.square().mean(dim=1).log1p()]
        return latent + self.widen(torch.cat([latent, *pooled], dim=-1))
