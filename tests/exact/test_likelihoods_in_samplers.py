"""The summed-out likelihoods inside `sample`, against posteriors on a grid."""

import numpy as np
from checks import assert_moments

import bayesjax as bj
from bayesjax import exact


def assert_samples_its_grid_posterior(log_likelihood, y):
    constraints = bj.constraints.unit_interval
    fit = bj.sample(log_likelihood, 0.5, data=y, constraints=constraints, key=0)
    grid = np.linspace(0, 1, 401)[1::2]
    scores = np.array([log_likelihood(point, y) for point in grid])
    weights = np.exp(scores - scores.max())
    mean = np.average(grid, weights=weights)
    assert_moments(fit.draws, mean, np.average((grid - mean) ** 2, weights=weights) ** 0.5)


def test_a_change_point_model_with_zero_transitions():
    def log_likelihood(stay, y):
        terms = -0.5 * (y[:, None] - np.array([0.0, 3.0])) ** 2
        return exact.hmm_log_likelihood([1, 0], [[stay, 1 - stay], [0, 1]], terms)

    y = np.random.default_rng(0).normal(size=30) + 3 * (np.arange(30) > 8)
    assert_samples_its_grid_posterior(log_likelihood, y)


def test_an_autoregression_with_missing_observations():
    def log_likelihood(memory, y):
        return exact.kalman_log_likelihood(exact.LinearGaussian(0, 1, memory, 0.5, 1, 0.3), y)

    y = np.sin(np.arange(30.0) / 2)
    y[[3, 10, 11]] = np.nan
    assert_samples_its_grid_posterior(log_likelihood, y)
