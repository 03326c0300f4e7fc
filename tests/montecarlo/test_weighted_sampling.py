"""Rejection sampling, integration and importance sampling, against worked values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import Z_LIMIT
from jax.scipy.stats import norm
from scipy import stats

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax import montecarlo as mc

FALSE_ALARM = 1e-5
WIDE = dist.Normal(1.0, 3.0)
SCALE = {"scale": 1.2}


def mixture(x, data):
    first, second = norm.logpdf(x, -1, 1), norm.logpdf(x, 2, data["scale"])
    return jnp.logaddexp(np.log(0.3) + first, np.log(0.7) + second)


def mixture_cdf(x):
    return 0.3 * stats.norm.cdf(x, -1, 1) + 0.7 * stats.norm.cdf(x, 2, 1.2)


def normal_mean():
    return bj.Model(mu=dist.Normal(53, 100), y=lambda mu: dist.Normal(mu, 10))


def assert_rate(sample, rate):
    error = np.sqrt(rate * (1 - rate) / sample.num_proposals)
    assert abs(sample.acceptance_rate - rate) < Z_LIMIT * error


def assert_close(estimate, expected):
    assert np.all(np.abs(estimate.value - expected) < Z_LIMIT * estimate.standard_error)


def test_rejection_returns_exactly_n_draws_of_the_target(compiles):
    sample = mc.rejection(mixture, WIDE, np.log(2), num_draws=30_001, data=SCALE)
    assert sample.draws.shape == (30_001,) and sample.converged
    assert stats.kstest(sample.draws, mixture_cdf).pvalue > FALSE_ALARM
    assert_rate(sample, 0.5)
    assert sample.highest_log_ratio == pytest.approx(np.log(1.8758147), abs=1e-5)
    assert sample.log_evidence_se == pytest.approx(1 / np.sqrt(sample.num_proposals), rel=0.02)
    assert abs(sample.log_evidence) < Z_LIMIT * sample.log_evidence_se
    compiles.clear()
    with pytest.raises(bj.ModelError, match=r"envelope is broken.*0\.80"):
        mc.rejection(mixture, WIDE, np.log(2), num_draws=30_001, data={"scale": 1.0})
    assert not compiles


def test_an_envelope_that_fails_only_where_no_proposal_falls_is_found():
    with pytest.raises(bj.ModelError, match="envelope is broken"):
        mc.rejection(dist.Normal(0.0, 1.0), dist.Normal(0.0, 0.9), np.log(50), num_draws=10)


@pytest.mark.slow
def test_a_low_rate_is_met_and_a_hopeless_one_refused_early():
    target = dist.Normal(0.0, 1.0).iid(100)
    assert_rate(
        mc.rejection(target, dist.Normal(0.0, 1.1).iid(100), 100 * np.log(1.1), num_draws=10),
        7.2565e-5,
    )
    with pytest.raises(bj.ModelError, match=r"hopeless: 0 of 1\d\d,\d\d\d proposals"):
        mc.rejection(mixture, WIDE, 40.0, num_draws=10_000, data=SCALE)


def test_rejection_under_vmap_marks_the_run_whose_envelope_broke():
    def sample(scale):
        return mc.rejection(mixture, WIDE, np.log(2), num_draws=500, data={"scale": scale})

    both = jax.jit(jax.vmap(sample))(jnp.array([1.2, 1.0]))
    assert stats.kstest(np.asarray(both.draws[0]), mixture_cdf).pvalue > FALSE_ALARM
    assert np.isnan(both.draws[1]).all() and not both.converged


@pytest.mark.parametrize("as_model", [True, False])
def test_rejection_from_the_prior_gives_the_posterior(as_model):
    plain = (lambda p, data: norm.logpdf(data["y"], p["mu"], 10), {"mu": dist.Normal(53, 100)})
    source = (normal_mean(),) if as_model else plain
    bound = stats.norm.logpdf(0, 0, 10)
    sample = mc.rejection_from_prior(*source, log_bound=bound, num_draws=5000, data={"y": 43.0})
    assert_rate(sample, 0.0990123436)
    posterior = stats.norm(43.0990099, 9.9503719)
    assert stats.kstest(sample.draws["mu"], posterior.cdf).pvalue > FALSE_ALARM


def test_the_area_of_a_circle_and_its_standard_error():
    square = dist.Uniform(0.0, 1.0).iid(2)
    estimate = mc.integrate(lambda x: 4 * (x @ x <= 1), square, num_draws=1_000_003)
    assert_close(estimate, np.pi)
    assert estimate.standard_error == pytest.approx(1.64218337e-3, rel=0.005)


def test_an_array_of_integrands_keeps_its_precision_far_from_zero():
    def integrand(x):
        return jnp.stack([x + 1e9, (x - 5) ** 2, x < -0.879891954, 1e-200 * x])

    estimate = mc.integrate(integrand, dist.Normal(5.0, 3.0))
    assert_close(estimate, [1e9 + 5, 9, 0.025, 5e-200])
    np.testing.assert_allclose(estimate.standard_error[::3] * 1e5**0.5, [3, 3e-200], rtol=0.02)


@pytest.mark.slow
def test_integration_over_a_model_and_under_vmap():
    assert_close(
        mc.integrate(lambda draw: (draw["y"] - 53) ** 2, normal_mean(), num_draws=20_000), 10_100
    )
    means = jnp.arange(3.0)
    assert_close(
        jax.vmap(lambda m: mc.integrate(jnp.square, dist.Normal(m, 1)))(means), means**2 + 1
    )


def test_a_rare_event_needs_a_proposal():
    standard = dist.Normal(0.0, 1.0)
    estimate = mc.integrate(lambda x: x > 4, standard, proposal=dist.Normal(4.0, 1.0))
    assert_close(estimate, 3.16712418e-5)
    assert estimate.standard_error < 0.01 * estimate.value
    with pytest.warns(bj.ConvergenceWarning, match="zero at every draw"):
        mc.integrate(lambda x: x > 7, standard)


def test_an_infinite_variance_is_reported():
    with pytest.warns(bj.ConvergenceWarning, match="variance is infinite"):
        assert not mc.integrate(lambda x: x, dist.Cauchy(0.0, 1.0)).converged


def test_importance_sampling_needs_no_normaliser():
    sample = mc.importance(
        lambda x, data: mixture(x, data) - 5000, WIDE, num_draws=100_000, data=SCALE
    )
    assert sample.ess / 100_000 == pytest.approx(0.743732937, abs=0.005) and sample.k_hat < 0
    assert abs(sample.log_evidence + 5000) < Z_LIMIT * sample.log_evidence_se
    estimate = sample.expectation(lambda x: jnp.stack([x, (x - 1.1) ** 2, x < 0]))
    assert_close(estimate, [1.1, 3.198, 0.28585667])
    assert stats.kstest(sample.resample(2000), mixture_cdf).pvalue > FALSE_ALARM


@pytest.mark.slow
def test_the_errors_of_importance_sampling_match_its_spread_over_keys():
    def errors(key):
        sample = mc.importance(mixture, WIDE, num_draws=1000, data=SCALE, key=key)
        mean = sample.expectation()
        return (
            mean.value - 1.1
        ) / mean.standard_error, sample.log_evidence / sample.log_evidence_se

    for z in jax.jit(jax.vmap(errors))(jax.random.split(jax.random.key(0), 400)):
        assert abs(z.mean()) < Z_LIMIT / 20 and abs(z.std() - 1) < Z_LIMIT / 800**0.5


@pytest.mark.parametrize("proposal", [None, {"mu": dist.Normal(40.0, 15.0)}])
def test_importance_sampling_of_a_model_gives_its_evidence(proposal):
    sample = mc.importance(normal_mean(), proposal, data={"y": 43.0})
    assert abs(sample.log_evidence + 5.53403438) < Z_LIMIT * sample.log_evidence_se < 0.12
    assert_close(sample.expectation(lambda draw: draw["mu"]), 43.0990099)


def test_a_proposal_with_light_tails_is_reported():
    with pytest.warns(bj.ConvergenceWarning, match="k-hat"):
        mc.importance(dist.Normal(0.0, 1.0).iid(8), dist.Normal(0.0, 0.4).iid(8))


def test_closed_over_data_are_never_stale(compiles):
    centre = np.zeros(2)

    def density(x):
        return -0.5 * jnp.sum((x - centre) ** 2)

    mc.importance(density, WIDE.iid(2)).expectation()
    centre[:] = 2
    compiles.clear()
    assert_close(mc.importance(density, WIDE.iid(2)).expectation(), 2)
    assert not compiles


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mc.importance(lambda x: -x, WIDE.iid(3)), r"shape \(3,\).*sum"),
        (lambda: mc.importance(mixture, WIDE, data={"scale": np.nan}), "data 'scale' is NaN"),
        (lambda: mc.importance(mixture, WIDE, data={"scal": 1.0}), "Did you mean 'scal'"),
        (lambda: mc.importance(mixture, stats.norm(), data=SCALE), "bj.distributions"),
        (lambda: mc.importance(normal_mean(), {"muu": WIDE}, data={"y": 1.0}), "Did you mean 'mu'"),
        (lambda: mc.rejection(mixture, WIDE, np.inf, data=SCALE), "log_bound is inf"),
        (lambda: mc.integrate(np.sin, WIDE), "jax.numpy"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(bj.ModelError, match=message):
        call()
