import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from scipy.special import sph_harm_y

from uhecr import geometry


@pytest.fixture
def directions(rng):
    return rng.uniform(0, 360, 200), np.degrees(np.arcsin(rng.uniform(-1, 1, 200)))


def test_frames_agree_with_astropy(directions):
    expected = SkyCoord(*directions, unit="deg").galactic
    ours = geometry.equatorial_to_galactic(*directions)
    assert geometry.angular_distance(*ours, expected.l.deg, expected.b.deg).max() < 1e-4
    assert np.allclose(geometry.galactic_to_equatorial(*ours), directions)


@pytest.mark.parametrize("degree", [0, 3, 13])
def test_harmonics_agree_with_scipy(degree, directions):
    phi, theta = np.radians(directions[0]), np.radians(90 - directions[1])
    ours = geometry.real_harmonics(degree, *directions)
    for column, (l, m) in zip(ours.T, geometry.harmonic_orders(degree), strict=True):
        y = (-1) ** m * sph_harm_y(l, abs(m), theta, phi) * (2**0.5 if m else 1)
        assert np.allclose(column, y.imag if m < 0 else y.real, atol=1e-9)


@pytest.mark.parametrize("ordering", ["RING", "NESTED"])
def test_pixels_hold_their_centres(ordering):
    assert (
        geometry.pixel_of(4, *geometry.pixel_centres(4, ordering), ordering) == np.arange(192)
    ).all()
    with pytest.raises(ValueError, match="longitude must be finite"):
        geometry.pixel_of(4, np.nan, 0, ordering)
