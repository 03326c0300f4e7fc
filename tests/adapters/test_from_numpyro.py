import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from checks import assert_moments
from scipy import stats

import bayesjax as bj
from bayesjax.models.recording import map_points
from bayesjax.models.target import build_target

numpyro = pytest.importorskip("numpyro")
from numpyro import distributions as dist  # noqa: E402
from numpyro import handlers, sample  # noqa: E402
from numpyro.contrib.control_flow import scan  # noqa: E402
from numpyro.infer import reparam, util  # noqa: E402

X = np.linspace(-1, 1, 12)
Y = 2 * X + np.random.default_rng(0).normal(size=12)
SLOPE = "<b>β[$1]"


def line(x, y, noise=1.0):
    slope = sample(SLOPE, dist.Normal(0, 3))
    with numpyro.plate("rows", len(x)):
        sample("y", dist.Normal(numpyro.deterministic("mean", slope * x), noise), obs=y)


def exact_slope(x, y, noise=1.0):
    precision = 1 / 9 + x @ x / noise**2
    return x @ y / noise**2 / precision, precision**-0.5


def target_of(model, *args, **options):
    return build_target(bj.from_numpyro(model, *args), gradient=False, **options)


@pytest.fixture(scope="module")
def fit():
    return bj.sample(bj.from_numpyro(line, X, y=Y))


def test_draws_derived_values_and_pointwise_terms(fit):
    slope = fit.draws[SLOPE]
    assert list(fit.draws) == [SLOPE, "mean"] and SLOPE in str(fit.summary())
    assert_moments(slope, *exact_slope(X, Y))
    np.testing.assert_allclose(fit.draws["mean"], slope[..., None] * X)
    terms = stats.norm.logpdf(Y, fit.draws["mean"])
    assert bj.loo(fit).elpd == pytest.approx(bj.loo(terms).elpd)
    pytest.importorskip("arviz")
    exported = fit.to_arviz()
    np.testing.assert_allclose(exported.log_likelihood["y"], terms)
    np.testing.assert_array_equal(exported.observed_data["y"], Y)


def test_evidence_by_laplace_and_smc():
    exact = stats.multivariate_normal(cov=9 * np.outer(X, X) + np.eye(12)).logpdf(Y)
    model = bj.from_numpyro(line, X, Y)
    assert bj.laplace(model).log_evidence == pytest.approx(exact, abs=1e-6)
    assert bj.smc(model).log_evidence == pytest.approx(exact, abs=0.25)


def test_a_refit_compiles_nothing_and_reads_the_data_afresh(fit, compiles):
    y = Y.copy()
    model = bj.from_numpyro(line, X, y, noise=0.5)
    bj.sample(model)
    compiles.clear()
    y *= -3
    assert_moments(bj.sample(model).draws[SLOPE], *exact_slope(X, y, 0.5))
    other = bj.sample(bj.from_numpyro(line, pd.Series(X), list(Y), noise=0.7))
    assert_moments(other.draws[SLOPE], *exact_slope(X, Y, 0.7))
    assert not compiles


def test_closed_over_data_are_read_afresh_in_float64():
    y = np.full(2, 1e9 + 0.25)

    def model():
        sample("y", dist.Normal(sample("mu", dist.Normal(1e9, 1))), obs=y)

    for gap in (0.25, 0.5):
        y[:] = 1e9 + gap
        terms = map_points(target_of(model).pointwise, np.array([1e9]))["y"]
        np.testing.assert_allclose(terms, stats.norm.logpdf(gap), rtol=1e-12)


def shaped_supports():
    top = sample("top", dist.Gamma(3, 1))
    with numpyro.plate("rows", 2, dim=-2), numpyro.plate("columns", 3):
        sample("inner", dist.Uniform(-1, top))
    weights = sample("weights", dist.Dirichlet(np.ones((2, 3))))
    ordering = dist.transforms.OrderedTransform()
    cuts = sample("cuts", dist.TransformedDistribution(dist.Normal(np.zeros(3)), ordering))
    factor = sample("factor", dist.LKJCholesky(3, 2.0))
    sample("y", dist.MultivariateNormal(cuts * weights, scale_tril=factor), obs=Y[:6].reshape(2, 3))


def handled():
    with handlers.reparam(config={"theta": reparam.LocScaleReparam()}):
        theta = sample("theta", dist.Normal(sample("mu", dist.Normal()), 2).expand([12]))
    with handlers.scope(prefix="a"):
        spread = sample("spread", dist.LogNormal()) * numpyro.param("gain", 1.5)
    with handlers.mask(mask=X > 0), handlers.scale(scale=0.3):
        sample("y", dist.StudentT(4, theta, spread), obs=np.where(X > 0, Y, np.nan))
    with handlers.condition(data={"fixed": 0.4}):
        sample("fixed", dist.Normal(spread))
    numpyro.factor("penalty", -(spread**2))


def scanned():
    def step(previous, y):
        level = sample("level", dist.Uniform(0, 1 + previous))
        sample("y", dist.Normal(level), obs=y)
        return level, None

    scan(step, sample("first", dist.Exponential()), Y[:4])


@pytest.mark.parametrize("model", [shaped_supports, handled, scanned])
def test_the_density_is_numpyros_own(model, x64):
    target = target_of(model)
    x = np.random.default_rng(1).normal(size=target.dimension)
    expected = jax.jit(lambda x: -util.potential_energy(model, (), {}, target.joint.split(x)))(x)
    np.testing.assert_allclose(jax.jit(target.log_density.__call__)(x), expected, rtol=1e-10)
    natural = {n: v for n, v in target.constrain(x).items() if n not in target.derived}
    np.testing.assert_allclose(target_of(model, init=natural).points[0], x, atol=1e-8)
    if model is shaped_supports:
        fixed = np.triu(np.ones((3, 3), bool), 1) | (np.arange(9).reshape(3, 3) == 0)
        np.testing.assert_array_equal(target.fixed["factor"], fixed)
    if model is handled:
        shapes = {name: terms.shape for name, terms in map_points(target.pointwise, x).items()}
        assert shapes == {"y": (6,), "fixed": ()} and target.derived == ("theta",)


def test_a_reversed_scan_has_the_right_jacobian(x64):
    def model():
        def step(previous, _):
            return (sample("level", dist.Uniform(0, 1 + previous)),) * 2

        scan(step, 1.0, None, length=3, reverse=True)

    target, x = target_of(model), np.array([0.3, -1.0, 2.0])
    assert map_points(target.log_prior, x) == pytest.approx(stats.logistic.logpdf(x).sum())


def test_obs_mask_imputes_and_leaves_no_flat_direction():
    seen, y = np.array([True, False, True]), np.array([0.5, np.nan, 2.0])

    def model():
        with numpyro.plate("rows", 3):
            sample("y", dist.LogNormal(), obs=y, obs_mask=seen)

    target, x = target_of(model), np.array([0.3, -1.0, 2.0])
    assert map_points(target.log_prior, x) == pytest.approx(stats.norm.logpdf(x).sum())
    np.testing.assert_allclose(target.constrain(x)["y"], [0.5, np.exp(-1), 2])
    assert map_points(target.pointwise, x)["y_observed"].shape == (2,)
    assert target.draw_prior is None


def test_a_data_frame_arrives_as_one():
    frame = pd.DataFrame({"x": X, "y": Y})
    target = target_of(lambda frame: line(frame.x.values, frame["y"].to_numpy()), frame)
    np.testing.assert_array_equal(target.observed["y"], Y)


def bounded(y):
    sample("y", dist.Uniform(0, sample("top", dist.Exponential(0.01))), obs=y)


def test_a_start_is_looked_for_but_exact_starts_stay():
    model = bj.from_numpyro(bounded, np.array([3.0, 40.0]))
    assert bj.sample(model, num_draws=50, check=False).draws["top"].min() > 40
    with pytest.raises(bj.ModelError, match=r"chain 1 .* 'y' is not finite at index \[1\]"):
        bj.sample(model, starts={"top": [50.0, 10.0, 50.0, 50.0]})


def subsampled():
    with numpyro.plate("rows", 10, subsample_size=3):
        sample("x", dist.Normal())


def grouped(group):
    sample("y", dist.Normal(sample("a", dist.Normal(np.zeros(2)))[group]), obs=np.zeros(3))


def waiting_in_scan(y):
    scan(
        lambda rate, y: (rate, sample("y", dist.Exponential(rate), obs=y)),
        sample("r", dist.Gamma(2)),
        y,
    )


def waiting(y):
    sample("y", dist.Exponential(sample("rate", dist.Gamma(2))), obs=y)


GAP = np.where(np.arange(12) == 5, np.nan, Y)


@pytest.mark.parametrize(
    ("model", "args", "message"),
    [
        (lambda: sample("k", dist.Poisson(2)), (), r"'k' is a discrete latent variable \(Poisson"),
        (subsampled, (), "plate 'rows' subsamples 3 of 10"),
        (lambda: numpyro.param("w", lambda key: 0.0), (), "prng_key"),
        (lambda: sample("u", dist.ProjectedNormal(jnp.ones(2))), (), "support of 'u'"),
        (lambda: sample("y", dist.Normal(), obs=1.0), (), "nothing to sample"),
        (line, (X, GAP), r"data 'y' is NaN or missing at index \[5\]"),
        (line, (GAP, Y), r"data 'x' is NaN or missing at index \[5\]"),
        (line, (X, Y[:, None]), r"'y' have shape \(12, 1\)"),
        (line, (X[:, None], Y), r"'y' have shape \(12,\)"),
        (waiting, (np.array([1.0, -2.0]),), r"'y' is not finite at index \[1\].* is -2"),
        (line, (X,), "missing 1 required"),
        (grouped, (np.array([0, 1, 2]),), r"entry 2 of an axis of length 2, by data 'group'"),
    ],
)
def test_what_cannot_work_is_refused_by_name(model, args, message):
    with pytest.raises(bj.ModelError, match=message):
        target_of(model, *args)


def test_an_observation_outside_the_support_is_refused_with_validation_off():
    with numpyro.validation_enabled(False), pytest.raises(bj.ModelError, match=r"\[1\].* is -2"):
        target_of(waiting, np.array([1.0, -2.0]))


def test_an_observation_outside_the_support_has_no_density_in_a_scan():
    terms = map_points(target_of(waiting_in_scan, np.array([1.0, -2.0])).pointwise, np.zeros(1))
    np.testing.assert_array_equal(terms["y"], [-1, -np.inf])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": {"tpo": 1.0}}, "Did you mean 'top'"),
        ({"init": {"top": -1.0}}, "inside its support"),
        ({"init": {"top": [1.0, 2.0]}}, "shape"),
        ({"data": {"y": Y}}, "holds its own data"),
        ({"constraints": bj.constraints.positive}, "no `constraints`"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(bj.ModelError, match=message):
        target_of(bounded, np.array([0.5]), **options)
