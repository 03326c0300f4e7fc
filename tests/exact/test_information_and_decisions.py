import jax
import numpy as np
import pytest
from scipy import stats

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax import exact

P, UNIFORM = [0.6, 0.1, 0.3], np.full(3, 1 / 3)
POSITIVE = np.log([0.05, 0.9])
DRAWS = np.random.default_rng(0).gamma(2, size=(4, 500))


def test_worked_entropy_and_divergences():
    np.testing.assert_allclose(exact.entropy([P, UNIFORM]), [0.897945725, np.log(3)])
    np.testing.assert_allclose(exact.kl_divergence(P, UNIFORM), 0.200666564)
    np.testing.assert_allclose(exact.kl_divergence(UNIFORM, P), 0.240515552)
    np.testing.assert_allclose(exact.cross_entropy(P, UNIFORM), np.log(3))
    np.testing.assert_allclose(
        exact.kl_divergence(dist.Normal(0, 1), dist.Normal(1, 2)), 0.443147181
    )
    factorised = dist.MultivariateNormal([0, 0], 0.36 * np.eye(2))
    correlated = dist.MultivariateNormal([0, 0], [[1, 0.8], [0.8, 1]])
    np.testing.assert_allclose(exact.kl_divergence(factorised, correlated), 0.510825624)


def test_zero_probabilities():
    assert exact.entropy([1, 0]) == 0 and exact.kl_divergence([1, 0], [1, 0]) == 0
    assert exact.kl_divergence([0.5, 0.5], [1, 0]) == np.inf
    assert exact.kl_divergence(dist.Normal(0, 1), dist.Uniform(-20, 20)) == np.inf
    assert np.isfinite(jax.jit(jax.grad(exact.entropy))(np.array([0.5, 0.5, 0]))).all()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (dist.Gamma([0.3, 5], 2), stats.gamma([0.3, 5], scale=0.5)),
        (dist.Beta(0.5, 0.5), stats.beta(0.5, 0.5)),
        (dist.Cauchy(1, 3), stats.cauchy(1, 3)),
        (dist.Laplace(1, 3), stats.laplace(1, 3)),
        (dist.Poisson([0.1, 30]), stats.poisson([0.1, 30])),
        (dist.Binomial(10, 0.3), stats.binom(10, 0.3)),
    ],
)
def test_entropies_of_distributions_match_scipy(ours, theirs):
    np.testing.assert_allclose(exact.entropy(ours), theirs.entropy(), 1e-5)


def test_numerical_divergences_are_right_or_refused():
    found = exact.kl_divergence(dist.Poisson(3), dist.Poisson([3, 5]))
    np.testing.assert_allclose(found, [0, 3 * np.log(3 / 5) + 2])
    found = exact.kl_divergence(dist.Exponential(1), dist.Exponential(4))
    np.testing.assert_allclose(found, 3 - np.log(4))
    with pytest.raises(bj.ModelError, match="may be infinite"):
        exact.kl_divergence(dist.Cauchy(0, 1), dist.Normal(0, 1))
    with pytest.raises(bj.ModelError, match="same outcomes"):
        exact.kl_divergence(dist.Poisson(1), dist.Normal(0, 1))


def test_the_likeliest_class_can_be_the_wrong_action():
    plain = exact.classify([0.99, 0.01], POSITIVE)
    assert plain.choice == 0
    np.testing.assert_allclose(plain.probabilities[1], 2 / 13)
    costly = exact.classify([0.99, 0.01], POSITIVE - 5000, loss=[[0, 1], [10, 0]])
    assert costly.choice == 1
    np.testing.assert_allclose(costly.expected_losses, [20 / 13, 11 / 13])


def test_decision_regions_and_error_rate_of_two_normals():
    def terms(x):
        return stats.norm.logpdf(np.array(x)[:, None], [-1, 2], [1, 1.2])

    choices = exact.classify([0.3, 0.7], terms([-15.72955, -15.72953, 0.093175, 0.093176])).choice
    assert choices.tolist() == [1, 0, 0, 1]
    grid = np.linspace(-9, 12, 20_001)
    np.testing.assert_allclose(
        exact.bayes_risk([0.3, 0.7], terms(grid), grid=grid), 0.080367037, 1e-6
    )
    with pytest.raises(bj.ModelError, match="total probability"):
        exact.bayes_risk([0.3, 0.7], terms(grid[:9000]), grid=grid[:9000])


def test_named_losses_give_the_mean_median_and_mode():
    np.testing.assert_allclose(exact.decide(DRAWS)[:2], [DRAWS.mean(), DRAWS.var()])
    both = np.stack([DRAWS, -DRAWS], -1)
    np.testing.assert_allclose(exact.decide(both, "absolute").action, np.median(both, (0, 1)))
    np.testing.assert_array_equal(exact.decide(both.round(), "zero_one").action, [1, -1])


def test_weights_count_as_repeats():
    for loss in ("squared", "absolute", "zero_one"):
        weighted = exact.decide([5, 1, 2, 9], loss, weights=[4, 2, 1, 0])
        np.testing.assert_allclose(weighted[:2], exact.decide([5, 5, 5, 5, 1, 1, 2], loss)[:2])


def test_a_loss_function_is_minimised_inside_or_outside_the_draws():
    pinball = exact.decide(DRAWS, lambda x, a: np.maximum(0.9 * (x - a), 0.1 * (a - x)))
    assert abs(np.mean(pinball.action > DRAWS) - 0.9) < 1e-3
    far = exact.decide(DRAWS, lambda x, a: (x - 1000 - a) ** 2)
    np.testing.assert_allclose(far.action, DRAWS.mean() - 1000)


def test_listed_actions_with_named_draws():
    def loss(draws, action):
        return draws["risk"] if action == "wait" else 1.5

    decision = exact.decide({"risk": DRAWS}, loss, actions=["wait", "act"])
    assert decision.action == "act"
    np.testing.assert_allclose(decision.expected_losses, [DRAWS.mean(), 1.5])


def test_decisions_work_under_jit():
    @jax.jit
    def choices(draws, terms):
        found = [exact.decide(draws, loss).action for loss in ("absolute", "zero_one")]
        listed = exact.decide(draws, actions=[0, 2, 5]).action
        return *found, listed, exact.classify([0.99, 0.01], terms).choice

    assert choices(np.array([1.0, 1, 2, 3, 4]), POSITIVE) == (2, 1, 2, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: exact.decide(DRAWS, "squard"), "Did you mean 'squared'"),
        (lambda: exact.decide(DRAWS, "zero_one"), "whole numbers"),
        (lambda: exact.decide([1, np.nan]), r"draws\[1\] is nan"),
        (lambda: exact.decide(DRAWS, lambda x, a: x - a), "falls without end"),
        (lambda: exact.classify([1, 0], [[0, 0], [-np.inf, 0]]), r"log_likelihoods\[1\] is -inf"),
        (lambda: exact.classify([0.5, 0.5], [0, 0, 0]), "last axis"),
        (lambda: exact.entropy([3, 4]), "sum of p is 7"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(bj.ModelError, match=message):
        call()
