"""Where each tensor of a forward pass came from.

A bare softmax counts as attention only once its result is multiplied with values. Queries and
keys belong to self-attention only if they were projected from the same tensor.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from uhecr.interpret.capture.weights import BLOCKED

PRODUCTS = {"matmul", "bmm", "mm", "einsum", "baddbmm"}
_RESHAPES = {
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "expand", "expand_as"),
    *("transpose", "permute", "swapaxes", "movedim", "t", "T", "mT", "getitem"),
}
_KEEP_WEIGHTS = {
    *("dropout", "to", "type", "type_as", "float", "double", "half", "bfloat16", "contiguous"),
    *("clone", "masked_fill", "nan_to_num", "where", "mul", "div", "truediv"),
}


def operation(function: Any) -> str:
    """Return one name for all spellings of an operation, such as ``softmax`` or ``mul``."""
    name = getattr(function, "__name__", "")
    if name == "__get__":  # a property, such as mT
        name = getattr(function.__self__, "__name__", "")
    return name.partition(".")[0].strip("_").removeprefix("special_")


def tensors_in(*values: Any) -> list[Tensor]:
    """Return the tensors among ``values``, looking one level into lists and tuples."""
    flat = [item for v in values for item in (v if isinstance(v, list | tuple) else [v])]
    return [item for item in flat if isinstance(item, Tensor)]


def are_equal(a: Tensor, b: Tensor) -> bool:
    """Tell whether two tensors hold the same numbers, NaN included."""
    return a is b or (a.shape == b.shape and torch.allclose(a, b.to(a), 0, 0, equal_nan=True))


class Trail(NamedTuple):
    """What is known of a tensor."""

    source: Tensor | None = None
    """The input of the last linear layer on the way."""
    heads_first: bool = False
    """Pieces were concatenated along axis 0, which then runs over heads first."""
    scored: bool = False
    """It stems from a product of two activations."""
    self_attention: bool | None = None
    """Whether those two had the same source."""
    blocked: Tensor | None = None
    """Present for the result of a softmax: which logits were masked."""


class Trails:
    """The trails of all living tensors."""

    def __init__(self) -> None:
        self._known = WeakIdKeyDictionary()

    def __getitem__(self, tensor: Tensor) -> Trail:
        return self._known.get(tensor, Trail())

    def same_source(self, query: Tensor, key: Tensor) -> bool | None:
        """Tell whether two tensors were projected from the same input; None if unknown."""
        first, second = self[query].source, self[key].source
        if first is None and second is None:
            return None
        a, b = query if first is None else first, key if second is None else second
        return are_equal(a, b)

    def follow(
        self, name: str, function: Callable[..., Any], args: Any, kwargs: Any, result: Any
    ) -> None:
        """Give the result of one call its trail."""
        outputs, inputs = tensors_in(result), tensors_in(*args, *kwargs.values())
        if not outputs or not inputs:
            return
        known = [self._known[tensor] for tensor in inputs if tensor in self._known]
        trail: Trail = max(known, key=lambda t: (t.blocked is not None, t.scored), default=Trail())
        if name in ("linear", "addmm", "conv1d", "conv2d"):
            trail = Trail(source=inputs[name == "addmm"])
        elif name in PRODUCTS and len(inputs) > 1:
            if isinstance(inputs[-1], torch.nn.Parameter):
                trail = Trail(source=inputs[-2])
            else:
                scored = trail.blocked is None
                trail = Trail(None, trail.heads_first, scored, self.same_source(*inputs[-2:]))
        elif name == "softmax":
            trail = trail._replace(blocked=inputs[0].detach() <= BLOCKED)
        elif name in ("cat", "concat", "concatenate"):
            axis = args[1] if len(args) > 1 else kwargs.get("dim", 0)
            trail = trail._replace(heads_first=trail.heads_first or axis == 0, blocked=None)
        elif trail.blocked is not None:
            blocked = trail.blocked
            if name in _RESHAPES and self[inputs[0]] is trail:
                blocked = blocked.contiguous() if name == "view" else blocked
                trail = trail._replace(blocked=function(blocked, *args[1:], **kwargs))
            elif name not in _KEEP_WEIGHTS or outputs[0].shape != blocked.shape:
                trail = Trail()
        elif not known:
            return
        for output in outputs:
            if output.is_floating_point():
                self._known[output] = trail
