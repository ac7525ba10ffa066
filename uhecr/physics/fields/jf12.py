"""The regular field of Jansson & Farrar (arXiv:1204.3662), with the values used in CRPropa 3."""

import math

import numpy as np

from uhecr._simd import atan2, exp, inline, kernel, sigmoid
from uhecr.physics.fields.base import SIGNATURE, Points, add, cylindrical

_PITCH = math.radians(11.5)
_WINDING = math.exp(-2 * math.pi * math.tan(_PITCH))
_ARM_EDGES = (5.1, 6.3, 7.1, 8.3, 9.8, 11.4, 12.7, 15.5)  # where each meets the negative x axis
_ARM_FIELDS = (0.1, 3.0, -0.9, -0.8, -2.0, -4.2, 0.0, 2.7)
_ELEVATION = math.radians(49)

VARIANTS: dict[str, tuple[float, ...]] = {"JF12": ()}


@inline
def _arm_strength(r: float, phi: float) -> float:
    crossing = r * exp((math.pi - phi) * math.tan(_PITCH))
    for _ in range(2):
        crossing = crossing * _WINDING if crossing > _ARM_EDGES[7] else crossing
    strength = _ARM_FIELDS[7]
    for arm in range(6, -1, -1):
        strength = _ARM_FIELDS[arm] if crossing < _ARM_EDGES[arm] else strength
    return strength


@kernel()
def _disc_and_halo(points: Points, field: Points) -> None:
    for i in range(points.shape[1]):
        r, cos, sin, z = cylindrical(points, i)
        squared, north = r * r + z * z, z >= 0
        above_disc = sigmoid(2 * (abs(z) - 0.40) / 0.27)
        disc = 5 / r * (1 - above_disc) if (r > 3) & (squared < 400) else 0.0
        arm = _arm_strength(r, atan2(sin, cos))
        radial = disc * (arm * math.sin(_PITCH) if r >= 5 else 0.0)
        azimuthal = disc * (arm * math.cos(_PITCH) if r >= 5 else 0.1)
        halo = (1.4 if north else -1.1) * exp(-abs(z) / 5.3) * above_disc
        halo *= sigmoid(2 * ((9.22 if north else 17.0) - r) / 0.20)
        azimuthal += halo if (squared > 1) & (squared < 400) else 0.0
        add(field, i, cos, sin, radial, azimuthal, 0.0)


@kernel()
def _x_field(points: Points, field: Points) -> None:
    for i in range(points.shape[1]):
        r, cos, sin, z = cylindrical(points, i)
        squared, run = r * r + z * z, abs(z) / math.tan(_ELEVATION)
        inner, shrink = r < 4.8 + run, 4.8 / (4.8 + run)
        foot = r * shrink if inner else r - run  # where the field line meets the plane
        strength = 4.6 * exp(-foot / 2.9) * (shrink * shrink if inner else foot / r)
        strength = strength if (squared > 1) & (squared < 400) else 0.0
        cotangent = (foot / 4.8 if inner else 1.0) / math.tan(_ELEVATION)
        cotangent = 0.0 if inner & (z == 0) else cotangent
        vertical = strength / math.sqrt(1 + cotangent * cotangent)
        add(field, i, cos, sin, (cotangent if z >= 0 else -cotangent) * vertical, 0.0, vertical)


@kernel(SIGNATURE)
def loop(points: Points, parameters: np.ndarray, field: Points) -> None:
    """Add the spiral disc, the toroidal halo and the X field."""
    _disc_and_halo(points, field)
    _x_field(points, field)
