"""Faults that have shipped in other samplers, through each front end and each method.

The cases of one model differ only in their data, so they share a compiled program.
"""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_mean, assert_moments
from jax.scipy.stats import norm
from scipy import special, stats

import bayesjax as bj
from bayesjax import distributions as dist

pytestmark = pytest.mark.slow

SAMPLERS = ["auto", "nuts", "metropolis", "gibbs", "tempering", "many"]
NORMALS = ["laplace", "variational"]
ADAPTERS = ["numpyro", "pymc"]


def cells(**methods):
    pairs = [(front_end, method) for front_end, own in methods.items() for method in own]
    return pytest.mark.parametrize(("front_end", "method"), pairs)


def fit(method, source, init=None, data=None, **options):
    if method == "many":
        batch = {name: np.stack([x, x]) for name, x in data.items()}
        return bj.sample_many(source, init, data=batch, **options)[1]
    if method == "smc":
        return bj.smc(source, data=data, **options)
    if method in SAMPLERS:
        return bj.sample(source, init, data=data, method=method, **options)
    return getattr(bj.approximate, method)(source, init, data=data, **options)


def fit_or_fail(*arguments, **options):
    """For a case in which a failed verdict is a fair outcome."""
    with warnings.catch_warnings(action="ignore", category=bj.ConvergenceWarning):
        return fit(*arguments, **options)


def written_in(front_end, variables, data):
    """The arguments of `fit`, from `variables(distributions, sample, data)`."""
    library = pytest.importorskip(front_end)
    if front_end == "numpyro":
        return (
            bj.from_numpyro(lambda d: variables(library.distributions, library.sample, d), data),
        )

    class Deferred:
        def __getattr__(self, family):
            return lambda *arguments: (getattr(library, family), arguments)

    with library.Model() as model:
        shared = {name: library.Data(f"{name}_data", x) for name, x in data.items()}
        variables(
            Deferred(), lambda name, law, obs=None: law[0](name, *law[1], observed=obs), shared
        )
    return (bj.from_pymc(model),)


LINKED = bj.Model(
    z=lambda centre, wide: dist.Normal(centre, wide),
    a=lambda z, centre, slope, narrow: dist.Normal(slope * (z - centre), narrow),
    y=lambda a, noise: dist.Normal(a, noise),
)


def linked_density(p, d):
    z, a = p["z"] - d["centre"], p["a"]
    prior = norm.logpdf(z, 0, d["wide"]) + norm.logpdf(a, d["slope"] * z, d["narrow"])
    return prior + norm.logpdf(d["y"], a, d["noise"]).sum()


def linked_variables(laws, sample, d):
    z = sample("z", laws.Normal(d["centre"], d["wide"]))
    a = sample("a", laws.Normal(d["slope"] * (z - d["centre"]), d["narrow"]))
    sample("y", laws.Normal(a, d["noise"]), obs=d["y"])


def linked(front_end, **changes):
    data = {"centre": 0.0, "wide": 1.0, "slope": 2.0, "narrow": 1.0, "noise": 1e9, "y": np.zeros(2)}
    data = {name: np.asarray(x) for name, x in (data | changes).items()}
    if front_end == "function":
        return linked_density, {"z": 0.0, "a": 0.0}, data
    return (
        (LINKED, None, data)
        if front_end == "model"
        else written_in(front_end, linked_variables, data)
    )


@cells(
    function=SAMPLERS + NORMALS,
    model=[*SAMPLERS, "smc", *NORMALS],
    numpyro=["auto", "gibbs", "tempering", "smc", "laplace"],
    pymc=["auto", "metropolis", "smc", "variational"],
)
class TestLinkedNormals:
    def test_a_correlation_survives_a_start_at_the_mode(self, front_end, method):
        draws = fit(method, *linked(front_end)).draws
        assert_moments(draws["z"], 0, 1)
        assert_mean(draws["z"] * draws["a"], 2)

    def test_far_apart_scales_stay_with_their_names(self, front_end, method):
        draws = fit(method, *linked(front_end, wide=1e6, narrow=1e-6, slope=0.0)).draws
        assert_moments(draws["z"], 0, 1e6)
        assert_moments(draws["a"], 0, 1e-6)

    def test_a_narrow_posterior_far_from_zero(self, front_end, method):
        assert_moments(fit(method, *linked(front_end, centre=1e6, wide=0.01)).draws["z"], 1e6, 0.01)

    def test_a_narrow_likelihood_off_the_priors_centre(self, front_end, method):
        draws = fit(method, *linked(front_end, noise=1e-3, y=np.full(2, 8.0))).draws
        assert_moments(draws["a"], 8 / (1 + 1e-7), 1e-3 / 2**0.5)
        assert_moments(draws["z"], 3.2, 0.2**0.5)

    def test_a_key_repeats_its_run_and_chains_share_no_stream(self, front_end, method):
        first, again = (fit(method, *linked(front_end), key=7).draws["z"] for _ in range(2))
        np.testing.assert_array_equal(first, again)
        assert first.shape == ((1, 4000) if method in NORMALS else (4, 1000))
        assert_mean((first[0] * first[-1])[None], len(first) == 1)

    def test_infinite_data_are_named(self, front_end, method):
        with pytest.raises(bj.ModelError, match="inf"):
            fit(method, *linked(front_end, y=np.array([0, np.inf])))


@cells(function=SAMPLERS, model=["gibbs"], numpyro=["auto"], pymc=["metropolis"])
def test_any_warmup_gives_the_draws_asked_for_and_an_honest_verdict(front_end, method):
    for num_warmup in (0, 1, 5, 19, 149):
        result = fit_or_fail(method, *linked(front_end, centre=30.0), num_warmup=num_warmup)
        assert result.draws["z"].shape == (4, 1000) and np.isfinite(result.draws["z"]).all()
        if result.converged:
            assert_moments(result.draws["z"], 30, 1)


def bounded_variables(laws, sample, d):
    top = sample("top", laws.Exponential(d["rate"]))
    sample("under", laws.Uniform(0.0, top))
    sample("y", laws.Normal(sample("level", laws.Uniform(2.0, 3.0)), 1e6), obs=d["y"])


@cells(model=[*SAMPLERS, "smc"], numpyro=["auto", "smc"], pymc=["auto", "smc"])
def test_a_support_that_follows_a_parent_a_bare_uniform_and_a_far_tail(front_end, method):
    model = bj.Model(
        top=lambda rate: dist.Exponential(rate),
        under=lambda top: dist.Uniform(0, top),
        level=dist.Uniform(2, 3),
        cut=lambda top: dist.Truncated(dist.Normal(0, 1), low=top),
        far=dist.Truncated(dist.Normal(0, 1), high=-8),
        y=lambda level: dist.Normal(level, 1e6),
    )
    data = {"rate": np.array(1.0), "y": np.zeros(2)}
    source = (
        (model, None, data)
        if front_end == "model"
        else written_in(front_end, bounded_variables, data)
    )
    draws = fit(method, *source).draws
    assert_mean(draws["top"], 1)
    assert_moments(draws["under"] / draws["top"], 0.5, 12**-0.5)
    assert_moments(draws["level"], 2.5, 12**-0.5)
    if front_end == "model":
        assert_mean(np.exp(stats.norm.logsf(draws["cut"]) - stats.norm.logsf(draws["top"])), 0.5)
        assert_mean(draws["far"], stats.truncnorm(-np.inf, -8).mean())


def rough(front_end, term, start):
    """A density of `x`, which in a model is a factor under a wide prior."""
    data = {"sd": np.array(1e3)}
    if front_end == "function":
        return lambda p, d: term(p["x"]) + norm.logpdf(p["x"], 0, d["sd"]), {"x": start}, data
    model = bj.Model(x=lambda sd: dist.Normal(0, sd), term=lambda x: bj.Factor(term(x)))
    return model, {"x": start}, data


ROUGH = cells(function=SAMPLERS[1:], model=["auto", "smc"])


@ROUGH
def test_a_bare_log_is_nan_beyond_its_wall(front_end, method):
    draws = fit(method, *rough(front_end, lambda x: 2 * jnp.log(x) - x, 1e-3)).draws["x"]
    assert draws.min() > 0
    assert_mean(draws, 3)


@ROUGH
def test_a_start_on_a_cusp(front_end, method):
    result = fit_or_fail(method, *rough(front_end, lambda x: -jnp.sqrt(jnp.abs(x)), 0.0))
    assert np.isfinite(result.draws["x"]).all()
    if result.converged:
        assert_mean(np.abs(result.draws["x"]) ** 0.5, 2)


@cells(function=SAMPLERS[1:] + NORMALS, model=["auto", "smc"])
def test_a_gradient_that_is_nan_on_one_side_never_passes_with_a_bias(front_end, method):
    def term(x):
        return -(x**2) / 2 - jnp.where(x > 0, jnp.sqrt(x) ** 3, 0)

    x = np.linspace(-8, 8, 4001)
    weights = special.softmax(-(x**2) / 2 - np.maximum(x, 0) ** 1.5)
    try:
        result = fit_or_fail(method, *rough(front_end, term, 1.0))
    except bj.ModelError as error:
        assert method in NORMALS and "x" in str(error)
        return
    if result.converged:
        assert_mean(result.draws["x"], weights @ x)


@pytest.mark.parametrize("method", ["auto", "metropolis", "many", "smc"])
def test_discrete_supports_away_from_zero_and_elements_coupled_by_a_child(method):
    model = bj.Model(
        low=dist.DiscreteUniform(1, 5),
        high=dist.DiscreteUniform(10, 14),
        z=dist.Bernoulli(0.5).iid(4),
        y=lambda z: dist.Normal(z[1:] - z[:-1], 0.7),
    )
    draws = fit(method, model, data={"y": np.zeros(3)}).draws
    assert_mean(draws["low"][..., None] == np.arange(1, 6), 0.2)
    assert_mean(draws["high"][..., None] == np.arange(10, 15), 0.2)
    assert_mean(np.diff(draws["z"]) == 0, special.expit(0.5 / 0.7**2))


@pytest.mark.parametrize("method", ["auto", "gibbs", "smc"])
def test_tiny_concentrations_stay_on_the_simplex(method):
    model = bj.Model(p=dist.Dirichlet(np.full(3, 1e-3)), y=lambda p: dist.Categorical(p))
    result = fit_or_fail(method, model, data={"y": np.array([0, 0, 0, 1])})
    np.testing.assert_allclose(result.draws["p"].sum(axis=-1), 1)
    if result.converged:
        assert_mean(result.draws["p"][..., 0], 3.001 / 4.003)


def counted(laws, sample, d):
    sample("y", laws.Poisson(sample("rate", laws.Gamma(2.0, 0.5))), obs=d["y"])


def squared(laws, sample, d):
    sample("y", laws.Normal(sample("mu", laws.Normal(0.0, 5.0)) ** 2, 1.0), obs=d["y"])


def summed(laws, sample, d):
    first, second = (sample(name, laws.Normal(0.0, 1.0)) for name in ("first", "second"))
    sample("y", laws.Normal(first + second, 1.0), obs=d["y"])


@pytest.mark.parametrize("front_end", ADAPTERS)
def test_an_adapters_modes(front_end):
    data = {"y": np.array([5, 8, 6, 9, 7])}
    estimate = fit("map_estimate", *written_in(front_end, counted, data)).estimate
    assert estimate["rate"] == pytest.approx(36 / 5.5)
    with pytest.raises(bj.ModelError, match="singular.*first, second"):
        fit("mle", *written_in(front_end, summed, data))
    source = written_in(front_end, squared, data)
    with pytest.warns(bj.ConvergenceWarning, match="another peak"):
        fit("laplace", *source)
    assert_mean(fit("smc", *source).draws["mu"] > 0, 0.5)


@cells(function=["metropolis", "gibbs", "tempering", "many", "variational"], model=["gibbs", "smc"])
def test_a_funnel_keeps_its_neck_or_fails(front_end, method):
    def density(p, d):
        return norm.logpdf(p["v"], 0, d["sd"]) + norm.logpdf(p["x"], 0, jnp.exp(p["v"] / 2)).sum()

    model = bj.Model(
        v=lambda sd: dist.Normal(0, sd), x=lambda v: dist.Normal(0, jnp.exp(v / 2)).iid(4)
    )
    source = (model, None) if front_end == "model" else (density, {"v": 0.0, "x": np.zeros(4)})
    result = fit_or_fail(method, *source, {"sd": np.array(3.0)})
    if result.converged:
        assert_mean(result.draws["v"] < -5, 0.0478)
