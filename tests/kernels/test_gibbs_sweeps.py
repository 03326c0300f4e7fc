"""The Gibbs combinator against known posteriors, and what a sweep costs."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_mean, assert_moments, standard_normal

import bayesjax as bj
from bayesjax import streams
from bayesjax.kernels import block, conditional, enumeration, gibbs

pytestmark = pytest.mark.usefixtures("x64")


def chains(kernel, position, num_steps, **options):
    def run(position):
        states = jax.vmap(lambda _: kernel.init(position))(np.arange(4))
        return bj.run(kernel, states, 0, num_steps, **options)[1]

    return jax.device_get(jax.jit(run)(position))


def bivariate(x):
    return -0.5 * (x[0] ** 2 - 1.6 * x[0] * x[1] + x[1] ** 2) / 0.36


def normal_noise(shape=()):
    return lambda key: streams.normal(key, 0, shape, np.float64)


def exact_pair():
    return [
        conditional(i, lambda z, x, i=i: 0.8 * x[1 - i] + 0.6 * z, noise=normal_noise())
        for i in range(2)
    ]


def test_normal_gamma_marginals():
    y = np.array([10.1, 9.8, 10.3, 9.9, 10.0, 10.2, 9.7, 10.4])

    def draw_mean(key, p):
        precision = 1 / 16 + y.size * p["tau"]
        return (12 / 16 + p["tau"] * y.sum()) / precision + jax.random.normal(key) / precision**0.5

    def draw_precision(unit_gamma, p):
        return unit_gamma / (0.5 + 0.5 * jnp.sum((y - p["mu"]) ** 2))

    def unit_gamma(key):
        return -jnp.log(streams.uniform(key, 0, (29,), np.float64)).sum()

    blocks = [conditional("mu", draw_mean), conditional("tau", draw_precision, noise=unit_gamma)]
    draws = chains(gibbs(None, blocks), {"mu": 10.0, "tau": 50.0}, 5000).position
    assert_moments(draws["mu"], 10.0503932, 0.0568031146)
    assert_moments(draws["tau"], 40.1409533, 7.51906919)


@pytest.mark.parametrize(
    ("blocks", "order", "lag_one"),
    [
        (exact_pair(), "fixed", 0.64),
        (
            [
                conditional(
                    slice(2),
                    lambda z, x: z @ np.array([[1, 0.8], [0, 0.6]]),
                    noise=normal_noise((2,)),
                )
            ],
            "fixed",
            0.0,
        ),
    ],
)
def test_autocorrelation_of_single_sites_and_of_one_block(blocks, order, lag_one):
    x = chains(gibbs(bivariate, blocks, order=order), np.zeros(2), 10_000).position
    assert_mean(x[:, 1:] * x[:, :-1], lag_one)
    assert_mean(x[..., 0] * x[..., 1], 0.8)


def test_a_random_order_is_a_uniform_permutation():
    blocks = [conditional(i, lambda key, x: x.max() + 1) for i in range(3)]
    turns = chains(gibbs(None, blocks, order="random"), np.zeros(3), 2000).position
    orders = turns - turns.min(axis=-1, keepdims=True)
    for order in itertools.permutations(range(3)):
        assert_mean((orders == order).all(axis=-1), 1 / 6)


@pytest.mark.parametrize(
    ("blocks", "per_sweep"),
    [
        (exact_pair(), 0),
        ([block(i, bj.kernels.random_walk) for i in range(2)], 2),
        ([exact_pair()[0], block(1, bj.kernels.random_walk)], 2),
        ([block(0, bj.kernels.random_walk), exact_pair()[1]], 2),
    ],
    ids=["exact", "walks", "exact_then_walk", "walk_then_exact"],
)
def test_a_sweep_evaluates_only_proposals_and_stale_states(blocks, per_sweep):
    calls = []

    def on_host(x):
        calls.append(1)
        return np.float32(bivariate(np.asarray(x)))

    def counted(x):
        return jax.pure_callback(on_host, jax.ShapeDtypeStruct((), np.float32), x.astype("f"))

    kernel = gibbs(counted, blocks)
    run = jax.jit(lambda x: bj.run(kernel, kernel.init(x), 0, 20, keep=lambda s: s.position))
    last, _ = jax.device_get(run(np.zeros(2)))
    assert 20 * per_sweep <= len(calls) <= 20 * per_sweep + 2
    assert last.log_density == pytest.approx(bivariate(last.position), abs=1e-4)


def test_supports_need_not_start_at_zero_or_be_short():
    blocks = [
        enumeration("low", range(1, 6)),
        enumeration("high", range(10, 15), terms=lambda p: jnp.zeros(2)),
        enumeration(
            "long", range(-100, 100), logdensity=lambda p: jnp.where(p["long"] >= 95, 0, np.nan)
        ),
    ]
    start = {"low": 1, "high": np.array([10.0, 10.0]), "long": 99}
    trace = chains(gibbs(lambda p: 0.0, blocks), start, 1500)
    for name, first in (("low", 1), ("high", 10), ("long", 95)):
        assert_mean(trace.position[name][..., None] == first + np.arange(5), 0.2)
    assert trace.position["low"].dtype.kind == "i"
    assert_mean(trace.info.blocks["low"].moved, 0.8)


def test_enumeration_of_coupled_and_of_independent_elements():
    field = np.array([0.5, -1.0, 0.2])

    def logdensity(p):
        return field @ p.spins + 0.7 * p.spins[1:] @ p.spins[:-1] + terms(p).sum()

    def terms(p):
        return -0.5 * (p.labels - p.spins) ** 2

    class Position(NamedTuple):
        spins: np.ndarray
        labels: np.ndarray

    kernel = gibbs(
        logdensity, [enumeration("labels", [0, 1, 2], terms=terms), enumeration("spins", [-1, 1])]
    )
    trace = chains(kernel, Position(np.ones(3), np.zeros(3)), 5000)
    grid = np.array(list(itertools.product(*[[-1.0, 1]] * 3, *[[0, 1, 2]] * 3)))
    weights = np.exp([logdensity(Position(row[:3], row[3:])) for row in grid])
    draws = np.concat(trace.position, axis=-1)
    assert_mean(draws, weights @ grid / weights.sum())
    assert_mean(draws[..., 0] * draws[..., 1], weights @ (grid[:, 0] * grid[:, 1]) / weights.sum())
    last = Position(*(leaf[0, -1] for leaf in trace.position))
    assert trace.log_density[0, -1] == pytest.approx(logdensity(last))


def step_once(blocks, position, logdensity=lambda p: 0.0):
    kernel = gibbs(logdensity, blocks)
    return jax.eval_shape(lambda: kernel(kernel.init(position), 0))


def zero(key, position):
    return 0.0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gibbs(standard_normal, []), "blocks is"),
        (lambda: gibbs(standard_normal, exact_pair(), order="any"), "order is 'any'"),
        (lambda: gibbs(None, [block(0, bj.kernels.nuts)]), "logdensity is None"),
        (lambda: gibbs(None, exact_pair() * 2), "name="),
        (lambda: block([0, 0], bj.kernels.nuts), "twice"),
        (lambda: block(0, "nuts"), "kernel is a str"),
        (lambda: enumeration(0, [1, 1]), "support is"),
        (lambda: bj.kernels.tempering(gibbs(bivariate, exact_pair())), "one density only"),
        (lambda: step_once([conditional("a", zero)], {"a": 0.0, "b": 0.0}), "No block updates 'b'"),
        (lambda: step_once([conditional("c", zero)], {"a": 0.0}), r"'c'.*\['a'\]"),
        (lambda: step_once([conditional([0, 5], zero)], np.ones(2)), "2 entries"),
        (lambda: step_once([conditional("a", zero)], {"a": np.ones(2)}), "returned the shapes"),
        (lambda: step_once([conditional("a", zero)], {"a": 0}), "Start it as a float"),
        (lambda: step_once([block("a", bj.kernels.slice)], {"a": 0}), "Start it as a float"),
        (lambda: step_once([enumeration("a", [0.5, 1])], {"a": 0}), "Start it as a float"),
        (
            lambda: step_once([enumeration("a", [0, 1], terms=lambda p: 0.0)], {"a": np.ones(2)}),
            "without summing",
        ),
    ],
)
def test_bad_blocks_are_refused_by_name(call, message):
    with pytest.raises(bj.ModelError, match=message):
        call()
