"""`bj.sample` with default settings, on posteriors whose answers are known."""

import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_mean, assert_moments, assert_quantiles, standard_normal
from scipy import stats

import bayesjax as bj


def test_a_normal_mean_from_far_apart_starts():
    def logdensity(mu):
        return -((mu - 53) ** 2) / 20_000 - (43 - mu) ** 2 / 200

    fit = bj.sample(logdensity, starts=np.array([-100, 0, 100]), key=0)
    assert fit.draws.shape == (3, 1000) and fit.converged and not fit.problems
    assert_moments(fit.draws, 43.0990099, 9.9503719)
    quantiles = [23.5966393, 36.387586, 43.0990099, 49.8104338, 62.6013805]
    assert_mean(fit.draws[..., None] < quantiles, [0.025, 0.25, 0.5, 0.75, 0.975])


@pytest.mark.parametrize(
    ("logdensity", "constraint", "distribution"),
    [
        (lambda x: -2.5 * jnp.log1p(x**2 / 4), None, stats.t(4)),
        (lambda x: 0.5 * x - jnp.exp(x), None, stats.loggamma(0.5)),
        (lambda x: -2.5 * jnp.log(x) - 1 / x, bj.constraints.positive, stats.invgamma(1.5)),
        (
            lambda x: -0.7 * jnp.log(x) + 4 * jnp.log1p(-x),
            bj.constraints.unit_interval,
            stats.beta(0.3, 5),
        ),
    ],
    ids=["student_t", "log_gamma", "inverse_gamma", "beta"],
)
def test_tail_masses(logdensity, constraint, distribution):
    fit = bj.sample(logdensity, 0.5, constraints=constraint, num_draws=50_000, key=0)
    assert_quantiles(fit.draws, distribution, (0.001, 0.01, 0.05, 0.5, 0.95, 0.99, 0.999))


def test_scales_twelve_orders_apart_stay_paired_with_their_names():
    scales = {"z": 1e6, "m": 1.0, "a": 1e-6}
    fit = bj.sample(
        lambda p: sum(standard_normal(p[name] / scale) for name, scale in scales.items()),
        dict.fromkeys(scales, 0),
        key=0,
    )
    for name, scale in scales.items():
        assert_moments(fit.draws[name], 0, scale)


def narrow_and_far(x):
    return standard_normal((x - 1e6) / 0.01)


def test_a_narrow_posterior_far_from_the_start():
    assert_moments(bj.sample(narrow_and_far, 0.0, key=0).draws, 1e6, 0.01)


def test_float32_says_when_its_spacing_defeats_it():
    with pytest.warns(bj.ConvergenceWarning, match="float32"):
        bj.sample(narrow_and_far, 1e6, dtype=np.float32, key=0)


def test_a_million_rows():
    y = np.random.default_rng(0).normal(1e3, 1, 1_000_000)
    fit = bj.sample(lambda mu, y: standard_normal(y - mu), 0.0, data=y, num_draws=250, key=0)
    assert_moments(fit.draws, y.mean(), 1e-3)


@pytest.mark.parametrize("dimension", [10, 100])
def test_a_correlated_gaussian_costs_about_one_gradient_a_draw(dimension):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(dimension, dimension)))[0]
    factor = rotation * np.geomspace(0.01, 10, dimension)
    whiten = np.linalg.inv(factor)
    fit = bj.sample(lambda x: standard_normal(whiten @ x), np.zeros(dimension), key=0)
    assert_moments(fit.draws @ whiten.T, 0, 1)
    assert fit.stats["num_steps"].mean() < 2.5 and fit.num_gradients < 15_000


def test_thousands_of_parameters_raise_no_alarm():
    scales = np.geomspace(0.1, 10, 2000)
    fit = bj.sample(lambda x: jnp.sum(9 * x / scales - jnp.exp(x / scales)), scales, key=0)
    assert fit.converged and not fit.problems
    assert_mean((fit.draws / scales).mean(axis=-1), stats.loggamma(9).mean())


def test_every_constraint_together():
    def logdensity(p):
        simplex = jnp.sum(jnp.array([0.0, 1.0, 4.0]) * jnp.log(p["w"]))
        lkj = 2 * jnp.log(p["corr"][1, 1])
        return simplex + lkj + standard_normal(p["pair"]) + standard_normal(p["cov"]) + p["low"]

    c = bj.constraints
    fit = bj.sample(
        logdensity,
        {
            "w": np.ones(3) / 3,
            "pair": [-1, 1],
            "corr": np.eye(2),
            "cov": np.eye(2),
            "low": 0,
            "u": 3,
        },
        constraints={
            "w": c.simplex,
            "pair": c.ordered,
            "corr": c.corr_cholesky,
            "cov": c.cov_cholesky,
            "low": c.less_than(2),
            "u": c.interval(2, 5),
        },
        key=0,
    )
    draws = fit.draws
    assert_mean(draws["w"], np.array([1, 2, 5]) / 8)
    assert_mean(draws["pair"], np.array([-1, 1]) / np.sqrt(np.pi))
    assert_moments(draws["corr"][..., 1, 0], 0, np.sqrt(1 / 5))
    assert_quantiles(draws["cov"][..., 1, 1], stats.halfnorm)
    assert_quantiles(2 - draws["low"], stats.expon)
    assert_quantiles(draws["u"], stats.uniform(2, 3))


@pytest.mark.parametrize(
    "options",
    [
        {"method": "nuts"},
        {"method": "hmc", "metric": "diagonal"},
        {"metric": "low_rank", "dtype": np.float32},
        {"num_chains": 64, "num_draws": 100},
    ],
    ids=str,
)
def test_other_settings_give_the_same_law(options):
    fit = bj.sample(lambda x: jnp.sum(3 * x - jnp.exp(x)), np.zeros(3), key=0, **options)
    assert fit.draws.dtype == options.get("dtype", np.float64)
    assert_quantiles(fit.draws, stats.loggamma(3))
