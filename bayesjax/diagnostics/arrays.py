"""The few operations that NumPy and JAX spell differently, and small helpers over both."""

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arrays import Array, namespace


def dot(a: Array, b: Array) -> Array:
    """Sum of products along the last axis; on a GPU, a matrix product could fall to TF32."""
    return np.vecdot(a, b) if namespace(a) is np else jnp.sum(a * b, axis=-1)


def running_max(x: Array) -> Array:
    if namespace(x) is np:
        return np.maximum.accumulate(x, axis=-1)
    return jax.lax.cummax(x, axis=x.ndim - 1)


def scatter(values: Array, indices: Array) -> Array:
    """Put `values` at flat `indices`, which name every position once."""
    if namespace(values) is np:
        placed: Array = np.empty(values.size, values.dtype)
        placed[indices] = values
    else:
        placed = jnp.zeros(values.size, values.dtype).at[indices].set(values, unique_indices=True)
    return placed.reshape(values.shape)


def pool(rows: Array) -> Array:
    """Merge the chain and draw axes of (parameter, chain, draw)."""
    return rows.reshape(rows.shape[0], rows.shape[1] * rows.shape[2])


def split_chains(rows: Array) -> Array:
    """Make two neighbouring chains of each one, dropping the middle draw of an odd number."""
    count, chains, draws = rows.shape
    half = draws // 2
    if draws % 2:
        rows = namespace(rows).concat([rows[..., :half], rows[..., half + 1 :]], axis=-1)
    return rows.reshape(count, 2 * chains, half)


def rescale(rows: Array) -> tuple[Array, Array]:
    """Shift and scale each parameter into [-1, 1], so squares neither overflow nor vanish.

    Returns the result and the scales. A constant parameter becomes exactly zero.
    """
    xp = namespace(rows)
    shifted = rows - rows[:, :1, :1]
    scale = xp.max(xp.abs(pool(shifted)), axis=-1)
    return shifted / xp.where(scale > 0, scale, 1)[:, None, None], scale
