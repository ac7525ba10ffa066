"""The numbers of the attention study."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from uhecr import geometry, interpret, physics, simulate, stats, training
from uhecr.benchmarks.attention.options import Size
from uhecr.benchmarks.study import Results, stack

TYPICAL_RIGIDITY = 5.0  # EV: nitrogen at 35 EeV
_EXACT_DRAWS = 200
_BRIGHTEST = 3


def prior_widths(scenario: simulate.SkyScenario) -> np.ndarray:
    """Return the standard deviation of each parameter's prior."""
    fraction = [np.ptp(scenario.signal_fraction) / 12**0.5] * scenario.draws_fraction
    return np.append(scenario.prior_width, fraction)


def last_attention(model: Any, skies: xr.Dataset) -> xr.DataArray:
    """Return the last layer's relative attention (sample, head, token)."""
    return interpret.attention(
        model, skies, layers=f"summary.layers.{model.settings['depth'] - 1}"
    )[0]


def measure_attention(model: Any, skies: xr.Dataset, seed: int) -> Results:
    """Map the attention, separate signal from background, and run the controls."""
    scenario, few = model.scenario, skies.isel(sky=slice(skies.sizes["sky"] // 5))
    isotropic = replace(scenario, signal_fraction=0.0).sample(few.sizes["sky"], seed + 1)
    runs = {
        "trained": (model, skies),
        "untrained": (interpret.reinitialised(model, seed), few),
        "isotropic": (model, isotropic),
    }
    maps, heads, separation, together = {}, {}, {}, {}
    for name, (network, part) in runs.items():
        attention = last_attention(network, part)
        maps[name] = interpret.sky_map(attention, part["l"], part["b"])
        heads[name] = interpret.head_summary(attention, part["l"], part["b"], scenario.sources)
        heads[name]["negative_tokens"] = attention["negative_share"].reset_coords(drop=True)
        if name != "isotropic":
            separation[name] = interpret.separation(attention, part["is_signal"], match=part)
            together[name] = interpret.separation(
                attention.mean("head"), part["is_signal"], match=part
            )

    def joined(results: Results) -> xr.Dataset:
        numbered = {
            k: r.assign_coords(sample=np.arange(r.sizes.get("sample", 0)))
            for k, r in results.items()
        }
        return stack(numbered, "run").drop_vars(
            ["negative_share", "layer", "approximate"], errors="ignore"
        )

    return {
        "maps": joined(maps),
        "heads": joined(heads),
        "separation": joined(separation),
        "all_heads": joined(together),
        "best_classifier": _best_classifier(scenario, few),
        "approximation": interpret.approximation_error(model, skies.isel(sky=slice(4))).isel(
            layer=-1
        ),
        "images": _images(scenario, skies),
        "sources": scenario.sources,
        "example": skies.isel(sky=0),
    }


def _best_classifier(scenario: simulate.SkyScenario, skies: xr.Dataset) -> xr.Dataset:
    scores: dict[str, list[xr.DataArray]] = {"prior": [], "truth": []}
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
    return stack(limits, "knowing")[["auc", "auc_low", "auc_high"]]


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


def measure_attributions(model: Any, skies: xr.Dataset, seed: int) -> xr.Dataset:
    """Rank the inputs by their part in the attention on the signal, trained and untrained."""

    def rank(network: Any) -> xr.Dataset:
        found = interpret.attributions(network, skies, draws=1, seed=seed)
        magnitudes = np.stack([abs(found[name]).sum("particle") for name in model.inputs], axis=-1)
        lead = stats.bootstrap(lambda m: -np.diff(m.sum(axis=0)) / max(m.sum(), 1e-30), magnitudes)
        kept = found[["importance", "importance_low", "importance_high"]]
        kept = kept.assign(convergence_error=found["convergence_error"].max())
        return kept.assign(lead.variables("lead", "step"))

    return interpret.against_untrained(rank, model, seed=seed)


def measure_posterior(model: Any, skies: xr.Dataset, size: Size, seed: int) -> Results:
    """Check the network's posteriors, and compare the first few with the exact ones."""
    scenario, widths, few = (
        model.scenario,
        prior_widths(model.scenario),
        skies.isel(sky=slice(size.exact)),
    )
    posterior = training.predict(model, skies)
    both = {
        "network": model.sample(few, _EXACT_DRAWS),
        "exact": simulate.exact_posterior(scenario, few, _EXACT_DRAWS, seed),
    }
    errors = [
        ((p["coefficients"].mean("draw") - few["coefficients"]) / scenario.prior_width) ** 2
        for p in both.values()
    ]
    ratio = stats.bootstrap(lambda ours, best: np.sqrt(ours.mean() / best.mean()), *errors)
    compared = stack(
        {name: interpret.contraction(p, few, widths) for name, p in both.items()}, "approach"
    )

    l, b = geometry.pixel_centres(3)
    dec = geometry.galactic_to_equatorial(l, b)[1]
    l, b = (angle[physics.observatory(scenario.site).exposure(dec) > 0] for angle in (l, b))
    fields = {
        "true": few["coefficients"][0],
        "inferred": posterior["coefficients"][0].mean("draw"),
        "base": 0 * scenario.prior_width,
    }
    ends = scenario.backtrack(l, b, TYPICAL_RIGIDITY, np.array(list(fields.values())))
    deflections = xr.Dataset(
        {
            "l": ("ray", l),
            "b": ("ray", b),
            "l_out": (("field", "ray"), ends[0]),
            "b_out": (("field", "ray"), ends[1]),
        },
        {"field": list(fields)},
    )
    return {
        "calibration": interpret.calibration(posterior, skies),
        "contraction": interpret.contraction(posterior, skies, widths),
        "against_exact": compared.assign(ratio.variables("error_ratio")).assign_attrs(
            skies=size.exact
        ),
        "example_posteriors": stack({name: p.isel(sky=0) for name, p in both.items()}, "approach"),
        "deflections": deflections,
    }
