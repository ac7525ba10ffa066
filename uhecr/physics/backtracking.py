"""From the direction in which a particle arrives to that from which it entered the Galaxy."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numba
import numpy as np

from uhecr._arrays import Array, count, positive
from uhecr.geometry.directions import to_angles, to_vectors
from uhecr.physics.fields.base import GalacticField
from uhecr.physics.fields.named import galactic_field

TOLERANCE = 2e-4
_CHUNK = 4096


class Rays(NamedTuple):
    """Backtracked rays."""

    l: np.ndarray
    b: np.ndarray
    """Direction of the source in degrees; NaN for a trapped ray."""
    path: np.ndarray
    """Length in kpc."""
    trapped: np.ndarray


def trace_rays(
    field: GalacticField | str,
    l: Array,
    b: Array,
    rigidity: Array,
    tolerance: float = TOLERANCE,
    max_path: float = 500.0,
    workers: int | None = None,
) -> Rays:
    r"""Follow antiparticles from the observer to a sphere of 20 kpc around the Galactic centre.

    The direction obeys :math:`du/ds = -(\kappa/R)\,u \times B`, without energy loss.

    Parameters
    ----------
    field : GalacticField or str
    l, b : array
        Observed directions in degrees. They broadcast with the rigidities.
    rigidity : array
        Energy over charge, in EV.
    tolerance : float
        Bound on the error estimate of one step, in rad. The true error is far smaller.
    max_path : float
        A ray that has not left after this many kpc, or 200,000 steps, counts as trapped.
    workers : int, optional
        Threads; by default all cores, or ``NUMBA_NUM_THREADS``. The result does not depend on it.
    """
    from uhecr.physics.integrator import integrate

    field, directions = galactic_field(field), to_vectors(l, b)
    rigidity = positive("rigidity", rigidity)
    limits = float(positive("tolerance", tolerance)), float(positive("max_path", max_path))
    shape = np.broadcast_shapes(directions.shape[:-1], rigidity.shape)
    directions = np.broadcast_to(directions, (*shape, 3)).reshape(-1, 3).copy()
    rigidity = np.broadcast_to(rigidity, shape).flatten()
    workers = count("workers", numba.config.NUMBA_NUM_THREADS if workers is None else workers)  # type: ignore[attr-defined]
    size = int(np.clip(-(-len(rigidity) // workers), 256, _CHUNK))

    def run(start: int) -> np.ndarray:
        part = slice(start, start + size)
        return integrate(field.loop, field.parameters, directions[part], rigidity[part], *limits)

    starts = range(0, max(len(rigidity), 1), size)
    with ThreadPoolExecutor(workers) as pool:
        ends = np.concatenate(list(pool.map(run, starts) if len(starts) > 1 else map(run, starts)))
    ends = ends.reshape(*shape, 4)
    return Rays(*to_angles(ends[..., :3]), ends[..., 3], np.isnan(ends[..., 0]))


def backtrack(
    field: GalacticField | str, l: Array, b: Array, rigidity: Array, **options: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the Galactic longitude and latitude, in degrees, of particles' sources.

    Arguments are those of :func:`trace_rays`. Trapped rays give NaN, and a warning counts them.

    Examples
    --------
    >>> np.round(backtrack("JF12", l=111.727, b=34.996, rigidity=10), 1)
    array([119.6,  28.5])
    """
    rays = trace_rays(field, l, b, rigidity, **options)  # type: ignore[arg-type]
    if rays.trapped.any():
        warnings.warn(
            f"{rays.trapped.sum()} of {rays.trapped.size} rays are trapped in the Galaxy; their "
            "directions are NaN",
            stacklevel=2,
        )
    return rays.l, rays.b


def turbulent_width(b: Array, rigidity: Array) -> np.ndarray:
    r"""Return the rms angle in degrees by which JF12's turbulent field scatters a ray.

    :math:`3.5°\,(10\,\mathrm{EV}/R)/(|\sin b| + 0.13)` fits CRPropa simulations to 20% above 30 EV,
    45% at 10 EV and a factor of 1.7 at 5 EV.
    """
    return 35 / positive("rigidity", rigidity) / (abs(to_vectors(0, b)[..., 2]) + 0.13)
