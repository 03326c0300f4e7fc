"""A search that starts beside one peak must notice the others that matter, and only those."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax.approximate import grid_posterior, map_estimate, mle, variational

SQUARE = bj.Model(mu=dist.Normal(0, 5), y=lambda mu: dist.Normal(mu**2, 1))
GROUPS = {"y": np.random.default_rng(0).normal(np.repeat([95, 103], [60, 40]))}


def pair(x, data):
    """A standard normal, and a second one that has `share` of the mass."""
    first = dist.Normal(0, 1).log_prob(x).sum() + jnp.log1p(-data["share"])
    second = dist.Normal(data["centre"], data["sd"]).log_prob(x).sum() + jnp.log(data["share"])
    return jnp.logaddexp(first, second)


def mixture(centres):
    return bj.Model(
        share=dist.Beta(2, 2),
        centres=centres,
        sd=dist.LogNormal(0, 1),
        y=lambda share, centres, sd: dist.Mixture(
            jnp.stack([share, 1 - share]), dist.Normal(centres, sd)
        ),
    )


@pytest.mark.parametrize("method", [bj.laplace, variational, map_estimate, mle])
def test_an_unknown_sign_is_reported(method):
    with pytest.warns(bj.ConvergenceWarning, match=r"another peak, apart in mu, with about 50%"):
        assert not method(SQUARE, data={"y": np.full(20, 9.0)}).converged


def test_an_unordered_mixture_is_reported():
    with pytest.warns(bj.ConvergenceWarning, match="another peak.*order the parameters"):
        bj.laplace(mixture(dist.Normal(100, 10).iid(2)), data=GROUPS)


@pytest.mark.slow
def test_so_is_one_whose_components_are_separate_variables():
    model = bj.Model(
        first=dist.Normal(0, 100),
        second=dist.Normal(0, 100),
        y=lambda first, second: dist.Mixture(
            [0.5, 0.5], dist.Normal(jnp.stack([first, second]), 1)
        ),
    )
    with pytest.warns(bj.ConvergenceWarning, match="another peak, apart in first, second"):
        bj.laplace(model, {"first": 90.0, "second": 91.0}, data=GROUPS)


@pytest.mark.slow
def test_an_ordered_mixture_passes():
    assert bj.laplace(mixture(dist.Ordered(dist.Normal(100, 10).iid(2))), data=GROUPS).converged


def test_a_peak_of_negligible_mass_is_left_for_the_best_one():
    data = {"share": 1 - 1e-6, "centre": 12.0, "sd": 2.0}
    fit = bj.laplace(pair, np.zeros(3), data=data)
    assert fit.converged and fit.log_evidence == pytest.approx(0, abs=1e-5)
    np.testing.assert_allclose(fit.mean, 12)
    np.testing.assert_allclose(variational(pair, np.zeros(3), data=data).mean, 12, atol=0.1)
    assert bj.laplace(pair, np.zeros(3), data=data | {"share": 1e-3}).converged


def test_mass_decides_and_not_height():
    data = {"share": 0.7, "centre": 30.0, "sd": 10.0}
    with pytest.warns(bj.ConvergenceWarning, match="about 30%"):
        np.testing.assert_allclose(bj.laplace(pair, np.zeros(3), data=data).mean, 30)
    with pytest.warns(bj.ConvergenceWarning, match="about 70%"):
        np.testing.assert_allclose(
            map_estimate(pair, np.zeros(3), data=data).estimate, 0, atol=1e-3
        )


def test_exact_starts_choose_the_peaks_to_look_at():
    data = {"y": np.full(20, 9.0)}
    assert bj.laplace(SQUARE, starts={"mu": [-2.0]}, data=data).converged
    with pytest.warns(bj.ConvergenceWarning, match="another peak"):
        bj.laplace(SQUARE, starts={"mu": [-2.0, 2.0]}, data=data)


def test_the_default_grid_covers_both_peaks():
    posterior = grid_posterior(SQUARE, data={"y": np.full(20, 4.0)})
    assert posterior.probabilities[posterior.nodes["mu"] > 0].sum() == pytest.approx(0.5)
    mu = np.linspace(1.5, 2.5, 2001)
    half = np.trapezoid(stats.norm.pdf(mu, 0, 5) * stats.norm.pdf(4, mu**2) ** 20, mu)
    assert posterior.log_evidence == pytest.approx(np.log(2 * half), abs=1e-3)
