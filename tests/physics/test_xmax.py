import numpy as np
import pytest

from uhecr import physics

MOMENTS = {
    "EPOS-LHC": [(806.3, 58.3), (709.3, 17.5)],
    "Sibyll2.3d": [(816.3, 62.3), (713.6, 22.7)],
    "QGSJetII-04": [(790.7, 61.6), (694.8, 22.8)],
}


@pytest.mark.parametrize("model", physics.HADRONIC_MODELS)
def test_formula_sampler_and_density_give_the_tabulated_moments(model, rng):
    depth = np.arange(400, 2000.0)
    for mass, expected in zip((1, 56), MOMENTS[model], strict=True):
        assert np.allclose(physics.xmax_moments(10, mass, model), expected, atol=0.06)
        drawn = physics.sample_xmax(np.full(100_000, 10), mass, rng, model)
        assert np.allclose([drawn.mean(), drawn.std()], expected, atol=0.8)
        density = physics.xmax_density(depth, 10, mass, model)
        assert np.allclose([density.sum(), density @ depth], [1, expected[0]], rtol=1e-4)
