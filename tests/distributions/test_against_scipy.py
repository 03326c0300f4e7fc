import jax
import numpy as np
import pytest
from checks import Z_LIMIT
from distribution_cases import (
    CONTINUOUS,
    DISCRETE,
    FALSE_ALARM,
    VECTORS,
    fit_to_law,
    label,
    log_density,
)
from numpy.testing import assert_allclose

from bayesjax import distributions as dist

LEVELS = np.array([1e-6, 0.013, 0.21, 0.47, 0.83, 0.999, 1 - 1e-6])
each_scalar = pytest.mark.parametrize(("ours", "reference"), CONTINUOUS + DISCRETE, ids=label)


def points(reference):
    """Values inside the support, and some that are outside or between whole numbers."""
    return np.array([*reference.ppf(LEVELS), -3.0, 1.5, 20.0])


@each_scalar
def test_concrete_values_match(ours, reference):
    x = points(reference)
    assert_allclose(ours.log_prob(x), log_density(reference, x), rtol=1e-9, atol=1e-12)
    assert_allclose(ours.cdf(x), reference.cdf(np.floor(x) if ours.is_discrete else x), rtol=1e-8)
    inner = x[:6]
    assert_allclose(np.exp(ours.log_survival(inner)), reference.sf(inner), rtol=1e-8, atol=1e-15)
    assert_allclose(ours.icdf(LEVELS), reference.ppf(LEVELS), rtol=1e-7, atol=1e-12)
    assert_allclose(ours.icdf(ours.cdf(inner)), inner, rtol=1e-7, atol=1e-12)
    assert_allclose(ours.icdf([0, 1, 1.1]), [*reference.support(), np.nan])
    assert_allclose((ours.support.low, ours.support.high), reference.support())
    if np.isfinite(reference.var()):
        assert_allclose((ours.mean, ours.variance), reference.stats(), rtol=1e-7)
    else:
        assert not np.isfinite([ours.mean, ours.variance]).any()


def traced_outputs(ours, x):
    """The density, and its gradient, which masking must keep finite outside the support."""

    def total(ours, x):
        terms = ours.log_prob(x)
        return jax.numpy.where(terms > -np.inf, terms, 0).sum(), terms

    return jax.grad(total, argnums=(0, 1), has_aux=True)(ours, x)


def slow_if_covered(cases):
    """Counts take longest to compile, and these reuse the samplers of cases that stay."""
    seen = {dist.Mixture}
    for ours, reference in cases:
        family = dist.NegativeBinomial if isinstance(ours, dist.NegativeBinomial) else type(ours)
        is_covered = ours.is_discrete and family in seen - {dist.Categorical}
        seen.add(family)
        yield pytest.param(ours, reference, marks=[pytest.mark.slow] * is_covered)


@pytest.mark.parametrize(
    ("ours", "reference"), list(slow_if_covered(CONTINUOUS + DISCRETE)), ids=label
)
def test_traced_parameters_give_the_same_density_and_law(ours, reference, x64):
    x = points(reference)

    def outputs(ours, x):
        return traced_outputs(ours, x), ours.sample(0, 20_000)

    (gradients, terms), draws = jax.jit(outputs)(ours, x)
    assert_allclose(terms, log_density(reference, x), rtol=1e-9, atol=1e-12)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    assert fit_to_law(draws, reference) > FALSE_ALARM


@pytest.mark.slow
@each_scalar
def test_traced_tails_and_quantiles_match(ours, reference, x64):
    x = reference.ppf(LEVELS)
    cdf, quantiles = jax.jit(lambda x, levels: (ours.cdf(x), ours.icdf(levels)))(x, LEVELS)
    assert_allclose(cdf, reference.cdf(x), rtol=1e-8)
    assert_allclose(quantiles, x, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize(("ours", "density", "mean", "variance"), VECTORS, ids=label)
def test_vectors_match(ours, density, mean, variance, x64):
    def outputs(ours):
        draws = ours.sample(0, 20_000)
        return draws, ours.log_prob(draws[:5])

    draws, terms = jax.device_get(jax.jit(outputs)(ours))
    assert_allclose(terms, density(draws[:5]), rtol=1e-9)
    assert_allclose(ours.log_prob(draws[:5]), terms, rtol=1e-9)
    assert_allclose((ours.mean, ours.variance), (mean, variance), rtol=1e-9)
    assert ours.support.contains(draws).all()
    checks = [(draws, mean), ((draws - mean) ** 2, variance)]
    if isinstance(ours, dist.MultivariateNormal):
        checks.append(((draws - mean)[..., None] * (draws - mean)[:, None], ours.covariance_matrix))
    for values, expected in checks:
        error = values.std(axis=0) / np.sqrt(len(values))
        assert np.all(np.abs(values.mean(axis=0) - expected) <= Z_LIMIT * error)


def test_the_test_of_draws_catches_a_small_error():
    reference = CONTINUOUS[0][1]
    draws = np.random.default_rng(0).normal(1, 2 * 1.05, 20_000)
    assert fit_to_law(draws, reference) < FALSE_ALARM
