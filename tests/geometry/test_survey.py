import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from uhecr import geometry


@given(
    st.sampled_from([6, 4]),
    st.floats(10, 3000),
    st.floats(-28, 28),
    st.integers(2, 14),
    st.integers(0, 99),
)
def test_a_surveyed_lattice_with_gaps_is_found(neighbours, spacing, turn, rings, seed):
    rng = np.random.default_rng(seed)
    exact = geometry.Lattice(neighbours, spacing, turn).window(rings).positions
    surveyed = exact + rng.normal(0, 0.02 * spacing, exact.shape) + 4e5
    found = geometry.find_lattice(rng.permutation(surveyed)[: -len(exact) // 10])
    assert found.neighbours == neighbours
    assert abs(found.spacing / spacing - 1) < 0.015 and abs(found.orientation - turn) < 1


def test_scattered_and_rectangular_layouts_are_no_lattice(rng):
    assert not any(geometry.find_lattice(rng.uniform(0, 9, (20, 2))) for _ in range(200))
    assert geometry.find_lattice(geometry.SquareGrid(7).positions * [1, 1.5]) is None


def test_a_turned_grid_keeps_its_symmetries_and_is_recognised():
    plain, turned = geometry.HexGrid(3), geometry.HexGrid(3, orientation=17)
    assert np.array_equal(turned.permutations, plain.permutations)
    assert np.array_equal(turned.snap(turned.x, turned.y), (plain.q, plain.r))
    assert geometry.as_layout(turned.positions).configuration() == turned.configuration()
    assert not turned.matches(plain)
