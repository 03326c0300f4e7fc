"""The randomness of one Hamiltonian transition."""

from typing import NamedTuple

import jax
import numpy as np

from bayesjax.arrays import Array

NUM_UNIFORMS = 2


class Noise(NamedTuple):
    """A standard normal momentum, and two uniform numbers on [0, 1) for the stopping rule."""

    momentum: Array
    uniforms: Array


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
    bits = seed + index.astype(np.uint32) * np.uint32(0x9E3779B9)
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * np.uint32(multiplier)
    bits ^= bits >> 16
    spare = max(0, 32 - np.finfo(dtype).nmant)  # Bits that float32 would round up to 1.
    return ((bits >> spare).astype(dtype) + 0.5) * 2.0 ** (spare - 32)
