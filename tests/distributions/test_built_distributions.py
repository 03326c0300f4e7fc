"""Mixtures, truncation, ordering, changes of variables, compounds and LKJ."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import Z_LIMIT, assert_moments
from distribution_cases import FALSE_ALARM, fit_to_law
from numpy.testing import assert_allclose
from scipy import stats

import bayesjax as bj
from bayesjax import constraints
from bayesjax import distributions as dist

TWO_NORMALS = [
    dist.Mixture([0.3, 0.7], dist.Normal([-1, 2], [1, 1.2])),
    dist.Mixture(dist.Categorical(logits=np.log([3, 7])), [dist.Normal(-1), dist.Normal(2, 1.2)]),
    dist.Mixture([0.3, 0.7, 0, 0, 0], dist.Normal([-1, 2, 0, 0, 0], [1, 1.2, 1, 1, 1])),
    dist.Mixture([0.3, 0.7], dist.Truncated(dist.Normal([-1, 2], [1, 1.2]), -20)),
]


@pytest.mark.parametrize("mixture", TWO_NORMALS, ids=["batch", "list", "many", "nested"])
def test_a_mixture_has_its_worked_values(mixture):
    found = mixture.mean, mixture.variance, np.exp(mixture.log_prob(0)), mixture.cdf(0)
    assert_allclose(found, [1.1, 3.198, 0.130619548, 0.28585667], rtol=1e-7)
    assert_allclose(mixture.responsibilities(0)[:2], [0.555745432, 0.444254568])
    assert mixture.icdf(0.28585667) == pytest.approx(0, abs=1e-7)
    levels = mixture.cdf(np.asarray(mixture.sample(0, 20_000), float))
    assert fit_to_law(levels, stats.uniform()) > FALSE_ALARM


def test_a_mixture_spans_the_supports_of_its_components():
    mixture = dist.Mixture([0.5, 0.5], dist.Uniform([0, 2], [1, 4]))
    assert (mixture.support.low, mixture.support.high) == (0, 4)
    assert_allclose(np.exp(mixture.log_prob([0.5, 1.5, 3, 5])), [0.5, 0, 0.25, 0])


def test_a_mixture_of_vectors_may_have_weights_for_each_row():
    locs, weights = np.array([[-9.0, 0, 0], [9, 1, 1]]), np.array([[1, 0], [0.25, 0.75]])
    mixture = dist.Mixture(weights, dist.MultivariateNormal(locs, np.eye(3)))
    draws = np.asarray(mixture.sample(0, 4000), float)
    parts = np.stack([stats.multivariate_normal(loc).pdf(draws) for loc in locs], axis=-1)
    assert_allclose(mixture.log_prob(draws), np.log((parts * weights).sum(axis=-1)))
    assert_allclose(mixture.mean, weights @ locs)
    assert np.all(
        abs(draws.mean(axis=0) - mixture.mean) < Z_LIMIT * np.sqrt(mixture.variance / 4000)
    )


def test_gamma_compounds_have_their_worked_values():
    counts = dist.GammaPoisson(3, 2)
    assert_allclose(
        [np.exp(counts.log_prob(2)), counts.mean, counts.variance], [16 / 81, 1.5, 2.25]
    )
    student = dist.StudentT(6, 1, np.sqrt(2 / 3))
    assert_allclose([student.log_prob(2.5), student.variance], [-2.31969056, 1])


def test_vector_distributions_have_their_worked_values():
    normal = dist.MultivariateNormal([1, -1], [[4, 1.2], [1.2, 1]])
    assert_allclose(normal.scale_tril, [[2, 0], [0.6, 0.8]])
    assert_allclose(normal.loc + normal.scale_tril @ [0.5, -1], [2, -1.5])
    assert_allclose(np.exp(dist.Multinomial(10, [0.6, 0.1, 0.3]).log_prob([6, 1, 3])), 0.105815808)


def test_compounds_reach_their_limits_without_cancellation():
    huge = 1e15
    assert_allclose(dist.NegativeBinomial(huge, mean=3).log_prob(5), stats.poisson(3).logpmf(5))
    assert_allclose(dist.BetaBinomial(huge, huge, 9).log_prob(2), stats.binom(9, 0.5).logpmf(2))
    assert_allclose(dist.StudentT(huge).log_prob(2), stats.norm.logpdf(2))


@pytest.mark.parametrize(
    "build",
    [
        lambda t: dist.Uniform(0, t),
        lambda t: dist.Truncated(dist.Normal(t, t), low=t - 1),
        lambda t: dist.Truncated(dist.Gamma(t, 2), 0.5, t),
        pytest.param(
            lambda t: dist.Truncated(dist.StudentT(t + 2, t), high=t), marks=pytest.mark.slow
        ),
    ],
    ids=["uniform", "normal", "gamma", "student"],
)
def test_the_map_and_the_normaliser_follow_traced_bounds(build, x64):
    free = np.linspace(-25, 25, 501)

    def log_density(parent, free):
        law = build(parent)
        value = law.support.constrain(free)
        return law.log_prob(value) + law.support.log_jacobian(free), law.support.unconstrain(value)

    each = jax.jit(jax.vmap(jax.value_and_grad(log_density, has_aux=True), (None, 0)))
    for parent in (1.5, 4.0):
        (terms, back), slopes = jax.device_get(each(parent, free))
        assert np.exp(terms).sum() * 0.1 == pytest.approx(1, abs=1e-8)
        # The mass is 1 whatever the parent, so its slope is 0.
        assert np.exp(terms) @ slopes * 0.1 == pytest.approx(0, abs=1e-6)
        assert_allclose(back[150:350], free[150:350], atol=1e-8)


def test_a_truncation_may_leave_some_entries_unbounded(x64):
    def total(loc):
        return dist.Truncated(dist.Normal(loc), [0, -np.inf], [np.inf, 2]).log_prob([1, 1]).sum()

    value, slope = jax.jit(jax.value_and_grad(total))(0.0)
    assert value == pytest.approx(2 * stats.norm.logpdf(1) - np.log(0.5 * stats.norm.cdf(2)))
    assert slope == pytest.approx((total(1e-6) - total(-1e-6)) / 2e-6)


@pytest.mark.slow
def test_a_searched_quantile_has_its_derivative(x64):
    value, slopes = jax.jit(jax.value_and_grad(lambda a, p: dist.Gamma(a).icdf(p), (0, 1)))(
        2.5, 0.9
    )
    assert value == pytest.approx(stats.gamma(2.5).ppf(0.9), rel=1e-12)
    by_shape = np.diff(stats.gamma([2.5 - 1e-5, 2.5 + 1e-5]).ppf(0.9))[0] / 2e-5
    assert_allclose(slopes, [by_shape, 1 / stats.gamma(2.5).pdf(value)], rtol=1e-6)


def test_a_truncated_heavy_tail_has_no_finite_mean():
    assert dist.Truncated(dist.Cauchy(), low=0).mean == np.inf
    assert dist.Truncated(dist.Cauchy(), 0, 1).mean == pytest.approx(2 * np.log(2) / np.pi)


@pytest.mark.parametrize(
    "base",
    [dist.Normal(1), dist.Gamma(3), dist.Beta(2, 3), dist.Truncated(dist.Normal(), high=1)],
    ids=["line", "positive", "interval", "below"],
)
def test_an_ordered_pair_is_normalised_on_its_support(base):
    pair, grid = dist.Ordered(base.iid(2)), np.linspace(-22, 8, 401)
    free = np.stack(np.meshgrid(grid + 7, grid), axis=-1).reshape(-1, 2)
    with np.errstate(over="ignore"):
        values = pair.support.constrain(free)
    shift = 1e-6 * np.eye(2)
    columns = [(pair.support.constrain(free + step) - values) / 1e-6 for step in shift]
    volumes = abs(np.linalg.det(np.stack(columns, axis=-1)))
    assert np.exp(pair.log_prob(values)) @ volumes * 0.075**2 == pytest.approx(1, abs=1e-4)
    assert pair.log_prob(base.icdf([0.6, 0.4])) == -np.inf


def test_ordered_draws_are_order_statistics():
    draws = np.asarray(dist.Ordered(dist.Uniform().iid(3)).sample(0, 20_000))
    for rank in range(3):
        assert fit_to_law(draws[:, rank], stats.beta(rank + 1, 3 - rank)) > FALSE_ALARM


@pytest.mark.parametrize("concentration", [0.6, pytest.param(2.5, marks=pytest.mark.slow)])
def test_lkj_has_beta_correlations(concentration, x64):
    law = dist.LKJCholesky(4, concentration)
    factors = np.asarray(law.sample(0, 20_000))
    correlations = (factors @ factors.mT)[:, *np.tril_indices(4, -1)]
    for column in correlations.T:
        assert fit_to_law(column, stats.beta(*[concentration + 1] * 2, -1, 2)) > FALSE_ALARM
    for values, expected in ((factors, law.mean), ((factors - law.mean) ** 2, law.variance)):
        error = values.std(axis=0) / np.sqrt(len(values)) + 1e-12
        assert np.all(abs(values.mean(axis=0) - expected) < Z_LIMIT * error)


def test_the_lkj_density_is_that_of_its_partial_correlations():
    free = np.array([0.3, -0.8, 0.5, 1.1, 0.2, -0.4])
    law, support = dist.LKJCholesky(4, 2.5), constraints.corr_cholesky
    shapes = 2.5 + (2 - np.tril_indices(4, -1)[1]) / 2
    partials = stats.beta(shapes, shapes, -1, 2).logpdf(np.tanh(free)) - 2 * np.log(np.cosh(free))
    assert_allclose(
        law.log_prob(support.constrain(free)) + support.log_jacobian(free), partials.sum()
    )
    # Uniform over 3 x 3 correlation matrices, whose volume is π² / 2.
    assert_allclose(dist.LKJCholesky(3).log_prob(np.eye(3)), -np.log(np.pi**2 / 2))


@pytest.mark.parametrize(
    ("base", "forward", "inverse", "reference"),
    [
        (dist.Normal(0, 0.5), jnp.exp, jnp.log, stats.lognorm(0.5)),
        (dist.Uniform(), lambda z: -jnp.log(z), lambda y: jnp.exp(-y), stats.expon()),
    ],
    ids=["rising", "falling"],
)
def test_a_monotone_map_gives_the_known_law(base, forward, inverse, reference, x64):
    law, x = dist.Transformed(base, forward, inverse), np.array([-1, 0.1, 1, 20])
    assert (law.support.low, law.support.high) == (0, np.inf)
    found = jax.jit(lambda: (law.log_prob(x), law.log_survival(x), law.icdf(reference.cdf(x[1:3]))))
    expected = reference.logpdf(x), reference.logsf(x), x[1:3]
    assert_allclose(np.concat(found()), np.concat(expected), rtol=1e-9)
    assert fit_to_law(law.sample(0, 20_000), reference) > FALSE_ALARM


def test_a_map_is_not_refused_for_its_rounding():
    law = dist.Transformed(dist.Normal(), lambda z: z / 1000 + 1000, lambda y: (y - 1000) * 1000)
    assert law.cdf(1000) == pytest.approx(0.5)


def test_a_map_may_use_the_parameters_of_a_model():
    def log_normal(mu):
        maps = lambda z: jnp.exp(z + mu), lambda y: jnp.log(y) - mu  # noqa: E731
        return dist.Transformed(dist.Normal(), *maps, support=constraints.positive)

    model = bj.Model(
        mu=lambda: dist.Truncated(dist.Transformed(dist.Normal(), jnp.negative, jnp.negative), -9),
        latent=log_normal,
        y=log_normal,
    )
    draws = bj.sample(model, data={"y": np.exp([1.0, 2.0, 3.0])}).draws
    assert_moments(draws["mu"], 1.5, 0.5)
    assert_moments(np.log(draws["latent"]) - draws["mu"], 0, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((dist.Poisson(1), jnp.exp, jnp.log), "continuous"),
        ((dist.Normal(), jnp.exp, None), "inverse is None"),
        ((dist.Normal(), np.exp, np.log), "a JAX function"),
        ((dist.Normal(), jnp.log, jnp.exp), "strictly monotone"),
        ((dist.Normal(), jnp.square, jnp.sqrt), "strictly monotone"),
        ((dist.Exponential(), lambda z: z / (1 + z), lambda y: y / (1 - y)), "support="),
    ],
)
def test_a_map_that_cannot_serve_is_refused(arguments, message):
    with pytest.raises(bj.ModelError, match=message):
        dist.Transformed(*arguments)
