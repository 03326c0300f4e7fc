"""Checks of the arguments that the Monte Carlo methods share."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arguments import key_words
from bayesjax.arrays import Array, is_traced
from bayesjax.errors import ModelError
from bayesjax.models.arrays import is_real, to_array
from bayesjax.models.trees import entry_name

MAX_BYTES = 2**32


def key_argument(key: Any) -> Array:
    """A key as plain words, which cross into a compiled program at no cost."""
    words = key_words(key)
    return words if is_traced(words) else np.asarray(words)


def unwrap_key(words: Array) -> jax.Array:
    return jax.random.wrap_key_data(jnp.stack([words[0], words[-1]]), impl="threefry2x32")


def as_floats(name: str, value: Any) -> Array:
    """A float64 copy, with NaN where entries are missing. A traced value passes as it is."""
    if is_traced(value):
        return jnp.asarray(value, jnp.result_type(jnp.asarray(value), float))
    array = to_array(list(value) if isinstance(value, tuple) else value)
    if array is None or not is_real(array):
        raise ModelError(f"{name} is {value!r:.60}; it must be an array of numbers.")
    return array.astype(np.float64, copy=False)


def as_vector(name: str, value: Any, least: int = 1) -> Array:
    array = as_floats(name, value)
    if array.ndim != 1 or len(array) < least:
        raise ModelError(
            f"{name} has shape {array.shape}; it must be a vector of at least {least}. For "
            "several problems at once, use jax.vmap."
        )
    return array


def require_all(name: str, array: Array, holds: Array, wanted: str) -> None:
    """Raise at the first entry where `holds` is false. Traced values cannot be checked."""
    if not is_traced(holds) and not np.all(holds):
        index = np.argwhere(~np.asarray(holds))[0]
        found = np.asarray(array)[tuple(index)]
        raise ModelError(f"{entry_name(name, index)} is {found}; it must be {wanted}.")


def as_log_weights(name: str, value: Any) -> Array:
    array = as_vector(name, value)
    require_all(name, array, array < np.inf, "finite, or -inf for a weight of zero")
    if not is_traced(array) and array.max() == -np.inf:
        raise ModelError(f"All of {name} give a weight of zero. At least one must be positive.")
    return array


def require_memory(what: str, numbers: int, remedy: str) -> None:
    if 8 * numbers > MAX_BYTES:
        raise ModelError(
            f"{what} would take {8 * numbers / 2**30:,.1f} GiB, and the limit is "
            f"{MAX_BYTES // 2**30} GiB. {remedy}"
        )
