import numpy as np
import pandas as pd
import pytest
import scipy.stats
from astropy.coordinates import AltAz, EarthLocation, SkyCoord
from astropy.table import Table
from astropy.time import Time
from astropy.utils import iers
from hypothesis import given
from hypothesis import strategies as st

from uhecr import data, geometry, physics, simulate, stats


@pytest.mark.parametrize(
    ("site", "expected"),
    [
        ("auger_vertical", [1.811, 1.192, 1.040, 0.646, 0.237, 0]),
        ("auger", [1.811, 1.491, 1.198, 0.798, 0.462, 0.118]),
    ],
)
def test_sommers_values(site, expected):
    site = physics.observatory(site)
    integral = (np.pi * np.sin(np.radians(site.max_zenith))) ** 2
    assert np.allclose(site.exposure([-90, -60, -30, 0, 20, 40]) * integral, expected, atol=6e-4)


@given(st.floats(-90, 90), st.floats(61, 90), st.none() | st.floats(0, 1))
def test_any_exposure_is_a_density(latitude, max_zenith, share):
    dec = np.degrees(np.arcsin(np.linspace(-1, 1, 20001)))
    exposure = physics.Observatory(latitude, 0, max_zenith, share).exposure(dec)
    assert exposure.min() > -1e-9 and np.isclose(4 * np.pi * exposure.mean(), 1, atol=2e-3)


def test_isotropic_local_angles_follow_the_exposure(rng):
    site, n = physics.observatory("telescope_array"), 20_000
    zenith = np.degrees(np.arcsin(np.sin(np.radians(55)) * np.sqrt(rng.random(n))))
    azimuth, time = rng.uniform(0, 360, n), rng.uniform(9e8, 1e9, n)
    ra, dec = site.to_equatorial(zenith, azimuth, time)
    assert np.allclose(site.to_local(ra, dec, time), (zenith, azimuth))
    grid = np.linspace(-90, 90, 5000)
    cdf = np.cumsum(site.exposure(grid) * np.cos(np.radians(grid)))
    assert scipy.stats.kstest(dec, lambda x: np.interp(x, grid, cdf / cdf[-1])).pvalue > 0.01


def test_local_angles_give_augers_directions(real_events):
    ours = physics.observatory("auger").to_equatorial(
        real_events.zenith, real_events.azimuth, real_events.unix_time, precess=False
    )
    miss = geometry.angular_distance(*ours, real_events.ra, real_events.dec)
    assert np.median(miss) < 0.16 and miss.max() < 0.4


def test_local_angles_agree_with_astropy():
    time = Time(1.5e9, format="unix")
    local = AltAz(obstime=time, location=EarthLocation(-69.3, -35.2))
    with iers.conf.set_temp("auto_download", False), iers.conf.set_temp("auto_max_age", None):
        expected = SkyCoord(alt=90 - 51, az=90 - 200, unit="deg", frame=local).icrs
    ours = physics.observatory("auger").to_equatorial(51, 200, time.unix)
    assert geometry.angular_distance(*ours, expected.ra.deg, expected.dec.deg) < 0.012


def test_drawn_local_angles_are_isotropic_and_fit_their_declination():
    sky = (
        simulate.SkyScenario(n_particles=30_000, signal_fraction=0.0, with_local_angles=True)
        .sample(1)
        .isel(sky=0)
    )
    share = (np.sin(np.radians(sky.zenith)) / np.sin(np.radians(80))) ** 2
    assert min(scipy.stats.kstest(v, "uniform").pvalue for v in (share, sky.azimuth / 360)) > 0.01
    dec = physics.observatory("auger").to_equatorial(sky.zenith, sky.azimuth, 0, precess=False)[1]
    assert np.allclose(dec, geometry.galactic_to_equatorial(sky.l, sky.b)[1], atol=0.01)


def test_undeflected_shares_of_the_agns():
    agn = physics.catalogue("agn")
    exposure = physics.observatory("auger").exposure(
        geometry.galactic_to_equatorial(agn.l, agn.b)[1]
    )
    weight = agn.flux * physics.attenuation(agn.distance).survival * exposure
    assert np.allclose(
        100 * weight[[8, 0, 18, 4, 1]] / weight.sum(), [26.7, 24.3, 6.4, 6.1, 5.4], atol=0.1
    )


def test_spectrum_gives_the_expected_counts():
    energy = np.geomspace(26, 3000, 5000)
    assert np.isclose(
        122_000 * np.trapezoid(physics.auger_spectrum(energy), energy * 1e18), 4152, atol=2
    )


@pytest.mark.parametrize("distance", [4, 15, 50, 130])
def test_arrival_spectra_follow_the_propagation_library(distance, reference):
    table = pd.read_csv(reference / "sky/arrival_spectra_by_distance.csv").query(
        "distance_Mpc == @distance"
    )
    for lowest in (19.3, 19.42, 19.6):
        energy = np.geomspace(10 ** (lowest - 18), 600, 2000)
        ours = np.trapezoid(physics.arrival_spectrum(energy, distance).sum(axis=0), energy)
        assert np.isclose(
            ours, table[table.lgE_low > lowest - 1e-6].iloc[:, 3:].values.sum(), rtol=0.15
        )


def test_resolution_adds_its_variance():
    depth = np.arange(300, 1800.0)
    density = physics.xmax_density(depth, 40, 28, resolution=25)
    mean, spread = physics.xmax_moments(40, 28)
    assert np.isclose(density @ (depth - mean) ** 2, spread**2 + 25**2, rtol=1e-4)


def test_catalogues_agree_with_their_sources(reference):
    ours, theirs = (
        physics.catalogue("starburst"),
        data.read_catalogue(reference / "sky/Lunardini_SBG_catalog.dat"),
    )
    assert ours.sizes["source"] == 44
    assert np.allclose(ours.sortby("l").to_dataarray(), theirs.sortby("l").to_dataarray())
    agn, fermi = physics.catalogue("agn"), Table.read(reference / "sky/gll_psch_v13.fit", hdu=1)
    apart = geometry.angular_distance(
        agn.l.values[:, None], agn.b.values[:, None], fermi["GLON"], fermi["GLAT"]
    )
    assert len(apart) == 26 and apart.min(axis=1).max() < 0.02
    assert np.allclose(agn.flux, 1e10 * fermi["Flux"][apart.argmin(axis=1)], atol=0.006)


def test_li_ma_is_the_likelihood_ratio():
    logpmf = scipy.stats.binom(130, [30 / 130, 0.2 / 1.2]).logpmf(30)
    assert np.isclose(stats.li_ma(30, 100, 0.2), np.sqrt(2 * (logpmf[0] - logpmf[1])))
    assert stats.li_ma(0, 100, 0.2) < 0


def test_centaurus_excess(real_events):
    site = physics.observatory("auger").weighted_like(real_events.zenith)
    events = real_events.isel(particle=real_events.energy.values >= 38)
    excess = physics.cap_excess(
        events.l, events.b, geometry.equatorial_to_galactic(201.4, -43.0), 27, site
    )
    assert excess.observed == 215
    assert np.allclose([excess.expected, excess.significance], [152.02, 5.08], atol=0.02)


@pytest.mark.parametrize(
    ("sources", "fraction", "width", "statistic"),
    [("agn", 0.0582, 14.1, 17.1), ("starburst", 0.0944, 15.3, 21.4)],
)
def test_catalogue_fits(sources, fraction, width, statistic, real_events):
    site = physics.observatory("auger").weighted_like(real_events.zenith)
    events = real_events.isel(particle=real_events.energy.values >= 40)
    fit = physics.catalogue_fit(events.l, events.b, sources, site)
    assert abs(fit.fraction - fraction) < 0.005 and abs(fit.width - width) < 1
    assert abs(fit.test_statistic - statistic) < 0.3
    assert 0 < fit.fraction_low < fraction < fit.fraction_high
