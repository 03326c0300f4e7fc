"""How warm-up tunes a kind of kernel: a pytree of fixed shape with a few pure methods.

A kind of kernel gets a scheme by subclassing `Tuning` and registering with `tuning_for`.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arrays import Array, PyTree, namespace
from bayesjax.kernels.base import Kernel, pytree_dataclass


class Options(NamedTuple):
    metric: str
    target_acceptance: float
    """For HMC and NUTS. The other kernels have an optimum of their own."""
    dtype: Any


class Gain(NamedTuple):
    """How strongly a step size answers each transition of a window. It falls as 1 / t."""

    first: Array
    decay: Array

    @classmethod
    def of(cls, is_settling: Any) -> "Gain":
        """Searching crosses ten orders of magnitude in a few windows; settling averages."""
        return cls(1.5 - 1.0 * is_settling, 0.04 + 0.2 * is_settling)

    def at(self, step: Array) -> Array:
        return self.first / (1 + self.first * self.decay * step)


@pytree_dataclass
class Tuning:
    """One chain's tuning. This base class suits a kernel with nothing to tune."""

    def apply(self, kernel: Any) -> Kernel:
        """`kernel` with these values."""
        return kernel

    def update(self, info: Any, rate: Array) -> Self:
        """Answers one transition, inside the compiled loop. A `rate` of zero changes nothing."""
        return self

    def observe(self, legs: Any) -> PyTree:
        """What `refit` needs of one transition, from the legs that `Kernel.move` returns."""
        return None

    def refit(self, rows: PyTree, is_settling: Array) -> Self:
        """Learns from a window, in NumPy or in JAX.

        Here the leaves have a chain axis, and `rows` the axes (chain, transition). Until
        `is_settling`, chains may still be on their way to the typical set.
        """
        return self

    def pooled(self) -> Self:
        """One tuning from those of all chains."""
        return jax.tree.map(lambda leaf: leaf[0], self)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


@functools.singledispatch
def tuning_for(kernel: Kernel, position: PyTree, options: Options) -> Tuning:
    """The first tuning of one chain. With NumPy arguments it compiles nothing."""
    return Tuning()


def filled(value: Any, shape: tuple[int, ...], dtype: Any) -> Array:
    """`value` as an array of `shape`, in JAX only if it is there already."""
    xp = jnp if isinstance(value, jax.Array) else np
    return xp.broadcast_to(xp.asarray(value, dtype), shape)


def for_chains(tuning: PyTree, count: int) -> PyTree:
    """`tuning` repeated along a new first axis."""
    return jax.tree.map(lambda x: namespace(x).broadcast_to(x, (count, *x.shape)), tuning)


def nudged(size: jax.Array, error: jax.Array, rate: Array) -> jax.Array:
    """A step size after an acceptance that is `error` over its target. It stays finite."""
    limit = math.sqrt(float(jnp.finfo(size.dtype).max)) / 16
    return jnp.clip(size * jnp.exp(rate * error), 1 / limit, limit).astype(size.dtype)


def geometric_mean(sizes: Array) -> Array:
    """Over the first axis."""
    xp = namespace(sizes)
    return xp.exp(xp.mean(xp.log(sizes), axis=0))
