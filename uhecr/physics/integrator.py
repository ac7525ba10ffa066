"""Adaptive Runge–Kutta–Nyström steps for many rays at once.

Rays advance in lanes, each with its own step length, so that the field's loop and the step's
arithmetic both vectorise. A lane whose ray has ended takes the next ray.
"""

import math
from typing import Any

import numpy as np
from numba import types

from uhecr._simd import inline, kernel
from uhecr.physics.fields.base import SIGNATURE

CURVATURE = 0.92506286675  # 1/kpc, for 1 µG and 1 EV
OBSERVER = -8.5  # kpc along x
BOUNDARY = 20.0  # kpc from the Galactic centre

_LANES = 32
_FIRST_STEP, _LONGEST_STEP = 0.02, 1.0
_SKIN = 1e-4  # a ray ends within this distance inside the boundary
_MOST_STEPS = 200_000

# Rows of the lanes' state. The first six hold vectors.
_X, _U, _B, _K1, _K2, _K3 = range(0, 18, 3)
_STEP, _PATH, _BEND, _COUNT, _ENDED = range(18, 23)

Vector = tuple[float, float, float]


@inline
def _get(rows: np.ndarray, row: int, i: int) -> Vector:
    return rows[row * _LANES + i], rows[(row + 1) * _LANES + i], rows[(row + 2) * _LANES + i]


@inline
def _put(rows: np.ndarray, row: int, i: int, v: Vector) -> None:
    rows[row * _LANES + i], rows[(row + 1) * _LANES + i], rows[(row + 2) * _LANES + i] = v


@inline
def _plus(a: Vector, factor: float, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@inline
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def _force(bend: float, u: Vector, b: Vector) -> Vector:
    cross = u[1] * b[2] - u[2] * b[1], u[2] * b[0] - u[0] * b[2], u[0] * b[1] - u[1] * b[0]
    return bend * cross[0], bend * cross[1], bend * cross[2]


@inline
def _choose(condition: bool, a: Vector, b: Vector) -> Vector:
    return a[0] if condition else b[0], a[1] if condition else b[1], a[2] if condition else b[2]


@kernel()
def _to_middle(state: np.ndarray, points: np.ndarray, field: np.ndarray) -> None:
    for i in range(_LANES):
        x, u, h = _get(state, _X, i), _get(state, _U, i), state[_STEP * _LANES + i]
        k1 = _force(state[_BEND * _LANES + i], u, _get(state, _B, i))
        _put(state, _K1, i, k1)
        _put(points, 0, i, _plus(_plus(x, h / 2, u), h * h / 8, k1))
    field[:] = 0


@kernel()
def _to_end(state: np.ndarray, points: np.ndarray, field: np.ndarray) -> None:
    for i in range(_LANES):
        u, b, k1 = _get(state, _U, i), _get(field, 0, i), _get(state, _K1, i)
        h, bend = state[_STEP * _LANES + i], state[_BEND * _LANES + i]
        k2 = _force(bend, _plus(u, h / 2, k1), b)
        k3 = _force(bend, _plus(u, h / 2, k2), b)
        _put(state, _K2, i, k2)
        _put(state, _K3, i, k3)
        pull = _plus(_plus(k1, 1.0, k2), 1.0, k3)
        _put(points, 0, i, _plus(_plus(_get(state, _X, i), h, u), h * h / 6, pull))
    field[:] = 0


@kernel()
def _judge(
    state: np.ndarray, points: np.ndarray, field: np.ndarray, tolerance: float, max_path: float
) -> None:
    """Accept or reject each lane's step, and choose the next."""
    for i in range(_LANES):
        u, b, end = _get(state, _U, i), _get(field, 0, i), _get(points, 0, i)
        k1, k2, k3 = _get(state, _K1, i), _get(state, _K2, i), _get(state, _K3, i)
        h = state[_STEP * _LANES + i]
        k4 = _force(state[_BEND * _LANES + i], _plus(u, h, k3), b)
        outer, middle = _plus(k1, 1.0, k4), _plus(k2, 1.0, k3)
        turned = _plus(u, h / 6, _plus(outer, 2.0, middle))
        turned = _plus((0.0, 0.0, 0.0), 1 / math.sqrt(_dot(turned, turned)), turned)
        # The second difference of the force bounds the error also across a jump in the field.
        difference = _plus(outer, -1.0, middle)
        margin = tolerance / (h * math.sqrt(_dot(difference, difference)) + 1e-30)
        inside = _dot(end, end) < BOUNDARY**2
        accept = (margin >= 1) & inside

        x, u = _choose(accept, end, _get(state, _X, i)), _choose(accept, turned, u)
        _put(state, _X, i, x)
        _put(state, _U, i, u)
        _put(state, _B, i, _choose(accept, b, _get(state, _B, i)))
        path = state[_PATH * _LANES + i] + (h if accept else 0.0)
        steps = state[_COUNT * _LANES + i] + 1
        state[_PATH * _LANES + i], state[_COUNT * _LANES + i] = path, steps

        root = math.sqrt(margin)
        growth = min(0.85 * math.sqrt(root), 3.0) if accept else min(max(0.7 * root, 0.1), 0.7)
        outwards, squared = _dot(x, u), _dot(x, x)
        to_boundary = math.sqrt(outwards**2 + (BOUNDARY - _SKIN / 2) ** 2 - squared) - outwards
        state[_STEP * _LANES + i] = min(min(h * growth, _LONGEST_STEP), to_boundary)
        escaped = squared > (BOUNDARY - _SKIN) ** 2
        trapped = (path > max_path) | (steps > _MOST_STEPS)
        state[_ENDED * _LANES + i] = 1.0 if escaped else -1.0 if trapped else 0.0


_TABLE, _LIST = types.float64[:, ::1], types.float64[::1]


@kernel(_TABLE(types.FunctionType(SIGNATURE), _LIST, _TABLE, _LIST, types.float64, types.float64))
def integrate(
    loop: Any,
    parameters: np.ndarray,
    directions: np.ndarray,
    rigidity: np.ndarray,
    tolerance: float,
    max_path: float,
) -> np.ndarray:
    """Follow antiparticles from the observer; return each one's last direction and path length.

    The direction is NaN for a ray that does not reach the boundary.
    """
    result = np.full((len(rigidity), 4), np.nan)
    # Fields jump across z = 0, and a southbound ray must see the southern one from the outset.
    sides = np.array([[OBSERVER, OBSERVER], [0.0, 0.0], [-1e-12, 1e-12]])
    at_start = np.zeros((3, 2))
    loop(sides, parameters, at_start)

    state = np.zeros((_ENDED + 1) * _LANES)
    points, field = np.zeros((3, _LANES)), np.zeros((3, _LANES))
    flat_points, flat_field = points.ravel(), field.ravel()
    state[_ENDED * _LANES :] = 1
    ray, started, active = np.full(_LANES, -1), 0, 0
    while True:
        for i in range(_LANES):
            if state[_ENDED * _LANES + i] == 0:
                continue
            if ray[i] >= 0:
                if state[_ENDED * _LANES + i] > 0:
                    result[ray[i], 0], result[ray[i], 1], result[ray[i], 2] = _get(state, _U, i)
                result[ray[i], 3] = state[_PATH * _LANES + i]
                ray[i], active = -1, active - 1
            if started < len(rigidity):
                ray[i], started, active = started, started + 1, active + 1
            if active:  # a lane without a ray of its own repeats the last, and is not read
                u = directions[started - 1]
                side = int(u[2] >= 0)
                _put(state, _X, i, (OBSERVER, 0.0, sides[2, side]))
                _put(state, _U, i, (u[0], u[1], u[2]))
                _put(state, _B, i, (at_start[0, side], at_start[1, side], at_start[2, side]))
                state[_BEND * _LANES + i] = -CURVATURE / rigidity[started - 1]
                state[_STEP * _LANES + i] = _FIRST_STEP
                state[_PATH * _LANES + i] = state[_COUNT * _LANES + i] = 0
        if not active:
            return result
        _to_middle(state, flat_points, flat_field)
        loop(points, parameters, field)
        _to_end(state, flat_points, flat_field)
        loop(points, parameters, field)
        _judge(state, flat_points, flat_field, tolerance, max_path)
