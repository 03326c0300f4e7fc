import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from scipy import optimize

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax.approximate import map_estimate, mle

UNIT, POSITIVE = bj.constraints.unit_interval, bj.constraints.positive
COUNTS = np.array([5, 8, 6, 9, 7])


def kernel_of_beta(p, data):
    return data["heads"] * jnp.log(p) + data["tails"] * jnp.log1p(-p)


def fit_coin(heads, tails):
    return mle(kernel_of_beta, 0.5, data={"heads": heads, "tails": tails}, constraints=UNIT)


def regression(params, data):
    return stats.norm.logpdf(data["y"], data["x"] @ params["beta"], params["sigma"]).sum()


def test_a_coin():
    fit = fit_coin(7.0, 3.0)
    assert fit.converged and not fit.problems and not fit.on_boundary
    assert fit.estimate == pytest.approx(0.7, rel=1e-9)
    assert fit.standard_error == pytest.approx(math.sqrt(0.021), rel=1e-6)
    assert fit.log_likelihood == pytest.approx(7 * math.log(0.7) + 3 * math.log(0.3))
    assert fit.summary()["x", "97.5%"] == pytest.approx(0.7 + 1.959964 * math.sqrt(0.021))
    assert "estimate" in repr(fit.summary()) and "Converged" in repr(fit)


def test_a_model_has_its_mode_on_the_natural_scale_and_its_mle_ignores_the_prior():
    model = bj.Model(rate=dist.Gamma(2, 0.5), y=lambda rate: dist.Poisson(rate).iid(5))
    mode, best = map_estimate(model, data={"y": COUNTS}), mle(model, data={"y": COUNTS})
    assert mode.estimate["rate"] == pytest.approx(6.54545455, rel=1e-8)
    assert mode.standard_error["rate"] == pytest.approx(1.09090909, rel=1e-6)
    assert mode.log_likelihood == pytest.approx(dist.Poisson(36 / 5.5).log_prob(COUNTS).sum())
    assert mode.log_density - mode.log_likelihood == pytest.approx(
        dist.Gamma(2, 0.5).log_prob(36 / 5.5)
    )
    assert best.estimate["rate"] == pytest.approx(7, rel=1e-8)
    assert -2 * best.log_likelihood == pytest.approx(20.382959)
    assert best.num_parameters == 1


def test_the_mode_of_a_beta_posterior():
    model = bj.Model(p=dist.Beta(2, 2), k=lambda p: dist.Binomial(10, p))
    assert map_estimate(model, data={"k": 7}).estimate["p"] == pytest.approx(2 / 3, rel=1e-8)


def test_the_mle_of_a_beta():
    fit = mle(
        lambda p, y: dist.Beta(p["a"], p["b"]).log_prob(y).sum(),
        {"a": 1, "b": 1},
        data=[0.2, 0.35, 0.5, 0.6, 0.85],
        constraints=POSITIVE,
    )
    assert fit.estimate == pytest.approx({"a": 2.2374229, "b": 2.1900316}, rel=1e-6)


@pytest.mark.parametrize("units", [(1, 1, 1), (1, 1e6, 1e-6), (1e-4, 1e3, 1e8)])
@pytest.mark.parametrize("noise", [1e-3, 1e4])
def test_a_collinear_regression_in_any_units_matches_least_squares(units, noise):
    rng = np.random.default_rng(0)
    year = rng.uniform(1990, 2020, 200)
    plain = np.column_stack([np.ones(200), year, year**2])
    y = plain @ [3.0, -2.0, 0.01] + noise * rng.normal(size=200)
    q, r = np.linalg.qr(plain)
    sigma = np.std(y - q @ (q.T @ y))
    errors = sigma * np.linalg.norm(np.linalg.inv(r), axis=1) / units
    fit = mle(
        regression,
        {"beta": np.zeros(3), "sigma": 1.0},
        data={"x": plain * units, "y": y},
        constraints={"sigma": POSITIVE},
    )
    assert (
        np.abs((fit.estimate["beta"] - np.linalg.solve(r, q.T @ y) / units) / errors).max() < 1e-4
    )
    assert fit.estimate["sigma"] == pytest.approx(sigma, rel=1e-6)
    np.testing.assert_allclose(fit.standard_error["beta"], errors, rtol=1e-3)
    np.testing.assert_allclose(np.diag(fit.covariance), [*errors**2, sigma**2 / 400], rtol=2e-3)


@pytest.mark.parametrize(("dimension", "standard_errors"), [(2, None), (2, False), (5000, None)])
def test_scales_far_apart(dimension, standard_errors):
    sd = np.geomspace(1e-6, 1e6, dimension)
    fit = map_estimate(
        lambda x, sd: stats.t.logpdf(x, 5, 3 * sd, sd).sum(),
        np.zeros(dimension),
        data=sd,
        standard_errors=standard_errors,
    )
    assert fit.converged
    np.testing.assert_allclose(fit.estimate, 3 * sd, rtol=1e-4)
    if dimension == 2 and standard_errors is None:
        np.testing.assert_allclose(fit.standard_error, sd * math.sqrt(5 / 6), rtol=1e-5)
    else:
        with pytest.raises(bj.ModelError, match="standard_errors=True"):
            _ = fit.standard_error


def test_a_curved_valley():
    fit = map_estimate(
        lambda x: -jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2), np.zeros(20)
    )
    np.testing.assert_allclose(fit.estimate, 1, atol=1e-6)
    covariance = np.linalg.inv(optimize.rosen_hess(np.ones(20)))
    np.testing.assert_allclose(fit.covariance, covariance, rtol=1e-3, atol=1e-8)


@pytest.mark.parametrize(("heads", "tails", "limit"), [(0.0, 10.0, 0), (1e4, 0.0, 1)])
def test_a_maximum_on_the_boundary_is_found_and_reported(heads, tails, limit):
    with pytest.warns(bj.ConvergenceWarning, match="on the boundary for x"):
        fit = fit_coin(heads, tails)
    assert fit.estimate == pytest.approx(limit, abs=1e-9)
    assert fit.on_boundary == ("x",) and np.isnan(fit.standard_error)


def test_the_other_standard_errors_survive_a_variance_of_zero():
    def marginal(p, y):
        return stats.norm.logpdf(y, p["mu"], jnp.sqrt(4 + p["tau"] ** 2)).sum()

    with pytest.warns(bj.ConvergenceWarning, match="boundary for tau"):
        fit = mle(marginal, {"mu": 0, "tau": 1}, data=[1, 2, 3, 2], constraints={"tau": POSITIVE})
    assert fit.estimate == pytest.approx({"mu": 2, "tau": 0}, abs=1e-4)
    assert fit.standard_error == pytest.approx({"mu": 1, "tau": np.nan}, nan_ok=True)


def test_a_simplex_inside_and_on_its_boundary():
    def fit(counts):
        start, simplex = np.full(3, 1 / 3), bj.constraints.simplex
        return mle(lambda w, n: n @ jnp.log(w), start, data=counts, constraints=simplex)

    inside, shares = fit([6.0, 1.0, 3.0]), np.array([0.6, 0.1, 0.3])
    assert inside.num_parameters == 2
    np.testing.assert_allclose(inside.estimate, shares, rtol=1e-8)
    expected = (np.diag(shares) - np.outer(shares, shares)) / 10
    np.testing.assert_allclose(inside.covariance, expected, rtol=1e-5)
    with pytest.warns(bj.ConvergenceWarning, match="boundary"):
        np.testing.assert_allclose(fit([6.0, 0.0, 4.0]).estimate, [0.6, 0, 0.4], atol=1e-6)


def test_a_tiny_estimate_or_a_start_on_the_plateau_is_no_boundary():
    assert fit_coin(3.0, 1e12).estimate == pytest.approx(3e-12, rel=1e-4)
    fit = map_estimate(lambda s: -((s - 2) ** 2), 1e-25, constraints=POSITIVE)
    assert fit.estimate == pytest.approx(2)


def test_large_ordered_values_are_not_taken_for_runaways():
    centres, ordered = np.array([5000.0, 5001.0]), bj.constraints.ordered
    fit = map_estimate(lambda x: -jnp.sum((x - centres) ** 2), [0, 1], constraints=ordered)
    np.testing.assert_allclose(fit.estimate, centres, atol=1e-6)


def test_a_pole_is_reported():
    with pytest.warns(bj.ConvergenceWarning, match="keeps rising as x nears the edge"):
        assert fit_coin(-0.5, 9.5).estimate < 1e-9


@pytest.mark.parametrize(
    ("density", "message"),
    [
        (lambda p: -(p["a"] ** 2), "singular.* along b\\."),
        (lambda p: -((p["a"] + 1e3 * p["b"] - 1) ** 2), "singular.* along a, b"),
        (lambda p: -((p["a"] * p["b"] - 2) ** 2), "singular.* along a, b"),
        (lambda p: -(p["a"] ** 2) - p["b"] ** 4, "singular.* along b\\."),
        (lambda p: -(p["a"] ** 2) + jax.nn.log_sigmoid(p["b"]), "singular.* along b\\."),
        (lambda p: -(p["a"] ** 2) + p["b"], "no maximum.* b runs off"),
    ],
    ids=["unused", "ridge", "curved ridge", "quartic", "separation", "unbounded"],
)
def test_no_regular_maximum_is_an_error(density, message):
    for method in (map_estimate, bj.laplace):
        with pytest.raises(bj.ModelError, match=message):
            method(density, {"a": 0.5, "b": 0.5})


def test_a_kink_or_a_cliff_is_not_passed_off_as_smooth():
    with pytest.warns(bj.ConvergenceWarning, match="kink"):
        fit = mle(lambda m, y: -jnp.abs(y - m).sum(), 0.0, data=[1.0, 2.5, 7.0])
    assert fit.estimate == pytest.approx(2.5, abs=1e-6)
    with pytest.raises(bj.ModelError, match="no standard errors"):
        _ = fit.standard_error
    with pytest.warns(bj.ConvergenceWarning, match="cliff"):
        fit = mle(lambda top: jnp.where(top >= 3, -5 * jnp.log(top), -jnp.inf), 10.0)
    assert fit.estimate == pytest.approx(3)


def test_a_start_on_a_saddle_and_several_starts():
    def wells(x):
        return -((x[0] ** 2 - 1) ** 2) - x[1] ** 2 + 0.1 * x[0] ** 3

    assert abs(map_estimate(wells, starts=np.zeros((1, 2))).estimate[0]) > 0.9
    with pytest.warns(bj.ConvergenceWarning, match="another peak"):
        fit = map_estimate(wells, starts=[[-1.0, 0.0], [1.0, 1.0], [2.0, 0.0]])
    assert fit.estimate[0] > 1


def test_a_density_that_only_runs_in_float32():
    def density(x):
        step = lambda total, y: (total - (x - y) ** 2 / 2, None)  # noqa: E731
        return jax.lax.scan(step, jnp.float32(0), jnp.arange(4, dtype=jnp.float32))[0]

    fit = map_estimate(density, 0.0)
    assert (fit.estimate, fit.standard_error) == pytest.approx((1.5, 0.5), rel=1e-3)
    assert "float32" in fit.problems[0]


def test_too_many_dimensions_for_standard_errors():
    with pytest.raises(bj.ModelError, match="standard_errors=False"):
        mle(lambda x: -x @ x, np.zeros(5000), standard_errors=True)


def test_separated_classes_have_no_mle():
    x = np.random.default_rng(0).normal(size=(60, 2))
    x[:, 1] = np.arange(60) < 4
    model = bj.Model(b=dist.Normal(0, 3).iid(2), y=lambda b, x: dist.Bernoulli(logits=x @ b))
    with pytest.raises(bj.ModelError, match=r"keeps rising, along .*b\[1\]"):
        mle(model, data={"x": x, "y": (np.arange(60) < 4) | (np.arange(60) % 2 == 0)})


def test_derived_quantities_get_standard_errors_and_a_limit_may_be_infinite():
    y = np.random.default_rng(0).uniform(size=100)
    model = bj.Model(
        df=dist.Gamma(2, 0.1),
        scale=dist.HalfNormal(5),
        variance=lambda scale: scale**2,
        y=lambda df, scale: dist.StudentT(df, 0.5, scale),
    )
    with pytest.warns(bj.ConvergenceWarning, match="boundary for df"):
        fit = mle(model, data={"y": y})
    variance = np.mean((y - 0.5) ** 2)
    assert fit.estimate["df"] > 1e6 and fit.num_parameters == 2
    assert fit.standard_error["variance"] == pytest.approx(variance * math.sqrt(2 / 100), rel=1e-4)


def test_a_costly_density_gives_the_same_answers():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 40))
    y = x.sum(axis=1) + rng.normal(size=20_000)
    fit = bj.laplace(lambda b, d: -jnp.sum((d[1] - d[0] @ b) ** 2) / 2, np.zeros(40), data=(x, y))
    np.testing.assert_allclose(fit.mean, np.linalg.lstsq(x, y)[0], rtol=1e-8)
    np.testing.assert_allclose(fit.covariance @ x.T @ x, np.eye(40), atol=1e-6)
    assert fit.importance_log_evidence == pytest.approx(fit.log_evidence, abs=1e-5)


@pytest.mark.parametrize("spread", [1e-12, 1e12])
def test_an_extreme_scale_is_no_pole(spread):
    y = spread * np.array([1.0, 2.0, 4.0, 9.0])
    fit = mle(
        regression,
        {"beta": [0.0], "sigma": 1.0},
        data={"x": np.ones((4, 1)), "y": y},
        constraints={"sigma": POSITIVE},
    )
    np.testing.assert_allclose([*fit.estimate["beta"], fit.estimate["sigma"]], [y.mean(), y.std()])
