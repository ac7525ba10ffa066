"""How a dataset reaches a model, for training and for interpretation alike."""

import copy
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import torch
import xarray as xr

import uhecr
from uhecr._arrays import as_array, count
from uhecr._memory import reusing_memory
from uhecr._parallel import in_threads
from uhecr._progress import track
from uhecr.data.schema import example_dimension
from uhecr.data.skies import as_skies

# Examples that are read together, that are shuffled together, and that are evaluated together.
_BLOCK = {"event": 1024, "sky": 64}
_BUFFER_BLOCKS = 16
_BATCH = {"event": 256, "sky": 4}


class Examples(Protocol):
    """Examples in memory, from which an array of indices cuts the input of ``model(batch)``."""

    def __len__(self) -> int: ...

    def __getitem__(self, indices: Any) -> Any: ...


class DatasetModel(Protocol):
    """What :mod:`uhecr.training` and :mod:`uhecr.interpret` may ask of a model.

    Every method is optional until something needs it. Without ``examples`` a model receives
    :class:`ShowerGraphs` or :class:`ParticleSets`; without ``predictions`` its raw output is
    reported.
    """

    def examples(self, dataset: xr.Dataset) -> Examples:
        """Turn a part of a dataset into tensors."""

    def prepare(self, dataset: Any) -> None:
        """Note what is needed of the training data, such as scales, before the first step."""

    def loss(self, batch: Any) -> torch.Tensor:
        """Return the loss of each example."""

    def predictions(self, batch: Any) -> dict[str, Any]:
        """Return the results of a batch, by name, as (dimensions, tensor, attributes)."""

    def predict(self, dataset: xr.Dataset, batch_size: int | None) -> xr.Dataset:
        """Return the result for a whole dataset, if it is more than the batches' predictions."""

    def tokens(self, batch: Any) -> torch.Tensor:
        """Return the sensor or particle (sample, token) behind each token; -1 for padding."""


def examples(model: Any, dataset: xr.Dataset) -> Examples:
    """Return ``dataset`` in the form that ``model`` takes."""
    if hasattr(model, "examples"):
        return model.examples(dataset)
    return (
        uhecr.data.ParticleSets(dataset)
        if "sky" in dataset.dims
        else uhecr.data.ShowerGraphs(dataset)
    )


def to_model(batch: Any, model: Any) -> Any:
    """Move a batch to the model's device, and to float64 if the model is."""
    weight = next(model.parameters(), None) if isinstance(model, torch.nn.Module) else None
    if weight is None:
        return batch

    def move(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            widen = value.is_floating_point() and weight.dtype == torch.float64
            return value.to(weight.device, weight.dtype if widen else None)
        if isinstance(value, dict):
            return {key: move(item) for key, item in value.items()}
        if isinstance(value, tuple | list):
            return getattr(value, "_make", type(value))(map(move, value))
        return copy.copy(value).apply(move) if hasattr(value, "apply") else value

    return move(batch)


def batches(model: Any, dataset: xr.Dataset, batch_size: int | None = None) -> Iterator[Any]:
    """Yield the whole dataset in order, as inputs of ``model``, reading it block by block."""
    dimension = example_dimension(dataset := as_skies(dataset))
    size = count("batch_size", _BATCH[dimension] if batch_size is None else batch_size)
    step = size * max(1, _BLOCK[dimension] // size)
    if not dataset.sizes[dimension]:
        raise ValueError(f"the dataset is empty: its dimension {dimension!r} has length 0")
    for start in track(range(0, dataset.sizes[dimension], step), "Evaluating"):
        block = examples(model, dataset.isel({dimension: slice(start, start + step)}))
        for first in range(0, len(block), size):
            yield to_model(block[np.arange(first, min(first + size, len(block)))], model)


def shuffled_picks(
    model: Any, dataset: xr.Dataset, batch_size: int, seed: int, start: int = 0
) -> Iterator[tuple[Examples, np.ndarray]]:
    """Yield examples in memory, and the indices of a training batch in them, without end.

    Each epoch shuffles blocks of neighbouring examples, then the examples within a buffer of 16
    blocks, so memory does not grow with the dataset. A thread reads the next buffer meanwhile.
    The seed alone fixes the order, and ``start`` skips that many batches.
    """
    dimension = example_dimension(dataset)
    total, size = dataset.sizes[dimension], count("batch_size", batch_size)
    block = size * max(1, _BLOCK[dimension] // size)
    blocks = -(-total // block)

    def buffers() -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
        first_epoch, skip = divmod(start, -(-total // size))
        for epoch in itertools.count(first_epoch):
            rng = np.random.default_rng([seed, epoch])
            for group in np.array_split(rng.permutation(blocks), -(-blocks // _BUFFER_BLOCKS)):
                order = rng.permutation(np.minimum(block, total - group * block).sum())
                if skip * size < len(order):
                    yield tuple(sorted(group)), order[skip * size :]
                skip = max(0, skip - -(-len(order) // size))

    @lru_cache(1)
    def read(group: tuple[int, ...]) -> Examples:
        members = (np.array(group)[:, None] * block + np.arange(block)).ravel()
        return examples(model, dataset.isel({dimension: members[members < total]}))

    for held, order in in_threads(lambda plan: (read(plan[0]), plan[1]), buffers(), 1):
        for first in range(0, len(order), size):
            yield held, order[first : first + size]


@contextmanager
def accelerated(model: Any) -> Iterator[None]:
    """Lend a GPU, if there is one, to a model on the CPU that has a method ``examples``."""
    ours = isinstance(model, torch.nn.Module) and hasattr(model, "examples")
    if not (ours and torch.cuda.is_available() and all(p.is_cpu for p in model.parameters())):
        with reusing_memory():
            yield
        return
    try:
        model.cuda()
        yield
    finally:
        model.cpu()


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Put a model in evaluation mode, and afterwards each of its modules back as it was."""
    modes = {m: m.training for m in model.modules()} if isinstance(model, torch.nn.Module) else {}
    try:
        for module in modes:  # exported models refuse .eval()
            module.training = False
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def model_outputs(model: Any, dataset: xr.Dataset, batch_size: int | None = None) -> xr.Dataset:
    """Return a model's ``predictions`` for a dataset, or else its raw ``output``."""
    dimension = example_dimension(dataset := as_skies(dataset))

    def evaluate(batch: Any) -> dict[str, Any]:
        if hasattr(model, "predictions"):
            return model.predictions(batch)
        output = model(batch)
        return {"output": (("component",), output.reshape(len(output), -1), {})}

    with accelerated(model), evaluating(model), torch.no_grad():
        parts = [evaluate(batch) for batch in batches(model, dataset, batch_size)]
    variables = {
        name: ((dimension, *dims), np.concatenate([as_array(p[name][1]) for p in parts]), attrs)
        for name, (dims, _, attrs) in parts[0].items()
    }
    labels = {name: c for name, c in dataset.coords.items() if c.dims == (dimension,)}
    return xr.Dataset(variables, labels)
