"""The summed-out likelihoods inside `sample`, against posteriors on a grid."""

import numpy as np
from checks import assert_moments

import bayesjax as bj
from bayesjax import exact
from bayesjax.models import Factor


def assert_grid_posterior(draws, log_likelihood, y):
    grid = np.linspace(0, 1, 401)[1::2]
    scores = np.array([log_likelihood(point, y) for point in grid])
    weights = np.exp(scores - scores.max())
    mean = np.average(grid, weights=weights)
    assert_moments(draws, mean, np.average((grid - mean) ** 2, weights=weights) ** 0.5)


def test_a_change_point_model_with_zero_transitions():
    def log_likelihood(stay, y):
        terms = -0.5 * (y[:, None] - np.array([0.0, 3.0])) ** 2
        return exact.hmm_log_likelihood([1, 0], [[stay, 1 - stay], [0, 1]], terms)

    y = np.random.default_rng(0).normal(size=30) + 3 * (np.arange(30) > 8)
    fit = bj.sample(log_likelihood, 0.5, data=y, constraints=bj.constraints.unit_interval)
    assert_grid_posterior(fit.draws, log_likelihood, y)


def test_an_autoregression_with_missing_observations():
    def log_likelihood(memory, y):
        return exact.kalman_log_likelihood(exact.LinearGaussian(0, 1, memory, 0.5, 1, 0.3), y)

    y = np.sin(np.arange(30.0) / 2)
    y[[3, 10, 11]] = np.nan
    model = bj.Model(
        memory=bj.distributions.Uniform(0, 1),
        series=lambda memory, y: Factor(log_likelihood(memory, y)),
    )
    assert_grid_posterior(bj.sample(model, data={"y": y}).draws["memory"], log_likelihood, y)
