"""Nyström attention (Xiong et al., arXiv:2102.03902) for sets of unequal size."""

from itertools import repeat
from typing import Any, NamedTuple

import nystrom_attention
import torch
from torch import Tensor

_IN_CACHE = 2**21  # entries of a factor that a CPU pools at a time


class Factors(NamedTuple):
    """The approximate attention matrix, as ``queries @ inverse @ keys``."""

    queries: Tensor
    """Shape (sample, head, token, landmark); rows of padding are zero."""
    inverse: Tensor
    keys: Tensor
    """Shape (sample, head, landmark, token); columns of padding are zero."""

    def column_sums(self) -> Tensor:
        """Return the attention that each token receives, shape (sample, head, token)."""
        return (self.queries.sum(dim=-2, keepdim=True) @ self.inverse @ self.keys).squeeze(-2)


class NystromAttention(nystrom_attention.NystromAttention):
    """The library's layer, with its constructor and state dict, made safe for batches.

    A sample's output does not depend on the other samples, nor on its padding, which may hold NaN:
    landmarks average equal runs of the valid tokens, and the pseudo-inverse starts from a scale of
    the sample's own. The output does depend on the order of the tokens, so sort a set by its
    observables, and pass ``residual=False``. Masks are True for valid tokens.

    Examples
    --------
    >>> layer = NystromAttention(16, dim_head=4, num_landmarks=5, residual=False)
    >>> x = torch.randn(2, 33, 16)
    >>> torch.allclose(layer.pool(x), layer(x).mean(dim=1), atol=1e-6)
    True
    """

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        return_attn: bool = False,
        return_attn_matrices: bool = False,
        pooled: bool = False,
    ) -> Any:
        """Attend over ``x`` (sample, token, feature); ``pooled`` averages over valid tokens.

        As in the library, the matrix or its :class:`Factors` are returned second on request.
        """
        if mask is not None:
            mask = None if mask.all() else mask.bool()
        if mask is not None and isinstance(x, Tensor):
            x = torch.where(mask[..., None], x, 0)
        factors, to_value = self._factors(x, mask), self._projections()[2]
        if self.residual or not pooled:
            values = torch.einsum("bnd,hed->bhne", x, to_value)
        if pooled:
            # The mean output is the column sums times the values, so no token's output is needed.
            mixed = torch.einsum("bhd,hed->bhe", factors.column_sums() @ x, to_value)
            if self.residual:
                local = self.res_conv(values)
                mixed = mixed + (local if mask is None else local * mask[:, None, :, None]).sum(
                    dim=2
                )
            sizes = x.shape[1] if mask is None else mask.sum(dim=1, keepdim=True).clamp(min=1)
            output = self.to_out(mixed.flatten(1) / sizes)
        else:
            mixed = factors.queries @ (factors.inverse @ (factors.keys @ values))
            mixed = mixed + self.res_conv(values) if self.residual else mixed
            output = self.to_out(mixed.transpose(1, 2).flatten(2))
        if return_attn_matrices:
            return output, factors
        return (output, factors.queries @ factors.inverse @ factors.keys) if return_attn else output

    def pool(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the mean of the output over valid tokens, shape (sample, feature)."""
        if not (isinstance(x, Tensor) and x.is_cpu):
            return self(x, mask, pooled=True)
        step = max(1, _IN_CACHE // max(1, self.heads * self.num_landmarks * x.shape[1]))
        masks = repeat(None) if mask is None else mask.split(step)
        return torch.cat(
            [self(*part, pooled=True) for part in zip(x.split(step), masks, strict=False)]
        )

    def _projections(self) -> Tensor:
        return self.to_qkv.weight.unflatten(0, (3, self.heads, -1))

    def _landmarks(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Return the means of runs of tokens, and which runs hold any, unless all do."""
        m = self.num_landmarks
        if mask is None and x.shape[1] % m == 0 and isinstance(x, Tensor):
            return x.unflatten(1, (m, -1)).mean(dim=2), None
        valid = (
            torch.ones(1, x.shape[1], dtype=torch.bool, device=x.device) if mask is None else mask
        )
        run = (valid.cumsum(dim=1) - 1) * m // valid.sum(dim=1, keepdim=True).clamp(min=1)
        members = (run[:, None] == torch.arange(m, device=x.device)[:, None]) & valid[:, None]
        sizes = members.sum(dim=-1, keepdim=True)
        means = members.to(x.dtype).expand(x.shape[0], -1, -1) @ x / sizes.clamp(min=1)
        return means, None if sizes.all() else sizes[:, None] > 0

    def _factors(self, x: Tensor, mask: Tensor | None) -> Factors:
        to_query, to_key, _ = self._projections()
        landmarks, filled = self._landmarks(x, mask)
        query = torch.einsum("bmd,hed->bhme", landmarks, to_query) * self.scale
        key = torch.einsum("bmd,hed->bhme", landmarks, to_key)

        # Landmarks run along the second last axis throughout, and tokens along the last.
        pairs = (key * self.scale, to_query), (query, to_key)
        if self.num_landmarks > 2 * to_key.shape[1] and isinstance(x, Tensor):
            both = torch.cat([to_query, to_key]).flatten(0, 1).expand(len(x), -1, -1) @ x.mT
            tokens = both.unflatten(1, (2, self.heads, -1)).unbind(dim=1)
            first, last = (mark @ part for (mark, _), part in zip(pairs, tokens, strict=True))
        else:  # few landmarks are cheaper to carry into the tokens' space than the reverse
            probes = ((mark @ to).flatten(1, 2) for mark, to in pairs)
            first, last = ((probe @ x.mT).unflatten(1, (self.heads, -1)) for probe in probes)
        middle, lowest = key @ query.mT, torch.finfo(x.dtype).min
        if filled is not None:
            first, middle = first.masked_fill(~filled, lowest), middle.masked_fill(~filled, lowest)
        if mask is not None:
            last = last.masked_fill(~mask[:, None, None], lowest)
        keys = last.softmax(dim=-1)
        queries, middle = first.softmax(dim=-2), middle.softmax(dim=-2).mT
        if mask is not None:
            queries = queries * mask[:, None, None]
        if filled is not None:
            middle = middle * filled
        return Factors(queries.mT, self._pseudo_inverse(middle), keys)

    def _pseudo_inverse(self, matrix: Tensor) -> Tensor:
        """Iterate as the library does, but from each sample's own scale."""
        norms = [matrix.sum(dim=axis).amax(dim=(1, 2)) for axis in (-1, -2)]
        inverse = matrix.mT / (norms[0] * norms[1]).clamp(min=self.eps)[:, None, None, None]
        eye = torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
        for _ in range(self.pinv_iterations):
            near = matrix @ inverse
            inverse = 0.25 * inverse @ (13 * eye - near @ (15 * eye - near @ (7 * eye - near)))
        return inverse
