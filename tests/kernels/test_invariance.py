"""Chains started from exact draws must still be exact draws after a few large steps."""

import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import bayesjax as bj
from bayesjax.kernels import hamiltonian, integrator

hmc_module = importlib.import_module("bayesjax.kernels.hmc")
nuts_module = importlib.import_module("bayesjax.kernels.nuts")

pytestmark = pytest.mark.usefixtures("x64")

NUM_CHAINS, NUM_STEPS = 40_000, 6
FALSE_ALARM_RATE = 1e-5
SHAPE = 1.5


def logdensity(x):
    """A log-gamma variable, and a normal one that follows it."""
    return SHAPE * x[0] - jnp.exp(x[0]) - 0.5 * (x[1] - 0.8 * x[0]) ** 2 / 0.36


def exact_draws():
    generator = np.random.default_rng(0)
    first = np.log(generator.gamma(SHAPE, size=NUM_CHAINS))
    return np.stack([first, 0.8 * first + 0.6 * generator.normal(size=NUM_CHAINS)], axis=1)


def p_value(x):
    """Of the hypothesis that the rows are independent draws of the target."""
    first = stats.loggamma.cdf(x[:, 0], SHAPE)
    second = stats.norm.cdf((x[:, 1] - 0.8 * x[:, 0]) / 0.6)
    a, b = stats.norm.ppf(np.clip([first, second], 1e-15, 1 - 1e-15))
    scores = np.array([a, b, a * b, (a * a - 1) / 2**0.5, (b * b - 1) / 2**0.5]).mean(axis=1)
    tests = [*(2 * stats.norm.sf(np.abs(scores) * len(x) ** 0.5))]
    tests += [stats.kstest(uniform, "uniform").pvalue for uniform in (first, second)]
    return min(tests) * len(tests)


def dense():
    return bj.metrics.dense([[0.8, 0.6], [0.6, 0.9]])


def low_rank():
    return bj.metrics.low_rank(jnp.array([0.4, 0.4]), np.array([[0.6, 0.8]]), [3.0])


KERNELS = {
    "hmc": lambda f: bj.kernels.hmc(f, 0.65, 3, jitter=0.5),
    "split_hmc": lambda f: bj.kernels.split_hmc(f, 1.4, 1, metric=dense()),
    "halving_hmc": lambda f: bj.kernels.split_hmc(f, 1.7, 2, metric=low_rank(), max_halvings=3),
    "nuts": lambda f: bj.kernels.nuts(f, 0.6, max_depth=4),
    "split_nuts": lambda f: bj.kernels.nuts(f, 1.1, metric=dense(), max_depth=3, split=True),
}


def advance(kernel):
    start = exact_draws()

    def run(positions):
        states = jax.vmap(kernel.init)(positions)
        return bj.run(kernel, states, jax.random.key(1), NUM_STEPS, keep=lambda _: ())[0].position

    return start, np.asarray(jax.jit(run)(start))


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_keeps_the_target_and_moves(name):
    start, end = advance(KERNELS[name](logdensity))
    assert p_value(end) > FALSE_ALARM_RATE
    assert np.corrcoef(start[:, 0], end[:, 0])[0, 1] < 0.5


@pytest.mark.parametrize("name", KERNELS)
def test_a_target_tempered_by_a_tenth_is_caught(name):
    assert p_value(advance(KERNELS[name](lambda x: 0.9 * logdensity(x)))[1]) < FALSE_ALARM_RATE


@pytest.mark.parametrize("name", ["hmc", "split_hmc", "nuts"])
@pytest.mark.parametrize("sign", [0, -1], ids=["no_accept_step", "reversed_ratio"])
def test_a_broken_accept_step_is_caught(name, sign, monkeypatch):
    energy = integrator.Point.energy.fget
    monkeypatch.setattr(integrator.Point, "energy", property(lambda point: sign * energy(point)))
    assert not p_value(advance(KERNELS[name](logdensity))[1]) > FALSE_ALARM_RATE


def test_halving_without_the_reverse_check_is_caught(monkeypatch):
    close_leg = hmc_module.HMC.close_leg

    def unchecked(kernel, path):
        path = close_leg(kernel, path)
        return path._replace(done=path.rule.has_proposal)

    monkeypatch.setattr(hmc_module.HMC, "close_leg", unchecked)
    assert p_value(advance(KERNELS["halving_hmc"](logdensity))[1]) < FALSE_ALARM_RATE


def test_a_tree_that_only_grows_forward_is_caught(monkeypatch):
    stream = nuts_module.uniform_stream
    monkeypatch.setattr(nuts_module, "uniform_stream", lambda *args: stream(*args).at[2].set(0.9))
    assert p_value(advance(KERNELS["nuts"](logdensity))[1]) < FALSE_ALARM_RATE


def test_the_target_is_kept_when_paths_are_cut_short_by_divergence(monkeypatch):
    monkeypatch.setattr(hamiltonian, "MAX_ENERGY_ERROR", 30.0)
    assert p_value(advance(KERNELS["halving_hmc"](logdensity))[1]) > FALSE_ALARM_RATE
