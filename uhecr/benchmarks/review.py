"""A report on one trained network and one dataset, with no training and no simulation."""

from pathlib import Path
from typing import Any

import xarray as xr
from matplotlib.colors import CenteredNorm

from uhecr import data, interpret, models, plot, training
from uhecr.benchmarks.study import Results, Study, quote

_ATTRIBUTED = {"event": 32, "sky": 4}
Rows = list[dict[str, str]]


def review(
    model: Any,
    dataset: xr.Dataset,
    folder: Path,
    limit: int = 1000,
    seed: int = 0,
    cluster: Any = None,
) -> None:
    """Write a study's folder from the first ``limit`` events or skies."""
    dimension = "sky" if "sky" in dataset.dims else "event"
    if limit < 1:
        raise ValueError(f"limit must be positive, got {limit}")
    dataset = dataset.isel({dimension: slice(limit)})
    prediction = training.predict(model, dataset)  # refuses data that do not fit the model
    configuration = {"study": "review", "data": data.fingerprint(dataset), "seed": seed}
    with Study(folder, configuration | {"model": models.fingerprint(model)}) as study, plot.style():
        outside = int((~prediction["in_range"]).sum())
        verdict = f"{outside} of {dataset.sizes[dimension]} examples lie outside the trained range."
        page = plot.Report(f"What did this {type(model).__name__} learn?", study.folder)
        page.text(f"{verdict} Brackets are 95% intervals for this one set of weights.", lead=True)
        if dimension == "sky":
            results, rows = _skies(page, model, dataset, seed, cluster)
        else:
            results, rows = _showers(page, model, dataset, prediction, seed)
        few = dataset.isel({dimension: slice(_ATTRIBUTED[dimension])})
        found = interpret.against_untrained(
            lambda m: interpret.attributions(m, few, draws=1, seed=seed, cluster=cluster),
            model,
            seed=seed,
        )
        rows += _attributions(page, found)
        page.table(rows, "The numbers, each with its null.")
        page.write()
        results |= {"prediction": prediction, "attributions": found}
        study.finish(results, {"verdict": verdict, "numbers": rows}, rows)


def _row(name: str, value: str, null: str) -> dict[str, str]:
    return {"Quantity": name, "Value": value, "Null": null}


def _showers(
    page: plot.Report, model: Any, showers: xr.Dataset, prediction: xr.Dataset, seed: int
) -> tuple[Results, Rows]:
    results, rows, grid = {}, [], model.grid
    if any(name in showers and showers[name].notnull().any() for name in model.targets):
        results["accuracy"] = accuracy = interpret.accuracy(prediction, showers)
        for target in accuracy["target"].values:
            part = accuracy.sel(target=target)
            name = f"Resolution of {target} [{part['unit'].item()}]"
            rows.append(_row(name, quote(part, "resolution", 3), "–"))
            rows.append(_row(f"Pull width of {target}", quote(part, "pull_width"), "1 if honest"))
    if (encoding := getattr(model, "positional_encoding", None)) is not None:
        cosine = interpret.cosine_similarity(encoding, grid)
        results["cosine"] = cosine.to_dataset()
        caption = "The cosine between the encoding of the red sensor and all others."
        page.figure("cosine_similarity", plot.cosine_panels(cosine), caption)
        if grid.has_orbits:
            results["orbits"] = test = interpret.orbit_test(encoding, grid, seed=seed)
            caption = (
                "The orbit score against permuted sensors. Occupancy alone can pass this test."
            )
            page.figure("orbit_test", plot.null_test(test), caption)
            rows.append(_row("Orbit score", quote(test, "score"), f"p = {test['p_value']:.2g}"))
    if grid.has_orbits:
        results["equivariance"] = error = interpret.equivariance_error(model, showers)
        for target in error["target"].values:
            part = error.sel(target=target)
            null = f"{part['null']:.3g} between unrelated events"
            rows.append(_row(f"Equivariance error of {target}", quote(part, "error", 3), null))
    return results, rows


def _skies(
    page: plot.Report, model: Any, skies: xr.Dataset, seed: int, cluster: Any
) -> tuple[Results, Rows]:
    attention = interpret.attention(model, skies, cluster=cluster).isel(layer=-1)
    sources, angles = getattr(model.scenario, "sources", None), (skies["l"], skies["b"])
    heads = interpret.head_summary(attention, *angles, sources, seed=seed)
    results = {"maps": interpret.sky_map(attention, *angles), "heads": heads}
    caption = "Mean relative attention of each head. It shows where the network looks."
    page.figure("attention_maps", plot.attention_maps(results["maps"], sources), caption)
    rows = [
        _row(
            f"Concentration of head {k}", quote(head, "concentration"), f"p = {head['p_value']:.2g}"
        )
        for k, head in ((k, heads.sel(head=k)) for k in heads["head"].values)
    ]
    if "is_signal" in skies and skies["is_signal"].any():
        split = interpret.separation(
            attention.mean("head"), skies["is_signal"], match=skies, seed=seed
        )
        page.figure("separation", plot.separation(split), "Summed attention, over all heads.")
        null = f"{quote(split, 'matched_ratio')} against matched background"
        rows.append(_row("Signal over background", quote(split, "ratio"), null))
        rows.append(_row("AUC", quote(split, "auc", 3), f"p = {split['p_value']:.2g}"))
        results["separation"] = split
    return results, rows


def _attributions(page: plot.Report, found: xr.Dataset) -> Rows:
    caption = f"Shares of the integrated gradients, from a baseline of {found.attrs['baseline']}."
    page.figure("importance", plot.intervals(found, "importance", "weights"), caption)
    if "sensor" in found.dims:
        mean = found["total"].sel(weights="trained").fillna(0).mean("event", keep_attrs=True)
        ax = plot.hex_map(mean, cmap="RdBu_r", norm=CenteredNorm())
        page.figure("attributions", ax, "Each sensor's mean attribution to the first target.")
    trained, untrained = (
        [
            quote(found.sel(weights=weights, feature=f), "importance")
            for f in found["feature"].values
        ]
        for weights in ("trained", "untrained")
    )
    return [
        _row(f"Importance of {feature}", value, f"{null} untrained")
        for feature, value, null in zip(found["feature"].values, trained, untrained, strict=True)
    ]
