"""Modules whose attention no torch function reveals, and how to add another."""

import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from uhecr.interpret.capture.weights import AttentionWeights, EdgeWeights, NystromWeights


class Adapter(NamedTuple):
    run: Callable[..., tuple[Any, AttentionWeights | Tensor]]
    silence: Callable[[Any, int], AbstractContextManager[Any]] | None


_REGISTERED: dict[type, Adapter] = {}


def register_attention(
    kind: type[nn.Module],
    run: Callable[..., tuple[Any, AttentionWeights | Tensor]],
    silence: Callable[[Any, int], AbstractContextManager[Any]] | None = None,
) -> None:
    """Teach :func:`attention` about a class of modules, and its subclasses.

    Parameters
    ----------
    run : callable
        ``run(module, *args, **kwargs)`` stands in for the module's ``forward``, which it may call.
        It returns the usual output, and the weights: a tensor (sample, head, query, key) or an
        :class:`AttentionWeights`.
    silence : callable, optional
        ``silence(module, head)`` returns a context in which that head contributes nothing. Only
        :func:`head_ablation` needs it.
    """
    _REGISTERED[kind] = Adapter(run, silence)


def adapter_of(module: nn.Module) -> Adapter | None:
    """Return the adapter of the module's nearest class that has one."""
    adapters: dict[type, Adapter] = {}
    # A library that was never imported has no modules in the model, and is slow to import.
    if library := sys.modules.get("nystrom_attention"):
        adapters[library.NystromAttention] = Adapter(_run_nystrom, _silence_nystrom)
    if library := sys.modules.get("torch_geometric.nn"):
        graph_layers = library.GATConv, library.GATv2Conv, library.TransformerConv
        adapters |= dict.fromkeys(graph_layers, Adapter(_run_graph_layer, _silence_graph_layer))
    adapters |= _REGISTERED
    return next((adapters[kind] for kind in type(module).__mro__ if kind in adapters), None)


def _run_nystrom(
    layer: Any,
    x: Tensor,
    mask: Tensor | None = None,
    return_attn: bool = False,
    return_attn_matrices: bool = False,
    **options: Any,
) -> tuple[Any, AttentionWeights]:
    output, factors = layer.forward(x, mask, return_attn_matrices=True, **options)
    if return_attn or return_attn_matrices:
        output = output, factors if return_attn_matrices else factors[0] @ factors[1] @ factors[2]
    return output, NystromWeights(layer, x, mask, factors, options.get("query_shift"))


def _without(head: int, heads: Tensor) -> Tensor:
    """Zero one head of a tensor (..., head, feature)."""
    return heads.index_fill(-2, torch.tensor(head, device=heads.device), 0)


def _silence_nystrom(layer: Any, head: int) -> AbstractContextManager[Any]:
    return layer.to_out.register_forward_pre_hook(
        lambda _, inputs: _without(head, inputs[0].unflatten(-1, (layer.heads, -1))).flatten(-2)
    )


def _run_graph_layer(layer: Any, *args: Any, **kwargs: Any) -> tuple[Any, AttentionWeights]:
    call = inspect.signature(layer.forward).bind(*args, **kwargs).arguments
    if not isinstance(call["edge_index"], Tensor) or call["edge_index"].layout != torch.strided:
        raise ValueError("capturing graph attention needs edge_index as a dense (2, edge) tensor")
    asked = call.get("return_attention_weights")
    messages: list[Tensor] = []
    with layer.register_message_forward_hook(lambda _, inputs, out: messages.append(out)):
        output, (edges, weights) = layer.forward(**call | {"return_attention_weights": True})
    sources = call["x"] if isinstance(call["x"], Tensor) else call["x"][0]
    captured = _GraphWeights(
        edges if layer.flow == "source_to_target" else edges.flip(0),
        weights,
        (len(sources), len(output)),
    )
    captured.messages = messages[0]
    return output if asked is None else layer.forward(**call), captured


class _GraphWeights(EdgeWeights):
    messages: Tensor

    def value_norms(self) -> Tensor:
        """A message is a weight times a value, which may depend on the edge; this is their mean."""
        lengths = EdgeWeights(
            self._edges, self.messages.norm(dim=-1), (self.shape[3], self.shape[2])
        )
        votes = self.queries.to(self.dtype)
        return lengths.received(votes) / self.received(votes).clamp(min=1e-30)


def _silence_graph_layer(layer: Any, head: int) -> AbstractContextManager[Any]:
    return layer.register_message_forward_hook(lambda _, inputs, messages: _without(head, messages))
