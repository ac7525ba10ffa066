"""Elementary functions without calls or branches, so that numba vectorises the loops around them.

The C library's versions force a loop to take one element at a time. These are accurate to about
1e-10, and those for float32 to 1e-5.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numpy.polynomial import Chebyshev, Polynomial

# No reassociation, which would undo the rounding tricks below, and no assumptions about NaN.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "arcp", "nsz"}, "error_model": "numpy"}
inline: Any = njit(forceinline=True, **_OPTIONS)
"""Decorator of scalar functions that become part of the loop that calls them."""


def kernel(signature: Any = None) -> Any:
    """Return the decorator of a loop that is compiled once, and cached on disk."""
    return njit(signature, cache=True, nogil=True, **_OPTIONS)


def _polynomial(function: Callable[..., Any], degree: int, ends: Any, dtype: Any = float) -> Any:
    """Return the Chebyshev interpolant of ``function``, compiled in Horner's form."""
    fit = Chebyshev.interpolate(function, degree, ends).convert(kind=Polynomial)
    highest, *rest = map(dtype, fit.coef[::-1])
    coefficients = tuple(rest)

    @inline
    def evaluate(x: float) -> float:
        total = highest
        for k in range(degree):
            total = total * x + coefficients[k]
        return total

    return evaluate


_exp2 = _polynomial(np.exp2, 7, (-0.5, 0.5))
_exp2_32 = _polynomial(np.exp2, 4, (-0.5, 0.5), np.float32)
_atanh = _polynomial(lambda u: np.arctanh(u**0.5) / u**0.5, 4, (0, 0.03))
_atan = _polynomial(lambda u: np.arctan(u**0.5) / u**0.5, 6, (0, 0.172))
_sin = _polynomial(lambda u: np.sin(u**0.5) / u**0.5, 5, (0, 2.47))
_cos = _polynomial(lambda u: np.cos(u**0.5), 6, (0, 2.47))
_sin_32 = _polynomial(lambda u: np.sin(u**0.5) / u**0.5, 3, (0, 2.47), np.float32)
_cos_32 = _polynomial(lambda u: np.cos(u**0.5), 3, (0, 2.47), np.float32)

# Adding this leaves the nearest integer in the lowest bits of a float.
_ROUND, _ROUND_32 = 1.5 * 2.0**52, np.float32(1.5 * 2.0**23)
_ONE_BITS_32 = np.float32(1).view(np.int32)
_LN2 = float(np.log(2))
_SQRT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))
_ROUND_BITS = int(np.float64(_ROUND).view(np.int64))


@inline
def exp(x: float) -> float:
    """Return e**x, with the exponent held within ±300."""
    x = min(max(x, -300.0), 300.0) / _LN2
    shifted = np.float64(x + _ROUND)
    power = np.int64((shifted.view(np.int64) + 1023) << 52).view(np.float64)
    return _exp2(x - (shifted - _ROUND)) * power


@inline
def exp32(x: Any) -> Any:
    """Return e**x for a float32 x ≤ 0, held above e**-45 so that products stay normal numbers."""
    x = max(x, np.float32(-45)) * np.float32(1 / _LN2)
    shifted = np.float32(x + _ROUND_32)
    power = np.int32((shifted.view(np.int32) + 127) << 23).view(np.float32)
    return _exp2_32(x - (shifted - _ROUND_32)) * power


@inline
def log(x: float) -> float:
    """Return ln x for x > 0."""
    bits = np.float64(x).view(np.int64)
    biased = np.int64(np.uint64(bits - _SQRT_HALF_BITS + (1023 << 52)) >> np.uint64(52))
    mantissa = np.int64(bits - ((biased - 1023) << 52)).view(np.float64)
    exponent = np.int64(biased + _ROUND_BITS).view(np.float64) - (_ROUND + 1023)
    t = (mantissa - 1) / (mantissa + 1)
    return exponent * _LN2 + 2 * t * _atanh(t * t)


@inline
def sigmoid(x: float) -> float:
    """Return 1 / (1 + e**-x)."""
    return 1 / (1 + exp(-x))


@inline
def sincos(x: float) -> tuple[float, float]:
    """Return the sine and the cosine."""
    turns = np.floor(x / np.pi + 0.5)
    x -= turns * np.pi
    sign = 1 - 2 * (turns - 2 * np.floor(turns / 2))
    return sign * x * _sin(x * x), sign * _cos(x * x)


@inline
def sincos32(x: Any) -> tuple[Any, Any]:
    """Return the sine and the cosine of a float32."""
    shifted = np.float32(x * np.float32(1 / np.pi) + _ROUND_32)
    sign = np.int32(shifted.view(np.int32) << 31 | _ONE_BITS_32).view(np.float32)
    x -= (shifted - _ROUND_32) * np.float32(np.pi)
    return sign * x * _sin_32(x * x), sign * _cos_32(x * x)


@inline
def atan2(y: float, x: float) -> float:
    """Return the angle of (x, y) in (−π, π]."""
    small, large = min(abs(x), abs(y)), max(max(abs(x), abs(y)), 1e-300)
    wide = small > 0.41421356 * large
    t = (small - large if wide else small) / (small + large if wide else large)
    angle = t * _atan(t * t) + (np.pi / 4 if wide else 0.0)
    angle = np.pi / 2 - angle if abs(y) > abs(x) else angle
    angle = np.pi - angle if x < 0 else angle
    return -angle if y < 0 else angle
