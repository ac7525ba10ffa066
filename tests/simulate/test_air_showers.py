import numpy as np
import pytest
import scipy.stats
import xarray as xr

from uhecr import data, geometry, physics, simulate
from uhecr.simulate import detector


def test_a_seed_fixes_every_event_however_it_is_cut():
    whole = simulate.showers(300, seed=3)
    xr.testing.assert_identical(
        whole.isel(event=slice(100, 270)), simulate.showers(170, 3, start=100)
    )
    assert not np.allclose(whole.energy, simulate.showers(300, seed=4).energy)


def test_events_are_centred_and_consistent(showers):
    triggered = showers.status == data.Status.TRIGGERED
    assert (showers.signal.argmax("sensor") == 0).all()
    assert (showers.time[:, 0] == 0).all()
    assert (triggered == (showers.signal > 3)).all()
    assert (triggered == showers.time.notnull()).all()
    assert (triggered == showers.trace.any("bin")).all()
    assert (showers.saturated == (showers.trace.max("bin") == 640)).all()
    assert abs((showers.status[:, 19:] == data.Status.DEAD).mean() - 0.1) < 0.01


def test_a_small_window_counts_what_it_loses():
    small, large = (simulate.showers(100, grid=geometry.HexGrid(rings)) for rings in (1, 9))
    assert small.sensors_outside_grid.min() >= 0 < small.sensors_outside_grid.mean()
    assert np.allclose(
        small.signal.sum("sensor") + small.signal_outside_grid, large.signal.sum("sensor")
    )


def test_traces_and_late_signal_add_up():
    showers = simulate.showers(200, energy_range=(20, 30))
    clean = showers.isel(event=~showers.saturated.any("sensor").values)
    in_traces = clean.trace.sum(["sensor", "bin"]) / (0.28 + 1 / 0.35)
    assert np.allclose(
        in_traces + clean.signal_outside_trace, clean.signal.sum("sensor"), rtol=0.02
    )


@pytest.mark.parametrize("expected", [2.0, 60.0, 5000.0])
def test_particles_follow_a_compound_poisson_process(expected, rng):
    charges = np.zeros((4000, detector.BINS))
    for charge in charges:
        detector.add_particles(charge, expected, 400.0, 0.7, 10.0, 0.1, rng)
    share = np.diff(scipy.stats.lognorm.cdf(25 * np.arange(401), 0.7, scale=400))
    pull = (charges.mean(axis=0) - expected * share) / np.sqrt(1.1 * expected * share / 4000)
    assert abs(pull[2:80]).max() < 4.5
    assert np.isclose(charges.sum(axis=1).var(), 1.1 * expected, rtol=0.08)


@pytest.mark.parametrize(
    ("xmax", "muons", "expected"),
    [(780, 3.5, (144, 258, 126)), (880, 3.5, (152, 329, 144)), (780, 4.55, (164, 244, 126))],
)
def test_xmax_and_muons_leave_their_imprint_at_1000_m(xmax, muons, expected, rng):
    primaries = np.tile([30.0, xmax, muons, 0, 0], (2000, 1))
    axes = np.tile(physics.shower_axis(38, 0), (2000, 1))
    site, dead = np.array([[0.0, 1000.0]]), np.zeros((2000, 1), bool)
    hits, traces = detector.detect(primaries, axes, site, dead, 0.0, 400, rng)
    signal_rise_delay = [hits[:, 3].mean(), physics.rise_time(traces).mean(), hits[:, 2].mean()]
    assert np.allclose(signal_rise_delay, expected, rtol=0.05)


@pytest.mark.parametrize(("geomagnetic", "broken"), [(0.0, False), (0.1, True)])
def test_only_the_geomagnetic_field_breaks_the_symmetry(geomagnetic, broken, grid):
    showers = simulate.showers(3000, zenith_range=(45, 60), geomagnetic=geomagnetic)
    stretch = (showers.signal > 0).values[:, 1:] @ np.cos(2 * np.radians(grid.azimuth[1:]))
    assert (abs(scipy.stats.ttest_1samp(stretch, 0).statistic) > 4) == broken


def test_simulator_matches_the_real_showers(real_showers):
    comparison = simulate.compare_showers(real_showers)
    assert comparison.agrees.all() and comparison.stations_agree.all()
    real = comparison.sel(origin="real")
    assert real.stations.values.tolist() == [13, 17, 22]
    # Delays as measured independently on the catalogue.
    delays = [[112, 160, 344, 652, 1131], [85, 122, 261, 485, 820], [67, 95, 197, 356, 589]]
    assert np.allclose(real.profile.sel(quantity="delay"), delays, rtol=0.05)


@pytest.mark.parametrize(
    "setting",
    [
        {"zenith_range": (0, 80)},
        {"energy_range": (1e19, 1e20)},
        {"masses": {}},
        {"masses": {1: -1}},
        {"hadronic_model": "pythia"},
        {"dead_fraction": 2},
        {"bins": 1000},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        simulate.showers(1, **setting)
