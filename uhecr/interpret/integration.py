"""Integrated gradients along physical paths, run on captum until they converge."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from captum.attr import IntegratedGradients
from torch import Tensor

Path = str | float
"""``"linear"``, ``"log"``, ``"sphere"``, or the period of an angle."""

_FIRST_STEPS = 12
# A change of the output below this share of the batch's mean change is judged against that share.
_FLOOR = 0.1


class Feature(NamedTuple):
    """A named part of one of the model's inputs."""

    name: str
    input: str
    columns: Sequence[int] | None = None
    """Of the last axis; None stands for the whole input."""
    path: Path = "linear"

    def of(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """Return this feature's part of ``tensors``."""
        whole = tensors[self.input]
        return whole if self.columns is None else whole[..., list(self.columns)]


def _route(start: Tensor, end: Tensor, path: Path) -> Callable[[Tensor], Tensor]:
    """Return the point that each element has reached after a share of its way."""
    if path == "sphere":
        lengths = start.norm(dim=-1, keepdim=True), end.norm(dim=-1, keepdim=True)
        if not all(((length - 1).abs() < 1e-3).all() for length in lengths):
            raise ValueError("a 'sphere' path needs unit vectors as inputs and as baselines")
        cos = (start * end).sum(dim=-1, keepdim=True)
        sideways = end - cos * start
        angle = torch.atan2(sideways.norm(dim=-1, keepdim=True), cos)
        angle = angle * (start != end).any(dim=-1, keepdim=True)  # exactly zero, despite rounding
        # Between opposite directions every great circle is a shortest one.
        axis = torch.zeros_like(start).scatter(-1, start.abs().argmin(dim=-1, keepdim=True), 1)
        sideways = torch.where(
            angle > 3.1415, axis - (axis * start).sum(-1, keepdim=True) * start, sideways
        )
        sideways = torch.nn.functional.normalize(sideways, dim=-1)
        return lambda share: (share * angle).cos() * start + (share * angle).sin() * sideways
    if path == "log":
        first, last = (value.sign() * value.abs().log1p() for value in (start, end))

        def along_logarithm(share: Tensor) -> Tensor:
            point = first + share * (last - first)
            return torch.where(point < 0, -(-point).expm1(), point.expm1())

        return along_logarithm
    way = end - start
    if isinstance(path, int | float) and path > 0:
        way = (way + path / 2) % path - path / 2
    elif path != "linear":
        raise ValueError(f"a path is 'linear', 'log', 'sphere' or a period, got {path!r}")
    return lambda share: end - (1 - share) * way


class Integral(NamedTuple):
    """Attributions for one baseline."""

    attributions: list[Tensor]
    change: Tensor
    """Output at the input minus output at the baseline, for each example."""
    error: Tensor
    """How far the attributions' sum misses that change, as a share of it."""


def integrate(
    function: Callable[[dict[str, Tensor]], Tensor],
    inputs: Mapping[str, Tensor],
    baseline: Mapping[str, Tensor],
    features: Sequence[Feature],
    per_example: Callable[[Tensor], Tensor],
    tolerance: float,
    max_steps: int,
) -> Integral:
    """Attribute ``function``'s output (example,), doubling the steps until all examples converge.

    To captum the whole batch is one example, and each point of the path a call of its own. So
    graphs stay whole, and a layer that mixes a batch never mixes points of the path.
    """
    routes = [_route(f.of(baseline), f.of(inputs), f.path) for f in features]

    def at(*shares: Tensor) -> Tensor:
        point = dict(inputs)
        for feature, route, share in zip(features, routes, shares, strict=True):
            value = route(share[0])
            if feature.columns is not None:
                columns = torch.tensor(feature.columns, device=value.device)
                value = point[feature.input].index_copy(-1, columns, value)
            point[feature.input] = value
        return function(point)

    def total(*shares: Tensor) -> Tensor:
        output = at(*shares)
        if not output.requires_grad:
            raise ValueError(
                "the output has no gradient: it is detached, or computed under no_grad"
            )
        # An input that the output ignores gets a zero gradient in place of an error.
        return (output.sum() + 0 * sum(share.sum() for share in shares))[None]

    ends = tuple(torch.ones_like(feature.of(inputs))[None] for feature in features)
    with torch.no_grad():
        change = (at(*ends) - at(*(0 * end for end in ends))).double()
    scale = change.abs().clamp(min=max(_FLOOR * change.abs().mean().item(), 1e-30))
    steps = min(_FIRST_STEPS, max_steps)
    while True:
        found = IntegratedGradients(total).attribute(ends, n_steps=steps, internal_batch_size=1)
        attributions = [values[0].detach() for values in found]
        error = (
            sum(per_example(values.double()) for values in attributions) - change
        ).abs() / scale
        if not error.isfinite().all():
            raise ValueError("the output or its gradient is not finite between baseline and input")
        if error.max() <= tolerance or steps >= max_steps:
            return Integral(attributions, change, error)
        steps = min(2 * steps, max_steps)
