import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from bayesjax import ModelError
from bayesjax import distributions as dist
from bayesjax.exact import conjugate

RNG = np.random.default_rng(0)
DESIGN = np.column_stack([np.ones(9), RNG.normal(size=(9, 2))])
Y = DESIGN @ [1, -2, 0.5] + RNG.normal(size=9)
PRECISION = np.array([[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]])
LOC = np.array([0.5, -1, 0])
JOINT = conjugate.NormalInverseGamma(LOC, PRECISION, 3.0, 2.0)
COUNTS = np.array([5, 8, 6, 9, 7])


def test_updates_from_sufficient_statistics():
    assert conjugate.update_beta(dist.Beta(2, 2), 7, 3).parameters == {"a": 9, "b": 5}
    rate = conjugate.update_gamma(dist.Gamma(2, 0.5), COUNTS.sum(), len(COUNTS))
    assert rate.parameters == {"concentration": 37, "rate": 5.5}
    shares = conjugate.update_dirichlet(dist.Dirichlet(np.ones(3)), np.array([6, 1, 3]))
    assert_allclose(shares.concentration, [7, 2, 4])
    prior = dist.MultivariateNormal(LOC, precision_matrix=PRECISION)
    line = conjugate.update_coefficients(prior, DESIGN.T @ DESIGN, DESIGN.T @ Y)
    total = PRECISION + DESIGN.T @ DESIGN
    assert_allclose(line.mean, np.linalg.solve(total, PRECISION @ LOC + DESIGN.T @ Y))


def test_seven_successes_in_ten():
    sequence = conjugate.beta_bernoulli(dist.Beta(2, 2), [1] * 7 + [0] * 3)
    count = conjugate.beta_binomial(dist.Beta(2, 2), 7, 10)
    for update in (sequence, count):
        assert update.posterior.parameters == {"a": 9, "b": 5}
    assert_allclose(count.posterior.icdf([0.025, 0.975]), [0.385738338, 0.861420661])
    assert_allclose([sequence.log_evidence, count.log_evidence], [-6.97774765, -2.19025591])
    assert_allclose(np.exp(count.log_evidence - dist.Binomial(10, 0.5).log_prob(7)), 0.954778555)
    assert_allclose(sequence.predictive().probs, 9 / 14)


def test_ten_trials_in_three_categories():
    update = conjugate.dirichlet_multinomial(dist.Dirichlet([1, 1, 1]), [6, 1, 3])
    assert_allclose(update.posterior.concentration, [7, 2, 4])
    assert_allclose(np.exp(update.log_evidence), 1 / 66)
    sequence = conjugate.dirichlet_categorical(dist.Dirichlet([1, 1, 1]), [0] * 6 + [1, 2, 2, 2])
    assert_allclose(sequence.posterior.concentration, [7, 2, 4])
    assert_allclose(np.exp(sequence.log_evidence), 1 / 66 / 840)


def test_a_normal_mean():
    posterior, evidence, predictive = conjugate.normal_mean(dist.Normal(53, 100), 43, 10)
    assert_allclose(
        [posterior.mean, posterior.variance, evidence], [43.0990099, 99.009901, -5.53403438]
    )
    assert_allclose(posterior.icdf([0.025, 0.25, 0.975]), [23.5966393, 36.387586, 62.6013805])
    assert_allclose(
        [predictive(10).variance, predictive(10).log_prob(50)], [199.009901, -3.68526732]
    )
    assert_allclose(
        conjugate.normal_mean(dist.Normal(53, 100), [], 10).predictive(10).variance, 10100
    )


def test_a_poisson_rate():
    posterior, evidence, predictive = conjugate.gamma_poisson(dist.Gamma(2, 0.5), pd.Series(COUNTS))
    assert posterior.parameters == {"concentration": 37, "rate": 5.5}
    assert_allclose(posterior.icdf([0.025, 0.975]), [4.73662083, 9.06166809])
    assert_allclose([evidence, np.exp(predictive().log_prob(7))], [-12.0406139, 0.135960516])


def test_the_conditionals_of_a_normal_mean_and_precision():
    y = [10.1, 9.8, 10.3, 9.9, 10.0, 10.2, 9.7, 10.4]
    mean = conjugate.normal_mean(dist.Normal(12, 4), y, 50**-0.5).posterior
    assert_allclose([1 / mean.variance, mean.loc], [400.0625, 10.0503046])
    precision = conjugate.normal_precision(dist.Gamma(25, 0.5), y, 10).posterior
    assert_allclose([precision.concentration, precision.rate], [29, 0.72])

    def joint(mu):
        evidence = conjugate.normal_precision(dist.Gamma(25, 0.5), y, mu).log_evidence
        return np.exp(evidence + dist.Normal(12, 4).log_prob(mu))

    assert_allclose(np.log(integrate.quad(joint, 9, 11)[0]), -6.02968667)


def test_a_normal_with_gamma_precision_is_student():
    for update in (
        conjugate.normal_precision(dist.Gamma(3, 2), [], 1),
        conjugate.normal_variance(dist.InverseGamma(3, 2), [], 1),
    ):
        assert_allclose(update.predictive(1).log_prob(2.5), -2.31969056)


def test_known_noise_gives_the_gaussian_evidence():
    scale = np.linspace(0.5, 2, 9)
    for prior, covariance in [
        (dist.Normal(LOC, 2), 4 * np.eye(3)),
        (dist.MultivariateNormal(LOC, PRECISION), PRECISION),
    ]:
        update = conjugate.linear_coefficients(prior, DESIGN, Y, scale)
        marginal = DESIGN @ covariance @ DESIGN.T + np.diag(scale**2)
        gain = covariance @ DESIGN.T @ np.linalg.inv(marginal)
        assert_allclose(
            update.log_evidence, stats.multivariate_normal(DESIGN @ LOC, marginal).logpdf(Y)
        )
        assert_allclose(update.posterior.loc, LOC + gain @ (Y - DESIGN @ LOC))
        assert_allclose(update.posterior.covariance_matrix, covariance - gain @ DESIGN @ covariance)


def test_unknown_noise_gives_the_student_evidence():
    update = conjugate.linear_regression(JOINT, DESIGN, Y)
    shape = 2 / 3 * (DESIGN @ np.linalg.inv(PRECISION) @ DESIGN.T + np.eye(9))
    assert_allclose(update.log_evidence, stats.multivariate_t(DESIGN @ LOC, shape, 6).logpdf(Y))
    coefficients, variance = jax.device_get(update.posterior.sample(0, 20_000))
    standard = (coefficients - update.posterior.loc) / np.sqrt(
        update.posterior.coefficients.variance
    )
    assert stats.kstest(standard[:, 1] * np.sqrt(15 / 13), stats.t(15).cdf).pvalue > 1e-5
    assert stats.kstest(variance, update.posterior.variance.cdf).pvalue > 1e-5


# Columns other than y are also the arguments of the predictive.
SEQUENCES = {
    "binomial": (
        conjugate.beta_binomial,
        dist.Beta(2, 3),
        {"y": COUNTS, "total_count": COUNTS + 2},
    ),
    "poisson": (conjugate.gamma_poisson, dist.Gamma(2, 3), {"y": COUNTS, "exposure": COUNTS / 3}),
    "exponential": (conjugate.gamma_exponential, dist.Gamma(2, 3), {"y": Y**2}),
    "categorical": (conjugate.dirichlet_categorical, dist.Dirichlet([1, 2, 3]), {"y": COUNTS % 3}),
    "mean": (conjugate.normal_mean, dist.Normal(1, 2), {"y": Y, "scale": 1 + Y**2}),
    "precision": (conjugate.normal_precision, dist.Gamma(2, 3), {"y": Y, "loc": Y / 2}),
    "variance": (conjugate.normal_variance, dist.InverseGamma(2, 3), {"y": Y, "loc": Y / 2}),
    "coefficients": (
        conjugate.linear_coefficients,
        dist.Normal(1, 2),
        {"y": Y, "design": DESIGN, "scale": 1 + Y**2},
    ),
    "regression": (conjugate.linear_regression, JOINT, {"y": Y, "design": DESIGN}),
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_the_evidence_is_the_product_of_the_predictives_also_under_jit(name, x64):
    update, prior, data = SEQUENCES[name]
    total = 0
    for seen, value in enumerate(data["y"]):
        earlier = update(prior, **{key: column[:seen] for key, column in data.items()})
        others = {key: column[seen] for key, column in data.items() if key != "y"}
        total += earlier.predictive(**others).log_prob(value)
    assert_allclose(update(prior, **data).log_evidence, total)
    assert_allclose(jax.jit(update)(prior, **data).log_evidence, total)


def test_columns_are_updated_independently():
    y = np.stack([COUNTS % 3, COUNTS % 2], axis=1)
    for update, prior in [
        (conjugate.gamma_poisson, dist.Gamma(2, 3)),
        (conjugate.dirichlet_categorical, dist.Dirichlet([1, 2, 3])),
    ]:
        expected = [update(prior, column).log_evidence for column in y.T]
        assert_allclose(update(prior, y).log_evidence, expected)
        assert_allclose(update(prior.iid(2), y).log_evidence, expected)
    assert conjugate.update_normal(dist.Normal().iid(4), 1.0, 2.0).batch_shape == (4,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: conjugate.gamma_poisson(dist.Normal(), [1]), "prior here is Gamma"),
        (lambda: conjugate.gamma_poisson(dist.Gamma(1), [1, 2.5]), "y is 2.5 at index 1"),
        (lambda: conjugate.beta_bernoulli(dist.Beta(1, 1), [1, 2]), "y is 2 at index 1"),
        (lambda: conjugate.normal_mean(dist.Normal(), [1, np.nan], 1), "y is nan at index 1"),
        (lambda: conjugate.normal_mean(dist.Normal(), [1, 2], -1), "scale is -1"),
        (lambda: conjugate.normal_mean(dist.Normal(), Y[:, None], Y**2), "must broadcast"),
        (lambda: conjugate.normal_mean(dist.Normal().iid(2), [1, 2], 1), "axis of observations"),
        (lambda: conjugate.linear_regression(JOINT, DESIGN, Y[:, None]), r"y \(9, 1\)"),
        (lambda: conjugate.linear_regression(JOINT, DESIGN[:, :2], Y), "2 coefficients"),
        (lambda: conjugate.linear_regression(JOINT, [[1, np.nan, 1]], [1]), "nan at index 0, 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ModelError, match=message):
        call()


@pytest.mark.parametrize("noise", [1.0, 1e-7])
def test_a_long_regression_keeps_its_digits_however_close_the_fit(noise):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(150_001, 4))
    y = design.sum(axis=1) + noise * rng.normal(size=len(design))
    prior = conjugate.NormalInverseGamma(np.ones(4), 1e-12 * np.eye(4), 1.0, 1e-30)
    posterior = conjugate.linear_regression(prior, design, y).posterior
    fitted, (squares,), *_ = np.linalg.lstsq(design, y)
    assert_allclose(posterior.loc, fitted)
    assert_allclose(posterior.rate, squares / 2, 1e-6)


@pytest.mark.parametrize(
    ("changes", "y", "message"),
    [
        ({"precision_matrix": -np.eye(3)}, Y, "positive definite"),
        ({"loc": np.full(3, np.nan)}, Y, "loc"),
        ({"rate": -1.0}, Y, "rate"),
        ({}, Y * np.inf, "y is"),
    ],
)
def test_a_regression_names_the_bad_number(changes, y, message):
    prior = conjugate.NormalInverseGamma(np.zeros(3), np.eye(3), 1.0, 1.0)._replace(**changes)
    with pytest.raises(ModelError, match=message):
        conjugate.linear_regression(prior, DESIGN, y)
