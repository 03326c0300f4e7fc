"""Linear algebra for the inside of a loop.

A library call costs a microsecond and stops XLA from making one native loop, so small matrices
are handled by elementwise arithmetic.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

_FUSED_PRODUCTS = 4096
_UNROLLED_PIVOTS, _ELIMINATED_PIVOTS = 4, 24
_UNBLOCKED_ENTRIES, _ENTRIES_PER_BLOCK, _WIDEST_BLOCKED_ROW = 2**15, 2**11, 64


def scan(step: Callable[..., Any], start: Any, inputs: Any, reverse: bool = False) -> Any:
    """`lax.scan`, in blocks if it is long.

    With several cores, XLA makes no native loop of one that reads from a large array.
    """
    leaves = jax.tree.leaves(inputs)
    length, entries = len(leaves[0]), max(leaf.size for leaf in leaves)
    if entries <= _UNBLOCKED_ENTRIES or entries > length * _WIDEST_BLOCKED_ROW:
        return lax.scan(step, start, inputs, reverse=reverse)
    count = -(-entries // _ENTRIES_PER_BLOCK)
    size = -(-length // count)

    def in_blocks(leaf: jax.Array) -> jax.Array:
        widths = [(0, count * size - length)] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, widths, mode="edge").reshape(count, size, *leaf.shape[1:])

    def unless_padding(carry: Any, row: Any) -> Any:
        moved, outputs = step(carry, row[1])
        return jax.tree.map(partial(jnp.where, row[0]), moved, carry), outputs

    is_real = jnp.arange(count * size).reshape(count, size) < length
    through_block = partial(lax.scan, unless_padding, reverse=reverse)
    blocks = is_real, jax.tree.map(in_blocks, inputs)
    end, outputs = lax.scan(through_block, start, blocks, reverse=reverse)
    return end, jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:length], outputs)


def times(left: jax.Array, right: jax.Array) -> jax.Array:
    """`left @ right`, for vectors and matrices."""
    if left.size * right.size > _FUSED_PRODUCTS * len(right):
        return jnp.matmul(left, right, precision="highest")
    if right.ndim == 1:
        return (left * right).sum(-1)
    return (left[..., None] * right).sum(-2)


def solve_definite(covariance: jax.Array, right: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`solve_covariance`, for a caller that has no use for a singular covariance."""
    if len(covariance) <= _ELIMINATED_PIVOTS:
        return solve_covariance(covariance, right)
    factor = jnp.linalg.cholesky(covariance)
    return jax.scipy.linalg.cho_solve((factor, True), right), factor.diagonal() ** 2


def solve_covariance(covariance: jax.Array, right: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A solution of `covariance @ x = right`, and the pivots, whose product is the determinant.

    A coordinate that the earlier ones determine has the pivot 0 and is left out, so a singular
    covariance is solved as by a generalised inverse.
    """
    size = len(covariance)
    rows = jnp.arange(size)
    floors = 4 * jnp.finfo(covariance.dtype).eps * jnp.diagonal(covariance)

    def eliminate(index: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, ...]:
        system, pivots = state
        pivot = system[index, index]
        is_lost = pivot <= floors[index]
        row = jnp.where(is_lost, 0, system[index] / jnp.where(is_lost, 1, pivot))
        system = jnp.where(rows[:, None] == index, row, system - system[:, index, None] * row)
        return system, jnp.where((rows == index) & ~is_lost, pivot, pivots)

    start = jnp.concatenate([covariance, right], 1), jnp.zeros_like(floors)
    system, pivots = lax.fori_loop(0, size, eliminate, start, unroll=size <= _UNROLLED_PIVOTS)
    return system[:, size:], pivots
