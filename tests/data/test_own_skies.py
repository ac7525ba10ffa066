import numpy as np
import pandas as pd
import pytest
import xarray as xr
from astropy.coordinates import SkyCoord

from uhecr import data, interpret, models, simulate, training


def test_equatorial_radians_and_ev_are_converted(rng, tmp_path):
    ra, dec, energy = rng.uniform(0, 6, (3, 5)), rng.uniform(-1, 1, (3, 5)), np.full((3, 5), 4e19)
    energy[1, 3:] = np.nan
    np.savez(tmp_path / "skies.npz", RA=ra, Dec=dec, E=energy, parameters=np.eye(3))
    skies = data.read_skies(tmp_path / "skies.npz", units={"angle": "rad", "energy": "eV"})
    expected = SkyCoord(ra[0], dec[0], unit="rad").galactic
    assert np.allclose([skies.l[0], skies.b[0]], [expected.l.deg, expected.b.deg], atol=1e-4)
    assert skies.energy.max() == 40 and skies.l.count("particle").values.tolist() == [5, 3, 5]
    assert skies.coefficients.shape == (3, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"b": [[0, 120, 0]]}, r"b must be from -90 to 90 deg.*index \(0, 1\)"),
        ({"energy": [[40, -1, 40]]}, "energy must be from"),
        ({"energy": [[4e19, 5e19, 6e19]]}, "state the unit of energy"),
        ({"energy": [[19.5, 19.6, 20.1]]}, r"lg\(E/eV\)"),
        ({"l": [[1, 2, 3]], "b": [[0, 1, 0]]}, "degrees or radians"),
        ({"l": [[1, np.nan, 3]]}, "l must be finite"),
        ({"ra": [[1, 2, 3]]}, "either as l and b"),
        ({"is_signal": [[0, 1, 2]]}, "True or False"),
        ({"coefficients": np.ones((2, 2))}, "one row for each of 1"),
    ],
)
def test_impossible_skies_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        data.make_skies(**{"energy": [[40, 50, 60]], "l": [[9, 99, 9]], "b": [[0, 9, 9]]} | change)


def test_a_network_learns_another_simulators_parameter(rng, tmp_path):
    centre = rng.uniform(100, 140, 2400)
    l, b = rng.normal(centre[:, None], 10, (2400, 70)), rng.normal(0, 10, (2400, 70))
    skies = data.make_skies(
        1 + rng.exponential(3, l.shape), l, b, coefficients=centre, names=["l0"]
    )
    train, test = skies.isel(sky=slice(2000)), skies.isel(sky=slice(2000, None))
    training.fit(model := models.SkyNetwork(train, width=64), train, epochs=2, batch_size=32)
    posterior = training.predict(model, test)
    assert interpret.contraction(posterior, test, [centre.std()]).total_error < 0.2  # ideal: 0.10
    models.save(model, tmp_path / "sky")
    xr.testing.assert_identical(training.predict(models.load(tmp_path / "sky"), test), posterior)


def test_stored_skies_name_their_scenario(skies, scenario):
    assert simulate.family_of(skies).configuration() == scenario.configuration()
    assert isinstance(simulate.family_of(skies.drop_attrs()), simulate.ImportedSkies)


def test_names_stay_text_in_csv(tmp_path):
    result = xr.Dataset(
        {"=x": ("source", [-1.5, 2])}, {"name": ("source", ["=1+1", "Cen A, core"])}
    )
    data.write_csv(result, tmp_path / "a.csv")
    table = pd.read_csv(tmp_path / "a.csv")
    assert table["name"].tolist() == ["'=1+1", "Cen A, core"] and table["'=x"][0] == -1.5
    with pytest.raises(FileExistsError):
        data.write_csv(result, tmp_path / "a.csv")


def test_zenith_angles_in_radians_beside_directions_in_degrees_are_refused():
    with pytest.raises(ValueError, match="zenith could be degrees or radians"):
        data.make_skies([40, 50, 60], [10, 200, 30], [0, 45, -5], zenith=[0.2, 0.9, 1.1])
