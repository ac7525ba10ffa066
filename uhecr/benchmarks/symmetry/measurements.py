"""The numbers of the symmetry study."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from uhecr import interpret, simulate, stats, training
from uhecr.benchmarks.study import stack
from uhecr.benchmarks.symmetry.runs import Run, Trainer

_ATTRIBUTED_EVENTS = 64


def measure(trainer: Trainer, seed: int) -> dict[str, xr.Dataset]:
    """Train all networks and controls with one seed, and evaluate them on the test showers."""
    networks, grid, test = trainer.networks(seed), trainer.grid, trainer.test
    transformers = {"transformer": networks["transformer"], **trainer.controls(seed)}
    trainer.study.say("Measuring")
    encodings = {name: run.model.positional_encoding for name, run in transformers.items()}
    cosine = stack({n: interpret.cosine_similarity(e, grid) for n, e in encodings.items()}, "run")
    predictions = _predictions(trainer, networks, test)
    residuals = stack({n: interpret.residuals(p, test) for n, p in predictions.items()}, "model")
    results = {
        "cosine": cosine.to_dataset(),
        "accuracy": stack(
            {n: interpret.accuracy(p, test) for n, p in predictions.items()}, "model"
        ),
        "residuals": residuals,
        "cost": stack({name: _cost(run) for name, run in networks.items()}, "model"),
    }
    if "classical" in predictions:
        results["gain"] = _gain_over_classical(residuals)
    if not grid.has_orbits:
        return results
    few, some = (test.isel(event=slice(trainer.size.test_events // n)) for n in (8, 2))
    return results | {
        "orbits": stack({n: interpret.orbit_test(e, grid) for n, e in encodings.items()}, "run"),
        "growth": stack({n: _growth(r, grid) for n, r in transformers.items() if r.history}, "run"),
        "intervention": interpret.encoding_intervention(networks["transformer"].model, some),
        "equivariance": _equivariance(networks, few),
    }


def _predictions(
    trainer: Trainer, networks: Mapping[str, Run], showers: xr.Dataset
) -> dict[str, xr.Dataset]:
    predictions = {name: training.predict(run.model, showers) for name, run in networks.items()}
    classical = trainer.classical
    return predictions | ({"classical": classical.predict(showers)} if classical else {})


def _equivariance(networks: Mapping[str, Run], showers: xr.Dataset) -> xr.Dataset:
    errors = {n: interpret.equivariance_error(run.model, showers) for n, run in networks.items()}
    return stack(errors, "model")


def _growth(run: Run, grid: Any) -> xr.Dataset:
    scores, names = run.history, ["score", "score_low", "score_high"]
    if "score" not in scores:  # a pretrained model's card has the scores, and not the encodings
        tests = (interpret.orbit_test(e, grid, 1)[names] for e in scores["positional_encoding"])
        scores = xr.concat(list(tests), "record")
    return scores[names].assign(events_seen=run.history["examples"], loss=run.history["loss"])


def _gain_over_classical(residuals: xr.Dataset) -> xr.Dataset:
    """The classical resolution minus each network's, paired event by event."""
    residual = residuals["residual"].transpose("event", "model", "target")
    gain = stats.bootstrap(lambda r: r[:, -1:].std(0) - r[:, :-1].std(0), residual, resamples=400)
    coords = {"model": residuals["model"].values[:-1], "target": residuals["target"].values}
    return xr.Dataset(gain.variables("gain", ("model", "target")), coords)


def _cost(run: Run) -> xr.Dataset:
    last = run.history.isel(record=-1)
    weights = sum(parameter.numel() for parameter in run.model.parameters())
    return xr.Dataset(
        {"weights": weights, "events_seen": last["examples"], "seconds": last["seconds"]}
    )


def over_seeds(result: xr.Dataset) -> xr.Dataset:
    """Average over seeds. The intervals gain the spread between seeds, in quadrature."""
    mean = result.mean("seed")
    if result.sizes["seed"] > 1:
        for name in [str(name) for name in result if f"{name}_low" in result]:
            spread = stats.mean_interval(result[name].transpose("seed", ...))
            for end, sign in ((f"{name}_low", -1), (f"{name}_high", 1)):
                half = np.hypot(mean[end] - mean[name], spread.high - spread.value)
                mean[end] = mean[name] + sign * half
    return mean


def measure_attributions(trainer: Trainer) -> xr.Dataset:
    """Attribute the first target, for the first seed's networks and for untrained copies."""
    trainer.study.say("Attributing")
    showers = trainer.test.isel(
        event=slice(min(trainer.size.test_events // 20, _ATTRIBUTED_EVENTS))
    )

    def summarise(model: Any) -> xr.Dataset:
        found = interpret.attributions(model, showers)
        means = {"by_sensor": found["total"].fillna(0).mean("event")}
        if "trace" in found:
            means["by_bin"] = found["trace"].sum("sensor").mean("event")
        kept = found[["importance", "importance_low", "importance_high"]]
        kept = kept.assign(convergence_error=found["convergence_error"].max())
        return kept.assign({n: m.assign_attrs(long_name="Attribution") for n, m in means.items()})

    networks = trainer.networks(trainer.seed)
    found = stack(
        {n: interpret.against_untrained(summarise, r.model) for n, r in networks.items()}, "model"
    )
    if "trace" in showers:
        usable = showers["trace"].where(~showers["saturated"], 0)
        found["mean_trace"] = usable.sum("sensor").mean("event")
    attrs = {"target": trainer.targets[0], "events": showers.sizes["event"]}
    return found.assign_attrs(attrs)


def measure_real(trainer: Trainer, real: xr.Dataset) -> dict[str, xr.Dataset]:
    """Apply the first seed's networks to real showers."""
    trainer.study.say("Applying the networks to the real showers")
    networks = trainer.networks(trainer.seed)
    predictions = _predictions(trainer, networks, real)
    if "classical" in predictions:  # the calibration saw the same showers
        predictions["classical"].update(predictions["transformer"][["in_range", "out_of_range"]])
    vertical = real["zenith"].values < 60
    events = real.drop_dims("sensor")
    shown = np.argsort(real["zenith"].values)[np.unique([0, len(vertical) // 2, len(vertical) - 1])]
    results = {
        "events": events.assign(signal=real["signal"].sum("sensor")),
        "displays": real.isel(event=shown),
        "predictions": stack(predictions, "model"),
        "equivariance": _equivariance(networks, real),
    }
    for name, chosen in (("energy", vertical), ("xmax", vertical & real["xmax"].notnull().values)):
        if name in trainer.targets and chosen.any():
            compared = {
                model: _against_auger(
                    prediction.isel(event=chosen), events.isel(event=chosen), name
                )
                for model, prediction in predictions.items()
            }
            results[name] = stack(compared, "model")
    if vertical.sum() >= 20:
        results["simulator"] = simulate.compare_showers(real, seed=trainer.seed)
    return {f"real/{name}": result for name, result in results.items()}


def _against_auger(prediction: xr.Dataset, events: xr.Dataset, name: str) -> xr.Dataset:
    residual = interpret.residuals(prediction, events)["residual"].sel(target=name)
    if name == "energy":
        centre = stats.bootstrap(np.median, np.exp(residual)).variables("ratio")
    else:
        centre = stats.bootstrap(np.mean, residual).variables("offset")
    scatter = stats.bootstrap(np.std, residual).variables("scatter")
    return xr.Dataset(centre | scatter | {"events": len(residual)})
