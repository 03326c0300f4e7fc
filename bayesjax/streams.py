"""Random numbers from a key by hashing a counter, for work that costs less than Threefry.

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
# Shifts and multipliers: Wellons's `lowbias32`, and MurmurHash3's finaliser.
_LOWBIAS = ((16, 0x7FEB352D), (15, 0x846CA68B))
_MURMUR = ((16, 0x85EBCA6B), (13, 0xC2B2AE35))
# Least-squares polynomials, highest power first. The first of a pair is for
# (log2(1 + m) - m) / (m (1 - m)), and the second for √2 erfinv(t) / t in -log2(1 - t²) / 16 - 1.
# fmt: off
_FINE = (
    (0.0088532543, -0.041319723, 0.093011865, -0.14602379, 0.1998764, -0.27842788, 0.44268746),
    (0.17129194, 0.13773079, -0.59804172, -0.2846036, 0.76569027, 0.1491173, -0.32405846,
     -0.1374576, 0.090733701, 0.097774665, -0.15780666, 0.26439409, -0.57373613, 2.3691613,
     4.4753567),
)
_ROUGH = (
    (-0.15638611, 0.42086454),
    (-0.22779126, 0.17842856, 0.22376335, -0.2526071, 0.2216736, -0.55658235, 2.3729595, 4.4749233),
)
# fmt: on


def _mix(bits: jax.Array, rounds: Any = _LOWBIAS) -> jax.Array:
    """A bijection of 32-bit words with full avalanche."""
    for shift, multiplier in rounds:
        bits = (bits ^ (bits >> shift)) * np.uint32(multiplier)
    return bits ^ (bits >> 16)


def _folded_words(key: jax.Array, index: Any) -> tuple[jax.Array, jax.Array]:
    # Two Feistel rounds, so that no two indices of one key give the same pair.
    words = jax.random.key_data(key)
    first = words[0] ^ _mix(words[-1] + (jnp.asarray(index).astype(np.uint32) + 1) * _GOLDEN)
    # Fused with the folds before it, a row of 4 or 8 numbers takes LLVM 20 seconds to compile.
    return lax.optimization_barrier((first, words[-1] + _mix(first + _GOLDEN)))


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
    """The `index`-th array of standard normal numbers of `key`, exactly symmetric about zero.

    In either width they are float32 numbers within ±6.4, with quantiles right to about 1e-5.
    """
    return _normal_from(_bits(key, index, shape), *_FINE).astype(dtype)


def quick_normal(key: jax.Array, index: Any, shape: tuple[int, ...]) -> jax.Array:
    """`normal` with quantiles right to 0.1%, for the steps of a walk, which need only symmetry."""
    return _normal_from(_bits(key, index, shape), *_ROUGH)


def stream_seed(first: jax.Array, second: jax.Array) -> jax.Array:
    """32 random bits from two uniform numbers of any float width."""
    high, low = ((uniform * 2**16).astype(np.uint32) for uniform in (first, second))
    return (high << 16) | low


def uniform_stream(seed: jax.Array, index: jax.Array, dtype: np.dtype) -> jax.Array:
    """The `index`-th uniform number on (0, 1) of a stream, elementwise.

    A tree needs numbers at every leaf, and Threefry in that loop would dominate both the compile
    and a small model's run. This is a Weyl sequence through MurmurHash3's finaliser. It is a
    bijection of the seed, so each number is exactly uniform on its grid.
    """
    bits = _mix(seed + index.astype(np.uint32) * _GOLDEN, _MURMUR)
    spare = max(0, 32 - np.finfo(dtype).nmant)  # Bits that float32 would round up to 1.
    return ((bits >> spare).astype(dtype) + 0.5) * 2.0 ** (spare - 32)


def _normal_from(bits: jax.Array, of_mantissa: Any, of_depth: Any) -> jax.Array:
    """By multiplications alone, since XLA often fails to vectorise a loop with a logarithm."""
    tail = ((bits >> 1).astype(np.int32).astype(np.float32) + 0.5) * 2.0**-31
    # A float's bits are its logarithm, up to a smooth function of the mantissa.
    word = lax.bitcast_convert_type(tail * (2 - tail), np.int32)
    mantissa = (word & 0x7FFFFF).astype(np.float32) * 2.0**-23
    depth = (0x3F800000 - word).astype(np.float32) * 2.0**-23
    depth -= mantissa * (1 - mantissa) * _polynomial(of_mantissa, mantissa)
    return jnp.where(bits & 1, tail - 1, 1 - tail) * _polynomial(of_depth, depth / 16 - 1)


def _polynomial(coefficients: Any, x: jax.Array) -> jax.Array:
    return functools.reduce(lambda total, coefficient: total * x + coefficient, coefficients)
