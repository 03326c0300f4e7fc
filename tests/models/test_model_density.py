import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats

from bayesjax import ModelError
from bayesjax import distributions as dist
from bayesjax.models.density import stack_densities
from bayesjax.models.model import Factor, Model
from bayesjax.models.target import build_target, build_targets

pytestmark = pytest.mark.usefixtures("x64")

Y, SIGMA = np.array([28.0, 8, -3, 7]), np.array([15.0, 10, 16, 11])
SCHOOLS = Model(
    y=lambda theta, sigma: dist.Normal(theta, sigma),
    tau=dist.HalfCauchy(5),
    mu=dist.Normal(0, 5),
    z=lambda sigma: dist.Normal().iid(len(sigma)),
    theta=lambda mu, tau, z: mu + tau * z,
)
X = np.array([0.4, 1.0, -1.0, 0.5, 0.2, 2.0])
LINE = Model(
    slope=dist.Normal(0, 2),
    scale=dist.Exponential(1),
    y=lambda slope, scale, x: dist.Normal(slope * x, scale),
)


@jax.jit
def call(function, *args):
    return function(*args)


def schools(y=Y, **options):
    return build_target(SCHOOLS, data={"y": y, "sigma": SIGMA}, **options)


def test_the_parts_equal_scipys():
    target = schools()
    tau, mu, z = np.exp(X[0]), X[1], X[2:]
    prior = stats.halfcauchy.logpdf(tau, 0, 5) + stats.norm.logpdf(mu, 0, 5) + X[0]
    prior += stats.norm.logpdf(z).sum()
    terms = stats.norm.logpdf(Y, mu + tau * z, SIGMA)
    assert call(target.log_prior, X) == pytest.approx(prior)
    assert call(target.log_jacobian, X) == pytest.approx(X[0])
    assert call(target.log_likelihood, X) == pytest.approx(terms.sum())
    assert call(target.log_density, X) == pytest.approx(prior + terms.sum())
    np.testing.assert_allclose(call(target.pointwise, X)["y"], terms)
    np.testing.assert_array_equal(target.observed["y"], Y)


def test_starts_and_derived_values_compile_nothing(compiles):
    draws = schools().constrain(np.tile(X, (4, 1000, 1)))
    assert list(draws) == ["tau", "mu", "z", "theta"]
    np.testing.assert_allclose(draws["theta"][3, 999], X[1] + np.exp(X[0]) * X[2:])
    assert not compiles


def test_sites_describe_the_graph():
    target = schools()
    sites = {site.name: site for site in target.sites}
    assert list(sites) == ["tau", "mu", "z", "theta", "y"]
    assert [site.kind for site in target.sites][2:] == ["latent", "derived", "observed"]
    assert (sites["z"].slice, sites["z"].children, sites["z"].shape) == (
        slice(2, 6),
        ("theta",),
        (4,),
    )
    assert (sites["y"].parents, sites["y"].inputs) == (("theta",), ("sigma",))
    assert sites["tau"].family is dist.HalfCauchy

    def inspect(data, x):
        values, _ = target.joint.evaluate(data, target.natural(x))
        return target.joint.distribution("y", values), target.joint.unconstrain(data, values)

    likelihood, x = call(target.lift(inspect, X), X)
    np.testing.assert_allclose(likelihood.loc, target.constrain(X)["theta"])
    np.testing.assert_allclose(x, X)


def test_a_support_follows_its_parent():
    model = Model(
        top=dist.Exponential(1),
        inner=lambda top: dist.Uniform(0, top),
        above=lambda top: dist.Truncated(dist.Normal(), low=top),
    )
    target, x = build_target(model), np.array([0.7, -0.3, 0.1])
    top, share = np.exp(0.7), special.expit(-0.3)
    values = target.constrain(x)
    assert values == pytest.approx({"top": top, "inner": top * share, "above": top + np.exp(0.1)})
    truncated = stats.truncnorm.logpdf(values["above"], top, np.inf) + 0.1
    expected = -top + 0.7 + np.log(share * (1 - share)) + truncated
    assert call(target.log_density, x) == pytest.approx(expected)


def test_prior_draws_follow_the_prior():
    model = Model(top=dist.Gamma(3, 2), inner=lambda top: dist.Uniform(0, top).iid(2))
    target = build_target(model)
    keys = jax.random.split(jax.random.key(0), 4000)
    draws = target.constrain(jax.jit(jax.vmap(target.draw_prior))(keys))
    assert stats.kstest(draws["top"], stats.gamma(3, scale=0.5).cdf).pvalue > 1e-4
    assert stats.kstest(np.ravel(draws["inner"].T / draws["top"]), "uniform").pvalue > 1e-4
    assert build_target(Model(mu=dist.Flat())).draw_prior is None


@pytest.mark.parametrize(
    ("prior", "low", "high"),
    [
        (dist.Normal(1e6, 0.01), 1e6 - 0.02, 1e6 + 0.02),
        (dist.Cauchy(-1e6, 1), -1e6 - 2, -1e6 + 2),
        (dist.HalfCauchy(1e-6), 1e-7, 1e-5),
        (dist.Gamma(0.001, 0.001), 0.01, 100),
        (dist.InverseGamma(0.001, 0.001), 0.01, 100),
        (dist.LogNormal(0, 100), 0.01, 100),
        (dist.Flat(dist.constraints.greater_than(5)), 5.1, 100),
        (dist.Truncated(dist.Normal(), low=8), 8, 10),
        (dist.Ordered(dist.Normal(100, 1).iid(3)), 97, 103),
        (dist.Dirichlet([1.0, 1000, 1000]), 1e-4, 0.6),
        (dist.LKJCholesky(3, 2.0), 0, 1),
        (dist.Mixture([0.5, 0.5], dist.Normal([50.0, 52], 1)), 49, 53),
        (dist.Categorical([0.5, 0, 0.5]), 0, 0),
        (dist.DiscreteUniform(10, 14), 10, 14),
        (dist.Multinomial(10, np.ones(3) / 3), 3, 4),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_start_lies_in_the_priors_bulk(prior, low, high):
    target = build_target(Model(value=prior), gradient=False)
    value = target.constrain(target.points[0])["value"]
    assert np.all((low <= value) & (value <= high))
    assert np.all(np.isfinite(prior.log_prob(value)))


def test_a_start_that_numpy_cannot_compute_is_compiled():
    model = Model(
        a=dist.Normal([3.0, 1], 1),
        b=lambda a: dist.Normal(jnp.sort(a), 1),
        c=lambda b: jnp.sort(-b),
    )
    target = build_target(model)
    np.testing.assert_array_equal(target.points, [[3, 1, 1, 3]])
    rows = np.random.default_rng(0).normal(size=(300, 4))
    np.testing.assert_array_equal(target.constrain(rows)["c"], np.sort(-rows[:, 2:]))


def test_init_and_starts_may_name_some_variables():
    np.testing.assert_allclose(schools(init={"z": 2, "tau": 1}).points, [[0, 0, 2, 2, 2, 2]])
    model = Model(top=dist.Exponential(1), inner=lambda top: dist.Uniform(0, top))
    target = build_target(model, starts={"top": [1, 4, 8]})
    np.testing.assert_allclose(target.constrain(target.points)["inner"], [0.5, 2, 4])


def test_sizes_come_from_the_data():
    model = Model(
        effect=lambda J: dist.Normal().iid(J),  # noqa: N803
        extra=lambda group: dist.Normal().iid(int(group.max()) + 1),
        noise=lambda y: dist.Normal().iid(len(y)),
        y=lambda effect, extra, noise, group: dist.Normal(effect[group] + extra[group] + noise, 1),
    )
    for count in (2, 3):
        data = {"J": count, "group": np.arange(5) % count, "y": np.zeros(5)}
        assert build_target(model, data=data).dimension == 2 * count + 5


def test_a_scalar_distribution_broadcasts_and_a_factor_is_likelihood():
    model = Model(
        rate=dist.Gamma(2, 0.5),
        y=lambda rate: dist.Poisson(rate),
        tilt=lambda rate: Factor(-rate * jnp.ones(2)),
        _unrecorded=lambda rate: (rate, rate),
    )
    target, x = build_target(model, data={"y": [5, 8, 6]}), np.log([7.0])
    terms = stats.poisson.logpmf([5, 8, 6], 7)
    assert {k: v.tolist() for k, v in call(target.pointwise, x).items()} == {
        "y": pytest.approx(terms)
    }
    assert call(target.log_likelihood, x) == pytest.approx(terms.sum() - 14)
    assert list(target.constrain(x)) == ["rate"]


def test_discrete_variables_are_integers_with_no_gradient():
    model = Model(
        mu=dist.Normal([0.0, 5], 1),
        label=lambda y: dist.Bernoulli(0.3).iid(y.shape[0]),
        y=lambda mu, label: dist.Normal(mu[label], 1),
    )
    target, x = build_target(model, data={"y": [1.0, 4, 7]}), np.array([0.0, 5, 0, 1, 1])
    assert target.discrete.tolist() == [False, False, True, True, True]
    label = target.constrain(x)["label"]
    assert (label.dtype.kind, label.tolist()) == ("i", [0, 1, 1])
    evaluate = jax.jit(target.density.value_and_grad)
    np.testing.assert_allclose(evaluate(x)[1], [1, 1, 0, 0, 0])
    assert evaluate(np.array([0.0, 5, 0, 1, 2]))[0] == -np.inf


def test_masked_observations_are_left_out_by_one_program():
    x, y, point = np.arange(5.0), np.array([0.1, 1, np.nan, 2.5, 4]), np.array([0.9, -0.2])
    targets = []
    for mask in ([0, 0, 1, 0, 0], [1, 0, 1, 0, 1]):
        targets.append(build_target(LINE, data={"x": x, "y": np.ma.array(y, mask=mask)}))
        seen = ~np.array(mask, bool)
        terms = stats.norm.logpdf(y, 0.9 * x, np.exp(-0.2))[seen]
        np.testing.assert_allclose(call(targets[-1].pointwise, point)["y"], terms)
        assert call(targets[-1].log_likelihood, point) == pytest.approx(terms.sum())
        np.testing.assert_array_equal(targets[-1].observed["y"].compressed(), y[seen])
    assert targets[0].density.program is targets[1].density.program


def test_masked_values_that_others_read_are_sampled():
    model = Model(x=lambda top: dist.Uniform(0, top), y=lambda x: dist.Normal(x, 1))
    x = np.ma.masked_invalid([0.5, np.nan, 1.5, np.nan])
    data = {"x": x, "top": [1.0, 2, 3, 4], "y": np.zeros(4)}
    target, point = build_target(model, data=data), np.zeros(2)
    assert {k: v.tolist() for k, v in target.constrain(point).items()} == {"x_missing": [1, 2]}
    assert call(target.log_prior, point) == pytest.approx(2 * np.log(0.25))
    terms = call(target.pointwise, point)
    np.testing.assert_allclose(terms["x"], -np.log([1, 3]))
    np.testing.assert_allclose(terms["y"], stats.norm.logpdf([0.5, 1, 1.5, 2]))
    again = model.log_probs(data | target.constrain(point))
    np.testing.assert_allclose(again["y"], terms["y"])


def test_a_vector_with_one_masked_entry_keeps_the_others():
    covariance = np.array([[1, 0.8], [0.8, 1]])
    model = Model(mu=dist.Normal().iid(2), y=lambda mu: dist.MultivariateNormal(mu, covariance))
    target = build_target(model, data={"y": np.ma.masked_invalid([[1, 2], [3, np.nan]])})
    terms = stats.multivariate_normal(cov=covariance).logpdf([[1, 2], [3, 0.5]])
    assert call(target.log_likelihood, np.array([0, 0, 0.5])) == pytest.approx(terms.sum())


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frame_may_hold_other_columns(frame):
    columns = {"x": [1.0, 2], "y": [1, 3]}
    target = build_target(LINE, data=frame(columns | {"note": ["a", "b"], "w": [None, 1.0]}))
    assert target.fingerprint == build_target(LINE, data=columns).fingerprint


def test_simulate_draws_what_the_data_lack():
    def predict(key):
        return LINE.simulate(key, {"slope": 2.0, "x": np.arange(3.0)})

    draws = jax.jit(jax.vmap(predict))(jax.random.split(jax.random.key(1), 4000))
    assert set(draws) == {"scale", "y"}
    assert stats.kstest(draws["scale"], "expon").pvalue > 1e-4
    noise = (draws["y"] - 2 * np.arange(3)) / draws["scale"][:, None]
    assert stats.kstest(np.ravel(noise), "norm").pvalue > 1e-4


def test_simulate_broadcasts_to_shapes_and_fills_masks():
    model = Model(y=lambda mu: dist.Normal(mu, 1e-3), double=lambda y: 2 * y)
    mu = np.array([[0.0], [10]])

    @jax.jit
    def both(key):
        masked = np.ma.array([[5.0], [5]], mask=[[0], [1]])
        wide = model.simulate(key, {"mu": mu, "double": 0.0}, shapes={"y": (4, 2, 3)})
        return wide, model.simulate(key, {"mu": mu, "y": masked})

    wide, filled = both(0)
    np.testing.assert_allclose(wide["double"], np.broadcast_to(2 * mu, (4, 2, 3)), atol=0.02)
    assert len(np.unique(wide["y"])) == 24
    np.testing.assert_allclose(filled["y"], [[5], [10]], atol=0.01)


def test_log_probs_takes_inputs_of_another_length():
    given = {"slope": 2.0, "scale": 0.5, "x": pd.Series([1.0, 2, 3]), "y": [2, 4, 7]}
    terms = jax.jit(lambda: LINE.log_probs(given))()
    np.testing.assert_allclose(terms["y"], stats.norm.logpdf([2, 4, 7], [2, 4, 6], 0.5))
    assert terms["scale"] == pytest.approx(-0.5)


def test_parts_keep_what_the_model_closed_over():
    design = np.ones(3)
    model = Model(mu=dist.Normal(), y=lambda mu: dist.Normal(mu * design, 1))
    first = build_target(model, data={"y": np.zeros(3)})
    first.require_unchanged()
    design = np.full(3, 2.0)
    second = build_target(model, data={"y": np.zeros(3)})
    assert second.density.program is first.density.program
    for target, mean in ((first, 1), (second, 2)):
        np.testing.assert_allclose(call(target.pointwise, np.ones(1))["y"], stats.norm.logpdf(mean))
    with pytest.raises(ModelError, match="has changed since"):
        first.require_unchanged()


def test_a_batch_is_checked_at_once():
    calls = []

    def likelihood(rate, group):
        calls.append(1)
        return dist.Poisson(rate[group])

    model = Model(rate=lambda mean, J: dist.Exponential(1 / mean).iid(J), y=likelihood)  # noqa: N803
    y, group, mean = np.ones((1000, 3)), np.zeros((1000, 3), int), np.arange(1000.0)
    mean[0], y[1, 2], y[2, 0], group[3, 1] = -1, np.nan, -1, 2
    data = {"y": y, "group": group, "mean": mean, "J": np.full(1000, 2)}
    targets = build_targets(model, data=data)
    assert len(calls) < 10
    faults = [
        "rate is -1",
        r"'y' is NaN or missing at index [2]",
        "'y' is -1 at index [0]",
        "'group' at index [1]",
    ]
    for error, words in zip(targets, faults, strict=False):
        assert isinstance(error, ModelError)
        assert words in str(error)
    good = targets[4:]
    np.testing.assert_allclose([t.points[0, 0] for t in good], np.log(mean[4:]))
    density, axes = stack_densities([target.density for target in good])
    values = jax.jit(jax.vmap(lambda density: density(np.zeros(2)), (axes,)))(density)
    np.testing.assert_allclose(values, -2 * np.log(mean[4:]) - 2 / mean[4:] - 3)


def test_folds_are_a_batch_of_masks():
    y = np.ma.array(np.tile([1.0, 2, 4], (3, 1)), mask=np.eye(3))
    targets = build_targets(LINE, data={"y": y, "x": np.ones((3, 3))})
    for fold, target in enumerate(targets):
        expected = stats.norm.logpdf(y[fold].compressed())
        np.testing.assert_allclose(call(target.pointwise, np.zeros(2))["y"], expected)
        assert target.density.program is targets[0].density.program
