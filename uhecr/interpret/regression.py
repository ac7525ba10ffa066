"""Bias, resolution and pulls of predictions."""

from typing import Any

import numpy as np
import xarray as xr

from uhecr.stats.resampling import bootstrap


def residuals(prediction: xr.Dataset, truth: xr.Dataset) -> xr.Dataset:
    """Return ``residual`` and ``pull`` (event, target) of the targets that both datasets hold.

    A target is a variable with an uncertainty ``<target>_error``. For a log-normal one the
    residual is ln(prediction / truth), and otherwise the difference.
    """
    targets = [str(n) for n in prediction if f"{n}_error" in prediction and n in truth]
    if not targets:
        raise ValueError(f"the truth holds none of the predicted variables {list(prediction)}")
    xr.align(prediction["event"], truth["event"], join="exact")
    columns, errors, units = [], [], []
    for name in targets:
        value, true, error = (
            prediction[name],
            truth[name].values,
            prediction[f"{name}_error"].values,
        )
        relative = value.attrs.get("distribution") == "lognormal"
        columns.append(np.log(value.values / true) if relative else value.values - true)
        errors.append(error / value.values if relative else error)
        units.append("relative" if relative else value.attrs.get("units", "1"))
    dims, residual = ("event", "target"), np.stack(columns, axis=-1)
    return xr.Dataset(
        {"residual": (dims, residual), "pull": (dims, residual / np.stack(errors, axis=-1))},
        {"event": prediction["event"].values, "target": targets, "unit": ("target", units)},
    )


def accuracy(
    prediction: xr.Dataset, truth: xr.Dataset, level: float = 0.95, seed: int = 0
) -> xr.Dataset:
    """Summarise the :func:`residuals` of each target, over the events whose truth is known.

    Returns
    -------
    Dataset
        Along ``target``, with bootstrap intervals: ``bias``, ``resolution`` (the standard
        deviation), ``pull_mean``, ``pull_width`` and ``coverage`` of the ±1σ interval. Honest
        uncertainties give pulls of mean 0 and width 1, and a coverage of 0.683.

    Examples
    --------
    >>> truth = xr.Dataset({"size": ("event", [1.0, 2.0])})
    >>> prediction = truth.assign(size=("event", [2.0, 5.0]), size_error=("event", [1.0, 1.0]))
    >>> result = accuracy(prediction, truth)
    >>> result.bias.item(), result.resolution.item()
    (2.0, 1.0)
    """
    table, rows = residuals(prediction, truth), []
    statistics: dict[str, tuple[str, Any]] = {
        "bias": ("residual", np.mean),
        "resolution": ("residual", np.std),
        "pull_mean": ("pull", np.mean),
        "pull_width": ("pull", np.std),
        "coverage": ("pull", lambda pull: np.mean(abs(pull) < 1)),
    }
    for target in table["target"].values:
        known = table.sel(target=target).dropna("event")
        if known.sizes["event"]:
            variables: dict[str, Any] = {"events": known.sizes["event"]}
            for name, (column, statistic) in statistics.items():
                estimate = bootstrap(
                    statistic, known[column], resamples=400, level=level, seed=seed
                )
                variables |= estimate.variables(name)
            rows.append(xr.Dataset(variables, {"target": [target]}))
    if not rows:
        raise ValueError("no event has a known true value")
    result = xr.concat(rows, "target", data_vars="all")
    return result.assign_coords(unit=table["unit"].sel(target=result["target"])).assign_attrs(
        level=level
    )
