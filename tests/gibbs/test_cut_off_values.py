"""A discrete value that no chain leaves is either certain, or the verdict must fail."""

import jax.numpy as jnp
import numpy as np
import pytest

import bayesjax as bj
from bayesjax import distributions as dist

STUCK = "stuck on different values of z"
# `mu` follows `z` so closely that neither can move while the other is held.
TIED = bj.Model(
    z=lambda probs: dist.Categorical(probs),
    mu=lambda z, gap: dist.Normal(gap * z, 1),
    y=lambda mu: dist.Normal(mu, 100),
)
CLUSTERS = bj.Model(
    mu=dist.Normal(0, 10).iid(2),
    z=dist.Bernoulli(0.5).iid(30),
    y=lambda mu, z: dist.Normal(mu[z], 1),
)
GROUPS = {"y": np.random.default_rng(0).normal(np.repeat([-6, 6], 15))}


def tied(probs, **options):
    return bj.sample(TIED, data={"probs": probs, "gap": 30.0, "y": 0.0}, **options)


@pytest.mark.parametrize("key", range(3))
@pytest.mark.parametrize("probs", [[0.5, 0.5, 0], [0.9, 0, 0.1]])
def test_a_value_tied_to_a_continuous_variable_is_not_taken_for_certain(probs, key):
    with pytest.warns(bj.ConvergenceWarning, match=STUCK):
        tied(probs, key=key)


@pytest.mark.parametrize("certain", range(3))
def test_a_certain_value_passes_whichever_trap_the_chains_start_in(certain):
    probs = np.where(np.arange(3) == certain, 1 - 2e-5, 1e-5)
    fit = tied(probs, init={"z": 0, "mu": 0.0})
    assert fit.converged and np.all(fit.draws["z"] == certain)


def test_exact_starts_are_not_probed():
    assert tied([0.5, 0.5, 0], starts={"z": [0] * 4, "mu": [0.0] * 4}).converged


@pytest.mark.slow
def test_strongly_coupled_values_fail_on_every_key():
    model = bj.Model(
        z=dist.Bernoulli(0.5).iid(3), bond=lambda z: bj.Factor(-30.0 * (z != jnp.roll(z, 1)))
    )
    for key in range(12):
        with pytest.warns(bj.ConvergenceWarning, match=STUCK):
            bj.sample(model, key=key)


@pytest.mark.slow
def test_one_open_question_among_traps_and_with_a_gradient_block():
    model = bj.Model(
        z=dist.Bernoulli(np.array([1e-9, 1e-9, 1e-9, 0.5, 1e-9, 1e-9])),
        mu=lambda z: dist.Logistic(60.0 * z, 1),
    )
    with pytest.warns(bj.ConvergenceWarning, match=STUCK + r"\[3\],"):
        bj.sample(model, init={"z": np.zeros(6, int), "mu": np.zeros(6)})


@pytest.mark.slow
def test_switched_labels_get_advice_that_works():
    with pytest.warns(bj.ConvergenceWarning, match="labels of a mixture") as caught:
        bj.sample(CLUSTERS, data=GROUPS, starts={"mu": [[-6.0, 6.0], [6.0, -6.0]]})
    assert not any(word in str(caught[0].message) for word in ("nuts", "tempering", "frozen"))
    for key in range(4):
        assert bj.sample(CLUSTERS, {"mu": [-6.0, 6.0]}, data=GROUPS, key=key).converged
