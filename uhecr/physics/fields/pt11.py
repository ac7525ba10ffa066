"""The field of Pshirkov, Tinyakov, Kronberg & Newton-McGee (arXiv:1103.0814)."""

import math

import numpy as np

from uhecr._simd import atan2, exp, kernel, log, sincos
from uhecr.physics.fields.base import SIGNATURE, Points, add, cylindrical

# Pitch in degrees, southern halo strength, and whether the disc reverses between arms.
VARIANTS = {"PT11_ASS": (-5.0, 2.0, 0.0), "PT11_BSS": (-6.0, 4.0, 1.0)}
_SUN = 8.5


@kernel(SIGNATURE)
def loop(points: Points, parameters: np.ndarray, field: Points) -> None:
    """Add the spiral disc and the toroidal halo."""
    pitch, south, reverses = math.radians(parameters[0]), parameters[1], parameters[2] > 0
    sin_pitch, cos_pitch, winding = math.sin(pitch), math.cos(pitch), 1 / math.tan(pitch)
    phase = winding * math.log(1 - 0.6 / _SUN) - math.pi / 2
    amplitude = 2 * _SUN / math.cos(phase)
    for i in range(points.shape[1]):
        r, cos, sin, z = cylindrical(points, i)
        arm = sincos(math.pi - atan2(sin, cos) - winding * log(r / _SUN) + phase)[1]
        disc = amplitude * (arm if reverses else abs(arm)) * exp(-abs(z)) / max(r, 5.0)
        height = (abs(z) - 1.3) / (0.25 if abs(z) < 1.3 else 0.4)
        halo = (4.0 if z > 0 else -south) * r / 8 * exp(1 - r / 8) / (1 + height * height)
        add(field, i, cos, sin, disc * sin_pitch, halo - disc * cos_pitch, 0.0)
