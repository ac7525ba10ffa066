"""Attention in calls of torch's functions.

Each finder returns the weights of a call, and a way to repeat the call without one head.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from uhecr.interpret.capture.trails import Trail, Trails, are_equal, tensors_in
from uhecr.interpret.capture.weights import BLOCKED, AttentionWeights, DotProductWeights

_MULTI_HEAD = inspect.signature(functional.multi_head_attention_forward)
_DOT_PRODUCT = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal", "scale")


class Call(NamedTuple):
    """One call of a torch function."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    trails: Trails
    module_input: Tensor | None
    """The first tensor that the calling module received; it tells the number of samples."""

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)


class Found(NamedTuple):
    weights: AttentionWeights
    without_head: Callable[[int], Any]


def _four_axes(tensor: Tensor, trail: Trail, call: Call, queries: int) -> Tensor:
    """View (..., rows, columns) as (sample, head, rows, columns)."""
    if tensor.ndim != 3:
        return tensor[None, None] if tensor.ndim == 2 else tensor.flatten(0, -4)
    samples, given = len(tensor), call.module_input
    if given is not None and given.ndim >= 2:
        tokens_first = given.shape[0] == queries != given.shape[1]
        samples = 1 if given.ndim == 2 and tokens_first else given.shape[tokens_first]
    samples = samples if samples and len(tensor) % samples == 0 else len(tensor)
    if trail.heads_first:
        return tensor.unflatten(0, (-1, samples)).transpose(0, 1)
    return tensor.unflatten(0, (samples, -1))


def _zero_head(tensor: Tensor, arrange: Callable[[Tensor], Tensor], head: int) -> Tensor:
    places = arrange(torch.arange(tensor.numel(), device=tensor.device).view(tensor.shape))
    return tensor.flatten().index_fill(0, places[:, head].flatten(), 0).view(tensor.shape)


def _real_keys(mask: Tensor) -> Tensor:
    """A key is padding if a mask (sample, head, query, key) hides it from every query."""
    best = mask.amax(dim=(1, 2))
    return best if mask.dtype == torch.bool else best > BLOCKED


def in_dot_product(call: Call) -> Found:
    """``scaled_dot_product_attention``."""
    given = dict(zip(_DOT_PRODUCT, call.args, strict=False)) | call.kwargs
    query, key, mask = given["query"], given["key"], given.get("attn_mask")

    def arrange(tensor: Tensor) -> Tensor:
        return _four_axes(tensor, call.trails[query], call, query.shape[-2])

    masks, keys = [], None
    if mask is not None:
        # A (query, key) mask is the same for all samples, so it is structure and not padding.
        is_padding = mask.ndim != 2 or len(mask) == 1
        mask = mask[(None,) * (query.ndim - mask.ndim)]
        masks = [arrange(mask if query.ndim == 4 else mask.expand(*query.shape[:-2], -1, -1))]
        keys = _real_keys(masks[0]) if is_padding else None
    weights = DotProductWeights(
        arrange(query),
        arrange(key),
        masks,
        scale=given.get("scale"),
        causal=given.get("is_causal", False),
        keys=keys,
        values=arrange(given["value"]),
        self_attention=call.trails.same_source(query, key),
    )
    return Found(weights, lambda head: _zero_head(call.run(), arrange, head))


def in_multi_head(call: Call) -> Found:
    """``multi_head_attention_forward``, which torch's own Transformer layers call."""
    bound = _MULTI_HEAD.bind(*call.args, **call.kwargs)
    bound.apply_defaults()
    given, heads = bound.arguments, bound.arguments["num_heads"]
    inputs = [
        given[name] if given[name].ndim == 3 else given[name][:, None]
        for name in ("query", "key", "value")
    ]
    separate = [given[f"{name}_proj_weight"] for name in "qkv"]
    matrices = separate if given["use_separate_proj_weight"] else given["in_proj_weight"].chunk(3)
    biases = [None] * 3 if given["in_proj_bias"] is None else given["in_proj_bias"].chunk(3)
    query, key, value = map(functional.linear, inputs, matrices, biases)
    extra = [given["bias_k"].expand(1, *key.shape[1:])] if given["bias_k"] is not None else []
    extra += [torch.zeros_like(key[:1])] * given["add_zero_attn"]
    query, key, value = (
        tensor.unflatten(-1, (heads, -1)).permute(1, 2, 0, 3)
        for tensor in (query, torch.cat([key, *extra]), value)
    )
    if given["static_k"] is not None:
        raise ValueError("attention with static_k cannot be captured")

    masks, keys = [], None
    for name in ("attn_mask", "key_padding_mask"):
        if (mask := given[name]) is None:
            continue
        mask = ~mask if mask.dtype == torch.bool else mask  # here True means "ignore"
        is_padding = name == "key_padding_mask" or mask.ndim == 3
        if name == "key_padding_mask":
            mask = mask.reshape(len(key), 1, 1, -1)
        elif mask.ndim == 3:
            mask = mask.unflatten(0, (-1, heads))
        masks.append(mask)
        if is_padding:
            keys = _real_keys(mask) if keys is None else keys & _real_keys(mask)
    same = are_equal(inputs[0], inputs[1])
    weights = DotProductWeights(
        query, key, masks, hidden_keys=len(extra), keys=keys, values=value, self_attention=same
    )

    def without_head(head: int) -> Any:
        columns = given["out_proj_weight"].unflatten(1, (heads, -1)).clone()
        columns[:, head] = 0
        return call.function(**given | {"out_proj_weight": columns.flatten(1)})

    return Found(weights, without_head)


def _axes_of_product(
    name: str, call: Call, operands: list[Tensor], which: int
) -> tuple[str, str, str] | None:
    """Return the subscripts of the weights, the values and the result."""
    weights, values = operands[which], operands[1 - which]
    if name == "einsum":
        equation = call.args[0].replace(" ", "")
        spelled = equation.split(",")[which].partition("->")[0].replace("...", "")
        *terms, result = (
            equation.replace("...", "ÄÖÜ"[: weights.ndim - len(spelled)])
            .replace("->", ",")
            .split(",")
        )
        return (terms[which], terms[1 - which], result) if "->" in equation else None
    if weights.ndim != values.ndim or weights.ndim < 2:
        return None
    lead = "bhxyz"[: weights.ndim - 2]
    if name == "mul":  # pooling: (sample, token, [head,] 1) times the tokens' features
        pooling = weights.ndim in (3, 4) and weights.shape[-1] == 1 < values.shape[-1]
        return (f"bk{lead[1:]}q", f"bk{lead[1:]}d", f"{lead}qd") if pooling else None
    return (
        (lead + "qk", lead + "kd", lead + "qd")
        if which == 0
        else (lead + "kq", lead + "dk", lead + "dq")
    )


def in_product(name: str, call: Call) -> Found | None:
    """A product in which the result of a softmax mixes values."""
    operands = tensors_in(*call.args)
    candidates = [k for k, tensor in enumerate(operands) if call.trails[tensor].blocked is not None]
    if len(operands) != 2 or not candidates:
        return None
    weights, values = operands[candidates[0]], operands[1 - candidates[0]]
    trail, axes = call.trails[weights], _axes_of_product(name, call, operands, candidates[0])
    # Class probabilities times a table of constants are no attention.
    if (
        axes is None
        or isinstance(values, torch.nn.Parameter)
        or (weights.ndim < 3 and name != "einsum" and not trail.scored)
    ):
        return None
    of_weights, of_values, of_result = axes
    key = [axis for axis in of_weights if axis in of_values and axis not in of_result]
    shared = [axis for axis in of_weights if axis in of_values and axis in of_result]
    query = [axis for axis in of_weights if axis not in of_values]
    if len(key) != 1 or len(query) > 1 or not (shared or trail.scored):
        return None
    if weights.detach().sum(of_weights.index(key[0])).nan_to_num().max() > 1.02:
        return None

    def arrange(tensor: Tensor, spelled: str = of_weights, last: list[str] = query + key) -> Tensor:
        tensor = tensor.permute([spelled.index(axis) for axis in shared + last])
        tensor = tensor if len(last) == 2 else tensor[..., None, :]
        return _four_axes(tensor, trail, call, weights.shape[of_weights.index((query or key)[0])])

    feature = [axis for axis in of_values if axis not in of_weights]
    assert trail.blocked is not None
    found = AttentionWeights(
        arrange(weights),
        _real_keys(~arrange(trail.blocked)) if trail.blocked.any() else None,
        arrange(values, of_values, key + feature) if len(feature) == 1 else None,
        trail.self_attention,
    )

    def without_head(head: int) -> Any:
        def swap(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [swap(item) for item in value]
            return _zero_head(weights, arrange, head) if value is weights else value

        return call.function(*swap(call.args), **call.kwargs)

    return Found(found, without_head)


def in_softmax(call: Call) -> Found:
    """A softmax in a module that the user has named, whatever becomes of its result."""
    logits, result = call.args[0], call.run()
    axis = call.args[1] if len(call.args) > 1 else call.kwargs.get("dim")

    def arrange(tensor: Tensor) -> Tensor:
        tensor = tensor.movedim(-1 if axis is None else axis, -1)
        tensor = tensor[:, None, None] if tensor.ndim == 2 else tensor
        return _four_axes(tensor, call.trails[logits], call, tensor.shape[-2])

    same = call.trails[logits].self_attention
    weights = AttentionWeights(arrange(result), _real_keys(arrange(logits)), self_attention=same)
    return Found(weights, lambda head: _zero_head(result, arrange, head))
