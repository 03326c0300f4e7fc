"""The verdict on real runs of varied, healthy models."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bayesjax as bj

dist = bj.distributions
pytestmark = pytest.mark.slow


def _linear(rng):
    x = rng.normal(size=(60, 5)) * 10.0 ** rng.uniform(-1, 1, 5) + rng.normal(size=(60, 1))
    return {"x": x, "y": rng.normal(x @ rng.normal(size=5))}


def _groups(rng):
    group = rng.integers(12, size=150)
    return {"group": group, "y": rng.normal(rng.normal(0, rng.uniform(0.2, 2), 12)[group])}


def _series(rng):
    y = np.zeros(100)
    for t in range(1, 100):
        y[t] = 0.7 * y[t - 1] + rng.normal()
    return {"before": y[:-1], "y": y[1:]}


def _signs(data):
    return {**data, "y": (data["y"] > 0).astype(int)}


_COEFFICIENTS = {"beta": dist.Normal(0, 3).iid(5)}
_GROUP_PRIORS = {"mu": dist.Normal(0, 3), "tau": dist.HalfNormal(2)}
_NOISE = {"sigma": dist.HalfCauchy(2)}
CASES = {
    "linear": (
        bj.Model(**_COEFFICIENTS, **_NOISE, y=lambda x, beta, sigma: dist.Normal(x @ beta, sigma)),
        _linear,
    ),
    "logistic": (
        bj.Model(**_COEFFICIENTS, y=lambda x, beta: dist.Bernoulli(logits=x @ beta)),
        lambda rng: _signs(_linear(rng)),
    ),
    "robust": (
        bj.Model(
            **_COEFFICIENTS,
            **_NOISE,
            df=dist.Gamma(2, 0.1),
            y=lambda x, beta, sigma, df: dist.StudentT(df, x @ beta, sigma),
        ),
        _linear,
    ),
    "centred": (
        bj.Model(
            **_GROUP_PRIORS,
            **_NOISE,
            theta=lambda mu, tau: dist.Normal(mu, tau).iid(12),
            y=lambda theta, group, sigma: dist.Normal(theta[group], sigma),
        ),
        _groups,
    ),
    "non-centred logistic": (
        bj.Model(
            **_GROUP_PRIORS,
            z=dist.Normal(0, 1).iid(12),
            y=lambda mu, tau, z, group: dist.Bernoulli(logits=(mu + tau * z)[group]),
        ),
        lambda rng: _signs(_groups(rng)),
    ),
    "autoregression": (
        bj.Model(
            **_NOISE,
            phi=dist.Uniform(-1, 1),
            y=lambda phi, before, sigma: dist.Normal(phi * before, sigma),
        ),
        _series,
    ),
    "shares": (
        bj.Model(p=dist.Dirichlet(np.ones(8)), y=lambda p: dist.Categorical(p)),
        lambda rng: {"y": rng.choice(8, 40, p=rng.dirichlet(np.ones(8)))},
    ),
    "gamma": (
        bj.Model(
            shape=dist.LogNormal(0, 2),
            rate=dist.Exponential(0.1),
            y=lambda shape, rate: dist.Gamma(shape, rate),
        ),
        lambda rng: {"y": rng.gamma(rng.uniform(0.5, 20), size=15)},
    ),
    "many rates": (
        bj.Model(rate=dist.Gamma(2, 1).iid(300), y=lambda rate: dist.Poisson(rate)),
        lambda rng: {"y": rng.poisson(rng.gamma(2, size=300))},
    ),
    "saturation": (
        bj.Model(
            **_NOISE,
            top=dist.LogNormal(0, 1),
            half=dist.LogNormal(0, 1),
            y=lambda top, half, x, sigma: dist.Normal(
                top * jax.nn.sigmoid(jnp.log(x / half)), sigma
            ),
        ),
        lambda rng: {"x": (x := rng.uniform(0.1, 5, 30)), "y": rng.normal(2 * x / (1 + x), 0.3)},
    ),
}


def test_at_most_4_of_200_healthy_runs_are_failed():
    alarms = []
    for name, (model, simulate) in CASES.items():
        for seed in range(20):
            data = simulate(np.random.default_rng(seed))
            fit = bj.sample(model, data=data, key=seed, check=False)
            alarms += [] if fit.converged else [(name, seed, fit.problems[0])]
    print(f"{len(alarms)} alarms in 200 runs", *alarms, sep="\n")
    assert len(alarms) <= 4
