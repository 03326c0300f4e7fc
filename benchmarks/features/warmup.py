"""The pure `bj.warmup` under the caller's jit, beside BlackJAX's window adaptation under vmap."""

import importlib.util
from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import bayesjax as bj
from benchmarks.features.row import Row, seconds_later, seconds_once

_STEPS = 300


def _rows(chains: int, count: int, dimension: int, goal: float) -> Iterator[Row]:
    import blackjax

    rng = np.random.default_rng(0)
    design = rng.normal(size=(count, dimension)) + rng.normal(size=(count, 1))
    signs = np.sign(design @ rng.normal(0, dimension**-0.5, dimension) + rng.logistic(size=count))
    signed = jnp.asarray(signs[:, None] * design)

    def logdensity(x: jax.Array) -> jax.Array:
        return jnp.sum(jax.nn.log_sigmoid(signed @ x)) - x @ x / 2

    def ours(starts: jax.Array, key: jax.Array) -> jax.Array:
        kernel = bj.kernels.nuts(logdensity)
        return bj.warmup(kernel, jax.vmap(kernel.init)(starts), key, _STEPS)

    def theirs(starts: jax.Array, key: jax.Array) -> jax.Array:
        run = partial(blackjax.window_adaptation(blackjax.nuts, logdensity).run, num_steps=_STEPS)
        return jax.vmap(run)(jax.random.split(key, chains), starts)[0]

    arguments = jnp.asarray(rng.uniform(-2, 2, (chains, dimension))), jax.random.key(0)
    jobs = [partial(jax.jit(warm_up), *arguments) for warm_up in (ours, theirs)]
    size = f"{chains} chains, logistic regression, {count:,} rows by {dimension}"
    yield Row("NUTS warm-up, first call", size, "BlackJAX", *map(seconds_once, jobs), goal)
    yield Row("NUTS warm-up, later call", size, "BlackJAX", *map(seconds_later, jobs), goal)


def rows() -> Iterator[Row]:
    if importlib.util.find_spec("blackjax"):
        yield from _rows(4, 100, 5, goal=1)
        yield from _rows(8, 1000, 30, goal=2)
