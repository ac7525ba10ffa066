import numpy as np
import pytest
import torch
import xarray as xr
from scipy.spatial.distance import cdist

from uhecr import geometry, interpret


def test_cosines_match_scipy_for_any_array_type(grid, rng):
    values = rng.normal(size=(61, 7))
    labelled = xr.DataArray(values, grid.coordinates(), ("sensor", "feature")).T
    for cosine in (
        interpret.cosine_similarity(torch.tensor(values, requires_grad=True), grid),
        interpret.cosine_similarity(values, grid.positions),
        interpret.cosine_similarity(labelled),
    ):
        assert np.allclose(cosine, 1 - cdist(values, values, "cosine"))


@pytest.mark.parametrize("layout", [geometry.HexGrid(4), geometry.SquareGrid(8)])
def test_a_planted_pattern_is_found_at_its_strength(layout, rng):
    values = rng.normal(size=(10, 400))[layout.orbit] + rng.normal(size=(len(layout), 400))
    test = interpret.orbit_test(values, layout, permutations=199)
    assert test.score_low < test.score < test.score_high
    assert abs(test.score - 0.5) < 0.04
    assert test.p_value == test.p_value_within_rings == 0.005


def test_a_pattern_of_rings_alone_fails_the_stricter_null(grid, rng):
    test = interpret.orbit_test(rng.normal(size=(5, 30))[grid.ring], grid, permutations=199)
    assert test.p_value == 0.005 and test.p_value_within_rings == 1


@pytest.mark.parametrize("test", [interpret.orbit_test, interpret.axis_test])
def test_false_alarms_on_noise(test, rng):
    grid = geometry.HexGrid(2)
    p = [test(rng.normal(size=(19, 8)), grid, permutations=19, seed=k).p_value for k in range(100)]
    assert np.mean(np.less_equal(p, 0.05)) <= 0.11 and 0.43 < np.mean(p) < 0.62


def test_zero_encodings_give_no_verdict(grid):
    test = interpret.orbit_test(np.zeros((61, 4)), grid, permutations=9)
    assert test.score.isnull() and test.p_value.isnull()


def test_a_planted_axis_is_found(grid, rng):
    stretch = np.cos(2 * np.radians(grid.azimuth - 70))[:, None] * rng.normal(size=50)
    values = stretch + 0.1 * rng.normal(size=(61, 50))
    along, diagonal = (interpret.axis_test(values, grid, axis) for axis in (70, 115))
    assert along.even > 0.95 and along.p_value < 0.01
    assert diagonal.odd > 0.95 and diagonal.p_value > 0.5


def test_a_class_token_is_named(grid):
    with pytest.raises(ValueError, match="class token"):
        interpret.orbit_test(np.ones((62, 4)), grid)
