"""The response of water-Cherenkov tanks to a parametric shower, in numba."""

import math

import numpy as np
from numba import njit
from scipy.special import ndtr

from uhecr.physics.reconstruction import BIN_WIDTH, SPEED_OF_LIGHT

REACH = 4500.0  # m from the axis; sensors beyond it stay silent
BINS = 400  # simulated after the front has passed

_SCALE_HEIGHT = 7500.0  # m
_GROUND_DEPTH = 880.0  # g/cm²
_GEOMAGNETIC_FIELD = np.array([0.87, 19.69, 14.14])  # µT: east, north, up
FIELD_DIRECTION = _GEOMAGNETIC_FIELD / np.linalg.norm(_GEOMAGNETIC_FIELD)
_CLIP = 640.0  # VEM-peak
_CROWDED = 12.0  # expected particles in a bin

_LOG_BIN_END = np.log(BIN_WIDTH * np.arange(1, BINS + 1))
_CDF_RANGE, _CDF_STEPS = 6.0, 512
_CDF = ndtr(np.arange(-_CDF_RANGE * _CDF_STEPS, _CDF_RANGE * _CDF_STEPS + 2) / _CDF_STEPS)

_kernel = njit(cache=True, error_model="numpy", nogil=True)


@_kernel
def _front_delay(depth: float, secant: float, along: float, distance: float) -> float:
    """Delay in ns behind the plane front of a particle made at slant ``depth``."""
    height = max(_SCALE_HEIGHT * secant * math.log(_GROUND_DEPTH * secant / depth) - along, 300.0)
    return (math.hypot(height, distance) - height) / SPEED_OF_LIGHT


@_kernel
def _lateral(distance: float, slope: float) -> float:
    return (distance * (distance + 700) / 1.7e6) ** -slope * math.exp(-((distance / 2800) ** 3))


@_kernel
def expected_response(
    energy: float,
    xmax: float,
    muon_number: float,
    cos_zenith: float,
    along: float,
    distance: float,
    muon_distance: float,
) -> tuple[float, float, float, float]:
    """Return the muonic and electromagnetic signals, the front's delay, and its thickness D."""
    secant = 1 / cos_zenith
    depth = _GROUND_DEPTH * secant * math.exp(-along * cos_zenith / _SCALE_HEIGHT)
    past_maximum = depth - xmax
    # Off the axis the signal peaks deeper than Xmax.
    peak = xmax + 230 + 70 * math.log(distance / 1000)
    profile = ((depth + 120) / (peak + 120)) ** ((peak + 120) / 70) * math.exp((peak - depth) / 70)
    asymmetry = math.exp(0.35 * cos_zenith**2 * along / distance)
    electromagnetic = 3.1 * energy * profile * _lateral(distance, 2.7) * asymmetry
    slope = 1.85 - 0.36e-3 * min(max(past_maximum, 0.0), 1200.0)
    muonic = 21 * muon_number * math.exp(-past_maximum / 3500) * _lateral(muon_distance, slope)
    front = _front_delay(0.2 * xmax, secant, along, distance)
    thickness = (_front_delay(xmax - 200, secant, along, distance) - front) / 300
    return muonic, electromagnetic, front, max(thickness, 1e-6)


@_kernel
def add_particles(
    charge: np.ndarray,
    expected: float,
    median: float,
    width: float,
    shape: float,
    scale: float,
    rng: np.random.Generator,
) -> None:
    """Add a Poisson number of particles with log-normal delays and Gamma charges to ``charge``.

    Crowded bins draw their count at once. Sparse ones step through the cumulative intensity by
    exponential gaps, which is the same Poisson process at no cost for an empty bin.
    """
    log_median, before = math.log(median), 0.0
    arrival = rng.standard_exponential()
    for k in range(BINS):
        if arrival > expected and expected - before <= _CROWDED:
            return
        position = ((_LOG_BIN_END[k] - log_median) / width + _CDF_RANGE) * _CDF_STEPS
        position = min(max(position, 0.0), 2 * _CDF_RANGE * _CDF_STEPS)
        i = int(position)
        until = expected * (_CDF[i] + (position - i) * (_CDF[i + 1] - _CDF[i]))
        particles = 0
        if until - before > _CROWDED:
            particles = rng.poisson(until - before)
            arrival = until + rng.standard_exponential()
        while arrival < until:
            particles += 1
            arrival += rng.standard_exponential()
        if particles:
            charge[k] += scale * rng.standard_gamma(shape * particles)
        before = until


@_kernel
def _digitise(charge: np.ndarray, pulse: np.ndarray) -> bool:
    """Fill ``pulse`` with the tank's response, and tell whether it passes either trigger."""
    tail, over_threshold, triggered = 0.0, 0, False
    for k in range(BINS):
        pulse[k] = 0.28 * charge[k] + tail
        tail = 0.65 * tail + charge[k]
        if tail < 1e-6:  # float32 subnormals would slow every network that reads the trace
            tail = 0.0
        over_threshold += pulse[k] > 0.2
        if k >= 120:
            over_threshold -= pulse[k - 120] > 0.2
        triggered |= pulse[k] > 1.75 or over_threshold >= 13
    return triggered


@_kernel
def detect(
    primaries: np.ndarray,
    axes: np.ndarray,
    sites: np.ndarray,
    dead: np.ndarray,
    geomagnetic: float,
    bins: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the triggered sensors of showers, and their traces.

    ``primaries`` has the columns energy, Xmax, muon number, core x and core y. The first result
    has the columns event, site, time, signal, saturated and late signal.
    """
    hits = np.empty((32 * len(primaries) + len(sites), 6))
    traces = np.empty((len(hits), bins), np.float32)
    charge, pulse, n = np.empty(BINS), np.empty(BINS), 0
    for event in range(len(primaries)):
        if n + len(sites) > len(hits):
            hits, traces = np.concatenate((hits, hits)), np.concatenate((traces, traces))
        energy, xmax, muon_number, core_x, core_y = primaries[event]
        axis = axes[event]
        lorentz = np.cross(axis, FIELD_DIRECTION)
        sin_squared = max((lorentz**2).sum(), 1e-30)
        stretch = 1 + geomagnetic * sin_squared / axis[2] ** 2
        for site in range(len(sites)):
            dx, dy = sites[site, 0] - core_x, sites[site, 1] - core_y
            along = dx * axis[0] + dy * axis[1]
            squared = dx * dx + dy * dy - along * along
            if squared > REACH**2 or dead[event, site]:
                continue
            sideways = (dx * lorentz[0] + dy * lorentz[1]) ** 2 / sin_squared
            distance = math.sqrt(max(squared, 50.0**2))
            muon_distance = math.sqrt(max(squared - sideways * (1 - stretch**-2), 50.0**2))
            muonic, electromagnetic, front, thickness = expected_response(
                energy, xmax, muon_number, axis[2], along, distance, muon_distance
            )
            charge[:] = 0.0
            add_particles(charge, muonic / stretch, 390 * thickness**0.9, 0.7, 10.0, 0.1, rng)
            add_particles(charge, electromagnetic / 0.1, 740 * thickness**0.6, 0.8, 1.0, 0.1, rng)
            signal = charge.sum()
            if signal <= 3 or not _digitise(charge, pulse):
                continue
            first = 0
            while charge[first] == 0:
                first += 1
            time = front - along / SPEED_OF_LIGHT + BIN_WIDTH * (first + 0.5) + rng.normal(0, 10)
            for k in range(bins):
                traces[n, k] = min(pulse[first + k], _CLIP) if first + k < BINS else 0.0
            hits[n, 0], hits[n, 1], hits[n, 2], hits[n, 3] = event, site, time, signal
            hits[n, 4], hits[n, 5] = pulse.max() > _CLIP, charge[first + bins :].sum()
            n += 1
    return hits[:n].copy(), traces[:n].copy()
