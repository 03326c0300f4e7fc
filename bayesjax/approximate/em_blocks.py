"""One step of EM, over blocks of data that fit in cache.

A block has one column an observation, and a last row of ones, so that one matrix product gives
every component's affine map, and another all their sums.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax.arrays import Array, even_length, namespace

_NUMBERS_A_BLOCK = 2**15
# A variance gains this share of itself, and the square of this share of the data's variance, which
# keeps a covariance invertible and leaves even a very narrow cluster its own width.
RIDGE = 1e-9


def step(mixture: Any, blocks: jax.Array, shares: jax.Array, span: Any, floor: Array) -> Any:
    """The mean log likelihood of the blocks in `span`, and the next mixture."""
    score = mixture.scorer()

    def sums_of(index: Any) -> Any:
        scores = score(blocks[index])
        top = jnp.maximum(lax.stop_gradient(scores.max(0)), jnp.finfo(scores.dtype).min)
        odds = jnp.exp(scores - top)
        totals = odds.sum(0)
        is_data = shares[index] > 0
        terms = jnp.where(is_data, jnp.log(totals) + top, 0)
        owned = odds * (shares[index] / jnp.where(is_data, totals, 1))
        return (shares[index] * terms).sum(), mixture.sums(blocks[index], owned)

    def add(index: Any, totals: Any) -> Any:
        return jax.tree.map(jnp.add, totals, sums_of(index))

    if len(blocks) == 1:
        value, sums = sums_of(0)
    else:
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(sums_of, 0))
        value, sums = lax.fori_loop(span[0], span[1], add, zeros)
    return value, mixture.maximised(sums, floor)


def block_length(rows: Array, num_components: int) -> int:
    longest = max(_NUMBERS_A_BLOCK // (num_components * rows.shape[1]), 256)
    return -(-even_length(len(rows), longest) // 8) * 8


def in_blocks(columns: Array, length: int) -> Array:
    """(row, n) as (block, row, length), padded with zeros."""
    padded = namespace(columns).pad(columns, ((0, 0), (0, -columns.shape[1] % length)))
    return padded.reshape(len(columns), -1, length).transpose(1, 0, 2)


def data_blocks(rows: Array, length: int) -> Array:
    xp = namespace(rows)
    return in_blocks(xp.concatenate([rows.T, xp.ones((1, len(rows)), rows.dtype)]), length)


def variance_floor(variances: Array) -> Array:
    return RIDGE**2 * namespace(variances).where(variances > 0, variances, 1)


def pivots(covariances: np.ndarray) -> np.ndarray:
    """By component: the variance of each coordinate given the earlier ones, or 0 if singular."""
    if covariances.ndim == 2:
        return covariances
    try:
        return np.diagonal(np.linalg.cholesky(covariances), axis1=1, axis2=2) ** 2
    except np.linalg.LinAlgError:
        if len(covariances) == 1:
            return np.zeros(covariances.shape[:2])
        return np.concatenate([pivots(matrix[None]) for matrix in covariances])
