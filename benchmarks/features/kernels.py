"""The pure kernels, Gibbs sweeps and tempering, beside BlackJAX, plain JAX or NumPy."""

import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import bayesjax as bj
from bayesjax import streams
from benchmarks.features.row import Row, best_seconds, seconds_later

_DIMENSION = 10
_SIZES = ((4, 20_000), (1024, 200))
_SCALES = np.linspace(0.5, 2, _DIMENSION, dtype=np.float32)


def _gaussian(x: jax.Array) -> jax.Array:
    return -0.5 * jnp.sum((x / _SCALES) ** 2)


def _ours(kernel: Any, starts: Any, num_steps: int) -> float:
    @jax.jit
    def run(starts: Any, key: jax.Array) -> Any:
        return bj.run(kernel, jax.vmap(kernel.init)(starts), key, num_steps)[1].position

    return seconds_later(lambda: run(starts, jax.random.key(0)))


def _scanned(init: Callable, step: Callable, starts: Any, num_steps: int) -> float:
    """The usual loop: a key for each step and chain. `step` returns a state and a position."""
    chains = len(jax.tree.leaves(starts)[0])

    @jax.jit
    def run(starts: Any, key: jax.Array) -> Any:
        keys = jax.random.split(key, (num_steps, chains))
        return jax.lax.scan(lambda s, k: jax.vmap(step)(k, s), jax.vmap(init)(starts), keys)[1]

    return seconds_later(lambda: run(starts, jax.random.key(0)))


def _blackjax(algorithm: Any, starts: Any, num_steps: int) -> float:
    def step(key: jax.Array, state: Any) -> Any:
        state = algorithm.step(key, state)[0]
        return state, state.position

    return _scanned(algorithm.init, step, starts, num_steps)


def _steps_beside_blackjax() -> Iterator[Row]:
    import blackjax

    zeros, ones = jnp.zeros(_DIMENSION), jnp.ones(_DIMENSION)
    pairs = {
        "random walk": (
            bj.kernels.random_walk(_gaussian, 0.7),
            blackjax.normal_random_walk(_gaussian, 0.7 * ones),
        ),
        "MALA": (bj.kernels.mala(_gaussian, 0.6), blackjax.mala(_gaussian, 0.6**2 / 2)),
        "HMC": (bj.kernels.hmc(_gaussian, 0.3, 8), blackjax.hmc(_gaussian, 0.3, ones, 8)),
        "NUTS": (bj.kernels.nuts(_gaussian, 0.5), blackjax.nuts(_gaussian, 0.5, ones)),
        "elliptical slice": (
            bj.kernels.elliptical_slice(_gaussian),
            blackjax.elliptical_slice(_gaussian, mean=zeros, cov=ones),
        ),
    }
    for name, (ours, theirs) in pairs.items():
        for chains, num_steps in _SIZES:
            starts, is_walk = jnp.zeros((chains, _DIMENSION)), name == "random walk"
            num_steps //= 1 if name in ("random walk", "MALA") else 4
            times = _ours(ours, starts, num_steps), _blackjax(theirs, starts, num_steps)
            size = f"{chains:,} chains of {num_steps:,} steps, {_DIMENSION} dimensions"
            yield Row(name, size, "BlackJAX", *times, goal=2 if is_walk or chains > 4 else 1)


def _gibbs(groups: int, num_sweeps: int) -> Row:
    """Group means under a common mean, with known variances."""
    observed = jnp.asarray(np.random.default_rng(0).normal(size=groups))

    def group_means(normals: jax.Array, p: Any) -> jax.Array:
        return (observed + p["mean"]) / 2 + normals / 2**0.5

    def common_mean(normal: jax.Array, p: Any) -> jax.Array:
        return p["groups"].mean() + normal / groups**0.5

    def by_hand(key: jax.Array, p: Any) -> Any:
        first, second = jax.random.split(key)
        p = p | {"groups": group_means(jax.random.normal(first, (groups,)), p)}
        p = p | {"mean": common_mean(jax.random.normal(second), p)}
        return p, p

    def normals(*shape: int) -> Callable:
        return lambda key: streams.normal(key, 0, shape, observed.dtype)

    blocks = [
        bj.kernels.conditional("groups", group_means, noise=normals(groups)),
        bj.kernels.conditional("mean", common_mean, noise=normals()),
    ]
    starts = {"groups": jnp.zeros((4, groups)), "mean": jnp.zeros(4)}
    ours = _ours(bj.kernels.gibbs(None, blocks), starts, num_sweeps)
    theirs = _scanned(lambda p: p, by_hand, starts, num_sweeps)
    size = f"4 chains of {num_sweeps:,} sweeps, {groups:,} groups"
    return Row("Gibbs sweep", size, "JAX by hand", ours, theirs, goal=1 if groups < 100 else 2)


def _two_modes(x: jax.Array) -> jax.Array:
    near, far = (-0.5 * jnp.sum((x - centre) ** 2) for centre in (0, 30 / x.size**0.5))
    return jnp.logaddexp(np.log(0.3) + near, np.log(0.7) + far)


def _numpy_tempering(dimension: int, num_steps: int) -> np.ndarray:
    """The textbook scheme: random walks at powers of the density, and even and odd swaps."""
    generator, count = np.random.default_rng(0), int(6 * dimension**0.5)
    powers, shape = np.geomspace(1, 1e-3, count), (4, count, dimension)
    steps = (2.38 / (dimension * powers) ** 0.5)[:, None]

    def density(x: np.ndarray) -> np.ndarray:
        near, far = (-0.5 * ((x - centre) ** 2).sum(-1) for centre in (0, 30 / dimension**0.5))
        return np.logaddexp(np.log(0.3) + near, np.log(0.7) + far)

    x, draws = np.zeros(shape), np.empty((4, num_steps, dimension))
    heights = density(x)
    for step in range(num_steps):
        tried = x + steps * generator.standard_normal(shape)
        found, slack = density(tried), generator.standard_exponential((2, 4, count))
        moves = powers * (heights - found) < slack[0]
        x[moves], heights[moves] = tried[moves], found[moves]
        swaps = np.diff(powers) * np.diff(heights) < slack[1, :, 1:]
        chain, rung = np.nonzero(swaps & (np.arange(count - 1) % 2 == step % 2))
        for array in (x, heights):
            array[chain, rung], array[chain, rung + 1] = array[chain, rung + 1], array[chain, rung]
        draws[:, step] = x[:, 0]
    return draws[:, num_steps // 5 :]


def _tempering(dimension: int) -> Row:
    def ours() -> np.ndarray:
        return bj.sample(_two_modes, np.zeros(dimension), method="tempering", check=False).draws

    def for_1000(timer: Callable, job: Callable[[], np.ndarray]) -> float:
        sides = []
        seconds = timer(lambda: sides.append(job().sum(axis=-1) > 15 * dimension**0.5))
        return 1000 * seconds / float(bj.diagnostics.ess_bulk(sides[-1].astype(float)))

    theirs = for_1000(best_seconds, lambda: _numpy_tempering(dimension, 20_000))
    times = for_1000(seconds_later, ours), theirs
    size = f"1,000 effective draws of the mode, {dimension} dimensions"
    return Row("tempering", size, "NumPy, ladder given", *times, goal=1 if dimension < 10 else 2)


def rows() -> Iterator[Row]:
    if importlib.util.find_spec("blackjax"):
        yield from _steps_beside_blackjax()
    yield _gibbs(8, 20_000)
    yield _gibbs(2000, 500)
    yield _tempering(2)
    yield _tempering(10)
