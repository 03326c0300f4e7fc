"""Telling kinds of arrays apart, and private NumPy copies of what users hold numbers in."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Array = Any  # a NumPy or JAX array
PyTree = Any


def namespace(x: Array) -> Any:
    return np if isinstance(x, np.ndarray | np.generic) else jnp


def is_tracer(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def is_traced(tree: PyTree) -> bool:
    """Whether any leaf belongs to a JAX trace, so that its value cannot be read."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def even_length(total: int, longest: int) -> int:
    """The length of the fewest equal pieces that cover `total`."""
    return max(-(-total // max(-(-total // longest), 1)), 1)


def to_array(value: Any) -> np.ndarray | None:
    """A copy of `value` with NaN where entries are missing, or None if it is not like an array."""
    if is_key(value):
        return None
    if isinstance(value, np.ma.MaskedArray) and value.dtype.kind in "biuf" and value.mask.any():
        return np.ma.filled(value.astype(np.result_type(value.dtype, np.float32)), np.nan).copy()
    if not isinstance(value, numbers.Number | list | range) and not hasattr(value, "__array__"):
        return None
    try:
        array = np.asarray(value).copy()
    except (TypeError, ValueError):  # a ragged list, or a container of several arrays
        return None
    return _unbox(array) if array.dtype == object else array


def is_key(value: Any) -> bool:
    """Whether `value` is an array of JAX random keys, which NumPy cannot hold."""
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def is_floating(array: Any) -> bool:
    """Whether `array` holds floats, JAX's own bfloat16 included."""
    return jnp.issubdtype(array.dtype, jnp.floating)


def is_real(array: Any) -> bool:
    """Whether `array` holds Booleans, integers or floats."""
    return array.dtype.kind in "biu" or is_floating(array)


def _unbox(array: np.ndarray) -> np.ndarray:
    """Numbers that are held as Python objects, as they are beside None or pandas' NA."""
    entries: list[Any] = []
    for entry in array.flat:
        if entry is None or type(entry).__name__ == "NAType":
            entries.append(np.nan)
        elif isinstance(entry, numbers.Number | np.bool_):
            entries.append(entry)
        else:
            return array
    unboxed = np.array(entries).reshape(array.shape)
    return unboxed.astype(np.float64) if unboxed.dtype == object else unboxed
