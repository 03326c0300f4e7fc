import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import Z_LIMIT
from distribution_cases import FALSE_ALARM, fit_to_law
from scipy import stats

from bayesjax import distributions as dist
from bayesjax.distributions.gamma_draws import log_gamma

each_width = pytest.mark.parametrize("wide", [False, True], ids=["float32", "float64"])
SIZE = 100_000


@each_width
def test_gamma_draws_are_exact_from_tiny_to_huge_concentrations(wide):
    shapes = np.array([1e-3, 0.3, 1.0, 2.5, 40.0, 1e6])
    with jax.enable_x64(wide):
        logs = np.asarray(
            jax.jit(lambda k, a: log_gamma(k, a, (SIZE, 6)))(jax.random.key(0), shapes)
        )
    for column, shape in zip(logs.T, shapes, strict=True):
        assert fit_to_law(column, stats.loggamma(shape)) > FALSE_ALARM
    ranks = stats.rankdata(logs, axis=0)
    correlations = np.corrcoef(np.hstack([ranks[1:], ranks[:-1]]).T) - np.eye(12)
    assert np.abs(correlations).max() < Z_LIMIT / np.sqrt(SIZE)


def test_small_gamma_draws_are_independent_across_consecutive_keys():
    draw = jax.jit(jax.vmap(lambda seed: dist.Gamma([1.0, 0.5]).sample(jax.random.key(seed))))
    draws = np.asarray(draw(np.arange(SIZE)))
    assert fit_to_law(draws[:, 0], stats.gamma(1)) > FALSE_ALARM
    assert fit_to_law(draws.reshape(-1, 4).sum(axis=1), stats.gamma(3)) > FALSE_ALARM


@pytest.mark.slow
def test_gamma_draws_have_the_gradient_of_their_mean():
    shapes = np.repeat([[0.4, 3.0]], 5000, axis=0)
    slopes = jax.jit(jax.grad(lambda a: dist.Gamma(a, 2).sample(0).sum()))(shapes)
    assert np.all(abs(slopes.mean(axis=0) - 0.5) < Z_LIMIT * slopes.std(axis=0) / np.sqrt(5000))


@each_width
def test_tiny_concentrations_stay_inside_the_support(wide):
    families = [dist.Dirichlet([1e-3, 1e-3, 2e-3]), dist.Beta(1e-3, 3e-3), dist.Gamma(1e-3, 1e-3)]

    def outputs():
        draws = [family.sample(0, 4000) for family in families]
        return draws, [family.log_prob(x) for family, x in zip(families, draws, strict=True)]

    with jax.enable_x64(wide):
        (weights, chances, _), terms = jax.device_get(jax.jit(outputs)())
    assert np.isfinite(terms).all()
    np.testing.assert_allclose(weights.sum(axis=1), 1, rtol=1e-6)
    found = [*weights.mean(axis=0), chances.mean()]
    np.testing.assert_allclose(found, [0.25, 0.25, 0.5, 0.25], atol=Z_LIMIT * 0.5 / np.sqrt(4000))


@each_width
def test_poisson_draws_are_right_at_any_rate_and_never_hang(wide):
    rates = [0.05, 9.99, 10.0, 47.3, 1e4, 2.0**22] + [1e10, 1e14] * wide
    with jax.enable_x64(wide):
        given = np.array([*rates, 0, np.inf, np.nan, -1])
        draws = np.asarray(jax.jit(lambda rate: dist.Poisson(rate).sample(0, SIZE))(given)).T
    for row, rate in zip(draws, rates, strict=False):
        law = stats.poisson(rate) if rate < 1e9 else stats.norm(rate, rate**0.5)
        assert fit_to_law(row, law) > FALSE_ALARM, rate
    assert (draws[-4] == 0).all() and np.isnan(draws[-3:]).all()


@each_width
def test_binomial_draws_are_right_at_any_size_and_never_hang(wide):
    cases = [(1, 0.4), (19, 0.5), (20, 0.5), (300, 0.97), (300, 0.9), (4e6, 0.25), (4e6, 1e-6)]
    cases += [(1e13, 0.3), (1e13, 2e-12)] * wide
    given = np.array([*cases, (7, 1), (7, 0), (0, 0.5), (7, np.nan), (np.nan, 0.5), (np.inf, 0.5)])
    with jax.enable_x64(wide):
        draws = np.asarray(jax.jit(lambda n, p: dist.Binomial(n, p).sample(0, SIZE))(*given.T)).T
    for row, (n, p) in zip(draws, cases, strict=False):
        law = stats.binom(n, p) if n * p < 1e9 else stats.norm(n * p, np.sqrt(n * p * (1 - p)))
        assert fit_to_law(row, law) > FALSE_ALARM, (n, p)
    assert (draws[-6:-3].T == [7, 0, 0]).all() and np.isnan(draws[-3:]).all()


def test_a_discrete_uniform_need_not_start_at_zero():
    draws = np.asarray(dist.DiscreteUniform([1, 10], [5, 14]).sample(0, 20_000))
    assert fit_to_law(draws[:, 0], stats.randint(1, 6)) > FALSE_ALARM
    assert fit_to_law(draws[:, 1], stats.randint(10, 15)) > FALSE_ALARM
    assert (draws.min(axis=0) == [1, 10]).all() and (draws.max(axis=0) == [5, 14]).all()


@each_width
def test_a_far_tail_of_the_normal_does_not_saturate(wide):
    bounds = np.array([8.0, 45.0])

    def draw(bounds):
        above = dist.Truncated(dist.Normal(), low=bounds).sample(0, 20_000)
        return above, -dist.Truncated(dist.Normal(), high=-bounds).sample(1, 20_000)

    with jax.enable_x64(wide):
        sides = jax.device_get(jax.jit(draw)(bounds))
    for draws in sides:
        assert (draws >= bounds).all()
        for column, bound in zip(draws.T, bounds, strict=True):
            assert fit_to_law(column, stats.truncnorm(bound, np.inf)) > FALSE_ALARM
    assert dist.Truncated(dist.Normal(), 8).mean == pytest.approx(8.1213681, abs=1e-7)


def test_invalid_traced_parameters_give_no_usable_draw():
    def draw(bad):
        floats = [
            dist.Gamma(bad),
            dist.Normal(0, bad),
            dist.Mixture([bad, 1], dist.Normal().iid(2)),
        ]
        return jnp.stack([x.sample(0) for x in floats]), dist.Bernoulli(bad).sample(0)

    for bad in (-1.0, np.nan):
        floats, integer = jax.jit(draw)(bad)
        assert np.isnan(floats).all() and integer == -1
