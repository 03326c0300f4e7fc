"""Combinations of parameters that nothing pins down, and proper posteriors that resemble them."""

import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_moments
from jax.scipy.stats import norm

import bayesjax as bj
from bayesjax import distributions as dist

Y = np.random.default_rng(0).normal(1, 1, 30)
INIT = {"a": 0.0, "b": 0.0, "c": 0.0}


def only_the_sum(p, data):
    prior = data["precision"] * (p["a"] ** 2 + p["b"] ** 2) + p["c"] ** 2
    return -0.5 * (prior + jnp.sum((data["y"] - p["a"] - p["b"]) ** 2))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "metropolis"},
        {"num_warmup": 1000},
        {"num_chains": 256, "num_draws": 10},
        pytest.param({"method": "nuts"}, marks=pytest.mark.slow),
        pytest.param({"dtype": np.float32}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_level_ridge_stops_in_warmup_with_its_parameters(options):
    with pytest.raises(bj.ModelError, match=r"level when a, b move together.*improper"):
        bj.sample(only_the_sum, INIT, data={"y": Y, "precision": 0.0}, **options)


@pytest.mark.parametrize("method", ["auto", "metropolis"])
@pytest.mark.parametrize("sd", [1e3, 1e7])
def test_a_long_ridge_with_a_proper_prior_is_sampled(sd, method):
    fit = bj.sample(only_the_sum, INIT, data={"y": Y, "precision": sd**-2}, method=method)
    assert_moments(fit.draws["a"], Y.mean() / 2, sd / np.sqrt(2))


def test_a_ridge_fails_alone_in_a_batch():
    data = {"y": np.tile(Y, (64, 1)), "precision": np.r_[0, np.ones(63)]}
    fits = bj.sample_many(only_the_sum, INIT, data=data, num_draws=100, check=False)
    assert "a, b move together" in fits[0].problems[0]
    assert all(fit.draws["a"].shape == (4, 100) for fit in fits[1:])


def test_an_intercept_beside_an_effect_for_every_group():
    group = np.arange(30) % 3

    def logdensity(p):
        return jnp.sum(norm.logpdf(Y, p["level"] + p["effect"][group], p["sd"]))

    init = {"level": 0.0, "effect": np.zeros(3), "sd": 1.0}
    with pytest.raises(bj.ModelError, match=r"level, effect\[0\], effect\[1\], effect\[2\] move"):
        bj.sample(logdensity, init, constraints={"sd": bj.constraints.positive})


@pytest.mark.slow
def test_a_ridge_under_gibbs():
    model = bj.Model(
        a=dist.Flat(),
        b=dist.Flat(),
        z=dist.Bernoulli(0.5),
        y=lambda a, b, z: dist.Normal(a + b, 1 + 0.1 * z),
    )
    with pytest.raises(bj.ModelError, match="a, b move together"):
        bj.sample(model, data={"y": Y})
