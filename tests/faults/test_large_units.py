"""Proper posteriors in units that put them far from the start, or make them very wide."""

import jax
import numpy as np
import pytest
from checks import assert_moments

import bayesjax as bj

INIT = {"a": 0.0, "b": 0.0}


def beside_a_standard_normal(p, data):
    return -0.5 * (((p["a"] - data["mean"]) / data["sd"]) ** 2 + p["b"] ** 2)


@pytest.mark.parametrize("sd", [1e4, 1e6, 1e12, 1e15])
@pytest.mark.parametrize("distance", [0, 1e3, 1e5])
def test_a_wide_posterior_many_sd_from_the_start(sd, distance):
    fit = bj.sample(beside_a_standard_normal, INIT, data={"mean": distance * sd, "sd": sd})
    assert fit.converged
    assert_moments(fit.draws["a"], distance * sd, sd)


@pytest.mark.slow
def test_the_same_in_a_large_batch():
    means = np.geomspace(1e7, 1e11, 64)
    data = {"mean": means, "sd": np.full(64, 1e6)}
    fits = bj.sample_many(beside_a_standard_normal, INIT, data=data, check=False)
    for fit, mean in zip(fits, means, strict=True):
        assert_moments(fit.draws["a"], mean, 1e6)


@pytest.mark.parametrize("method", [bj.laplace, bj.approximate.variational])
def test_no_approximation_calls_a_wide_posterior_improper(method):
    def heavy_tailed(x, scale):
        return jax.scipy.stats.t.logpdf(x / scale, 10)

    assert 0.8 < method(heavy_tailed, 0.0, data=1e16, check=False).sd[0] / 1e16 < 1.3
