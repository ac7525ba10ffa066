"""A Transformer block for batches of short sequences of unequal length."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Packing(NamedTuple):
    """Where each token of a flat list sits in a padded (sample, token) table."""

    slot: Tensor
    """Flat position of each token in the table."""
    valid: Tensor
    """Shape (sample, token); False for padding."""

    @classmethod
    def of(cls, sample: Tensor, samples: int) -> "Packing":
        """Pack tokens whose ``sample`` numbers ascend."""
        sizes = torch.bincount(sample, minlength=samples)
        valid = torch.arange(max(int(sizes.max()), 1), device=sample.device) < sizes[:, None]
        return cls(valid.flatten().nonzero()[:, 0], valid)

    def pad(self, values: Tensor, fill: float = 0) -> Tensor:
        """Spread ``values`` (node, ...) over the table (sample, token, ...)."""
        table = values.new_full((self.valid.numel(), *values.shape[1:]), fill)
        return table.index_copy_(0, self.slot, values).unflatten(0, self.valid.shape)

    def unpad(self, table: Tensor) -> Tensor:
        """Undo :meth:`pad`."""
        return table.flatten(0, 1).index_select(0, self.slot)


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
        qkv = packing.pad(self.to_qkv(tokens)).unflatten(-1, (3, self.heads, -1))
        query, key, value = (part.transpose(1, 2) for part in qkv.unbind(dim=2))
        mask = packing.valid[:, None, None, :]
        mixed = functional.scaled_dot_product_attention(query, key, value, mask)
        tokens = tokens + self.to_out(packing.unpad(mixed.transpose(1, 2)).flatten(1))
        return tokens + self.perceptron(tokens)
