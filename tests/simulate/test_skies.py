import numpy as np
import pytest
import scipy.stats
import torch
import xarray as xr

from uhecr import data, geometry, physics, simulate

COARSE = {"nside": 12, "angular_resolution": 2.5}


def test_a_seed_fixes_every_sky_and_stores_keep_it(scenario, skies, tmp_path):
    xr.testing.assert_identical(scenario.sample(3, start=40), skies.isel(sky=slice(40, 43)))
    small = simulate.SkyScenario(
        n_particles=(5, 9), signal_fraction=(0, 1), with_xmax=False, **COARSE
    )
    simulate.write_skies(tmp_path / "skies", 30, seed=1, scenario=small)
    stored = data.open(tmp_path / "skies")
    xr.testing.assert_identical(stored, small.sample(30, seed=1))
    assert set(stored.energy.count("particle").values) == {5, 6, 7, 8, 9} and "xmax" not in stored


def test_defaults_are_the_designed_sky(scenario, skies):
    assert skies.sizes["particle"] == 4000 and abs(skies.is_signal.mean() - 0.1) < 0.002
    assert (
        skies.energy.min() >= 26
        and geometry.galactic_to_equatorial(skies.l, skies.b)[1].max() < 44.82
    )
    assert ((skies.source >= 0) == skies.is_signal).all()
    largest = abs(geometry.real_harmonics(1, *geometry.pixel_centres(64))).max(axis=0)
    assert np.allclose(scenario.prior_width.reshape(2, 4) * largest, [[0.3], [0.2]], rtol=1e-3)


def test_order_carries_no_label_and_directions_no_grid(skies, rng):
    signal = skies.is_signal.values
    assert scipy.stats.chisquare(signal.reshape(100, 40, 100).sum(axis=(0, 2))).pvalue > 0.001
    centres = np.array(geometry.pixel_centres(32))
    l, b = skies.l.values[signal], skies.b.values[signal]
    blurred = geometry.to_angles(geometry.to_vectors(l, b) + rng.normal(0, 0.03, (len(l), 3)))
    offsets = [
        geometry.angular_distance(*d, *centres[:, geometry.pixel_of(32, *d)])
        for d in ((l, b), blurred)
    ]
    assert scipy.stats.ks_2samp(*offsets).pvalue > 0.01


def test_background_follows_exposure_spectrum_and_composition(scenario, skies):
    background = skies.stack(all=["sky", "particle"]).isel(all=~skies.is_signal.values.ravel())
    dec = geometry.galactic_to_equatorial(background.l, background.b)[1]
    edges = np.linspace(-1, np.sin(np.radians(44.8)), 3001)
    expected = (
        scenario.observatory.exposure(np.degrees(np.arcsin(edges[1:]))).reshape(15, -1).sum(axis=1)
    )
    counts = np.histogram(np.sin(np.radians(dec)), edges[::200])[0]
    assert scipy.stats.chisquare(counts, expected * counts.sum() / expected.sum()).pvalue > 0.001
    assert abs((background.energy > 40).mean() - 0.30) < 0.01
    shares = [(background.charge == z).mean() for z in physics.CHARGES]
    assert np.allclose(shares, [0.03, 0.65, 0.32], atol=0.02)
    nitrogen = background.isel(all=(background.charge == 7).values)
    mean, spread = physics.xmax_moments(nitrogen.energy, 14)
    assert abs(((nitrogen.xmax - mean) / np.hypot(spread, 25)).std() - 1) < 0.01


def test_source_shares_match_a_direct_integration(rng):
    """By Monte Carlo over continuous directions and energies, with rays traced one by one."""
    scenario, n = simulate.SkyScenario(signal_fraction=1.0), 300_000
    sources = scenario.sources
    l, b = geometry.to_angles(rng.normal(size=(n, 3)))
    nucleus, step, energies = (
        rng.integers(3, size=n),
        rng.integers(200, size=n),
        np.geomspace(20, 200, 200),
    )
    flux = physics.arrival_spectrum(energies, sources.distance)[:, nucleus, step] * energies[step]
    rigidity = energies[step] / np.take(physics.CHARGES, nucleus)
    rays = physics.trace_rays("JF12", l, b, rigidity, tolerance=0.01)
    cosine = (
        geometry.to_vectors(sources.l, sources.b) @ geometry.to_vectors(*np.nan_to_num(rays[:2])).T
    )
    kappa = 2 / np.radians(physics.turbulent_width(b, rigidity)) ** 2
    fisher = kappa / (1 - np.exp(-2 * kappa)) * np.exp(kappa * (cosine - 1))
    seen = scenario.observatory.exposure(geometry.galactic_to_equatorial(l, b)[1])
    expected = sources.flux.values * (
        (flux * fisher) @ (seen * scipy.stats.norm.cdf(np.log(energies[step] / 26) / 0.07))
    )
    counts = np.bincount(
        scenario.sample(10, coefficients=np.zeros(8)).source.values.ravel(), minlength=26
    )
    assert np.allclose(counts / counts.sum(), expected / expected.sum(), rtol=0.05, atol=0.003)


def test_signal_backtracks_directly_to_its_sources(scenario):
    """Traced anew from the measured values, and with no table, particles point at their source."""
    coefficients = scenario.prior_width * np.array([1, -1, 0.5, 1, -1, 1, 0.5, 0])
    sky = simulate.SkyScenario(signal_fraction=1.0).sample(1, coefficients=coefficients).isel(sky=0)
    source, rigidity = scenario.sources.isel(source=sky.source.values), sky.energy / sky.charge

    def miss(values):
        ends = np.nan_to_num(scenario.backtrack(sky.l, sky.b, rigidity, values))
        angle = geometry.angular_distance(*ends, source.l, source.b)
        return np.median(angle / physics.turbulent_width(sky.b, rigidity))

    # Turbulence alone gives a median of 0.83; the rest is measurement error and tabulation.
    assert 0.8 < miss(coefficients) < 1.1 < 1.5 < miss(0 * coefficients)


def test_coefficients_rotate_and_stretch_the_deflection(scenario):
    base = geometry.to_vectors(*physics.backtrack("JF12", 40, 50, 20))
    constant = np.sqrt(4 * np.pi) * np.array([np.pi / 2, 0, 0, 0, np.log(2), 0, 0, 0])
    arrival, moved = (
        geometry.to_vectors(40, 50),
        geometry.to_vectors(*scenario.backtrack(40, 50, 20, constant)),
    )
    angle = 2 * np.arccos(base @ arrival)
    sideways = np.cross(arrival, base) / np.sin(angle / 2)
    assert np.allclose(moved, np.cos(angle) * arrival + np.sin(angle) * sideways, atol=1e-5)


def test_likelihood_gradient_matches_differences(scenario, skies):
    likelihood = simulate.SkyLikelihood(scenario, skies.isel(sky=1))
    point = torch.tensor([*skies.coefficients[2].values, 0.08], requires_grad=True)
    likelihood(point[:-1], point[-1]).backward()
    for step, slope in zip(0.002 * torch.eye(9).double(), point.grad, strict=True):
        up, down = (likelihood(p[:-1], p[-1]) for p in (point + step, point - step))
        assert np.isclose((up - down).item() / 0.004, slope, rtol=0.01, atol=0.1)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {
            "with_xmax": False,
            "threshold": 40,
            "site": "telescope_array",
            "catalogue": "starburst",
            "degree": 2,
            **COARSE,
        },
    ],
)
def test_sampler_and_likelihood_agree(settings):
    """Scores have zero mean, and signal probabilities come true as often as they say."""
    scenario = simulate.SkyScenario(n_particles=20_000, signal_fraction=0.4, **settings)
    scores, probability, truth = [], [], []
    for k in range(3):
        sky = scenario.sample(1, start=k).isel(sky=0)
        likelihood = simulate.SkyLikelihood(scenario, sky)
        scores.append(likelihood.scores(sky.coefficients))
        probability.append(likelihood.signal_probability(sky.coefficients))
        truth.append(sky.is_signal)
    scores, probability, truth = map(np.concatenate, (scores, probability, truth))
    total = scores.sum(axis=0)
    assert (
        scipy.stats.chi2.sf(total @ np.linalg.solve(scores.T @ scores, total), len(total)) > 0.001
    )
    bins = (10 * probability).astype(int)
    pulls = np.bincount(bins, truth - probability) / np.sqrt(
        np.bincount(bins, probability * (1 - probability))
    )
    assert abs(pulls).max() < 3.5


def test_exact_posteriors_are_calibrated_and_as_narrow_as_fisher_says():
    sources = physics.catalogue("agn").isel(source=[0, 1, 2, 4, 8])
    scenario = simulate.SkyScenario(
        sources,
        n_particles=300,
        signal_fraction=(0.3, 0.7),
        degree=0,
        nside=8,
        angular_resolution=4,
    )
    skies = scenario.sample(150, seed=0)
    posterior = simulate.exact_posterior(scenario, skies, draws=99)
    ranks = [
        (posterior[n] < skies[n]).sum("draw").values.reshape(150, -1)
        for n in ("coefficients", "signal_fraction")
    ]
    for rank in np.hstack(ranks).T:
        assert scipy.stats.chisquare(np.bincount(rank // 20, minlength=5)).pvalue > 0.002

    fixed = simulate.SkyScenario(
        sources, n_particles=3000, signal_fraction=0.5, degree=0, nside=8, angular_resolution=4
    )
    width = np.sqrt(np.diag(np.linalg.inv(simulate.fisher_information(fixed, [0.2, 0.1], 5))))
    posterior = simulate.exact_posterior(fixed, fixed.sample(4, coefficients=[0.2, 0.1]), draws=300)
    assert np.allclose(posterior.coefficients.std("draw").mean("sky"), width, rtol=0.15)


@pytest.mark.parametrize(("number", "known"), [(22, False), (6, True)])
def test_exact_posterior_escapes_false_modes(number, known, scenario):
    """These skies have false modes some 50 units of ln L below the true one."""
    sky = scenario.sample(1, seed=3, start=number)
    given = sky if known else sky[["l", "b", "energy", "xmax"]]
    draws = simulate.exact_posterior(scenario, given, draws=50).coefficients
    assert (abs(draws.mean("draw") - sky.coefficients) < 4 * draws.std("draw")).all()


def test_evidence_matches_quadrature():
    scenario = simulate.SkyScenario(
        n_particles=200, signal_fraction=0.3, degree=0, nside=8, angular_resolution=4
    )
    sky = scenario.sample(1, seed=3)
    likelihood, grid = simulate.SkyLikelihood(scenario, sky), np.linspace(-4, 4, 41)
    values = [[likelihood.value(scenario.prior_width * [a, b]) for a in grid] for b in grid]
    weights = scipy.stats.norm.pdf(grid) * 0.2
    evidence = simulate.exact_posterior(scenario, sky, draws=1000).log_evidence
    assert np.isclose(evidence, np.log(weights @ np.exp(values) @ weights), atol=0.08)


@pytest.mark.parametrize(
    "setting",
    [
        {"threshold": 8},
        {"n_particles": 0},
        {"signal_fraction": (0.3, 0.1)},
        {"angular_resolution": 0.1},
        {"field": "JF13"},
        {"catalogue": "quasars"},
        {"site": "moon"},
        {"degree": -1},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        simulate.SkyScenario(**setting)
