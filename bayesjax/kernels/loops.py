"""The loop that drivers share: draw a block of noise at once, then step through it."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax.arrays import PyTree

T = TypeVar("T")

# A block of noise should stay in the processor's cache.
_NUMBERS_PER_BLOCK, _MAX_BLOCK = 2**15, 64


def block_length(numbers_per_step: int) -> int:
    return max(1, min(_NUMBERS_PER_BLOCK // max(numbers_per_step, 1), _MAX_BLOCK))


def write_row(rows: PyTree, row: PyTree, index: jax.Array) -> PyTree:
    def write(leaf: jax.Array, value: Any) -> jax.Array:
        return lax.dynamic_update_index_in_dim(leaf, value, index, 0, allow_negative_indices=False)

    return jax.tree.map(write, rows, row)


def read_row(rows: PyTree, index: jax.Array) -> PyTree:
    def read(leaf: jax.Array) -> jax.Array:
        return lax.dynamic_index_in_dim(leaf, index, 0, False, allow_negative_indices=False)

    return jax.tree.map(read, rows)


def loop_with_noise(
    body: Callable[[jax.Array, T, PyTree], T],
    noise_at: Callable[[jax.Array], PyTree],
    carry: T,
    count: Any,
    length: int,
) -> T:
    """`carry = body(step, carry, noise_at(step))` for `count` steps. `length` changes no result."""

    def run_block(block: jax.Array, carry: T) -> T:
        first = block * length
        noise = jax.vmap(noise_at)(first + jnp.arange(length, dtype=np.int32))

        def step(offset: jax.Array, carry: T) -> T:
            return body(first + offset, carry, read_row(noise, offset))

        return lax.fori_loop(np.int32(0), jnp.minimum(count - first, length), step, carry)

    num_blocks = jnp.asarray((count + (length - 1)) // length, np.int32)
    return lax.fori_loop(jnp.int32(0), num_blocks, run_block, carry)
