import numpy as np
import pytest

from uhecr import interpret


def gaussian(rng, shift=0.0, scale=1.0, correlation=0.0, skies=1000):
    """Posteriors of width 0.6 under a unit prior."""
    centre = 0.8 * rng.normal(size=(skies, 2))
    noise = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], (skies, 60))
    draws = centre[..., None] + 0.6 * (shift + scale * noise.transpose(0, 2, 1))
    return draws, centre + 0.6 * rng.normal(size=(skies, 2))


def test_an_honest_posterior_passes_at_the_nominal_rate(rng):
    results = [interpret.calibration(*gaussian(rng, skies=100)) for _ in range(60)]
    p = np.array([[*r.p_value, r.joint_p_value] for r in results])
    assert 0.01 < (p < 0.05).mean() < 0.1
    assert np.allclose(
        sum(r.joint_coverage for r in results) / 60, results[0].credibility, atol=0.02
    )


@pytest.mark.parametrize(("shift", "scale"), [(0.25, 1), (0, 0.8), (0, 1.25)])
def test_biased_narrow_and_wide_posteriors_are_caught(shift, scale, rng):
    result = interpret.calibration(*gaussian(rng, shift, scale))
    assert (result.p_value < 0.001).all()
    assert np.allclose([result.pull_mean, result.pull_width], [[-shift], [1 / scale]], atol=0.1)


def test_only_the_joint_test_sees_a_wrong_correlation(rng):
    result = interpret.calibration(*gaussian(rng, correlation=0.7))
    assert result.joint_p_value < 1e-6 and (result.p_value > 0.01).all()


def test_contraction(rng):
    result = interpret.contraction(*gaussian(rng), [1, 1])
    assert np.allclose([result.total_error, result.total_width], 0.6, atol=0.02)
