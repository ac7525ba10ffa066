"""The data and the trainings of the symmetry study."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
import xarray as xr

from uhecr import data, geometry, models, physics, simulate
from uhecr.benchmarks.study import Study
from uhecr.benchmarks.symmetry.options import Options

NETWORKS = {
    "transformer": "ShowerTransformer",
    "hexconv": "HexConvNet",
    "equivariant": "EquivariantNet",
}
_PART = 8192  # events simulated at a time


class Run(NamedTuple):
    """A model with the history of its training."""

    model: Any
    history: xr.Dataset


class Trainer:
    """Provides the study's showers, and trains networks on them."""

    def __init__(self, study: Study, options: Options, given: xr.Dataset | None) -> None:
        self.study, self.seed, self.size = study, options.seed, options.size
        self._given = None
        if given is None:
            self.test = self.simulated_test()
        else:
            order = np.random.default_rng(self.seed).permutation(given.sizes["event"])
            held_out = min(self.size.test_events, len(order) // 5)
            self.test = given.isel(event=np.sort(order[:held_out]))
            self._given = given.isel(event=np.sort(order[held_out:][: options.events]))
        self.grid = geometry.as_layout(self.test)
        self.targets = [name for name in ("xmax", "muon_number", "energy") if name in self.test]

    def simulated_test(self, **settings: Any) -> xr.Dataset:
        """Return the events that follow the training events in the seed's sequence."""
        return simulate.showers(
            self.size.test_events, self.seed, start=self.size.events, **settings
        )

    def showers(self, name: str = "showers", **settings: Any) -> xr.Dataset:
        """Return training showers, streamed from a store that is written on first use."""
        if self._given is not None:
            return self._given
        path, total = self.study.scratch / f"{name}.zarr", self.size.events
        if not path.exists():
            self.study.say(f"Simulating {total:,} showers")
            parts = (
                simulate.showers(min(_PART, total - start), self.seed, start=start, **settings)
                for start in range(0, total, _PART)
            )
            data.write(parts, path)
        return data.open(path)

    @cached_property
    def classical(self) -> models.ClassicalReconstruction:
        """The classical reconstruction, calibrated on up to 10,000 training showers."""
        if self._given is None:
            showers = simulate.showers(min(self.size.events, 10_000), self.seed)
        else:
            showers = self._given.isel(
                event=slice(None, None, 1 + len(self._given.event) // 10_000)
            )
        return models.ClassicalReconstruction(showers)

    def build(self, network: str = "transformer", **settings: Any) -> Any:
        """Return a new network for the study's grid, traces and targets."""
        shared = {"targets": self.targets, "bins": self.test.sizes["bin"]}
        return getattr(models, NETWORKS[network])(self.grid, **shared | settings)

    def transformer(
        self,
        name: str,
        seed: int,
        source: Callable[[], xr.Dataset] | None = None,
        **settings: Any,
    ) -> Run:
        """Train a Transformer for the study's number of epochs, and record its encodings."""
        return Run(
            *self.study.train(
                self.path(name, seed),
                lambda: self.build(**settings),
                source or self.showers,
                seed,
                epochs=self.size.epochs,
                watch=["positional_encoding"],
            )
        )

    def path(self, name: str, seed: int) -> str:
        """Return where a model lies under ``models/``."""
        return name if seed == self.seed else f"seed-{seed}/{name}"

    def networks(self, seed: int) -> dict[str, Run]:
        """Train the Transformer, then give each baseline the time that it took."""
        runs = {"transformer": self.transformer("transformer", seed)}
        seconds = float(runs["transformer"].history["seconds"][-1])
        baselines = ["hexconv"] * isinstance(self.grid, geometry.HexGrid) + ["equivariant"]
        for name in baselines:
            runs[name] = self.network(
                name, self.path(name, seed), seed, self.showers, seconds=seconds
            )
        return runs

    def network(
        self, network: str, name: str, seed: int, source: Callable[[], xr.Dataset], **fit: Any
    ) -> Run:
        """Train any of the three networks."""
        return Run(*self.study.train(name, lambda: self.build(network), source, seed, **fit))

    def controls(self, seed: int) -> dict[str, Run]:
        """Train the Transformers that should not find the symmetry, with the same settings."""

        def shuffled() -> xr.Dataset:
            showers = self.showers()
            order = np.random.default_rng(seed).permutation(showers.sizes["event"])
            return showers.assign({n: ("event", showers[n].values[order]) for n in self.targets})

        def with_direction() -> xr.Dataset:
            showers = self.showers()
            axis = physics.shower_axis(showers["zenith"], showers["azimuth"])
            return showers.assign(east=("event", axis[:, 0]), north=("event", axis[:, 1]))

        runs = {"shuffled_labels": self.transformer("shuffled_labels", seed, shuffled)}
        if "zenith" in self.test and "azimuth" in self.test:
            runs["direction"] = self.transformer(
                "direction", seed, with_direction, targets=["east", "north"]
            )
        torch.manual_seed(seed)
        untrained = self.build()
        models.save(untrained, self.study.folder / "models" / self.path("untrained", seed), True)
        return runs | {"untrained": Run(untrained, xr.Dataset())}
