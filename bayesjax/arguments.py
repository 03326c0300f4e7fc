"""Checks of the plain arguments that public functions share."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import numpy as np

from bayesjax.errors import ModelError


def in_range(name: str, value: Any, low: float, high: float, wanted: str) -> Any:
    """Returns `value` if it is a number in [low, high]. A traced value cannot be checked."""
    if isinstance(value, jax.core.Tracer):
        return value
    is_number = np.ndim(value) == 0 and np.asarray(value).dtype.kind in "fiu"
    if not (is_number and low <= float(value) <= high):
        raise ModelError(f"{name} is {value!r}; it must be {wanted}.")
    return float(value)


def whole_number(name: str, value: Any, least: int) -> int:
    """A count that sets the shape of a result, and so cannot be traced."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ModelError(f"{name} is {value!r}; it must be a Python int of at least {least}.")
    return int(value)


def key_words(key: Any) -> Any:
    """The 32-bit words of an integer or a JAX key. An integer compiles nothing."""
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        return np.array(divmod(int(key) % 2**64, 2**32), np.uint32)
    if isinstance(key, jax.Array | np.ndarray):
        if jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key) and key.ndim == 0:
            return jax.random.key_data(key)
        if key.dtype == np.uint32 and key.shape == (2,):
            return key
        if key.dtype.kind in "iu" and key.ndim == 0:
            return jax.random.key_data(jax.random.key(key))
    raise ModelError(f"key is {key!r}; it must be an integer or a single JAX key.")


def seed_of(key: Any) -> list[int]:
    """A key as the seed of NumPy's generators, for a method that runs on the host."""
    words = key_words(key)
    if isinstance(words, jax.core.Tracer):
        raise ModelError(
            "key is traced, and this method cannot run under jit or vmap. There, use bj.warmup "
            "and bj.run."
        )
    return np.asarray(words).tolist()


def as_key(key: Any) -> jax.Array:
    """One typed JAX key."""
    words = key_words(key)
    if jax.dtypes.issubdtype(getattr(key, "dtype", int), jax.dtypes.prng_key):
        return key
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def in_width_of(states: Any) -> AbstractContextManager[Any]:
    """Keeps float64 states, such as a fit's, in float64 when JAX's global flag is off."""
    leaves = (leaf for leaf in jax.tree.leaves(states) if isinstance(leaf, jax.Array))
    is_wide = any(leaf.dtype == np.float64 for leaf in leaves)
    return jax.enable_x64(True) if is_wide else nullcontext()
