"""The further experiments of the ``paper`` preset."""

from functools import partial

import xarray as xr

from uhecr import interpret, physics, simulate, training
from uhecr.benchmarks.study import stack
from uhecr.benchmarks.symmetry.runs import NETWORKS, Trainer

_CURVE_SHARES = (100, 30, 10)  # the training set is divided by these
_CURVE_EPOCHS = 30  # at most; otherwise as many steps as the main runs
_STARTS, _DECAYS = (1e-4, 0.1, 1.0), (0.0, 0.4)
_SECTOR = (0.0, 60.0)
_DISTORTION = 0.1


def further_experiments(trainer: Trainer, seeds: range) -> dict[str, xr.Dataset]:
    """Run each experiment; all but the geomagnetic one use the first seed only."""
    return {
        "experiments/hadronic": _hadronic_bias(trainer),
        "experiments/geomagnetic": _geomagnetic(trainer, seeds),
        "experiments/learning_curves": _learning_curves(trainer),
        "experiments/sector": _one_sector(trainer),
        "experiments/start_and_decay": _start_and_decay(trainer),
    }


def _learning_curves(trainer: Trainer) -> xr.Dataset:
    def point(network: str, events: int) -> xr.Dataset:
        run = trainer.network(
            network,
            f"learning_curves/{network}-{events}",
            trainer.seed,
            lambda: trainer.showers().isel(event=slice(events)),
            epochs=min(_CURVE_EPOCHS, trainer.size.epochs * trainer.size.events / events),
        )
        return interpret.accuracy(training.predict(run.model, trainer.test), trainer.test)

    sizes = [trainer.size.events // share for share in _CURVE_SHARES]
    curves = {
        name: stack({n: point(name, n) for n in sizes}, "training_events") for name in NETWORKS
    }
    return stack(curves, "model").assign_attrs(epochs=_CURVE_EPOCHS)


def _one_sector(trainer: Trainer) -> xr.Dataset:
    source = partial(trainer.showers, "sector", azimuth_range=_SECTOR)
    encoding = trainer.transformer("one_sector", trainer.seed, source).model.positional_encoding
    test = interpret.orbit_test(encoding, trainer.grid)
    cosine = interpret.cosine_similarity(encoding, trainer.grid).rename(orbit="sensor_orbit")
    return test.assign(cosine=cosine).assign_attrs(sector=_SECTOR)


def _start_and_decay(trainer: Trainer) -> xr.Dataset:
    default = trainer.build().configuration()

    def cell(start: float, decay: float) -> xr.Dataset:
        settings = {"encoding_start": start, "encoding_decay": decay}
        name = "transformer" if default | settings == default else f"encodings/{start:g}-{decay:g}"
        model = trainer.transformer(name, trainer.seed, None, **settings).model
        accuracy = interpret.accuracy(training.predict(model, trainer.test), trainer.test)
        test = interpret.orbit_test(model.positional_encoding, trainer.grid)
        return xr.merge([test.drop_vars("null"), accuracy])

    return stack({s: stack({d: cell(s, d) for d in _DECAYS}, "decay") for s in _STARTS}, "start")


def _hadronic_bias(trainer: Trainer) -> xr.Dataset:
    networks, rows = trainer.networks(trainer.seed), {}
    for hadronic_model in physics.HADRONIC_MODELS:
        test = trainer.simulated_test(hadronic_model=hadronic_model)
        row = {
            n: interpret.accuracy(training.predict(r.model, test), test)
            for n, r in networks.items()
        }
        rows[hadronic_model] = stack(row, "model")
    return stack(rows, "hadronic_model")


def _geomagnetic(trainer: Trainer, seeds: range) -> xr.Dataset:
    def tests(name: str, distortion: float, seed: int) -> xr.Dataset:
        store = "geomagnetic" if distortion else "showers"
        source = partial(trainer.showers, store, geomagnetic=distortion)
        encoding = trainer.transformer(name, seed, source).model.positional_encoding
        axis = simulate.GEOMAGNETIC_AZIMUTH
        return stack(
            {m: interpret.axis_test(encoding, trainer.grid, axis, m) for m in (1, 2)}, "order"
        )

    runs = {0.0: "transformer", _DISTORTION: "geomagnetic"}
    by_distortion = {
        k: stack({s: tests(name, k, s) for s in seeds}, "seed") for k, name in runs.items()
    }
    return stack(by_distortion, "distortion")
