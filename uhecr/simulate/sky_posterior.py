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

_STARTS = 32
_ROUND = 200
_PARTS = 4  # proposals in a round
_MOST_ROUNDS = 25  # times the rounds that a perfect proposal would need
_TAIL = 8  # degrees of freedom of the Student proposals


def exact_posterior(
    scenario: SkyScenario, skies: xr.Dataset, draws: int = 500, seed: int = 0
) -> xr.Dataset:
    """Sample each sky's posterior under the exact likelihood: the limit for any network.

    Fisher scoring finds the mode. Mixtures of Student proposals, refitted to the weighted samples
    after each round, are then drawn until the effective sample size reaches ``draws``, and
    resampled. The result is exact as ``draws`` grows; a warning tells if the target was not
    reached.

    Returns
    -------
    Dataset
        ``coefficients`` (sky, coefficient, draw), ``signal_fraction`` (sky, draw) if it is a
        parameter, ``effective_draws``, and ``log_evidence``: the logarithm of the Bayes factor of
        the scenario against an isotropic sky.
    """
    skies, draws = as_skies(skies), count("draws", draws)
    results = [
        _sample(SkyLikelihood(scenario, skies.isel(sky=k)), draws, np.random.default_rng([seed, k]))
        for k in track(range(skies.sizes["sky"]), "Exact posteriors")
    ]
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


def _sample(
    likelihood: SkyLikelihood, draws: int, rng: np.random.Generator
) -> tuple[np.ndarray, float, float]:
    """Work in the coordinates in which the prior is a unit Gaussian."""
    scenario = likelihood.scenario
    size = scenario.n_parameters

    def log_posterior(normal: np.ndarray) -> float:
        log_prior = -(normal @ normal + size * np.log(2 * np.pi)) / 2
        return likelihood.value(*scenario.from_standard(normal)) + log_prior

    centre = max([np.zeros(size), *rng.standard_normal((_STARTS, size))], key=log_posterior)
    height = log_posterior(centre)
    for _ in range(30):
        slope = np.append(
            scenario.prior_width, np.ptp(scenario.signal_fraction) * norm.pdf(centre[-1])
        )
        scores = (likelihood.scores(*scenario.from_standard(centre)) * slope)[:, :size]
        covariance = np.linalg.inv(scores.T @ scores + np.eye(size))
        step = covariance @ (scores.sum(axis=0) - centre)
        trials = [(log_posterior(centre + share * step), share) for share in (1, 0.5, 0.2)]
        reached, share = max(trials)
        if reached < height + 0.02:
            break
        centre, height = centre + share * step, reached

    # The prior's share of the first round finds other modes, and bounds every weight.
    shapes = [(centre, covariance)] * (_PARTS - 1) + [(np.zeros(size), np.eye(size))]
    proposals: list[Any] = []
    points, heights = np.empty((0, size)), np.empty(0)
    for _ in range(_MOST_ROUNDS * -(-draws // _ROUND)):
        proposals += [multivariate_t(mean, spread, _TAIL, seed=rng) for mean, spread in shapes]
        new = np.vstack([q.rvs(_ROUND // _PARTS) for q in proposals[-_PARTS:]])
        points = np.vstack([points, new])
        heights = np.append(heights, [log_posterior(point) for point in new])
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
