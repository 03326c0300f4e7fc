import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distribution_cases import CONTINUOUS, COVARIANCE, DISCRETE, VECTORS, label
from numpy.testing import assert_allclose
from scipy import stats

from bayesjax import ModelError, constraints
from bayesjax import distributions as dist

EVERY = [case[0] for case in CONTINUOUS + DISCRETE + VECTORS] + [
    dist.LKJCholesky(3, [1, 2]),
    dist.Ordered(dist.Gamma([[1], [2]]).iid(1)),
    dist.Ordered(dist.Uniform().iid(3)),
    dist.MultivariateNormal(0, np.stack([COVARIANCE, np.eye(3)])),
    dist.Multinomial([3, 4], logits=[0, 1, 2]),
    dist.Categorical(np.eye(3)),
    dist.Categorical(np.eye(9)),
    dist.Mixture([0.5, 0.5], dist.Multinomial([[2], [3], [4]], np.eye(2))),
    dist.Mixture([0.5, 0.5], dist.Poisson([[1, 2], [3, 4], [5, 6]])),
]


@pytest.mark.parametrize("law", EVERY, ids=label)
@pytest.mark.parametrize(
    "wide", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["float32", "float64"]
)
def test_shapes_and_widths_follow_the_inputs(law, wide, x64):
    copies, dtype = law.iid(5, 4), np.float64 if wide else np.float32
    assert type(copies) is type(law) and copies.batch_shape == (5, 4, *law.batch_shape)

    def outputs(law):
        draws = law.sample(0, 7)
        return draws, law.log_prob(draws), law.log_prob(draws[0, 0, 0])

    given = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), copies)
    draws, terms, shared = jax.eval_shape(outputs, given)
    assert draws.shape == (7, *copies.batch_shape, *law.event_shape)
    assert terms.shape == (7, *copies.batch_shape) and shared.shape == copies.batch_shape
    assert terms.dtype == dtype and (draws.dtype == dtype or draws.dtype.kind == "i")


def operations(function, *args):
    return jax.make_jaxpr(function)(*args).eqns


def test_concrete_terms_are_folded_and_shared_ones_are_computed_once():
    x = np.ones(50, np.float32)
    assert len(operations(dist.Normal(0, 5).iid(50).log_prob, x)) <= 4
    assert len(operations(dist.HalfCauchy(5).unchecked_log_prob, 1.0)) <= 5
    gamma = operations(lambda a, b, x: dist.Gamma(a, b).iid(50).unchecked_log_prob(x), 2.0, 3.0, x)
    costly = [op for op in gamma if op.primitive.name in ("log", "lgamma")]
    assert sorted(op.outvars[0].aval.size for op in costly) == [1, 1, 50]


def test_parameters_are_not_rounded_before_a_float64_trace():
    law = dist.Normal(np.array([1e8 + 0.25]), 0.1)
    narrow = jax.jit(law.log_prob)
    narrow(0.0)
    with jax.enable_x64(True):
        found = jax.jit(lambda x: law.log_prob(x))(1e8 + 0.5)
    assert narrow(np.zeros(2)).dtype == np.float32
    assert_allclose(found, stats.norm(0.25, 0.1).logpdf([0.5]), rtol=1e-14)


def test_concrete_work_compiles_nothing(compiles):
    law = dist.Truncated(dist.Gamma(2, [1, 3]), 0.5)
    assert isinstance(law.log_prob(law.icdf(0.3)) + law.mean, np.ndarray) and not compiles


@pytest.mark.parametrize("column", [list, pd.Series, pl.Series, jnp.array])
def test_columns_work_like_arrays(column):
    found = dist.Poisson(column([1, 2])).log_prob(column([0, 3]))
    assert_allclose(found, stats.poisson([1, 2]).logpmf([0, 3]), rtol=1e-5)


def test_values_at_the_edge_have_exact_masses_and_finite_gradients():
    def terms(zero):
        sure = [
            dist.Poisson(zero).log_prob(0),
            dist.Poisson(zero).log_prob([0, 0])[0],
            dist.Poisson(log_rate=zero - np.inf).log_prob(0),
            dist.NegativeBinomial(2, mean=zero).log_prob(0),
            dist.Bernoulli(zero).log_prob([0, 0])[0],
            dist.Bernoulli(logits=zero + 800).log_prob(1),
            dist.Binomial(3, 1 - zero).log_prob(3),
            dist.Binomial(3, logits=zero + np.inf).log_prob(3),
            dist.Categorical([zero, 1 - zero]).log_prob(1),
            dist.Multinomial(2, [zero, 1 - zero]).log_prob([0, 2]),
            dist.Exponential(1 + zero).log_prob(zero),
        ]
        return jnp.stack(sure)

    values, slopes = jax.jit(lambda zero: (terms(zero), jax.jacrev(terms)(zero)))(0.0)
    assert_allclose(values, 0, atol=1e-5)
    assert np.isfinite(slopes).all()
    assert dist.Poisson(0).log_prob(1) == dist.Bernoulli(1).log_prob(0) == -np.inf


def test_logits_of_zero_have_the_right_slope():
    def total(logits):
        return dist.Bernoulli(logits=logits).log_prob(1) + dist.Binomial(5, logits=logits).log_prob(
            1
        )

    assert jax.jit(jax.grad(total))(0.0) == pytest.approx(0.5 - 1.5)


INVALID = [
    (lambda bad: dist.Normal(0, bad), 1, "Normal's scale is -0.5; it must be positive"),
    (lambda bad: dist.HalfStudentT(bad), 1, "df is -0.5"),
    (lambda bad: dist.Gamma([1, bad]), 1, "concentration is -0.5 at index 1"),
    (lambda bad: dist.Beta(1, bad), 0.5, "b is -0.5"),
    (lambda bad: dist.Uniform(0, bad), -0.2, "below high"),
    (lambda bad: dist.Bernoulli(1 - bad), 1, "probs is 1.5; it must be from 0 to 1"),
    (lambda bad: dist.Poisson(bad), 0, "rate is -0.5"),
    (lambda bad: dist.Binomial(2 - bad, 0.5), 1, "total_count is 2.5; it must be a whole"),
    (lambda bad: dist.Categorical([0.7, -bad]), 0, r"probs is \[0.7 0.5\].*sum of 1"),
    (lambda bad: dist.Dirichlet([bad, 2]), [0.5, 0.5], "concentration"),
    (lambda bad: dist.MultivariateNormal(0, [[1, 0], [0, bad]]), [0, 0], "positive definite"),
    (lambda bad: dist.MultivariateNormal(0, [[1, bad], [0, 1]]), [0, 0], "symmetric"),
    (lambda bad: dist.MultivariateNormal(scale_tril=[[1, bad], [0, 1]]), [0, 0], "triangular"),
    (lambda bad: dist.Truncated(dist.Normal(), 0, bad), 0, "below high"),
    (lambda bad: dist.Truncated(dist.Poisson(2), high=bad), 0, "mass"),
    (lambda bad: dist.Mixture([0.7, -bad], dist.Normal().iid(2)), 0, "sum of 1"),
]


@pytest.mark.parametrize(("build", "value", "message"), INVALID)
def test_an_invalid_concrete_parameter_is_named(build, value, message):
    with pytest.raises(ModelError, match=message):
        build(-0.5)


def test_an_invalid_traced_parameter_never_has_a_finite_density():
    def terms(bad):
        laws = [(build(bad), value) for build, value, _ in INVALID]
        return [(law.log_prob(x).sum(), law.unchecked_log_prob(x).sum()) for law, x in laws]

    assert not np.isfinite(jax.jit(terms)(-0.5)).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dist.Normal("a"), "loc is 'a'; it must be a number"),
        (lambda: dist.Normal([0, 0], [1, 1, 1]), r"loc \(2,\), scale \(3,\) do not broadcast"),
        (lambda: dist.Bernoulli(), "exactly one of probs, logits"),
        (lambda: dist.Poisson(1, log_rate=0), "rate and log_rate"),
        (lambda: dist.Dirichlet(1.0), "must be a vector"),
        (lambda: dist.MultivariateNormal([0, 0], np.eye(3)), "a row for each entry"),
        (lambda: dist.Normal().iid(2.5), "Python int"),
        (lambda: dist.Normal().iid(2).log_prob(np.zeros(3)), r"shape \(3,\) does not suit"),
        (lambda: dist.Dirichlet([1, 1]).log_prob([1.0]), "does not suit"),
        (lambda: dist.Dirichlet([1, 1]).cdf([0.5, 0.5]), "of scalars"),
        (lambda: dist.Flat().sample(0), "improper"),
        (lambda: dist.Flat(constraints.simplex), "event_shape"),
        (lambda: dist.Ordered(dist.Normal([0, 1])), "identical"),
        (lambda: dist.Mixture([0.5, 0.5], dist.Normal().iid(3)), "2 weights and 3"),
        (lambda: dist.Mixture([0.5, 0.5], [dist.Normal(), dist.Poisson(1)]), "all discrete"),
        (lambda: dist.Truncated(dist.Normal, 0), "must be a distribution"),
        (lambda: dist.Mixture([0.5, 0.5], dist.Multinomial([2, 3], [0.5, 0.5])), "share their"),
        (lambda: dist.DiscreteUniform(0, 2**40).sample(0), "exact in float32"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(ModelError, match=message):
        call()


def test_supports_locate_bad_observations():
    y = np.array([0, 2, 2.5, -1, 4, np.nan])
    assert dist.Binomial(3, 0.5).support.contains(y).tolist() == [1, 1, 0, 0, 0, 0]
    assert dist.Exponential().support.contains(y).tolist() == [1, 1, 1, 0, 1, 0]
    assert dist.Gamma(2).support.contains(y).tolist() == [0, 1, 1, 0, 1, 0]
    assert dist.Binomial(3, 0.5).support.requirement == "a whole number from 0 to 3"


def test_flat_is_zero_on_its_support():
    assert dist.Flat(constraints.positive).log_prob([2, -1]).tolist() == [0, -np.inf]
    assert dist.Flat(constraints.ordered, 2).log_prob([[1, 2], [2, 1]]).tolist() == [0, -np.inf]
