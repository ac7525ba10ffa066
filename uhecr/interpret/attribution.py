"""Which inputs an output, or a head's attention, depends on."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from uhecr._arrays import Array, as_array, count, positive, ratio
from uhecr._parallel import Cluster, on_cluster
from uhecr.data.feeding import evaluating
from uhecr.data.schema import example_dimension
from uhecr.interpret import problems
from uhecr.interpret.capture.recorder import Recorder
from uhecr.interpret.capture.weights import AttentionWeights
from uhecr.interpret.inputs import (
    Part,
    best_device,
    dataset_in,
    first_tensor,
    token_count,
    token_dimension,
)
from uhecr.interpret.integration import Path, integrate
from uhecr.interpret.received import column_sums, normalised
from uhecr.stats.resampling import bootstrap


@dataclass(frozen=True)
class AttentionOn:
    """As the ``output`` of :func:`attributions`: the share of attention that some tokens receive.

    Parameters
    ----------
    tokens : array (sample, token) of bool
    layer : int or str
        Position or label among the layers of :func:`attention`.
    head : int, optional
        By default the mean over heads.
    """

    tokens: Array
    layer: int | str = -1
    head: int | None = None

    def share(self, model: Any, part: Part, first: int) -> Tensor:
        """Run the model, and return the share for each sample of the call; differentiable."""
        found: dict[str, AttentionWeights] = {}
        Recorder(model, found.__setitem__).run(*part.args, **part.kwargs)
        if self.layer not in (*found, *range(-len(found), len(found))):
            raise ValueError(
                f"layer must be one of {list(found)} or its position, got {self.layer!r}"
            )
        weights = found[self.layer if isinstance(self.layer, str) else list(found)[self.layer]]
        shares = normalised(part, column_sums(weights), weights).nan_to_num()
        shares = shares.mean(dim=1) if self.head is None else shares[:, self.head]
        chosen = as_array(self.tokens, bool)
        chosen = chosen if chosen.ndim == 1 else chosen[first : first + len(shares)]
        if chosen.shape not in (shares.shape, shares.shape[1:]):
            raise ValueError(
                f"tokens must have the attention's shape {tuple(shares.shape)}, got {chosen.shape}"
            )
        return (shares * torch.tensor(chosen, device=shares.device)).sum(dim=-1)


Output = int | str | Callable[[Any], Tensor] | AttentionOn | None


def _selected(model: Any, part: Part, output: Output, first: int) -> Tensor:
    if isinstance(output, AttentionOn):
        return output.share(model, part, first)
    result = model(*part.args, **part.kwargs)
    if callable(output):
        return output(result).flatten()
    values, names = torch.atleast_1d(first_tensor(result)), list(getattr(model, "targets", ()))
    values = values.reshape(len(values), -1)
    if isinstance(output, str):
        if output not in names:
            raise ValueError(f"output must be one of the model's targets {names}, got {output!r}")
        output = names.index(output)
    if output is None and values.shape[1] > 1 and not names:
        raise ValueError(f"the model has {values.shape[1]} outputs; choose one with output=")
    return values[:, output or 0]


def attributions(
    model: Any,
    inputs: Any,
    baselines: Any = None,
    *,
    output: Output = None,
    features: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    paths: Mapping[str, Path] | None = None,
    draws: int = 4,
    tolerance: float = 0.02,
    max_steps: int = 3072,
    batch_size: int | None = None,
    seed: int = 0,
    cluster: Cluster = None,
) -> xr.Dataset:
    """Attribute an output to the inputs by integrated gradients (arXiv:1703.01365).

    Masks, integer inputs, sort order and graphs stay fixed along the path. Rankings depend on the
    baseline, which the result's attribute ``baseline`` records.

    Parameters
    ----------
    model : Module or callable
    inputs : Dataset, Tensor, tuple, dict or PyG graph
        A tuple or dict holds the model's arguments, with examples along the first axis.
    baselines : optional
        Shaped like the inputs, or broadcast to them; a list of such is averaged over. By default
        ``draws`` other examples of the batch. Datasets bring their own: quiet stations for
        showers, and background particles for skies.
    output : int, str, callable or AttentionOn, optional
        A column of the output, one of the model's ``targets``, a function of the output that
        gives one number for each example, or attention. By default the first target; for skies
        with ``is_signal``, the last layer's attention on the signal, as in the paper.
    features : sequence of str, or a dict of them by input, optional
        Names of the last axis' columns. Columns of one name are summed, before any magnitude is
        taken. An input without names is one feature, kept element by element.
    paths : dict, optional
        By feature: ``"sphere"`` for unit vectors, which then follow great circles; a period such
        as ``360`` for an angle, which takes the shorter arc; or ``"log"``.
    tolerance : float
        Steps are doubled, up to ``max_steps``, until each example's attributions sum to its change
        of output within this share. Changes under a tenth of the batch's mean count as that tenth.
    cluster : str, optional
        The address of a Dask scheduler, over whose workers a dataset's batches are spread.

    Returns
    -------
    Dataset
        One variable for each feature, and for a dataset their ``total`` for each sensor or
        particle. ``importance`` (feature) is each feature's share of the summed magnitudes, with a
        bootstrap interval over examples; a trace counts as one number for each sensor.
        ``contribution`` (example, feature) holds the signed sums, which add up to ``change``
        within ``convergence_error``.

    Examples
    --------
    >>> x = torch.tensor([[1.0, 2.0], [3.0, 1.0]])
    >>> result = attributions(lambda x: x[:, 0] + 2 * x[:, 1], x, 0.0, features=["a", "b"])
    >>> result.importance.values.round(2)
    array([0.4, 0.6])
    """
    rng, dataset = np.random.default_rng(seed), dataset_in((inputs,))
    limits = float(positive("tolerance", tolerance)), count("max_steps", max_steps)
    batches: Any
    if dataset is None:
        batches = [
            problems.plain_problem(
                inputs, baselines, features, paths or {}, count("draws", draws), rng
            )
        ]
        described = "other examples" if baselines is None else "given"
    elif not (baselines is None and features is None and paths is None):
        raise ValueError(
            "a dataset brings its own baselines, features and paths; to choose them, pass tensors"
        )
    elif token_dimension(dataset) == "sensor":
        batches, described = problems.shower_problems(model, dataset, batch_size), "quiet stations"
    else:
        if output is None and "is_signal" in dataset:
            output = AttentionOn(dataset["is_signal"])
        moving = None
        if isinstance(output, AttentionOn):
            moving = np.broadcast_to(as_array(output.tokens, bool), dataset["energy"].shape)
        batches = problems.sky_problems(
            model, dataset, moving, count("draws", draws), batch_size, rng
        )
        described = "background particles"

    size = None if dataset is None else token_count(dataset)

    def numbered() -> Iterator[tuple[problems.Problem, int]]:
        first = 0
        for problem in batches:
            yield problem, first
            first += problem.examples

    def attribute(task: tuple[problems.Problem, int]) -> dict[str, Any]:
        with evaluating(model), torch.inference_mode(False):
            return _attribute(model, task[0], output, task[1], size, limits)

    with best_device(model, (inputs,), cluster), torch.inference_mode(False):
        blocks = list(on_cluster(attribute, numbered(), cluster))
    result = _assemble(blocks, dataset, seed).assign_attrs(baseline=described)
    if (missed := result["convergence_error"] > tolerance).any():
        warnings.warn(
            f"{int(missed.sum())} of {missed.size} attributions miss their sum by up to "
            f"{float(result['convergence_error'].max()):.0%} after {max_steps} steps; the output "
            "may jump along the path",
            stacklevel=2,
        )
    return result


def _attribute(
    model: Any,
    problem: problems.Problem,
    output: Output,
    first: int,
    size: int | None,
    limits: tuple[float, int],
) -> dict[str, Any]:
    def function(changed: dict[str, Tensor]) -> Tensor:
        values = _selected(model, problem.call(changed), output, first)
        if len(values) != problem.examples:
            raise ValueError(
                f"output must give one number for each of {problem.examples} examples, got "
                f"{len(values)}"
            )
        return values

    def per_example(values: Tensor) -> Tensor:
        rows = values[..., None].flatten(1).sum(dim=1)
        owner = problem.owner
        return rows if owner is None else rows.new_zeros(problem.examples).index_add(0, owner, rows)

    runs = [
        integrate(function, problem.inputs, b, problem.features, per_example, *limits)
        for b in problem.baselines
    ]
    values, magnitudes, contributions = {}, [], []
    for k, feature in enumerate(problem.features):
        mean = torch.stack([run.attributions[k] for run in runs]).mean(dim=0)
        mean = mean.sum(dim=-1) if feature.columns is not None or feature.path == "sphere" else mean
        is_trace = size is not None and feature.name == "trace"
        magnitudes.append(per_example((mean.sum(dim=-1) if is_trace else mean).abs()))
        contributions.append(per_example(mean))
        values[feature.name] = as_array(
            mean if size is None else problems.spread(mean, problem, size), np.float32
        )
    return {
        "values": values,
        "layout": (problem.features, problem.owner is not None),
        "magnitude": as_array(torch.stack(magnitudes, dim=-1)),
        "contribution": as_array(torch.stack(contributions, dim=-1)),
        "change": as_array(torch.stack([run.change for run in runs]).mean(dim=0)),
        "convergence_error": as_array(torch.stack([run.error for run in runs]).amax(dim=0)),
    }


def _assemble(blocks: list[dict[str, Any]], dataset: xr.Dataset | None, seed: int) -> xr.Dataset:
    example = "sample" if dataset is None else example_dimension(dataset)
    features, is_graph = blocks[0]["layout"]
    joined = {
        key: np.concatenate([block[key] for block in blocks])
        for key in blocks[0]
        if key not in ("values", "layout")
    }
    magnitude = joined.pop("magnitude")
    importance = bootstrap(lambda rows: ratio(rows.sum(axis=0), rows.sum()), magnitude, seed=seed)
    if len(magnitude) < 2:
        importance = importance._replace(low=importance.low * np.nan, high=importance.high * np.nan)
    variables = importance.variables("importance", "feature")
    variables |= {key: ((example, "feature")[: value.ndim], value) for key, value in joined.items()}
    names = [feature.name for feature in features]
    if taken := set(names) & {*variables, "feature", "total"}:
        raise ValueError(
            f"the result needs the names {sorted(taken)} itself; rename those features"
        )
    for feature in features:
        values = np.concatenate([block["values"][feature.name] for block in blocks])
        if dataset is not None:
            dims = [example, token_dimension(dataset), "bin"]
        else:
            dims = ["node" if is_graph else example]
            dims += [f"{feature.input}_axis_{k}" for k in range(1, values.ndim)]
        variables[feature.name] = (
            dims[: values.ndim],
            values,
            {"long_name": f"Attribution to {feature.name}"},
        )
    result = xr.Dataset(variables, {"feature": names})
    if dataset is None:
        return result
    parts = [
        result[n].sum("bin", skipna=False) if "bin" in result[n].dims else result[n] for n in names
    ]
    total = xr.concat(parts, "part").sum("part", skipna=False).assign_attrs(long_name="Attribution")
    labels = {n: c for n, c in dataset.coords.items() if c.dims and set(c.dims) <= set(total.dims)}
    return result.assign(total=total).assign_coords(labels)
