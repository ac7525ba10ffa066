import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from uhecr import geometry, physics
from uhecr.physics import deflections


@pytest.mark.parametrize("name", physics.GALACTIC_FIELDS)
def test_fields_and_rays_agree_with_crpropa(name, reference):
    points = pd.read_csv(reference / "gmf/gmf_field_reference.csv").query("model == @name")
    field = physics.galactic_field(name)
    assert abs(field(points.iloc[:, 2:5]) - points.iloc[:, 5:8].values).max() < 1e-8
    rays = pd.read_csv(reference / "gmf/gmf_backtrack_reference.csv").query("model == @name")
    ours = physics.trace_rays(field, rays.l_deg, rays.b_deg, rays.rigidity_EV)
    error = geometry.angular_distance(ours.l, ours.b, rays.l_out_deg, rays.b_out_deg)
    assert np.median(error) < 0.01 and np.percentile(error, 99) < 0.2
    assert np.median(abs(ours.path - rays.path_kpc)) < 0.01


@pytest.mark.parametrize("name", physics.GALACTIC_FIELDS)
def test_fields_are_finite_on_axis_and_far_away(name):
    assert np.isfinite(
        physics.galactic_field(name)([[0, 0, 0], [0, 0, 2], [1e4, 0, 0], [1, 1, -1e4]])
    ).all()


def test_a_uniform_field_bends_by_the_closed_form():
    field = physics.GalacticField.from_function(lambda x, y, z: (0.0, 0.0, 1.0))
    rays = physics.trace_rays(field, [90.0, 0.0], 0, [50, 1], max_path=100)
    assert np.isclose(rays.l[0] - 90, np.degrees(0.92506286675 * rays.path[0] / 50), atol=1e-4)
    assert rays.trapped.tolist() == [False, True]
    with pytest.warns(UserWarning, match="1 of 1 rays are trapped"):
        assert np.isnan(physics.backtrack(field, 0, 0, 1)).all()


def test_a_ray_does_not_depend_on_its_company(rng):
    l, b, rigidity = rng.uniform(0, 360, 700), rng.uniform(-90, 90, 700), rng.uniform(1, 30, 700)
    together = np.array(physics.backtrack("JF12", l, b, rigidity, workers=2))
    assert np.allclose(
        physics.backtrack("JF12", l[::-9], b[::-9], rigidity[::-9]), together[:, ::-9], atol=1e-9
    )
    assert physics.backtrack("JF12", l[:3, None], 0, [5, 10])[0].shape == (3, 2)
    assert physics.backtrack("JF12", [], [], 5)[0].shape == (0,)


@pytest.mark.parametrize("rigidity", [np.nan, 0, -1, np.inf])
def test_impossible_rigidities_are_refused(rigidity):
    with pytest.raises(ValueError, match=r"rigidity must be positive.*index 1"):
        physics.backtrack("JF12", 0, 0, [10, rigidity])


@pytest.mark.parametrize(("field", "rows"), [("JF12", slice(1, 5)), ("PT11_ASS", slice(5, 9))])
def test_telescope_arrays_244_eev_event(field, rows, reference):
    table = np.loadtxt(reference / "sky/tasd_highest_event_244EeV_backtrack_JF_PT_eq.dat")
    l, b = geometry.equatorial_to_galactic(table[:, 0], table[:, 1])
    ours = physics.backtrack(field, l[0], b[0], table[0, 3] / np.array([1, 6, 14, 26]))
    miss = geometry.angular_distance(*ours, l[rows], b[rows])
    assert miss.max() < 0.05


def test_tables_are_cached_safely(tmp_path, monkeypatch):
    monkeypatch.setenv("UHECR_CACHE", str(tmp_path))
    code = "from uhecr import physics; physics.deflection_table('JF12', [5, 20], nside=6)"
    racers = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(2)]
    assert [racer.wait() for racer in racers] == [0, 0]
    with monkeypatch.context() as patch:
        patch.setattr(deflections, "trace_rays", None)
        table = physics.deflection_table("JF12", [5, 20], nside=6)
    direct = physics.backtrack("JF12", table.l, table.b, [[5], [20]])
    assert geometry.angular_distance(table.l_out, table.b_out, *direct).max() < 1e-9
    first, second = tmp_path.rglob("*.npz")
    first.write_bytes(b"")
    second.write_bytes(second.read_bytes()[:900] + b"damage" + second.read_bytes()[906:])
    assert physics.deflection_table("JF12", [5, 20], nside=6).identical(table)
