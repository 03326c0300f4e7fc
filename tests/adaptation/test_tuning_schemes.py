"""`bj.warmup` on the kernels that have a `Tuning`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_mean, assert_moments

import bayesjax as bj
from bayesjax.adaptation.temperatures import even_ladder
from bayesjax.kernels import block, conditional, gibbs

pytestmark = pytest.mark.usefixtures("x64")

SCALES = np.array([1e-2, 1.0, 1e2])


def correlated(x):
    a, b, c = (x - 3) / SCALES.astype(x.dtype)
    return -0.5 * (a**2 + (b - 0.9 * a) ** 2 / 0.19 + c**2)


def warm_and_run(kernel, positions, num_warmup, num_draws=4000):
    @jax.jit
    def fit(positions):
        tuned, states = bj.warmup(kernel, jax.vmap(kernel.init)(positions), 0, num_warmup)
        return tuned, bj.run(tuned, states, 1, num_draws)[1]

    return jax.device_get(fit(positions))


def draw_first(key, x):
    return 3 + SCALES[0] * (0.9 * (x[1] - 3) + 0.19**0.5 * jax.random.normal(key))


def shift(key, x, scale):
    return x + scale * SCALES * jax.random.uniform(key, (3,), minval=-1)


def with_exact_block(kernel):
    return gibbs(correlated, [conditional(0, draw_first), block([1, 2], kernel)])


slow = pytest.mark.slow
# The kernel, its width, the acceptance that it should reach, and the least ESS in 16,000 draws.
CASES = {
    "random_walk": (bj.kernels.random_walk(correlated), "f", 0.31, 900),
    "by_coordinate": (bj.kernels.random_walk(correlated, by="coordinate"), "d", 0.44, 250),
    "hastings": (bj.kernels.metropolis_hastings(correlated, shift, scale=1e-3), "d", 0.31, 200),
    "slice": (bj.kernels.slice(correlated), "d", 1.0, 1000),
    "mala": (bj.kernels.mala(correlated), "d", 0.574, 4000),
    "gibbs_walk": (with_exact_block(bj.kernels.random_walk), "d", (1 + 0.34) / 2, 100),
    "gibbs_nuts": (with_exact_block(bj.kernels.nuts), "d", (1 + 0.82) / 2, 500),
}
QUICK = ("random_walk", "gibbs_walk")


@pytest.mark.parametrize("name", [pytest.param(n, marks=[slow] * (n not in QUICK)) for n in CASES])
def test_warmup_copes_with_scales_and_correlation(name):
    kernel, dtype, acceptance, least_ess = CASES[name]
    starts = np.random.default_rng(0).uniform(-2, 2, (4, 3)).astype(dtype)
    _, trace = warm_and_run(kernel, starts, 3000)
    assert trace.position.dtype == dtype
    assert_moments(trace.position, 3, SCALES)
    standard = (trace.position - 3) / SCALES
    assert_mean(standard[..., 0] * standard[..., 1], 0.9)
    assert trace.info.acceptance.mean() == pytest.approx(acceptance, abs=0.07)
    assert bj.diagnostics.ess_bulk(trace.position).min() > least_ess
    if name == "slice":
        assert trace.info.num_steps.mean() < 3 * 6.5


def test_an_integer_walk_finds_the_scale_of_each_count():
    rates = np.array([0.5, 1e4])
    kernel = bj.kernels.integer_walk(lambda k: jax.scipy.stats.poisson.logpmf(k, rates).sum())
    _, trace = warm_and_run(kernel, np.ones((4, 2), int), 600)
    assert_moments(trace.position, rates, rates**0.5)
    assert bj.diagnostics.ess_bulk(trace.position).min() > 1500


@pytest.mark.parametrize("num_steps", [0, 2, 19])
def test_a_short_warmup_leaves_a_usable_walk(num_steps):
    kernel = bj.kernels.random_walk(lambda x: -0.5 * x**2)
    tuned, _ = bj.warmup(kernel, kernel.init(0.0), 0, num_steps)
    assert 0.2 < tuned.scale * tuned.metric.scale < 20


def test_a_ladder_moves_its_rungs_to_where_swaps_fail():
    weights = np.array([1, 0.5, 0.25, 0.125, 0])
    np.testing.assert_allclose(even_ladder(weights, np.full(4, 0.5)), weights)
    uneven = even_ladder(weights, np.array([0.05, 0.9, 0.9, 0.9]))
    assert uneven[0] == 1 and uneven[-1] == 0 and np.all(np.diff(uneven) < 0) and uneven[2] > 0.5


@slow
def test_a_tuned_ladder_weighs_two_modes_and_evens_its_swaps():
    def two_modes(x):
        return jnp.logaddexp(np.log(0.3) - 0.5 * x**2, np.log(0.7) - 0.5 * (x - 30) ** 2)

    kernel = bj.kernels.tempering(bj.kernels.random_walk(two_modes), 6)
    _, trace = warm_and_run(kernel, np.zeros(4), 2000)
    assert_mean(trace.position > 15, 0.7)
    assert np.ptp(trace.info.swap_acceptance.mean(axis=(0, 1))) < 0.15
    assert trace.info.round_trips.sum() > 500
