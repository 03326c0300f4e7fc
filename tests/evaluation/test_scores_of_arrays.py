"""Criteria of pointwise log likelihoods, against exact values and ArviZ."""

import warnings

import arviz as az
import numpy as np
import pytest
import xarray
from scipy import special, stats

import bayesjax as bj
from bayesjax import evaluation
from bayesjax.evaluation import streams
from bayesjax.evaluation.likelihoods import Terms
from bayesjax.evaluation.uniformity import uniformity_p_values

Y = np.array([1.2, 0.4, 2.1, 1.6, -0.3])


def terms_at(mu):
    return stats.norm.logpdf(Y, np.asarray(mu)[..., None])


@pytest.fixture(scope="module")
def exact_terms():
    """At evenly spaced quantiles of the posterior under a N(0, 4) prior, which have no noise."""
    return terms_at(stats.norm(20 / 21, np.sqrt(4 / 21)).ppf((np.arange(400_000) + 0.5) / 400_000))


def rough_terms(count=60, seed=0):
    """Of four chains, with k-hats from negative to over 1."""
    mu = np.random.default_rng(seed).normal(size=(4, 500, 1))
    return stats.norm.logpdf(np.linspace(0, 3, count), mu * np.linspace(0.02, 1.5, count))


def quietly(function, *args, **kwargs):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(*args, **kwargs)


def test_criteria_of_a_normal_mean_have_their_exact_values(exact_terms):
    near = {"abs": 2e-4}
    assert evaluation.aic(terms_at(1.0), num_parameters=1).deviance == pytest.approx(14.8493853)
    assert evaluation.bic(terms_at(1.0), num_parameters=1).deviance == pytest.approx(14.4588232)
    by_mean = evaluation.dic(exact_terms, at_mean=terms_at(20 / 21))
    assert (by_mean.deviance, by_mean.penalty) == pytest.approx((14.7654851, 20 / 21), **near)
    by_variance = evaluation.dic(exact_terms, at_mean=terms_at(20 / 21), penalty="variance")
    assert by_variance.deviance == pytest.approx(14.717974, **near)
    assert by_variance.penalty == pytest.approx(0.928625418, **near)
    assert evaluation.log_predictive(exact_terms).elpd == pytest.approx(-6.57253804, **near)
    waic = bj.waic(exact_terms)
    assert (waic.deviance, waic.penalty) == pytest.approx((14.7250869, 0.790005399), **near)
    assert bj.loo(exact_terms).elpd == pytest.approx(-7.39055644, abs=1e-3)
    assert evaluation.deviance(exact_terms).mean() == pytest.approx(12.8607232 + 20 / 21, **near)


def test_errors_of_given_predictions():
    predictions = [1, 0.5, 1.8, 1.5, 0.2]
    assert evaluation.mse(predictions, data=Y) == pytest.approx(0.08)
    assert evaluation.r2(predictions, data=list(Y)) == pytest.approx(0.890710383)
    with pytest.raises(bj.ModelError, match=r"\(5,\).*\(5, 1\)"):
        evaluation.mse(Y[:, None], data=Y)
    with pytest.raises(bj.ModelError, match="all equal"):
        evaluation.r2([1, 2], data=[1, 1])


@pytest.mark.parametrize("efficiency", [1.0, 0.3])
def test_loo_agrees_with_arviz(efficiency):
    terms = rough_terms()
    groups = {
        "posterior": xarray.Dataset({"mu": (("chain", "draw"), terms[..., 0])}),
        "log_likelihood": xarray.Dataset({"y": (("chain", "draw", "i"), terms)}),
    }
    is_old = az.__version__.startswith("0.")
    tree = az.InferenceData(**groups) if is_old else xarray.DataTree.from_dict(groups)
    theirs = quietly(az.loo, tree, pointwise=True, reff=efficiency)
    with pytest.warns(bj.ConvergenceWarning, match=r"k-hat is over 0.70 for \d+ of 60"):
        ours = bj.loo(terms, relative_efficiency=efficiency)
    assert not ours.converged and ours.k_hat.min() < 0.2 and ours.k_hat.max() > 1
    # ArviZ 0 rounds the length of the tail up, and so smooths one weight more.
    np.testing.assert_allclose(ours.k_hat, theirs.pareto_k, atol=0.06 if is_old else 1e-6)
    trusted = ours.k_hat < 0.7
    their_terms = np.asarray(theirs.loo_i if is_old else theirs.elpd_i)
    np.testing.assert_allclose(
        ours.pointwise[trusted], their_terms[trusted], atol=0.02 if is_old else 1e-8
    )
    assert ours.se == pytest.approx(theirs.se, rel=0.02)


def test_loo_from_tails_equals_loo_from_all_weights():
    terms = rough_terms().reshape(2000, -1) * np.r_[np.ones(58), 1e3, 0] - 5e4
    smoothed = bj.diagnostics.pareto_smooth(-terms)
    score = quietly(bj.loo, terms)
    np.testing.assert_allclose(score.pointwise, special.logsumexp(smoothed[0] + terms, axis=0))
    np.testing.assert_allclose(score.k_hat, smoothed.k_hat, atol=1e-9)
    in_sample = special.logsumexp(terms, axis=0, b=1 / 2000).sum()
    assert score.penalty == pytest.approx(in_sample - score.elpd)


@pytest.mark.parametrize("method", [bj.loo, bj.waic, evaluation.log_predictive])
def test_scores_do_not_depend_on_how_the_draws_are_chunked(method, monkeypatch):
    terms = rough_terms().reshape(2000, 6, 10)
    whole, sizes = quietly(method, terms[None]), []

    def read(part):
        sizes.append(len(terms[part]))
        return {"y": terms[part]}

    stream = streams.Stream((2000,), {"y": (6, 10)}, read)
    monkeypatch.setattr(streams, "_VALUES_PER_CHUNK", 60 * 111)
    monkeypatch.setattr(evaluation.pointwise, "read_terms", lambda *_: Terms(stream))
    chunked = quietly(method, None)
    assert max(sizes) < 150 and sum(sizes) == 2000 and chunked.pointwise.shape == (6, 10)
    np.testing.assert_allclose(chunked.pointwise, whole.pointwise, rtol=1e-10)


def test_the_input_is_left_as_it_was():
    terms = rough_terms(1)
    before = terms.copy()
    bj.loo(terms), bj.waic(terms)
    np.testing.assert_array_equal(terms, before)


def test_waic_and_dic_say_when_they_fail():
    with pytest.warns(bj.ConvergenceWarning, match="variance is over 0.4"):
        assert not bj.waic(rough_terms()).converged
    with pytest.warns(bj.ConvergenceWarning, match="between two modes"):
        evaluation.dic(rough_terms(), at_mean=-1e4)
    with pytest.warns(bj.ConvergenceWarning, match="more draws"):
        assert np.isfinite(bj.loo(rough_terms()[0, :3]).elpd)


@pytest.mark.parametrize("method", [bj.loo, bj.waic])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_term_that_is_not_finite_is_named(method, value):
    terms = rough_terms()
    terms[2, 17, 5] = value
    with pytest.raises(bj.ModelError, match=r"1 of 60 observations \(y\[5\]\)"):
        method({"y": terms})


@pytest.mark.parametrize("bad", [None, "fit", np.zeros(5), np.zeros((9, 0)), np.zeros((1, 5)), {}])
def test_unusable_arrays_are_refused(bad):
    with pytest.raises(bj.ModelError, match="loo"):
        bj.loo(bad)


@pytest.mark.parametrize("method", ["loo", "waic"])
def test_the_better_model_is_first_on_both_scales(method, exact_terms):
    terms = exact_terms[50::100]
    worse = terms - [1, 0, 2, 0, 1]
    table = evaluation.compare({"worse": worse, "<b>$é$": terms}, method)
    assert table.rows == ("<b>$é$", "worse")
    assert np.diff(table.column("elpd")) < 0 < np.diff(table.column("deviance"))
    assert table["worse", "difference"] == pytest.approx(-4)
    assert table["worse", "difference_se"] == pytest.approx(np.sqrt(5 * np.var([1, 0, 2, 0, 1])))
    assert "<b>$é$" in repr(table) and "&lt;b&gt;$é$" in table._repr_html_()
    assert table.to_frame().loc["<b>$é$", "weight"] == pytest.approx(1)


def test_only_like_scores_are_compared(exact_terms):
    terms = exact_terms[50::100]
    with pytest.raises(bj.ModelError, match="different methods"):
        evaluation.compare([bj.loo(terms), bj.waic(terms)])
    with pytest.raises(bj.ModelError, match="numbers of observations"):
        evaluation.compare([terms, terms[:, :4]])


def test_stacking_weights_sum_to_one_in_the_hard_cases():
    base = np.random.default_rng(0).normal(size=1000)
    weights = evaluation.stacking_weights
    np.testing.assert_allclose(weights([base, base]), [0.5, 0.5], atol=1e-4)
    np.testing.assert_allclose(weights([base - 5e4, base]), [0, 1], atol=1e-9)
    np.testing.assert_allclose(weights([base - 1e6] * 2 + [base - 2e6]), [0.5, 0.5, 0], atol=1e-4)
    apart = np.where(np.arange(1000) < 300, [[0], [-np.inf]], [[-800], [0]])
    np.testing.assert_allclose(weights(apart), [0.3, 0.7], atol=1e-9)


def test_stacking_weights_are_optimal():
    random = np.random.default_rng(1)
    terms = stats.norm.logpdf(random.standard_t(3, 500), *random.uniform(0.1, 3, (2, 12, 1)))
    weights = evaluation.stacking_weights(terms)
    slopes = (np.exp(terms) / (weights @ np.exp(terms))).mean(axis=1)
    assert weights.sum() == pytest.approx(1) and weights.min() >= 0 and slopes.max() < 1 + 1e-8


def test_the_uniformity_test_has_its_stated_size():
    counts = np.random.default_rng(0).multinomial(100, np.full(20, 0.05), size=20_000)
    p_values = uniformity_p_values(counts)
    for level in np.quantile(p_values, [0.01, 0.1, 0.5], method="lower"):
        assert stats.binomtest(np.sum(p_values <= level), 20_000, level).pvalue > 1e-5
    assert uniformity_p_values(np.array([[200] + [0] * 19]))[0] < 1e-100
