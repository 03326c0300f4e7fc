"""Particle filters, the smoother and particle MCMC, against exact Gaussian and discrete answers."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import Z_LIMIT, assert_mean
from scipy import stats

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax import montecarlo as mc

Y = np.array([0.5, 1.2, 0.3, -0.4, 0.9])
GAPS = np.array([np.nan, 1.2, np.nan, -0.4, 0.9])
RHO = {"rho": 0.9}
BOOTSTRAP = mc.StateSpaceModel(
    initial=dist.Normal(0.0, 1.0),
    transition=lambda state, rho: dist.Normal(rho * state, 0.5**0.5),
    observation=lambda state: dist.Normal(state, 1.0),
)
GUIDED = replace(
    BOOTSTRAP,
    proposal=lambda state, y, rho: dist.Normal((2 * rho * state + y) / 3, 3**-0.5),
    initial_proposal=lambda y: dist.Normal(y / 2, 0.5**0.5),
)


def state_covariance(steps, rho=0.9):
    lags = np.arange(steps)[:, None] - np.arange(steps)
    factor = np.tril(rho ** np.abs(lags)) * np.sqrt([1] + [0.5] * (steps - 1))
    return factor @ factor.T


def exact(y, rho=0.9):
    """The log likelihood, and the mean and covariance of the whole path."""
    prior, seen = state_covariance(len(y), rho), ~np.isnan(y)
    marginal = prior[seen][:, seen] + np.eye(seen.sum())
    gain = np.linalg.solve(marginal, prior[seen]).T
    log_likelihood = stats.multivariate_normal(cov=marginal).logpdf(y[seen])
    return log_likelihood, gain @ y[seen], prior - gain @ prior[seen]


def over_keys(function, count):
    return jax.jit(jax.vmap(function))(jax.random.split(jax.random.key(0), count))


def assert_average(values, expected):
    values = np.asarray(values, float)
    error = values.std(axis=0, ddof=1) / np.sqrt(len(values))
    assert np.all(np.abs(values.mean(axis=0) - expected) < Z_LIMIT * error)


def assert_likelihood(result, expected):
    # A step adds about 1/ESS to the variance, and no more than as much again through later steps.
    assert abs(result.log_likelihood - expected) < Z_LIMIT * np.sqrt(2 * np.sum(1 / result.ess))


def test_the_filter_tends_to_the_kalman_filter(compiles):
    result = mc.particle_filter(BOOTSTRAP, list(Y), params=RHO, num_particles=200_000)
    assert_likelihood(result, -6.9301888)
    limit = Z_LIMIT / np.sqrt(result.ess[-1])
    assert abs(result.mean[-1] - 0.439006485) < limit > abs(result.variance[-1] - 0.467860224)
    assert result.history is None and result.converged and result.mean.dtype == np.float64
    assert result.resampled[1:].tolist() == (result.ess[:-1] < 100_000).tolist()
    compiles.clear()
    again = mc.particle_filter(BOOTSTRAP, GAPS, params={"rho": -0.5}, num_particles=200_000, key=1)
    assert_likelihood(again, exact(GAPS, -0.5)[0])
    assert not compiles and again.log_likelihoods[2] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("model", "y", "options"),
    [
        (BOOTSTRAP, Y, {"resample_below": 0.7}),
        (GUIDED, GAPS, {"resampling": "residual", "resample_below": 1}),
    ],
)
@pytest.mark.slow
def test_the_likelihood_is_unbiased_with_three_particles_and_its_log_is_not(model, y, options):
    def estimate(key):
        return mc.particle_filter(model, y, params=RHO, key=key, num_particles=3, **options)

    errors = np.asarray(over_keys(estimate, 100_000).log_likelihood) - exact(y)[0]
    assert_average(np.exp(errors), 1)
    assert errors.mean() < -Z_LIMIT * errors.std() / 100_000**0.5


def test_a_proposal_evens_the_weights():
    guided = mc.particle_filter(GUIDED, Y, params=RHO, num_particles=200_000)
    assert_likelihood(guided, -6.9301888)
    assert guided.ess[0] == pytest.approx(200_000)


@pytest.mark.slow
def test_a_discrete_state_matches_the_forward_algorithm():
    params = {
        "moves": [[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.2, 0.3, 0.5]],
        "symbols": [[0.6, 0.3, 0.1], [0.2, 0.5, 0.3], [0.1, 0.2, 0.7]],
    }
    model = mc.StateSpaceModel(
        dist.Categorical(np.array([0.5, 0.3, 0.2])),
        lambda state, moves: dist.Categorical(moves[state]),
        lambda state, symbols: dist.Categorical(symbols[state]),
    )
    result = mc.particle_smoother(
        model, [0, 1, 2, 2, 1], params=params, num_particles=100_000, num_paths=5000
    )
    assert_likelihood(result.filtered, -5.25067666)
    states = result.paths[..., None] == np.arange(3)
    assert_average(states[:, 0], [0.686628799, 0.249935125, 0.0634360754])
    assert_average(states[:, -1], [0.178695342, 0.571618962, 0.249685696])


@pytest.mark.slow
def test_a_simulator_a_dict_state_covariates_and_a_partly_missing_vector():
    noise = np.array([[1.0, 0.6], [0.6, 1.0]])

    def transition(key, state, t, push):
        drift = state["drift"] + push[t]
        return {"x": 0.9 * state["x"] + 0.5**0.5 * jax.random.normal(key), "drift": drift}

    model = mc.StateSpaceModel(
        lambda: {"x": dist.Normal(0.0, 1.0), "drift": 0.0},
        transition,
        lambda state: dist.MultivariateNormal((state["x"] + state["drift"]) * jnp.ones(2), noise),
    )
    y, push = np.column_stack([GAPS, Y]), np.arange(5.0)
    y[2] = np.nan
    drifting = y + push.cumsum()[:, None]
    result = mc.particle_filter(model, drifting, params={"push": push}, num_particles=100_000)
    joint = np.kron(state_covariance(5), np.ones((2, 2))) + np.kron(np.eye(5), noise)
    seen = ~np.isnan(y.ravel())
    marginal = stats.multivariate_normal(cov=joint[seen][:, seen])
    assert_likelihood(result, marginal.logpdf(y.ravel()[seen]))
    with pytest.raises(bj.ModelError, match="smoothing need its density"):
        mc.particle_smoother(model, y, params={"push": push})


@pytest.mark.slow
def test_smoothed_paths_have_the_joint_law_and_do_not_coalesce():
    y = 2 * np.sin(np.arange(60.0) / 3)
    y[20:24] = np.nan
    _, mean, covariance = exact(y)

    def smooth(key):
        return mc.particle_smoother(BOOTSTRAP, y, params=RHO, key=key, num_paths=100)

    result = over_keys(smooth, 100)
    gaps = np.asarray(result.paths) - mean
    steps = [0, 21, 40, 58]
    assert_average(gaps.mean(axis=1)[:, steps], 0)
    assert_average((gaps**2).mean(axis=1)[:, steps], np.diag(covariance)[steps])
    products = (gaps[..., 1:] * gaps[..., :-1]).mean(axis=1)
    assert_average(products[:, steps], np.diag(covariance, 1)[steps])
    assert result.num_distinct[:, 0].min() > 60


@pytest.mark.slow
def test_memory_grows_as_steps_times_particles_only_with_history():
    def working_bytes(history):
        def run(y):
            return mc.particle_filter(BOOTSTRAP, y, params=RHO, history=history)

        usage = jax.jit(run).lower(jnp.zeros(5000)).compile().memory_analysis()
        return usage.temp_size_in_bytes + usage.output_size_in_bytes

    assert working_bytes(False) < 5000 * 1000 / 5 and working_bytes(True) > 5000 * 1000


def test_an_outlier_that_collapses_the_weights_is_reported():
    with pytest.warns(bj.ConvergenceWarning, match="first at step 3"):
        mc.particle_filter(BOOTSTRAP, [0, 0, 0, 200, 0], params=RHO, num_particles=200_000)


@pytest.mark.parametrize(
    ("changes", "y", "params", "message"),
    [
        ({}, Y, {"roh": 0.9}, "transition takes 'rho'.*Did you mean 'roh'"),
        ({}, Y, {"rho": 0.9, "sigma": 1}, "No part of the model takes 'sigma'"),
        ({}, [1, np.inf], RHO, r"observations\[1\] is inf"),
        ({}, [], RHO, "at least one step"),
        ({"transition": lambda state, rho: dist.Normal(state, rho)}, Y, {"rho": -1.0}, "positive"),
        ({"observation": lambda state: dist.Poisson(jnp.exp(state))}, [1, -2], RHO, r"\[1\] = -2"),
        ({"observation": lambda state, y: y - state}, np.ones((4, 2)), RHO, "jnp.sum"),
        ({"observation": dist.Normal(0, 1).iid(2)}, np.ones((4, 2, 1)), RHO, r"shape \(2, 1\)"),
        ({"transition": dist.Normal(0, 1).iid(2)}, Y, None, r"states of shape \(2,\)"),
    ],
)
def test_bad_input_is_named(changes, y, params, message):
    with pytest.raises(bj.ModelError, match=message):
        mc.particle_filter(replace(BOOTSTRAP, **changes), y, params=params)


def test_particle_mcmc_matches_the_exact_posterior_of_a_parameter():
    y = 2 * np.sin(np.arange(15.0) / 2)
    fit = mc.particle_mcmc(BOOTSTRAP, y, {"rho": dist.Uniform(-1, 1)})
    grid = np.linspace(-1, 1, 401)[:-1] + 0.0025
    mass = np.exp([exact(y, rho)[0] for rho in grid])
    for power in (1, 2):
        assert_mean(fit.draws["rho"] ** power, mass @ grid**power / mass.sum())
    assert fit.converged and fit.summary()["rho", "ess_bulk"] > 400
