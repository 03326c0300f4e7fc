"""Automatic Gibbs against closed forms and exact enumeration."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_mean, assert_moments, assert_quantiles
from scipy import special, stats

import bayesjax as bj
from bayesjax import distributions as dist

WEIGHINGS = np.array([10.1, 9.8, 10.3, 9.9, 10.0, 10.2, 9.7, 10.4])


@pytest.fixture(scope="module")
def textbook():
    """Unrelated small problems, side by side so that they share one compile."""
    model = bj.Model(
        coin=dist.Beta(2, 2),
        flips=lambda coin: dist.Bernoulli(coin),
        shares=dist.Dirichlet(np.ones(3)),
        votes=lambda shares: dist.Multinomial(10, shares),
        level=dist.Normal(53, 100),
        reading=lambda level: dist.Normal(level, 10),
        rate=dist.Gamma(2, 0.5),
        counts=lambda rate: dist.Poisson(rate),
        mu=dist.Normal(12, 4),
        tau=dist.Gamma(25, 0.5),
        weighings=lambda mu, tau: dist.Normal(mu, tau**-0.5),
        mixing=dist.Gamma(3, 2),
        student=lambda mixing: dist.Normal(1, 1 / jnp.sqrt(mixing)),
    )
    data = {
        "flips": [1] * 7 + [0] * 3,
        "votes": [6, 1, 3],
        "reading": 43.0,
        "counts": np.ma.masked_equal([5, 8, 99, 6, 9, 7], 99),
        "weighings": WEIGHINGS,
    }
    starts = {"level": np.array([-100.0, 0.0, 100.0])}
    return bj.sample(model, data=data, starts=starts, method="gibbs", num_draws=3000)


def test_textbook_problems_are_all_conjugate(textbook):
    assert all(update.startswith("conjugate") for update in textbook.updates.values())
    assert textbook.converged and textbook.num_gradients == 0


@pytest.mark.parametrize(
    ("name", "law"),
    [
        ("coin", stats.beta(9, 5)),
        ("level", stats.norm(43.0990099, 9.9503719)),
        ("rate", stats.gamma(37, scale=1 / 5.5)),
        ("student", stats.t(6, 1, np.sqrt(2 / 3))),
    ],
)
def test_closed_forms(textbook, name, law):
    assert_moments(textbook.draws[name], law.mean(), law.std())
    assert_quantiles(textbook.draws[name], law)


def test_dirichlet_and_normal_gamma(textbook):
    law = stats.dirichlet([7, 2, 4])
    assert_moments(textbook.draws["shares"], law.mean(), np.sqrt(law.var()))
    assert_moments(textbook.draws["mu"], 10.0503932, 0.0568031146)
    assert_moments(textbook.draws["tau"], 40.1409533, 7.51906919)


def test_pooled_log_density_is_the_models(textbook, x64):
    expected = [textbook.target.log_density(x) for x in textbook.unconstrained[0, :2]]
    np.testing.assert_allclose(textbook.stats["log_density"][0, :2], expected, rtol=1e-10)


def test_single_sites_are_autocorrelated_and_one_block_is_not():
    model = bj.Model(
        a=dist.Normal(0, 1),
        b=lambda a: dist.Normal(0.8 * a, 0.6),
        pair=dist.MultivariateNormal(0, np.array([[1, 0.8], [0.8, 1]])),
    )
    draws = bj.sample(model, method="gibbs", num_warmup=0, num_draws=4000).draws
    for x, expected in ((draws["a"], 0.64), (draws["pair"][..., 0], 0.0)):
        assert_mean(x[:, 1:] * x[:, :-1], expected)
    assert_mean(draws["pair"].prod(axis=-1), 0.8)


def test_regression_with_an_uncentred_predictor():
    random = np.random.default_rng(0)
    x, group = random.normal(50, 1, 30), np.arange(30) % 3
    y, scale = 0.2 * x + group + random.normal(size=30), random.uniform(0.5, 2, 30)
    model = bj.Model(
        slope=dist.Normal(0, 2),
        levels=dist.Normal(1, 2).iid(3),
        fitted=lambda slope, levels, x, group: levels[group] + slope * x,
        y=lambda fitted: dist.Normal(fitted, scale),
    )
    fit = bj.sample(model, data={"x": x, "group": group, "y": y}, method="gibbs")
    design = np.column_stack([x, np.eye(3)[group]]) / scale[:, None]
    covariance = np.linalg.inv(design.T @ design + np.eye(4) / 4)
    mean = covariance @ (design.T @ (y / scale) + np.array([0, 1, 1, 1]) / 4)
    draws = np.concat([fit.draws["slope"][..., None], fit.draws["levels"]], axis=-1)
    assert_moments(draws, mean, np.sqrt(np.diag(covariance)))
    assert fit.updates["slope"] == "conjugate normal, jointly for slope, levels"


def test_mixture_with_labels_agrees_with_enumeration():
    y, centres = np.array([-1.5, -0.8, 0.1, 0.4, 1.2, 2.0]), np.array([-1.0, 1.0])
    model = bj.Model(
        weights=dist.Dirichlet(np.ones(2)),
        mu=dist.Normal(centres, 0.7),
        z=lambda weights: dist.Categorical(weights).iid(6),
        y=lambda mu, z: dist.Normal(mu[z], 1),
    )
    labels = np.array(list(itertools.product([0, 1], repeat=6)))
    logs = [
        special.betaln(1 + z.sum(), 7 - z.sum())
        + stats.multivariate_normal.logpdf(y, centres[z], np.eye(6) + 0.49 * (z == z[:, None]))
        for z in labels
    ]
    fit, probs = bj.sample(model, data={"y": y}, num_draws=3000), special.softmax(logs)
    z = fit.draws["z"]
    assert_mean(z, probs @ labels)
    assert_mean(z == z[..., [1, 2, 3, 4, 5, 0]], probs @ (labels == np.roll(labels, -1, 1)))
    assert fit.converged and fit.updates["z"] == "enumeration, all at once"


def test_supports_counts_and_coupled_elements():
    model = bj.Model(
        die=dist.DiscreteUniform(1, 5),
        late=dist.DiscreteUniform(10, 14),
        below=lambda die: dist.Uniform(0, die),
        n=dist.Poisson(np.array([4.0, 4000.0])),
        seen=lambda n: dist.Binomial(n, 0.25),
        split=dist.Multinomial(10, np.array([0.6, 0.1, 0.3])),
        chain=dist.Bernoulli(0.3).iid(5),
        links=lambda chain: bj.Factor(1.5 * (chain[1:] == chain[:-1])),
        switches=dist.Bernoulli(0.5).iid(3),
        load=lambda switches: dist.Normal(switches.sum(), 0.5),
    )
    fit = bj.sample(model, data={"seen": [2, 1100], "load": 1.0}, num_draws=2000)
    draws = fit.draws
    assert_mean(draws["die"][..., None] == np.arange(1, 6), 0.2)
    assert_mean(draws["late"][..., None] == np.arange(10, 15), 0.2)
    assert_mean(draws["below"], 1.5)
    assert np.all(draws["below"] < draws["die"])
    assert_moments(draws["n"], np.array([5, 4100]), np.sqrt([3, 3000]))
    assert_mean((draws["split"] == [6, 1, 3]).all(axis=-1), 0.105815808)
    states = np.array(list(itertools.product([0, 1], repeat=5)))
    agree = states[:, 1:] == states[:, :-1]
    probs = special.softmax(1.5 * agree.sum(axis=1) + np.log(3 / 7) * states.sum(axis=1))
    assert_mean(draws["chain"], probs @ states)
    assert_mean(draws["chain"][..., 1:] == draws["chain"][..., :-1], probs @ agree)
    totals = np.array([1, 3, 3, 1]) * stats.norm.pdf(1.0, np.arange(4), 0.5)
    assert_mean(draws["switches"].sum(axis=-1) == 1, totals[1] / totals.sum())
    assert fit.updates["chain"] == "enumeration, in 2 turns" and fit.updates["below"] == "NUTS"


def test_exact_and_gradient_blocks_share_a_correlation_and_a_poisson_compound():
    model = bj.Model(
        a=dist.Normal(0, 1),
        # The same law as Normal(0.9 a, √0.19), in a form that hides b's conjugacy.
        b=lambda a: dist.Normal(0.9 * a, np.sqrt(0.19)),
        nothing=lambda b: bj.Factor(0 * b),
        rate=dist.Gamma(3, 2),
        count=lambda rate: dist.Poisson(rate),
    )
    fit = bj.sample(model, num_draws=2000)
    assert (fit.updates["a"], fit.updates["b"]) == ("conjugate normal", "NUTS")
    assert_moments(fit.draws["b"], 0, 1)
    assert_mean(fit.draws["a"] * fit.draws["b"], 0.9)
    assert_moments(fit.draws["count"], 1.5, 1.5)
    assert_mean(fit.draws["count"] == 2, 16 / 81)


@pytest.mark.filterwarnings("ignore::bayesjax.ConvergenceWarning")
def test_empty_clusters_under_tiny_concentrations_stay_finite():
    model = bj.Model(
        weights=dist.Dirichlet(np.full(4, 0.001)),
        precision=dist.Gamma(0.001, 0.001).iid(4),
        coin=dist.Beta(0.001, 0.001),
        z=lambda weights: dist.Categorical(weights).iid(3),
        y=lambda precision, z: dist.Normal(0, precision[z] ** -0.5),
    )
    fit = bj.sample(model, data={"y": [0.1, -0.2, 0.3]}, num_warmup=100, num_draws=500)
    assert all(np.isfinite(x).all() for x in (*fit.draws.values(), fit.stats["log_density"]))
    np.testing.assert_allclose(fit.draws["weights"].sum(axis=-1), 1)
    assert fit.draws["weights"].min() < 1e-200 and fit.draws["precision"].min() > 0
    assert_mean(fit.draws["coin"] > 0.5, 0.5)


def test_a_plain_density_goes_by_coordinate():
    fit = bj.sample(lambda x: -0.5 * jnp.sum((x - 3) ** 2), np.zeros(2), method="gibbs")
    assert_moments(fit.draws, 3, 1)
    assert set(fit.updates.values()) == {"slice"}


def test_missing_discrete_values_are_imputed_in_float32():
    model = bj.Model(x=dist.Bernoulli(0.3), y=lambda x: dist.Normal(x, 1))
    data = {"x": np.ma.masked_equal([1, 9, 0, 9], 9), "y": [0.0, 2.0, 0.0, -1.0]}
    fit = bj.sample(model, data=data, dtype=np.float32)
    assert_mean(fit.draws["x_missing"], special.expit(np.log(3 / 7) + np.array([1.5, -1.5])))
    assert fit.updates == {"x_missing": "enumeration, all at once"}
