"""Whether posteriors are calibrated, and how much they say."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.stats import chi2, norm

from uhecr._arrays import Array, as_array, finite
from uhecr.stats.resampling import bootstrap, mean_interval

_LEVELS = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.68, 0.8, 0.9, 0.95])


def _draws_and_truth(posterior: Array, truth: Array) -> tuple[np.ndarray, np.ndarray, list[Any]]:
    """Return draws (sky, parameter, draw), truths (sky, parameter) and the parameters' names."""
    names = None
    if isinstance(posterior, xr.Dataset):
        extra = ["signal_fraction"] * ("signal_fraction" in posterior)
        names = [*posterior["coefficient"].values, *extra]
        if isinstance(truth, xr.Dataset):
            xr.align(posterior["sky"], truth["sky"], join="exact")
            truth = np.column_stack(
                [truth["coefficients"].transpose("sky", ...), *(truth[n] for n in extra)]
            )
        parts = [posterior["coefficients"].transpose("sky", "coefficient", "draw").values]
        posterior = np.concatenate(parts + [posterior[n].values[:, None] for n in extra], axis=1)
    draws, truth = finite("the posterior", posterior), finite("the truth", truth)
    if draws.ndim != 3 or draws.shape[:2] != truth.shape:
        raise ValueError(
            f"draws (sky, parameter, draw) and truth (sky, parameter) do not fit: {draws.shape} "
            f"and {truth.shape}"
        )
    return draws, truth, names or list(range(truth.shape[1]))


def _rank(values: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the truth's place among the draws, exactly uniform on (0, 1) if it is one of them."""
    below, ties = (
        (values < truth[..., None]).sum(axis=-1),
        (values == truth[..., None]).sum(axis=-1),
    )
    return (below + (ties + 1) * rng.random(truth.shape)) / (values.shape[-1] + 1)


def _uniformity(ranks: np.ndarray) -> np.ndarray:
    """Neyman's smooth test, whose first terms are a shift and a change of width."""
    terms = [
        np.polynomial.Legendre.basis(k)(2 * ranks - 1).sum(axis=0) ** 2 * (2 * k + 1)
        for k in (1, 2, 3)
    ]
    return chi2.sf(np.sum(terms, axis=0) / len(ranks), len(terms))


def calibration(posterior: Array, truth: Array, level: float = 0.95, seed: int = 0) -> xr.Dataset:
    """Test posteriors against the true parameters of skies drawn from the prior.

    The prior itself passes these tests; :func:`contraction` tells what has been learned.

    Parameters
    ----------
    posterior : Dataset or array (sky, parameter, draw)
    truth : Dataset or array (sky, parameter)

    Returns
    -------
    Dataset
        - ``rank`` (sky, parameter) of the truth among the draws, from 0 to 1. A biased posterior
          tilts its histogram, a narrow one makes a valley, and a wide one a hill;
        - ``coverage`` (credibility) of central intervals, averaged over the parameters;
        - ``joint_rank`` and ``joint_coverage``, of ellipsoids. Half the draws fix their shape, and
          the truth's Mahalanobis distance is ranked among the other half;
        - ``p_value`` (parameter) and ``joint_p_value`` for uniform ranks, by Neyman's smooth test;
        - ``pull_mean`` and ``pull_width`` (parameter): the ranks as Gaussian deviates.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> too_narrow = 0.5 * rng.normal(size=(500, 1, 100))
    >>> bool(calibration(too_narrow, rng.normal(size=(500, 1))).p_value < 1e-6)
    True
    """
    draws, truth, names = _draws_and_truth(posterior, truth)
    half, rng = draws.shape[-1] // 2, np.random.default_rng(seed)
    if half <= 2 * truth.shape[1]:
        raise ValueError(
            f"{truth.shape[1]} parameters need over {4 * truth.shape[1] + 1} draws, got "
            f"{draws.shape[-1]}"
        )
    rank, centre = _rank(draws, truth, rng), draws[..., :half].mean(axis=-1, keepdims=True)
    offsets = np.concatenate([draws, truth[..., None]], axis=-1) - centre
    scatter = offsets[..., :half] @ offsets[..., :half].transpose(0, 2, 1)
    distance = (offsets[..., half:] * np.linalg.solve(scatter, offsets[..., half:])).sum(axis=1)
    joint = _rank(distance[:, :-1], distance[:, -1], rng)
    covered = (2 * abs(rank - 0.5)[..., None] < _LEVELS).mean(axis=1)
    pull = norm.ppf(rank)
    return xr.Dataset(
        mean_interval(covered, level).variables("coverage", "credibility")
        | mean_interval(joint[:, None] < _LEVELS, level).variables("joint_coverage", "credibility")
        | mean_interval(pull, level).variables("pull_mean", "parameter")
        | bootstrap(lambda p: p.std(axis=0), pull, level=level, seed=seed).variables(
            "pull_width", "parameter"
        )
        | {
            "rank": (("sky", "parameter"), rank),
            "joint_rank": ("sky", joint),
            "p_value": ("parameter", _uniformity(rank)),
            "joint_p_value": _uniformity(joint),
        },
        {"parameter": names, "credibility": _LEVELS},
        {"level": level},
    )


def contraction(
    posterior: Array, truth: Array, prior_width: Array, level: float = 0.95, seed: int = 0
) -> xr.Dataset:
    """Measure posteriors in units of the prior's width; 1 means that nothing was learned.

    Returns
    -------
    Dataset
        Root mean squares over skies, with bootstrap intervals: ``error`` of the posterior mean and
        ``width`` of the posterior, along ``parameter``; and ``total_error`` and ``total_width``
        over all parameters.

    Examples
    --------
    >>> result = contraction([[[1.0, 3.0]], [[0.0, 2.0]]], [[2.5], [0.5]], prior_width=[2.0])
    >>> float(result.total_error), float(result.total_width)
    (0.25, 0.5)
    """
    draws, truth, names = _draws_and_truth(posterior, truth)
    prior = as_array(prior_width)
    if prior.shape != truth.shape[1:]:
        raise ValueError(
            f"prior_width needs one value for each of {names}, got shape {prior.shape}"
        )
    variables: dict[str, Any] = {}
    for name, values in (("error", draws.mean(axis=-1) - truth), ("width", draws.std(axis=-1))):
        for key, axis, dims in ((name, 0, "parameter"), (f"total_{name}", None, ())):
            estimate = bootstrap(
                lambda v, axis=axis: np.sqrt(v.mean(axis=axis)),
                (values / prior) ** 2,
                level=level,
                seed=seed,
            )
            variables |= estimate.variables(key, dims)
    return xr.Dataset(variables, {"parameter": names}, {"level": level})
