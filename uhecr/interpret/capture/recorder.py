"""Watching a forward pass for attention."""

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from uhecr.data.feeding import evaluating
from uhecr.interpret.capture import functions
from uhecr.interpret.capture.adapters import Adapter, adapter_of
from uhecr.interpret.capture.trails import PRODUCTS, Trails, operation, tensors_in
from uhecr.interpret.capture.weights import AttentionWeights

_NOTHING_FOUND = (
    "no attention was found in {model}. Likely causes: the model has none; it is TorchScript, or "
    "runs in other threads; it uses flex_attention or a fused kernel; or its softmax is not "
    "multiplied with values. For the last, name the module in layers=[...]; for the others, see "
    "interpret.register_attention"
)


class Recorder(TorchFunctionMode):
    """Hands each attention layer of one forward pass to ``receive(label, weights)``.

    Torch functions are intercepted by this mode, which also turns off torch's fused Transformer
    path. Hooks serve only to know the calling module's name.

    Parameters
    ----------
    layers : sequence of str, optional
        Names or shell patterns of the modules to watch, with all that they contain.
    silenced : (str, int), optional
        The label of a layer, and a head of it that is to contribute nothing.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        receive: Callable[[str, AttentionWeights], None],
        layers: Sequence[str] | str | None = None,
        self_attention: bool | None = None,
        silenced: tuple[str, int] | None = None,
    ) -> None:
        super().__init__()
        self.model, self.receive, self.silenced = model, receive, silenced
        self.self_attention = self_attention
        self.layers = [layers] if isinstance(layers, str) else layers
        owner = getattr(model, "__self__", model)  # a bound method belongs to its module
        self.owner = owner if isinstance(owner, nn.Module) else None
        self.root = getattr(model, "__name__", type(getattr(model, "_orig_mod", model)).__name__)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        """Call the model in evaluation mode, and leave it as it was."""
        self.stack: list[tuple[str, Tensor | None]] = [
            (self.root, next(iter(tensors_in(*args)), None))
        ]
        self.trails, self.busy = Trails(), False
        self.calls: Counter[str] = Counter()
        self.unused: dict[str, functions.Found] = {}
        self.skipped: set[str] = set()
        with ExitStack() as cleanup:
            cleanup.enter_context(evaluating(self.owner))
            if "torch._dynamo" in sys.modules:
                cleanup.enter_context(torch.compiler.set_stance("force_eager"))
            for name, module in self.owner.named_modules() if self.owner is not None else ():
                if not isinstance(module, torch.jit.ScriptModule):
                    self._watch(
                        name.replace("_orig_mod", "").replace("..", ".").strip(".") or self.root,
                        module,
                        cleanup,
                    )
            with self:
                output = self.model(*args, **kwargs)
        for name, found in self.unused.items():
            if not self.calls[name]:
                self._hand_over(self._label(name), found.weights)
        if not self.calls:
            if self.skipped:
                raise ValueError(f"layers={self.layers} matches none of {sorted(self.skipped)}")
            raise ValueError(_NOTHING_FOUND.format(model=self.root))
        return output

    def _watch(self, name: str, module: nn.Module, cleanup: ExitStack) -> None:
        def enter(_: Any, args: Any) -> None:
            self.stack.append((name, next(iter(tensors_in(*args)), None)))

        def leave(*_: Any) -> None:
            self.stack.pop()

        cleanup.enter_context(module.register_forward_pre_hook(enter))
        cleanup.enter_context(module.register_forward_hook(leave))
        if adapter := adapter_of(module):
            original = vars(module).get("forward")
            cleanup.enter_context(
                _forward(module, partial(self._adapt, name, module, adapter, original))
            )

    def _adapt(
        self,
        name: str,
        module: nn.Module,
        adapter: Adapter,
        original: Any,
        /,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        with self._unwatched(), _forward(module, original):
            if not self._wanted(name):
                return module.forward(*args, **kwargs)
            label, silence = self._label(name), nullcontext()
            if self.silenced and self.silenced[0] == label:
                if adapter.silence is None:
                    raise ValueError(f"{type(module).__name__} was registered without silence=")
                silence = adapter.silence(module, self.silenced[1])  # type: ignore[assignment]
            with silence:
                output, weights = adapter.run(module, *args, **kwargs)
            self._hand_over(
                label, AttentionWeights(weights) if isinstance(weights, Tensor) else weights
            )
        return output

    @contextmanager
    def _unwatched(self) -> Iterator[None]:
        before, self.busy = self.busy, True
        try:
            yield
        finally:
            self.busy = before

    def _wanted(self, name: str) -> bool:
        if self.layers is None or any(fnmatchcase(f"{name}.", f"{p}.*") for p in self.layers):
            return True
        self.skipped.add(name)
        return False

    def _label(self, name: str) -> str:
        self.calls[name] += 1
        return name if self.calls[name] == 1 else f"{name}#{self.calls[name]}"

    def _hand_over(self, label: str, weights: AttentionWeights) -> None:
        if self.self_attention is not None:
            weights.self_attention = self.self_attention and weights.shape[2] == weights.shape[3]
        self.receive(label, weights)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.busy:
            return func(*args, **kwargs)
        name, (module, given) = operation(func), self.stack[-1]
        call, found = functions.Call(func, args, kwargs, self.trails, given), None
        if name == "scaled_dot_product_attention" and self._wanted(module):
            found = functions.in_dot_product(call)
        elif name == "multi_head_attention_forward" and self._wanted(module):
            found = functions.in_multi_head(call)
        elif name in PRODUCTS or name == "mul":
            found = functions.in_product(name, call)
        elif name == "softmax" and module in (self.layers or ()):
            self.unused[module] = functions.in_softmax(call)
            if self.silenced and self.silenced[0] == module and not self.calls[module]:
                return self.unused[module].without_head(self.silenced[1])
        elif name == "flex_attention":
            warnings.warn(f"flex_attention in {module} cannot be captured", stacklevel=2)
        if found and self._wanted(module):
            self._hand_over(label := self._label(module), found.weights)
            if self.silenced and self.silenced[0] == label:
                return found.without_head(self.silenced[1])
            return call.run()
        result = call.run()
        self.trails.follow(name, func, args, kwargs, result)
        return result


@contextmanager
def _forward(module: nn.Module, replacement: Any) -> Iterator[None]:
    """Give a module another ``forward`` for a while; None stands for its class's own."""

    def put(function: Any) -> None:
        vars(module).pop("forward", None)
        if function is not None:
            vars(module)["forward"] = function

    before = vars(module).get("forward")
    put(replacement)
    try:
        yield
    finally:
        put(before)
