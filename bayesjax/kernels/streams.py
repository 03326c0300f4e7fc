"""Random numbers from a key by hashing a counter, for kernels whose steps cost less than Threefry.

Each number is a few multiplications and shifts with no loop, so it fuses and vectorises, and adds
next to nothing to a compile. A stream is a function of all 64 bits of its key.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_GOLDEN = np.uint32(0x9E3779B9)
# A least-squares polynomial for sqrt(2) erfinv(t) / t in -log2(1 - t²), highest power first.
_QUANTILE_FIT: Any = (
    4.89614e-8,
    -3.925135e-6,
    1.240286e-4,
    -1.866651e-3,
    9.43153e-3,
    0.2262174,
    1.253508,
)


def _mix(bits: jax.Array) -> jax.Array:
    """A bijection of 32-bit words with full avalanche (Wellons's `lowbias32`)."""
    for shift, multiplier in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        bits = (bits ^ (bits >> shift)) * np.uint32(multiplier)
    return bits ^ (bits >> 16)


def _folded_words(key: jax.Array, index: Any) -> tuple[jax.Array, jax.Array]:
    # Two Feistel rounds, so that no two indices of one key give the same pair.
    words = jax.random.key_data(key)
    first = words[0] ^ _mix(words[-1] + (jnp.asarray(index).astype(np.uint32) + 1) * _GOLDEN)
    return first, words[-1] + _mix(first + _GOLDEN)


def fold(key: jax.Array, index: Any) -> jax.Array:
    """A cheap `jax.random.fold_in`. The result is an ordinary Threefry key."""
    return jax.random.wrap_key_data(jnp.stack(_folded_words(key, index)), impl="threefry2x32")


def _bits(key: jax.Array, index: Any, shape: tuple[int, ...], start: int = 0) -> jax.Array:
    first, second = _folded_words(key, index)
    counter = (lax.iota(np.uint32, math.prod(shape)) + np.uint32(start)).reshape(shape)
    return _mix(_mix(first + counter * _GOLDEN) + second)


def uniform(key: jax.Array, index: Any, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """The `index`-th array of `key`, on a grid that is symmetric and strictly within (0, 1)."""
    bits = _bits(key, index, shape)
    if np.dtype(dtype) != np.float64:
        return (((bits >> 9).astype(np.int32).astype(np.float32) + 0.5) * 2.0**-23).astype(dtype)
    low = _bits(key, index, shape, start=2**31) >> 12
    return bits.astype(dtype) * 2.0**-32 + (low.astype(dtype) + 0.5) * 2.0**-52


def normal(key: jax.Array, index: Any, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """The `index`-th array of standard normal numbers of `key`, exactly symmetric about zero."""
    return math.sqrt(2) * lax.erf_inv(2 * uniform(key, index, shape, dtype) - 1)


def quick_normal(key: jax.Array, index: Any, shape: tuple[int, ...]) -> jax.Array:
    """`normal` in float32 with quantiles off by under 0.1%, at a tenth to a third of the cost.

    It is exactly symmetric, which is all that the step of a random walk has to be.
    """
    centred = ((_bits(key, index, shape).astype(np.int32) >> 9).astype(np.float32) + 0.5) * 2.0**-22
    # A float's bits are its logarithm, up to a smooth function of the mantissa.
    bits = lax.bitcast_convert_type((1 - centred) * (1 + centred), np.int32)
    mantissa = (bits & 0x7FFFFF).astype(np.float32) * 2.0**-23
    depth = (0x3F800000 - bits).astype(np.float32) * 2.0**-23
    depth -= mantissa * (1 - mantissa) * (0.4208645 - 0.1563861 * mantissa)
    return centred * functools.reduce(lambda total, term: total * depth + term, _QUANTILE_FIT)
