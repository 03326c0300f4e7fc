import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import Z_LIMIT
from scipy import stats

import bayesjax as bj
from bayesjax import approximate
from bayesjax.approximate import BernoulliMixture, GaussianMixture

WORKED = GaussianMixture([0.3, 0.7], [-1, 2], [1, 1.44])
X = np.array([-2, -1, 0, 1.5, 2, 3.5])
STEPPED = [[0.415762202, 0.584237798], [-1.14216332, 1.95388762], [0.679656646, 1.47419908]]


def blobs(centres, sizes):
    noise = np.random.default_rng(0).normal(size=(sum(sizes), len(centres[0])))
    return np.repeat(centres, sizes, 0) + noise


THREE = blobs([[0, 0], [4, 1], [1, 5]], [300, 200, 100]) @ [[1, 0.5], [0, 1]]


def test_worked_densities_and_responsibilities():
    np.testing.assert_allclose(np.exp(WORKED.log_prob(0)), 0.130619548)
    np.testing.assert_allclose(
        WORKED.responsibilities([0, 1e4]), [[0.555745432, 0.444254568], [0, 1]]
    )
    classes = BernoulliMixture([0.4, 0.6], [[0.9, 0.2, 0.7], [0.2, 0.5, 0.6]])
    np.testing.assert_allclose(np.exp(classes.log_prob([1, 0, 1])), 0.2376)
    np.testing.assert_allclose(classes.responsibilities([1, 0, 1])[0], 28 / 33)
    certain = BernoulliMixture([0.4, 0.6], [[1, 0, 0], [0, 0, 1]])
    assert certain.log_prob([1, 0, 1]) == -np.inf and certain.log_prob([1, 0, 0]) == np.log(0.4)


def test_one_worked_step_in_a_fit_and_under_jit():
    with pytest.warns(bj.ConvergenceWarning, match="max_steps"):
        fit = approximate.gaussian_mixture(X, WORKED, max_steps=1)
    assert not fit.converged
    np.testing.assert_allclose(jax.tree.leaves(fit.mixture), STEPPED)
    np.testing.assert_allclose(fit.history, [-11.898765, -11.5744171])
    np.testing.assert_allclose(jax.tree.leaves(jax.jit(WORKED.em_step)(X)), STEPPED, 1e-5)


@pytest.mark.parametrize("form", ["full", "diagonal"])
def test_a_fit_is_the_maximum_that_scikit_learn_finds(form):
    peer = pytest.importorskip("sklearn.mixture").GaussianMixture(
        3, covariance_type=form[:4], tol=1e-13, reg_covar=0, max_iter=5000, random_state=0
    )
    peer.fit(THREE)
    fit = approximate.gaussian_mixture(THREE, 3, covariance=form, tolerance=1e-13)
    ours, theirs = np.argsort(fit.mixture.weights), np.argsort(peer.weights_)
    np.testing.assert_allclose(fit.mixture.covariances[ours], peer.covariances_[theirs], atol=1e-4)
    np.testing.assert_allclose(
        fit.responsibilities(THREE)[:, ours], peer.predict_proba(THREE)[:, theirs], atol=1e-4
    )
    np.testing.assert_allclose(
        2 * (fit.mixture.num_parameters - fit.log_likelihood), peer.aic(THREE)
    )
    assert np.diff(fit.history).min() > -1e-9


def test_units_and_offsets_change_nothing_and_compile_nothing(compiles):
    fit = approximate.gaussian_mixture(THREE, 3)
    compiles.clear()
    moved = approximate.gaussian_mixture(THREE * [1e-6, 1e6] + [1, 1e12], 3, key=1)
    assert not compiles and abs(moved.log_likelihood - fit.log_likelihood) < 0.01


@pytest.mark.parametrize("form", ["full", "diagonal"])
def test_narrow_clusters_far_apart_keep_their_widths(form):
    x = blobs([[0, 0], [1e6, 1e6], [-1e6, 1e6]], [200] * 3)
    mixture = approximate.gaussian_mixture(x, 3, covariance=form).mixture
    expected = np.cov(x[:200].T, bias=True) if form == "full" else x[:200].var(0)
    np.testing.assert_allclose(
        mixture.covariances[mixture.means[:, 1].argmin()], expected, atol=1e-5
    )


def test_a_small_distant_cluster_is_found_among_many_rows():
    x = blobs([[0, 0], [6, 0], [60, 60]], [25_000, 25_000, 12])
    fit = approximate.gaussian_mixture(x, 3)
    np.testing.assert_allclose(fit.mixture.weights.min() * len(x), 12)
    np.testing.assert_allclose(fit.log_likelihood, fit.mixture.log_prob(x).sum())


def test_weights_count_as_repeats():
    start = approximate.gaussian_mixture(THREE, 3).mixture
    weighted = approximate.gaussian_mixture(THREE, start, weights=[2, 0] * 300)
    repeated = approximate.gaussian_mixture(np.repeat(THREE[::2], 2, 0), start)
    np.testing.assert_allclose(weighted.history, repeated.history)


@pytest.mark.parametrize(
    "column", [np.full(600, 0.1), 2 * THREE[:, 0]], ids=["constant", "dependent"]
)
def test_a_collapse_is_reported_and_added_variance_cures_it(column):
    x = np.column_stack([THREE[:, 0], column])
    with pytest.warns(bj.ConvergenceWarning, match="collapsed.*column 1"):
        assert not approximate.gaussian_mixture(x, 3).converged
    assert approximate.gaussian_mixture(x, 3, added_variance=0.01).converged


def test_more_components_than_distinct_values_is_a_collapse():
    with pytest.warns(bj.ConvergenceWarning, match="collapsed"):
        approximate.gaussian_mixture([1, 1, 1, 2, 2, 2], 3)


def test_latent_classes_are_recovered():
    rng = np.random.default_rng(0)
    truth = BernoulliMixture([0.3, 0.7], np.array([[0.9] * 8 + [0], [0.1] * 8 + [0]]))
    x = rng.random((3000, 9)) < truth.probs[rng.choice(2, 3000, p=truth.weights)]
    fit = approximate.bernoulli_mixture(x, 2)
    found = fit.mixture.probs[np.argsort(fit.mixture.weights)]
    np.testing.assert_allclose(found, truth.probs, atol=Z_LIMIT * (0.09 / 900) ** 0.5)
    assert fit.log_likelihood > truth.log_prob(x).sum() and np.diff(fit.history).min() > -1e-9


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: approximate.gaussian_mixture([1, None, 3], 1), r"x\[1\] is nan"),
        (lambda: approximate.gaussian_mixture(X, 7), "x has 6 rows"),
        (lambda: approximate.gaussian_mixture(X, 0), "components is 0"),
        (lambda: approximate.gaussian_mixture(X, 2, covariance="tied"), "covariance is 'tied'"),
        (lambda: approximate.gaussian_mixture(THREE, WORKED), "points of shape"),
        (lambda: approximate.bernoulli_mixture([[0, 2]], 1), r"x\[0, 1\] is 2"),
        (lambda: GaussianMixture([0.5, 0.5], [0, 1], [1, 0]).log_prob(0), r"covariances\[1\] is 0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(bj.ModelError, match=message):
        call()


def log_components(params, x):
    weights = jnp.stack([params["weight"], 1 - params["weight"]])
    sds = params["variances"] ** 0.5
    return jnp.log(weights) + jax.scipy.stats.norm.logpdf(x[:, None], params["means"], sds)


def test_monte_carlo_em_tends_to_the_exact_step():
    with pytest.warns(bj.ConvergenceWarning, match="not settled"):
        found = approximate.monte_carlo_em(
            lambda params, z, x: jnp.where(z, *log_components(params, x).T[::-1]).sum(),
            {"weight": 0.3, "means": np.array([-1, 2.0]), "variances": np.array([1, 1.44])},
            draw_hidden=lambda key, params, x: jax.random.categorical(
                key, log_components(params, x)
            ),
            data=X,
            constraints={
                "weight": bj.constraints.unit_interval,
                "variances": bj.constraints.positive,
            },
            num_draws=40_000,
            max_steps=1,
        ).estimate
    # One draw moves each of these by a standard deviation of under 1.
    expected = [STEPPED[0][0], *STEPPED[1], *STEPPED[2]]
    found = [found["weight"], *found["means"], *found["variances"]]
    np.testing.assert_allclose(found, expected, atol=Z_LIMIT / 200)


def test_monte_carlo_em_finds_the_marginal_maximum_within_its_error(compiles):
    def log_joint(params, z, y):
        return (
            jax.scipy.stats.norm.logpdf(z, params["mean"], params["sd"]).sum()
            - ((y - z) ** 2).sum() / 2
        )

    def draw_hidden(key, params, y):
        share = params["sd"] ** 2 / (1 + params["sd"] ** 2)
        return (
            params["mean"]
            + share * (y - params["mean"])
            + share**0.5 * jax.random.normal(key, y.shape)
        )

    for shift in (0, 50):
        compiles.clear()
        y = shift + 2 * stats.norm.ppf(np.linspace(0.01, 0.99, 50))
        fit = approximate.monte_carlo_em(
            log_joint,
            {"mean": 9.0, "sd": 1.0},
            draw_hidden=draw_hidden,
            data=y,
            constraints={"sd": bj.constraints.positive},
        )
        for name, exact in {"mean": y.mean(), "sd": (y.var() - 1) ** 0.5}.items():
            assert abs(fit.estimate[name] - exact) < Z_LIMIT * fit.monte_carlo_error[name] < 0.05
    assert not compiles


@pytest.mark.parametrize("spread", [np.ones(40), np.eye(40)], ids=["diagonal", "full"])
def test_a_step_in_many_dimensions_and_blocks(spread):
    x = blobs([np.zeros(40), np.full(40, 0.3)], [500, 503])
    start = GaussianMixture([0.5, 0.5], x[[0, -1]] / 3, [spread, 1.2 * spread])
    terms = np.stack(
        [stats.norm.pdf(x, m, s**0.5).prod(1) for m, s in zip(start.means, [1, 1.2], strict=True)]
    )
    expected = np.cov(x.T, aweights=terms[0] / terms.sum(0), bias=True)
    found = start.em_step(x).covariances[0]
    np.testing.assert_allclose(found, expected if spread.ndim == 2 else expected.diagonal())


def test_monte_carlo_em_reports_a_weight_that_is_stuck_at_zero():
    with pytest.warns(bj.ConvergenceWarning, match="boundary"):
        approximate.monte_carlo_em(
            lambda weight, z: jnp.log(jnp.where(z, weight, 1 - weight)),
            1e-4,
            draw_hidden=jax.random.bernoulli,
            constraints=bj.constraints.unit_interval,
            num_draws=2,
        )
