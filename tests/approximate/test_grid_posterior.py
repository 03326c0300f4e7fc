import math

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from scipy import stats as exact

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax.approximate import grid_posterior

COIN = bj.Model(p=dist.Beta(2, 2), k=lambda p: dist.Binomial(10, p))
PRECISION = bj.Model(
    mu=dist.Normal(12, 4),
    tau=dist.Gamma(25, 0.5),
    y=lambda mu, tau: dist.Normal(mu, tau**-0.5).iid(8),
)
MEASURED = {"y": [10.1, 9.8, 10.3, 9.9, 10.0, 10.2, 9.7, 10.4]}


def standard_normal(x):
    return stats.norm.logpdf(x)


@pytest.mark.parametrize(
    "grid",
    [None, {"p": np.linspace(0, 1, 2001)}, {"p": np.linspace(0, 1, 4001) ** 2}],
    ids=["default", "even", "uneven"],
)
def test_a_coin(grid):
    fit = grid_posterior(COIN, data={"k": 7}, grid=grid)
    row = fit.summary()["p"]
    assert (fit.log_evidence, row["mean"]) == pytest.approx((-2.19025591, 9 / 14), rel=1e-6)
    assert (row["2.5%"], row["97.5%"]) == pytest.approx((0.385738338, 0.861420661), rel=1e-4)
    nodes, density = fit.marginal("p")
    np.testing.assert_allclose(density, exact.beta.pdf(nodes, 9, 5), atol=1e-3)


def test_counts():
    model = bj.Model(rate=dist.Gamma(2, 0.5), y=lambda rate: dist.Poisson(rate).iid(5))
    fit = grid_posterior(model, data={"y": [5, 8, 6, 9, 7]})
    row = fit.summary()["rate"]
    found = fit.log_evidence, row["mean"], row["sd"] ** 2
    assert found == pytest.approx((-12.0406139, 6.72727273, 1.2231405), rel=1e-7)
    assert (row["2.5%"], row["97.5%"]) == pytest.approx((4.73662083, 9.06166809), rel=1e-4)


@pytest.mark.parametrize(
    "grid", [None, {"tau": np.linspace(0, 120, 121), "mu": np.linspace(9.5, 10.6, 101)}]
)
def test_two_parameters(grid):
    fit = grid_posterior(PRECISION, data=MEASURED, grid=grid)
    table = fit.summary()
    assert fit.log_evidence == pytest.approx(-6.02968667, rel=1e-7)
    assert (table["mu", "mean"], table["mu", "sd"]) == pytest.approx((10.0503932, 0.0568031146))
    assert (table["tau", "mean"], table["tau", "sd"]) == pytest.approx((40.1409533, 7.51906919))
    assert np.sum(fit.probabilities * fit.nodes["mu"]) == pytest.approx(10.0503932)


def test_a_simplex():
    counts, simplex = np.array([6.0, 1.0, 3.0]), bj.constraints.simplex
    constant = math.log(2 * math.factorial(10) / math.factorial(6) / math.factorial(3))
    fit = grid_posterior(
        lambda w: constant + counts @ jnp.log(w), [0.3, 0.3, 0.4], constraints=simplex
    )
    assert fit.log_evidence == pytest.approx(-math.log(66))
    np.testing.assert_allclose(fit.summary().column("mean"), np.array([7, 2, 4]) / 13)


@pytest.mark.parametrize(
    ("density", "area"),
    [
        (lambda x: stats.cauchy.logpdf(x, 1e3, 1e-3), 1),
        (lambda x: -(x**4), 2 * math.gamma(1.25)),
        (lambda x: -jnp.abs(x), 2),
    ],
    ids=["heavy tails", "flat top", "kink"],
)
def test_the_default_grid_needs_no_normal_shape(density, area):
    assert grid_posterior(density, 0.3).log_evidence == pytest.approx(math.log(area), abs=1e-4)


def test_three_dimensions_with_scales_far_apart():
    sd = np.array([1e-6, 1, 1e6])
    fit = grid_posterior(lambda x: stats.norm.logpdf(x, sd, sd).sum(), np.zeros(3))
    assert fit.log_evidence == pytest.approx(0, abs=1e-6)
    np.testing.assert_allclose(fit.summary().column("sd"), sd, rtol=1e-6)


def test_a_grid_that_is_too_narrow_or_too_coarse_says_so():
    with pytest.warns(bj.ConvergenceWarning, match="cuts off the posterior of x"):
        grid_posterior(standard_normal, grid=np.linspace(0, 8, 101))
    with pytest.warns(bj.ConvergenceWarning, match="too coarse"):
        grid_posterior(standard_normal, grid=np.linspace(-30, 30, 21))
    positive = bj.constraints.positive
    half = grid_posterior(standard_normal, grid=np.linspace(0, 8, 101), constraints=positive)
    assert half.log_evidence == pytest.approx(math.log(0.5))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (standard_normal, {"grid": [3, 2, 1]}, "rising order"),
        (lambda x: jnp.log(x), {"grid": np.linspace(-1, 1, 11)}, "NaN at x = -0.8"),
        (lambda x: -jnp.log(x) / 2, {"grid": np.linspace(0, 1, 11)}, "pole"),
        (lambda x: -x @ x, {"init": np.zeros(4)}, "limited to 3 dimensions"),
        (lambda x: -x @ x, {"init": np.zeros(3), "num_nodes": 1000}, "the limit is"),
        (PRECISION, {"data": MEASURED, "grid": {"mu": [1, 2, 3]}}, "'tau' is missing"),
        (PRECISION, {"data": MEASURED, "grid": {"muu": [1, 2, 3]}}, "Did you mean 'mu'"),
    ],
)
def test_bad_grids(source, options, message):
    with pytest.raises(bj.ModelError, match=message):
        grid_posterior(source, **options)
