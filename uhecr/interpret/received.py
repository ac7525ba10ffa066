"""The attention that each token receives, reduced while it is captured."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from uhecr._arrays import Array, as_array, ratio
from uhecr._parallel import Cluster, on_cluster
from uhecr.data.schema import example_dimension
from uhecr.interpret.capture.recorder import Recorder
from uhecr.interpret.capture.weights import AttentionWeights
from uhecr.interpret.inputs import Part, best_device, dataset_in, parts, token_dimension
from uhecr.stats.resampling import mean_interval

DIMS = ("layer", "sample", "head", "token")
MAX_MATRIX_BYTES = 2**31
"""Most that :func:`attention_matrices` will hold."""

_CALLS_IN_A_TASK = 8
Layers = Sequence[str] | str | None


def normalised(part: Part, sums: Tensor, weights: AttentionWeights) -> Tensor:
    """Return column sums in the caller's order of tokens, as shares of each sample's total."""
    placed = part.place(sums, weights)
    share = placed.nan_to_num(0, torch.inf, -torch.inf)
    return (share / share.sum(dim=-1, keepdim=True)).masked_fill(placed.isnan(), torch.nan)


def column_sums(weights: AttentionWeights) -> Tensor:
    """Return the sums over the real queries, shape (sample, head, key)."""
    return weights.received(weights.queries.to(weights.dtype))


def _capture(
    model: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    reduce: Callable[[Part, AttentionWeights], Tensor],
    layers: Layers,
    batch_size: int | None,
    self_attention: bool | None = None,
    cluster: Cluster = None,
) -> tuple[np.ndarray, dict[str, bool]]:
    """Return the reductions (layer, sample, ...), and whether each layer is approximate."""

    def capture(part: Part) -> dict[str, tuple[np.ndarray, bool]]:
        found = {}

        def receive(label: str, weights: AttentionWeights) -> None:
            found[label] = as_array(reduce(part, weights), None), weights.approximate

        with torch.no_grad():
            Recorder(model, receive, layers, self_attention).run(*part.args, **part.kwargs)
        return found

    table, approximate = None, {}  # type: ignore[var-annotated]
    with best_device(model, args, cluster):
        calls = parts(model, args, kwargs, batch_size)
        for found in on_cluster(capture, calls, cluster, _CALLS_IN_A_TASK):
            approximate = approximate or {label: flag for label, (_, flag) in found.items()}
            if uneven := sorted(set(approximate) ^ set(found)):
                raise ValueError(
                    f"the layers {uneven} run for some batches only; leave them out with layers="
                )
            shape = np.max([values.shape for values, _ in found.values()], axis=0)
            block = np.stack([_padded(found[label][0], shape) for label in approximate], axis=1)
            table = _extended(table, block)
    assert table is not None
    return table.swapaxes(0, 1), approximate


def _padded(values: np.ndarray, shape: Any) -> np.ndarray:
    """Fill ``values`` up to ``shape`` with NaN."""
    missing = np.subtract(shape, values.shape)
    return (
        np.pad(values, [(0, n) for n in missing], constant_values=np.nan)
        if missing.any()
        else values
    )


def _extended(table: np.ndarray | None, block: np.ndarray) -> np.ndarray:
    """Append rows in place, since joining blocks at the end would hold the result twice."""
    if table is None:
        return block.copy()
    rows, shape = len(table), np.maximum(table.shape[1:], block.shape[1:])
    table = _padded(table, (rows, *shape))
    table.resize((rows + len(block), *shape), refcheck=False)
    table[rows:] = _padded(block, (len(block), *shape))
    return table


def _labelled(values: np.ndarray, dims: Sequence[str], args: tuple[Any, ...]) -> xr.DataArray:
    result = xr.DataArray(
        values, dims=dims, name="attention", attrs={"long_name": "Relative attention"}
    )
    result = result.assign_coords({d: np.arange(result.sizes[d]) for d in dims if d != "layer"})
    if (dataset := dataset_in(args)) is not None:
        for ours, theirs in (
            ("sample", example_dimension(dataset)),
            ("token", token_dimension(dataset)),
        ):
            if result.sizes[ours] == dataset.sizes[theirs]:
                labels = {n: c.values for n, c in dataset.coords.items() if c.dims == (theirs,)}
                result = result.assign_coords(
                    {ours if n == theirs else n: (ours, v) for n, v in labels.items()}
                )
    return result


def attention(
    model: Any,
    /,
    *args: Any,
    layers: Layers = None,
    batch_size: int | None = None,
    value_weighted: bool = False,
    self_attention: bool | None = None,
    cluster: Cluster = None,
    **kwargs: Any,
) -> xr.DataArray:
    r"""Return the paper's relative attention: column sums, normalised to 1 over the real tokens.

    The model runs once, in evaluation mode and unchanged. No attention matrix is kept, so memory
    is linear in the tokens.

    Parameters
    ----------
    model : Module or callable
    *args, **kwargs
        A dataset, or the model's own arguments.
    layers : str or sequence of str, optional
        Names or shell patterns of the modules to capture; by default all.
    batch_size : int, optional
        Samples in one call. Tensors are split only if this is given, along their first axis.
    value_weighted : bool
        Weight each column by the length of its value vector (Kobayashi et al., arXiv:2004.10102).
    self_attention : bool, optional
        Whether padded keys are also padded queries, in layers with as many of both. By default
        they are if queries and keys were projected from the same tensor.
    cluster : str, optional
        The address of a Dask scheduler, over whose workers the batches are spread.

    Returns
    -------
    DataArray (layer, sample, head, token)
        NaN for padding, and beyond the size of a smaller layer. Layers are labelled by module
        name, with ``#2`` for a second call. The coordinates ``approximate`` and
        ``negative_share`` (layer, head) mark Nyström layers, and the share of their tokens whose
        sum is negative. Nothing is clipped.

    Examples
    --------
    >>> layer = torch.nn.TransformerEncoderLayer(16, nhead=4, batch_first=True)
    >>> result = attention(layer, torch.randn(2, 10, 16))
    >>> result.shape, result.layer.item()
    ((1, 2, 4, 10), 'self_attn')
    """

    def reduce(part: Part, weights: AttentionWeights) -> Tensor:
        sums = column_sums(weights)
        return normalised(part, sums * weights.value_norms() if value_weighted else sums, weights)

    values, approximate = _capture(
        model, args, kwargs, reduce, layers, batch_size, self_attention, cluster
    )
    counts = [[(v < 0).sum(axis=-1), np.isfinite(v).sum(axis=-1)] for v in values.swapaxes(0, 1)]
    negative = ratio(*np.sum(counts, axis=0))
    return _labelled(values, DIMS, args).assign_coords(
        layer=list(approximate),
        approximate=("layer", list(approximate.values())),
        negative_share=(("layer", "head"), negative),
    )


def attention_matrices(
    model: Any, /, *args: Any, layers: Layers = None, batch_size: int | None = None, **kwargs: Any
) -> xr.DataArray:
    """Return whole matrices (layer, sample, head, query, token), with NaN for padding.

    Arguments are those of :func:`attention`. More than 2 GiB in all is refused.

    Examples
    --------
    >>> layer, x = torch.nn.TransformerEncoderLayer(8, 2, batch_first=True), torch.randn(5, 6, 8)
    >>> attention_matrices(layer, x).shape
    (1, 5, 2, 6, 6)
    """
    held = 0

    def reduce(part: Part, weights: AttentionWeights) -> Tensor:
        nonlocal held
        held += int(np.prod(weights.shape)) * weights.dtype.itemsize
        if held > MAX_MATRIX_BYTES:
            raise ValueError(
                f"the matrices would take over {MAX_MATRIX_BYTES:,} bytes; select fewer samples or "
                "layers, or use interpret.attention, which reduces them"
            )
        matrix, heads = weights.matrix(), weights.shape[1]
        if not weights.self_attention:
            return part.place(matrix.flatten(1, 2), weights).unflatten(1, (heads, -1))
        by_query = part.place(matrix.mT.flatten(1, 2), weights).unflatten(1, (heads, -1))
        if len(by_query) == len(matrix):
            return part.place(by_query.mT.flatten(1, 2), weights).unflatten(1, (heads, -1))
        # A batch of graphs: each graph takes its own nodes' columns.
        number = part.place(torch.arange(weights.shape[3]).to(matrix)[None, None], weights)
        columns = by_query.mT.gather(
            -1, number.nan_to_num().long()[:, None].expand(-1, heads, number.shape[-1], -1)
        )
        return columns.masked_fill(number.isnan()[:, None], torch.nan)

    values, found = _capture(model, args, kwargs, reduce, layers, batch_size)
    result = _labelled(values, (*DIMS[:3], "query", "token"), args)
    return result.assign_coords(layer=list(found)).assign_attrs(long_name="Attention weight")


def approximation_error(
    model: Any, /, *args: Any, layers: Layers = None, batch_size: int | None = None, **kwargs: Any
) -> xr.Dataset:
    """Compare Nyström layers' relative attention with exact softmax on the same weights.

    The time is quadratic in the tokens. Arguments are those of :func:`attention`.

    Returns
    -------
    Dataset
        Along (layer, head), as means over samples with intervals: the total-variation
        ``distance``, from 0 for equal to 1 for disjoint attention, and the ``correlation``.
    """

    def reduce(part: Part, weights: AttentionWeights) -> Tensor:
        ours, exact = (normalised(part, column_sums(w), w) for w in (weights, weights.exact()))
        a, b = (
            (share - share.nanmean(dim=-1, keepdim=True)).nan_to_num() for share in (ours, exact)
        )
        correlation = (a * b).sum(dim=-1) / (a.norm(dim=-1) * b.norm(dim=-1))
        return torch.stack([(ours - exact).abs().nansum(dim=-1) / 2, correlation], dim=-1)

    values, found = _capture(model, args, kwargs, reduce, layers, batch_size)
    distance, correlation = values.transpose(3, 1, 0, 2)
    dims = ("layer", "head")
    return xr.Dataset(
        mean_interval(distance).variables("distance", dims)
        | mean_interval(correlation).variables("correlation", dims),
        {"layer": list(found), "head": np.arange(distance.shape[-1])},
    )


def rollout(
    model: Any,
    /,
    *args: Any,
    layers: Layers = None,
    batch_size: int | None = None,
    residual: float = 0.5,
    **kwargs: Any,
) -> xr.DataArray:
    r"""Follow attention back through all layers (Abnar & Zuidema, arXiv:2005.00928).

    The result is :math:`1^T \prod_\ell [r I + (1 - r) \bar A_\ell]`, last layer first, normalised
    to 1. :math:`\bar A` is the mean over heads, and r is ``residual``. Only products of vectors
    with matrices are formed. All layers must be self-attention over the same tokens.

    Returns
    -------
    DataArray (sample, token)

    Examples
    --------
    >>> layer, x = torch.nn.TransformerEncoderLayer(8, 2, batch_first=True), torch.randn(5, 6, 8)
    >>> rollout(layer, x).sum("token").values.round(4)
    array([1., 1., 1., 1., 1.], dtype=float32)
    """
    table = None
    for part in parts(model, args, kwargs, batch_size):
        stack: dict[str, AttentionWeights] = {}
        with torch.no_grad():
            Recorder(model, stack.__setitem__, layers).run(*part.args, **part.kwargs)
            last = list(stack.values())[-1]
            if others := [
                n
                for n, w in stack.items()
                if not w.self_attention or w.keys.shape != last.keys.shape
            ]:
                raise ValueError(
                    "rollout needs self-attention over the same tokens in every layer, but "
                    f"{others} differ; leave them out with layers="
                )
            votes = last.keys.to(last.dtype)
            for weights in reversed(stack.values()):
                votes = (
                    residual * votes + (1 - residual) * weights.received(votes).mean(dim=1)
                ) * weights.keys
        table = _extended(table, as_array(normalised(part, votes[:, None], last)[:, 0], None))
    assert table is not None
    return _labelled(table, ("sample", "token"), args)


def as_attention(values: Array) -> xr.DataArray:
    """Label attention with all of (layer, sample, head, token), adding axes of length one.

    A plain array is taken as (token), (sample, token), (sample, head, token) or all four.
    """
    if not isinstance(values, xr.DataArray):
        values = as_array(values, None)
        layouts = {1: DIMS[3:], 2: DIMS[1::2], 3: DIMS[1:], 4: DIMS}
        if values.ndim not in layouts:
            raise ValueError(f"attention needs one to four axes, got shape {values.shape}")
        values = xr.DataArray(values, dims=layouts[values.ndim])
    synonyms = {"sky": "sample", "event": "sample", "particle": "token", "sensor": "token"}
    values = values.rename({dim: synonyms[str(dim)] for dim in values.dims if dim in synonyms})
    if "token" not in values.dims or not set(values.dims) <= set(DIMS):
        raise ValueError(f"attention needs 'token' and may have {DIMS[:3]}; got {values.dims}")
    return values.expand_dims([dim for dim in DIMS if dim not in values.dims]).transpose(*DIMS)


def per_token(name: str, values: Array, attention: xr.DataArray, dtype: Any = float) -> np.ndarray:
    """Return ``values`` with the shape (sample, token) of ``attention``."""
    if hasattr(values, "dims"):
        values = values.transpose(
            ..., *(d for d in values.dims if d in ("particle", "sensor", "token"))
        )
    array, shape = as_array(values, dtype), (attention.sizes["sample"], attention.sizes["token"])
    if array.shape not in (shape, shape[1:]):
        raise ValueError(
            f"{name} must have the attention's shape (sample, token) = {shape}, got {array.shape}. "
            "If the model adds a class token, drop it with attention.isel(token=...)"
        )
    return np.broadcast_to(array, shape)


def like_input(result: xr.Dataset, attention: Array) -> xr.Dataset:
    """Label ``result`` with the layers and heads of ``attention``, or drop those it lacks."""
    full = as_attention(attention)
    labels = {n: c for n, c in full.coords.items() if c.dims and set(c.dims) <= {"layer", "head"}}
    had = getattr(attention, "dims", None) or DIMS[max(0, 4 - np.ndim(attention)) :] * (
        np.ndim(attention) > 2
    )
    return result.assign_coords(labels).squeeze(
        [dim for dim in ("layer", "head") if dim not in had]
    )
