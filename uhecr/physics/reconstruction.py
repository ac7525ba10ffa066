"""The classical reconstruction of a shower: front fit, lateral fit and rise time.

Functions take arrays of shape (event, sensor), in which a sensor with zero signal takes no part.
"""

from typing import NamedTuple

import numpy as np

from uhecr._arrays import Array, as_array, ratio

SPEED_OF_LIGHT = 0.299792458  # m/ns
BIN_WIDTH = 25.0  # ns


class ShowerFit(NamedTuple):
    """Geometry and size of showers; NaN where the sensors cannot fix them."""

    zenith: np.ndarray
    azimuth: np.ndarray
    core: np.ndarray
    """Shape (event, 3), in m."""
    s1000: np.ndarray
    """Signal at 1000 m from the axis, in VEM."""


def shower_axis(zenith: Array, azimuth: Array) -> np.ndarray:
    """Return unit vectors (east, north, up) that point back along the shower."""
    theta, phi = np.radians(as_array(zenith)), np.radians(as_array(azimuth))
    return np.stack([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)], -1)


def axis_coordinates(offset: Array, axis: Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the distance along the axis (positive on the early side) and from it, in m.

    ``offset`` (event, sensor, 3) is measured from the core; ``axis`` has shape (event, 3).
    """
    offset = as_array(offset)
    along = np.einsum("esk,ek->es", offset, as_array(axis))
    return along, np.sqrt(np.maximum(np.einsum("esk,esk->es", offset, offset) - along**2, 1.0))


def lateral_distribution(distance: np.ndarray, zenith: np.ndarray) -> np.ndarray:
    r"""Return :math:`S(r)/S_{1000} = [r (r + 700)/(1000 \cdot 1700)]^{0.72 \sec\theta - 3.33}`."""
    slope = 0.72 * _secant(zenith) - 3.33
    return (distance * (distance + 700) / 1.7e6) ** slope[:, None]


def _secant(zenith: np.ndarray) -> np.ndarray:
    """The parametrisations hold up to 60°, and are frozen a little beyond."""
    return 1 / np.cos(np.radians(np.minimum(zenith, 65)))


def _least_squares(design: np.ndarray, target: np.ndarray, weight: np.ndarray) -> np.ndarray:
    weighted = (design * weight[..., None]).transpose(0, 2, 1)
    normal = weighted @ design + 1e-9 * np.eye(design.shape[-1])
    return np.linalg.solve(normal, weighted @ target[..., None])[..., 0]


def fit_shower(position: Array, time: Array, signal: Array, saturated: Array = False) -> ShowerFit:
    """Fit direction, core and S1000.

    The front is a paraboloid of radius (14.0 sec θ − 4.4) km, fitted to the start times with the
    signals as weights. Core and S1000 come from a Gauss–Newton fit of the lateral distribution to
    the logarithm of the signals. The two fits alternate. Events whose sensors number fewer than
    three, or stand in one line, give NaN.

    Parameters
    ----------
    position : array (sensor, 3) or (event, sensor, 3)
        In m.
    time, signal, saturated : array (event, sensor)
        Start time in ns, signal in VEM, and whether the trace is clipped.
    """
    signal = np.nan_to_num(as_array(signal))
    # Sensors with signal go first, so that the silent rest can be cut off.
    width = max((signal > 0).sum(axis=1).max(initial=0), 1)
    keep = np.arange(len(signal))[:, None], np.argsort(-signal, axis=1)[:, :width]
    position = np.broadcast_to(as_array(position), (*signal.shape, 3))[keep]
    clipped = np.broadcast_to(as_array(saturated, bool), signal.shape)[keep]
    path, signal = SPEED_OF_LIGHT * np.nan_to_num(as_array(time))[keep], signal[keep]

    ones = np.ones_like(signal)
    plane = np.stack([ones, -position[..., 0], -position[..., 1]], axis=-1)
    solvable = np.linalg.matrix_rank(plane * (signal > 0)[..., None] / [1, 1e3, 1e3], 0.2) == 3
    root = np.sqrt(signal)
    core = np.einsum("es,esk->ek", root, position) / np.maximum(root.sum(axis=1), 1e-9)[:, None]
    # Relative variance of a signal: Poisson noise, and a floor for the shape of the function.
    log_weight = signal / (1 + signal * np.where(clipped, 0.4, 0.1) ** 2)
    log_signal = np.log(np.maximum(signal, 1e-9))
    delay = np.zeros_like(signal)
    for _ in range(4):
        slope = _least_squares(plane, path - delay, np.minimum(signal, 300))[:, 1:]
        zenith = np.degrees(np.arcsin(np.minimum(np.hypot(*slope.T), 0.999)))
        azimuth = np.degrees(np.arctan2(slope[:, 1], slope[:, 0])) % 360
        axis = shower_axis(zenith, azimuth)
        for _ in range(3):
            offset = position - core[:, None]
            along, distance = axis_coordinates(offset, axis)
            distance = np.maximum(distance, 100)
            shape = np.log(lateral_distribution(distance, zenith))
            gradient = np.log(lateral_distribution(distance + 1, zenith)) - shape
            outwards = (offset - along[..., None] * axis[:, None])[..., :2] / distance[..., None]
            design = np.concatenate([ones[..., None], -gradient[..., None] * outwards], axis=-1)
            step = _least_squares(design, log_signal - shape, log_weight)
            core[:, :2] += np.clip(step[:, 1:], -200, 200)
        curvature_radius = 14_000 * _secant(zenith) - 4_400
        delay = distance**2 / (2 * curvature_radius[:, None]) - position[..., 2] * axis[:, 2:]
    known = np.where(solvable, 1.0, np.nan)
    s1000 = np.exp(step[:, 0] * known)
    return ShowerFit(zenith * known, azimuth * known, core * known[:, None], s1000)


def energy_from_s1000(s1000: Array, zenith: Array) -> np.ndarray:
    r"""Return Auger's energy estimate in EeV, and NaN above 60°.

    :math:`E = 0.186\,S_{38}^{1.031}`, where :math:`S_{38} = S_{1000}/(1 + 0.98x - 1.68x^2 -
    1.30x^3)` and :math:`x = \cos^2\theta - \cos^2 38°`. The constants are unverified.
    """
    zenith = as_array(zenith)
    x = np.cos(np.radians(np.where(zenith <= 60, zenith, np.nan))) ** 2
    x = x - np.cos(np.radians(38)) ** 2
    return 0.186 * (as_array(s1000) / (1 + 0.98 * x - 1.68 * x**2 - 1.30 * x**3)) ** 1.031


def rise_time(trace: Array) -> np.ndarray:
    """Return the time in ns from 10% to 50% of the charge in traces (..., bin); NaN if empty.

    Examples
    --------
    >>> float(rise_time(np.ones(100)))
    1000.0
    """
    trace = np.maximum(as_array(trace, np.float32), 0)
    charge = np.cumsum(trace, axis=-1)

    def crossing(share: float) -> np.ndarray:
        level = share * charge[..., -1:]
        index = (charge < level).sum(axis=-1, keepdims=True)
        excess = np.take_along_axis(charge, index, -1) - level
        return (index - ratio(excess, np.take_along_axis(trace, index, -1)))[..., 0]

    return BIN_WIDTH * (crossing(0.5) - crossing(0.1))


def rise_time_at_1000(rise: Array, distance: Array, signal: Array, saturated: Array) -> np.ndarray:
    """Average the rise times of unsaturated sensors at 400–2000 m, scaled to 1000 m.

    Rise times are taken to grow in proportion to the distance. The mean is geometric, and
    weighted by signal up to 100 VEM.
    """
    rise, distance = as_array(rise), as_array(distance)
    usable = (rise > 0) & (distance > 400) & (distance < 2000) & ~as_array(saturated, bool)
    weight = np.where(usable, np.minimum(as_array(signal), 100), 0)
    scaled = np.log(np.where(usable, rise * 1000 / distance, 1))
    return np.exp(ratio((weight * scaled).sum(axis=-1), weight.sum(axis=-1)))
