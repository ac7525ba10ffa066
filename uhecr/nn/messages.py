"""Equivariant message passing, on e3nn."""

import torch
from e3nn import o3
from torch import Tensor, nn
from torch_geometric.utils import scatter


class EquivariantMessages(nn.Module):
    r"""One round of messages between nodes that carry scalars and vectors.

    The message from node j to node i is the tensor product of j's features with the spherical
    harmonics :math:`Y_{0,1}(\hat r_{ij})`, weighted by a perceptron of the edge's invariants.
    The summed vectors are gated, and their scalar products update the scalars.

    Parameters
    ----------
    width : int
        Scalars (``0e``) of a node.
    vectors : int
        Vectors (``1o``) of a node, and scalars in a message.
    edge_features : int
        Invariants of an edge.
    """

    def __init__(self, width: int, vectors: int, edge_features: int) -> None:
        super().__init__()
        self.vectors = vectors
        node = o3.Irreps(f"{vectors}x0e + {vectors}x1o")
        message = o3.Irreps(f"{vectors}x0e + {vectors}x0e + {vectors}x1o + {vectors}x1o")
        paths = [(0, 0, 0), (1, 1, 1), (0, 1, 2), (1, 0, 3)]
        self.product = o3.TensorProduct(
            node,
            "0e + 1o",
            message,
            [(*path, "uvu", True) for path in paths],
            shared_weights=False,
            internal_weights=False,
        )
        self.radial = nn.Sequential(
            nn.Linear(edge_features, 16), nn.SiLU(), nn.Linear(16, self.product.weight_numel)
        )
        self.down = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vectors))
        self.mix = o3.Linear(f"{2 * vectors}x1o", f"{vectors}x1o")
        self.update = nn.Sequential(
            nn.Linear(width + 4 * vectors, width), nn.SiLU(), nn.Linear(width, width + vectors)
        )

    def forward(
        self, scalars: Tensor, vectors: Tensor, edge_index: Tensor, offset: Tensor, edge: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Update ``scalars`` (node, width) and ``vectors`` (node, vector, 3).

        ``offset`` (edge, 3) points from source to target; ``edge`` holds the invariants.
        """
        source, target = edge_index
        harmonics = o3.spherical_harmonics([0, 1], offset, True, normalization="component")
        node = torch.cat([self.down(scalars), vectors.flatten(1)], dim=-1)
        messages = self.product(node.index_select(0, source), harmonics, self.radial(edge))
        summed = scatter(messages, target, dim=0, dim_size=len(scalars)) / 3
        heard, arrows = summed.split([2 * self.vectors, 6 * self.vectors], dim=-1)
        arrows = self.mix(arrows).unflatten(-1, (-1, 3))
        products = [(arrows * arrows).sum(dim=-1).log1p(), (arrows * vectors).sum(dim=-1)]
        update = self.update(torch.cat([scalars, heard, *products], dim=-1))
        step, gate = update.split([scalars.shape[1], self.vectors], dim=-1)
        return scalars + step, vectors + gate.sigmoid()[..., None] * arrows
