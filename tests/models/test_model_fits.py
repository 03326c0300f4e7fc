import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import Z_LIMIT, assert_moments
from scipy import integrate, stats

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax.models import Model
from bayesjax.models.data import Data
from bayesjax.models.joint import Joint, Terms
from bayesjax.models.layout import Layout
from bayesjax.models.recording import map_points
from bayesjax.models.target import assemble_target, build_target
from benchmarks import posteriors, scoring
from benchmarks.posteriors.as_models import MODELS

QUICK = ("eight_schools", "kidiq", "garch")


def load(name):
    if name not in posteriors.available():
        pytest.skip("needs posteriordb's data: set POSTERIORDB")
    return posteriors.load(name)


@pytest.mark.parametrize("name", MODELS)
def test_reference_densities_equal_the_hand_written_ones(name, x64):
    posterior = load(name)
    target = build_target(MODELS[name], data=posterior.data, gradient=False)
    points = np.random.default_rng(0).uniform(-1, 1, (5, posterior.dimension))

    def both(data, x):
        return jnp.stack([target.log_density(x), posterior.logdensity(x, data)])

    ours, theirs = map_points(target.lift(both, points[0]), points).T
    np.testing.assert_allclose(np.diff(ours), np.diff(theirs), rtol=1e-8)


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in MODELS]
)
def test_reference_fits_agree(name):
    posterior = load(name)
    fit = bj.sample(MODELS[name], data=posterior.data, key=0)
    reported = posterior.report(fit.unconstrained)
    score = scoring.score(reported, posterior.reference)
    assert fit.converged and score.rhat < 1.03
    assert max(score.z_mean, score.z_spread) < Z_LIMIT
    for derived in fit.target.derived:
        columns = [
            i for i, n in enumerate(posterior.reference.names) if n.startswith(derived + "[")
        ]
        np.testing.assert_allclose(fit.draws[derived], reported[..., columns], rtol=1e-4, atol=1e-4)


def test_a_refit_compiles_nothing_and_sees_new_data(compiles):
    def fit(y):
        model = Model(
            rate=dist.Gamma(2, 0.5),
            y=lambda rate: dist.Poisson(rate),
            **{"<b>[$é": lambda rate: rate > 1e3, "wait": lambda rate: 1 / rate},
        )
        return bj.sample(model, data={"y": y}, key=0)

    first = fit([5, 8, 6, 9, 7])
    assert_moments(first.draws["rate"], 37 / 5.5, 37**0.5 / 5.5)
    assert first.converged and "<b>[$é" in str(first.summary())
    compiles.clear()
    second = fit([1, 2, 3, 4, 5])
    assert_moments(second.draws["wait"], 5.5 / 16, 5.5 / 16 / 15**0.5)
    assert not compiles


def test_a_support_that_follows_its_parent_gives_the_right_posterior():
    model = Model(
        top=dist.Gamma(3, 1),
        inner=lambda top: dist.Uniform(0, top),
        y=lambda top: dist.Truncated(dist.Normal(), high=top),
    )
    fit = bj.sample(model, data={"y": np.full(3, -0.5)}, key=0)

    def moment(power):
        def density(top):
            return top**power * stats.gamma.pdf(top, 3) / stats.norm.cdf(top) ** 3

        return integrate.quad(density, 0, np.inf)[0]

    mean, square = moment(1) / moment(0), moment(2) / moment(0)
    assert_moments(fit.draws["top"], mean, np.sqrt(square - mean**2))
    assert_moments(fit.draws["inner"] / fit.draws["top"], 0.5, 12**-0.5)


def test_missing_inputs_are_imputed():
    model = Model(x=dist.Normal(), y=lambda x: dist.Normal(x, 1))
    data = {"x": np.ma.masked_invalid([np.nan, 1, np.nan]), "y": [2.0, 0, -4]}
    assert_moments(bj.sample(model, data=data, key=0).draws["x_missing"], [1, -2], 0.5**0.5)


def test_float32_and_boolean_observations():
    model = Model(p=dist.Beta(2, 2), y=lambda p: dist.Bernoulli(p), odds=lambda p: p / (1 - p))
    fit = bj.sample(model, data={"y": np.arange(10) < 7}, key=0, dtype=np.float32)
    assert fit.draws["odds"].dtype == np.float32
    assert_moments(fit.draws["p"], *(lambda law: (law.mean(), law.std()))(stats.beta(9, 5)))


class Counts(Joint):
    """The least that another front end supplies."""

    layout = Layout({"log_rate": 0.0}, {("log_rate",): ()}, None)
    recorded, derived = ("rate", "wait"), ("wait",)

    @property
    def code(self):
        return self

    def terms(self, data, x):
        rate = jnp.exp(x[0])
        pointwise = {"y": jax.scipy.stats.poisson.logpmf(data["y"], rate)}
        return Terms({"rate": rate, "wait": 1 / rate}, [x[0]], [-rate], pointwise, [])

    def observed(self, data):
        return data

    def to_target(self, init, *, starts, data, constraints, dtype, gradient):
        numbers = Data({"y": [3, 5]})
        return assemble_target(self, np.zeros((1, 1)), numbers, dtype, gradient, source=self)


def test_another_front_end_needs_only_its_terms(x64):
    target, x = build_target(Counts()), np.log([2.0])
    assert target.constrain(x) == pytest.approx({"rate": 2, "wait": 0.5})
    assert map_points(target.log_prior, x) == pytest.approx(np.log(2) - 2)
    terms = map_points(target.pointwise, x)["y"]
    np.testing.assert_allclose(terms, stats.poisson.logpmf(target.observed["y"], 2))
