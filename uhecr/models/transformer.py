"""The Transformer of arXiv:2505.21042, section 2."""

from typing import Any

from torch import Tensor, nn
from torch_geometric.data import Data

from uhecr.models.shower import ShowerModel, graph_membership
from uhecr.nn.encoders import PositionalEncoding
from uhecr.nn.transformer import Packing, TransformerBlock


class ShowerTransformer(ShowerModel):
    """A Transformer over triggered sensors that is told nothing of the grid's geometry.

    Position enters only through one trainable vector for each sensor. The 130 latent values and
    the trainable encoding are the paper's; everything else is our choice.

    Parameters
    ----------
    grid : SensorLayout
    layers, heads : int
        ``heads`` must divide the width.
    encoding_start : float
        Width of the noise from which the encodings start.
    encoding_decay : float
        Weight decay of the encodings, which lets early noise fade. They learn by plain AdamW, at
        three times the learning rate of the other weights.
    **shared
        Arguments of :class:`ShowerModel`.

    Examples
    --------
    >>> from uhecr import data, simulate
    >>> showers = simulate.showers(4)
    >>> ShowerTransformer(showers)(data.ShowerGraphs(showers)[:]).shape
    torch.Size([4, 3])
    """

    tolerates_bfloat16 = True

    def __init__(
        self,
        grid: Any,
        layers: int = 2,
        heads: int = 5,
        encoding_start: float = 1e-4,
        encoding_decay: float = 0.4,
        **shared: Any,
    ) -> None:
        super().__init__(grid, **shared)
        self.settings = {
            "layers": layers,
            "heads": heads,
            "encoding_start": encoding_start,
            "encoding_decay": encoding_decay,
        }
        # At the other weights' pace the encodings grow too slowly to tell similar orbits apart.
        own = {"weight_decay": encoding_decay, "pace": 3, "as_matrix": False}
        self.optimizer_settings = {"encoding.weight": own}
        self.encoding = PositionalEncoding(len(self.grid), self.width, encoding_start)
        self.blocks = nn.ModuleList(
            TransformerBlock(self.width, heads, self.width) for _ in range(layers)
        )

    @property
    def positional_encoding(self) -> Tensor:
        """The trainable encodings, shape (sensor, feature)."""
        return self.encoding.weight

    def mix(self, latent: Tensor, graphs: Data) -> Tensor:
        """Add the encodings, and apply the attention blocks."""
        tokens = self.encoding(latent, graphs.sensor)
        packing = Packing.of(*graph_membership(graphs), by_length=self.training)
        for block in self.blocks:
            tokens = block(tokens, packing)
        return tokens

    def tokens(self, graphs: Data) -> Tensor:
        """Return the sensor (event, token) behind each attention token; -1 for padding."""
        return Packing.of(*graph_membership(graphs)).pad(graphs.sensor, -1)[0]
