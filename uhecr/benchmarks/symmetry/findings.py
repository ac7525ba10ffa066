"""What the symmetry study's numbers say, in words and tables."""

from typing import Any

import numpy as np
import xarray as xr

from uhecr import stats
from uhecr.benchmarks.study import Results, group, quote
from uhecr.benchmarks.symmetry.measurements import over_seeds

# The encodings count as symmetric in use if taking away their asymmetric part costs at most this
# share of what the wrong orbit costs.
_ASYMMETRIC_SHARE = 0.1
_INNER_ORBITS = (1, 2, 3)


def gap_to_shuffled(orbits: xr.Dataset) -> xr.Dataset:
    """Return the score of the Transformer minus that of the shuffled-label run.

    With one seed its interval joins the far ends of the two scores' intervals.
    """
    true, shuffled = (orbits.sel(run=run, drop=True) for run in ("transformer", "shuffled_labels"))
    gap = stats.Estimate(
        (true["score"] - shuffled["score"]).values,
        (true["score_low"] - shuffled["score_high"]).values,
        (true["score_high"] - shuffled["score_low"]).values,
    )
    return over_seeds(xr.Dataset(gap.variables("gap", "seed")))


def verdict(orbits: xr.Dataset, intervention: xr.Dataset) -> tuple[bool, str]:
    """Judge whether the symmetry was learned, from results that have a ``seed`` dimension."""
    gap, scores, cost = gap_to_shuffled(orbits), over_seeds(orbits), over_seeds(intervention)
    wrong, mean = (cost.sel(intervention=name) for name in ("between orbits", "orbit mean"))
    beyond_occupancy = bool(gap["gap_low"] > 0)
    used = bool(wrong["increase_low"] > 0)
    symmetric = bool(mean["increase_high"] < _ASYMMETRIC_SHARE * wrong["increase"])
    learned = beyond_occupancy and used and symmetric
    score, control = (
        quote(scores.sel(run=run), "score") for run in ("transformer", "shuffled_labels")
    )
    sentences = [
        "The Transformer learned the symmetry of the array."
        if learned
        else "This run does not show that the Transformer learned the symmetry of the array.",
        f"Its orbit score is {score}, against {control} with shuffled labels; the gap of "
        f"{quote(gap, 'gap')} is {'more' if beyond_occupancy else 'not clearly more'} than sensor "
        "occupancy explains.",
        f"Encodings from the wrong orbit change the loss by {quote(wrong, 'increase')}, so the "
        f"network {'relies on them' if used else 'is not shown to use them'}.",
    ]
    if used:
        sentences.append(
            f"Replacing each by its orbit's mean changes it by {quote(mean, 'increase', 3)}, so "
            + (
                "nearly all that it takes from them is symmetric."
                if symmetric
                else "it also relies on differences within orbits."
            )
        )
    return learned, " ".join(sentences)


def conclusion(results: Results) -> tuple[bool | None, str]:
    """Return the :func:`verdict`, or that the array has no symmetry to learn."""
    if "orbits" not in results:
        return None, "The array has no symmetry, so the maps are drawn without tests of one."
    return verdict(results["orbits"], results["intervention"])


def inner_orbits(test: xr.Dataset) -> dict[str, str]:
    """Return table cells of one orbit test: its score, and the cosines of the inner orbits."""
    cells = {"Score": quote(test, "score")}
    for orbit in set(_INNER_ORBITS) & set(test["orbit"].values):
        cells[f"Within orbit {orbit}"] = quote(test.sel(orbit=orbit), "within")
    return cells | {"Between orbits": quote(test, "between")}


def orbit_rows(orbits: xr.Dataset) -> list[dict[str, str]]:
    """Return the table of orbit tests; with several seeds, p is the largest of them."""
    mean, largest = over_seeds(orbits), orbits["p_value"].max("seed")
    return [
        {"Run": run, **inner_orbits(mean.sel(run=run)), "p": f"{float(largest.sel(run=run)):.2g}"}
        for run in map(str, orbits["run"].values)
    ]


def in_units(result: xr.Dataset, name: str) -> str:
    """Quote one target's estimate, in percent if the target is judged relatively."""
    unit = str(result["unit"].values)
    if unit == "relative":
        return quote(result, name, 1, 100) + " %"
    if unit == "1":  # a user's own target, of any size
        return quote(result, name, max(1, 2 - int(np.log10(float(result["resolution"]) + 1e-9))))
    return f"{quote(result, name, 1)} {unit.replace('cm2', 'cm²')}"


def accuracy_rows(accuracy: xr.Dataset) -> list[dict[str, str]]:
    """Return the table of resolution, bias and pulls."""
    return [
        {
            "Target": str(target),
            "Model": str(model),
            "Resolution": in_units(cell := accuracy.sel(model=model, target=target), "resolution"),
            "Bias": in_units(cell, "bias"),
            "Pull width": quote(cell, "pull_width"),
            "Within 1σ": quote(cell, "coverage"),
        }
        for target in accuracy["target"].values
        for model in accuracy["model"].values
    ]


def model_rows(results: Results) -> list[dict[str, str]]:
    """Return the short comparison of the models on the first target."""
    accuracy, cost = (over_seeds(results[name]) for name in ("accuracy", "cost"))
    target, rows = str(results["residuals"]["target"].values[0]), []
    for model in map(str, accuracy["model"].values):
        cell, cells = accuracy.sel(model=model, target=target), ["–"] * 4
        if model in cost["model"]:
            spent = cost.sel(model=model)
            if error := results.get("equivariance"):
                cells[0] = f"{float(error['error'].sel(model=model, target=target).mean()):.2g}"
            cells[1:] = [
                f"{float(spent[name]):,.0f}" for name in ("weights", "events_seen", "seconds")
            ]
        rows.append(
            {"Model": model, f"Resolution of {target}": in_units(cell, "resolution")}
            | dict(
                zip(("Equivariance error", "Weights", "Events seen", "Seconds"), cells, strict=True)
            )
        )
    return rows


def summary(results: Results) -> dict[str, Any]:
    """Return the headline numbers, averaged over seeds, as plain values."""

    def plain(result: xr.Dataset, by: str) -> dict[str, Any]:
        return {
            str(key): {name: v.values.tolist() for name, v in result.sel({by: key}).items()}
            for key in result[by].values
        }

    def averaged(name: str) -> xr.Dataset:
        return over_seeds(results[name])

    def by_model_and_target(result: xr.Dataset) -> dict[str, Any]:
        return {str(m): plain(result.sel(model=m), "target") for m in result["model"].values}

    learned, words = conclusion(results)
    headline: dict[str, Any] = {
        "symmetry_learned": learned,
        "verdict": words,
        "seeds": results["cost"]["seed"].values.tolist(),
        "accuracy": by_model_and_target(averaged("accuracy")),
        "cost": plain(averaged("cost"), "model"),
    }
    if orbits := results.get("orbits"):
        headline |= {
            **{str(name): float(value) for name, value in gap_to_shuffled(orbits).items()},
            "orbits": plain(averaged("orbits").drop_dims(["permutation", "other_orbit"]), "run"),
            "intervention": plain(averaged("intervention"), "intervention"),
            "equivariance": by_model_and_target(averaged("equivariance").drop_dims("symmetry")),
        }
    if real := group(results, "real"):
        compared = [name for name in ("energy", "xmax") if name in real]
        headline["real"] = {n: plain(real[n], "model") for n in compared}
    return headline
