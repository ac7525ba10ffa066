"""What is attributed, and from which baselines, for each kind of input."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from uhecr.data.feeding import batches
from uhecr.interpret.inputs import Part, dataset_part, token_count
from uhecr.interpret.integration import Feature, Path

Tensors = dict[str, Tensor]
_SKY_PATHS: dict[str, Path] = {
    "direction": "sphere",
    "local_direction": "sphere",
    "energy": "log",
    "xmax": "linear",
}
_QUIET_SHARE = 0.2


class Problem(NamedTuple):
    """One batch, taken apart for attribution."""

    inputs: Tensors
    baselines: list[Tensors]
    features: list[Feature]
    call: Callable[[Tensors], Part]
    """Puts changed inputs back into a call of the model."""
    examples: int
    owner: Tensor | None = None
    """The example of each row, if rows are the nodes of graphs."""
    places: Tensor | None = None
    """For a dataset: the sensor of each node, or the particle (sky, token) behind each token."""


def _with(batch: Any, changed: Tensors) -> Any:
    """Return a dict or a graph with some of its tensors replaced."""
    batch = copy.copy(batch)
    for key, value in changed.items():
        batch[key] = value
    return batch


def shower_problems(model: Any, showers: xr.Dataset, batch_size: int | None) -> Iterator[Problem]:
    """The baseline is a quiet station: the mean of the weakest fifth, at time zero."""
    from uhecr.data.graphs import NODE_FEATURES

    features = [
        Feature(n, "x", [k], "log" if n == "signal" else "linear")
        for k, n in enumerate(NODE_FEATURES)
    ]
    sample, size = next(batches(model, showers, 1024)), token_count(showers)
    if sample.trace.shape[1]:
        features.append(Feature("trace", "trace", path="log"))
    weakest = sample.x[:, 0].argsort()[: max(1, int(_QUIET_SHARE * len(sample.x)))]
    quiet = {
        "x": sample.x[weakest].mean(dim=0) * sample.x.new_tensor([1, 0, 0]),
        "trace": sample.trace[weakest].mean(dim=0),
    }
    for batch in batches(model, showers, batch_size or 32):
        inputs = {"x": batch.x, "trace": batch.trace}
        yield Problem(
            inputs,
            [{key: quiet[key].expand_as(value) for key, value in inputs.items()}],
            features,
            lambda changed, batch=batch: dataset_part(model, _with(batch, changed), size),  # type: ignore[misc]
            batch.num_graphs,
            batch.batch,
            batch.sensor,
        )


def sky_problems(
    model: Any,
    skies: xr.Dataset,
    moving: np.ndarray | None,
    draws: int,
    batch_size: int | None,
    rng: np.random.Generator,
) -> Iterator[Problem]:
    """In a baseline, each ``moving`` particle is a random background particle of its sky."""
    done, size = 0, token_count(skies)
    for batch in batches(model, skies, batch_size or 1):
        inputs = {name: batch[name] for name in _SKY_PATHS if name in batch}
        index = batch["index"].cpu().numpy()
        rows, real = np.arange(len(index))[:, None], index >= 0
        pool, moves = real.copy(), real if moving is None else real & moving[done + rows, index]
        if "is_signal" in skies:
            pool &= ~skies["is_signal"].isel(sky=slice(done, done + len(index))).values[rows, index]
        if not pool.any(axis=1).all():
            raise ValueError("a baseline needs background particles, but a sky has none")
        baselines = []
        for _ in range(draws):
            others = np.stack([rng.choice(np.flatnonzero(row), len(row)) for row in pool])
            picks = np.where(moves, others, np.arange(index.shape[1]))
            baselines.append({name: value[rows, picks] for name, value in inputs.items()})
        yield Problem(
            inputs,
            baselines,
            [Feature(name, name, path=_SKY_PATHS[name]) for name in inputs],
            lambda changed, batch=batch: dataset_part(model, _with(batch, changed), size),  # type: ignore[misc]
            len(index),
            places=batch["index"],
        )
        done += len(index)


def _named(values: Any, names: Sequence[str]) -> dict[str, Any]:
    """Key something that is given for each input by the inputs' names."""
    if isinstance(values, Mapping):
        if unknown := set(values) - set(names):
            raise ValueError(f"{sorted(unknown)} are none of the inputs {list(names)}")
        return dict(values)
    return (
        dict(zip(names, values, strict=True))
        if isinstance(values, tuple)
        else dict.fromkeys(names, values)
    )


def _features(inputs: Tensors, names: Any, paths: Mapping[str, Path]) -> list[Feature]:
    columns = names if isinstance(names, Mapping) else {next(iter(inputs)): names}
    columns, features = _named(columns, list(inputs)), []
    for key, value in inputs.items():
        if (labels := columns.get(key)) is None:
            features.append(Feature(key, key))
            continue
        if len(labels) != value.shape[-1]:
            raise ValueError(
                f"features names {len(labels)} columns, but {key} has {value.shape[-1]}"
            )
        features += [
            Feature(n, key, [k for k, m in enumerate(labels) if m == n])
            for n in dict.fromkeys(labels)
        ]
    known = [feature.name for feature in features]
    if len(set(known)) < len(known) or not set(paths) <= set(known):
        raise ValueError(f"features must differ between inputs, and paths must name them: {known}")
    return [feature._replace(path=paths.get(feature.name, "linear")) for feature in features]


def plain_problem(
    given: Any,
    baselines: Any,
    names: Any,
    paths: Mapping[str, Path],
    draws: int,
    rng: np.random.Generator,
) -> Problem:
    """A tensor, a tuple or dict of arguments, or a PyG graph.

    The default baselines are other examples of the batch, or other nodes of the graph.
    """
    is_graph, owner = hasattr(given, "edge_index"), None
    if is_graph:
        first = baselines[0] if isinstance(baselines, list) else baselines
        keys = {"x"} & set(given.keys()) | {
            k for m in (first, names) if isinstance(m, Mapping) for k in m
        }
        arguments = {key: given[key] for key in sorted(keys, key=lambda key: (key != "x", key))}
        owner = (
            given.batch
            if given.batch is not None
            else torch.zeros(given.num_nodes, dtype=torch.long)
        )
    elif isinstance(given, Mapping):
        arguments = dict(given)
    else:
        arguments = (
            {f"input_{k}": v for k, v in enumerate(given)}
            if isinstance(given, tuple)
            else {"input": given}
        )
    arguments = {
        k: torch.as_tensor(v) if isinstance(v, np.ndarray) else v for k, v in arguments.items()
    }
    inputs = {
        k: v.detach()
        for k, v in arguments.items()
        if isinstance(v, Tensor) and v.is_floating_point()
    }
    if not inputs:
        raise ValueError("there is no floating-point input to attribute to")

    def call(changed: Tensors) -> Part:
        if is_graph:
            return Part((_with(given, changed),), {})
        values = arguments | changed
        return Part((), values) if isinstance(given, Mapping) else Part(tuple(values.values()), {})

    rows = len(next(iter(inputs.values())))
    if uneven := [key for key, value in inputs.items() if value.shape[:1] != (rows,)]:
        raise ValueError(
            f"the first axis must count examples or nodes, {rows}, but not so in {uneven}"
        )
    if baselines is None:
        if rows < 2:
            raise ValueError(
                "with a single example, give baselines=: there are no others to start from"
            )
        shifts = rng.choice(np.arange(1, rows), min(draws, rows - 1), replace=False)
        starts = [
            {key: value.roll(int(shift), 0) for key, value in inputs.items()} for shift in shifts
        ]
    else:
        starts = []
        for baseline in baselines if isinstance(baselines, list) else [baselines]:
            named = _named(baseline, list(arguments))
            starts.append(
                {
                    k: v if named.get(k) is None else torch.as_tensor(named[k]).to(v).expand_as(v)
                    for k, v in inputs.items()
                }
            )
    examples = getattr(given, "num_graphs", 1) if is_graph else rows
    return Problem(inputs, starts, _features(inputs, names, paths), call, examples, owner)


def spread(values: Tensor, problem: Problem, size: int) -> Tensor:
    """Put attributions on a dataset's sensors or particles, with NaN where there is no token."""
    assert problem.places is not None
    if problem.owner is not None:
        example, place = problem.owner, problem.places
    else:
        example, token = (problem.places >= 0).nonzero().T
        place, values = problem.places[example, token], values[example, token]
    shape = problem.examples, size, *values.shape[1:]
    return values.new_full(shape, torch.nan).index_put((example, place), values)
