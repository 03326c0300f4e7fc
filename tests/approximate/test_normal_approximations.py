import math

import jax.numpy as jnp
import numpy as np
import pytest
from checks import Z_LIMIT, assert_moments
from jax.scipy import stats
from scipy import special

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax.approximate import grid_posterior, variational
from benchmarks.posteriors import catalogue

COUNTS = np.array([5, 8, 6, 9, 7])
NORMAL_MEAN = bj.Model(mu=dist.Normal(53, 100), y=lambda mu: dist.Normal(mu, 10))
# The stopping rule's default, in standard deviations, bounds a standard error.
SETTLED = Z_LIMIT * 0.02


def gaussian(x, data):
    z = data["whiten"] @ (x - data["mean"])
    return -z @ z / 2


def gaussian_data(mean, sd, correlation):
    return {"mean": mean, "whiten": np.linalg.inv(np.linalg.cholesky(correlation)) / sd}


def gamma_poisson(rate, y):
    return stats.gamma.logpdf(rate, 2, scale=2) + stats.poisson.logpmf(y, rate).sum()


def schools_prior(p):
    return stats.norm.logpdf(p["mu"], 0, 5) + stats.cauchy.logpdf(p["tau"], 0, 5)


def eight_schools(p, data):
    effects = stats.norm.logpdf(p["theta"], p["mu"], p["tau"])
    return schools_prior(p) + jnp.sum(
        effects + stats.norm.logpdf(data["y"], p["theta"], data["sigma"])
    )


def marginal_schools(p, data):
    spread = jnp.hypot(p["tau"], data["sigma"])
    return schools_prior(p) + stats.norm.logpdf(data["y"], p["mu"], spread).sum()


@pytest.mark.parametrize("method", [bj.laplace, variational])
def test_a_normal_posterior_is_fitted_exactly(method):
    fit = method(NORMAL_MEAN, data={"y": 43})
    assert fit.converged and not fit.problems
    assert (fit.centre["mu"], fit.sd[0]) == pytest.approx((43.0990099, 9.9503719), rel=1e-7)
    for evidence in (fit.log_evidence, fit.elbo, fit.importance_log_evidence):
        assert evidence == pytest.approx(-5.53403438, rel=1e-7)
    assert fit.draws["mu"].shape == (1, 4000)
    assert_moments(fit.draws["mu"], 43.0990099, 9.9503719)
    assert fit.summary()["mu", "sd"] == pytest.approx(fit.draws["mu"].std())
    assert "97.5%" in fit.summary().to_html() and "Converged" in repr(fit)


def test_laplace_depends_on_the_scale_it_is_made_on():
    natural = bj.laplace(gamma_poisson, 1.0, data=COUNTS)
    found = natural.mean[0], natural.sd[0], natural.log_evidence
    assert found == pytest.approx((6.54545455, 1.09090909, -12.0429287), rel=1e-7)
    model = bj.Model(rate=dist.Gamma(2, 0.5), y=lambda rate: dist.Poisson(rate).iid(5))
    logged = bj.laplace(model, data={"y": COUNTS})
    found = logged.mean[0], logged.sd[0], logged.log_evidence
    assert found == pytest.approx((1.90616982, 0.164398987, -12.0428661), rel=1e-7)


def test_the_evidence_of_a_normal_with_unknown_precision():
    model = bj.Model(
        mu=dist.Normal(12, 4),
        tau=dist.Gamma(25, 0.5),
        y=lambda mu, tau: dist.Normal(mu, tau**-0.5).iid(8),
    )
    fit = bj.laplace(model, data={"y": [10.1, 9.8, 10.3, 9.9, 10.0, 10.2, 9.7, 10.4]})
    # Laplace's error is of the order of one over the precision's shape, 29.
    assert fit.log_evidence == pytest.approx(-6.02968667, abs=1 / 29)


@pytest.mark.parametrize("method", [bj.laplace, variational])
def test_scales_far_apart_with_strong_correlation(method):
    sd = np.array([1e-6, 1.0, 1e6, 0.01])
    mean, correlation = np.array([0, 5, -3e6, 1e6]), 0.999 + 0.001 * np.eye(4)
    fit = method(gaussian, np.zeros(4), data=gaussian_data(mean, sd, correlation))
    np.testing.assert_allclose((fit.mean - mean) / sd, 0, atol=1e-4)
    np.testing.assert_allclose(fit.covariance / np.outer(sd, sd), correlation, atol=1e-3)


def test_mean_field_understates_a_correlated_normal_and_says_so():
    data = gaussian_data(np.zeros(2), 1, [[1, 0.8], [0.8, 1]])
    with pytest.warns(bj.ConvergenceWarning, match="full_rank"):
        fit = variational(gaussian, np.ones(2), data=data, family="mean_field")
    np.testing.assert_allclose(fit.covariance, 0.36 * np.eye(2), atol=1e-6)
    divergence = math.log(2 * math.pi * 0.6) - fit.elbo
    assert divergence == pytest.approx(0.510825624, abs=Z_LIMIT * 0.8 / math.sqrt(1000))


@pytest.mark.parametrize("family", ["mean_field", "full_rank"])
def test_a_skewed_posterior_reaches_the_known_optimum(family):
    """On the log of a Gamma(a, 1), the best normal has variance 1/a and mean log a - 1/2a."""
    shape = np.array([1.0, 2.0, 10.0])
    fit = variational(
        lambda x: jnp.sum((shape - 1) * jnp.log(x) - x),
        np.ones(3),
        constraints=bj.constraints.positive,
        family=family,
        check=False,
    )
    np.testing.assert_allclose(fit.sd * shape**0.5, 1, atol=SETTLED)
    np.testing.assert_allclose((fit.mean - np.log(shape) + 0.5 / shape) / fit.sd, 0, atol=SETTLED)
    assert fit.elbo < special.gammaln(shape).sum()


def test_a_posterior_with_no_curvature_at_its_mode():
    """Against exp(-|x|), the best normal has a standard deviation of √(π/2)."""
    fit = variational(lambda x: -jnp.abs(x - 1e3), 0.0, check=False)
    assert (fit.mean[0], fit.sd[0]) == pytest.approx((1e3, math.sqrt(math.pi / 2)), abs=SETTLED)


def test_many_dimensions_with_scales_far_apart():
    sd = np.geomspace(1e-6, 1e6, 1500)
    fit = variational(lambda x, sd: -jnp.sum((x / sd - 3) ** 2) / 2, np.zeros(1500), data=sd)
    assert fit.method == "mean_field"
    np.testing.assert_allclose([fit.mean / sd - 3, fit.sd / sd - 1], 0, atol=SETTLED)


def test_a_centred_hierarchy_has_no_mode_yet_has_a_variational_fit():
    options = {
        "init": {"mu": 0.0, "tau": 1.0, "theta": np.zeros(8)},
        "data": catalogue.load("eight_schools").data,
        "constraints": {"tau": bj.constraints.positive},
    }
    with pytest.warns(bj.ConvergenceWarning, match="no Laplace.*centred hierarchy"):
        fit = bj.laplace(eight_schools, **options)
    assert fit.method == "full_rank" and 1 < np.median(fit.draws["tau"]) < 10
    # The effects integrate out, which leaves two parameters for quadrature.
    exact = grid_posterior(marginal_schools, **options | {"init": {"mu": 0.0, "tau": 1.0}})
    assert exact.log_evidence - 3 < fit.log_evidence < exact.log_evidence


@pytest.mark.parametrize(
    ("density", "message"),
    [
        (lambda x: stats.cauchy.logpdf(x), "far from|off for x"),
        (lambda x: jnp.where(x > -1, -(x**2) / 2, -jnp.inf), "not finite at 1.% of the draws"),
    ],
    ids=["heavy tails", "undeclared bound"],
)
def test_a_poor_laplace_approximation_says_so(density, message):
    with pytest.warns(bj.ConvergenceWarning, match=message):
        assert not bj.laplace(density, 0.3).converged
    assert not bj.laplace(density, 0.3, check=False).converged


def test_running_out_of_steps_is_reported():
    with pytest.warns(bj.ConvergenceWarning, match="not settled after 5 steps"):
        variational(NORMAL_MEAN, data={"y": 43}, max_steps=5)


def test_the_key_repeats_a_fit():
    first, again, other = (
        variational(gamma_poisson, 1.0, data=COUNTS, key=key).draws for key in (1, 1, 2)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize("name", ["kidiq", "logearn", "sblrc", "diamonds"])
def test_reference_regressions(name):
    if name not in catalogue.available():
        pytest.skip("POSTERIORDB does not name a clone of posteriordb")
    posterior = catalogue.load(name)
    reference, start = posterior.reference, np.zeros(posterior.dimension)
    for method, rows in ((bj.laplace, slice(-1)), (variational, slice(None))):
        fit = method(posterior.logdensity, start, data=posterior.data, num_draws=40_000)
        draws = posterior.report(fit.draws[0])
        shifts = (draws.mean(axis=0) - reference.mean) / reference.sd
        np.testing.assert_allclose(shifts[rows], 0, atol=SETTLED)
        np.testing.assert_allclose(draws.std(axis=0) / reference.sd, 1, atol=SETTLED)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "diagonal"}, "family is 'diagonal'"),
        ({"family": "full_rank", "init": np.zeros(1001)}, "limited to 1,000"),
        ({"tolerance": 0}, "tolerance is 0"),
        ({"num_draws": 10**10}, "Lower num_draws"),
        ({"key": "a"}, "key is 'a'"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(bj.ModelError, match=message):
        variational(lambda x: -jnp.sum(x**2), **{"init": 0.0, **options})
