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
# √2 erfinv(t) / t in -log2(1 - t²): the numerator and denominator of a least-squares fit, highest
# power first. They are right to 1.2e-7 for tails down to 2^-32, and to 1.5e-16 down to 2^-64.
# fmt: off
_RATIOS = {
    32: (
        (4.685775966e-06, 0.0002279549154, 0.003926440687, 0.04294368453, 0.3126528858,
         1.253314218),
        (1.618745935e-07, 3.900294378e-05, 0.0007473814492, 0.01565948529, 0.06799685185, 1.0),
    ),
    64: (
        (2.367558067245233e-19, 1.7571608529334785e-16, 2.2428888490039154e-14,
         8.671289555806029e-13, 3.689703704920047e-11, 1.1072372417124112e-09,
         2.7394787850848026e-08, 5.621569754990035e-07, 9.436777609479682e-06,
         0.00012836863092464056, 0.0014076650538874056, 0.012284866451727135, 0.08187669263182466,
         0.39938791942993346, 1.2533141373155003),
        (2.543144190439384e-21, 7.14324495512834e-18, 2.0508801235690737e-15,
         1.324589057063772e-13, 4.701512849473899e-12, 1.9475351034535542e-10,
         4.701381998151028e-09, 1.1749045282739572e-07, 2.050159609088223e-06,
         3.2210177979957925e-05, 0.0004060990348563346, 0.003619695985890191, 0.03416980946680409,
         0.1371999471590313, 1.0),
    ),
}
# fmt: on
# Users' functions are traced on every call, and these have a hundred operations each.
_traced_once = functools.partial(jax.jit, static_argnames=("shape", "dtype"), inline=True)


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


def _bits(key: jax.Array, index: Any, shape: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    """Two words for each entry. The pair is a bijection of the folded key."""
    first, second = _folded_words(key, index)
    counter = lax.iota(np.uint32, math.prod(shape)).reshape(shape)
    high = _mix(_mix(first + counter * _GOLDEN) + second)
    return high, _mix(high + first)


@_traced_once
def uniform(key: jax.Array, index: Any, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """The `index`-th array of `key`, on a grid that is symmetric and strictly within (0, 1)."""
    high, low = _bits(key, index, shape)
    if np.dtype(dtype) != np.float64:
        return (_centred(high >> 9, np.float32) * 2.0**-23).astype(dtype)
    return high.astype(dtype) * 2.0**-32 + _centred(low >> 12, dtype) * 2.0**-52


@_traced_once
def normal(key: jax.Array, index: Any, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """The `index`-th array of standard normal numbers of `key`, exactly symmetric about zero.

    Each is a quantile, right to a few rounding errors, of 32 random bits in float32 and 63 in
    float64. They reach ±6.3 and ±9.1.
    """
    high, low = _bits(key, index, shape)
    if np.dtype(dtype) != np.float64:
        tail = _centred(high >> 1, np.float32) * 2.0**-31
    else:
        whole = (high >> 1).astype(np.int32).astype(dtype)
        tail = whole * 2.0**-31 + _centred(low >> 1, dtype) * 2.0**-62
    depth = series_log(tail * (2 - tail)) * (-1 / math.log(2))
    above, below = (polynomial(part, depth) for part in _RATIOS[8 * tail.dtype.itemsize])
    return (jnp.where(high & 1, tail - 1, 1 - tail) * above / below).astype(dtype)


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


def _centred(bits: jax.Array, dtype: Any) -> jax.Array:
    """At most 31 bits, plus a half. Signed integers convert to floats the quicker."""
    return bits.astype(np.int32).astype(dtype) + 0.5


def series_log(x: jax.Array, excess: jax.Array | None = None) -> jax.Array:
    """The log of positive normal floats, with no derivative. XLA's own does not always vectorise.

    `excess` is x - 1, for a caller that knows it more precisely.
    """
    places, integer = np.finfo(x.dtype).nmant, np.dtype(f"i{x.dtype.itemsize}")
    word, start = lax.bitcast_convert_type(x, integer), np.array(0.5**0.5, x.dtype).view(integer)
    exponent = (word - start) >> places
    mantissa = lax.bitcast_convert_type(word - (exponent << places), x.dtype)
    above = mantissa - 1 if excess is None else jnp.where(exponent == 0, excess, mantissa - 1)
    # The mantissa is within √2 of 1, so each term of 2 atanh(ratio) gives five bits.
    ratio, terms = above / (mantissa + 1), [2 / (2 * k + 1) for k in reversed(range(places // 5))]
    whole = exponent.astype(np.int32).astype(x.dtype) * math.log(2)
    return whole + ratio * polynomial(terms, ratio * ratio)


def polynomial(coefficients: Any, x: jax.Array) -> jax.Array:
    """From the highest power down. `jnp.polyval` would put a loop in the program."""
    return functools.reduce(lambda total, coefficient: total * x + coefficient, coefficients)
