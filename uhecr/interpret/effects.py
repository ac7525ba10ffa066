"""Whether attention matters: what happens to a model without a head, or without some tokens."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from uhecr._arrays import Array, as_array, count, require
from uhecr.data.feeding import evaluating
from uhecr.data.schema import Status
from uhecr.interpret.capture.recorder import Recorder
from uhecr.interpret.capture.weights import AttentionWeights
from uhecr.interpret.inputs import dataset_in, first_tensor, parts, token_dimension
from uhecr.interpret.received import Layers, as_attention, attention
from uhecr.stats.resampling import mean_interval, p_value

Metric = Callable[[Any], Tensor]


def _observe(
    model: Any, args: tuple[Any, ...], metric: Metric | str | None
) -> Callable[..., Tensor]:
    """Return the function whose values (sample, ...) are compared before and after."""
    if metric == "loss":
        if dataset_in(args) is None or not hasattr(model, "loss"):
            raise ValueError("metric='loss' needs a dataset, and a model with a method loss(batch)")
        return model.loss
    if isinstance(metric, str):
        raise ValueError(f"metric must be 'loss' or a function of the output, got {metric!r}")
    return model


def _values(output: Any, metric: Metric | str | None) -> np.ndarray:
    values = as_array(metric(output) if callable(metric) else first_tensor(output))
    return values.reshape(len(values), -1)


def _effect(after: np.ndarray, before: np.ndarray, metric: Metric | str | None) -> np.ndarray:
    if after.shape != before.shape:
        raise ValueError(
            f"the output changes shape from {before.shape} to {after.shape}; pass a metric that "
            "gives one number for each sample"
        )
    change = after - before
    return np.sqrt((change**2).mean(axis=1)) if metric is None else change.mean(axis=1)


def head_ablation(
    model: Any,
    /,
    *args: Any,
    metric: Metric | str | None = None,
    layers: Layers = None,
    batch_size: int | None = None,
    **kwargs: Any,
) -> xr.Dataset:
    """Set each head's output to zero in turn, and measure the effect.

    Parameters
    ----------
    metric : callable or "loss", optional
        The effect is the increase of ``metric(output)``, one number for each sample, or of the
        model's own loss. By default it is the root-mean-square change of the output.
    model, *args, layers, batch_size, **kwargs
        As for :func:`attention`.

    Returns
    -------
    Dataset
        ``effect`` (layer, head), the mean over samples, with Student's interval.

    Examples
    --------
    >>> layer, x = torch.nn.TransformerEncoderLayer(8, 2, batch_first=True), torch.randn(5, 6, 8)
    >>> head_ablation(layer, x).effect.shape
    (1, 2)
    """
    observe, effects = _observe(model, args, metric), {}  # type: ignore[var-annotated]
    for part in parts(model, args, kwargs, batch_size):
        found: dict[str, int] = {}

        def note(label: str, weights: AttentionWeights, found: dict[str, int] = found) -> None:
            found[label] = weights.shape[1]

        def run(receive: Any, silenced: Any = None, part: Any = part) -> np.ndarray:
            with torch.no_grad():
                recorder = Recorder(observe, receive, layers, silenced=silenced)
                return _values(recorder.run(*part.args, **part.kwargs), metric)

        before = run(note)
        for label, heads in found.items():
            for head in range(heads):
                after = run(lambda *_: None, (label, head))
                effects.setdefault(label, {}).setdefault(head, []).append(
                    _effect(after, before, metric)
                )
    rows = []
    for label, by_head in effects.items():
        samples = np.stack([np.concatenate(blocks) for blocks in by_head.values()], axis=-1)
        coords = {"head": list(by_head), "layer": label}
        rows.append(xr.Dataset(mean_interval(samples).variables("effect", "head"), coords))
    return xr.concat(rows, "layer", join="outer")


def token_removal(
    model: Any,
    /,
    *args: Any,
    scores: Array = None,
    fractions: Sequence[float] = (0.05, 0.1, 0.2),
    metric: Metric | str | None = None,
    fill: float | None = None,
    draws: int = 3,
    batch_size: int | None = None,
    seed: int = 0,
    **kwargs: Any,
) -> xr.Dataset:
    """Remove the most attended tokens, and as many random ones, and compare the effects.

    In a dataset, particles become padding and sensors fall silent. Otherwise the tokens are cut
    from every tensor whose shape starts with (sample, token).

    Parameters
    ----------
    scores : array (sample, token), optional
        What to rank by; by default the last layer's attention, averaged over heads.
    fractions : sequence of float
        Of each sample's real tokens, rounded up; for tensors, of those of the shortest sample.
    fill : float, optional
        Overwrite the tokens of floating-point tensors with this, and do not cut them. Use it
        where a token's position matters.
    draws : int
        Random choices to average over.
    metric
        As for :func:`head_ablation`.

    Returns
    -------
    Dataset
        Along ``fraction``, with Student's intervals: the effects ``most_attended`` and ``random``,
        and their paired difference ``excess``, whose one-sided ``p_value`` is from sign flips.

    Examples
    --------
    >>> layer, x = torch.nn.TransformerEncoderLayer(8, 2, batch_first=True), torch.randn(5, 6, 8)
    >>> token_removal(layer, x, fractions=[0.2, 0.5], fill=0).excess.dims
    ('fraction',)
    """
    shares, rng = as_array(fractions), np.random.default_rng(seed)
    require("fractions", shares, (shares > 0) & (shares < 1), "between 0 and 1")
    if scores is None:
        scores = (
            attention(model, *args, batch_size=batch_size, **kwargs).isel(layer=-1).mean("head")
        )
    ranked = as_attention(scores).squeeze(["layer", "head"]).values
    real, observe, dataset = ~np.isnan(ranked), _observe(model, args, metric), dataset_in(args)

    def evaluate(removed: np.ndarray) -> np.ndarray:
        if dataset is None:
            changed = [_without_tokens(v, removed, fill) for v in (*args, *kwargs.values())]
            if removed.any() and all(
                a is b for a, b in zip(changed, (*args, *kwargs.values()), strict=True)
            ):
                raise ValueError(
                    f"no argument has the shape (sample, token, ...) of the scores, {removed.shape}"
                )
            given = (
                tuple(changed[: len(args)]),
                dict(zip(kwargs, changed[len(args) :], strict=True)),
            )
        else:
            given = (_without_members(dataset, removed),), kwargs
        with evaluating(model), torch.no_grad():
            return np.concatenate(
                [
                    _values(observe(*p.args, **p.kwargs), metric)
                    for p in parts(model, *given, batch_size)
                ]
            )

    before, effects = evaluate(np.zeros_like(real)), []
    sizes = real.sum(axis=1, keepdims=True) if dataset is not None else real.sum(axis=1).min()
    for share in shares:
        row = []
        for order in (ranked, *rng.random((count("draws", draws), *real.shape))):
            rank = np.argsort(np.argsort(np.where(real, -order, np.inf), axis=1), axis=1)
            row.append(_effect(evaluate(rank < np.ceil(share * sizes - 1e-9)), before, metric))
        effects.append([row[0], np.mean(row[1:], axis=0)])
    top, chance = np.transpose(effects, (1, 2, 0))
    signs = rng.choice([-1.0, 1.0], (999, len(top)))
    return xr.Dataset(
        mean_interval(top).variables("most_attended", "fraction")
        | mean_interval(chance).variables("random", "fraction")
        | mean_interval(top - chance).variables("excess", "fraction")
        | {"p_value": ("fraction", p_value((top - chance).sum(axis=0), signs @ (top - chance)))},
        {"fraction": shares},
    )


def _without_tokens(value: Any, removed: np.ndarray, fill: float | None) -> Any:
    if not isinstance(value, Tensor) or value.shape[:2] != removed.shape:
        return value
    mask = torch.from_numpy(removed).to(value.device)
    if fill is None:
        return value[~mask].unflatten(0, (len(value), -1))
    return value.index_put((mask,), value.new_tensor(fill)) if value.is_floating_point() else value


def _without_members(dataset: xr.Dataset, removed: np.ndarray) -> xr.Dataset:
    name, gone = (
        ("status", Status.SILENT) if token_dimension(dataset) == "sensor" else ("energy", np.nan)
    )
    variable = dataset[name].transpose(..., token_dimension(dataset))
    return dataset.assign({name: variable.copy(data=np.where(removed, gone, variable))})


def reinitialised(model: nn.Module, seed: int = 0) -> nn.Module:
    """Return a copy of a model with new random weights: the null of any analysis.

    Modules that can, reset themselves as their constructor did. Any other parameter is drawn from
    a Gaussian with its own mean and spread. Other buffers, such as scales of the data, are kept.
    """
    fresh = copy.deepcopy(model)
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())), torch.no_grad():
        torch.manual_seed(seed)
        for parameter in fresh.parameters():
            if parameter.is_floating_point() and parameter.numel():
                parameter.normal_(parameter.mean().item(), parameter.std(correction=0).item())
        for module in reversed(list(fresh.modules())):  # a parent may overrule its children
            for name in ("reset_parameters", "_reset_parameters"):
                getattr(module, name, lambda: None)()
    return fresh


def against_untrained(
    analysis: Callable[[nn.Module], Any], model: nn.Module, draws: int = 1, seed: int = 0
) -> Any:
    """Run ``analysis(model)``, and again on :func:`reinitialised` copies.

    Returns
    -------
    Dataset or DataArray
        The results along ``weights``: ``"trained"``, ``"untrained"``, ``"untrained 2"`` and so on.

    Examples
    --------
    >>> layer, x = nn.TransformerEncoderLayer(8, 2, batch_first=True), torch.randn(5, 6, 8)
    >>> against_untrained(lambda m: head_ablation(m, x), layer).effect.dims
    ('weights', 'layer', 'head')
    """
    results = [analysis(model)]
    results += [analysis(reinitialised(model, seed + k)) for k in range(count("draws", draws))]
    names = ["trained", "untrained", *(f"untrained {k}" for k in range(2, draws + 1))]
    joined = xr.concat(results, "weights", coords="different", compat="equals", join="outer")
    return joined.assign_coords(weights=names)
