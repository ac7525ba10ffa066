import numpy as np
import pytest
import torch
import xarray as xr

from uhecr import interpret, models, plot, simulate, training

COARSE = {"nside": 8, "angular_resolution": 4}


@pytest.fixture(scope="module")
def small():
    return simulate.SkyScenario(
        n_particles=(60, 90), signal_fraction=(0.2, 0.6), degree=0, **COARSE
    )


@pytest.fixture(params=["steered", "attention"])
def sharp(small, request):
    model = models.SkyNetwork(small, landmarks=2, summary=request.param)
    model.prepare(small)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.add_(
                (0.1 if name.startswith("summary") else 0.03) * torch.randn_like(parameter)
            )
    return model.double()


def test_a_sky_depends_on_neither_order_padding_company_nor_labels(small, sharp, rng):
    skies = small.sample(4)
    order = rng.permutation(90)
    expected, attention = sharp.sample(skies, 8).coefficients, interpret.attention(sharp, skies)
    assert expected.std("sky").min() > 1e-4
    shuffled = skies.isel(particle=order)[["l", "b", "energy", "xmax"]]
    assert np.allclose(sharp.sample(shuffled, 8).coefficients, expected, atol=1e-9)
    alone = skies.isel(sky=2).dropna("particle")
    assert np.allclose(sharp.sample(alone, 8).coefficients, expected[2], atol=1e-9)
    np.testing.assert_allclose(
        interpret.attention(sharp, shuffled), attention[..., order], atol=1e-9
    )
    assert (attention[0, :, 0].isnull() == skies.energy.isnull().values).all()


def test_log_density_is_that_of_the_draws_in_physical_units(small, sharp):
    sky = small.sample(1)
    draws = sharp.sample(sky, 4096)
    # The mean of prior / posterior over the posterior is one only if both are normalised.
    log_prior = -0.5 * ((draws.coefficients[0].T / small.prior_width) ** 2).sum("coefficient")
    log_prior -= np.log(2 * np.pi * small.prior_width.prod() * 0.4)
    density = sharp.log_density(sky, draws.coefficients, draws.signal_fraction)
    assert np.isclose(np.exp(log_prior - density).mean(), 1, atol=0.1)
    assert sharp.log_density(sky, [[0.0, 0.0]], [0.9]) == -np.inf


def test_it_learns_a_calibrated_posterior_and_saves(tmp_path):
    scenario = simulate.SkyScenario(n_particles=100, signal_fraction=0.8, degree=0, **COARSE)
    model, skies = models.SkyNetwork(scenario, width=24), scenario.sample(500)
    training.fit(model, scenario, n_skies=3000, batch_size=16)
    posterior = training.predict(model, skies)
    assert interpret.contraction(posterior, skies, scenario.prior_width).total_error < 0.8
    assert abs(interpret.calibration(posterior, skies).coverage.sel(credibility=0.68) - 0.68) < 0.06
    models.save(model, tmp_path / "sky")
    xr.testing.assert_identical(training.predict(models.load(tmp_path / "sky"), skies), posterior)


def test_only_a_steered_layer_looks_elsewhere_when_the_other_particles_change(small):
    model, sky = models.SkyNetwork(small).double(), small.sample(1).dropna("particle")
    model.prepare(small)
    model.summary.steerings[0].variance.fill_(1e-3)
    other = sky.assign(b=sky.b.where(sky.particle < 20, -sky.b))
    first, second = (interpret.attention(model, s)[:, 0, :, :20] for s in (sky, other))
    changes = np.log(first / second).std("token").max("head")
    assert changes[0] < 1e-9 and changes[1] > 1e-3


@pytest.mark.parametrize("summary", ["steered", "attention", "mean", "binned"])
def test_training_never_reads_the_labels_of_particles(summary, small):
    skies, weights = small.sample(16), []
    for source in (skies, skies.drop_vars(["is_signal", "source", "charge"])):
        torch.manual_seed(0)
        model = models.SkyNetwork(small, width=16, summary=summary)
        untrained = models.fingerprint(model)
        training.fit(model, source, epochs=2, batch_size=8)
        weights.append(models.fingerprint(model))
    assert weights[0] == weights[1] != untrained


def test_further_training_keeps_the_reference(small):
    training.fit(model := models.SkyNetwork(small, width=16), small, n_skies=8, batch_size=8)
    reference = model.summary.reference.clone()
    training.fit(model, small.sample(8), epochs=1)
    assert reference.any() and torch.equal(model.summary.reference, reference)


def test_attributions_move_only_the_signal(small):
    skies = small.sample(2)
    result = interpret.attributions(models.SkyNetwork(small), skies, draws=1)
    assert result.feature.values.tolist() == ["direction", "energy", "xmax"]
    assert ((abs(result.total) > 1e-12) == skies.is_signal).all()
    plot.particles(skies.isel(sky=0), result.total.isel(sky=0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sky: sky.drop_vars("xmax"), "no Xmax"),
        (lambda sky: sky.isel(particle=slice(30)), "has 30 particles"),
        (lambda sky: sky.assign(energy=1.5 * sky.energy), "energies start at 39"),
        (lambda sky: sky.assign(l=0 * sky.l + 123, b=0 * sky.b + 27), "field of view"),
    ],
)
def test_a_list_that_does_not_match_is_refused(change, message, small, sharp):
    observed = small.sample(1).isel(sky=0)[["l", "b", "energy", "xmax"]].dropna("particle")
    assert training.predict(sharp, observed).in_range.all()
    with pytest.raises(ValueError, match=message):
        training.predict(sharp, change(observed))


def test_a_streamed_map_equals_the_map_of_all_attention(small, sharp, monkeypatch):
    monkeypatch.setattr("uhecr.interpret.maps._PARTICLES_AT_A_TIME", 200)
    skies = small.sample(5)
    whole = interpret.sky_map(interpret.attention(sharp, skies), skies.l, skies.b, nside=2)
    streamed = interpret.attention_map(sharp, skies, nside=2)
    xr.testing.assert_allclose(streamed, whole.drop_vars("negative_share"))


def test_truths_from_the_networks_own_posterior_pass_the_rank_tests():
    scenario = simulate.SkyScenario(n_particles=20, **COARSE)
    model, skies = (
        models.SkyNetwork(scenario, summary="mean", width=8).eval(),
        scenario.sample(4000),
    )
    with torch.no_grad():
        context = model.context(model.examples(skies)[:])
        truth = scenario.from_standard(model.flow.transform(torch.randn(4000, 1, 8), context))[0]
    result = interpret.calibration(model.sample(skies, 64).coefficients.values, truth[:, 0])
    assert result.joint_p_value > 1e-3 and result.p_value.min() > 1e-4
