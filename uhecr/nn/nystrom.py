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


class _Landmarks(NamedTuple):
    """Landmarks run along the second last axis of each."""

    query: Tensor
    key: Tensor
    bias: Tensor | None
    """Of all tokens' scores for each key."""
    inverse: Tensor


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
        query_shift: Tensor | None = None,
        reference: Tensor | None = None,
    ) -> Any:
        """Attend over ``x`` (sample, token, feature); ``pooled`` averages over valid tokens.

        As in the library, the matrix or its :class:`Factors` are returned second on request.

        Parameters
        ----------
        query_shift : Tensor (sample, head, dim_head), optional
            Is added to all of a sample's queries.
        reference : Tensor (sample or 1, token, feature), optional
            Other tokens, which give the landmarks, and whose pooled values are subtracted from
            those of ``x``. The order of ``x`` then does not matter. Needs ``pooled``.
        """
        if reference is not None and not pooled:
            raise ValueError("a reference needs pooled=True")
        if mask is not None:
            mask = None if mask.all() else mask.bool()
        if mask is not None and isinstance(x, Tensor):
            x = torch.where(mask[..., None], x, 0)
        source = (x, mask) if reference is None else (reference, None)
        marks, wanted = self._landmarks(*source, query_shift), return_attn or return_attn_matrices
        factors = self._factors(x, mask, marks) if wanted or not pooled else None
        if pooled or factors is None:
            mixed = self._pooled(x, mask, marks, factors)
            if reference is not None:
                mixed = mixed - self._pooled(reference, None, marks)
            output = self.to_out(mixed.flatten(1))
        else:
            values = self._values(x)
            mixed = factors.queries @ (factors.inverse @ (factors.keys @ values))
            mixed = mixed + self.res_conv(values) if self.residual else mixed
            output = self.to_out(mixed.transpose(1, 2).flatten(2))
        if factors is None or not wanted:
            return output
        queries, inverse, keys = factors
        return output, factors if return_attn_matrices else queries @ inverse @ keys

    def pool(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the mean of the output over valid tokens, shape (sample, feature)."""
        # Under capture the batch stays whole, since each call would count as a layer.
        if not (isinstance(x, Tensor) and x.is_cpu) or torch.overrides.has_torch_function([x]):
            return self(x, mask, pooled=True)
        step = max(1, _IN_CACHE // max(1, self.heads * self.num_landmarks * x.shape[1]))
        masks = repeat(None) if mask is None else mask.split(step)
        return torch.cat(
            [self(*part, pooled=True) for part in zip(x.split(step), masks, strict=False)]
        )

    def _projections(self) -> Tensor:
        return self.to_qkv.weight.unflatten(0, (3, self.heads, -1))

    def _values(self, x: Tensor) -> Tensor:
        return torch.einsum("bnd,hed->bhne", x, self._projections()[2])

    def _pooled(
        self, x: Any, mask: Tensor | None, marks: _Landmarks, factors: Factors | None = None
    ) -> Tensor:
        """Return the mean output (sample, head, value) as the column sums times the values."""
        _, to_key, to_value = self._projections()
        if isinstance(x, Tensor):
            tokens = (factors or self._factors(x, mask, marks)).column_sums() @ x
        else:
            votes = self._queries(x, mask, marks).sum(dim=-2, keepdim=True) @ marks.inverse
            means = x.attend((marks.query @ to_key).flatten(1, 2), mask)
            tokens = (votes.mT * means.unflatten(1, (self.heads, -1))).sum(dim=2)
        total = torch.einsum("bhd,hed->bhe", tokens, to_value)
        if self.residual:
            local = self.res_conv(self._values(x))
            total = total + (local if mask is None else local * mask[:, None, :, None]).sum(dim=2)
        return total / (x.shape[1] if mask is None else mask.sum(dim=1)[:, None, None].clamp(min=1))

    def _means_of_runs(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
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

    def _landmarks(self, x: Tensor, mask: Tensor | None, shift: Tensor | None) -> _Landmarks:
        means, filled = self._means_of_runs(x, mask)
        query, key = (torch.einsum("bmd,hed->bhme", means, to) for to in self._projections()[:2])
        query = (query if shift is None else query + shift[:, :, None]) * self.scale
        if self.num_landmarks == 1:
            return _Landmarks(query, key, None, torch.ones_like(query[..., :1]))
        bias = None if shift is None else key @ shift[..., None] * self.scale
        middle = key @ query.mT
        if filled is not None:
            barred = ~filled * key.new_tensor(torch.finfo(key.dtype).min / 2)
            middle, bias = middle + barred, barred if bias is None else bias + barred
        middle = middle.softmax(dim=-2).mT
        inverse = self._pseudo_inverse(middle if filled is None else middle * filled)
        return _Landmarks(query, key * self.scale, bias, inverse)

    def _scores(self, marks: Tensor, projection: Tensor, x: Tensor) -> Tensor:
        """Return the products (sample, head, landmark, token) with the projected tokens."""
        if self.num_landmarks > 2 * projection.shape[1] and isinstance(x, Tensor):
            tokens = projection.flatten(0, 1).expand(len(x), -1, -1) @ x.mT
            return marks @ tokens.unflatten(1, (self.heads, -1))
        # Few landmarks are cheaper to carry into the tokens' space than the reverse.
        return ((marks @ projection).flatten(1, 2) @ x.mT).unflatten(1, (self.heads, -1))

    def _queries(self, x: Tensor, mask: Tensor | None, marks: _Landmarks) -> Tensor:
        if self.num_landmarks == 1:
            shares = marks.key.new_ones(x.shape[0], 1, 1, x.shape[1])
        else:
            scores = self._scores(marks.key, self._projections()[0], x)
            shares = (scores if marks.bias is None else scores + marks.bias).softmax(dim=-2)
        shares = shares if mask is None else shares * mask[:, None, None]
        return shares.expand(-1, self.heads, -1, -1).mT

    def _factors(self, x: Tensor, mask: Tensor | None, marks: _Landmarks) -> Factors:
        scores = self._scores(marks.query, self._projections()[1], x)
        if mask is not None:
            scores = scores.masked_fill(~mask[:, None, None], torch.finfo(scores.dtype).min)
        return Factors(self._queries(x, mask, marks), marks.inverse, scores.softmax(dim=-1))

    def _pseudo_inverse(self, matrix: Tensor) -> Tensor:
        """Iterate as the library does, but from each sample's own scale."""
        norms = [matrix.sum(dim=axis).amax(dim=(1, 2)) for axis in (-1, -2)]
        inverse = matrix.mT / (norms[0] * norms[1]).clamp(min=self.eps)[:, None, None, None]
        eye = torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
        for _ in range(self.pinv_iterations):
            near = matrix @ inverse
            inverse = 0.25 * inverse @ (13 * eye - near @ (15 * eye - near @ (7 * eye - near)))
        return inverse
