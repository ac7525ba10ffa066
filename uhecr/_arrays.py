"""NumPy, torch and xarray input, as NumPy."""

from typing import Any

import numpy as np

Array = Any
"""A NumPy array, torch tensor, xarray DataArray, sequence or scalar."""


def as_array(values: Array, dtype: Any = float) -> np.ndarray:
    """Return ``values`` as a NumPy array; ``dtype=None`` keeps their type."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.itemsize < 4:  # NumPy has no bfloat16
            values = values.float()
        values = values.numpy()
    return np.asarray(values, dtype=dtype)


def require(name: str, values: np.ndarray, valid: np.ndarray, expected: str) -> None:
    """Raise an error that names the first of ``values`` that is not ``valid``."""
    if not np.all(valid):
        index = tuple(int(i) for i in np.argwhere(~np.asarray(valid))[0])
        where = f" at index {index[0] if len(index) == 1 else index}" if index else ""
        raise ValueError(f"{name} must be {expected}, got {np.asarray(values)[index]}{where}")


def finite(name: str, values: Array, dtype: type = float) -> np.ndarray:
    """Return ``values`` as floats, refusing NaN and infinity."""
    array = as_array(values, dtype)
    require(name, array, np.isfinite(array), "finite")
    return array


def positive(name: str, values: Array) -> np.ndarray:
    """Return ``values`` as floats, refusing all but finite positive numbers."""
    array = as_array(values)
    require(name, array, np.isfinite(array) & (array > 0), "positive and finite")
    return array


def count(name: str, value: Any, minimum: int = 1) -> int:
    """Return ``value`` as an int, refusing fractions and anything below ``minimum``."""
    if not isinstance(value, int | np.integer) or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}")
    return int(value)


def ratio(numerator: Array, denominator: Array) -> np.ndarray:
    """Divide, with NaN and no warning where the denominator is zero."""
    top, bottom = np.broadcast_arrays(as_array(numerator), as_array(denominator))
    return np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom != 0)
