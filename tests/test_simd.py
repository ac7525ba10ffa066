import numpy as np
import pytest

from uhecr import _simd


@pytest.mark.parametrize(
    ("ours", "exact", "low", "high"),
    [
        (_simd.exp, np.exp, -290, 290),
        (lambda x: _simd.log(np.exp(x)), lambda x: x, -600, 600),
        (_simd.sincos, lambda x: (np.sin(x), np.cos(x)), -300, 300),
        (lambda x: _simd.atan2(3 * np.sin(x), 3 * np.cos(x)), lambda x: x, -np.pi, np.pi),
    ],
)
def test_functions_agree_with_numpy(ours, exact, low, high, rng):
    for x in rng.uniform(low, high, 2000):
        assert np.allclose(ours(x), exact(x), rtol=1e-9, atol=0 if exact is np.exp else 1e-9)


def test_single_precision_exponential():
    x = np.linspace(-44, 0, 999, dtype=np.float32)
    assert np.allclose([_simd.exp32(v) for v in x], np.exp(x), rtol=1e-5, atol=0)
