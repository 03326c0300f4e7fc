"""Geweke's (2004) test: sweeps that alternate with fresh data must keep the joint distribution."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import Z_LIMIT

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax.exact import conjugate
from bayesjax.gibbs import plan_sweep
from bayesjax.models import sketches
from bayesjax.models.target import build_target

CHAINS, ROUNDS = 4000, 5
GROUP, EXPOSURE = np.array([0, 0, 1, 1]), np.array([0.5, 1.0, 2.0, 1.5])
MIXTURE = bj.Model(
    weights=dist.Dirichlet(np.array([2.0, 3.0])),
    centre=dist.Normal(1, 1),
    mu=lambda centre: dist.Normal(centre, 1).iid(2),
    tau=dist.Gamma(4, 2).iid(2),
    z=lambda weights: dist.Categorical(weights).iid(4),
    y=lambda mu, tau, z: dist.Normal(2 * mu[z] - 1, EXPOSURE / jnp.sqrt(tau[z])),
)
OTHERS = bj.Model(
    scale=dist.Gamma(5, 5),
    rates=lambda scale: dist.Gamma(3, scale).iid(2),
    wait=lambda rates: dist.Exponential(rates[GROUP] * EXPOSURE),
    p=dist.Beta(2, 3).iid(2),
    hits=lambda p: dist.Binomial(3, p[GROUP]),
    variance=dist.InverseGamma(5, 4),
    slopes=dist.MultivariateNormal(np.ones(2), np.eye(2) + 0.5),
    y=lambda slopes, variance, hits: dist.Normal(
        np.vander(EXPOSURE, 2) @ slopes + hits, jnp.sqrt(variance)
    ),
)


def largest_error(model):
    """In standard errors, over means and products. The chains are independent, and start exact."""
    # With y latent, its own update is the fresh simulation of the data.
    target = build_target(model)
    kernel, at = plan_sweep(target).kernel, target.layout.slices["y"]

    def chain(key):
        start_key, *keys = jax.random.split(key, 1 + ROUNDS)
        start = target.draw_prior(start_key)
        end, _ = jax.lax.scan(
            lambda s, k: (kernel(s, k), None), kernel.init(start), jnp.stack(keys)
        )
        return start, end.position

    keys = jax.random.split(jax.random.key(0), CHAINS)
    start, end = map(np.asarray, jax.jit(lambda keys: jax.lax.map(chain, keys))(keys))
    assert np.all(start[:, at] != end[:, at]) and np.all((start != end).mean(axis=0) > 0.1)

    def features(x):
        x = np.tanh((x - start.mean(axis=0)) / start.std(axis=0) / 2)
        # Products of neighbours, squares, and each value with the first observation.
        return np.hstack([x, x * x, x * np.roll(x, 1, axis=1), x * x[:, at][:, :1]])

    change = features(end) - features(start)
    return np.abs(change.mean(axis=0) / change.std(axis=0)).max() * np.sqrt(CHAINS)


@pytest.mark.parametrize("model", [MIXTURE, pytest.param(OTHERS, marks=pytest.mark.slow)])
def test_sweeps_keep_the_joint_distribution(model, x64):
    assert largest_error(model) < Z_LIMIT


def test_a_wrong_conditional_is_caught(monkeypatch, x64):
    right = conjugate.update_gamma
    monkeypatch.setattr(sketches, "_kept", {})
    monkeypatch.setattr(conjugate, "update_gamma", lambda prior, n, s: right(prior, 2 * n, 2 * s))
    assert largest_error(MIXTURE) > Z_LIMIT
