"""SMC against exact evidences and posteriors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import Z_LIMIT, assert_mean, assert_moments
from jax.scipy.stats import norm
from scipy import integrate, special, stats

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax import montecarlo as mc
from benchmarks import posteriors, scoring

NORMAL_MEAN = bj.Model(mu=dist.Normal(53, 100), y=lambda mu: dist.Normal(mu, 10))
COUNTS = bj.Model(rate=dist.Gamma(2, 0.5), y=lambda rate: dist.Poisson(rate))
SCHOOLS = bj.Model(
    z=dist.Normal(0, 1).iid(8),
    mu=dist.Normal(0, 5),
    tau=dist.HalfCauchy(5),
    y=lambda z, mu, tau, sigma: dist.Normal(mu + tau * z, sigma),
)


def assert_evidence(result, expected, at_most=0.15):
    assert abs(result.log_evidence - expected) < Z_LIMIT * result.log_evidence_se
    assert result.log_evidence_se < at_most and result.converged


def counts_evidence(y):
    shape, rate = 2 + np.sum(y), 0.5 + len(y)
    normaliser = special.gammaln(shape) - shape * np.log(rate) + 2 * np.log(0.5)
    return normaliser - special.gammaln(np.add(y, 1)).sum()


def assert_calibrated(results, expected):
    z = np.array([(r.log_evidence - expected) / r.log_evidence_se for r in results])
    # Neighbouring families share evenly spread noise, so the error errs a little on the wide side.
    margin = Z_LIMIT / np.sqrt(2 * len(z))
    assert abs(z.mean()) < Z_LIMIT / np.sqrt(len(z)) and 0.85 - margin < z.std() < 1 + margin


@pytest.fixture(scope="module")
def normal_mean():
    return bj.smc(NORMAL_MEAN, data={"y": 43.0})


def test_tempering_gives_the_evidence_and_posterior_of_a_normal_mean(normal_mean):
    assert_evidence(normal_mean, -5.53403438, 0.03)
    assert_moments(normal_mean.draws["mu"], 43.0990099, 9.9503719)
    assert normal_mean.summary()["mu", "ess_bulk"] > 2000 and "± 0.0" in repr(normal_mean)


def test_one_step_from_the_prior(normal_mean):
    result = bj.smc(NORMAL_MEAN, data={"y": 43.0}, temperatures=[1], num_moves=0)
    assert_evidence(result, -5.53403438)
    assert result.stages["ess"] / 4000 == pytest.approx([0.139681014], abs=Z_LIMIT * 0.005)
    assert_mean(result.draws["mu"], 43.0990099)
    with pytest.warns(bj.ConvergenceWarning, match="weights collapsed"):
        bj.smc(NORMAL_MEAN, data={"y": 500.0}, temperatures=[1])


def test_a_key_repeats_its_run_and_new_data_compile_nothing(normal_mean, compiles):
    again = bj.smc(NORMAL_MEAN, data={"y": 43.0})
    np.testing.assert_array_equal(again.draws["mu"], normal_mean.draws["mu"])
    other = bj.smc(NORMAL_MEAN, data={"y": 400.0}, key=1)
    assert_evidence(other, stats.norm.logpdf(400, 53, np.sqrt(10_100)))
    assert not compiles
    with pytest.warns(bj.ConvergenceWarning, match="different observations"):
        mc.bayes_factor(other, again)


@pytest.mark.parametrize("resampling", ["systematic", "multinomial"])
@pytest.mark.slow
def test_the_error_of_the_evidence_matches_its_spread_over_keys(normal_mean, resampling):
    options = {"data": {"y": 250.0}, "resampling": resampling}
    results = [bj.smc(NORMAL_MEAN, key=key, **options) for key in range(40)]
    assert_calibrated(results, stats.norm.logpdf(250, 53, np.sqrt(10_100)))


@pytest.mark.filterwarnings("ignore::bayesjax.ConvergenceWarning")
@pytest.mark.slow
def test_the_error_grows_with_the_spread_when_nothing_mixes(normal_mean):
    options = {"data": {"y": 250.0}, "num_moves": 0, "temperatures": np.geomspace(1e-3, 1, 12)}
    results = [bj.smc(NORMAL_MEAN, key=key, **options) for key in range(40)]
    assert_calibrated(results, stats.norm.logpdf(250, 53, np.sqrt(10_100)))


def test_two_batches_give_what_all_the_data_give():
    result = bj.smc(COUNTS, data={"y": [5, 8, 6]}).update({"y": [9, 7]})
    assert_evidence(result, -12.0406139)
    assert_moments(result.draws["rate"], 6.72727273, 1.2231405**0.5)


@pytest.mark.slow
def test_a_stream_of_batches_reuses_its_programs(compiles):
    result = first = bj.smc(COUNTS, data={"y": [5]})
    for count in (8, 6, 9):
        result = result.update({"y": [count]})
    compiles.clear()
    result = result.update({"y": [7]})
    assert not compiles and set(result.stages["batch"]) == set(range(5))
    assert_evidence(result, -12.0406139)
    assert_moments(result.draws["rate"], 6.72727273, 1.2231405**0.5)
    assert_evidence(first, counts_evidence([5]))


def test_a_normal_with_unknown_precision():
    model = bj.Model(
        mu=dist.Normal(12, 4), tau=dist.Gamma(25, 0.5), y=lambda mu, tau: dist.Normal(mu, tau**-0.5)
    )
    result = bj.smc(model, data={"y": [10.1, 9.8, 10.3, 9.9, 10.0, 10.2, 9.7, 10.4]})
    assert_evidence(result, -6.02968667)
    assert_moments(result.draws["mu"], 10.0503932, 0.0568031146)
    assert_moments(result.draws["tau"], 40.1409533, 7.51906919)


def test_a_bayes_factor_against_a_fair_coin():
    result = bj.smc(lambda p: 7 * jnp.log(p) + 3 * jnp.log1p(-p), dist.Beta(2, 2))
    factor = mc.bayes_factor(result, 10 * np.log(0.5))
    assert abs(np.log(factor.value / 0.954778555)) < Z_LIMIT * factor.standard_error < 0.1
    assert_mean(result.draws, 9 / 14)


def test_two_far_modes_of_unequal_width_get_their_weights():
    shares, centres, scales = np.array([0.2, 0.8]), np.array([-10.0, 12.0]), np.array([0.1, 0.5])

    def log_likelihood(x):
        return jax.nn.logsumexp(norm.logpdf(x[:, None], centres, scales).sum(0), b=shares)

    result = bj.smc(log_likelihood, dist.Normal(0, 10).iid(3))
    masses = shares * stats.norm.pdf(centres, 0, np.hypot(10, scales)) ** 3
    assert_evidence(result, np.log(masses.sum()))
    is_first = result.draws[..., 0] < 0
    assert_mean(is_first, masses[0] / masses.sum())
    assert bj.diagnostics.mcse_mean(1.0 * is_first) < 0.015
    assert result.draws[is_first].std() == pytest.approx(0.1, rel=0.1)


def test_each_stage_meets_its_ess_under_a_heavy_tailed_prior():
    result = bj.smc(lambda x: norm.logpdf(30, x, 0.01), dist.Cauchy(0, 1), target_ess=0.5)
    shares, temperatures = result.stages["ess"] / 4000, result.stages["temperature"]
    assert np.all(shares >= 0.5) and np.all(shares[:-1] < 0.51)
    assert np.all(np.diff(temperatures) > 0) and temperatures[-1] == 1
    assert_evidence(result, stats.cauchy.logpdf(30), 0.2)
    assert_moments(result.draws, 30, 0.01)


def test_discrete_variables_move_too():
    model = bj.Model(
        day=dist.DiscreteUniform(10, 39),
        rate=dist.Gamma(2, 0.5),
        y=lambda day, rate, days: dist.Poisson(jnp.where(days < day, rate, 2.0)),
    )
    days, options = np.arange(10, 40), np.arange(10, 40)
    y = np.random.default_rng(0).poisson(np.where(days < 22, 5, 2))
    result = bj.smc(model, data={"y": y, "days": days})
    logs = [
        counts_evidence(y[days < d]) + stats.poisson.logpmf(y[days >= d], 2).sum() for d in options
    ]
    assert_evidence(result, special.logsumexp(logs) - np.log(30))
    assert_mean(result.draws["day"], special.softmax(logs) @ options)
    assert result.draws["day"].dtype.kind == "i" and result.summary()["day", "ess_bulk"] > 1000


@pytest.mark.slow
def test_a_likelihood_with_no_gradient_a_wall_and_nan_beyond_it():
    def log_likelihood(params, data):
        x = jax.lax.while_loop(lambda x: x > 1e9, lambda x: x / 2, params["x"])
        return jnp.log(x) * data["power"] - x

    prior, data = {"x": dist.Normal(0, 10)}, {"power": 3.0}
    result = bj.smc(log_likelihood, prior, data=data)
    mass, first = (
        integrate.quad(lambda x, k=k: x**k * np.exp(-x) * stats.norm.pdf(x, 0, 10), 0, 100)[0]
        for k in (3, 4)
    )
    assert_evidence(result, np.log(mass))
    assert_mean(result.draws["x"], first / mass)
    assert "NaN" in result.problems[0]
    with pytest.raises(bj.ModelError, match="cannot differentiate"):
        bj.smc(log_likelihood, prior, data=data, method="hmc")


def regression_likelihood(params, data):
    return norm.logpdf(data["y"], data["design"] @ params["beta"], params["sigma"]).sum()


@pytest.mark.parametrize("name", ["eight_schools", "ark", "sblrc"])
@pytest.mark.slow
def test_reference_posteriors(name):
    if name not in posteriors.available():
        pytest.skip("needs posteriordb's data: set POSTERIORDB")
    posterior = posteriors.load(name)
    if name == "eight_schools":
        result = bj.smc(SCHOOLS, data=posterior.data)
    else:
        scale = dist.HalfCauchy(2.5) if name == "ark" else dist.HalfNormal(10)
        prior = {"beta": dist.Normal(0, 10).iid(posterior.dimension - 1), "sigma": scale}
        result = bj.smc(regression_likelihood, prior, data=posterior.data)
    score = scoring.score(posterior.report(result.unconstrained), posterior.reference)
    assert result.converged and max(score.z_mean, score.z_spread) < Z_LIMIT


@pytest.mark.slow
def test_the_evidence_has_no_bias_in_fifty_correlated_dimensions():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(80, 50)) + rng.normal(size=(80, 1))
    y = design @ rng.normal(size=50) + rng.normal(size=80)
    model = bj.Model(beta=dist.Normal(0, 1).iid(50), y=lambda beta, x: dist.Normal(x @ beta, 1))
    results = [bj.smc(model, data={"x": design, "y": y}, key=key) for key in range(8)]
    assert_calibrated(
        results, stats.multivariate_normal(cov=design @ design.T + np.eye(80)).logpdf(y)
    )


@pytest.mark.slow
def test_batches_must_share_their_parameters_and_prior():
    model = bj.Model(mu=lambda width: dist.Normal(0, width), y=lambda mu: dist.Normal(mu, 1))
    result = bj.smc(model, data={"width": 1.0, "y": 0.0}, num_moves=0)
    with pytest.raises(bj.ModelError, match="share their prior"):
        result.update({"width": 2.0, "y": 0.0})
    with pytest.raises(bj.ModelError, match="share their parameters"):
        result.update({"width": [1.0, 1.0], "y": [0.0, 0.0]})


@pytest.mark.slow
def test_a_variable_for_each_observation_cannot_come_in_batches():
    model = bj.Model(
        theta=lambda sigma: dist.Normal(0, 1).iid(len(sigma)),
        y=lambda theta, sigma: dist.Normal(theta, sigma),
    )
    data = {"y": [0.0, 1.0], "sigma": [1.0, 2.0]}
    with pytest.raises(bj.ModelError, match="'theta' belongs to the observations"):
        bj.smc(model, data=data, num_moves=0).update(data)


@pytest.mark.slow
def test_walls_in_every_coordinate_shorten_the_paths():
    result = bj.smc(lambda x: jnp.where(jnp.all(x > 0), -x.sum(), -jnp.inf), dist.Normal().iid(4))
    assert_evidence(result, 4 * (0.5 + stats.norm.logsf(1)))
    inside = stats.truncnorm(1, np.inf, loc=-1)
    assert_moments(result.draws, inside.mean(), inside.std())


@pytest.mark.slow
def test_a_centred_hierarchy_keeps_the_neck_of_its_funnel():
    centred = bj.Model(
        mu=dist.Normal(0, 5),
        tau=dist.HalfCauchy(5),
        theta=lambda mu, tau: dist.Normal(mu, tau).iid(8),
        y=lambda theta, sigma: dist.Normal(theta, sigma),
    )
    data = posteriors.load("eight_schools").data
    taus = stats.halfcauchy(scale=5).ppf((np.arange(2000) + 0.5) / 2000)
    covariances = [25 + np.diag(data["sigma"] ** 2 + tau**2) for tau in taus]
    mass = np.array([stats.multivariate_normal(cov=c).pdf(data["y"]) for c in covariances])
    result = bj.smc(centred, data=data)
    assert_evidence(result, np.log(mass.mean()))
    assert_mean(result.draws["tau"] < 1, mass[taus < 1].sum() / mass.sum())


def unit_likelihood(x, y):
    return norm.logpdf(y, x).sum()


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((unit_likelihood,), {"data": 1.0}, "a log likelihood and a prior"),
        ((unit_likelihood, {"x": 0.0}), {"data": 1.0}, "'x'"),
        ((unit_likelihood, dist.Normal()), {"data": [0, np.nan]}, r"NaN or missing at index \[1\]"),
        ((lambda x: -x, dist.Normal().iid(2)), {}, r"shape \(2,\).*sum"),
        ((COUNTS,), {"data": {"y": [1, -1]}}, r"y.*\[1\]"),
        ((COUNTS,), {"data": {"yy": [1]}}, "Did you mean 'y'"),
        ((COUNTS,), {"temperatures": [0.5, 0.2, 1]}, "rise from above 0"),
        ((bj.Model(mu=dist.Flat(), y=lambda mu: dist.Normal(mu)),), {"data": {"y": 1}}, "proper"),
        ((bj.Model(z=dist.Bernoulli(0.5).iid(500)),), {}, "'z' hold 500"),
    ],
)
def test_bad_input_is_named(arguments, options, message):
    with pytest.raises(bj.ModelError, match=message):
        bj.smc(*arguments, **options)


@pytest.mark.slow
def test_a_prior_that_changes_between_calls_is_drawn_from_afresh():
    centre = np.zeros(())
    model = bj.Model(mu=lambda: dist.Normal(centre, 1))
    for value in (0.0, 50.0):
        centre[...] = value
        for prior in (model, {"mu": dist.Normal(value, 1)}):
            result = bj.smc(lambda p: 0 * p["mu"], prior, num_moves=0)
            assert result.draws["mu"].mean() == pytest.approx(value, abs=4.5 / 4000**0.5)
