"""Uniform draws, and the rejection loop that turns them into others."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax.distributions.ops import Shape


def open_uniform(key: jax.Array, shape: Shape, dtype: Any) -> jax.Array:
    """Uniform on a grid that is symmetric about 1/2, and holds none of 0, 1/2 and 1."""
    return jax.random.uniform(key, shape, dtype) + np.finfo(dtype).epsneg


def until_accepted(
    key: jax.Array, propose: Callable, count: int, parameters: tuple, shape: Shape, dtype: Any
) -> jax.Array:
    def attempt(state: tuple) -> tuple:
        trip, values, pending = state
        uniforms = open_uniform(jax.random.fold_in(key, trip), (count, *shape), dtype)
        proposal, rejected = propose(uniforms, *parameters)
        return trip + 1, jnp.where(pending, proposal, values), pending & rejected

    start = (np.uint32(0), jnp.zeros(shape, dtype), jnp.ones(shape, bool))
    return lax.while_loop(lambda state: state[2].any(), attempt, start)[1]
