"""The exact posterior of a sky's parameters, by adaptive importance sampling."""

import warnings
from typing import Any

import numpy as np
import xarray as xr
from scipy.cluster.vq import vq
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_t, norm

from uhecr._arrays import count
from uhecr._progress import track
from uhecr.data.skies import as_skies, posterior_dataset
from uhecr.simulate.skies import SkyScenario
from uhecr.simulate.sky_likelihood import SkyLikelihood

_STARTS, _CLIMBS = 96, 3  # draws from the prior, and how many of the best are climbed from
_WIDENINGS = ((), (1.8,), (3.0, 1.7))
_ROUND = 200
_PARTS = 4  # proposals in a round
_MOST_ROUNDS = 25  # times the rounds that a perfect proposal would need
_TAIL = 8  # degrees of freedom of the Student proposals


def exact_posterior(
    scenario: SkyScenario, skies: xr.Dataset, draws: int = 500, seed: int = 0
) -> xr.Dataset:
    """Sample each sky's posterior under the exact likelihood: the limit for any network.

    Fisher scoring from several starts finds the modes. Mixtures of Student proposals, refitted to
    the weighted samples after each round, are then drawn until the effective sample size reaches
    ``draws``, and resampled. The result is exact as ``draws`` grows; a warning tells if the target
    was not reached.

    A simulated sky's true parameters are one of the starts; the weights do not depend on them. For
    an observed list the search can miss a narrow mode far out in the prior. Then ``log_evidence``
    is too low, so compare it between seeds.

    Returns
    -------
    Dataset
        ``coefficients`` (sky, coefficient, draw), ``signal_fraction`` (sky, draw) if it is a
        parameter, ``effective_draws``, and ``log_evidence``: the logarithm of the Bayes factor of
        the scenario against an isotropic sky.
    """
    skies, draws = as_skies(skies), count("draws", draws)
    results = []
    for k in track(range(skies.sizes["sky"]), "Exact posteriors"):
        sky, rng = skies.isel(sky=k), np.random.default_rng([seed, k])
        likelihood = SkyLikelihood(scenario, sky)
        results.append(
            _sample(likelihood, _modes(likelihood, _truth(scenario, sky), rng), draws, rng)
        )
    normal, effective, evidence = map(np.array, zip(*results, strict=True))
    if (short := effective < draws).any():
        warnings.warn(
            f"{short.sum()} posteriors have fewer than {draws} effective draws", stacklevel=2
        )
    coefficients, fraction = scenario.from_standard(normal)
    posterior = posterior_dataset(
        coefficients, fraction if scenario.draws_fraction else None, scenario.coefficient_names
    )
    posterior = posterior.assign(effective_draws=("sky", effective), log_evidence=("sky", evidence))
    return posterior.assign_coords(sky=skies["sky"].values)


def _truth(scenario: SkyScenario, sky: xr.Dataset) -> list[np.ndarray]:
    """Return the true parameters as a start for the search, if the sky carries them."""
    if "signal_fraction" not in sky or sky.sizes.get("coefficient") != len(scenario.prior_width):
        return []
    return [scenario.to_standard(sky["coefficients"], sky["signal_fraction"])]


def _log_posterior(likelihood: SkyLikelihood, normal: np.ndarray) -> float:
    """All that follows works in the coordinates in which the prior is a unit Gaussian."""
    log_prior = -(normal @ normal + len(normal) * np.log(2 * np.pi)) / 2
    return likelihood.value(*likelihood.scenario.from_standard(normal)) + log_prior


def _climb(likelihood: SkyLikelihood, point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Return height, place and covariance of the mode that Fisher scoring reaches."""
    scenario, size, height = likelihood.scenario, len(point), _log_posterior(likelihood, point)
    for _ in range(60):
        by_fraction = np.ptp(scenario.signal_fraction) * norm.pdf(point[-1])
        slope = np.append(scenario.prior_width, by_fraction)
        scores = (likelihood.scores(*scenario.from_standard(point)) * slope)[:, :size]
        covariance = np.linalg.inv(scores.T @ scores + np.eye(size))
        step = covariance @ (scores.sum(axis=0) - point)
        reached, share = max(
            (_log_posterior(likelihood, point + s * step), s) for s in (4, 1.3, 0.4)
        )
        if reached < height + 0.02:
            break
        point, height = point + share * step, reached
    return height, point, covariance


def _modes(
    likelihood: SkyLikelihood, hints: list[np.ndarray], rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return places and covariances of the highest modes, the highest first.

    The likelihood has false modes, in which a source's image is matched to the wrong excess.
    Some climbs so start on a likelihood with wider images, and narrow it in stages.
    """
    draws = rng.standard_normal((_STARTS, likelihood.scenario.n_parameters))
    starts = list(hints)
    for factors in _WIDENINGS:
        stages = [likelihood.widened(factor) for factor in factors]
        heights = [_log_posterior((stages or [likelihood])[0], point) for point in draws]
        for point in draws[np.argsort(heights)[-_CLIMBS:]]:
            for stage in stages:
                point = _climb(stage, point)[1]
            starts.append(point)
    found = sorted((_climb(likelihood, start) for start in starts), key=lambda mode: -mode[0])
    return [(point, spread) for height, point, spread in found if height > found[0][0] - 6]


def _sample(
    likelihood: SkyLikelihood,
    modes: list[tuple[np.ndarray, np.ndarray]],
    draws: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float, float]:
    """Return the draws, their effective number, and the log evidence."""
    size = likelihood.scenario.n_parameters
    covariance = modes[0][1]
    picks = np.linspace(0, len(modes) - 1, _PARTS - 1).astype(int)
    # The prior's share of the first round bounds every weight.
    shapes = [*(modes[k] for k in picks), (np.zeros(size), np.eye(size))]
    proposals: list[Any] = []
    points, heights = np.empty((0, size)), np.empty(0)
    for _ in range(_MOST_ROUNDS * -(-draws // _ROUND)):
        proposals += [multivariate_t(mean, spread, _TAIL, seed=rng) for mean, spread in shapes]
        new = np.vstack([q.rvs(_ROUND // _PARTS) for q in proposals[-_PARTS:]])
        points = np.vstack([points, new])
        heights = np.append(heights, [_log_posterior(likelihood, point) for point in new])
        # Weighting by the mixture of all proposals so far keeps early, poor ones harmless.
        mixture = logsumexp([q.logpdf(points) for q in proposals], axis=0, b=1 / len(proposals))
        weights = softmax(heights - mixture)
        effective = 1 / (weights @ weights)
        if effective >= draws:
            break
        shapes = _refit(points, weights, covariance, rng)
    # Systematic resampling adds the least noise.
    picks = np.searchsorted(weights.cumsum(), (np.arange(draws) + rng.random()) / draws)
    evidence = logsumexp(heights - mixture) - np.log(len(points))
    return rng.permutation(points[picks.clip(max=len(points) - 1)]), effective, evidence


def _refit(
    points: np.ndarray, weights: np.ndarray, fallback: np.ndarray, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the mean and covariance of all points, and of clusters around some heavy ones.

    The clusters follow curved ridges and further modes, most of all where proposals were too few.
    """

    def moments(weights: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = weights / weights.sum()
        mean, trust = weights @ points, 1 / (1 + len(prior) * (weights @ weights))
        return mean, prior + trust * ((points - mean).T * weights @ (points - mean) - prior)

    overall = moments(weights, fallback)
    white = points @ np.linalg.cholesky(np.linalg.inv(overall[1]))
    seeds = rng.choice(
        len(points), _PARTS - 1, replace=False, p=(weights + 1e-12) / (weights + 1e-12).sum()
    )
    cluster = vq(white, white[seeds])[0]
    return [
        overall,
        *(moments((weights + 1e-300) * (cluster == k), overall[1]) for k in range(_PARTS - 1)),
    ]
