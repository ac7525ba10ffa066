"""The eight fields of Unger & Farrar (ApJ 970, 95; arXiv:2311.12120)."""

import math

import numpy as np

from uhecr._simd import atan2, exp, inline, kernel, log, sigmoid, sincos
from uhecr.physics.fields.base import SIGNATURE, Points, add, cylindrical

_NAMES = ("base", "neCL", "expX", "spur", "cre10", "synCG", "twistX", "nebCor")
# One column for each variant; angles in degrees, and 0 where a variant lacks the part.
# fmt: off
_PARAMETERS = {
    "pitch": (10.106900, 11.867859, 10.027070, 12.074432, 10.162759, 9.9034844, 12.100979, 10.151183),
    "disc_height": (0.79408965, 0.67405199, 0.71508681, 0.75019749, 0.80844932, 0.62172353, 0.93806180, 0.81151971),
    "disc_edge": (0.10720909, 0.061162799, 0.098524736, 0.12263120, 0.10824003, 0.066517521, 0.14933338, 0.11863734),
    "b1": (1.0878565, 1.4259645, 0.99258148, -4.2993328, 1.2035697, 0.81386878, 1.3741995, 1.4081935),
    "b2": (2.6605034, 1.3543223, 2.1821124, 0, 2.7478490, 2.0586930, 2.0089881, 3.5292400),
    "b3": (3.1166311, 3.4390669, 3.1197345, 0, 3.2104342, 2.9437335, 1.5212463, 4.1290147),
    "phi1": (263.16589, 199.61898, 247.45741, 155.89875, 265.15882, 229.88551, 235.60316, 264.47529),
    "phi2": (97.782269, 135.41461, 98.578879, 0, 98.211313, 97.388282, 101.89856, 97.572660),
    "phi3": (35.112281, 64.909767, 34.884485, 0, 35.944588, 32.927367, 56.187572, 36.403798),
    "b_north": (3.2556760, 2.6256593, 2.7077434, 2.9286724, 3.7308133, 2.3991193, 0, 4.6491142),
    "b_south": (-3.0914569, -2.5699466, -2.5677104, -2.5979895, -3.5039958, -2.0919944, 0, -4.5006610),
    "toroid_height": (4.0242749, 4.5585463, 5.4564991, 6.0941229, 2.9272800, 5.5844594, 0, 3.5557767),
    "toroid_radius": (10.193815, 10.134257, 10.134022, 9.7536425, 10.407507, 9.4227834, 0, 10.205288),
    "toroid_edge": (1.6936993, 1.1547728, 2.0956159, 1.4210055, 1.7398375, 0.91608418, 0, 1.7004868),
    "b_poloidal": (0.97775487, 0.98387831, 5.8357990, 0.99302987, 0.96938453, 0.80883734, 0.62793114, 1.3485916),
    "exponent": (1.4266186, 1.6773615, 1.9510779, 1.3982374, 1.4150957, 1.5820957, 2.3292519, 1.3414395),
    "poloid_height": (4.4597373, 3.6521188, 0, 4.4853270, 4.5748332, 3.5338550, 2.6274437, 4.8242603),
    "poloid_radius": (7.2925417, 7.4084361, 2.4994376, 7.1973387, 7.2987296, 7.4625235, 7.9212358, 7.2473841),
    "poloid_edge": (0.11188158, 0.14168192, 0, 0.12262244, 0.10923051, 0.15003765, 0.29056201, 0.14318227),
}
# fmt: on
VARIANTS = {
    f"UF23_{name}": (k, *(row[k] for row in _PARAMETERS.values())) for k, name in enumerate(_NAMES)
}
_EXPONENTIAL, _SPUR, _TWISTED = (_NAMES.index(name) for name in ("expX", "spur", "twistX"))

_SPUR_CENTRE, _SPUR_LENGTH, _SPUR_WIDTH = map(math.radians, (157.18686, 31.839577, 10.318114))
_COAST_RADIUS, _OPENING = 6.1938701, math.radians(20.926122)
_TWIST = 54.733549 * -0.2454509197  # time in Myr × rotation speed in kpc/Myr


@inline
def _within_galaxy(r: float, z: float) -> float:
    return 1.0 if r * r + z * z <= 900 else 0.0


@inline
def _in_disc(z: float, height: float, edge: float) -> float:
    return sigmoid((height - abs(z)) / edge)


@inline
def _separation(a: float, b: float) -> float:
    return abs(a - b - 2 * math.pi * np.floor((a - b) / (2 * math.pi) + 0.5))


@kernel()
def _spiral_disc(points: Points, p: np.ndarray, field: Points) -> None:
    pitch, height, edge = math.radians(p[1]), p[2], p[3]
    sin_pitch, cos_pitch = math.sin(pitch), math.cos(pitch)
    # Each mode is the real part of an amplitude times a power of exp(i φ₀).
    first = p[4] * np.exp(-1j * math.radians(p[7]))
    second = p[5] * np.exp(-2j * math.radians(p[8]))
    third = p[6] * np.exp(-3j * math.radians(p[9]))
    for i in range(points.shape[1]):
        r, cos, sin, z = cylindrical(points, i)
        sin_wound, cos_wound = sincos(log(r / 5) * (cos_pitch / sin_pitch))
        turn = complex(cos, sin) * complex(cos_wound, -sin_wound)
        modes = (turn * (first + turn * (second + turn * third))).real
        rise = exp(2 * (5 - r))  # both radial sigmoids have a width of 0.5 kpc
        profile = (1 - exp(-r * r)) * rise / ((1 + rise) * (rise + math.exp(-30)))
        disc = 5 / r * profile * _in_disc(z, height, edge) * modes * _within_galaxy(r, z)
        add(field, i, cos, sin, disc * sin_pitch, disc * cos_pitch, 0.0)


@kernel()
def _spur_disc(points: Points, p: np.ndarray, field: Points) -> None:
    pitch, height, edge, strength, phase = math.radians(p[1]), p[2], p[3], p[4], math.radians(p[7])
    sin_pitch, cos_pitch, tangent = math.sin(pitch), math.cos(pitch), math.tan(pitch)
    winding = math.exp(2 * math.pi * tangent)
    for i in range(points.shape[1]):
        r, cos, sin, z = cylindrical(points, i)
        phi = atan2(sin, cos)
        phi = phi + 2 * math.pi if phi < 0 else phi
        ridge = 8.2 * exp((phi - phase) * tangent)
        nearest = (2 * r > ridge * (1 + 1 / winding)) & (2 * r <= ridge * (1 + winding))
        across = _separation(phi - log(r / 8.2) / tangent, phase) / _SPUR_WIDTH
        along = sigmoid((_SPUR_LENGTH - _separation(phi, _SPUR_CENTRE)) / math.radians(5))
        disc = strength * 8.2 / r * _in_disc(z, height, edge) * exp(-across * across / 2) * along
        disc = disc * _within_galaxy(r, z) if nearest else 0.0
        add(field, i, cos, sin, disc * sin_pitch, disc * cos_pitch, 0.0)


@kernel()
def _toroidal_halo(points: Points, p: np.ndarray, field: Points) -> None:
    disc_height, disc_edge = p[2], p[3]
    north, south, height, radius, edge = p[10], p[11], p[12], p[13], p[14]
    for i in range(points.shape[1]):
        r, cos, sin, z = cylindrical(points, i)
        halo = (north if z >= 0 else south) * sigmoid((radius - r) / edge) * exp(-abs(z) / height)
        halo *= (1 - _in_disc(z, disc_height, disc_edge)) * _within_galaxy(r, z)
        add(field, i, cos, sin, 0.0, halo, 0.0)


@inline
def _logistic_poloid(r: float, z: float, p: tuple[float, ...]) -> tuple[float, float]:
    """Return the radial and the vertical component."""
    strength, exponent, height, radius, edge = p
    z = 1e-100 if z == 0 else z
    power = exp(exponent * log(abs(z) / height))
    shrink = exp(-log(1 + power) / exponent)
    vertical = strength * sigmoid((radius - r * shrink) / edge) * shrink * shrink
    vertical *= _within_galaxy(r, z)
    return vertical * r * power / (z * (1 + power)), vertical


@kernel()
def _poloidal_halo(points: Points, p: np.ndarray, field: Points) -> None:
    shape = p[15], p[16], p[17], p[18], p[19]
    for i in range(points.shape[1]):
        r, cos, sin, z = cylindrical(points, i)
        radial, vertical = _logistic_poloid(r, z, shape)
        add(field, i, cos, sin, radial, 0.0, vertical)


@kernel()
def _twisted_halo(points: Points, p: np.ndarray, field: Points) -> None:
    shape = p[15], p[16], p[17], p[18], p[19]
    for i in range(points.shape[1]):
        r, cos, sin, z = cylindrical(points, i)
        radial, vertical = _logistic_poloid(r, z, shape)
        rotation, growth = 1 - exp(-r / 1.6), exp(abs(z) / 5)
        lag = 2 / (1 + growth)
        shear_z = (-1.0 if z >= 0 else 1.0) * rotation * growth * lag * lag / 10
        shear_r = lag * ((1 - rotation) / 1.6 - rotation / r)
        add(field, i, cos, sin, radial, _TWIST * (vertical * shear_z + radial * shear_r), vertical)


@kernel()
def _exponential_halo(points: Points, p: np.ndarray, field: Points) -> None:
    strength, exponent, radius = p[15], p[16], p[18]
    coast, height = _COAST_RADIUS**exponent, _COAST_RADIUS * math.tan(_OPENING)
    for i in range(points.shape[1]):
        r, cos, sin, z = cylindrical(points, i)
        z = 1e-100 if z == 0 else z
        up, out = coast * exp(exponent * log(abs(z) / height)), exp(exponent * log(r))
        balance = coast + up - out
        root = math.sqrt(balance * balance + 4 * coast * out)
        q = (balance + root) / (2 * coast)
        shrink = exp(-log(q) / exponent)
        common = (
            strength * exp(-r * shrink / radius) * shrink * shrink / root * _within_galaxy(r, z)
        )
        add(field, i, cos, sin, common * r * up / z, 0.0, common * (out + q * coast))


@kernel(SIGNATURE)
def loop(points: Points, parameters: np.ndarray, field: Points) -> None:
    """Add the disc and the halo of the variant that ``parameters[0]`` numbers."""
    variant = parameters[0]
    if variant == _SPUR:
        _spur_disc(points, parameters, field)
    else:
        _spiral_disc(points, parameters, field)
    if variant == _TWISTED:
        _twisted_halo(points, parameters, field)
        return
    _toroidal_halo(points, parameters, field)
    if variant == _EXPONENTIAL:
        _exponential_halo(points, parameters, field)
    else:
        _poloidal_halo(points, parameters, field)
