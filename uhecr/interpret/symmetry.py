"""Whether a model's predictions respect a symmetry, and whether its encodings are used."""

from typing import Any

import numpy as np
import torch
import xarray as xr

from uhecr._arrays import as_array, ratio
from uhecr.data.feeding import batches, evaluating, model_outputs
from uhecr.data.showers import transform_showers
from uhecr.geometry.lattices import as_layout
from uhecr.interpret.encodings import encodings_on_layout
from uhecr.stats.resampling import bootstrap, mean_interval, permutations_within


def equivariance_error(
    model: Any, showers: xr.Dataset, level: float = 0.95, seed: int = 0
) -> xr.Dataset:
    r"""Measure how much predictions change when the showers are turned or mirrored.

    The error is the root mean square of :math:`f(g x) - f(x)` over events x and over all the
    layout's symmetries g but the identity. It is zero for a model that predicts invariants, such
    as Xmax, in an invariant way.

    Parameters
    ----------
    model : Module or callable
        Takes a batch of graphs, or follows :class:`uhecr.data.DatasetModel`.

    Returns
    -------
    Dataset
        Along ``target``: ``error`` in the target's units; ``null``, the same difference between
        unrelated events; and ``relative``, their ratio. Intervals are from a bootstrap over
        events. ``by_symmetry`` splits the error by g, and ``largest`` is the worst change.

    Examples
    --------
    >>> from uhecr import models, simulate
    >>> showers = simulate.showers(8)
    >>> bool((equivariance_error(models.HexConvNet(showers), showers).relative < 1e-3).all())
    True
    """
    symmetries = len(as_layout(showers).matrices)
    if symmetries < 2:
        raise ValueError("the sensors' layout has no symmetry to test")
    outputs = [
        _columns(model_outputs(model, transform_showers(showers, g))) for g in range(symmetries)
    ]
    values = np.array([np.stack(list(output.values()), axis=-1) for output in outputs])
    change = values - values[0]
    squared = (change[1:] ** 2).mean(axis=0)

    def unrelated(original: np.ndarray) -> np.ndarray:
        return np.sqrt(2 * original.var(axis=0))

    def error(squared: np.ndarray) -> np.ndarray:
        return np.sqrt(squared.mean(axis=0))

    def relative(squared: np.ndarray, original: np.ndarray) -> np.ndarray:
        return ratio(error(squared), unrelated(original))

    options: dict[str, Any] = {"level": level, "seed": seed, "resamples": 400}
    return xr.Dataset(
        bootstrap(error, squared, **options).variables("error", "target")
        | bootstrap(relative, squared, values[0], **options).variables("relative", "target")
        | {
            "null": ("target", unrelated(values[0])),
            "largest": ("target", abs(change).max(axis=(0, 1))),
            "by_symmetry": (("symmetry", "target"), np.sqrt((change**2).mean(axis=1))),
        },
        {"target": list(outputs[0]), "symmetry": np.arange(symmetries)},
        {"level": level},
    )


def _columns(outputs: xr.Dataset) -> dict[str, np.ndarray]:
    """Split predictions into one column for each number, leaving out uncertainties."""
    columns: dict[str, np.ndarray] = {}
    for name, values in outputs.items():
        if not str(name).endswith("_error"):
            table = values.values.reshape(len(values), -1).T
            names = [name] if len(table) == 1 else [f"{name}_{k}" for k in range(len(table))]
            columns |= dict(zip(map(str, names), table, strict=True))
    return columns


def encoding_intervention(
    model: Any,
    showers: xr.Dataset,
    encoding: torch.Tensor | None = None,
    draws: int = 3,
    level: float = 0.95,
    seed: int = 0,
) -> xr.Dataset:
    """Measure the loss when the positional encodings are replaced.

    If the model uses its encodings only through their orbits, the first two replacements cost
    nothing and the last two cost much:

    - ``orbit mean``: each sensor gets the mean of its orbit;
    - ``within orbits``: encodings are shuffled inside each orbit;
    - ``between orbits``: each sensor gets the encoding of a random sensor of another orbit;
    - ``global mean``: all sensors get the same encoding.

    Parameters
    ----------
    model : Module
        With a method ``loss(batch)`` for each event. Its weights are restored afterwards.
    encoding : Tensor (sensor, feature), optional
        The model's parameter, or a view of it; ``model.positional_encoding`` by default.
    draws : int
        Random replacements to average over.

    Returns
    -------
    Dataset
        The ``baseline`` loss, and along ``intervention`` its ``increase``, paired event by event,
        with Student's interval.
    """
    if not hasattr(model, "loss") or (
        encoding is None and not hasattr(model, "positional_encoding")
    ):
        raise TypeError(
            f"{type(model).__name__} needs a method loss(batch), and an attribute "
            "positional_encoding unless encoding= is given"
        )
    weight = (model.positional_encoding if encoding is None else encoding).detach()
    original, layout = encodings_on_layout(weight.clone(), showers)
    orbit, rng = layout.orbit, np.random.default_rng(seed)
    same = orbit == orbit[:, None]
    strangers = (rng.random((draws, *same.shape)) * ~same).argmax(axis=-1)
    replacements = {
        "orbit mean": [same @ original / same.sum(axis=1, keepdims=True)],
        "within orbits": original[permutations_within(orbit, draws, rng)],
        "between orbits": original[strangers],
        "global mean": [np.tile(original.mean(axis=0), (len(orbit), 1))],
    }

    def loss(batch: Any, values: np.ndarray) -> np.ndarray:
        weight.copy_(torch.as_tensor(values))
        return as_array(model.loss(batch))

    parts = []
    try:
        with evaluating(model), torch.no_grad():
            for batch in batches(model, showers):
                tables = [[original], *replacements.values()]
                parts.append([np.mean([loss(batch, v) for v in table], axis=0) for table in tables])
    finally:
        weight.copy_(torch.as_tensor(original))
    losses = np.concatenate(parts, axis=1).T
    if not np.isfinite(losses).all():
        raise ValueError("the loss is not finite for every event: do all have true targets?")
    return xr.Dataset(
        mean_interval(losses[:, 0], level).variables("baseline")
        | mean_interval(losses[:, 1:] - losses[:, :1], level).variables("increase", "intervention"),
        {"intervention": list(replacements)},
        {"level": level},
    )
