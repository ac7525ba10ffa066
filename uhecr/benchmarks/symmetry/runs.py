"""The data and the trainings of the symmetry study."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
import xarray as xr

from uhecr import data, geometry, models, physics, simulate
from uhecr.benchmarks.study import Study, held_out
from uhecr.benchmarks.symmetry.options import Options

NETWORKS = ("transformer", "hexconv", "equivariant")
_TEST_EVENTS = 2**40


class Run(NamedTuple):
    """A model with the history of its training."""

    model: Any
    history: xr.Dataset


class Trainer:
    """Provides the study's showers, and trains networks on them."""

    def __init__(self, study: Study, options: Options, given: xr.Dataset | None) -> None:
        self.study, self.seed, self.size = study, options.seed, options.size
        self.pretrained, self._given = options.pretrained, None
        if given is None:
            self.test = self.simulated_test()
        else:
            self.test, rest = held_out(given, "event", self.size.test_events, self.seed)
            self._given = rest.isel(event=slice(options.events))
        self.grid = geometry.as_layout(self.test)
        self.targets = list(options.targets or data.default_targets(self.test))
        if not self.targets or not set(self.targets) <= set(self.test):
            labels = [str(name) for name, v in self.test.items() if v.dims == ("event",)]
            raise ValueError(f"--targets must name some of {labels}, got {self.targets}")

    def simulated_test(self, **settings: Any) -> xr.Dataset:
        """Return events from far beyond any training event in the seed's sequence."""
        return simulate.showers(self.size.test_events, self.seed, start=_TEST_EVENTS, **settings)

    def showers(self, name: str = "showers", **settings: Any) -> xr.Dataset:
        """Return training showers, streamed from a store that is written on first use."""
        if self._given is not None:
            return self._given
        path = self.study.scratch / f"{name}.zarr"
        if not path.exists():
            self.study.say(f"Simulating {self.size.events:,} showers")
        simulate.write_showers(path, self.size.events, self.seed, **settings)
        return data.open(path)

    @cached_property
    def classical(self) -> models.ClassicalReconstruction | None:
        """The classical reconstruction from up to 10,000 showers, if enough can be fitted."""
        if self._given is None:
            showers = simulate.showers(min(self.size.events, 10_000), self.seed)
        else:
            showers = self._given.isel(
                event=slice(None, None, 1 + len(self._given.event) // 10_000)
            )
        try:
            return models.ClassicalReconstruction(showers, self.targets)
        except ValueError as error:
            self.study.say(f"No classical reconstruction: {error}")
            return None

    def build(self, network: str = "transformer", **settings: Any) -> Any:
        """Return a new network for the study's grid, traces and targets."""
        return models.build(network, self.test, **{"targets": self.targets} | settings)

    def transformer(
        self,
        name: str,
        seed: int,
        source: Callable[[], xr.Dataset] | None = None,
        **settings: Any,
    ) -> Run:
        """Train a Transformer for the study's number of epochs, and record its encodings."""
        fit = {"epochs": self.size.epochs, "watch": ["positional_encoding"]}
        build = partial(self.build, **settings)
        return self._run(self.path(name, seed), build, source or self.showers, seed, **fit)

    def _run(self, name: str, *training: Any, **fit: Any) -> Run:
        if self.pretrained:
            return Run(*self.study.pretrained(name, f"shower-{name.replace('_', '-')}"))
        return Run(*self.study.train(name, *training, **fit))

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
        return self._run(name, partial(self.build, network), source, seed, **fit)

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
