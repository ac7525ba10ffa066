"""A model's input, be it a dataset or the model's own arguments, as a sequence of calls."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
import xarray as xr
from torch import Tensor

from uhecr._arrays import count
from uhecr._progress import track
from uhecr.data.feeding import accelerated, batches
from uhecr.data.schema import example_dimension
from uhecr.data.skies import as_skies
from uhecr.interpret.capture.weights import AttentionWeights, EdgeWeights


def dataset_in(args: tuple[Any, ...]) -> xr.Dataset | None:
    """Return the dataset, if that is what the model is to be run on."""
    return as_skies(args[0]) if len(args) == 1 and isinstance(args[0], xr.Dataset) else None


def token_dimension(dataset: xr.Dataset) -> str:
    """Return the dimension of a dataset that attention runs over."""
    return "sensor" if example_dimension(dataset) == "event" else "particle"


class Part(NamedTuple):
    """The arguments of one call of a model."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    places: Tensor | None = None
    """For a dataset, the sensor or particle (sample, token) behind each token."""
    size: int | None = None
    """For a dataset, its number of sensors or particles."""

    def _nodes(self, nodes: int) -> tuple[Tensor, Tensor, int] | None:
        """Return each node's graph and place in it, if the arguments tell them."""
        for value in (*self.args, *self.kwargs.values()):
            graph = getattr(value, "batch", value)
            if not (
                isinstance(graph, Tensor) and graph.shape == (nodes,) and graph.dtype == torch.long
            ):
                continue
            if nodes and graph[0] >= 0 and (graph.diff() >= 0).all():
                place = torch.arange(nodes, device=graph.device) - torch.searchsorted(graph, graph)
                graphs = getattr(value, "num_graphs", int(graph[-1]) + 1)
                return graph, value.sensor if self.size and "sensor" in value else place, graphs
        return None

    def place(self, values: Tensor, weights: AttentionWeights) -> Tensor:
        """Put ``values`` (sample, row, key) in the caller's order of tokens; NaN marks no token."""
        values = values.masked_fill(~weights.keys[:, None], torch.nan)
        if isinstance(weights, EdgeWeights) and (nodes := self._nodes(values.shape[-1])):
            sample, place, samples = nodes
            tokens = values[0].T
        elif self.places is not None and self.places.shape == values.shape[::2]:
            sample, token = (self.places >= 0).nonzero().T
            place, tokens, samples = (
                self.places[sample, token],
                values[sample, :, token],
                len(values),
            )
        else:
            return values
        placed = values.new_full(
            (samples, self.size or int(place.max()) + 1, values.shape[1]), torch.nan
        )
        return placed.index_put((sample, place), tokens).transpose(1, 2)


def token_count(dataset: xr.Dataset) -> int:
    """Return how many sensors or particles an example of a dataset can have."""
    return dataset.sizes[token_dimension(dataset)]


def dataset_part(model: Any, batch: Any, size: int) -> Part:
    """Return the call of a model on one batch of a dataset with ``size`` sensors or particles."""
    places = batch.get("index") if isinstance(batch, dict) else None
    places = model.tokens(batch) if hasattr(model, "tokens") else places
    return Part((batch,), {}, places, size)


def parts(
    model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], batch_size: int | None
) -> Iterator[Part]:
    """Yield the calls. A dataset is always split, and tensors are if ``batch_size`` is given."""
    if (dataset := dataset_in(args)) is not None:
        for batch in batches(model, dataset, batch_size):
            yield dataset_part(model, batch, token_count(dataset))._replace(kwargs=kwargs)
        return
    if batch_size is None:
        yield Part(args, kwargs)
        return
    tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
    if not tensors:
        raise ValueError("batch_size needs a dataset, or tensors whose first axis counts samples")
    samples = len(tensors[0])

    def cut(value: Any, start: int) -> Any:
        splits = isinstance(value, Tensor) and value.shape[:1] == (samples,)
        return value[start : start + batch_size] if splits else value

    for start in track(range(0, samples, count("batch_size", batch_size)), "Evaluating"):
        yield Part(
            tuple(cut(v, start) for v in args), {k: cut(v, start) for k, v in kwargs.items()}
        )


def best_device(
    model: Any, args: tuple[Any, ...], cluster: Any = None
) -> AbstractContextManager[Any]:
    """Return the context in which a model runs on a GPU, unless its inputs are the caller's own."""
    return accelerated(model) if dataset_in(args) is not None and cluster is None else nullcontext()


def first_tensor(output: Any) -> Tensor:
    """Return a model's output, or the first tensor of a tuple or mapping of outputs."""
    if isinstance(output, Tensor):
        return output
    items = output.values() if hasattr(output, "values") else output
    tensors = [v for v in items if isinstance(v, Tensor)] if isinstance(items, Iterable) else []
    if not tensors:
        raise TypeError(
            f"the model must return a tensor, or hold one in its {type(output).__name__}"
        )
    return tensors[0]
