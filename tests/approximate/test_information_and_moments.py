import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import Z_LIMIT
from scipy import special

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax.approximate import (
    estimator_error,
    fisher_information,
    grid_posterior,
    jeffreys_prior,
    method_of_moments,
    mle,
)

FRACTIONS = [0.2, 0.35, 0.5, 0.6, 0.85]
POSITIVE = bj.constraints.positive


@pytest.mark.parametrize(
    ("family", "params", "expected"),
    [
        (lambda p: dist.Bernoulli(p), 0.3, [[4.76190476]]),
        (lambda p: dist.Binomial(10, p).iid(3), 0.3, [[30 * 4.76190476]]),
        (lambda rate: dist.Exponential(rate), 2.0, [[0.25]]),
        (lambda p: dist.Normal(p["mu"], p["a"]), {"mu": 1, "a": 2}, [[0.25, 0], [0, 0.5]]),
        (lambda p: dist.Cauchy(p[0], p[1]), [0, 1], [[0.5, 0], [0, 0.5]]),
        (lambda loc: dist.Laplace(loc, 2), 0.0, [[0.25]]),
        (
            lambda p: dist.Gamma(p[0], p[1]),
            [3, 2],
            [[special.polygamma(1, 3), -0.5], [-0.5, 0.75]],
        ),
    ],
)
def test_expected_information(family, params, expected):
    np.testing.assert_allclose(fisher_information(family, params), expected, 1e-7, atol=1e-9)


def test_counts_of_any_size_and_a_refit_compiles_nothing(compiles):
    for rate, tolerance in ((7.0, 1e-9), (1e-8, 1e-9), (1e6, 1e-3)):
        found = fisher_information(lambda rate: dist.Poisson(rate), rate)
        assert found[0, 0] == pytest.approx(1 / rate, rel=tolerance)
        assert rate == 7 or not compiles
        compiles.clear()


def test_a_model_and_the_observed_information():
    x, beta = np.random.default_rng(0).normal(size=(50, 2)), np.array([0.5, -1.0])
    p = special.expit(x @ beta)
    expected = x.T * (p * (1 - p)) @ x
    model = bj.Model(beta=dist.Normal().iid(2), y=lambda beta, x: dist.Bernoulli(logits=x @ beta))
    for data in ({"x": x}, {"x": x, "y": np.ones(50)}):
        np.testing.assert_allclose(fisher_information(model, {"beta": beta}, data=data), expected)
    observed = fisher_information(lambda b, x: jax.nn.log_sigmoid(x @ b).sum(), beta, data=x)
    np.testing.assert_allclose(observed, expected)


def test_vectors_are_averaged_over_draws():
    found = fisher_information(lambda a: dist.Dirichlet(a), [2.0, 3.0, 4.0])
    expected = np.diag(special.polygamma(1, [2, 3, 4])) - special.polygamma(1, 9)
    # The square of a score has a standard deviation of at most twice its mean here.
    np.testing.assert_allclose(found, expected, atol=Z_LIMIT * 2 * expected.max() / 20_000**0.5)


def test_jeffreys_priors():
    coin = jeffreys_prior(lambda p: dist.Bernoulli(p))
    assert math.exp(coin(0.3)) / math.pi == pytest.approx(0.694609118)
    normal = jeffreys_prior(lambda p: dist.Normal(p[0], p[1]))
    assert normal([5.0, 3.0]) - normal([0.0, 1.0]) == pytest.approx(-2 * math.log(3))
    slopes = jax.jit(jax.vmap(jax.grad(normal)))(jnp.array([[0.0, 1.0], [2.0, 4.0]]))
    np.testing.assert_allclose(slopes, [[0, -2], [0, -0.5]], atol=5e-3)


def test_jeffreys_priors_inside_a_posterior():
    coin = jeffreys_prior(lambda p: dist.Bernoulli(p))
    fit = grid_posterior(
        lambda p: coin(p) + 7 * jnp.log(p) + 3 * jnp.log1p(-p), grid=np.linspace(1e-4, 0.9999, 999)
    )
    assert fit.summary()["x", "mean"] == pytest.approx(7.5 / 11)
    counts = jeffreys_prior(lambda rate: dist.Poisson(rate))
    mode = bj.approximate.map_estimate(
        lambda rate: counts(rate) + 35 * jnp.log(rate) - 5 * rate, 1.0, constraints=POSITIVE
    )
    assert (mode.estimate, mode.standard_error) == pytest.approx((34.5 / 5, 34.5**0.5 / 5))


def test_information_that_does_not_exist():
    with pytest.raises(bj.ModelError, match="support"):
        fisher_information(lambda top: dist.Uniform(0, top), 2.0)
    with pytest.raises(bj.ModelError, match="not defined at -1"):
        fisher_information(lambda rate: dist.Exponential(rate), -1.0)
    with pytest.raises(bj.ModelError, match="never uses observed values"):
        jeffreys_prior(lambda p: 7 * jnp.log(p))(0.3)


def test_moments_in_closed_form_and_by_search():
    expected = pytest.approx({"a": 2.05102041, "b": 2.05102041})
    assert method_of_moments(dist.Beta, data=FRACTIONS) == expected
    assert jax.jit(lambda y: method_of_moments(dist.Beta, data=y))(np.array(FRACTIONS)) == expected
    assert method_of_moments(dist.Bernoulli, data=[1] * 7 + [0] * 3) == {"probs": 0.7}
    options = {"init": {"a": 1, "b": 5}, "data": FRACTIONS, "constraints": POSITIVE}
    assert method_of_moments(lambda p: dist.Beta(p["a"], p["b"]), **options) == expected
    raw = method_of_moments(lambda p: [p[0], p[0] ** 2 + p[1]], [0, 1], data=FRACTIONS)
    np.testing.assert_allclose(raw, [0.5, 0.049])


@pytest.mark.parametrize(
    "name",
    [
        "Gamma",
        "GammaPoisson",
        "InverseGamma",
        "Laplace",
        "Logistic",
        "LogNormal",
        "NegativeBinomial",
        "Normal",
        "Uniform",
    ],
)
def test_each_closed_form_has_the_moments_of_its_columns(name):
    family, y = getattr(dist, name), np.array([[1, 2], [3, 40], [14, 7]])
    law = family(**method_of_moments(family, data=y))
    np.testing.assert_allclose([law.mean, law.variance], [y.mean(axis=0), y.var(axis=0)])


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        (dist.NegativeBinomial, {"data": [4, 5, 6]}, "No NegativeBinomial has the mean 5"),
        (dist.Poisson, {"data": [4, -1, 6]}, r"data\[1\] is -1"),
        (dist.Normal, {"data": [1, np.nan]}, r"NaN or missing at index \[1\]"),
        (dist.Cauchy, {"data": [1, 2]}, "Pass a function"),
        (lambda p: [jnp.tanh(p)], {"init": 0, "data": [4, 5]}, "no single solution"),
        (lambda p: dist.Normal(p[0], 1), {"init": np.ones(3), "data": [4, 5]}, "2 moments for 3"),
    ],
)
def test_moments_that_cannot_be_matched(family, options, message):
    with pytest.raises(bj.ModelError, match=message):
        method_of_moments(family, **options)


def assert_errors(found, bias, variance, name=None):
    pick = (lambda tree: tree) if name is None else (lambda tree: tree[name])
    assert abs(pick(found.bias) - bias) < Z_LIMIT * pick(found.bias_mcse)
    assert abs(pick(found.variance) - variance) < Z_LIMIT * pick(found.variance_mcse)
    assert abs(pick(found.mse) - variance - bias**2) < Z_LIMIT * pick(found.mse_mcse)
    assert pick(found.bias_mcse) == pytest.approx(
        math.sqrt(variance / len(pick(found.estimates))), rel=0.3
    )


def test_the_errors_of_two_estimators_of_a_coin():
    found = estimator_error(
        lambda y: {"plain": y.mean(), "shrunk": (y.sum() + 2) / 14},
        dist.Bernoulli(0.7).iid(10),
        {"plain": 0.7, "shrunk": 0.7},
        num_sets=100_000,
    )
    assert_errors(found, 0, 0.021, "plain")
    assert_errors(found, -0.0571428571, 0.0107142857, "shrunk")


def test_a_normal_mean_is_efficient_and_consistent():
    for size in (4, 400):
        found = estimator_error(lambda y: y.mean(), dist.Normal(3, 2).iid(size), 3.0)
        information = fisher_information(lambda loc, n=size: dist.Normal(loc, 2).iid(n), 3.0)
        assert abs(found.variance - 1 / information[0, 0]) < 4.5 * found.variance_mcse
        far, expected = np.abs(found.estimates - 3) > 0.2, 2 * dist.Normal().cdf(-0.1 * size**0.5)
        assert abs(far.mean() - expected) < 4.5 * np.sqrt(expected * (1 - expected) / far.size)


def test_an_estimator_that_jax_cannot_trace_sees_the_same_data_sets():
    model = bj.Model(mu=dist.Normal(), y=lambda mu: dist.Normal(mu, 2).iid(4))
    options = {"model": model, "truth": {"mu": 3.0}, "num_sets": 100}
    fitted = estimator_error(lambda data: mle(model, data=data).estimate, **options)
    direct = estimator_error(lambda data: {"mu": data["y"].mean()}, **options)
    assert_errors(fitted, 0, 1, "mu")
    np.testing.assert_allclose(fitted.estimates["mu"], direct.estimates["mu"], atol=1e-7)


def test_estimates_that_cannot_be_compared():
    def simulate(key):
        return jax.random.normal(key, (3,))

    with pytest.raises(bj.ModelError, match="NaN or infinite for"):
        estimator_error(lambda y: jnp.log(y.mean()), simulate, 0.0)
    with pytest.raises(bj.ModelError, match=r"no match for the estimate, of shape \(3,\)"):
        estimator_error(lambda y: y, simulate, [0.0, 0.0])
