import numpy as np
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from uhecr import stats


def test_bootstrap_matches_the_standard_error(rng):
    sample = rng.normal(0, 2, 400)
    mean = stats.bootstrap(np.mean, sample, resamples=3000)
    assert np.isclose(mean.high - mean.low, 2 * 1.96 * sample.std() / 20, rtol=0.07)


def test_mean_interval_matches_scipy(rng):
    sample = rng.normal(size=5)
    expected = scipy.stats.ttest_1samp(sample, 0).confidence_interval()
    assert np.allclose(stats.mean_interval(sample)[1:], expected)


def test_p_values_are_uniform_under_the_null(rng):
    p = stats.p_value(rng.normal(size=4000), rng.normal(size=(19, 4000)))
    assert abs((p <= 0.05).mean() - 0.05) < 0.012
    assert stats.p_value(1.0, np.ones(9)) == 1


@given(st.lists(st.integers(0, 3), min_size=1, max_size=20))
def test_permutations_stay_in_their_group(groups):
    shuffles = stats.permutations_within(groups, 5, np.random.default_rng(0))
    assert (np.array(groups)[shuffles] == groups).all()
    assert (np.sort(shuffles) == np.arange(len(groups))).all()
