"""The randomness of one Hamiltonian transition."""

from typing import NamedTuple

import jax
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike


class Noise(NamedTuple):
    """A standard normal momentum, and a 32-bit seed for the transition's uniform numbers."""

    momentum: jax.Array
    seed: jax.Array

    def uniform(self, index: ArrayLike) -> jax.Array:
        """The `index`-th uniform number on (0, 1), elementwise."""
        return _hashed_uniform(self.seed, index, self.momentum.dtype)


def _hashed_uniform(seed: jax.Array, index: ArrayLike, dtype: DTypeLike) -> jax.Array:
    # A tree needs a number at every leaf, and Threefry in that loop would dominate both the
    # compile and a small model's run. This is a Weyl sequence through MurmurHash3's finaliser:
    # a bijection of the seed, so each number is exactly uniform on its grid.
    bits = seed + lax.convert_element_type(index, np.uint32) * np.uint32(0x9E3779B9)
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * np.uint32(multiplier)
    bits ^= bits >> 16
    spare = max(0, 32 - np.finfo(dtype).nmant)  # Bits that float32 would round up to 1.
    return ((bits >> spare).astype(dtype) + 0.5) * 2.0 ** (spare - 32)
