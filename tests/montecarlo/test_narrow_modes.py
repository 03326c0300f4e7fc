"""A narrow mode holds no mass while the temperature is low, so tempering alone loses it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bayesjax as bj
from bayesjax import distributions as dist

WIDTH, SHARE, SPIKE = 5.0, 0.4, 0.01
PRIOR = dist.Normal(0, WIDTH).iid(6)


def spiked(x):
    wide = dist.Normal(0, 1).log_prob(x).sum() + np.log1p(-SHARE)
    return jnp.logaddexp(wide, dist.Normal(0, SPIKE).log_prob(x).sum() + np.log(SHARE))


def two_rooms(x):
    """The sign of `x[0]` decides whether the rest have a scale of 1 or of 0.01."""
    sides = dist.Normal(np.array([-6.0, 6.0]), 1).log_prob(x[0]) + np.log([1 - SHARE, SHARE])
    scale = 0.01 ** jax.nn.sigmoid(2 * x[0])
    return jax.nn.logsumexp(sides) + dist.Normal(0, scale).log_prob(x[1:]).sum()


@pytest.mark.slow
@pytest.mark.parametrize("key", range(3))
def test_smc_recovers_a_spike_that_its_first_run_lost(key):
    masses = (
        np.array([1 - SHARE, SHARE]) / (2 * np.pi * (WIDTH**2 + np.array([1, SPIKE]) ** 2)) ** 3
    )
    result = bj.smc(spiked, PRIOR, key=key)
    assert abs(result.log_evidence - np.log(masses.sum())) < 4.5 * result.log_evidence_se
    in_spike = np.all(np.abs(result.draws) < 5 * SPIKE, axis=-1)
    assert in_spike.mean() == pytest.approx(masses[1] / masses.sum(), abs=0.05)


def test_smc_with_a_fixed_schedule_says_what_it_lost():
    with pytest.warns(bj.ConvergenceWarning, match="missed a mode"):
        bj.smc(spiked, PRIOR, num_moves=2, num_particles=1000)


@pytest.mark.slow
@pytest.mark.parametrize("key", range(3))
def test_tempering_weighs_a_narrow_mode_or_says_that_it_cannot(key, recwarn):
    fit = bj.sample(two_rooms, np.r_[-6.0, np.zeros(5)], method="tempering", key=key)
    assert not fit.converged or np.mean(fit.draws[..., 0] > 0) == pytest.approx(SHARE, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("key", range(3))
def test_smc_weighs_a_narrow_mode_with_a_wide_basin(key):
    prior = dist.Uniform(-15, 15).iid(6)
    result = bj.smc(two_rooms, prior, key=key)
    assert abs(result.log_evidence + 6 * np.log(30)) < 4.5 * result.log_evidence_se
    assert np.mean(result.draws[..., 0] > 0) == pytest.approx(SHARE, abs=0.05)
