"""Predictions, criteria, cross-validation and ArviZ, on fits whose answers are known."""

import tracemalloc

import arviz as az
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from checks import Z_LIMIT, assert_mean, assert_moments
from scipy import stats

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax import evaluation
from bayesjax.evaluation import streams

Y = np.array([1.2, 0.4, 2.1, 1.6, -0.3])
MEAN = bj.Model(mu=dist.Normal(0, 2), y=lambda mu: dist.Normal(mu, 1))
GROUPS = bj.Model(
    slope=dist.Normal(0, 1),
    effect=lambda num_groups: dist.Normal(0, 1).iid(num_groups),
    line=lambda effect, slope, group, x: effect[group] + slope * x,
    y=lambda line: dist.Normal(line, 0.5),
)


def design(x, group):
    return np.column_stack([x, np.eye(3)[group]])


def exact_prediction(data, x, group, used=slice(None)):
    """The mean and sd of y at new inputs, given the rows `used` of the data."""
    known, new = design(data["x"], data["group"])[used], design(x, group)
    covariance = np.linalg.inv(np.eye(4) + 4 * known.T @ known)
    mean = new @ covariance @ (4 * known.T @ data["y"][used])
    return mean, np.sqrt(0.25 + np.sum(new @ covariance * new, axis=1))


def exact_held_out(data, labels):
    terms = np.empty(len(labels))
    for held in np.equal.outer(np.unique(labels), labels):
        moments = exact_prediction(data, data["x"][held], data["group"][held], ~held)
        terms[held] = stats.norm.logpdf(data["y"][held], *moments)
    return terms


def assert_log_means(found, expected, densities):
    """Within the Monte Carlo error of the logs of the means of `densities`."""
    error = bj.diagnostics.mcse_mean(densities) / densities.mean(axis=(0, 1))
    assert np.all(np.abs(found - expected) < Z_LIMIT * error)


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    x, group = random.normal(size=45), np.arange(45) % 3
    y = design(x, group) @ [0.7, -1, 0, 1.5] + 0.5 * random.normal(size=45)
    return {"x": x, "group": group, "y": y, "num_groups": 3}


@pytest.fixture(scope="module")
def fit(data):
    return bj.sample(GROUPS, data=data)


@pytest.fixture(scope="module")
def mean_fit():
    return bj.sample(MEAN, data={"y": Y}, num_draws=10_000)


@pytest.fixture(scope="module")
def count_fit():
    """With a masked outcome, and a covariate whose gap is imputed."""
    model = bj.Model(
        centre=dist.Normal(0, 1),
        x=lambda centre: dist.Normal(centre, 1),
        rate=dist.Gamma(2, 0.5),
        y=lambda rate, x: dist.Poisson(rate * jnp.exp(0.1 * x)),
    )
    x = np.ma.masked_invalid([0.3, -1, np.nan, 0.5, 0, 1])
    return bj.sample(model, data={"x": x, "y": np.ma.masked_less([5, 0, 7, -1, 4, 3], 0)})


def test_wide_logistic_priors_heap_probability_at_both_ends():
    model = bj.Model(
        beta=lambda scale: dist.Normal(0, scale).iid(2),
        p=lambda beta: 1 / (1 + jnp.exp(-beta.sum())),
    )
    for scale, share in ((100.0, 0.974079374), (10.0, 0.745238561), (2.0, 0.10424351)):
        p = evaluation.prior_predict(model, data={"scale": scale}, num_draws=20_000)["p"]
        assert_mean((p < 0.01) | (p > 0.99), share)


def test_a_prediction_averages_outputs_and_not_weights():
    model = bj.Model(w=dist.Normal(1, 1), y=lambda w, x: dist.Bernoulli(logits=w * x))
    fit = bj.sample(model, data={"x": 0.0, "y": 1})  # x = 0 says nothing of w
    error = bj.diagnostics.mcse_mean(1 / (1 + np.exp(-2 * fit.draws["w"])))
    mean = evaluation.predictive_moments(fit, data={"x": 2.0})["y"].mean
    assert abs(mean - 0.775200245) < Z_LIMIT * error < 0.880797078 - 0.775200245
    assert np.exp(evaluation.log_predictive(fit, data={"x": 2.0, "y": 1}).elpd) == pytest.approx(
        mean
    )
    assert_mean(evaluation.predict(fit, data={"x": 2.0})["y"], 0.775200245)


def test_criteria_of_a_fit_have_their_exact_values(mean_fit):
    terms = stats.norm.logpdf(Y, mean_fit.draws["mu"][..., None])
    np.testing.assert_allclose(evaluation.log_likelihood(mean_fit)["y"], terms)
    assert evaluation.aic(mean_fit).deviance == pytest.approx(14.8493853)
    assert evaluation.bic(mean_fit).deviance == pytest.approx(14.4588232)
    assert_mean(evaluation.deviance(mean_fit), 12.8607232 + 20 / 21)
    squares = ((Y - mean_fit.draws["mu"][..., None]) ** 2).sum(axis=-1)
    np.testing.assert_allclose(evaluation.residual_deviance(mean_fit), squares)
    at_mean = stats.norm.logpdf(Y, mean_fit.mean["mu"])
    for penalty in ("mean", "variance"):
        expected = evaluation.dic(terms, at_mean=at_mean, penalty=penalty).deviance
        assert evaluation.dic(mean_fit, penalty=penalty).deviance == pytest.approx(expected)
    assert bj.waic(mean_fit).elpd == pytest.approx(bj.waic(terms).elpd)
    error = 2 * bj.diagnostics.mcse_mean(evaluation.deviance(mean_fit))
    assert abs(evaluation.dic(mean_fit).deviance - 14.7654851) < Z_LIMIT * error
    assert abs(bj.waic(mean_fit).deviance - 14.7250869) < Z_LIMIT * error
    assert abs(evaluation.kfold(mean_fit, folds=5).elpd + 7.39055644) < Z_LIMIT * 0.03


def test_both_deviances_at_a_poisson_maximum():
    counts = np.array([5, 9, 0, 7, 14])
    model = bj.Model(rate=dist.Gamma(2, 0.5), y=lambda rate: dist.Poisson(rate))
    best = bj.approximate.mle(model, data={"y": counts})
    plain = -2 * stats.poisson.logpmf(counts, 7).sum()
    assert evaluation.deviance(best) == pytest.approx(plain)
    saturated = stats.poisson.logpmf(counts, counts).sum()
    assert evaluation.residual_deviance(best) == pytest.approx(plain + 2 * saturated)
    assert evaluation.bic(best).deviance == pytest.approx(plain + np.log(5))
    with pytest.raises(bj.ModelError, match="maximum of the likelihood"):
        evaluation.aic(bj.approximate.map_estimate(model, data={"y": counts}))


def test_loo_agrees_with_exact_leave_one_out(fit, data):
    score = bj.loo(fit)
    inverse = np.exp(-evaluation.log_likelihood(fit)["y"])
    assert_log_means(score.pointwise, exact_held_out(data, np.arange(45)), inverse)
    assert score.converged and score.penalty == pytest.approx(4, abs=1.5)


def test_folds_match_exact_refits_and_share_one_program(fit, data, compiles):
    labels = np.arange(45) // 9
    score = evaluation.kfold(fit, folds=labels)
    # A held-out density varies about as much as the inverse of an in-sample one.
    inverse = np.exp(-evaluation.log_likelihood(fit)["y"])
    error = bj.diagnostics.mcse_mean(inverse) / inverse.mean(axis=(0, 1))
    assert np.all(np.abs(score.pointwise - exact_held_out(data, labels)) < Z_LIMIT * 2 * error)
    compiles.clear()
    shuffled = evaluation.kfold(GROUPS, data=data, folds=3, key=1)
    assert not compiles and shuffled.pointwise.shape == (45,) and shuffled.elpd != score.elpd


def test_predictions_on_the_fitted_inputs(fit, data):
    draws = evaluation.predict(fit)
    assert list(draws) == ["y"] and draws["y"].shape == (4, 1000, 45)
    mean, sd = exact_prediction(data, data["x"], data["group"])
    assert_moments(draws["y"], mean, sd)
    assert evaluation.mse(fit) == pytest.approx(np.mean((data["y"] - mean) ** 2), rel=0.01)
    assert evaluation.r2(fit) == pytest.approx(evaluation.r2(fit.mean["line"], data=data["y"]))
    explained = fit.draws["line"].var(axis=-1, ddof=1)
    np.testing.assert_allclose(evaluation.bayes_r2(fit), explained / (explained + 0.25))


@pytest.mark.parametrize("container", [dict, pd.DataFrame, pl.DataFrame])
def test_predictions_on_new_inputs_keep_the_group_effects(fit, data, container):
    new = {"x": [3.0, -1.0], "group": [2, 0]}
    mean, sd = exact_prediction(data, **new)
    draws = evaluation.predict(fit, data=container(new))
    assert_moments(draws["y"], mean, sd)
    moments = evaluation.predictive_moments(fit, data=container(new))["y"]
    np.testing.assert_allclose(moments.mean, draws["line"].mean(axis=(0, 1)))
    np.testing.assert_allclose(moments.sd**2, draws["line"].var(axis=(0, 1)) + 0.25)
    held_out = container(new | {"y": [3.0, -1.5]})
    densities = np.exp(evaluation.log_likelihood(fit, data=held_out)["y"])
    found = evaluation.log_predictive(fit, data=held_out).pointwise
    assert_log_means(found, stats.norm.logpdf([3.0, -1.5], mean, sd), densities)


def test_new_inputs_and_keys_compile_nothing_and_are_never_stale(fit, compiles):
    def predict(x, key, **outcome):
        return evaluation.predict(
            fit, data={"x": [x], "group": [1]} | outcome, key=key, num_draws=50
        )

    first = predict(1.0, 0)
    compiles.clear()
    other, again = predict(2.0, 1), predict(1.0, 0)
    assert not compiles and first["y"].shape == (4, 50, 1)
    np.testing.assert_array_equal(first["y"], again["y"])
    np.testing.assert_array_equal(first["y"], predict(1.0, 0, y=[np.nan])["y"])
    np.testing.assert_allclose((other["line"] - first["line"])[..., 0], fit.draws["slope"][:, ::20])
    assert not np.allclose(other["y"] - other["line"], first["y"] - first["line"])


def test_new_groups_need_a_redraw(fit):
    new = {"x": [0.0], "group": [4], "num_groups": 5}
    with pytest.raises(bj.ModelError, match=r"'effect' shape \(5,\).*\(3,\).*redraw='effect'"):
        evaluation.predict(fit, data=new)
    assert_moments(evaluation.predict(fit, data=new, redraw="effect")["y"], 0, np.sqrt(1.25))


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"x": [0.0], "group": [3]}, "entry 3 of an axis of length 3"),
        ({"x": np.zeros(45)}, "lack 'group'"),
        ({"x": [0.0], "group": [0], "z": 1}, "names 'z'"),
        ({"x": [np.nan], "group": [0]}, "NaN"),
        ({"x": [np.nan], "group": [0], "y": [0.0]}, "NaN"),
        ([1.0], "dict or a data frame"),
    ],
)
def test_bad_new_inputs_are_refused(fit, new, message):
    with pytest.raises(bj.ModelError, match=message):
        evaluation.predict(fit, data=new)


def test_prior_predictions_take_the_shape_of_the_outcome(mean_fit):
    draws = evaluation.prior_predict(mean_fit, num_draws=4000)
    assert draws["y"].shape == (1, 4000, 5)
    assert_moments(draws["y"], 0, np.sqrt(5))
    assert_moments(draws["y"] - draws["mu"][..., None], 0, 1)
    with pytest.raises(bj.ModelError, match="proper prior"):
        evaluation.prior_predict(bj.Model(mu=dist.Flat()))


def test_masked_outcomes_are_predicted_but_not_scored(count_fit):
    draws = count_fit.draws
    x = np.where(np.arange(6) == 2, draws["x_missing"], [0.3, -1, 0, 0.5, 0, 1])
    rates = draws["rate"][..., None] * np.exp(0.1 * x)
    predicted = evaluation.predict(count_fit)
    assert list(predicted) == ["y"] and predicted["y"].dtype.kind == "i"
    assert_mean(predicted["y"] - rates, 0)
    terms = evaluation.log_likelihood(count_fit)
    assert terms["x"].shape == (4, 1000, 5)
    np.testing.assert_allclose(
        terms["y"], stats.poisson.logpmf([5, 0, 7, 4, 3], rates[..., [0, 1, 2, 4, 5]])
    )
    assert evaluation.log_predictive(count_fit).pointwise.shape == (10,)
    assert evaluation.kfold(count_fit, folds=2).pointwise.shape == (5,)
    assert 1.5 < evaluation.dic(count_fit).penalty < 2.5
    assert evaluation.mse(count_fit) > 0


def test_fits_of_other_observations_are_not_compared(mean_fit):
    other = bj.sample(MEAN, data={"y": Y / 2})
    with pytest.raises(bj.ModelError, match="different observations"):
        evaluation.compare({"y": mean_fit, "half": other})


def test_a_score_inherits_the_doubts_of_its_fit():
    short = bj.sample(MEAN, data={"y": Y / 10}, num_draws=20, check=False)
    with pytest.warns(bj.ConvergenceWarning, match="The fit cannot be trusted"):
        assert not bj.waic(short).converged


def test_loo_never_holds_the_pointwise_matrix(monkeypatch):
    fit = bj.sample(MEAN, data={"y": np.random.default_rng(0).normal(size=5000)})
    monkeypatch.setattr(streams, "_VALUES_PER_CHUNK", 2**16)
    tracemalloc.start()
    score = bj.loo(fit, relative_efficiency=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 5000 * 8 / 3 and score.penalty == pytest.approx(1, abs=0.2)


def test_arviz_reads_a_fit(fit):
    tree = fit.to_arviz(
        dims={"effect": "county", "y": ["house"], "x": "house"}, coords={"county": list("abc")}
    )
    assert tree.posterior["effect"].sel(county="c").shape == (4, 1000)
    assert {"lp", "diverging", "energy", "acceptance_rate"} <= set(tree.sample_stats.data_vars)
    for group in ("log_likelihood", "posterior_predictive", "prior_predictive", "observed_data"):
        assert tree[group]["y"].dims[-1] == "house"
    assert tree.prior["effect"].shape == (1, 500, 3) and tree.constant_data["x"].dims == ("house",)
    theirs = az.summary(tree, var_names=["effect"], round_to=6).loc["effect[b]"]
    ours = fit.summary().to_frame().loc["effect[1]"]
    assert (theirs["mean"], theirs["ess_bulk"]) == pytest.approx(
        (ours["mean"], ours["ess_bulk"]), rel=1e-3
    )
    score = az.loo(tree)
    assert bj.loo(fit).elpd == pytest.approx(
        score.elpd if hasattr(score, "elpd") else score.elpd_loo, abs=0.01
    )
    assert bj.loo(tree.log_likelihood["y"]).elpd == pytest.approx(bj.loo(fit).elpd, abs=0.01)


def test_arviz_gets_masked_data_and_a_fit_without_its_model(count_fit, tmp_path):
    tree = count_fit.to_arviz(dims={"y": "row"}, groups=["log_likelihood", "observed_data"])
    assert np.isnan(tree.observed_data["y"][3]) and tree.log_likelihood["y"].shape[2] == 5
    count_fit.save(tmp_path / "fit.npz")
    loaded = bj.load(tmp_path / "fit.npz")
    np.testing.assert_array_equal(loaded.to_arviz().posterior["rate"], count_fit.draws["rate"])
    with pytest.raises(bj.ModelError, match="bj.load"):
        bj.loo(loaded)


@pytest.mark.parametrize("method", ["auto", "metropolis"])
def test_arviz_gets_a_plain_function(method):
    def logdensity(params, data):
        return -0.5 * ((params["a/b"] - data) ** 2).sum() - 0.5 * params["<$σ$>"] ** 2

    init = {"a/b": np.zeros(2), "<$σ$>": 0.0}
    fit = bj.sample(logdensity, init, data=np.ones(2), method=method, check=False)
    assert "<$σ$>" in az.summary(fit.to_arviz()).index
    for call in (bj.loo, evaluation.predict, evaluation.aic):
        with pytest.raises(bj.ModelError, match="Model|mle"):
            call(fit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"efect": "county"}}, "Did you mean 'effect'"),
        ({"dims": {"effect": ["a", "b"]}}, r"shape \(3,\)"),
        ({"dims": {"effect": "county"}, "coords": {"county": [1, 2]}}, "length 3"),
        ({"coords": {"county": [1, 2, 3]}}, "not an axis"),
        ({"dims": {"effect": "slope"}}, "both a variable and an axis"),
    ],
)
def test_axes_that_do_not_match_are_refused(fit, options, message):
    with pytest.raises(bj.ModelError, match=message):
        fit.to_arviz(groups="posterior", **options)


def test_calibration_passes_a_right_model_and_fails_wrong_ones():
    options = {"data": {"y": Y}, "num_sets": 60, "false_alarm_rate": 1e-3, "num_draws": 300}
    result = evaluation.calibrate(MEAN, **options)
    assert result.converged and result.ranks.shape == (60, 2) and "Calibrated" in repr(result)
    noisy = bj.Model(mu=dist.Normal(0, 2), y=lambda mu: dist.Normal(mu, 3))
    with pytest.warns(bj.ConvergenceWarning, match="not uniform"):
        assert not evaluation.calibrate(MEAN, simulator=noisy, **options).converged


@pytest.mark.slow
def test_calibration_exposes_a_fit_that_ignores_the_data():
    deaf = bj.Model(mu=dist.Normal(0, 2), y=lambda mu: dist.Normal(mu, 1e3))
    with pytest.warns(bj.ConvergenceWarning, match="'log likelihood' are not uniform"):
        result = evaluation.calibrate(deaf, data={"y": Y}, simulator=MEAN, num_sets=60)
    assert result.p_values[0] > 1e-4


@pytest.mark.parametrize(
    ("law", "y", "best"),
    [
        (
            lambda t: dist.Binomial(5, logits=t),
            [0, 2, 5],
            lambda y: stats.binom.logpmf(y, 5, y / 5),
        ),
        (lambda t: dist.Bernoulli(logits=t), [0, 1, 1], lambda y: 0 * y),
        (
            lambda t: dist.GammaPoisson(3, jnp.exp(t)),
            [0, 2, 9],
            lambda y: stats.nbinom.logpmf(y, 3, 3 / (3 + y)),
        ),
        (
            lambda t: dist.Gamma(3, jnp.exp(t)),
            [0.5, 2, 9],
            lambda y: stats.gamma.logpdf(y, 3, scale=y / 3),
        ),
    ],
)
def test_the_saturated_model_of_each_family(law, y, best):
    estimate = bj.approximate.mle(bj.Model(t=dist.Normal(), y=law), data={"y": y})
    gap = evaluation.residual_deviance(estimate) - evaluation.deviance(estimate)
    assert gap == pytest.approx(2 * best(np.array(y)).sum(), abs=1e-9)


def test_a_gibbs_fit_of_a_discrete_variable():
    model = bj.Model(k=dist.DiscreteUniform(0, 2), y=lambda k: dist.Normal(k, 1))
    fit = bj.sample(model, data={"y": Y}, method="gibbs")
    likelihoods = stats.norm.pdf(Y, np.arange(3)[:, None])
    posterior = likelihoods.prod(axis=1) / likelihoods.prod(axis=1).sum()
    tree = fit.to_arviz()
    assert_mean(tree.posterior_predictive["y"], posterior @ np.arange(3))
    assert_mean(np.exp(tree.log_likelihood["y"]), posterior @ likelihoods)
    assert az.summary(tree).loc["k", "ess_bulk"] > 400
    with pytest.raises(bj.ModelError, match="'k' is discrete"):
        evaluation.dic(fit)


@pytest.mark.slow
def test_a_pymc_fit_is_scored_and_keeps_its_axes():
    pm = pytest.importorskip("pymc")
    with pm.Model(coords={"row": list("abcde")}) as model:
        pm.Normal("y", pm.Normal("mu", 0, 2), 1, observed=pm.Data("given", Y), dims="row")
    fit = bj.sample(bj.from_pymc(model))
    terms = stats.norm.logpdf(Y, fit.draws["mu"][..., None])
    np.testing.assert_allclose(fit.to_arviz().log_likelihood["y"].sel(row="b"), terms[..., 1])
    assert bj.waic(fit).elpd == pytest.approx(bj.waic(terms).elpd)
    assert evaluation.aic(fit).deviance == pytest.approx(14.8493853)
    pm.set_data({"given": 2 * Y}, model)
    with pytest.raises(bj.ModelError, match="changed since"):
        evaluation.aic(fit)
