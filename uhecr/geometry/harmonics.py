"""Real spherical harmonics, from e3nn."""

import numpy as np
import torch
from e3nn import o3

from uhecr._arrays import Array, count
from uhecr.geometry.directions import to_vectors

_POLYNOMIAL_DEGREES = 12  # e3nn's fast form ends here


def harmonic_orders(degree: int) -> list[tuple[int, int]]:
    """Return (ℓ, m) of the harmonics up to ``degree``, in the order of :func:`real_harmonics`."""
    return [(l, m) for l in range(count("degree", degree, 0) + 1) for m in range(-l, l + 1)]


def real_harmonics(degree: int, longitude: Array, latitude: Array) -> np.ndarray:
    r"""Return the orthonormal real :math:`Y_{\ell m}`, shape (..., (degree + 1)²).

    They have no Condon–Shortley phase, so degree 1 is proportional to (y, z, x).

    Examples
    --------
    >>> (real_harmonics(1, 0, 90) ** 2 * 4 * np.pi).round(9)
    array([1., 0., 3., 0.])
    """
    degrees = list(range(count("degree", degree, 0) + 1))
    vectors = torch.from_numpy(to_vectors(longitude, latitude)[..., [1, 2, 0]])  # e3nn's pole is y
    if degree <= _POLYNOMIAL_DEGREES:
        return o3.spherical_harmonics(degrees, vectors, True, normalization="integral").numpy()
    angles = o3.xyz_to_angles(vectors)
    return o3.spherical_harmonics_alpha_beta(degrees, *angles, normalization="integral").numpy()
