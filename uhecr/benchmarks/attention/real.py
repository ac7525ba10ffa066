"""The attention study on an observed list."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy.stats import spearmanr

from uhecr import geometry, interpret, simulate, stats
from uhecr.benchmarks.attention.measurements import last_attention
from uhecr.benchmarks.attention.options import Size
from uhecr.benchmarks.study import Results, stack

_FRACTION_PRIOR = (0.0, 0.2)


def matching_scenario(events: xr.Dataset, **settings: Any) -> simulate.SkyScenario:
    """Return a scenario with a list's threshold and size, and an unknown signal fraction."""
    return simulate.SkyScenario(
        threshold=float(events["energy"].min()),
        n_particles=events.sizes["particle"],
        signal_fraction=_FRACTION_PRIOR,
        with_xmax=False,
        **settings,
    )


def _descriptors(skies: xr.Dataset) -> xr.DataArray:
    """Simple features of each sky, in which a simulator could be wrong."""
    vectors = geometry.to_vectors(*geometry.galactic_to_equatorial(skies["l"], skies["b"]))
    log_energy = np.log(skies["energy"].values)
    crowding = [np.bincount(p).var() for p in geometry.pixel_of(4, skies["l"], skies["b"])]
    columns = {
        "mean ln E": log_energy.mean(axis=1),
        "spread of ln E": log_energy.std(axis=1),
        "mean sin(declination)": vectors[..., 2].mean(axis=1),
        "dipole in right ascension": np.hypot(*vectors[..., :2].mean(axis=1).T),
        "variance of pixel counts": np.array(crowding),
    }
    return xr.DataArray(
        list(columns.values()), {"descriptor": list(columns)}, ("descriptor", "sky")
    )


def measure_real(
    model: Any, events: xr.Dataset, skies: xr.Dataset, size: Size, seed: int
) -> Results:
    """Apply network and exact likelihood to a list, and calibrate both on simulated skies."""
    scenario, real = model.scenario, events.expand_dims("sky")
    posteriors = {
        "network": model.sample(real, 2 * size.draws),
        "exact": simulate.exact_posterior(scenario, real, 2 * size.draws, seed),
    }
    exact, attention = posteriors["exact"].isel(sky=0), last_attention(model, real)
    likelihood = simulate.SkyLikelihood(scenario, events)
    chances = [
        likelihood.signal_probability(exact["coefficients"][:, k], exact["signal_fraction"][k])
        for k in range(size.draws // 2)
    ]
    per_event = events.assign(
        attention=("particle", attention[0].mean("head").values),
        signal_probability=xr.concat(chances, "draw").mean("draw"),
    )
    agreement = stats.bootstrap(
        lambda a, b: spearmanr(a, b).statistic,
        per_event["attention"],
        per_event["signal_probability"],
        resamples=200,
    )

    simulated, observed = _descriptors(skies), _descriptors(real).isel(sky=0)
    tails = [stats.p_value(sign * observed, sign * simulated.T) for sign in (1, -1)]
    resemblance = xr.Dataset(
        {
            "observed": observed,
            "simulated_mean": simulated.mean("sky"),
            "simulated_spread": simulated.std("sky"),
            "p_value": ("descriptor", np.minimum(2 * np.minimum(*tails), 1)),
        }
    )

    isotropic = replace(scenario, signal_fraction=0.0).sample(skies.sizes["sky"], seed + 1)
    statistics = {"exact": _log_evidence(scenario, real, isotropic, size.draws, seed)}
    # Enough draws that their noise is small beside the spread of isotropic skies.
    fractions = (model.sample(s, 5 * size.draws)["signal_fraction"] for s in (real, isotropic))
    statistics["network"] = np.concatenate([fraction.mean("draw") for fraction in fractions])
    evidence = {
        name: xr.Dataset(
            {"observed": v[0], "null": ("sky", v[1:]), "p_value": stats.p_value(v[0], v[1:])},
            {"sky": np.arange(len(v) - 1)},
        )
        for name, v in statistics.items()
    }
    results = {
        "posteriors": stack({name: p.isel(sky=0) for name, p in posteriors.items()}, "approach"),
        "events": per_event.assign(agreement.variables("rank_correlation")),
        "map": interpret.sky_map(attention.mean("head"), real["l"], real["b"]),
        "resemblance": resemblance,
        "evidence": stack(evidence, "approach"),
    }
    return {f"real/{name}": result for name, result in results.items()}


def _log_evidence(
    scenario: simulate.SkyScenario, real: xr.Dataset, isotropic: xr.Dataset, draws: int, seed: int
) -> np.ndarray:
    """The likelihood ratio to isotropy, averaged over one set of draws from the prior."""
    normal = np.random.default_rng(seed).standard_normal((draws, scenario.n_parameters))
    skies = [
        real.isel(sky=0),
        *(isotropic.isel(sky=k) for k in range(min(isotropic.sizes["sky"], draws - 1))),
    ]
    likelihoods = [simulate.SkyLikelihood(scenario, sky) for sky in skies]
    values = simulate.log_likelihoods(likelihoods, *scenario.from_standard(normal))
    return np.logaddexp.reduce(values, axis=1) - np.log(draws)
