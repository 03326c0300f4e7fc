"""Starts and densities that break a naive warm-up."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_mean, assert_moments, assert_quantiles, standard_normal
from scipy import stats

import bayesjax as bj


def bare_gamma(x):
    return 2 * jnp.log(x) - x


def test_an_invalid_init_is_replaced_by_a_valid_point_nearby():
    fit = bj.sample(bare_gamma, -3.0, key=0)
    assert_quantiles(fit.draws, stats.gamma(3))
    assert fit.stats["out_of_support"].any() and "constraints=" in fit.problems[0]


def test_invalid_exact_starts_are_refused():
    with pytest.raises(bj.ModelError, match="chain 1 .*NaN at x = -3"):
        bj.sample(bare_gamma, starts=np.array([1.0, -3.0]), key=0)


def test_exact_starts_are_where_the_chains_begin():
    starts = np.array([-1e3, 1e3])
    fit = bj.sample(
        lambda x: standard_normal(x / 1e-3), starts=starts, num_warmup=0, num_draws=1, check=False
    )
    assert np.all(np.sign(fit.draws[:, 0]) == np.sign(starts))


def test_a_density_that_is_nowhere_finite_is_refused():
    with pytest.raises(bj.ModelError, match="No valid start.*-inf"):
        bj.sample(lambda x: x - jnp.inf, 0.0, key=0)


def test_a_nan_gradient_is_refused_with_its_parameter_and_the_trap():
    def logdensity(p):
        below = -1 - p["rate"] ** 2
        return standard_normal(p["a"]) + jnp.where(below > 0, jnp.sqrt(below), below)

    with pytest.raises(bj.ModelError, match="respect to rate is NaN.*where"):
        bj.sample(logdensity, {"a": 0.0, "rate": 0.0}, key=0)


def test_a_nan_gradient_over_part_of_the_support_is_not_passed():
    with pytest.warns(bj.ConvergenceWarning, match="gradient was NaN"):
        bj.sample(lambda x: standard_normal(x) - jnp.where(x > 0, jnp.sqrt(x), 0), 1.0, key=0)


def test_starts_near_overflow_climb_down():
    fit = bj.sample(lambda x: 5 * x - jnp.exp(x), starts=np.array([700.0, 300, -700, 0]), key=0)
    assert_quantiles(fit.draws, stats.loggamma(5))


def test_a_far_start_in_a_heavy_tail():
    fit = bj.sample(lambda x: -3 * jnp.log1p(((x - 1e4) / 0.1) ** 2 / 5), 0.0, key=0)
    assert_quantiles(fit.draws, stats.t(5, 1e4, 0.1))


def test_a_start_at_the_mode():
    assert_moments(bj.sample(standard_normal, starts=np.zeros((4, 2)), key=0).draws, 0, 1)


def test_a_bare_uniform_has_no_gradient_and_gets_nuts():
    fit = bj.sample(
        lambda x: jnp.where(jnp.abs(x) < 300, 0.0, -jnp.inf), 0.0, num_draws=3000, key=0
    )
    assert_quantiles(fit.draws, stats.uniform(-300, 600))
    assert "NUTS" in repr(fit)


def test_a_linear_log_density_against_a_wall():
    fit = bj.sample(lambda x: jnp.where(x > 0, -x, -jnp.inf), 1.0, num_draws=8000, key=0)
    assert_quantiles(fit.draws, stats.expon)


def test_very_heavy_tails_get_nuts():
    def cauchy(x):
        return -jnp.log1p(x**2)

    fits = [bj.sample(cauchy, 0.0, key=key, check=False) for key in range(10)]
    assert sum("NUTS" in repr(fit) for fit in fits) >= 5
    assert_quantiles(np.concatenate([fit.draws for fit in fits]), stats.cauchy)


def test_a_cusp_leaves_the_step_finite_and_positive():
    fit = bj.sample(lambda x: -jnp.sqrt(jnp.abs(x)), 0.0, num_draws=3000, key=0)
    assert 0 < fit.kernel.step_size < np.inf
    assert_quantiles(fit.draws, stats.gennorm(0.5))


def two_modes(x, shape):
    """Modes at ±10. The one at -10 has the given log weight and width."""
    log_weight, width = shape
    other = log_weight - jnp.log(width) + standard_normal((x + 10) / width)
    return jnp.logaddexp(standard_normal((x - 10) / 1e-4) - np.log(1e-4), other)


SPLIT_STARTS = np.array([10.0, 10.0, 10.0, -10.0])


def test_a_chain_in_a_negligible_mode_is_restarted_and_the_user_told():
    fit = bj.sample(two_modes, starts=SPLIT_STARTS, data=np.array([-25, 1e-4]), key=0)
    assert_moments(fit.draws, 10, 1e-4)
    assert fit.converged and "restarted 1 chain " in fit.problems[0]


@pytest.mark.parametrize(("log_mass", "is_light"), [(-10, True), (-6, False)])
def test_a_shallow_mode_is_left_only_if_it_would_not_earn_one_draw(log_mass, is_light):
    data = np.array([log_mass, 1e-4])
    fit = bj.sample(two_modes, starts=SPLIT_STARTS, data=data, key=0, check=False)
    assert fit.converged == is_light == any("restarted" in problem for problem in fit.problems)


@pytest.mark.parametrize("width", [1e-4, 1.0], ids=["as_high", "low_but_wide"])
def test_a_mode_of_equal_mass_is_never_hidden(width):
    with pytest.warns(bj.ConvergenceWarning):
        fit = bj.sample(two_modes, starts=SPLIT_STARTS, data=np.array([0, width]), key=0)
    assert not fit.converged and not any("restarted" in problem for problem in fit.problems)


@pytest.mark.parametrize(
    "logdensity",
    [lambda p: standard_normal(p["a"]), lambda p: standard_normal(p["a"]) + p["drift"] ** 2],
    ids=["unused", "wrong_sign"],
)
def test_an_improper_posterior_stops_in_warmup(logdensity):
    with pytest.raises(bj.ModelError, match=r"drift\b.*improper"):
        bj.sample(logdensity, {"a": 0.0, "drift": 0.0}, key=0)


def test_a_funnel_is_right_or_flagged():
    def funnel(x):
        return -(x[0] ** 2) / 18 - 4.5 * x[0] + standard_normal(x[1:]) * jnp.exp(-x[0])

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = bj.sample(funnel, np.zeros(10), key=0)
    assert bool(caught) != fit.converged
    if fit.converged:
        assert_mean(fit.draws[..., 0] < -5, 0.0478)


@pytest.mark.parametrize(("mean", "sd"), [(100, 0.01), (1e4, 1), (1e6, 0.01)])
def test_a_positive_parameter_climbs_the_convex_slope_below_its_mode(mean, sd):
    fit = bj.sample(
        lambda x: standard_normal((x - mean) / sd), 1.0, constraints=bj.constraints.positive
    )
    assert_moments(fit.draws, mean, sd)


def test_draws_that_begin_before_the_chains_arrive_are_not_passed():
    with pytest.warns(bj.ConvergenceWarning, match="had not reached the posterior"):
        bj.sample(lambda x: standard_normal(x / 1e-3), np.zeros(2), num_warmup=0, method="nuts")


def test_mass_lost_to_rounding_at_a_bound_is_not_passed():
    def spiky_beta(x):
        return -0.97 * (jnp.log(x) + jnp.log1p(-x))

    with pytest.warns(bj.ConvergenceWarning, match=r"\+inf"):
        fit = bj.sample(spiky_beta, 0.5, constraints=bj.constraints.unit_interval)
    assert not any("met a boundary" in problem for problem in fit.problems)
