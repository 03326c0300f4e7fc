import jax
import numpy as np
import pytest
from checks import assert_moments
from scipy import stats

import bayesjax as bj
from bayesjax.approximate import histogram, kde

X = [-2, -1, 0, 1.5, 2, 3.5]


def test_worked_values():
    np.testing.assert_allclose(kde(X, 0.8)(1), 0.148825478)
    bars = histogram(X, [-3, -1.5, 2.5, 4])
    np.testing.assert_allclose(bars.densities, [1 / 9, 1 / 6, 1 / 9])
    np.testing.assert_allclose(
        bars([-4, -3, -1.5, 4, 5, np.nan]), [0, 1 / 9, 1 / 6, 1 / 9, 0, np.nan]
    )


@pytest.mark.parametrize(("dimension", "rule"), [(1, "silverman"), (3, "scott"), (20, "scott")])
def test_weighted_estimates_match_scipy(dimension, rule):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(700, dimension)) @ rng.normal(size=(dimension, dimension)) + 1000
    weights = rng.random(600)
    found = kde(x[:600], rule, weights=weights).log_prob(x[600:])
    np.testing.assert_allclose(
        found, stats.gaussian_kde(x[:600].T, rule, weights).logpdf(x[600:].T)
    )


def test_far_tails_keep_their_log_density():
    found = kde([0.0], 1).log_prob([[100, np.inf], [-1e4, np.nan]])
    np.testing.assert_allclose(found, stats.norm.logpdf([[100, np.inf], [-1e4, np.nan]]))


def test_memory_does_not_grow_with_the_number_of_pairs_even_for_a_gradient():
    values = jax.ShapeDtypeStruct((100_000,), np.float32)
    score = jax.value_and_grad(lambda width, x, queries: kde(x, width).log_prob(queries).sum())
    program = jax.jit(score).lower(1.0, values, values).compile()
    assert program.memory_analysis().temp_size_in_bytes < 50 * 100_000 * 4


def test_a_batch_of_estimates_under_vmap():
    batch = np.array([X, np.square(X)])
    found = jax.jit(jax.vmap(lambda x: (kde(x)(1.0), histogram(x, 3)(1.0))))(batch)
    expected = [[stats.gaussian_kde(x)(1)[0] for x in batch], [histogram(x, 3)(1) for x in batch]]
    np.testing.assert_allclose(found, expected, 1e-5)


def test_draws_have_the_variance_of_the_data_plus_the_kernel():
    draws = kde(X, 0.8).sample(0, 20_000)
    assert_moments(draws[None], np.mean(X), (np.var(X) + 0.64) ** 0.5)


def test_an_estimate_ignores_later_changes_to_the_data():
    x = np.array(X)
    estimate = kde(x, 0.8)
    x += 5
    np.testing.assert_allclose(estimate(1), 0.148825478)


def test_values_outside_the_edges_still_count_towards_the_total():
    np.testing.assert_allclose(histogram(X, [-1, 3], weights=[1, 1, 1, 1, 1, 5]).probs, 0.4)


@pytest.mark.parametrize("x", [[3.0], [0] * 99 + [1], [*range(99), 1e15]])
def test_default_bins_cope_with_ties_and_outliers(x):
    bars = histogram(x)
    assert len(bars.probs) <= 20
    np.testing.assert_allclose(bars.densities @ np.diff(bars.edges), 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kde([0.1] * 7), "no width"),
        (lambda: kde([1.0]), "no width"),
        (lambda: kde(np.outer(X, [1, 3])), "no width"),
        (lambda: kde(X, 0), "bandwidth is 0"),
        (lambda: kde(X, "scot"), "bandwidth is 'scot'"),
        (lambda: kde([1, np.nan]), r"x\[1\] is nan"),
        (lambda: kde(X, weights=[1, 2]), r"weights has shape \(2,\)"),
        (lambda: kde(np.eye(2), 1)(X), "2 coordinates"),
        (lambda: histogram(X, [1, 0]), "rising"),
        (lambda: histogram(X, 2.5), "bins is 2.5"),
        (lambda: histogram([]), "x has shape"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(bj.ModelError, match=message):
        call()
