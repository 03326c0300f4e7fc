"""Uniform and normal draws, and the rejection loop that turns them into others.

They come from hashed counters, since Threefry would dominate both compiling and a small draw.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax import streams
from bayesjax.distributions.ops import Shape

# Lanes are few enough to stay in cache, and draws a lane so many that they finish together.
_LEAST_LANES = 256
_DRAWS_PER_LANE = 128


def open_uniform(key: jax.Array, shape: Shape, dtype: Any) -> jax.Array:
    """Uniform on a grid that is symmetric about 1/2, and holds none of 0, 1/2 and 1."""
    return streams.uniform(key, 0, shape, dtype)


def standard_normal(key: jax.Array, shape: Shape, dtype: Any) -> jax.Array:
    return streams.normal(key, 0, shape, dtype)


def split(key: jax.Array, count: int = 2) -> list[jax.Array]:
    return [streams.fold(key, index) for index in range(count)]


def until_accepted(
    key: jax.Array,
    propose: Callable,
    parameters: tuple[jax.Array, ...],
    shape: Shape,
    count: int = 2,
) -> jax.Array:
    """Rejection sampling. `propose(*uniforms, *parameters)` gives proposals, and which fail.

    The `count` uniform arrays are independent of `open_uniform` with the same key. A NaN proposal
    must not be rejected, and one of -inf must be, or the loop might never end.
    """
    size, dtype = math.prod(shape), parameters[0].dtype
    if size > 2 * _LEAST_LANES:
        return _in_lanes(key, propose, parameters, shape, count)

    def attempt(state: tuple) -> tuple:
        trip, values = state
        uniforms = (streams.uniform(key, count * trip + k + 1, shape, dtype) for k in range(count))
        proposal, rejected = propose(*uniforms, *parameters)
        return trip + 1, jnp.where((values == -np.inf) & ~rejected, proposal, values)

    # -inf marks a draw as pending. XLA would compute each proposal again for an array of flags.
    start = (np.uint32(0), jnp.full(shape, -np.inf, dtype))
    return lax.while_loop(lambda state: (state[1] == -np.inf).any(), attempt, start)[1]


def _in_lanes(
    key: jax.Array, propose: Callable, parameters: tuple[jax.Array, ...], shape: Shape, count: int
) -> jax.Array:
    """Each lane works through its own share of the draws, so none waits on another's rejection."""
    size, dtype = math.prod(shape), parameters[0].dtype
    lanes = max(_LEAST_LANES, size // _DRAWS_PER_LANE)
    flat = [
        x.reshape(()) if x.size == 1 else jnp.broadcast_to(x, shape).ravel() for x in parameters
    ]

    def attempt(state: tuple) -> tuple:
        trip, values, places = state
        uniforms = (
            streams.uniform(key, count * trip + k + 1, (lanes,), dtype) for k in range(count)
        )
        current = (x.at[places].get(mode="clip") if x.ndim else x for x in flat)
        proposal, rejected = propose(*uniforms, *current)
        values = values.at[places].set(proposal, mode="drop", unique_indices=True)
        return trip + 1, values, jnp.where(rejected, places, places + lanes)

    start = (np.uint32(0), jnp.zeros(size, dtype), jnp.arange(lanes, dtype=np.uint32))
    return lax.while_loop(lambda state: state[2].min() < size, attempt, start)[1].reshape(shape)
