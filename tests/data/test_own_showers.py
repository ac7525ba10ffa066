import h5py
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

from uhecr import data, geometry, models, training
from uhecr.data import archives

READINGS = ["signal", "time", "saturated", "trace"]


@pytest.fixture(scope="module")
def few(showers):
    return showers.isel(event=slice(40))


@pytest.fixture(scope="module")
def arrays(few, grid):
    return {name: few[name].values for name in READINGS} | {"positions": grid.positions}


@pytest.fixture(scope="module")
def hits(few, grid):
    """A table in absolute coordinates and km, with each event elsewhere on the array."""
    event, sensor = np.nonzero(few.status.values == 1)
    x, y = grid.position(grid.q[sensor] + 3 * event, grid.r[sensor] - event % 7)
    columns = {"event": event + 100, "x [km]": x / 1e3, "y [km]": y / 1e3}
    columns |= {name: few[name].values[event, sensor] for name in READINGS[:3]}
    return pd.DataFrame(columns | {"Xmax": few.xmax.values[event]})


def same_readings(ours, theirs, names=READINGS):
    for name in names:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-5, atol=1e-2)


def test_sensors_in_any_order_and_unit_find_their_sites(few, arrays, grid, rng):
    order = rng.permutation(61)
    given = {name: arrays[name][:, order] for name in READINGS}
    given["time"] = given["time"].astype(float) / 1e3 + 77
    positions = (grid.positions[order] + rng.normal(0, 20, (61, 2))) / 1e3 + 500
    showers = data.make_showers(
        **given,
        positions=positions,
        targets={"energy": few.energy * 1e18},
        units={"position": "km", "time": "us", "energy": "eV"},
    )
    same_readings(showers, few, [*READINGS, "energy"])
    assert grid.matches(geometry.as_layout(showers)) and "q" in showers.coords
    surveyed = data.sensor_positions(showers)[0, 0, :2] + [showers.centre_x[0], showers.centre_y[0]]
    assert np.allclose(surveyed, 1e3 * positions[np.argsort(order)[0]])


@pytest.mark.parametrize("layout", ["axial", "offset", "offset-even"])
def test_dense_cut_outs(layout, few, grid):
    row = grid.r + 6
    shifts = {"axial": 0, "offset": grid.r // 2, "offset-even": -(-grid.r // 2)}
    trace = np.zeros((40, 13, 13, 120), np.float32)
    trace[:, row, grid.q + 6 + shifts[layout]] = few.trace
    showers = data.make_showers(trace=trace, layout=layout, spacing=1500)
    assert geometry.as_layout(showers).rings in (6, 7)
    assert np.array_equal(showers.trace[:, :61], few.trace)
    assert np.allclose(showers.signal.sum("sensor"), trace.sum(axis=(1, 2, 3)))


def test_signal_in_a_corner_is_kept_or_counted():
    signal = np.zeros((1, 13, 13))
    signal[0, 6, 6], signal[0, 12, 12] = 90, 7
    whole = data.make_showers(signal, layout="axial", spacing=1500)
    cut = data.make_showers(signal, layout="axial", spacing=1500, rings=6)
    assert whole.signal.sum() == 97 and (whole.status != data.Status.UNKNOWN).sum() == 169
    assert (cut.signal.sum(), cut.signal_outside_grid, cut.sensors_outside_grid) == (90, 7, 1)


@pytest.mark.parametrize("side", [5, 6])
def test_a_square_array_gets_its_eight_symmetries(side, rng):
    positions = geometry.SquareGrid(side, 1200, orientation=10).positions + 9e3
    signal = rng.exponential(9, (3, side**2))
    showers = data.make_showers(signal, positions=positions)
    assert len(geometry.as_layout(showers).matrices) == 8
    assert np.allclose(showers.signal, signal)
    centred = data.make_showers(signal, positions=positions, centre=True)
    assert (centred.signal.argmax("sensor") == centred.sizes["sensor"] // 2).all()
    assert np.allclose(centred.signal.sum("sensor"), signal.sum(axis=1))


def test_nan_marks_a_dead_sensor(arrays):
    trace = arrays["trace"].copy()
    trace[2, 0, 7] = trace[3, 60] = np.nan
    showers = data.make_showers(**arrays | {"trace": trace})
    assert np.argwhere(showers.status.values == data.Status.DEAD).tolist() == [[2, 0], [3, 60]]
    assert showers.trace.notnull().all()


def test_integer_times_keep_their_nanoseconds():
    times = np.array([[1_700_000_000 * 10**9 + 3, 1_700_000_000 * 10**9]], np.uint64)
    showers = data.make_showers([[9, 1]], times, positions=[[0, 0], [100, 0]])
    assert np.nanmin(showers.time) == -3


@pytest.mark.parametrize("network", ["transformer", "equivariant"])
def test_an_irregular_array_without_traces_learns_its_own_target(network, rng):
    positions, size = rng.uniform(0, 300, (12, 2)), rng.uniform(1, 9, 1500)
    signal = 1e5 * size[:, None] * rng.uniform(0.9, 1.1, (1500, 12))
    showers = data.make_showers(signal, positions=positions, targets={"size": size})
    model = models.build(network, showers, width=20)
    training.fit(model, showers, epochs=3, batch_size=32, learning_rate=0.01)
    assert (training.predict(model, showers)["size"] - size).std() < 0.2 * size.std()
    with pytest.raises(ValueError, match="the model was built for"):
        training.predict(model, data.make_showers(signal, positions=positions[::-1]))


@pytest.mark.parametrize(("spacing", "turn"), [(1200, 0), (1500, 30)])
def test_positions_that_disagree_with_a_model_are_refused(spacing, turn, arrays, grid):
    other = data.make_showers(
        **arrays | {"positions": geometry.HexGrid(4, spacing, turn).positions}
    )
    with pytest.raises(ValueError, match="the model was built for"):
        training.predict(models.ShowerTransformer(grid), other)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: {"positions": a["positions"] / 1e3}, "state the unit of position"),
        (lambda a: {"positions": a["positions"][:60]}, r"shape \(61, 2\)"),
        (lambda a: {"positions": a["positions"][[0, *range(60)]]}, "same position"),
        (lambda a: {"time": a["time"][:, :5]}, "time must have the shape"),
        (lambda a: {"time": a["time"] * np.nan}, "event 0.*no finite time"),
        (lambda a: {"signal": -a["signal"]}, "negative signal"),
        (lambda a: {"signal": 0 * a["signal"]}, "no sensor has a positive signal"),
        (lambda a: {"units": {"position": "kg"}}, "no unit of position"),
        (lambda a: {"targets": {"energy": np.full(40, 5e19)}}, "state the unit of energy"),
        (lambda a: {"targets": {"zenith": np.linspace(0, 1, 40)}}, "degrees or radians"),
        (lambda a: {"targets": {"size": [1, 2]}}, "one value for each of 40"),
        (lambda a: {"targets": {"signal": np.ones(40)}}, "rename"),
        (lambda a: {"rings": 99}, "at most 10,000"),
    ],
)
def test_faults_are_named(change, message, arrays):
    with pytest.raises(ValueError, match=message):
        data.make_showers(**arrays | change(arrays))


@pytest.mark.parametrize("suffix", ["npz", "h5"])
def test_archives_read_like_arrays(suffix, arrays, few, tmp_path):
    content = {name.upper(): v for name, v in arrays.items() if name != "signal"}
    content |= {"q_vem": arrays["signal"], "Xmax": few.xmax.values, "notes": np.ones(3)}
    if suffix == "npz":
        np.savez_compressed(tmp_path / "a.npz", **content)
    else:
        with h5py.File(tmp_path / "a.h5", "w") as file:
            file.create_group("run").update(content)
    signal = {"signal": "q_vem" if suffix == "npz" else "run/q_vem"}
    with pytest.warns(UserWarning, match="notes"):
        showers = data.read_showers(tmp_path / f"a.{suffix}", columns=signal)
    xr.testing.assert_identical(showers, data.make_showers(**arrays, targets={"xmax": few.xmax}))


@pytest.mark.parametrize("spreadsheet", [False, True])
def test_a_table_of_hits_is_centred_on_the_hottest_sensor(spreadsheet, hits, few, tmp_path):
    text = hits.to_csv(index=False)
    if spreadsheet:
        text = "\ufeffMy hits;;\n\n" + hits.to_csv(index=False, sep=";", decimal=",").upper()
    (tmp_path / "hits.csv").write_text(text)
    showers = data.read_showers(tmp_path / "hits.csv", rings=4)
    same_readings(showers, few, [*READINGS[:3], "xmax"])
    assert showers.name[3] == "103" and showers.centre_x[7] == 21 * 1500


def test_faulty_hits_are_named(hits, tmp_path):
    faults = {
        "two readings": pd.concat([hits, hits[:1]]),
        "same in all rows": hits.assign(Xmax=700 + hits.index),
        "line 5, column 'signal'": hits.assign(signal=hits.signal.where(hits.index != 3, -1)),
    }
    for message, table in faults.items():
        table.to_csv(tmp_path / "hits.csv", index=False)
        with pytest.raises(ValueError, match=message):
            data.read_showers(tmp_path / "hits.csv")


def test_thousands_points_beside_decimal_commas_are_refused(tmp_path):
    (tmp_path / "hits.csv").write_text("event;x;y;signal\n1;0;0;7,5\n1;1.200;0;3,5\n")
    with pytest.raises(ValueError, match=r"line 3, column 'x'.*ambiguous"):
        data.read_showers(tmp_path / "hits.csv")


def test_pickles_damage_and_huge_archives_are_refused(tmp_path, monkeypatch):
    np.savez(tmp_path / "objects.npz", signal=np.array([{}, []], object))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "objects.npz").read_bytes()[:90])
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("signal", (10**11, 61), "f4", chunks=(9, 61))
    for name, message in (
        ("objects.npz", "run code"),
        ("cut.npz", "complete"),
        ("huge.h5", "may hold"),
    ):
        with pytest.raises(ValueError, match=message):
            data.read_showers(tmp_path / name)
    monkeypatch.setattr(archives, "MAX_ARCHIVE_BYTES", 10**5)
    np.savez_compressed(tmp_path / "zeros.npz", signal=np.zeros((999, 61)))
    with pytest.raises(ValueError, match="unpacks to"):
        data.read_showers(tmp_path / "zeros.npz")


def test_fit_takes_a_plain_module(showers):
    class Mine(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.line = torch.nn.Linear(1, 1)

        def forward(self, graphs):
            return self.line(graphs.ptr.diff()[:, None] / 10)

    counted = showers.assign(count=0.2 * (showers.status == 1).sum("sensor") - 1)
    training.fit(
        model := Mine(), counted, targets=["count"], epochs=60, learning_rate=0.1, weight_decay=0
    )
    assert np.allclose(training.predict(model, counted).output[:, 0], counted["count"], atol=0.05)


@pytest.mark.parametrize("unit", ["rad", "Radians"])
@pytest.mark.parametrize("micro", ["us", "µs", "μs"])
def test_hit_tables_state_units_as_people_write_them(unit, micro, tmp_path):
    header = f"event,x [KM],y [km],signal,time [{micro}],zenith [{unit}],E [pev]"
    rows = [f"1,{x},{y},5,{t},0.5,3000" for x, y, t in [(0, 0, 0), (1.2, 0, 2), (0, 1.2, 3)]]
    (tmp_path / "hits.csv").write_text("\n".join([header, *rows]), "utf-8")
    showers = data.read_showers(tmp_path / "hits.csv", units={"angle": "radian"})
    assert np.allclose([showers.zenith, showers.energy], [[np.degrees(0.5)], [3]])
    assert np.isclose(showers.time.max() - showers.time.min(), 3000)
    assert np.isclose(showers.x.max(), 1200)
