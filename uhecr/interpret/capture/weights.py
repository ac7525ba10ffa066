"""One layer's attention matrix, in forms that need not be held in memory."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

BLOCKED = -1e4
"""A logit or bias at or below this masks its key."""
_CHUNK = 2**22  # entries of the matrix that exist at a time


class AttentionWeights:
    """A matrix (sample, head, query, key), given whole; subclasses compute theirs in pieces.

    Parameters
    ----------
    matrix : Tensor (sample, head, query, key)
    keys : Tensor (sample, key), optional
        False for padding.
    values : Tensor (sample, head, key, feature), optional
        Needed for value-weighted attention only.
    self_attention : bool, optional
        Whether the queries are the keys, and so share their padding. By default they are if they
        are as many.
    """

    approximate = False

    def __init__(
        self,
        matrix: Tensor,
        keys: Tensor | None = None,
        values: Tensor | None = None,
        self_attention: bool | None = None,
    ) -> None:
        if matrix.ndim != 4:
            raise ValueError(
                f"attention needs shape (sample, head, query, key), got {matrix.shape}"
            )
        self._matrix = matrix
        self._describe(matrix, matrix.shape, keys, values, self_attention)

    def _describe(
        self,
        like: Tensor,
        shape: Sequence[int],
        keys: Tensor | None,
        values: Tensor | None,
        self_attention: bool | None,
    ) -> None:
        self.shape, self.values, self.device = tuple(shape), values, like.device
        self.dtype = torch.promote_types(like.dtype, torch.float32)
        all_real = torch.ones((), dtype=torch.bool, device=like.device)
        self.keys = (all_real if keys is None else keys.bool()).expand(shape[0], shape[3])
        self.self_attention = shape[2] == shape[3] and self_attention is not False

    @property
    def queries(self) -> Tensor:
        """Which queries (sample, query) are real."""
        return (
            self.keys if self.self_attention else self.keys.new_ones(self.shape[0], self.shape[2])
        )

    def matrix(self) -> Tensor:
        """Return the whole matrix."""
        return self._matrix.to(self.dtype).nan_to_num()

    def received(self, votes: Tensor) -> Tensor:
        """Return column sums (sample, head, key), weighting rows by ``votes`` (sample, query)."""
        return (votes[:, None, None] @ self.matrix())[:, :, 0]

    def value_norms(self) -> Tensor:
        """Return the length (sample, head, key) of each value vector."""
        if self.values is None:
            raise ValueError("this kind of attention does not give its values")
        return torch.linalg.vector_norm(self.values.to(self.dtype), dim=-1)

    def exact(self) -> "AttentionWeights":
        """Return the softmax attention that this approximates."""
        return self


class DotProductWeights(AttentionWeights):
    """Softmax of scaled dot products, computed a few rows at a time.

    ``masks`` broadcast to the matrix, and are additive, or True where attention is allowed. The
    last ``hidden_keys`` keys take part in the softmax but are no tokens.
    """

    def __init__(
        self,
        query: Tensor,
        key: Tensor,
        masks: Sequence[Tensor] = (),
        *,
        scale: float | None = None,
        causal: bool = False,
        hidden_keys: int = 0,
        keys: Tensor | None = None,
        values: Tensor | None = None,
        self_attention: bool | None = None,
    ) -> None:
        samples, heads = max(len(query), len(key)), max(query.shape[1], key.shape[1])
        shape = samples, heads, query.shape[2], key.shape[2] - hidden_keys

        def per_head(tensor: Tensor) -> Tensor:  # grouped queries share keys and values
            repeats = heads // tensor.shape[1]
            tensor = tensor.repeat_interleave(repeats, dim=1) if repeats > 1 else tensor
            return tensor.expand(samples, -1, -1, -1)

        values = None if values is None else per_head(values)[:, :, : shape[3]]
        self._describe(query, shape, keys, values, self_attention)
        self._query = per_head(query).to(self.dtype) * (
            query.shape[-1] ** -0.5 if scale is None else scale
        )
        self._key, self._causal = per_head(key).to(self.dtype).mT.contiguous(), causal
        self._masks = [mask.expand(shape) for mask in masks]

    def _pieces(self) -> Iterator[tuple[slice, slice, Tensor]]:
        samples, heads, queries, keys = self.shape
        step = max(1, _CHUNK // max(1, heads * keys))
        together = max(1, step // max(1, queries))
        for first in range(0, samples, together):
            some = slice(first, first + together)
            for start in range(0, queries, step):
                rows = slice(start, start + step)
                logits = self._query[some, :, rows] @ self._key[some]
                tokens = logits[..., :keys]
                if not self.keys[some].all():  # padding may hold NaN, which no bias would clear
                    tokens.masked_fill_(~self.keys[some, None, None], -torch.inf)
                for mask in self._masks:
                    if mask.dtype == torch.bool:
                        tokens.masked_fill_(~mask[some, :, rows], -torch.inf)
                    else:
                        tokens += mask[some, :, rows]
                if self._causal:
                    tokens += torch.full_like(tokens[0, 0], -torch.inf).triu(start + 1)
                weights = logits.softmax(dim=-1)[..., :keys]
                if self._masks or not self.keys[some].all():  # rows that see no key are zero
                    weights = weights.masked_fill(weights[..., :1].isnan(), 0)
                yield some, rows, weights

    def matrix(self) -> Tensor:
        whole = self._query.new_empty(self.shape)
        for some, rows, weights in self._pieces():
            whole[some, :, rows] = weights
        return whole

    def received(self, votes: Tensor) -> Tensor:
        sums = self._query.new_zeros(*self.shape[:2], self.shape[3])
        for some, rows, weights in self._pieces():
            sums[some] += (votes[some, None, None, rows] @ weights)[:, :, 0]
        return sums


class EdgeWeights(AttentionWeights):
    """Weights (edge, head) on a graph, whose nodes form one sample; a target attends to sources."""

    def __init__(
        self,
        edge_index: Tensor,
        weights: Tensor,
        nodes: tuple[int, int],
        values: Tensor | None = None,
    ) -> None:
        self._describe(weights, (1, weights.shape[1], nodes[1], nodes[0]), None, values, None)
        self._edges, self._weights = edge_index, weights.to(self.dtype)

    def matrix(self) -> Tensor:
        whole = self._weights.new_zeros(*self.shape[2:], self.shape[1])
        whole.index_put_((self._edges[1], self._edges[0]), self._weights, accumulate=True)
        return whole.permute(2, 0, 1)[None]

    def received(self, votes: Tensor) -> Tensor:
        source, target = self._edges
        sums = self._weights.new_zeros(self.shape[3], self.shape[1])
        return sums.index_add(0, source, votes[0, target, None] * self._weights).T[None]


class NystromWeights(AttentionWeights):
    """The product of a Nyström layer's three factors, without the library's front padding."""

    approximate = True

    def __init__(
        self,
        layer: torch.nn.Module,
        x: Tensor,
        mask: Tensor | None,
        factors: Sequence[Tensor],
        query_shift: Tensor | None = None,
    ) -> None:
        tokens = x.shape[1]
        self._describe(factors[0], (*factors[0].shape[:2], tokens, tokens), mask, None, True)
        self._layer, self._x, self._shift = layer, x, query_shift
        first, self._inverse, last = (factor.to(self.dtype) for factor in factors)
        self._first, self._last = first[:, :, -tokens:], last[..., -tokens:]

    def matrix(self) -> Tensor:
        return self._first @ self._inverse @ self._last

    def received(self, votes: Tensor) -> Tensor:
        return (votes[:, None, None] @ self._first @ self._inverse @ self._last)[:, :, 0]

    def _projected(self) -> Tensor:
        projected = self._layer.get_parameter("to_qkv.weight") @ self._x.mT
        return projected.unflatten(1, (3, self.shape[1], -1)).movedim(1, 0).mT

    def value_norms(self) -> Tensor:
        self.values = self._projected()[2]
        return super().value_norms()

    def exact(self) -> AttentionWeights:
        query, key, _ = self._projected()
        query = query if self._shift is None else query + self._shift[:, :, None]
        return DotProductWeights(query, key, keys=self.keys)
