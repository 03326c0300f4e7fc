"""Checks of the arguments that the Monte Carlo methods share."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arguments import key_words
from bayesjax.arrays import Array, is_traced
from bayesjax.errors import ModelError
from bayesjax.numerics.inputs import copied_floats, require, require_room

# 4 GiB of float64.
require_memory = partial(require_room, limit=2**29)


def key_argument(key: Any) -> Array:
    """A key as plain words, which cross into a compiled program at no cost."""
    words = key_words(key)
    return words if is_traced(words) else np.asarray(words)


def unwrap_key(words: Array) -> jax.Array:
    return jax.random.wrap_key_data(jnp.stack([words[0], words[-1]]), impl="threefry2x32")


def as_vector(name: str, value: Any, least: int = 1) -> Array:
    array = copied_floats(name, value)
    if array.ndim != 1 or len(array) < least:
        raise ModelError(
            f"{name} has shape {array.shape}; it must be a vector of at least {least}. For "
            "several problems at once, use jax.vmap."
        )
    return array


def require_all(name: str, array: Array, holds: Array, wanted: str) -> None:
    """Raise at the first entry where `holds` is false. Traced values cannot be checked."""
    if not is_traced(holds):
        require(name, np.asarray(array), np.asarray(holds), f"it must be {wanted}")


def as_log_weights(name: str, value: Any) -> Array:
    array = as_vector(name, value)
    require_all(name, array, array < np.inf, "finite, or -inf for a weight of zero")
    if not is_traced(array) and array.max() == -np.inf:
        raise ModelError(f"All of {name} give a weight of zero. At least one must be positive.")
    return array
