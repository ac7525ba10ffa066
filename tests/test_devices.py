"""The GPU path. What can run on a CPU does so too."""

import numpy as np
import pytest
import torch
import xarray as xr
from scipy.stats import chi2, ks_2samp

from uhecr import interpret, models, simulate, training

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_skies_drawn_in_torch_follow_the_likelihood_and_the_other_sampler(device):
    scenario = simulate.SkyScenario(n_particles=(1500, 2000), signal_fraction=0.5)
    truth = scenario.prior_width * [1, -1, 1, 1, -1, 1, 1, -1]
    ours = scenario.sample(20, 0, coefficients=truth, device=device)
    theirs = scenario.sample(20, 1, coefficients=truth)
    likelihoods = (simulate.SkyLikelihood(scenario, ours.isel(sky=k)) for k in range(20))
    scores = np.vstack([likelihood.scores(truth) for likelihood in likelihoods])
    assert chi2.sf(scores.sum(0) @ np.linalg.solve(scores.T @ scores, scores.sum(0)), 9) > 1e-3
    for name in ("l", "b", "energy", "xmax", "charge", "source"):
        for label in (True, False):
            a, b = (s[name].values[(s.is_signal == label) & s.l.notnull()] for s in (ours, theirs))
            assert ks_2samp(a, b).pvalue > 1e-3, (name, label)


@needs_cuda
@pytest.mark.parametrize("name", ["transformer", "hexconv", "equivariant", "sky"])
def test_a_gpu_is_chosen_and_agrees_with_the_cpu(name, showers, monkeypatch):
    scenario = simulate.SkyScenario(n_particles=200)
    source, length = (scenario, {"n_skies": 256}) if name == "sky" else (showers, {"epochs": 2})
    few = scenario.sample(2) if name == "sky" else showers.isel(event=slice(4))
    model, devices = models.build(name, source), set()
    model.head.register_forward_hook(lambda _, __, output: devices.add(output.device.type))
    analyses = [training.predict, interpret.attributions]
    analyses += [interpret.attention] * (name in ("transformer", "sky"))
    training.fit(model, source, **length)
    results = [analysis(model, few) for analysis in analyses]
    assert devices == {"cuda"} and all(parameter.is_cpu for parameter in model.parameters())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for analysis, result in zip(analyses, results, strict=True):
        xr.testing.assert_allclose(analysis(model, few), result, rtol=0.02, atol=0.02)
