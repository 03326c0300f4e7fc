"""Funnels, written the natural way, under default settings."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_mean
from jax.scipy.stats import norm
from scipy import special, stats

import bayesjax as bj
from bayesjax.adaptation.funnels import Standardised
from bayesjax.kernels.warps import (
    Coupling,
    Located,
    Rotation,
    Skew,
    WarpedDensity,
    inwards,
    outwards,
)

dist = bj.distributions
SCHOOLS = {
    "y": np.array([28.0, 8, -3, 7, -1, 1, 18, 12]),
    "sigma": np.array([15.0, 10, 16, 11, 9, 11, 10, 18]),
}
SEEDS = [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 10))]

CENTRED = bj.Model(
    mu=dist.Normal(0, 5),
    tau=dist.HalfCauchy(5),
    theta=lambda mu, tau: dist.Normal(mu, tau).iid(8),
    y=lambda theta, sigma: dist.Normal(theta, sigma),
)
NON_CENTRED = bj.Model(
    mu=dist.Normal(0, 5),
    tau=dist.HalfCauchy(5),
    z=dist.Normal(0, 1).iid(8),
    theta=lambda mu, tau, z: mu + tau * z,
    y=lambda theta, sigma: dist.Normal(theta, sigma),
)
NEAL = bj.Model(v=dist.Normal(0, 3), x=lambda v: dist.Normal(0, jnp.exp(v / 2)).iid(9))


def centred(params, data):
    mu, tau, theta = params["mu"], params["tau"], params["theta"]
    prior = norm.logpdf(mu, 0, 5) - jnp.log1p((tau / 5) ** 2) + norm.logpdf(theta, mu, tau).sum()
    return prior + norm.logpdf(data["y"], theta, data["sigma"]).sum()


def neal(params):
    v, x = params["v"], params["x"]
    return norm.logpdf(v, 0, 3) + norm.logpdf(x, 0, jnp.exp(v / 2)).sum()


CENTRED_ARGUMENTS = {
    "init": {"mu": 0.0, "tau": 1.0, "theta": np.zeros(8)},
    "constraints": {"tau": bj.constraints.positive},
}


def mass_of_tau_below(limit):
    """Given tau the model is normal, so one sum over tau is exact."""
    log_tau = np.linspace(-15, 10, 25_001)
    variances = np.exp(2 * log_tau)[:, None] + SCHOOLS["sigma"] ** 2
    precision, pull = (1 / variances).sum(1) + 1 / 25, (SCHOOLS["y"] / variances).sum(1)
    misfit = (SCHOOLS["y"] ** 2 / variances + np.log(variances)).sum(1) + np.log(precision)
    weights = np.exp(log_tau - (misfit - pull**2 / precision) / 2) / (25 + np.exp(2 * log_tau))
    return weights[log_tau < np.log(limit)].sum() / weights.sum()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("as_model", [True, False])
def test_centred_eight_schools_has_its_true_neck(as_model, seed):
    source, arguments = (CENTRED, {}) if as_model else (centred, CENTRED_ARGUMENTS)
    fit = bj.sample(source, data=SCHOOLS, key=seed, **arguments)
    for limit in (1, 0.1):
        assert_mean(fit.draws["tau"] < limit, mass_of_tau_below(limit))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("as_model", [True, False])
def test_neals_funnel_has_its_true_neck_and_mouth(as_model, seed):
    source, init = (NEAL, None) if as_model else (neal, {"v": 0.0, "x": np.zeros(9)})
    draws = bj.sample(source, init, key=seed).draws
    assert_mean(draws["v"] < -5, stats.norm.cdf(-5 / 3))
    assert_mean(draws["v"] > 5, stats.norm.cdf(-5 / 3))
    assert_mean(draws["x"] ** 2 * np.exp(-draws["v"])[..., None], 1)


def test_the_centred_form_costs_no_more_gradients_than_the_non_centred():
    def efficiency(model):
        fits = [bj.sample(model, data=SCHOOLS, key=seed) for seed in range(5)]
        ess = [min(fit.summary().column("ess_bulk")) / fit.num_gradients for fit in fits]
        return np.median(ess)

    assert efficiency(CENTRED) > efficiency(NON_CENTRED)


def test_a_straightened_fit_speaks_in_the_models_own_coordinates(tmp_path, x64):
    fit = bj.sample(centred, data=SCHOOLS, **CENTRED_ARGUMENTS)
    assert "funnel straightened" in repr(fit)
    last = jax.tree.map(lambda x: x[:, -1], fit.draws)
    expected = jax.vmap(centred, (0, None))(last, SCHOOLS) + np.log(last["tau"])
    np.testing.assert_allclose(fit.stats["log_density"][:, -1], expected)
    np.testing.assert_allclose(fit.states.position, fit.unconstrained[:, -1])
    _, trace = jax.jit(lambda key: bj.run(fit.kernel, fit.states, key, 1000))(1)
    assert_mean(fit.constrain(trace.position)["tau"] < 1, mass_of_tau_below(1))
    fit.save(tmp_path / "fit")
    loaded = bj.load(tmp_path / "fit", centred, data=SCHOOLS, **CENTRED_ARGUMENTS)
    longer = bj.sample(centred, data=SCHOOLS, num_draws=1100, **CENTRED_ARGUMENTS)
    np.testing.assert_array_equal(loaded.extend(100).draws["tau"], longer.draws["tau"])


@pytest.mark.parametrize(
    "options",
    [
        {"num_chains": 128},
        {"dtype": np.float32},
        pytest.param({"num_devices": 1}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_other_settings_straighten_too(options):
    fit = bj.sample(centred, data=SCHOOLS, **CENTRED_ARGUMENTS, **options)
    assert_mean(fit.draws["tau"] < 1, mass_of_tau_below(1))


def test_any_warp_is_a_bijection_with_the_right_jacobian_and_gradient(x64):
    rng = np.random.default_rng(0)
    values = rng.normal(0, 0.4, (Coupling.NUM_VALUES, 6))
    values[1:4] = np.exp(values[1:4])
    values[2, :3], values[3:, :3] = 1, 0
    skew = np.stack([rng.normal(size=6), np.exp(rng.normal(size=6)), rng.uniform(0.5, 1.5, 6)])
    matrix = np.eye(6) + 0.3 * rng.normal(size=(6, 6))
    rotation = Rotation(rng.normal(size=6), matrix, np.linalg.inv(matrix))
    warp = (rotation, Coupling(rng.integers(3, size=(5, 6)), values), Skew(skew))

    class Quartic:
        value_and_grad = staticmethod(jax.value_and_grad(lambda x: -jnp.sum(x**4) + x[0] * x[5]))

    def by_autodiff(inner):
        def outer(inner):
            return warp[0].at(warp[1].at(warp[2].at(inner).position).position).position

        jacobian = jnp.linalg.slogdet(jax.jacfwd(outer)(inner))[1]
        return Quartic.value_and_grad(outer(inner))[0] + jacobian

    inner = rng.normal(size=(4, 6))
    value, gradient = jax.jit(jax.vmap(WarpedDensity(Quartic(), warp).value_and_grad))(inner)
    expected, slope = jax.jit(jax.vmap(jax.value_and_grad(by_autodiff)))(inner)
    np.testing.assert_allclose(np.diff(value), np.diff(expected))
    np.testing.assert_allclose(gradient, slope)
    points = Located(inner, np.asarray(value), np.asarray(gradient))
    there = outwards(warp, points)
    np.testing.assert_allclose(there.gradient, jax.vmap(Quartic.value_and_grad)(there.position)[1])
    for back, original in zip(inwards(warp, there), points, strict=True):
        np.testing.assert_allclose(back, original)


def test_a_hierarchy_is_found_far_from_its_neck_and_none_in_a_normal():
    rng = np.random.default_rng(0)
    log_tau, mu = rng.normal(-1, 0.3, (200, 1)), rng.normal(size=(200, 1))
    precision = np.exp(-2 * log_tau) + 1
    theta = mu * (1 - 1 / precision) + rng.normal(size=(200, 30)) / np.sqrt(precision)
    pull = (theta - mu) * np.exp(-2 * log_tau)
    gradients = [((theta - mu) * pull - 1).sum(1), pull.sum(1) - mu[:, 0], -pull - theta]
    layer = Standardised(
        np.column_stack([log_tau, mu, theta]), np.column_stack(gradients)
    ).regressed_coupling()
    deep = np.concat([[-6.0, 0.5], np.full(30, 0.5 + np.exp(-6))])
    np.testing.assert_allclose(layer.invert(deep)[2:], 1, rtol=0.01)
    draws = rng.normal(size=(200, 30)) + rng.normal(size=(200, 1))
    assert Standardised(draws, -draws @ np.linalg.inv(np.eye(30) + 1)).regressed_coupling() is None


def hidden_families(x, is_walk=False):
    """Two groups of ten under a likelihood that couples everything, and is far from normal."""
    (level, slope, first, second), effects = x[:4], x[4:]
    upper = jnp.diff(effects[:11]) if is_walk else effects[:10] - level - slope * np.arange(10)
    prior = norm.logpdf(upper, 0, jnp.exp(first)) + norm.logpdf(
        effects[10:], 0, jnp.exp(second / 2)
    )
    return prior.sum() - 3 * jnp.sum(jnp.cosh(effects + effects[::-1])) - x[:4] @ x[:4]


@pytest.mark.parametrize("is_walk", [False, True])
def test_probes_read_centred_families_exactly_whatever_the_likelihood(x64, is_walk):
    gradients_at = jax.jit(jax.vmap(jax.grad(lambda x: hidden_families(x, is_walk))))
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(100, 24)) * np.r_[0.3, 0.05, 0.1, 0.1, np.full(20, 0.5)]
    with np.errstate(all="ignore"):
        layer = Standardised(rows, np.array(gradients_at(rows))).exact_coupling(
            lambda x: np.array(gradients_at(x))
        )
    if is_walk:
        # The walk shares a member with the other family, and is no family itself.
        assert not layer.values[3, :14].any()
        return
    noise = rng.normal(size=20)
    means = np.r_[0.3 + 0.1 * np.arange(10), np.zeros(10)]
    deep = np.r_[0.3, 0.1, -9, -18, means + np.exp(-9) * noise]
    np.testing.assert_allclose(layer.invert(deep)[4:], noise, atol=0.01)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 8))]
)
def test_a_shallow_binomial_funnel_has_its_true_neck(seed):
    rng = np.random.default_rng(0)
    trials = rng.integers(5, 30, 60)
    y = rng.binomial(trials, special.expit(rng.normal(-1, 0.3, 60)))
    model = bj.Model(
        sd=dist.HalfNormal(1),
        odds=lambda sd: dist.Normal(-1, sd).iid(60),
        y=lambda odds, trials: dist.Binomial(trials, logits=odds),
    )
    fit = bj.sample(model, data={"y": y, "trials": trials}, key=seed)
    sd, (nodes, weights) = np.arange(0.001, 1.5, 0.002), np.polynomial.hermite_e.hermegauss(40)
    chances = special.expit(sd[:, None, None] * nodes - 1)
    each = stats.binom.pmf(y[:, None], trials[:, None], chances) @ weights
    mass = special.softmax(np.log(each).sum(axis=1) - sd**2 / 2)
    assert_mean(fit.draws["sd"], mass @ sd)
    # Rarer events have too few visits to estimate their own error.
    in_neck = np.cumsum(mass) < 0.05
    assert_mean(fit.draws["sd"] < sd[in_neck][-1] + 0.001, mass[in_neck].sum())


def test_a_long_run_is_straightened_where_a_short_one_would_not_repay_it():
    short, long = (bj.sample(NON_CENTRED, data=SCHOOLS, num_draws=n) for n in (1000, 5000))
    assert "straightened" in repr(long) and "straightened" not in repr(short)
    for limit in (1, 0.1):
        assert_mean(long.draws["tau"] < limit, mass_of_tau_below(limit))


WALK_READINGS = np.random.default_rng(0).normal(np.sin(np.arange(40) / 8), 1)


def walk(params):
    level, step = params["level"], params["step"]
    prior = norm.logpdf(level[0], 0, 2) + norm.logpdf(jnp.diff(level), 0, step).sum() - step**2 / 2
    return prior + norm.logpdf(WALK_READINGS, level).sum()


@pytest.mark.parametrize(
    "options",
    [
        {},
        *(pytest.param({"key": key}, marks=pytest.mark.slow) for key in range(1, 6)),
        pytest.param({"dtype": np.float32}, marks=pytest.mark.slow),
        pytest.param({"num_devices": 1}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_centred_random_walk_has_its_true_neck(options, tmp_path):
    init, constraints = {"level": np.zeros(40), "step": 1.0}, {"step": bj.constraints.positive}
    fit = bj.sample(walk, init, constraints=constraints, **options)
    steps, shared = np.arange(0.001, 2, 0.002), np.minimum.outer(*[np.arange(40)] * 2)
    covariances = 4 + steps[:, None, None] ** 2 * shared + np.eye(40)
    solved = np.linalg.solve(covariances, WALK_READINGS)
    misfit = solved @ WALK_READINGS + np.linalg.slogdet(covariances)[1] + steps**2
    mass = special.softmax(-misfit / 2)
    assert_mean(fit.draws["step"], mass @ steps)
    assert_mean(fit.draws["step"] < 0.1, mass[steps < 0.1].sum())
    assert_mean(fit.draws["level"], WALK_READINGS - mass @ solved)
    fit.save(tmp_path / "fit")
    loaded = bj.load(tmp_path / "fit", walk, init, constraints=constraints)
    np.testing.assert_array_equal(loaded.extend(5).draws["step"], fit.extend(5).draws["step"])
