"""Exact gamma draws, by the rejection method of Marsaglia and Tsang (2000).

It needs a concentration of at least 1. Below that, a draw is Gamma(concentration + 1) times
U^(1 / concentration), and that factor is kept as a log because it can underflow.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax.arrays import Array
from bayesjax.distributions import ops
from bayesjax.distributions.ops import Shape
from bayesjax.distributions.uniform_draws import open_uniform, until_accepted
from bayesjax.numerics import series

# From this size, skipping the factor when no draw needs it is worth a branch.
_WORTH_A_BRANCH = 64


def gamma(
    key: jax.Array, concentration: Array, shape: Shape, dtype: Any = float, *, rate: Array = 1.0
) -> jax.Array:
    """Gamma draws of the given shape, kept among the positive finite floats."""
    raised, log_factor = _factors(key, concentration, shape, dtype)
    return _positive(ops.times(ops.exp(log_factor), raised) / rate)


def log_gamma(key: jax.Array, concentration: Array, shape: Shape, dtype: Any = float) -> jax.Array:
    """The logs of Gamma(concentration, 1) draws of the given shape. They never underflow."""
    raised, log_factor = _factors(key, concentration, shape, dtype)
    return ops.plus(jnp.log(raised), log_factor)


def exp_above_zero(logs: jax.Array) -> jax.Array:
    """exp(logs), kept among the positive finite floats so that it stays inside an open support."""
    return _positive(jnp.exp(logs))


def _positive(values: jax.Array) -> jax.Array:
    limits = np.finfo(values.dtype)
    return jnp.clip(values, limits.tiny, limits.max)


def _factors(
    key: jax.Array, concentration: Array, shape: Shape, dtype: Any
) -> tuple[jax.Array, Array]:
    """A draw with a concentration of at least 1, and the log of the factor that corrects it."""
    a = jnp.asarray(concentration, dtype)
    if not ops.in_jax(concentration) and np.all(np.asarray(concentration) >= 1):
        return _draw(key, a, shape), 0.0
    raised = _draw(key, jnp.where(a < 1, a + 1, a), shape)

    def log_factor() -> jax.Array:
        return series.log(open_uniform(key, shape, a.dtype)) * jnp.where(a < 1, 1 / a, 0)

    if math.prod(shape) < _WORTH_A_BRANCH:
        return raised, log_factor()
    return raised, lax.cond((a < 1).any(), log_factor, lambda: jnp.zeros(shape, a.dtype))


def _draw(key: jax.Array, a: jax.Array, shape: Shape) -> jax.Array:
    valid = lax.stop_gradient(jnp.where(a >= 1, a, np.nan))
    return _reparameterised(until_accepted(key, _propose, (valid - 1 / 3,), shape, 3), a)


def _propose(
    radii: jax.Array, turns: jax.Array, levels: jax.Array, centre: jax.Array
) -> tuple[jax.Array, jax.Array]:
    z = series.box_muller(radii, turns)
    step = series.apart(z * series.apart(1 / jnp.sqrt(9 * centre)))
    # Both terms are written in `step`, since they cancel for a large concentration.
    rest = 3 * series.apart(series.log1p(step)) - step * (3 + step * (3 + step))
    is_rejected = series.apart(series.log(levels)) > z * z / 2 + centre * rest
    return centre * (1 + step) ** 3, (step <= -1) | is_rejected


@jax.custom_jvp
def _reparameterised(draws: jax.Array, a: jax.Array) -> jax.Array:
    """`draws`, which move with the concentration so as to keep their quantiles."""
    return draws


@_reparameterised.defjvp
def _reparameterised_jvp(args: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    draws, a = args
    return draws, lax.random_gamma_grad(jnp.broadcast_to(a, draws.shape), draws) * tangents[1]
