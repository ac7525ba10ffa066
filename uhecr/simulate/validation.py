"""Simulated showers beside real ones."""

import numpy as np
import xarray as xr

from uhecr.data.schema import Status
from uhecr.data.showers import sensor_positions
from uhecr.geometry.lattices import as_layout
from uhecr.physics import reconstruction
from uhecr.simulate.air_showers import showers_like
from uhecr.stats.resampling import bootstrap

_BANDS = {"0–30°": (0, 30), "30–45°": (30, 45), "45–60°": (45, 60)}
_DISTANCES = np.array([800.0, 1000.0, 1500.0, 2000.0, 2500.0])
_TOLERANCES = {"signal": 0.2, "rise_time": 0.3, "delay": 0.3}
_STATION_TOLERANCE = 3


def shower_profiles(showers: xr.Dataset, resamples: int = 200) -> xr.Dataset:
    """Summarise showers by zenith band, with bootstrap intervals over events.

    Returns
    -------
    Dataset
        ``profile`` (band, quantity, distance): signal over energy in VEM/EeV, rise time in ns and
        delay behind the plane front in ns. Each is a robust quadratic fit of the logarithm against
        log distance, over unsaturated sensors at 500–2700 m. ``stations`` (band) is the median
        multiplicity and ``saturated`` the share of events with a clipped trace.
    """
    core = np.stack([showers["core_x"], showers["core_y"], np.zeros(showers.sizes["event"])], -1)
    axis = reconstruction.shower_axis(showers["zenith"], showers["azimuth"])
    along, distance = reconstruction.axis_coordinates(
        sensor_positions(showers) - core[:, None], axis
    )
    triggered = showers["status"].values == Status.TRIGGERED
    usable = triggered & ~showers["saturated"].values & (distance > 500) & (distance < 2700)
    values = [
        (showers["signal"] / showers["energy"]).values,
        reconstruction.rise_time(showers["trace"]),
        (showers["time"] - showers["core_time"]).values + along / reconstruction.SPEED_OF_LIGHT,
    ]

    def profiles(events: np.ndarray) -> list[np.ndarray]:
        keep = usable[events]
        return [_robust_profile(distance[events][keep], v[events][keep]) for v in values]

    stations = triggered.sum(axis=1) + showers["sensors_outside_grid"].values
    clipped = showers["saturated"].any("sensor").values
    zenith, bands = showers["zenith"].values, {}
    for band, (low, high) in _BANDS.items():
        if len(events := np.flatnonzero((zenith >= low) & (zenith < high))) >= 3:
            profile = bootstrap(profiles, events, resamples=resamples)
            bands[band] = xr.Dataset(
                profile.variables("profile", ("quantity", "distance"))
                | bootstrap(np.median, stations[events]).variables("stations")
                | {"saturated": clipped[events].mean(), "events": len(events)}
            )
    if not bands:
        raise ValueError(f"profiles need three events in one of the zenith bands {list(_BANDS)}")
    return xr.concat(list(bands.values()), "band").assign_coords(
        band=list(bands),
        quantity=list(_TOLERANCES),
        distance=("distance", _DISTANCES, {"units": "m"}),
    )


def _robust_profile(distance: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Fit by iteratively reweighted least squares with Huber's weights."""
    x, y = np.log(distance[value > 0] / 1000), np.log(value[value > 0])
    design, weight = np.vander(x, 3), np.ones_like(x)
    for _ in range(6):
        weighted = design.T * weight
        fit = np.linalg.lstsq(weighted @ design, weighted @ y)[0]
        weight = 0.2 / np.maximum(abs(y - design @ fit), 0.2)
    return np.exp(np.polyval(fit, np.log(_DISTANCES / 1000)))


def compare_showers(real: xr.Dataset, repeats: int = 20, seed: int = 0) -> xr.Dataset:
    """Compare real showers below 60° with silicon showers of the same energies and zenith angles.

    The simulator's constants were tuned on Auger's catalogue, so agreement with those events
    checks the implementation, and is no independent test of the model.

    Returns
    -------
    Dataset
        :func:`shower_profiles` along ``origin`` (real, simulated), their ``ratio``, and whether
        each ``agrees``: to 20% for signals, 30% for times, and three stations.
    """
    real = real.isel(event=real["zenith"].values < 60)
    settings = {"masses": {28: 1.0}, "grid": as_layout(real), "bins": real.sizes["bin"]}
    simulated = showers_like(real, repeats, seed, **settings)
    both = xr.concat(
        [shower_profiles(real), shower_profiles(simulated, 30)], "origin", join="inner"
    )
    ratio = both["profile"][1] / both["profile"][0]
    tolerance = xr.DataArray(list(_TOLERANCES.values()), dims="quantity")
    return both.assign(
        ratio=ratio,
        tolerance=tolerance,
        agrees=abs(ratio - 1) <= tolerance,
        stations_agree=abs(both["stations"][1] - both["stations"][0]) <= _STATION_TOLERANCE,
    ).assign_coords(origin=["real", "simulated"])
