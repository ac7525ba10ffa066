"""``uhecr simulate``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import subcommand

import uhecr
from uhecr.benchmarks.command import parse


def given(options: Any, *left_out: str) -> dict[str, Any]:
    """Return the options that were set, so that the others keep the API's defaults."""
    return {k: v for k, v in vars(options).items() if v is not None and k not in left_out}


@dataclass(kw_only=True)
class _Simulate:
    out: Path
    """The store to write. After an interruption, the same command continues it."""
    n: int
    """How many to simulate."""
    seed: int = 0
    overwrite: bool = False
    """Replace a store that has other settings."""
    cluster: str | None = None
    """The address of a Dask scheduler, whose workers simulate."""


@dataclass(kw_only=True)
class SimulateShowers(_Simulate):
    """Air showers on a hexagonal array. Unset options are as in uhecr.simulate.ShowerSettings."""

    rings: int = 4
    spacing: float = 1500.0
    """Between neighbouring sensors, in m."""
    energy_range: tuple[float, float] | None = None
    """In EeV."""
    zenith_range: tuple[float, float] | None = None
    azimuth_range: tuple[float, float] | None = None
    masses: dict[int, float] | None = None
    """Mass numbers, each followed by its abundance."""
    hadronic_model: str | None = None
    geomagnetic: float | None = None
    """Strength of the muons' distortion: 0.01 is realistic, 0.1 plainly visible."""
    dead_fraction: float | None = None
    bins: int | None = None
    """Length of the traces."""

    def run(self) -> None:
        """Write the store."""
        grid = uhecr.geometry.HexGrid(self.rings, self.spacing)
        uhecr.simulate.write_showers(self.out, grid=grid, **given(self, "out", "rings", "spacing"))


@dataclass(kw_only=True)
class SimulateSkies(_Simulate):
    """Skies of arrival directions. Unset options are as in uhecr.simulate.SkySettings."""

    catalogue: str | None = None
    """agn, starburst, or a file."""
    field: str | None = None
    """The Galactic field, such as JF12 or UF23_base; 'none' leaves only turbulence."""
    site: str | None = None
    threshold: float | None = None
    """In EeV."""
    n_particles: tuple[int, ...] | None = None
    """A number, or the ends of a range."""
    signal_fraction: tuple[float, ...] | None = None
    """A number, or the ends of a uniform prior."""
    xmax: bool = True
    """Whether particles have a measured Xmax."""
    local_angles: bool = False
    degree: int | None = None
    """Of the harmonic fields that modify the deflections."""
    rotation_width: float | None = None
    scale_width: float | None = None
    energy_resolution: float | None = None
    angular_resolution: float | None = None
    xmax_resolution: float | None = None
    hadronic_model: str | None = None
    nside: int | None = None

    def scenario(self) -> Any:
        """Return the scenario that the options describe."""
        settings = given(self, *_Simulate.__annotations__, "xmax", "local_angles")
        settings = {
            k: v[0] if isinstance(v, tuple) and len(v) == 1 else v for k, v in settings.items()
        }
        if self.field == "none":
            settings["field"] = None
        if self.catalogue and self.catalogue not in uhecr.physics.CATALOGUES:
            settings["catalogue"] = uhecr.data.read_catalogue(self.catalogue)
        settings |= {"with_xmax": self.xmax, "with_local_angles": self.local_angles}
        return uhecr.simulate.SkyScenario(**settings)

    def run(self) -> None:
        """Write the store."""
        options: dict[str, Any] = {"overwrite": self.overwrite, "cluster": self.cluster}
        uhecr.simulate.write_skies(self.out, self.n, self.seed, scenario=self.scenario(), **options)


def read_scenario(recipe: Path) -> Any:
    """Return the scenario of a recipe for ``uhecr simulate skies``."""
    kind = Annotated[SimulateSkies, subcommand("skies")] | Annotated[None, subcommand("none")]
    return parse(kind, ["skies", "--config", str(recipe), "--out", "unused", "--n", "1"]).scenario()
