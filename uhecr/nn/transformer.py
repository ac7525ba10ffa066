"""A Transformer block for batches of short sequences of unequal length."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

_GROUP_ENDS = (0.45, 0.85)  # shares of the samples, from the shortest up


class Packing(NamedTuple):
    """Where each token of a flat list sits in padded tables (sample, token)."""

    slot: Tensor
    """Position of each token in the flattened tables."""
    valid: list[Tensor]
    """For each table, False for padding."""

    @classmethod
    def of(cls, sample: Tensor, samples: int, by_length: bool = False) -> "Packing":
        """Pack tokens whose ``sample`` numbers ascend, into one table in the samples' order.

        ``by_length`` sorts the samples into three tables, which have a third of the padding.
        """
        sizes = torch.bincount(sample, minlength=samples)
        order = sizes.argsort(stable=True) if by_length else torch.arange(samples).to(sizes)
        ends = [int(share * samples) for share in _GROUP_ENDS if by_length]
        groups = [group for group in sizes[order].tensor_split(ends) if len(group)]
        valid = [torch.arange(max(int(g.max()), 1)).to(g) < g[:, None] for g in groups]
        widths = torch.cat([sizes.new_full(table.shape[:1], table.shape[1]) for table in valid])
        first_slot = torch.empty_like(sizes).index_copy_(0, order, widths.cumsum(0) - widths)
        shift = first_slot - (sizes.cumsum(0) - sizes)
        return cls(torch.arange(len(sample)).to(sample) + shift[sample], valid)

    def pad(self, values: Tensor, fill: float = 0) -> list[Tensor]:
        """Spread ``values`` (node, ...) over the tables (sample, token, ...)."""
        sizes = [table.numel() for table in self.valid]
        flat = values.new_full((sum(sizes), *values.shape[1:]), fill)
        pieces = flat.index_copy_(0, self.slot, values).split(sizes)
        return [piece.unflatten(0, v.shape) for piece, v in zip(pieces, self.valid, strict=True)]

    def unpad(self, tables: list[Tensor]) -> Tensor:
        """Undo :meth:`pad`."""
        return torch.cat([table.flatten(0, 1) for table in tables]).index_select(0, self.slot)


class TransformerBlock(nn.Module):
    """Pre-norm self-attention and perceptron, in which only the attention sees padding."""

    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        if heads < 1 or width % heads:
            divisors = [k for k in range(1, width + 1) if width % k == 0]
            raise ValueError(f"heads must divide width {width}, like {divisors}; got {heads}")
        self.heads = heads
        self.to_qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.to_out = nn.Linear(width, width)
        self.perceptron = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.SiLU(), nn.Linear(hidden, width)
        )

    def forward(self, tokens: Tensor, packing: Packing) -> Tensor:
        """Update ``tokens`` (node, width)."""
        tables = zip(packing.pad(self.to_qkv(tokens)), packing.valid, strict=True)
        tokens = tokens + self.to_out(packing.unpad([self._attend(*table) for table in tables]))
        return tokens + self.perceptron(tokens)

    def _attend(self, qkv: Tensor, valid: Tensor) -> Tensor:
        parts = qkv.to(self.to_out.weight.dtype).unflatten(-1, (3, self.heads, -1)).unbind(dim=2)
        query, key, value = (part.transpose(1, 2) for part in parts)
        with torch.autocast(qkv.device.type, enabled=False):  # short sequences gain nothing by it
            mixed = functional.scaled_dot_product_attention(query, key, value, valid[:, None, None])
        return mixed.transpose(1, 2).flatten(2)
