"""The further experiments of the attention study's ``paper`` preset."""

from dataclasses import replace
from typing import Any

import xarray as xr

from uhecr import interpret, training
from uhecr.benchmarks.study import stack

_ENERGY_SCALE = 1.14


def score(model: Any, skies: xr.Dataset) -> xr.Dataset:
    """Return a network's error, width and 68% coverage on some skies."""
    posterior = training.predict(model, skies)
    found = interpret.contraction(posterior, skies, model.scenario.parameter_widths).drop_dims(
        "parameter"
    )
    calibration = interpret.calibration(posterior, skies).sel(credibility=0.68)
    return found.merge(calibration[["coverage", "coverage_low", "coverage_high"]])


def other_truths(model: Any, n: int, seed: int) -> xr.Dataset:
    """Score a network on skies that differ from its training, drawn with the same coefficients."""
    scenario = model.scenario
    too_high = replace(scenario, threshold=scenario.threshold / _ENERGY_SCALE).sample(n, seed)
    skies = {
        "as trained": scenario.sample(n, seed),
        "UF23 base for JF12": replace(scenario, field="UF23_base").sample(n, seed),
        "QGSJetII-04 for EPOS-LHC": replace(scenario, hadronic_model="QGSJetII-04").sample(n, seed),
        "energies 14% too high": too_high.assign(energy=too_high["energy"] * _ENERGY_SCALE),
    }
    return stack({name: score(model, part) for name, part in skies.items()}, "truth")
