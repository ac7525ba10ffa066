import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uhecr.geometry import HexGrid, SensorLayout, SquareGrid, as_layout


@given(st.integers(0, 7), st.floats(0.1, 1e4))
def test_counts_and_neighbours(rings, spacing):
    grid = HexGrid(rings, spacing)
    assert len(grid) == 1 + 3 * rings * (rings + 1)
    source, target = grid.edge_index
    assert len(source) == 2 * (9 * rings**2 + 3 * rings) == (grid.neighbours >= 0).sum()
    assert np.allclose(np.hypot(*(grid.positions[source] - grid.positions[target]).T), spacing)
    assert as_layout(grid.positions).rings == rings


def test_symmetries_are_the_dihedral_group(grid):
    group = {tuple(p) for p in grid.permutations}
    assert len(group) == 12
    assert all(tuple(a[b]) in group for a in grid.permutations for b in grid.permutations)
    assert (grid.permutations[1] == grid.index(-grid.r, grid.q + grid.r)).all()
    assert (grid.permutations[6] == grid.index(grid.q + grid.r, -grid.r)).all()


def test_orbits_count_outwards(grid):
    squared = grid.q**2 + grid.q * grid.r + grid.r**2
    assert [set(squared[grid.orbit == k]) for k in range(9)] == [
        {n} for n in (0, 1, 3, 4, 7, 9, 12, 13, 16)
    ]


def test_orbits_of_equal_radius_stay_apart():
    grid = HexGrid(8)
    assert grid.orbit[grid.index(7, 0)] != grid.orbit[grid.index(5, 3)]


def test_snap_finds_the_nearest_site(grid, rng):
    points = rng.uniform(-9000, 9000, (2000, 2))
    wide = HexGrid(12)
    nearest = np.linalg.norm(points[:, None] - wide.positions, axis=-1).argmin(axis=1)
    assert (wide.index(*grid.snap(*points.T, tolerance=np.inf)) == nearest).all()
    with pytest.raises(ValueError, match="at most 400 m"):
        grid.snap([0, 750], [0, 0])


def test_symmetries_are_found_in_surveyed_positions(grid, rng):
    turned = (grid.positions @ [1, 1j]) * np.exp(0.3j) + 5e4 + rng.normal(0, 15, len(grid))
    layout = SensorLayout(turned.real, turned.imag)
    assert {tuple(p) for p in layout.permutations} == {tuple(p) for p in grid.permutations}
    assert len(SquareGrid(14).permutations) == 8
    assert len(SensorLayout(*rng.random((2, 30))).permutations) == 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: HexGrid(-1), "rings"),
        (lambda: HexGrid(2.5), "rings"),
        (lambda: HexGrid(2, 0), "spacing"),
        (lambda: SensorLayout([0, 0], [1, 1]), "same position"),
        (lambda: SensorLayout([0, np.nan], [1, 1]), "finite"),
        (lambda: as_layout(np.zeros(5)), "positions are needed"),
    ],
)
def test_bad_layouts_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
