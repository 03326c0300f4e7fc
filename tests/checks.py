"""Comparisons of draws with known answers, in units of their Monte Carlo error."""

import numpy as np

from bayesjax import diagnostics

# A normal error passes this once in 150,000 comparisons, and the suite makes under 1,500.
Z_LIMIT = 4.5


def assert_mean(draws, expected):
    draws = np.asarray(draws, float)
    z = (draws.mean(axis=(0, 1)) - expected) / diagnostics.mcse_mean(draws)
    assert np.all(np.abs(z) < Z_LIMIT), f"the mean is {z} standard errors out"


def assert_moments(draws, mean, sd):
    standard = (np.asarray(draws, float) - mean) / sd
    assert_mean(standard, 0)
    assert_mean(standard**2, 1)
    assert np.all(diagnostics.rhat(standard) < 1.03)


def assert_quantiles(draws, distribution, probs=(0.025, 0.5, 0.975)):
    for prob in probs:
        assert_mean(draws < distribution.ppf(prob), prob)


def standard_normal(x):
    return -0.5 * (x**2).sum()
