import jax
import numpy as np
import pytest
from checks import assert_moments
from scipy import special, stats

import bayesjax as bj
from bayesjax.models.recording import map_points
from bayesjax.models.target import build_target

pm = pytest.importorskip("pymc")
import pytensor  # noqa: E402
import pytensor.tensor as pt  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

X = np.linspace(-1, 1, 12)
Y = 2 * X + np.random.default_rng(0).normal(size=12)
GAP = np.where(np.arange(12) == 5, np.nan, Y)
SLOPE = "<b>β[$1]"
ROWS = list("abcdefghijkl")


def line(x=X, y=Y):
    with pm.Model(coords={"row": ROWS}) as model:
        x, noise = pm.Data("x", x, dims="row"), pm.Data("noise", 1.0)
        mean = pm.Deterministic("mean", pm.Normal(SLOPE, 0, 3) * x, dims="row")
        pm.Normal("y", mean, noise, observed=y, dims="row")
    return model


def exact_slope(x, y, noise=1.0):
    precision = 1 / 9 + x @ x / noise**2
    return x @ y / noise**2 / precision, precision**-0.5


def target_of(define, **options):
    with pm.Model() as model:
        define()
    return model, build_target(bj.from_pymc(model), gradient=False, **options)


@pytest.fixture(scope="module")
def fit():
    return bj.sample(bj.from_pymc(line()))


def test_draws_derived_values_and_pointwise_terms(fit):
    slope = fit.draws[SLOPE]
    assert list(fit.draws) == [SLOPE, "mean"] and SLOPE in str(fit.summary())
    assert_moments(slope, *exact_slope(X, Y))
    np.testing.assert_allclose(fit.draws["mean"], slope[..., None] * X)
    assert bj.loo(fit).elpd == pytest.approx(bj.loo(stats.norm.logpdf(Y, fit.draws["mean"])).elpd)


def test_dims_and_coords_reach_arviz(fit):
    exported = fit.to_arviz()
    assert exported.posterior["mean"].dims == ("chain", "draw", "row")
    assert exported.log_likelihood["y"].coords["row"].values.tolist() == ROWS
    assert exported.observed_data["y"].sel(row="c") == Y[2]
    assert exported.constant_data["x"].sel(row="c") == X[2]
    assert fit.to_arviz(dims={"mean": "other"}).posterior["mean"].dims[-1] == "other"


def test_evidence_by_laplace_and_smc():
    exact = stats.multivariate_normal(cov=9 * np.outer(X, X) + np.eye(12)).logpdf(Y)
    model = bj.from_pymc(line())
    assert bj.laplace(model).log_evidence == pytest.approx(exact, abs=1e-5)
    assert bj.smc(model).log_evidence == pytest.approx(exact, abs=0.25)


def test_a_refit_compiles_nothing_and_reads_the_data_afresh(fit, compiles):
    model = line(y=-3 * Y)
    adapted = bj.from_pymc(model)
    first = bj.sample(adapted)
    pm.set_data({"x": X**3, "noise": 0.5}, model=model)
    assert_moments(bj.sample(adapted).draws[SLOPE], *exact_slope(X**3, -3 * Y, 0.5))
    assert not compiles
    assert_moments(first.draws[SLOPE], *exact_slope(X, -3 * Y))
    terms = bj.evaluation.log_likelihood(first)["y"]
    np.testing.assert_allclose(terms, stats.norm.logpdf(-3 * Y, first.draws["mean"]), atol=1e-6)


def test_a_variable_added_later_is_seen_in_float64():
    with pm.Model():
        mu, adapted = pm.Normal("mu", 1e9), bj.from_pymc()
        assert build_target(adapted, gradient=False).pointwise is None
        pm.Normal("y", mu, observed=[1e9 + 0.25])
    target = build_target(adapted, gradient=False)
    terms = map_points(target.pointwise, target.points[0])["y"]
    np.testing.assert_allclose(terms, stats.norm.logpdf(0.25), rtol=1e-7)


def shaped_supports():
    pm.Uniform("inner", -1, pm.Gamma("top", 3, 1), shape=(2, 3))
    weights = pm.Dirichlet("weights", np.ones((2, 3)))
    ordered = pm.distributions.transforms.ordered
    cuts = pm.Normal("cuts", shape=3, transform=ordered, initval=np.array([-1.0, 0, 1]))
    factor, _, _ = pm.LKJCholeskyCov("factor", n=3, eta=2, sd_dist=pm.Exponential.dist(1))
    pm.MvNormal("y", cuts * weights, chol=factor, observed=Y[:6].reshape(2, 3))
    pm.Potential("penalty", -(cuts**2))


def imputed():
    x = pm.Normal("x", observed=GAP)
    effects = pm.ZeroSumNormal("effects", shape=3)[np.arange(12) % 3]
    pm.Bernoulli("y", logit_p=x + effects, observed=Y > 0)
    pm.Poisson("count", pt.exp(effects), observed=np.arange(12))


def restricted():
    mu = pm.TruncatedNormal("mu", pm.Normal("centre"), 1, lower=0)
    pm.Censored("y", pm.Normal.dist(mu, 1), lower=-1, upper=1, observed=Y.clip(-1, 1))
    pm.NormalMixture("z", pm.Dirichlet("w", np.ones(2)), pt.stack([mu, -mu]), observed=Y)
    pm.Categorical("c", logit_p=pt.stack([mu, 0, 1]), observed=[0, 2, 2, 1, 0])


def serial():
    walk = pm.GaussianRandomWalk("walk", init_dist=pm.Normal.dist(), steps=11)
    pm.AR("y", pm.Normal("rho", shape=2), init_dist=pm.Normal.dist(shape=2), observed=Y)
    sums, _ = pytensor.scan(lambda x, s: 0.5 * s + x, [walk], [pt.zeros((), "float64")])
    pm.StudentT("t", nu=4, mu=pm.Deterministic("sums", sums), observed=Y)


def gaussian_process():
    covariance = pm.gp.cov.Matern52(1, pm.InverseGamma("length", 3, 1))
    f = pm.gp.Latent(cov_func=covariance).prior("f", X[:, None])
    pm.NegativeBinomial("y", mu=pt.exp(f), alpha=pm.Beta("a", 2, 2), observed=np.arange(12))


def matrices():
    correlation = pm.LKJCorr("correlation", n=3, eta=2)
    cuts = pt.cumsum(pm.HalfNormal("gaps", shape=2))
    pm.OrderedLogistic("y", eta=correlation.sum() * X, cutpoints=cuts, observed=np.arange(12) % 3)
    pm.Multinomial("m", n=5, p=pm.math.softmax(pm.Laplace("l", 0, 1, shape=3)), observed=[1, 1, 3])


def named_axes():
    dims = pytest.importorskip("pymc.dims")
    pm.modelcontext(None).add_coord("row", ROWS)
    mean = dims.Deterministic("mean", 2 * dims.Normal("z", dims="row"))
    given = dims.as_xtensor(Y, dims=("row",))
    dims.Normal("y", mean, dims.HalfNormal("noise"), observed=given, dims="row")


SLOW = [restricted, serial, gaussian_process, matrices, named_axes]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "define", [shaped_supports, imputed, *(pytest.param(f, marks=pytest.mark.slow) for f in SLOW)]
)
def test_the_density_is_pymcs_own(define, x64):
    model, target = target_of(define)
    x = np.random.default_rng(1).uniform(-0.4, 0.4, target.dimension)
    point = {model.rvs_to_values[model[n]].name: v for n, v in target.joint.split(x).items()}
    with pytensor.config.change_flags(cxx=""):
        mode = pytensor.compile.Mode("py", "fast_compile")
        expected = model.compile_logp(mode=mode)(point)
    value, gradient = jax.jit(jax.value_and_grad(target.log_density))(x)
    assert np.isclose(value, expected, rtol=1e-6) and np.isfinite(gradient).all()
    values = target.constrain(x)
    assert set(values) == {variable.name for variable in model.unobserved_RVs}
    init = {name: values[name] for name in values if name not in target.derived}
    again = build_target(target.source, init, gradient=False)
    np.testing.assert_allclose(again.points[0], x, atol=1e-7)
    if define is shaped_supports:
        assert target.draw_prior is None  # draws of `cuts` would not be ordered
    if define is imputed:
        np.testing.assert_array_equal(np.delete(values["x"], 5), np.delete(Y, 5))


def test_prior_draws_follow_parents_and_observations(x64):
    def define():
        top = pm.Exponential("top", 1 / pm.HalfNormal("seen", observed=4.0))
        pm.Uniform("inner", 0, top, shape=2)

    _, target = target_of(define)
    keys = jax.random.split(jax.random.key(0), 4000)
    values = target.constrain(jax.jit(jax.vmap(target.draw_prior))(keys).reshape(4, 1000, 3))
    assert_moments(values["top"], 4, 4)
    assert_moments(values["inner"] / values["top"][..., None], 0.5, 12**-0.5)


def test_a_logit_stays_finite_far_out():
    _, target = target_of(lambda: pm.Bernoulli("y", logit_p=pm.Flat("x"), observed=[0, 1]))
    terms = map_points(target.pointwise, np.array([800.0]))["y"]
    np.testing.assert_allclose(terms, special.log_expit([-800, 800]))
    with pytest.raises(bj.ModelError, match="draws of the prior"):
        bj.smc(target.source)


def test_a_start_is_looked_for_and_invalid_parameters_have_no_density():
    with pm.Model():
        pm.Uniform("y", 0, pm.Normal("top", 0, 30), observed=[1.0, 4.0])
        model = bj.from_pymc()
    assert bj.sample(model, num_draws=50, check=False).draws["top"].min() > 4
    _, target = target_of(lambda: pm.Beta("y", pm.Normal("a", 1), 1, observed=0.5))
    assert map_points(target.log_likelihood, np.array([-0.5])) == -np.inf


def minibatch():
    pm.Normal("y", pm.Normal("mu"), observed=pm.Minibatch(Y, batch_size=3), total_size=12)


class BlackBox(pytensor.graph.Op):
    itypes = otypes = [pt.dscalar]

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0].copy()


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: pm.Poisson("k", 2), r"'k' is a discrete latent variable \(Poisson"),
        (lambda: pm.Poisson("k", 2, observed=np.ma.masked_equal([1, 9], 9)), "'k_unobserved' is a"),
        (minibatch, "'y' subsamples"),
        (lambda: pm.Deterministic("d", pm.Normal("x") + pm.Normal.dist()), "'d' depends on a rand"),
        (lambda: pm.Potential("p", BlackBox()(pm.Normal("x"))), "'p'.* operation .*BlackBox"),
        (lambda: pm.Normal("y", pm.Normal("b") * GAP, observed=Y), r"'y' .* index \[5\]"),
        (lambda: pm.Poisson("y", pm.HalfNormal("r"), observed=[1, -2]), r"'y'.*\[1\].* is -2"),
        (lambda: pm.Normal("y", pm.Normal("b") * X, observed=Y[:, None]), r"'y'.*\(12, 1\)"),
        (lambda: pm.Potential("p", pm.Normal("a", shape=2)[pm.Data("g", [0, 2])]), "entry 2 of"),
    ],
)
def test_what_cannot_work_is_refused_by_name(define, message):
    with pytest.raises(bj.ModelError, match=message):
        target_of(define)


def test_only_a_model_is_taken():
    with pytest.raises(bj.ModelError, match=r"Pass a pymc\.Model"):
        bj.from_pymc(line)
