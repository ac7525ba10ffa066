"""Simulation straight into a store, resumably and on any number of machines."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

import uhecr
from uhecr._arrays import count
from uhecr._files import PathLike
from uhecr._parallel import Cluster, on_cluster
from uhecr.data.store import write_resumably

_PART_EVENTS, _PART_PARTICLES = 8192, 2_000_000


def write_showers(
    path: PathLike,
    n: int,
    seed: int = 0,
    *,
    overwrite: bool = False,
    cluster: Cluster = None,
    **settings: Any,
) -> None:
    """Store :func:`showers` ``(n, seed, **settings)``, with memory for a small part of them only.

    After an interruption the same call continues, and gives the same data. A store with other
    settings is refused, unless ``overwrite``.

    Parameters
    ----------
    cluster : str, optional
        The address of a Dask scheduler, whose workers then simulate. This process writes.
    """
    configuration = uhecr.simulate.ShowerSettings(**settings).configuration()
    draw = partial(uhecr.simulate.showers, **settings)
    _write(path, draw, n, seed, _PART_EVENTS, configuration, overwrite, cluster)


def write_skies(
    path: PathLike,
    n: int,
    seed: int = 0,
    *,
    scenario: Any = None,
    overwrite: bool = False,
    cluster: Cluster = None,
) -> None:
    """Store ``scenario.sample(n, seed)``, by default the paper's, like :func:`write_showers`."""
    scenario = uhecr.simulate.SkyScenario() if scenario is None else scenario
    step = max(1, _PART_PARTICLES // int(np.max(scenario.n_particles)))
    _write(path, scenario.sample, n, seed, step, scenario.configuration(), overwrite, cluster)


def _write(
    path: PathLike,
    draw: Callable[..., xr.Dataset],
    n: int,
    seed: int,
    step: int,
    configuration: dict[str, Any],
    overwrite: bool,
    cluster: Cluster,
) -> None:
    def part(start: int) -> xr.Dataset:
        return draw(min(step, n - start), seed, start=start)

    def parts(done: int) -> Iterator[xr.Dataset]:
        return on_cluster(part, range(done, n, step), cluster)

    settings = configuration | {"seed": count("seed", seed, minimum=0)}
    write_resumably(parts, count("n", n), settings, path, overwrite)
