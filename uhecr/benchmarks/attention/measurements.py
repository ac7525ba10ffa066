"""The numbers of the attention study."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from uhecr import geometry, interpret, simulate, stats, training
from uhecr.benchmarks.attention.options import Size
from uhecr.benchmarks.study import Results, stack

TYPICAL_RIGIDITY = 5.0  # EV: nitrogen at 35 EeV
_BRIGHTEST = 3


def has_likelihood(model: Any) -> bool:
    """Tell whether a network's skies are this package's, whose exact limit is known."""
    return isinstance(model.scenario, simulate.SkyScenario)


def last_attention(model: Any, skies: xr.Dataset) -> xr.DataArray:
    """Return the last layer's relative attention (sample, head, token)."""
    return interpret.attention(
        model, skies, layers=f"summary.layers.{model.settings['depth'] - 1}"
    )[0]


def measure_attention(model: Any, skies: xr.Dataset, size: Size, seed: int) -> Results:
    """Map the attention, separate signal from background, attribute it, and run the controls."""
    scenario, few = model.scenario, skies.isel(sky=slice(max(5, skies.sizes["sky"] // 5)))
    runs = {"trained": (model, skies), "untrained": (interpret.reinitialised(model, seed), few)}
    results = {
        "approximation": interpret.approximation_error(model, few.isel(sky=slice(2))).isel(
            layer=-1
        ),
        "attributions": _attributions(model, skies.isel(sky=slice(size.exact)), seed),
        "example": skies.isel(sky=0),
    }
    if has_likelihood(model):
        isotropic = replace(scenario, signal_fraction=0.0).sample(few.sizes["sky"], seed + 1)
        runs["isotropic"], results["sources"] = (model, isotropic), scenario.sources
    labelled = has_likelihood(model) and "source" in skies
    found: dict[str, Results] = defaultdict(dict)
    for name, (network, part) in runs.items():
        attention, angles = last_attention(network, part), (part["l"], part["b"])
        if labelled and name == "trained":
            first = skies.isel(sky=slice(size.limit))
            results["best_classifier"] = _best_classifier(scenario, first, attention[: size.limit])
            results["images"] = _images(scenario, skies)
        heads = interpret.head_summary(attention, *angles, results.get("sources"))
        heads["negative_tokens"] = attention["negative_share"].reset_coords(drop=True)
        found["heads"][name], found["maps"][name] = heads, interpret.sky_map(attention, *angles)
        if "is_signal" in part and part["is_signal"].any():
            for key, values in (("separation", attention), ("all_heads", attention.mean("head"))):
                split = interpret.separation(values, part["is_signal"], match=part)
                found[key][name] = split.assign_coords(sample=np.arange(split.sizes["sample"]))
    unused = ["negative_share", "layer", "approximate"]
    return results | {
        key: stack(by_run, "run").drop_vars(unused, errors="ignore")
        for key, by_run in found.items()
    }


def _best_classifier(
    scenario: simulate.SkyScenario, skies: xr.Dataset, attention: xr.DataArray
) -> xr.Dataset:
    """The AUC of the exact signal probabilities, and of the attention on the same skies."""
    scores: dict[str, Any] = {"attention": attention.mean("head"), "prior": [], "truth": []}
    for k in range(skies.sizes["sky"]):
        sky = skies.isel(sky=k)
        likelihood = simulate.SkyLikelihood(scenario, sky)
        # The ranking does not depend on the signal fraction.
        scores["prior"].append(likelihood.signal_probability(None, 0.1))
        scores["truth"].append(likelihood.signal_probability(sky["coefficients"], 0.1))
    limits = {
        name: interpret.separation(np.array(rows), skies["is_signal"])
        for name, rows in scores.items()
    }
    return stack(limits, "knowing")[["auc", "auc_low", "auc_high"]].assign_attrs(
        skies=skies.sizes["sky"]
    )


def _images(scenario: simulate.SkyScenario, skies: xr.Dataset) -> xr.Dataset:
    """The densest pixel of the signal of each of the sources that give the most."""
    source, centres = skies["source"].values, np.array(geometry.pixel_centres(8))
    counts = np.bincount(source[source >= 0], minlength=scenario.sources.sizes["source"])
    brightest = [k for k in np.argsort(-counts)[:_BRIGHTEST] if counts[k]]
    pixels = [
        geometry.pixel_of(8, skies["l"].values[source == k], skies["b"].values[source == k])
        for k in brightest
    ]
    l, b = centres[:, [np.bincount(pixel).argmax() for pixel in pixels]]
    columns = {"l": l, "b": b, "share": counts[brightest] / counts.sum()}
    names = {"name": ("image", scenario.sources["name"].values[brightest])}
    return xr.Dataset({name: ("image", values) for name, values in columns.items()}, names)


def _attributions(model: Any, skies: xr.Dataset, seed: int) -> xr.Dataset:
    """Rank the inputs by their part in the attention on the signal, or else in the first output."""

    def rank(network: Any) -> xr.Dataset:
        found = interpret.attributions(network, skies, draws=1, seed=seed)
        magnitudes = np.stack([abs(found[name]).sum("particle") for name in model.inputs], axis=-1)
        lead = stats.bootstrap(lambda m: -np.diff(m.sum(axis=0)) / max(m.sum(), 1e-30), magnitudes)
        kept = found[["importance", "importance_low", "importance_high"]]
        kept = kept.assign(convergence_error=found["convergence_error"].max())
        return kept.assign(lead.variables("lead", "step"))

    return interpret.against_untrained(rank, model, seed=seed)


def measure_posterior(model: Any, skies: xr.Dataset, size: Size, seed: int) -> Results:
    """Check the network's posteriors, and compare the first few with any exact ones."""
    scenario, few = model.scenario, skies.isel(sky=slice(size.exact))
    posterior, widths = training.predict(model, skies), scenario.parameter_widths
    both = {"network": model.sample(few, size.draws)}
    results = {
        "calibration": interpret.calibration(posterior, skies),
        "contraction": interpret.contraction(posterior, skies, widths),
    }
    if has_likelihood(model):
        both["exact"] = simulate.exact_posterior(scenario, few, size.draws, seed)
        means = (p["coefficients"].mean("draw") for p in both.values())
        errors = [((mean - few["coefficients"]) / scenario.prior_width) ** 2 for mean in means]
        ratio = stats.bootstrap(lambda ours, best: np.sqrt(ours.mean() / best.mean()), *errors)
        compared = stack(
            {n: interpret.contraction(p, few, widths) for n, p in both.items()}, "approach"
        )
        compared = compared.assign(ratio.variables("error_ratio"))
        results["against_exact"] = compared.assign_attrs(skies=few.sizes["sky"])
        inferred = posterior["coefficients"][0].mean("draw")
        results["deflections"] = _deflections(scenario, few["coefficients"][0], inferred)
    examples = stack({name: p.isel(sky=0) for name, p in both.items()}, "approach")
    return results | {"example_posteriors": examples}


def _deflections(scenario: simulate.SkyScenario, true: Any, inferred: Any) -> xr.Dataset:
    l, b = geometry.pixel_centres(3)
    seen = scenario.observatory.exposure(geometry.galactic_to_equatorial(l, b)[1]) > 0
    fields = {"true": true, "inferred": inferred, "base": 0 * true}
    ends = scenario.backtrack(l[seen], b[seen], TYPICAL_RIGIDITY, np.array(list(fields.values())))
    rays = {"l": ("ray", l[seen]), "b": ("ray", b[seen])}
    outside = {"l_out": (("field", "ray"), ends[0]), "b_out": (("field", "ray"), ends[1])}
    return xr.Dataset({**rays, **outside}, {"field": list(fields)})
