"""The one accept step."""

from typing import TypeVar

import jax
import jax.numpy as jnp

T = TypeVar("T")


def acceptance_probability(log_ratio: jax.Array) -> jax.Array:
    """min(1, exp(log_ratio)). A NaN or infinite ratio comes from an invalid point, and gives 0."""
    return jnp.where(jnp.isfinite(log_ratio), jnp.exp(jnp.minimum(log_ratio, 0)), 0)


def select(condition: jax.Array, if_true: T, if_false: T) -> T:
    """`jnp.where` over pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
