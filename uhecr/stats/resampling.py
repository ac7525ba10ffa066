"""Bootstrap intervals and Monte Carlo p-values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from uhecr._arrays import Array, as_array, count, ratio


class Estimate(NamedTuple):
    """A value with the ends of its confidence interval."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def variables(self, name: str, dims: Any = (), **attrs: Any) -> dict[str, Any]:
        """Return ``name``, ``name_low`` and ``name_high`` as variables for an xarray Dataset."""
        names = (name, f"{name}_low", f"{name}_high")
        return {key: (dims, part, attrs) for key, part in zip(names, self, strict=True)}


def percentile_interval(value: Array, replicates: Array, level: float = 0.95) -> Estimate:
    """Attach to ``value`` the central ``level`` of its ``replicates`` (first axis)."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, got {level}")
    replicates = as_array(replicates)
    defined = np.isfinite(replicates).any(axis=0)
    ends = np.nanquantile(np.where(defined, replicates, 0), [0.5 - level / 2, 0.5 + level / 2], 0)
    return Estimate(as_array(value), *np.where(defined, ends, np.nan))


def bootstrap(
    statistic: Callable[..., Array],
    *samples: Array,
    resamples: int = 1000,
    level: float = 0.95,
    seed: int = 0,
) -> Estimate:
    """Return a statistic with its percentile bootstrap interval.

    Parameters
    ----------
    statistic : callable
        Takes the samples and returns a number or an array.
    *samples : array
        Resampled together along their first axis, so pairs stay pairs.

    Examples
    --------
    >>> mean = bootstrap(np.mean, np.arange(101.0))
    >>> bool(mean.low < mean.value < mean.high), float(mean.value)
    (True, 50.0)
    """
    arrays = [as_array(sample, None) for sample in samples]
    sizes = [len(array) for array in arrays]
    if len(set(sizes)) != 1 or not sizes[0]:
        raise ValueError(f"samples must be non-empty and equally long, got lengths {sizes}")
    rng = np.random.default_rng(seed)
    draws = (rng.integers(sizes[0], size=sizes[0]) for _ in range(count("resamples", resamples)))
    replicates = [statistic(*(array[draw] for array in arrays)) for draw in draws]
    return percentile_interval(statistic(*arrays), replicates, level)


def student_interval(mean: Array, error: Array, size: Array, level: float = 0.95) -> Estimate:
    """Return Student's interval for a mean of ``size`` values with this standard ``error``."""
    half = stdtrit(np.maximum(np.subtract(size, 1), 1), 0.5 + level / 2) * as_array(error)
    return Estimate(mean, mean - half, mean + half)


def mean_interval(sample: Array, level: float = 0.95) -> Estimate:
    """Return the mean along the first axis with Student's interval; NaN ends for one value.

    NaN counts as a missing value.
    """
    sample = as_array(sample)
    size = (~np.isnan(sample)).sum(axis=0)
    mean = ratio(np.nansum(sample, axis=0), size)
    error = np.sqrt(ratio(np.nansum((sample - mean) ** 2, axis=0), size * (size - 1)))
    return student_interval(mean, error, size, level)


def p_value(observed: Array, null: Array) -> np.ndarray:
    r"""Return :math:`(1 + k)/(1 + n)`, where k of the n ``null`` draws reach ``observed``.

    The ones count the observation itself, which keeps the test valid for any n. Draws run along
    the first axis, and ties within rounding count as reaching.

    Examples
    --------
    >>> float(p_value(2.5, [0, 1, 2, 3]))
    0.4
    """
    observed, null = as_array(observed), as_array(null)
    reached = ~(null < observed - 1e-12 * (1 + abs(observed)))
    return np.where(np.isnan(observed), np.nan, (1 + reached.sum(axis=0)) / (1 + len(null)))


def permutations_within(groups: Array, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Return random permutations, shape (draws, item), that keep each item in its group."""
    label = np.unique(as_array(groups, None), return_inverse=True)[1]
    shuffled = np.argsort(label + rng.random((count("permutations", draws), len(label))), axis=1)
    return shuffled[:, np.argsort(np.argsort(label, kind="stable"))]
