"""Chains started from exact draws must still be exact draws after a few large steps."""

import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from marking import quick
from scipy import stats

import bayesjax as bj
from bayesjax.kernels import hamiltonian, integrator, ladder, metropolis, slicing, sweep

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


def drift(key, x):
    return 0.6 * x + 0.5 + jax.random.normal(key, (2,))


def log_drift(new, old):
    return -0.5 * (new - 0.6 * old - 0.5) ** 2


def draw_wide(key):
    return 0.5 + 1.6 * jax.random.normal(key, (2,))


def log_wide(x):
    return -0.5 * ((x - 0.5) / 1.6) ** 2


def draw_second(key, x):
    return 0.8 * x[0] + 0.6 * jax.random.normal(key)


def sweep_of(f, kernel, order="fixed", **options):
    blocks = [bj.kernels.block(0, kernel, **options), bj.kernels.conditional(1, draw_second)]
    return bj.kernels.gibbs(f, blocks, order=order)


def noisy(f):
    """The log of an estimate whose mean is right, and whose noise depends on the position."""

    def estimate(x, key):
        spread = 0.9 * jax.nn.sigmoid(2 * x[0])
        return f(x) + spread * jax.random.normal(key) - spread**2 / 2

    return estimate


def less_prior(f):
    return lambda x: f(x) + 0.5 * (x - 0.3) @ np.linalg.inv([[2, 1], [1, 2]]) @ (x - 0.3)


KERNELS = {
    "mala": lambda f: bj.kernels.mala(f, 1.1, metric=dense()),
    "random_walk": lambda f: bj.kernels.random_walk(f, 1.8, metric=dense()),
    "axis_walk": lambda f: bj.kernels.random_walk(f, 2.4, metric=dense(), by="coordinate"),
    "hastings": lambda f: bj.kernels.metropolis_hastings(f, drift, log_drift),
    "independence": lambda f: bj.kernels.independence(f, draw_wide, log_wide),
    "slice": lambda f: bj.kernels.slice(f, 0.8, max_steps=4),
    "elliptical": lambda f: bj.kernels.elliptical_slice(less_prior(f), 0.3, [[2.0, 1], [1, 2]]),
    "gibbs_walk": lambda f: sweep_of(f, bj.kernels.random_walk, "random", scale=1.5),
    "gibbs_hmc": lambda f: sweep_of(f, bj.kernels.hmc, step_size=0.5, num_steps=2),
    "hmc": lambda f: bj.kernels.hmc(f, 0.65, 3, jitter=0.5),
    "split_hmc": lambda f: bj.kernels.split_hmc(f, 1.4, 1, metric=dense()),
    "halving_hmc": lambda f: bj.kernels.split_hmc(f, 1.7, 2, metric=low_rank(), max_halvings=3),
    "nuts": lambda f: bj.kernels.nuts(f, 0.6, max_depth=4),
    "split_nuts": lambda f: bj.kernels.nuts(f, 1.1, metric=dense(), max_depth=3, split=True),
}
HAMILTONIAN = ("hmc", "split_hmc", "halving_hmc", "nuts", "split_nuts")
SLOWER = ("hastings", "gibbs_walk", "gibbs_hmc")


def advance(kernel, init=None):
    start = exact_draws()

    def run(positions):
        states = (init or jax.vmap(kernel.init))(positions)
        return bj.run(kernel, states, jax.random.key(1), NUM_STEPS, keep=lambda _: ())[0].position

    return start, np.asarray(jax.jit(run)(start))


@pytest.mark.parametrize("name", quick(KERNELS, *(set(KERNELS) - {"gibbs_hmc", "independence"})))
def test_kernel_keeps_the_target_and_moves(name):
    start, end = advance(KERNELS[name](logdensity))
    assert p_value(end) > FALSE_ALARM_RATE
    assert np.corrcoef(start[:, 0], end[:, 0])[0, 1] < (0.65 if name in SLOWER else 0.5)


@pytest.mark.parametrize("name", quick(KERNELS, *HAMILTONIAN, "elliptical"))
def test_a_target_tempered_by_a_tenth_is_caught(name):
    assert p_value(advance(KERNELS[name](lambda x: 0.9 * logdensity(x)))[1]) < FALSE_ALARM_RATE


@pytest.mark.parametrize("name", quick(["hmc", "split_hmc", "nuts", "mala"], *HAMILTONIAN))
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


def is_caught(kernel, init=None):
    return p_value(advance(kernel, init)[1]) < FALSE_ALARM_RATE


def test_a_walk_with_no_accept_step_is_caught(monkeypatch):
    monkeypatch.setattr(metropolis, "acceptance_probability", jnp.ones_like)
    assert is_caught(KERNELS["random_walk"](logdensity))


def test_a_reversed_or_missing_hastings_ratio_is_caught():
    assert is_caught(
        bj.kernels.metropolis_hastings(logdensity, drift, lambda a, b: log_drift(b, a))
    )
    assert is_caught(bj.kernels.independence(logdensity, draw_wide, lambda x: 0.0))


@pytest.mark.slow
def test_a_bracket_that_only_grows_one_way_is_caught(monkeypatch):
    step_out = slicing.step_out
    monkeypatch.setattr(
        slicing, "step_out", lambda *args: step_out(*args[:4], args[4].at[1].set(0))
    )
    assert is_caught(KERNELS["slice"](logdensity))


def test_a_stale_density_in_a_sweep_is_caught(monkeypatch):
    kernel = KERNELS["gibbs_walk"](logdensity).replace(is_shuffled=False)
    monkeypatch.setattr(sweep.Gibbs, "is_lazy", False)
    assert is_caught(kernel)


def test_an_unbiased_estimate_keeps_the_target_unless_it_is_recomputed(monkeypatch):
    kernel = bj.kernels.random_walk(noisy(logdensity), 1.8, metric=dense(), takes_key=True)

    def init(positions):
        # At stationarity the stored noise is tilted by its own weight.
        states = jax.vmap(kernel.init)(positions, jax.random.split(jax.random.key(2), NUM_CHAINS))
        tilt = (0.9 * jax.nn.sigmoid(2 * positions[:, 0])) ** 2
        return states._replace(log_density=states.log_density + tilt)

    assert not is_caught(kernel, init)
    assert is_caught(lambda state, key: kernel(kernel.init(state.position, key), key), init)


@pytest.mark.parametrize("is_broken", quick([False, True], False), ids=["sound", "swaps_always"])
def test_tempering_keeps_the_target_unless_its_swaps_go_unchecked(is_broken, monkeypatch):
    inner = bj.kernels.random_walk(logdensity, 1.5)
    kernel = bj.kernels.tempering(inner, 3, reference=(0.0, 2.0))
    kernel = kernel.replace(inverse_temperatures=np.array([1, 0.4, 0]))

    def init(positions):
        # Exact draws of the middle rung, by rejection from the reference.
        generator = np.random.default_rng(1)
        wide = 2 * generator.normal(size=(8 * NUM_CHAINS, 2))
        first, second = wide.T
        height = SHAPE * first - np.exp(first) - 0.5 * (second - 0.8 * first) ** 2 / 0.36
        excess = 0.4 * (height + (wide**2).sum(axis=1) / 8)
        kept = wide[np.log(generator.uniform(size=len(wide))) < excess - excess.max()]
        rungs = jnp.stack([positions, kept[:NUM_CHAINS], positions], axis=1)
        states = jax.vmap(kernel.init)(positions)
        heights = jax.vmap(jax.vmap(logdensity))(rungs)
        replicas = states.replicas._replace(positions=rungs, log_densities=heights)
        return states._replace(replicas=replicas)

    if is_broken:
        monkeypatch.setattr(ladder, "acceptance_probability", jnp.ones_like)
    start, end = advance(kernel, init)
    assert (p_value(end) < FALSE_ALARM_RATE) == is_broken
    assert np.corrcoef(start[:, 0], end[:, 0])[0, 1] < 0.5


@pytest.mark.parametrize("power", quick([1.0, 0.9], 1.0), ids=["sound", "tempered"])
@pytest.mark.parametrize("name", ["integer_walk", "enumeration"])
def test_discrete_kernels_keep_a_skewed_count_and_tempering_it_is_caught(name, power):
    def log_mass(k):
        return power * jax.scipy.stats.poisson.logpmf(k, 3.0).sum()

    if name == "integer_walk":
        kernel = bj.kernels.integer_walk(log_mass, 3.0)
    else:
        kernel = bj.kernels.gibbs(log_mass, [bj.kernels.enumeration(0, range(20))])
    start = np.random.default_rng(0).poisson(3.0, (NUM_CHAINS, 1))
    end = jax.jit(lambda k: bj.run(kernel, jax.vmap(kernel.init)(k), 1, NUM_STEPS)[0].position)(
        start
    )
    expected = np.append(stats.poisson.pmf(range(9), 3), stats.poisson.sf(8, 3)) * NUM_CHAINS
    p = stats.chisquare(np.bincount(np.minimum(end[:, 0], 9)), expected).pvalue
    assert (p > FALSE_ALARM_RATE) == (power == 1)
    assert end.dtype == start.dtype and np.corrcoef(start[:, 0], end[:, 0])[0, 1] < 0.5
