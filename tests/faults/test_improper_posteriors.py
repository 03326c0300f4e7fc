"""Improper posteriors on which no parameter runs off, and proper ones that resemble them."""

import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_mean, assert_moments
from jax.scipy.stats import norm
from scipy import stats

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


@pytest.mark.filterwarnings("ignore::bayesjax.ConvergenceWarning")
def test_the_gradients_that_look_for_a_ridge_are_counted():
    def two_modes(x):
        return -200 * (jnp.abs(x) - 50) ** 2

    fit = bj.sample(two_modes, starts=np.array([-50.0, 50, -50, 50]), method="metropolis")
    assert 30 < fit.num_gradients < 100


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


@pytest.mark.slow
def test_an_unused_parameter_under_tempering():
    with pytest.raises(bj.ModelError, match=r"\bb\b.*improper"):
        bj.sample(lambda p: -(p["a"] ** 2), {"a": 0.0, "b": 0.0}, method="tempering")


def hierarchy(p, shape):
    """Eight groups that hardly differ, under a Gamma(shape, shape) prior on their sd."""
    terms = norm.logpdf(p["effect"], 0, p["sd"]) + norm.logpdf(0.3 * Y[:8], p["effect"], 1)
    return jnp.sum(terms) + (shape - 1) * jnp.log(p["sd"]) - shape * p["sd"]


@pytest.mark.slow
def test_a_ridge_beside_a_funnel():
    def logdensity(p):
        return hierarchy(p, 1.0) + only_the_sum(p, {"y": Y, "precision": 0.0})

    init = INIT | {"effect": np.zeros(8), "sd": 1.0}
    with pytest.raises(bj.ModelError, match="a, b move together"):
        bj.sample(logdensity, init, constraints={"sd": bj.constraints.positive})


def fit_hierarchy(shape, key, **options):
    init, constraints = {"effect": np.zeros(8), "sd": 1.0}, {"sd": bj.constraints.positive}
    return bj.sample(
        hierarchy, init, data=shape, constraints=constraints, key=key, check=False, **options
    )


@pytest.mark.parametrize("key", range(3))
@pytest.mark.parametrize("shape", [0.0, 0.001])
def test_a_funnel_with_no_bottom_is_not_cut_off_by_rounding(shape, key):
    with pytest.raises(bj.ModelError, match=r"sd shrank the spread of effect\[\d\].*improper"):
        fit_hierarchy(shape, key)


def test_a_deep_funnel_with_a_bottom_is_sampled():
    log_sd = np.linspace(-60, 4, 20_001)
    sd = np.exp(log_sd)
    fit_of_data = stats.norm.logpdf(0.3 * Y[:8, None], 0, np.hypot(1, sd)).sum(axis=0)
    weights = np.exp(fit_of_data + 0.5 * (log_sd - sd))
    below = fit_hierarchy(0.5, 0).draws["sd"] < 1e-3
    assert_mean(below, weights[sd < 1e-3].sum() / weights.sum())


@pytest.mark.parametrize("options", [{"num_warmup": 500}, {"num_chains": 64}], ids=str)
def test_mass_lost_to_rounding_never_passes_without_a_trial(options):
    try:
        fit = fit_hierarchy(0.1, 0, **options)
    except bj.ModelError as error:
        assert "sd shrank the spread" in str(error)
    else:
        assert not fit.converged and "sd shrank the spread" in fit.problems[0]


def test_too_little_loss_to_stop_warmup_still_fails_the_verdict(tmp_path):
    """About 1% of the draws lie where rounding closes the neck."""
    fit = fit_hierarchy(0.165, 0, num_draws=4000, num_warmup=1000)
    fit.save(tmp_path / "fit")
    for each in (fit, bj.load(tmp_path / "fit")):
        assert not each.converged and "mass beyond that is missing" in each.problems[0]
