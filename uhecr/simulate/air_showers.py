"""Air showers on a hexagonal array, as datasets."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import xarray as xr

from uhecr._arrays import count, positive
from uhecr._files import to_json
from uhecr._progress import track
from uhecr.data.schema import Status
from uhecr.data.showers import Hits, assemble_showers, hottest_hits
from uhecr.geometry.lattices import HexGrid
from uhecr.physics.reconstruction import shower_axis
from uhecr.physics.xmax import gumbel_parameters, sample_muon_number, sample_xmax
from uhecr.simulate import detector

# Each block of events has a random stream of its own, so a seed fixes every event however many
# are asked for, and in whatever parts.
_BLOCK = 128

GEOMAGNETIC_AZIMUTH = float(np.degrees(np.arctan2(*detector.FIELD_DIRECTION[1::-1])))
"""Direction of the field's horizontal part at the Auger site, in degrees from east."""


@dataclass(frozen=True)
class ShowerSettings:
    """What :func:`showers` simulates; each field is one of its keyword arguments."""

    grid: HexGrid = field(default_factory=HexGrid)
    """The window around the hottest sensor, cut from an endless array of the same spacing."""
    energy_range: tuple[float, float] = (20.0, 250.0)
    """In EeV, uniform in the logarithm."""
    zenith_range: tuple[float, float] = (0.0, 60.0)
    """In degrees, uniform in cos² θ. The parametrisation ends at 60°."""
    azimuth_range: tuple[float, float] = (0.0, 360.0)
    """In degrees anticlockwise from east."""
    masses: Mapping[int, float] = field(default_factory=lambda: dict.fromkeys((1, 4, 16, 56), 1.0))
    """Relative abundance of each mass number."""
    hadronic_model: str = "EPOS-LHC"
    """One of :data:`uhecr.physics.HADRONIC_MODELS`. It sets the distribution of Xmax."""
    geomagnetic: float = 0.0
    """Strength κ of the muons' distortion: 0.01 is realistic, 0.1 plainly visible."""
    dead_fraction: float = 0.02
    """Probability that a sensor is dead in an event."""
    bins: int = 120
    """Length of the traces, in bins of 25 ns."""

    def __post_init__(self) -> None:
        limits = {"energy_range": (1, 1000), "zenith_range": (0, 60), "azimuth_range": (-360, 720)}
        for name, (lowest, highest) in limits.items():
            ends = getattr(self, name)
            if np.shape(ends) != (2,) or not lowest <= ends[0] <= ends[1] <= highest:
                raise ValueError(
                    f"{name} must be (low, high) within {lowest} to {highest}, got {ends}"
                )
        for name in ("geomagnetic", "dead_fraction"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must lie between 0 and 1, got {getattr(self, name)}")
        if not self.masses or not all(1 <= mass <= 56 for mass in self.masses):
            raise ValueError(f"masses must map mass numbers 1 to 56 to shares, got {self.masses}")
        positive("each abundance in masses", list(self.masses.values()))
        gumbel_parameters(10, 1, self.hadronic_model)
        if count("bins", self.bins) > detector.BINS:
            raise ValueError(f"bins must be at most {detector.BINS}, got {self.bins}")
        if self.grid.spacing < 100:
            raise ValueError(f"the grid's spacing must be at least 100 m, got {self.grid.spacing}")

    def configuration(self) -> dict[str, Any]:
        """Return the settings as plain values."""
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        masses = {str(mass): share for mass, share in self.masses.items()}
        return values | {"grid": self.grid.configuration(), "masses": masses}


def showers(n: int, seed: int = 0, *, start: int = 0, **settings: Any) -> xr.Dataset:
    """Simulate air showers with a parametric model, each centred on its hottest sensor.

    Parameters
    ----------
    n : int
        Number of events. Those that trigger no sensor are kept.
    seed, start : int
        The result is events ``start`` to ``start + n`` of the endless sequence of this seed.
    **settings
        Fields of :class:`ShowerSettings`.

    Examples
    --------
    >>> iron = showers(10, seed=0, masses={56: 1.0}, zenith_range=(0, 30))
    >>> iron.trace.shape
    (10, 61, 120)
    """
    config = ShowerSettings(**settings)
    stop = count("start", start, minimum=0) + count("n", n)
    blocks = range(start // _BLOCK, -(-stop // _BLOCK))

    def draw(block: int) -> tuple[dict[str, np.ndarray], np.random.Generator]:
        rng = np.random.default_rng([count("seed", seed, minimum=0), block])
        low, high = np.log(config.energy_range)
        energy = np.exp(rng.uniform(low, high, _BLOCK))
        low, high = np.sin(np.radians(config.zenith_range)) ** 2
        sin_squared = rng.uniform(low, high, _BLOCK)
        return {"energy": energy, "zenith": np.degrees(np.arcsin(np.sqrt(sin_squared)))}, rng

    dataset = _simulate((draw(block) for block in track(blocks, "Simulating showers")), config)
    dataset = dataset.isel(event=slice(start % _BLOCK, start % _BLOCK + n))
    return dataset.assign_coords(event=np.arange(start, stop)).assign_attrs(seed=seed)


def showers_like(events: xr.Dataset, repeats: int, seed: int = 0, **settings: Any) -> xr.Dataset:
    """Simulate ``repeats`` showers at the energy and zenith angle of each of ``events``."""
    given = {name: np.repeat(events[name].values, repeats) for name in ("energy", "zenith")}
    ranges = {f"{name}_range": (values.min(), values.max()) for name, values in given.items()}
    settings.update(ranges)
    config = ShowerSettings(**settings)
    return _simulate(iter([(given, np.random.default_rng(seed))]), config).assign_attrs(seed=seed)


def _simulate(
    blocks: Iterator[tuple[dict[str, np.ndarray], np.random.Generator]], config: ShowerSettings
) -> xr.Dataset:
    spacing = config.grid.spacing
    # The footprint is twice as long at 60°; a hexagon's inner radius is 0.87 of its rings.
    array = HexGrid(int(2 * detector.REACH / spacing / 0.866) + 2, spacing, config.grid.orientation)
    events, hits, status, done = [], [], [], 0
    for given, rng in blocks:
        block_events, block_hits, block_status = _simulate_block(given, array, config, rng)
        events.append(block_events)
        hits.append(block_hits._replace(event=block_hits.event + done))
        status.append(block_status)
        done += len(block_status)
    dataset = assemble_showers(
        config.grid,
        Hits(*map(np.concatenate, zip(*hits, strict=True))),
        np.concatenate(status),
        {name: np.concatenate([block[name] for block in events]) for name in events[0]},
    )
    return dataset.assign_attrs(configuration=to_json(config.configuration()))


def _simulate_block(
    given: dict[str, np.ndarray], array: HexGrid, config: ShowerSettings, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], Hits, np.ndarray]:
    energy, grid = given["energy"], config.grid
    n = len(energy)
    shares = np.array(list(config.masses.values()), float)
    mass = rng.choice(list(config.masses), n, p=shares / shares.sum())
    azimuth = rng.uniform(*config.azimuth_range, n) % 360
    xmax = sample_xmax(energy, mass, rng, config.hadronic_model)
    muon_number = sample_muon_number(energy, mass, rng)
    core_x, core_y = array.position(*rng.uniform(-0.5, 0.5, (2, n)))
    dead = rng.random((n, len(array))) < config.dead_fraction
    table, traces = detector.detect(
        np.stack([energy, xmax, muon_number, core_x, core_y], axis=-1),
        shower_axis(given["zenith"], azimuth),
        array.positions,
        dead,
        float(config.geomagnetic),
        config.bins,
        rng,
    )
    event, site = table[:, :2].T.astype(int)
    time, signal, saturated, late = table[:, 2:].T

    centre, origin = np.zeros(n, int), np.zeros(n)
    hottest = hottest_hits(event, signal, n)
    seen = hottest >= 0
    centre[seen], origin[seen] = site[hottest[seen]], time[hottest[seen]]
    q, r = array.q[site] - array.q[centre[event]], array.r[site] - array.r[centre[event]]
    hits = Hits(event, grid.index(q, r), time - origin[event], signal, saturated > 0, late, traces)

    window = array.index(grid.q + array.q[centre, None], grid.r + array.r[centre, None])
    remote = rng.random(window.shape) < config.dead_fraction
    is_dead = np.where(window >= 0, np.take_along_axis(dead, window, axis=1), remote)
    events = given | {
        "azimuth": azimuth,
        "xmax": xmax,
        "muon_number": muon_number,
        "mass": mass,
        "core_x": core_x - array.x[centre],
        "core_y": core_y - array.y[centre],
        "core_time": -origin,
    }
    return events, hits, np.where(is_dead, Status.DEAD, Status.SILENT).astype(np.int8)
