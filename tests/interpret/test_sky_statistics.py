import healpy
import numpy as np
import pytest
import scipy.stats
import xarray as xr

from uhecr import data, geometry, interpret, physics, plot, stats


def isotropic(rng, *shape):
    return geometry.to_angles(rng.normal(size=(*shape, 3)))


def test_map_follows_the_papers_definition_into_fits(rng, tmp_path):
    (l, b), values = isotropic(rng, 30, 20), rng.random((30, 2, 20))
    values[0, :, 10:] = l[0, 10:] = np.nan
    result = interpret.sky_map(values, l, b, nside=4, ordering="NESTED")
    per_sky = np.full((30, 2, 192), np.nan)
    for sky in range(30):
        real = np.isfinite(l[sky])
        pixel = healpy.ang2pix(4, l[sky, real], b[sky, real], nest=True, lonlat=True)
        for p in set(pixel):
            per_sky[sky, :, p] = values[sky][:, real][:, pixel == p].mean(axis=1)
    expected = xr.DataArray(per_sky, dims=["sky", "head", "pixel"])
    np.testing.assert_allclose(result.attention, expected.mean("sky"))
    several = (result.skies > 1).values
    np.testing.assert_allclose(
        result.error[:, several], scipy.stats.sem(per_sky[..., several], nan_policy="omit")
    )
    assert (
        result["count"].sum() == 590 and (result.attention.isnull() == (result["count"] == 0)).all()
    )
    assert result.attention.isnull().any()

    data.write_fits(2 * result.attention, tmp_path / "map.fits")
    stored, header = healpy.read_map(tmp_path / "map.fits", field=1, h=True)
    np.testing.assert_allclose(
        stored, healpy.reorder((2 * result.attention[1]).fillna(healpy.UNSEEN).values, n2r=True)
    )
    assert dict(header)["COORDSYS"] == "G"
    assert len(plot.attention_maps(result).axes) == 3


def test_a_map_is_written_to_the_home_folder_and_not_replaced(rng, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    result = interpret.sky_map(rng.random((2, 30)), *isotropic(rng, 2, 30), nside=1).attention
    data.write_fits(result, "~/map.fits")
    written = (tmp_path / "map.fits").read_bytes()
    with pytest.raises(FileExistsError, match="overwrite=True"):
        data.write_fits(2 * result, "~/map.fits")
    assert (tmp_path / "map.fits").read_bytes() == written


def test_planted_heads_are_located(rng):
    l, b = isotropic(rng, 60, 500)
    sources = physics.make_catalogue(["a", "b"], [70, 250], [40, -20], [1, 1], [1, 1])
    spots = [
        np.exp(-((geometry.angular_distance(l, b, *c) / 10) ** 2)) for c in ((70, 40), (250, -5))
    ]
    heads = np.stack([*spots, spots[0], rng.random(l.shape)], axis=1)
    result = interpret.head_summary(heads, l, b, sources)
    assert result.nearest_source[:2].values.tolist() == ["a", "b"]
    assert result.source_distance[0] < 6 and abs(result.source_distance[1] - 15) < 6
    assert (result.concentration_low[:3] > 0.95).all() and result.concentration[3] < 0.02
    assert (result.p_value[:3] == 0.01).all() and result.p_value[3] > 0.05
    assert np.allclose(result.overlap[0, :3], [1, 0, 1], atol=1e-6)


@pytest.mark.parametrize("skies", [1, 6])
def test_false_alarms_on_noise(skies, rng):
    """Each head is an independent trial of heavy-tailed noise."""
    (l, b), noise = isotropic(rng, skies, 200), rng.lognormal(size=(skies, 600, 200))
    signal = np.arange(200) < 50
    result = interpret.separation(
        noise, signal, (l, b, rng.uniform(30, 60, l.shape)), permutations=99
    )
    summary = interpret.head_summary(noise[:, :200], l, b, nside=1, permutations=19)
    for p in (result.p_value, result.matched_p_value, summary.p_value):
        assert 0.015 < (p <= 0.05).mean() < 0.09
    if skies == 1:
        assert ((result.ratio_low < 1) & (result.ratio_high > 1)).mean() > 0.88


def test_separation_has_the_planted_ratio_and_auc(rng):
    signal = rng.random((50, 400)) < 0.1
    result = interpret.separation(np.exp(rng.normal(size=signal.shape) + signal), signal)
    assert result.ratio_low < np.e < result.ratio_high and result.p_value == 0.005
    assert result.auc_low < scipy.stats.norm.cdf(2**-0.5) < result.auc_high
    assert "ratio 2." in plot.separation(result).get_title()


def test_matching_removes_what_position_explains(rng):
    l, b = isotropic(rng, 20, 3000)
    north = np.exp(2 * np.sin(np.radians(b)))
    signal = rng.random(l.shape) < 0.1 * north / north.mean()
    result = interpret.separation(
        np.stack([north, north * (1 + signal)], 1), signal, (l, b, 0 * l + 40)
    )
    assert result.ratio[0] > 2 and np.allclose(result.matched_ratio, [1, 2], atol=0.01)


def test_auc_matches_scipy_with_ties(rng):
    a, b = rng.integers(9, size=(30, 2)), rng.integers(6, size=(50, 2))
    assert np.allclose(stats.auc(a, b), scipy.stats.mannwhitneyu(a, b).statistic / 1500)


def test_mismatched_shapes_are_named():
    with pytest.raises(ValueError, match="class token"):
        interpret.sky_map(np.ones((2, 5)), np.ones((2, 4)), np.ones((2, 4)))
    with pytest.raises(ValueError, match="both signal and background"):
        interpret.separation(np.ones(4), np.zeros(4, bool))
