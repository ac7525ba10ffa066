import json

import numpy as np
import pytest
import xarray as xr
from hypothesis import assume, given
from hypothesis import strategies as st

from uhecr import data, geometry, simulate


@pytest.fixture(scope="module")
def stored(showers, tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "showers.zarr"
    data.write(showers, path)
    return path


@pytest.fixture
def small(showers, tmp_path):
    data.write(showers.isel(event=slice(5)), tmp_path / "small.zarr")
    return tmp_path / "small.zarr"


def test_round_trip(showers, stored):
    xr.testing.assert_identical(data.open(stored), showers)


@given(
    st.lists(st.integers(-600, 599), max_size=6) | st.integers(0, 599) | st.slices(600),
    st.slices(61),
)
def test_packed_traces_index_like_dense_ones(showers, stored, event, sensor):
    expected = showers.trace.values[event][..., sensor, 3:9]
    assume(expected.size)  # xarray itself mishandles empty reversed slices of lazy arrays
    selected = data.open(stored).trace.isel(event=event, sensor=sensor, bin=slice(3, 9))
    assert np.array_equal(selected, expected)


def test_plain_xarray_reads_a_store(showers, stored):
    plain = xr.open_zarr(stored, chunks=None)
    assert np.array_equal(plain.trace[plain.trace_row[7, 0]], showers.trace[7, 0])
    assert plain.energy.units == "EeV" and plain.seed == 0 and "q" in plain.coords


def test_silent_sensors_take_next_to_no_space(tmp_path):
    sizes = []
    for rings in (4, 12):
        data.write(simulate.showers(200, grid=geometry.HexGrid(rings)), tmp_path / str(rings))
        sizes.append(
            sum(f.stat().st_size for f in (tmp_path / str(rings)).rglob("*") if f.is_file())
        )
    assert sizes[1] < 1.05 * sizes[0]


def test_parts_join_or_are_refused(showers, tmp_path):
    parts = [showers.isel(event=slice(a, b)) for a, b in ((0, 7), (7, 400), (400, 600))]
    data.write(iter(parts), tmp_path / "joined")
    xr.testing.assert_identical(data.open(tmp_path / "joined"), showers)
    with pytest.raises(ValueError, match=r"differ in.*mass"):
        data.write([parts[0], parts[1].assign(mass=parts[1].mass / 2)], tmp_path / "mixed")
    assert [path.name for path in tmp_path.iterdir()] == ["joined"]


def test_tree_of_results(tmp_path):
    result = xr.Dataset(
        {"p": 0.5, "ok": ("run", [True, False])}, {"run": ["a", "größer"]}, {"level": 0.95}
    )
    tree = xr.DataTree.from_dict({"a": result, "b/c": result * 0})
    data.write(tree, tmp_path / "tree")
    xr.testing.assert_identical(data.open_results(tmp_path / "tree"), tree)


def test_any_flipped_bit_or_missing_chunk_is_an_error(small, rng):
    chunks = sorted(path for path in small.rglob("*") if path.is_file() and "c" in path.parts)
    assert len(chunks) > 20
    for path in [*chunks, *[small / "zarr.json"] * 10]:
        original = path.read_bytes()
        damaged = bytearray(original)
        damaged[rng.integers(len(damaged))] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        with pytest.raises((data.StoreError, ValueError), match="small"):
            data.open(small).load()
        path.unlink()
        with pytest.raises(data.StoreError):
            data.open(small).load()
        path.write_bytes(original)


def test_a_later_format_is_refused(small):
    manifest = json.loads((small / "zarr.json").read_text())
    manifest["attributes"]["uhecr_store"]["format"] = 99
    (small / "zarr.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match="format 99"):
        data.open(small)


def test_overwrite_replaces_only_a_store(showers, small):
    two = showers.isel(event=[0, 1])
    with pytest.raises(FileExistsError, match="overwrite=True"):
        data.write(two, small)
    data.write(two, small, overwrite=True)
    assert data.open(small).sizes["event"] == 2
    (small / "notes.txt").write_text("mine")
    for path in (small, small.parent, small / "notes.txt"):
        with pytest.raises(FileExistsError, match="other than a uhecr store"):
            data.write(two, path, overwrite=True)
    assert (small / "notes.txt").read_text() == "mine"


def test_a_store_can_replace_itself(showers, small):
    data.write(data.open(small).isel(event=[3]), small, overwrite=True)
    xr.testing.assert_identical(data.open(small), showers.isel(event=[3]))


def test_overwrite_spares_a_file_deep_inside_a_store(showers, small):
    (small / "energy/c/notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="other than a uhecr store"):
        data.write(showers, small, overwrite=True)


def test_a_reader_notices_that_its_store_was_replaced(showers, small):
    lazy = data.open(small)
    data.write(showers.isel(event=slice(5, 10)), small, overwrite=True)
    with pytest.raises(data.StoreError, match="replaced"):
        lazy.load()


def test_appending_records_other_seeds_and_refuses_other_schemas(showers, small):
    data.append(showers.isel(event=slice(5, None)), small)
    xr.testing.assert_identical(data.open(small), showers)
    data.append(simulate.showers(3, seed=1, dead_fraction=0.1), small)
    assert data.open(small).appended == [{"seed": 1, "start": 600}]
    others = {
        "'x'": simulate.showers(2, grid=geometry.HexGrid(spacing=750)),
        "'mass'": showers.assign(mass=showers.mass + 0.7),
        "'energy'": showers.assign(energy=showers.energy.assign_attrs(units="eV")),
    }
    for name, other in others.items():
        with pytest.raises(ValueError, match=name):
            data.append(other, small)
    assert len(xr.open_zarr(small, chunks=None).energy) == 603


def test_appending_does_not_paper_over_a_missing_chunk(showers, small):
    (small / "xmax/c/0").unlink()
    for action in (lambda: data.append(showers, small), lambda: data.verify(small)):
        with pytest.raises(data.StoreError, match="xmax/c/0 is missing"):
            action()
